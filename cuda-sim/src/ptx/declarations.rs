//! The parser's state, and the parsing of declarations, which occur both inside and outside
//! functions.

use std::collections::HashMap;
use std::ops::Range;

use super::error::ParseError;
use super::lex::{Token, Tokens};
use super::program::{Program, Source, StateSpace, Variable, window};
use super::types::Type;

/// A GPU's limit on the local memory of one thread.
pub(super) const MAX_LOCAL_BYTES: usize = 512 << 10;
const MAX_ALIGNMENT: usize = 1 << 16;
/// A limit that keeps sums of sizes from overflowing.
const MAX_VARIABLE_BYTES: usize = 1 << 40;

/// What a name refers to.
#[derive(Clone)]
pub(super) enum Symbol {
    /// The variable with this index in the program.
    Variable(usize),
    /// The function with this index in the program.
    Function(usize),
    /// The kernel parameter at this offset.
    KernelParameter(usize),
    /// A local variable, or a parameter of a function or a call, at these bytes of the frame.
    InFrame(Range<usize>),
}

/// The declaration of a variable or a parameter, without its state space and its initial value.
pub(super) struct Declaration<'a> {
    pub(super) name: &'a str,
    element: Type,
    /// The size in bytes, or `None` for `name[]`.
    size: Option<usize>,
    align: usize,
    is_managed: bool,
}

/// The state of parsing one module.
pub(super) struct Parser<'a> {
    pub(super) tokens: Tokens<'a>,
    pub(super) program: Program,
    /// The names that are declared outside any function.
    pub(super) symbols: HashMap<&'a str, Symbol>,
}

impl<'a> Parser<'a> {
    /// Reads a declaration, starting after its state space.
    pub(super) fn declaration(&mut self) -> Result<Declaration<'a>, ParseError> {
        let tokens = &mut self.tokens;
        let mut element = None;
        let mut align = 1;
        let mut vector_len = 1;
        let mut is_managed = false;
        while let Some(word) = tokens.dotted() {
            match word {
                // After the type, `.align` describes the memory that a pointer points to.
                "align" if element.is_some() => _ = tokens.integer()?,
                "align" => align = tokens.integer()? as usize,
                "ptr" | "global" | "const" | "shared" | "local" => {}
                "v2" => vector_len = 2,
                "v4" => vector_len = 4,
                "attribute" => {
                    tokens.expect('(')?;
                    is_managed = tokens.dotted() == Some("managed");
                    tokens.skip_through(')')?;
                }
                _ => element = Some(known_type(tokens, word)?),
            }
        }
        let element = element.ok_or_else(|| tokens.expected("a type"))?;
        if !align.is_power_of_two() || align > MAX_ALIGNMENT {
            return Err(tokens.malformed(format!("invalid alignment {align}")));
        }
        let name = tokens.name()?;
        let item_size = element.size() * vector_len;
        let align = align.max(item_size);

        let mut size = Some(item_size);
        while tokens.eat('[') {
            if tokens.eat(']') {
                size = None;
                continue;
            }
            let bytes = (tokens.integer()? as usize).saturating_mul(size.unwrap_or(0));
            if bytes > MAX_VARIABLE_BYTES {
                return Err(tokens.malformed(format!("`{name}` is too large")));
            }
            size = size.and(Some(bytes));
            tokens.expect(']')?;
        }
        Ok(Declaration { name, element, size, align, is_managed })
    }

    /// Reads a global, constant or shared variable, starting after its state space, and adds it to
    /// the program.
    pub(super) fn variable(&mut self, space: &str) -> Result<(&'a str, Symbol), ParseError> {
        let Declaration { name, element, size, align, is_managed } = self.declaration()?;
        let index = self.program.variables.len();
        let initial =
            if self.tokens.eat('=') { self.initial_values(name, element)? } else { Vec::new() };
        let initial_bytes = initial.len() * element.size();
        if size.is_some_and(|size| initial_bytes > size) || (space == "shared" && initial_bytes > 0)
        {
            return Err(self.tokens.malformed(format!("`{name}` has too many initial values")));
        }
        self.tokens.expect(';')?;

        let space = match (space, size) {
            ("global", _) => StateSpace::Global,
            ("const", _) => StateSpace::Constant,
            (_, Some(_)) => StateSpace::Shared,
            (_, None) => StateSpace::DynamicShared,
        };
        self.program.variables.push(Variable {
            name: name.into(),
            space,
            size: size.unwrap_or(initial_bytes),
            align,
            is_managed,
            initial,
            element_size: element.size(),
        });
        Ok((name, Symbol::Variable(index)))
    }

    /// Reads the initial values of the variable named `own_name`, which is about to be added.
    fn initial_values(&mut self, own_name: &str, element: Type) -> Result<Vec<Source>, ParseError> {
        let is_list = self.tokens.eat('{');
        let mut values = Vec::new();
        loop {
            values.push(match self.tokens.peek() {
                Token::Punctuation('{') => {
                    return Err(self.tokens.unsupported("nested initial values"));
                }
                Token::Name(_) => self.initial_address(own_name)?,
                _ => Source::Constant(element.encode(self.tokens.literal()?)),
            });
            if self.tokens.peek() == Token::Punctuation('(') {
                return Err(self.tokens.unsupported("pointers in packed structs' initial values"));
            }
            if !is_list || self.tokens.eat('}') {
                return Ok(values);
            }
            self.tokens.expect(',')?;
        }
    }

    /// Reads an initial value that is the address of a function or a variable. That can be the
    /// variable `own_name` itself.
    fn initial_address(&mut self, own_name: &str) -> Result<Source, ParseError> {
        let mut name = self.tokens.name()?;
        if name == "generic" && self.tokens.eat('(') {
            name = self.tokens.name()?;
            self.tokens.expect(')')?;
        }
        let offset = self.tokens.offset()?;
        match self.symbols.get(name) {
            _ if name == own_name => Ok(Source::Variable(self.program.variables.len(), offset)),
            Some(&Symbol::Variable(index)) => Ok(Source::Variable(index, offset)),
            Some(&Symbol::Function(index)) => {
                Ok(Source::Constant(window::FUNCTIONS + index as u64))
            }
            _ => Err(self.tokens.malformed(format!("`{name}` is not declared"))),
        }
    }

    /// Places `declaration` after the `used` bytes of a frame or of a kernel's parameters, and adds
    /// its size to `used`. Fails if the total exceeds `max_bytes`.
    pub(super) fn place(
        &self,
        declaration: &Declaration,
        used: &mut usize,
        max_bytes: usize,
    ) -> Result<Range<usize>, ParseError> {
        let start = used.next_multiple_of(declaration.align);
        *used = start + declaration.size.unwrap_or(0);
        if *used > max_bytes {
            let problem =
                format!("`{}` lies beyond the {max_bytes} bytes allowed", declaration.name);
            return Err(self.tokens.malformed(problem));
        }
        Ok(start..*used)
    }
}

/// Returns the type called `name`, or an error that says whether the type is unsupported or
/// unknown.
pub(super) fn known_type(tokens: &Tokens, name: &str) -> Result<Type, ParseError> {
    Type::named(name).ok_or_else(|| match name {
        "b128" | "v2" | "v4" | "texref" | "surfref" | "samplerref" => {
            tokens.unsupported(format!("`.{name}` in a declaration"))
        }
        _ => tokens.malformed(format!("unknown type `.{name}`")),
    })
}
