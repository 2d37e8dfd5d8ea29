//! Parses the body of a function: its declarations, labels and instructions.

use std::collections::HashSet;

use super::declarations::{MAX_LOCAL_BYTES, Parser, Symbol};
use super::decode::{self, Operand, Statement};
use super::error::ParseError;
use super::lex::Token;
use super::memory_operation::AsyncCopy;
use super::operands::{BodyParser, PendingBranch};
use super::operation::PointerFlow;
use super::program::{Body, Instruction, Operation, Slot, Source};
use super::scope::{RegisterKind, Scope};
use super::signature::{Parameter, Signature};
use super::specialized;

impl<'a> Parser<'a> {
    /// Reads the body of `function`.
    pub(super) fn body(
        &mut self,
        function: usize,
        signature: Signature<'a>,
        is_kernel: bool,
    ) -> Result<(), ParseError> {
        let line = self.tokens.line();
        self.tokens.expect('{')?;
        let entry = self.program.code.len();
        self.program.functions[function].body = Body::Code(entry);
        self.program.source_lines.start_function(entry);
        if let Some(what) = signature.unmodelled {
            let operation = Operation::NotModelled(what);
            self.program.code.push(Instruction::implied(operation, line));
        }

        let mut scope = Scope::default();
        for Parameter { name, slot } in signature.results.into_iter().chain(signature.parameters) {
            match slot {
                Slot::InFrame(range) if is_kernel => {
                    scope.symbols.insert(name, Symbol::KernelParameter(range.start));
                }
                Slot::InFrame(range) => _ = scope.symbols.insert(name, Symbol::InFrame(range)),
                Slot::Value(Source::Register(register)) => {
                    scope.declared.insert(name, (RegisterKind::Scalar, None));
                    scope.registers.insert(name, register);
                }
                Slot::Value(_) => unreachable!("a parameter is in the frame or in a register"),
            }
        }
        let mut body = BodyParser {
            parser: self,
            function,
            scopes: vec![scope],
            current: 0,
            branches: Vec::new(),
            predicates: HashSet::new(),
            is_in_call: false,
        };
        while body.statement()? {}
        body.resolve_branches()?;
        let line = self.tokens.line();
        self.program.code.push(Instruction::implied(Operation::Return, line));
        self.program.functions[function].end = self.program.code.len();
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
            "file" => parser.program.source_lines.read_file(&mut parser.tokens, line)?,
            "loc" => {
                let pc = parser.program.code.len();
                parser.program.source_lines.read_location(&mut parser.tokens, line, pc)?;
            }
            "pragma" => parser.tokens.skip_through(';')?,
            "global" | "const" | "shared" => {
                scope
                    .symbols
                    .extend(parser.unless_unmodelled(|parser| parser.variable(directive))?);
            }
            "local" | "param" => {
                let Some(declaration) = parser.unless_unmodelled(Parser::declaration)? else {
                    return Ok(());
                };
                let mut used = parser.program.functions[self.function].frame_bytes;
                let range = parser.place(&declaration, &mut used, MAX_LOCAL_BYTES)?;
                parser.program.functions[self.function].frame_bytes = used;
                scope.symbols.insert(declaration.name, Symbol::InFrame(range));
                parser.tokens.expect(';')?;
            }
            "reg" => {
                _ = parser
                    .unless_unmodelled(|parser| scope.declare_registers(&mut parser.tokens))?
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
        let flow = PointerFlow::of(name);
        self.parser.program.code.push(Instruction { guard, operation, line, flow });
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
        let spelling = [&[name], &modifiers[..]].concat().join(".");
        self.is_in_call = name == "call";
        let statement = Statement::new(name, modifiers, line).and_then(|mut statement| {
            statement.operands = self.list(';', Self::operand)?;
            Ok(statement)
        });
        if matches!(statement, Err(ParseError::Unsupported { .. })) {
            self.parser.tokens.skip_through(';')?;
        }
        let mut statement = statement?;
        let mut operation = decode::decode(&mut statement)?;

        match (&mut operation, statement.operands.last()) {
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
            (Operation::AsyncCopy(AsyncCopy::Start(copy)), _) => {
                if let Source::Register(register) | Source::Not(register) = copy.limit {
                    copy.limit_is_predicate = self.predicates.contains(&register);
                }
            }
            (Operation::Compute { results, .. }, _)
                if !statement
                    .operands
                    .iter()
                    .any(|operand| matches!(operand, Operand::Vector(_))) =>
            {
                if let ([(_, compute)], Some(faster)) =
                    (&mut results[..], specialized::computation(&spelling))
                {
                    *compute = faster;
                }
            }
            _ => {}
        }
        Ok(operation)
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
