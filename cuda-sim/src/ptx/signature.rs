//! Parses what comes before the body of a function: its results, name, parameters and directives.

use super::declarations::{MAX_LOCAL_BYTES, Parser};
use super::decode::FIRST_DECLARED_REGISTER;
use super::error::ParseError;
use super::lex::Token;
use super::program::{ClusterRules, Slot, Source};
use super::types::Type;

/// A GPU's limit on the total size of a kernel's parameters.
const MAX_PARAMETER_BYTES: usize = 32_764;

/// A shared address has room for this many ranks.
const MAX_CLUSTER_BLOCKS: u64 = 255;

pub(super) struct Parameter<'a> {
    pub(super) name: &'a str,
    pub(super) slot: Slot,
}

#[derive(Default)]
pub(super) struct Signature<'a> {
    pub(super) name: &'a str,
    pub(super) results: Vec<Parameter<'a>>,
    pub(super) parameters: Vec<Parameter<'a>>,
    /// How many bytes the results and the parameters take.
    pub(super) bytes: usize,
    /// The number of the first register after those of the results and the parameters.
    pub(super) registers: usize,
    pub(super) max_threads: Option<u64>,
    pub(super) clusters: ClusterRules,
    /// What the interpreter lacks to run the function, if anything.
    pub(super) unmodelled: Option<String>,
}

impl<'a> Parser<'a> {
    /// Consumes the directive `name`, which must be next.
    pub(super) fn directive(&mut self, name: &str) -> Result<(), ParseError> {
        if self.tokens.peek() != Token::Dotted(name) {
            return Err(self.tokens.expected(&format!("`.{name}`")));
        }
        self.tokens.next();
        Ok(())
    }

    /// Returns the first name among the remaining tokens, which is the one that a declaration
    /// declares.
    fn next_name(&self) -> Option<&'a str> {
        self.tokens
            .ahead()
            .find_map(|token| if let Token::Name(name) = token { Some(name) } else { None })
    }

    /// Reads a declaration that ends with a semicolon. If it is not modelled, this skips it, and
    /// notes that the instructions which use its name are not modelled either.
    pub(super) fn unless_unmodelled<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, ParseError>,
    ) -> Result<Option<T>, ParseError> {
        let name = self.next_name();
        match (read(self), name) {
            (Err(ParseError::Unsupported { what, .. }), Some(name)) => {
                self.program.unmodelled_names.insert(name.into(), what);
                self.tokens.skip_through(';').map(|()| None)
            }
            (outcome, _) => outcome.map(Some),
        }
    }

    /// Reads a signature, starting after `.entry` or `.func`.
    pub(super) fn signature(&mut self, is_kernel: bool) -> Result<Signature<'a>, ParseError> {
        let mut signature =
            Signature { registers: FIRST_DECLARED_REGISTER, ..Signature::default() };
        if self.tokens.peek() == Token::Dotted("attribute") {
            self.tokens.skip_through(')')?;
            self.tokens.eat(')');
        }
        if !is_kernel {
            signature.results = self.parameters(&mut signature, false)?;
        }
        signature.name = self.tokens.name()?;
        signature.parameters = self.parameters(&mut signature, is_kernel)?;
        while let Some(word) = self.tokens.dotted() {
            self.function_directive(word, &mut signature)?;
        }
        Ok(signature)
    }

    /// Reads a list in parentheses, if there is one, and gives each parameter a place.
    fn parameters(
        &mut self,
        signature: &mut Signature,
        is_kernel: bool,
    ) -> Result<Vec<Parameter<'a>>, ParseError> {
        let mut list = Vec::new();
        if !self.tokens.eat('(') {
            return Ok(list);
        }
        while !self.tokens.eat(')') {
            if !list.is_empty() {
                self.tokens.expect(',')?;
            }
            let name = self.next_name();
            list.push(match (self.parameter(signature, is_kernel), name) {
                (Err(ParseError::Unsupported { what, .. }), Some(name)) => {
                    while !matches!(self.tokens.peek(), Token::Punctuation(',' | ')') | Token::End)
                    {
                        self.tokens.next();
                    }
                    signature.unmodelled = Some(what);
                    Parameter { name, slot: Slot::InFrame(signature.bytes..signature.bytes) }
                }
                (parameter, _) => parameter?,
            });
        }
        Ok(list)
    }

    fn parameter(
        &mut self,
        signature: &mut Signature,
        is_kernel: bool,
    ) -> Result<Parameter<'a>, ParseError> {
        if !is_kernel && self.tokens.peek() == Token::Dotted("reg") {
            self.tokens.next();
            if self.tokens.dotted().and_then(Type::named).is_none() {
                return Err(self.tokens.unsupported("vectors as parameters in registers"));
            }
            let slot = Slot::Value(Source::Register(signature.registers));
            signature.registers += 1;
            return Ok(Parameter { name: self.tokens.name()?, slot });
        }
        self.directive("param")?;
        let declaration = self.declaration()?;
        let max_bytes = if is_kernel { MAX_PARAMETER_BYTES } else { MAX_LOCAL_BYTES };
        let range = self.place(&declaration, &mut signature.bytes, max_bytes)?;
        Ok(Parameter { name: declaration.name, slot: Slot::InFrame(range) })
    }

    /// Reads the rest of a directive between the parameters and the body.
    fn function_directive(
        &mut self,
        word: &str,
        signature: &mut Signature,
    ) -> Result<(), ParseError> {
        if word == "pragma" {
            return self.tokens.skip_through(';');
        }
        let mut numbers = Vec::new();
        while matches!(self.tokens.peek(), Token::Number(_)) {
            numbers.push(self.tokens.integer()?);
            self.tokens.eat(',');
        }
        let product = numbers.iter().fold(1, |product, &number| number.saturating_mul(product));
        let clusters = &mut signature.clusters;
        match (word, numbers.len()) {
            ("maxntid" | "reqntid", 1..=3) => signature.max_threads = Some(product),
            ("reqnctapercluster", 1..=3) if (1..=MAX_CLUSTER_BLOCKS).contains(&product) => {
                numbers.resize(3, 1);
                clusters.size = Some([0, 1, 2].map(|axis| numbers[axis] as u32));
            }
            ("maxclusterrank", 1) => clusters.max_blocks = Some(product),
            ("explicitcluster", 0) => clusters.needs_size = true,
            ("maxntid" | "reqntid" | "reqnctapercluster" | "maxclusterrank", _) => {
                return Err(self.tokens.malformed(format!("`.{word}` has invalid sizes")));
            }
            ("minnctapersm" | "maxnctapersm" | "maxnreg" | "noreturn", _) => {}
            ("abi_preserve" | "abi_preserve_control", _) => {}
            _ => signature.unmodelled = Some(format!("`.{word}` on a function")),
        }
        Ok(())
    }
}
