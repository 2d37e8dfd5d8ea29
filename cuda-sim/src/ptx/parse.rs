//! A module's header, variables and function signatures.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CString;
use std::ops::Range;

use super::Refusal;
use super::lex::{Token, Tokens};
use super::program::{Body, Function, Kernel, Program, Source, Space, Variable, window};
use super::types::Type;

/// The most bytes that a GPU allows for each.
const MOST_PARAMETER_BYTES: usize = 32_764;
const MOST_STATIC_SHARED_BYTES: usize = 48 << 10;
pub(super) const MOST_LOCAL_BYTES: usize = 512 << 10;

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Symbol {
    Variable(usize),
    Function(usize),
    KernelParameter(usize),
    /// A local variable, or a parameter of a function or a call.
    InFrame(Range<usize>),
}

/// A variable or parameter, without its space and its initial value.
pub(super) struct Declaration<'a> {
    pub(super) name: &'a str,
    element: Type,
    /// None for `name[]`.
    size: Option<usize>,
    align: usize,
    is_managed: bool,
}

pub(super) struct Parser<'a> {
    pub(super) tokens: Tokens<'a>,
    pub(super) program: Program,
    pub(super) symbols: HashMap<&'a str, Symbol>,
}

impl Program {
    /// Reads PTX of a version up to `newest`.
    pub(crate) fn parse(text: &str, newest: (u32, u32)) -> Result<Self, Refusal> {
        let mut parser =
            Parser { tokens: Tokens::new(text)?, program: Self::default(), symbols: [].into() };
        parser.header(newest)?;
        parser.reserve_shared();
        while parser.tokens.peek() != Token::End {
            parser.item()?;
        }
        parser.link()?;
        Ok(parser.program)
    }
}

impl<'a> Parser<'a> {
    fn directive(&mut self, name: &str) -> Result<(), Refusal> {
        if self.tokens.peek() != Token::Dotted(name) {
            return Err(self.tokens.expected(&format!("`.{name}`")));
        }
        self.tokens.next();
        Ok(())
    }

    fn header(&mut self, newest: (u32, u32)) -> Result<(), Refusal> {
        self.directive("version")?;
        let parts =
            if let Token::Number(n) = self.tokens.next() { n.split_once('.') } else { None };
        let version = parts.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        let version = version.ok_or_else(|| self.tokens.malformed("the version is no `X.Y`"))?;
        if version > newest {
            return Err(Refusal::TooNew(version, newest));
        }

        self.directive("target")?;
        let target = self.tokens.name()?.trim_end_matches(['a', 'f']);
        let number = target.strip_prefix("sm_").and_then(|number| number.parse().ok());
        self.program.target = number.ok_or_else(|| self.tokens.malformed("no such target"))?;
        while self.tokens.eat(',') {
            self.tokens.name()?;
        }

        self.directive("address_size")?;
        match self.tokens.integer()? {
            64 => Ok(()),
            bits => Err(self.tokens.malformed(format!("addresses have 64 bits, not {bits}"))),
        }
    }

    /// The special register that holds this memory's address is as good as a variable's name.
    fn reserve_shared(&mut self) {
        const NAME: &str = "%reserved_smem_offset_1";
        self.symbols.insert(NAME, Symbol::Variable(self.program.variables.len()));
        self.program.variables.push(Variable {
            name: NAME.into(),
            space: Space::ReservedShared,
            size: 1024,
            align: 1024,
            is_managed: false,
            initial: Vec::new(),
            element: 1,
        });
    }

    fn item(&mut self) -> Result<(), Refusal> {
        let line = self.tokens.line();
        match self.tokens.dotted().ok_or_else(|| self.tokens.expected("a directive"))? {
            "visible" | "weak" | "common" | "extern" if self.tokens.peek() != Token::End => {}
            "file" => self.tokens.skip_line(line),
            "section" => self.tokens.skip_through('}')?,
            "pragma" => self.tokens.skip_through(';')?,
            "entry" => self.function(true)?,
            "func" => self.function(false)?,
            space @ ("global" | "const" | "shared") => {
                let (name, symbol) = self.variable(space)?;
                self.symbols.insert(name, symbol);
            }
            "alias" | "tex" => {
                return Err(self.tokens.unsupported("aliases and texture references"));
            }
            other => return Err(self.tokens.malformed(format!("`.{other}` cannot stand here"))),
        }
        Ok(())
    }

    pub(super) fn declaration(&mut self) -> Result<Declaration<'a>, Refusal> {
        let tokens = &mut self.tokens;
        let (mut element, mut align, mut count, mut is_managed) = (None, 1, 1, false);
        while let Some(word) = tokens.dotted() {
            match word {
                // After the type, it describes what a pointer points to.
                "align" if element.is_some() => _ = tokens.integer()?,
                "align" => align = tokens.integer()? as usize,
                "ptr" | "global" | "const" | "shared" | "local" => {}
                "v2" => count = 2,
                "v4" => count = 4,
                "attribute" => {
                    tokens.expect('(')?;
                    is_managed = tokens.dotted() == Some("managed");
                    tokens.skip_through(')')?;
                }
                _ => element = Some(known_type(tokens, word)?),
            }
        }
        let element = element.ok_or_else(|| tokens.expected("a type"))?;
        if !align.is_power_of_two() || align > 1 << 16 {
            return Err(tokens.malformed(format!("{align} is no alignment")));
        }
        let (name, align) = (tokens.name()?, align.max(element.size() * count));

        let mut size = Some(element.size() * count);
        while tokens.eat('[') {
            if tokens.eat(']') {
                size = None;
                continue;
            }
            let bytes = (tokens.integer()? as usize).saturating_mul(size.unwrap_or(0));
            if bytes > 1 << 40 {
                return Err(tokens.malformed(format!("`{name}` is too large")));
            }
            size = size.and(Some(bytes));
            tokens.expect(']')?;
        }
        Ok(Declaration { name, element, size, align, is_managed })
    }

    /// Reads a variable that lives outside any frame, from after its space.
    pub(super) fn variable(&mut self, space: &str) -> Result<(&'a str, Symbol), Refusal> {
        let Declaration { name, element, size, align, is_managed } = self.declaration()?;
        let index = self.program.variables.len();
        let initial = if self.tokens.eat('=') { self.initial(name, element)? } else { Vec::new() };
        let given = initial.len() * element.size();
        if size.is_some_and(|size| given > size) || (space == "shared" && given > 0) {
            return Err(self.tokens.malformed(format!("`{name}` has too many initial values")));
        }
        self.tokens.expect(';')?;

        let space = match (space, size) {
            ("global", _) => Space::Global,
            ("const", _) => Space::Constant,
            (_, Some(_)) => Space::Shared,
            (_, None) => Space::DynamicShared,
        };
        self.program.variables.push(Variable {
            name: name.into(),
            space,
            size: size.unwrap_or(given),
            align,
            is_managed,
            initial,
            element: element.size(),
        });
        Ok((name, Symbol::Variable(index)))
    }

    /// Reads the values of the variable `own`, which is about to be added.
    fn initial(&mut self, own: &str, element: Type) -> Result<Vec<Source>, Refusal> {
        let (is_list, mut values) = (self.tokens.eat('{'), Vec::new());
        loop {
            values.push(match self.tokens.peek() {
                Token::Mark('{') => return Err(self.tokens.unsupported("nested initial values")),
                Token::Name(_) => self.initial_address(own)?,
                _ => Source::Constant(element.encode(self.tokens.literal()?)),
            });
            if self.tokens.peek() == Token::Mark('(') {
                return Err(self.tokens.unsupported("pointers in packed structs' initial values"));
            }
            if !is_list || self.tokens.eat('}') {
                return Ok(values);
            }
            self.tokens.expect(',')?;
        }
    }

    fn initial_address(&mut self, own: &str) -> Result<Source, Refusal> {
        let mut name = self.tokens.name()?;
        if name == "generic" && self.tokens.eat('(') {
            name = self.tokens.name()?;
            self.tokens.expect(')')?;
        }
        let offset = self.tokens.offset()?;
        match self.symbols.get(name) {
            _ if name == own => Ok(Source::Variable(self.program.variables.len(), offset)),
            Some(&Symbol::Variable(index)) => Ok(Source::Variable(index, offset)),
            Some(&Symbol::Function(index)) => {
                Ok(Source::Constant(window::FUNCTIONS + index as u64))
            }
            _ => Err(self.tokens.malformed(format!("`{name}` is not declared"))),
        }
    }

    /// Gives `declaration` its place after the `used` bytes of a frame or of a kernel's parameters.
    pub(super) fn place(
        &self,
        declaration: &Declaration,
        used: &mut usize,
        most: usize,
    ) -> Result<Range<usize>, Refusal> {
        let start = used.next_multiple_of(declaration.align);
        *used = start + declaration.size.unwrap_or(0);
        if *used > most {
            let problem = format!("`{}` lies beyond the {most} bytes allowed", declaration.name);
            return Err(self.tokens.malformed(problem));
        }
        Ok(start..*used)
    }

    /// Reads a list in parentheses, if there is one.
    fn parameters(
        &mut self,
        used: &mut usize,
        most: usize,
    ) -> Result<Vec<(&'a str, Range<usize>)>, Refusal> {
        let mut list = Vec::new();
        if self.tokens.eat('(') {
            while !self.tokens.eat(')') {
                if !list.is_empty() {
                    self.tokens.expect(',')?;
                }
                if self.tokens.peek() == Token::Dotted("reg") {
                    return Err(self.tokens.unsupported("parameters in `.reg` space"));
                }
                self.directive("param")?;
                let declaration = self.declaration()?;
                list.push((declaration.name, self.place(&declaration, used, most)?));
            }
        }
        Ok(list)
    }

    /// Reads the directives between a signature and its body. Returns the limit on threads.
    fn tuning(&mut self) -> Result<Option<u64>, Refusal> {
        let mut most_threads = None;
        while let Some(word) = self.tokens.dotted() {
            match word {
                "maxntid" | "reqntid" => {
                    let mut threads = self.tokens.integer()?;
                    while self.tokens.eat(',') {
                        threads = threads.saturating_mul(self.tokens.integer()?);
                    }
                    most_threads = Some(threads);
                }
                "minnctapersm" | "maxnreg" => _ = self.tokens.integer()?,
                "noreturn" => {}
                "pragma" => self.tokens.skip_through(';')?,
                _ => return Err(self.tokens.unsupported(format!("`.{word}` on a function"))),
            }
        }
        Ok(most_threads)
    }

    fn function(&mut self, is_kernel: bool) -> Result<(), Refusal> {
        let (mut used, most) = (0, if is_kernel { MOST_PARAMETER_BYTES } else { MOST_LOCAL_BYTES });
        let results = if is_kernel { Vec::new() } else { self.parameters(&mut used, most)? };
        let name = self.tokens.name()?;
        let parameters = self.parameters(&mut used, most)?;
        let most_threads = self.tuning()?;

        let ranges = |list: &[(_, Range<usize>)]| Vec::from_iter(list.iter().map(|p| p.1.clone()));
        let function = Function {
            name: name.into(),
            results: ranges(&results),
            parameters: if is_kernel { Vec::new() } else { ranges(&parameters) },
            frame_bytes: if is_kernel { 0 } else { used },
            registers: 0,
            body: match name {
                "vprintf" if parameters.len() == 2 => Body::Print,
                "__assertfail" if parameters.len() == 5 => Body::FailAssertion,
                "cudaGraphSetConditional" if parameters.len() == 2 => Body::SetCondition,
                _ => Body::Missing,
            },
            variables: Vec::new(),
            callees: Vec::new(),
            calls_pointers: false,
        };
        let (functions, is_declaration) = (&mut self.program.functions, self.tokens.eat(';'));
        let index = match self.symbols.get(name) {
            Some(Symbol::Function(_)) if is_declaration => return Ok(()),
            Some(&Symbol::Function(index)) if functions[index].body == Body::Missing => {
                functions[index] = function;
                index
            }
            Some(_) => return Err(self.tokens.malformed(format!("`{name}` is defined twice"))),
            None => {
                functions.push(function);
                functions.len() - 1
            }
        };
        self.symbols.insert(name, Symbol::Function(index));
        if is_declaration {
            return Ok(());
        }

        if is_kernel {
            self.program.kernels.push(Kernel {
                name: CString::new(name).expect("a name has no NUL"),
                parameters: ranges(&parameters),
                most_threads,
                static_shared_bytes: 0,
                dynamic_offset: 0,
                shared: Vec::new(),
                function: index,
            });
        }
        let symbols = results.into_iter().chain(parameters).map(|(name, range)| match is_kernel {
            true => (name, Symbol::KernelParameter(range.start)),
            false => (name, Symbol::InFrame(range)),
        });
        self.body(index, symbols.collect())
    }

    /// Checks that what is called exists, and lays out each kernel's shared memory.
    fn link(&mut self) -> Result<(), Refusal> {
        let Program { functions, kernels, variables, .. } = &mut self.program;
        let mut callees = functions.iter().flat_map(|f| &f.callees).map(|&index| &functions[index]);
        if let Some(missing) = callees.find(|callee| callee.body == Body::Missing) {
            return Err(self
                .tokens
                .unsupported(format!("the external function `{}`", missing.name)));
        }

        let entries = BTreeSet::from_iter(kernels.iter().map(|kernel| kernel.function));
        for kernel in kernels {
            let (mut reached, mut next) = (BTreeSet::new(), vec![kernel.function]);
            while let Some(index) = next.pop() {
                if reached.insert(index) {
                    next.extend(&functions[index].callees);
                    if functions[index].calls_pointers {
                        next.extend((0..functions.len()).filter(|index| !entries.contains(index)));
                    }
                }
            }
            let named = BTreeSet::from_iter(reached.iter().flat_map(|&f| &functions[f].variables));
            let of = |space| {
                named.iter().map(|&&i| (i, &variables[i])).filter(move |v| v.1.space == space)
            };

            kernel.shared.extend(of(Space::ReservedShared).map(|(index, _)| (index, 0)));
            let reserved: usize =
                of(Space::ReservedShared).map(|(_, variable)| variable.size).sum();
            let mut used = reserved;
            for (index, variable) in of(Space::Shared) {
                let offset = used.next_multiple_of(variable.align);
                kernel.shared.push((index, offset));
                used = offset + variable.size;
                if used - reserved > MOST_STATIC_SHARED_BYTES {
                    let problem =
                        format!("{:?} has more than 48 KiB of shared memory", kernel.name);
                    return Err(self.tokens.malformed(problem));
                }
            }
            let align = of(Space::DynamicShared).map(|v| v.1.align).max().unwrap_or(1);
            let dynamic_offset = used.next_multiple_of(align);
            kernel
                .shared
                .extend(of(Space::DynamicShared).map(|(index, _)| (index, dynamic_offset)));
            (kernel.static_shared_bytes, kernel.dynamic_offset) = (used - reserved, dynamic_offset);
        }
        Ok(())
    }
}

pub(super) fn known_type(tokens: &Tokens, name: &str) -> Result<Type, Refusal> {
    Type::named(name).ok_or_else(|| match name {
        "b128" | "v2" | "v4" | "texref" | "surfref" | "samplerref" => {
            tokens.unsupported(format!("`.{name}` in a declaration"))
        }
        _ => tokens.malformed(format!("`.{name}` is no type")),
    })
}
