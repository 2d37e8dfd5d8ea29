//! The state of parsing a function's body, and the parsing of the operands in it.

use std::collections::HashSet;

use super::declarations::{Parser, Symbol};
use super::decode::{Operand, SINK};
use super::error::ParseError;
use super::lex::Token;
use super::program::{Register, Source, window};
use super::scope::{RegisterKind, Scope, is_unmodelled_special, special_register};

/// A branch whose labels are looked up once the whole function has been read.
pub(super) struct PendingBranch<'a> {
    pub(super) instruction: usize,
    pub(super) scope: usize,
    pub(super) labels: Vec<&'a str>,
}

/// The state of parsing one function's body.
pub(super) struct BodyParser<'a, 'p> {
    pub(super) parser: &'p mut Parser<'a>,
    pub(super) function: usize,
    /// Every scope so far. Closed scopes are kept, because branches are resolved at the end.
    pub(super) scopes: Vec<Scope<'a>>,
    /// The index of the innermost open scope.
    pub(super) current: usize,
    pub(super) branches: Vec<PendingBranch<'a>>,
    /// The registers that were declared as predicates.
    pub(super) predicates: HashSet<Register>,
    /// Whether the instruction that is being read is a call, whose operands are lists.
    pub(super) is_in_call: bool,
}

impl<'a> BodyParser<'a, '_> {
    /// Reads items that are separated by commas, up to and including `end`.
    pub(super) fn list(
        &mut self,
        end: char,
        item: fn(&mut Self) -> Result<Operand<'a>, ParseError>,
    ) -> Result<Vec<Operand<'a>>, ParseError> {
        let mut items = Vec::new();
        while !self.parser.tokens.eat(end) {
            if !items.is_empty() {
                self.parser.tokens.expect(',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn operand(&mut self) -> Result<Operand<'a>, ParseError> {
        if self.is_in_call && self.parser.tokens.eat('(') {
            return self.list(')', Self::scalar).map(Operand::List);
        }
        if self.parser.tokens.eat('[') {
            let base = self.scalar()?;
            if self.parser.tokens.eat(',') {
                let rest = self.list(']', Self::vector_or_scalar)?;
                return Ok(Operand::Indexed([base].into_iter().chain(rest).collect()));
            }
            let offset = self.parser.tokens.offset()?;
            self.parser.tokens.expect(']')?;
            if self.parser.tokens.peek() == Token::Dotted("unified") {
                self.parser.tokens.next();
            }
            return Ok(Operand::Address(Box::new(base), offset));
        }
        let first = self.vector_or_scalar()?;
        if matches!(self.parser.tokens.peek(), Token::Punctuation('[' | '+')) {
            return Err(self.parser.tokens.unsupported("an index or an offset on an operand"));
        }
        if self.parser.tokens.eat('|') {
            return Ok(Operand::Vector(vec![first, self.scalar()?]));
        }
        Ok(first)
    }

    fn vector_or_scalar(&mut self) -> Result<Operand<'a>, ParseError> {
        if self.parser.tokens.eat('{') {
            return self.list('}', Self::scalar).map(Operand::Vector);
        }
        self.scalar()
    }

    /// Reads a literal, a name or a negated predicate.
    pub(super) fn scalar(&mut self) -> Result<Operand<'a>, ParseError> {
        let mut ahead = self.parser.tokens.ahead();
        let is_negated = matches!(
            (ahead.next(), ahead.next()),
            (Some(Token::Punctuation('!')), Some(Token::Name(_)))
        );
        drop(ahead);
        if is_negated {
            self.parser.tokens.next();
        }
        if !is_negated && !matches!(self.parser.tokens.peek(), Token::Name(_)) {
            return self.parser.tokens.literal().map(Operand::Literal);
        }
        let name = self.parser.tokens.name()?;
        match self.look_up(name)? {
            Operand::Value(Source::Register(register)) if is_negated => {
                Ok(Operand::Value(Source::Not(register)))
            }
            _ if is_negated => {
                Err(self.parser.tokens.malformed(format!("`{name}` is not a predicate")))
            }
            operand => Ok(operand),
        }
    }

    /// Finds what `name` refers to, starting in the innermost scope. Also notes that the current
    /// function uses that register, variable or function.
    fn look_up(&mut self, name: &'a str) -> Result<Operand<'a>, ParseError> {
        let Parser { tokens, program, symbols } = &mut *self.parser;
        let function = &mut program.functions[self.function];
        let mut local_symbol = None;
        let mut next = Some(self.current);
        while let Some(index) = next {
            let scope = &mut self.scopes[index];
            if let Some(kind) = scope.declares(name) {
                let first = *scope.registers.entry(name).or_insert(function.registers);
                let len = if let RegisterKind::Vector(len) = kind { len } else { 1 };
                function.registers = function.registers.max(first + len);
                if kind == RegisterKind::Predicate {
                    self.predicates.insert(first);
                }
                return Ok(register_operand(first, len, tokens.dotted()));
            }
            local_symbol = scope.symbols.get(name).cloned();
            if local_symbol.is_some() {
                break;
            }
            next = scope.outer;
        }

        Ok(Operand::Value(match local_symbol.or_else(|| symbols.get(name).cloned()) {
            Some(Symbol::InFrame(range)) => return Ok(Operand::InFrame(range)),
            Some(Symbol::KernelParameter(offset)) => {
                Source::Constant(window::PARAMETERS + offset as u64)
            }
            Some(Symbol::Variable(index)) => {
                function.variables.push(index);
                Source::Variable(index, tokens.offset()?)
            }
            Some(Symbol::Function(index)) => {
                function.callees.push(index);
                Source::Constant(window::FUNCTIONS + index as u64)
            }
            None if name == "_" => Source::Register(SINK),
            None if program.unmodelled_names.contains_key(name) => {
                return Err(tokens.unsupported(&program.unmodelled_names[name]));
            }
            None => match special_register(name, tokens.dotted()) {
                Some(source) => source,
                None if is_unmodelled_special(name) => {
                    return Err(tokens.unsupported(format!("the register `{name}`")));
                }
                None => return Ok(Operand::Unknown(name)),
            },
        }))
    }
}

/// Makes the operand for a name that stands for `len` registers from `first` on. `selector` is the
/// word after the name, as in `%v.x` or `%r1.b0`.
fn register_operand(first: Register, len: usize, selector: Option<&str>) -> Operand<'_> {
    const ELEMENTS: [[&str; 2]; 4] = [["x", "r"], ["y", "g"], ["z", "b"], ["w", "a"]];
    let element = |index| Operand::Value(Source::Register(first + index));
    match selector {
        None if len == 1 => element(0),
        None => Operand::Vector((0..len).map(element).collect()),
        Some(selector) => {
            match ELEMENTS[..len].iter().position(|names| names.contains(&selector)) {
                Some(index) if len > 1 => element(index),
                _ => Operand::Selected(Source::Register(first), selector),
            }
        }
    }
}
