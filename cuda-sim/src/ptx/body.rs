//! Parses the body of a function: its scopes, registers, labels and operands.

use std::collections::HashMap;

use super::declarations::{MAX_LOCAL_BYTES, Parser, Symbol, known_type};
use super::decode::{self, FIRST_DECLARED_REGISTER, Operand, SINK, Statement};
use super::error::ParseError;
use super::lex::Token;
use super::program::{Body, Instruction, Operation, Register, Source, Special, WARP_SIZE, window};

/// The names that are declared between one pair of braces.
#[derive(Default)]
struct Scope<'a> {
    /// The index of the enclosing scope.
    outer: Option<usize>,
    symbols: HashMap<&'a str, Symbol>,
    /// The declared registers. `%r<10>` is stored as `%r` with a count of 10.
    declared: HashMap<&'a str, Option<u64>>,
    /// The number of each register that has been used. Unused registers get no number.
    registers: HashMap<&'a str, Register>,
    /// The index of the instruction that each label stands before.
    labels: HashMap<&'a str, usize>,
    /// The labels in each `.branchtargets` list.
    branch_tables: HashMap<&'a str, Vec<&'a str>>,
}

impl Scope<'_> {
    /// Whether this scope declares the register `name`, either by itself or in a numbered range.
    fn declares(&self, name: &str) -> bool {
        let first_digit = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let is_numbered =
            |split| match (self.declared.get(&name[..split]), name[split..].parse::<u64>()) {
                (Some(&Some(count)), Ok(number)) => number < count,
                _ => false,
            };
        self.declared.get(name) == Some(&None) || (first_digit..name.len()).any(is_numbered)
    }
}

/// A branch whose labels are looked up once the whole function has been read.
struct PendingBranch<'a> {
    instruction: usize,
    scope: usize,
    labels: Vec<&'a str>,
}

/// The state of parsing one function's body.
struct BodyParser<'a, 'p> {
    parser: &'p mut Parser<'a>,
    function: usize,
    /// Every scope so far. Closed scopes are kept, because branches are resolved at the end.
    scopes: Vec<Scope<'a>>,
    /// The index of the innermost open scope.
    current: usize,
    branches: Vec<PendingBranch<'a>>,
}

impl<'a> Parser<'a> {
    /// Reads the body of `function`, whose parameters and results are `symbols`.
    pub(super) fn body(
        &mut self,
        function: usize,
        symbols: HashMap<&'a str, Symbol>,
    ) -> Result<(), ParseError> {
        self.tokens.expect('{')?;
        self.program.functions[function].body = Body::Code(self.program.code.len());
        self.program.functions[function].registers = FIRST_DECLARED_REGISTER;
        let scopes = vec![Scope { symbols, ..Scope::default() }];
        let mut body = BodyParser { parser: self, function, scopes, current: 0, branches: vec![] };
        while body.statement()? {}
        body.resolve_branches()?;
        let line = self.tokens.line();
        self.program.code.push(Instruction { guard: None, operation: Operation::Return, line });
        Ok(())
    }
}

impl<'a> BodyParser<'a, '_> {
    /// Reads one statement or brace. Returns false after the brace that ends the function.
    fn statement(&mut self) -> Result<bool, ParseError> {
        let line = self.parser.tokens.line();
        let scope = &self.scopes[self.current];
        let tokens = &mut self.parser.tokens;
        if tokens.eat('}') {
            let Some(outer) = scope.outer else { return Ok(false) };
            self.current = outer;
        } else if tokens.eat('{') {
            self.scopes.push(Scope { outer: Some(self.current), ..Scope::default() });
            self.current = self.scopes.len() - 1;
        } else if let Some(directive) = tokens.dotted() {
            self.directive(directive, line)?;
        } else if tokens.eat('@') {
            let Operand::Value(guard) = self.scalar()? else {
                return Err(self.parser.tokens.malformed("a guard must be a predicate"));
            };
            let name = self.parser.tokens.name()?;
            self.instruction(Some(guard), name, line)?;
        } else if !tokens.eat(';') {
            let name = tokens.name()?;
            if tokens.eat(':') { self.label(name)? } else { self.instruction(None, name, line)? }
        }
        Ok(true)
    }

    fn directive(&mut self, directive: &str, line: u32) -> Result<(), ParseError> {
        let parser = &mut *self.parser;
        let scope = &mut self.scopes[self.current];
        match directive {
            "loc" | "file" => parser.tokens.skip_line(line),
            "pragma" => parser.tokens.skip_through(';')?,
            "global" | "const" | "shared" => scope.symbols.extend([parser.variable(directive)?]),
            "local" | "param" => {
                let declaration = parser.declaration()?;
                let mut used = parser.program.functions[self.function].frame_bytes;
                let range = parser.place(&declaration, &mut used, MAX_LOCAL_BYTES)?;
                parser.program.functions[self.function].frame_bytes = used;
                scope.symbols.insert(declaration.name, Symbol::InFrame(range));
                parser.tokens.expect(';')?;
            }
            "reg" => {
                let tokens = &mut parser.tokens;
                let name = tokens.dotted().ok_or_else(|| tokens.expected("a type"))?;
                known_type(tokens, name)?;
                loop {
                    let name = tokens.name()?;
                    let mut count = None;
                    if tokens.eat('<') {
                        count = Some(tokens.integer()?);
                        tokens.expect('>')?;
                    }
                    scope.declared.insert(name, count);
                    if !tokens.eat(',') {
                        break tokens.expect(';')?;
                    }
                }
            }
            _ => return Err(parser.tokens.malformed(format!("unexpected `.{directive}`"))),
        }
        Ok(())
    }

    /// Reads what follows `name:`, which names either an instruction or a list of targets.
    fn label(&mut self, name: &'a str) -> Result<(), ParseError> {
        let tokens = &mut self.parser.tokens;
        let scope = &mut self.scopes[self.current];
        match tokens.peek() {
            Token::Dotted("callprototype" | "calltargets") => tokens.skip_through(';'),
            Token::Dotted("branchtargets") => {
                tokens.next();
                let mut labels = vec![tokens.name()?];
                while tokens.eat(',') {
                    labels.push(tokens.name()?);
                }
                scope.branch_tables.insert(name, labels);
                tokens.expect(';')
            }
            _ => match scope.labels.insert(name, self.parser.program.code.len()) {
                Some(_) => Err(tokens.malformed(format!("the label `{name}` is defined twice"))),
                None => Ok(()),
            },
        }
    }

    fn instruction(
        &mut self,
        guard: Option<Source>,
        name: &'a str,
        line: u32,
    ) -> Result<(), ParseError> {
        let modifiers = Vec::from_iter(std::iter::from_fn(|| self.parser.tokens.dotted()));
        let operation = match self.operation(name, modifiers, line) {
            Err(ParseError::Unsupported { what, .. }) => Operation::NotModelled(what),
            outcome => outcome?,
        };
        self.parser.program.code.push(Instruction { guard, operation, line });
        Ok(())
    }

    /// Reads the operands of the next instruction, and decodes it. If it is not modelled, this
    /// fails after the instruction's semicolon.
    fn operation(
        &mut self,
        name: &'a str,
        modifiers: Vec<&'a str>,
        line: u32,
    ) -> Result<Operation, ParseError> {
        let statement = Statement::new(name, modifiers, line).and_then(|mut statement| {
            statement.operands = self.list(';', Self::operand)?;
            Ok(statement)
        });
        if matches!(statement, Err(ParseError::Unsupported { .. })) {
            self.parser.tokens.skip_through(';')?;
        }
        let mut statement = statement?;
        let operation = decode::decode(&mut statement)?;

        match (&operation, statement.operands.last()) {
            (Operation::Branch { .. }, Some(&Operand::Unknown(label))) => {
                let table =
                    self.scopes_from(self.current).find_map(|scope| scope.branch_tables.get(label));
                let labels = table.cloned().unwrap_or_else(|| vec![label]);
                let instruction = self.parser.program.code.len();
                self.branches.push(PendingBranch { instruction, scope: self.current, labels });
            }
            (Operation::Call(call), _) if matches!(call.function, Source::Register(_)) => {
                self.parser.program.functions[self.function].calls_pointers = true;
            }
            _ => {}
        }
        Ok(operation)
    }

    /// Reads items that are separated by commas, up to and including `end`.
    fn list(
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

    fn operand(&mut self) -> Result<Operand<'a>, ParseError> {
        if self.parser.tokens.eat('(') {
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
            return Ok(Operand::Address(Box::new(base), offset));
        }
        let first = self.vector_or_scalar()?;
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
    fn scalar(&mut self) -> Result<Operand<'a>, ParseError> {
        let is_negated = self.parser.tokens.eat('!');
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
            if scope.declares(name) {
                let register = *scope.registers.entry(name).or_insert(function.registers);
                function.registers = function.registers.max(register + 1);
                return Ok(Operand::Value(Source::Register(register)));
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
            None if name == "WARP_SZ" => Source::Constant(WARP_SIZE as u64),
            None => match special_register(name, tokens.dotted()) {
                Some(special) => Source::Special(special),
                None if is_unmodelled_special(name) => {
                    return Err(tokens.unsupported(format!("the register `{name}`")));
                }
                None => return Ok(Operand::Unknown(name)),
            },
        }))
    }

    /// Iterates over the scope at `index` and the scopes around it, innermost first.
    fn scopes_from(&self, index: usize) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(&self.scopes[index]), |scope| Some(&self.scopes[scope.outer?]))
    }

    fn resolve_branches(&mut self) -> Result<(), ParseError> {
        for branch in &self.branches {
            let line = self.parser.program.code[branch.instruction].line;
            let mut resolved = Vec::new();
            for label in &branch.labels {
                let Some(&target) =
                    self.scopes_from(branch.scope).find_map(|scope| scope.labels.get(label))
                else {
                    let problem = format!("there is no label `{label}`");
                    return Err(ParseError::Malformed { line, problem });
                };
                resolved.push(target);
            }
            let instruction = &mut self.parser.program.code[branch.instruction];
            if let Operation::Branch { targets, .. } = &mut instruction.operation {
                *targets = resolved;
            }
        }
        Ok(())
    }
}

/// Returns the special register called `name`. `axis` is the `.x`, `.y` or `.z` after the name.
fn special_register(name: &str, axis: Option<&str>) -> Option<Special> {
    let axis = ["x", "y", "z"].iter().position(|&known| Some(known) == axis);
    Some(match name {
        "%tid" => Special::ThreadIndex(axis?),
        "%ntid" => Special::BlockSize(axis?),
        "%ctaid" => Special::BlockIndex(axis?),
        "%nctaid" => Special::GridSize(axis?),
        "%laneid" => Special::OfLane(|lane| lane),
        "%lanemask_eq" => Special::OfLane(|lane| 1 << lane),
        "%lanemask_lt" => Special::OfLane(|lane| !(!0 << lane)),
        "%lanemask_le" => Special::OfLane(|lane| !(!1 << lane)),
        "%lanemask_gt" => Special::OfLane(|lane| !1 << lane),
        "%lanemask_ge" => Special::OfLane(|lane| !0 << lane),
        "%warpid" => Special::WarpIndex,
        "%smid" => Special::SmIndex,
        "%nsmid" => Special::SmCount,
        "%globaltimer" | "%globaltimer_lo" | "%clock" | "%clock64" => Special::Time(0),
        "%globaltimer_hi" | "%clock_hi" => Special::Time(32),
        "%dynamic_smem_size" => Special::DynamicSharedBytes,
        _ => return None,
    })
}

/// Whether `name` looks like one of PTX's special registers that the interpreter lacks.
fn is_unmodelled_special(name: &str) -> bool {
    const PARTS: [&str; 7] = ["envreg", "cluster", "gridid", "nwarpid", "smem", "graph", "%pm"];
    name.starts_with('%') && PARTS.iter().any(|part| name.contains(part))
}
