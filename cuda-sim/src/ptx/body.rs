//! A function's body: its scopes, registers, labels and operands.

use std::collections::HashMap;

use super::Refusal;
use super::decode::{FIRST_FREE, Operand, SINK, Statement};
use super::lex::Token;
use super::parse::{MOST_LOCAL_BYTES, Parser, Symbol, known_type};
use super::program::{Body, Instruction, Operation, Register, Source, Special, window};

#[derive(Default)]
struct Scope<'a> {
    outer: Option<usize>,
    symbols: HashMap<&'a str, Symbol>,
    /// Declared registers. `%r<10>` is `%r` with a count.
    declared: HashMap<&'a str, Option<u64>>,
    /// A register gets its row when it is first named.
    rows: HashMap<&'a str, Register>,
    labels: HashMap<&'a str, usize>,
    tables: HashMap<&'a str, Vec<&'a str>>,
}

impl Scope<'_> {
    fn declares(&self, name: &str) -> bool {
        let first_digit = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        let is_numbered = |at| match (self.declared.get(&name[..at]), name[at..].parse::<u64>()) {
            (Some(&Some(count)), Ok(number)) => number < count,
            _ => false,
        };
        self.declared.get(name) == Some(&None) || (first_digit..name.len()).any(is_numbered)
    }
}

struct Reader<'a, 'p> {
    parser: &'p mut Parser<'a>,
    function: usize,
    /// Closed ones stay, since a branch is resolved at the end.
    scopes: Vec<Scope<'a>>,
    current: usize,
    /// Each branch's instruction, scope and labels.
    branches: Vec<(usize, usize, Vec<&'a str>)>,
}

impl<'a> Parser<'a> {
    pub(super) fn body(
        &mut self,
        function: usize,
        symbols: HashMap<&'a str, Symbol>,
    ) -> Result<(), Refusal> {
        self.tokens.expect('{')?;
        self.program.functions[function].body = Body::Code(self.program.code.len());
        self.program.functions[function].registers = FIRST_FREE;
        let scopes = vec![Scope { symbols, ..Scope::default() }];
        let mut reader = Reader { parser: self, function, scopes, current: 0, branches: vec![] };
        while reader.statement()? {}
        reader.resolve_branches()?;
        let line = self.tokens.line();
        self.program.code.push(Instruction { guard: None, operation: Operation::Return, line });
        Ok(())
    }
}

impl<'a> Reader<'a, '_> {
    /// Returns false after the brace that ends the function.
    fn statement(&mut self) -> Result<bool, Refusal> {
        let (line, scope) = (self.parser.tokens.line(), &self.scopes[self.current]);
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

    fn directive(&mut self, directive: &str, line: u32) -> Result<(), Refusal> {
        let (parser, scope) = (&mut *self.parser, &mut self.scopes[self.current]);
        match directive {
            "loc" | "file" => parser.tokens.skip_line(line),
            "pragma" => parser.tokens.skip_through(';')?,
            "global" | "const" | "shared" => scope.symbols.extend([parser.variable(directive)?]),
            "local" | "param" => {
                let declaration = parser.declaration()?;
                let mut used = parser.program.functions[self.function].frame_bytes;
                let range = parser.place(&declaration, &mut used, MOST_LOCAL_BYTES)?;
                parser.program.functions[self.function].frame_bytes = used;
                scope.symbols.insert(declaration.name, Symbol::InFrame(range));
                parser.tokens.expect(';')?;
            }
            "reg" => {
                let tokens = &mut parser.tokens;
                let name = tokens.dotted().ok_or_else(|| tokens.expected("a type"))?;
                known_type(tokens, name)?;
                loop {
                    let (name, mut count) = (tokens.name()?, None);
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
            _ => return Err(parser.tokens.malformed(format!("`.{directive}` cannot stand here"))),
        }
        Ok(())
    }

    fn label(&mut self, name: &'a str) -> Result<(), Refusal> {
        let (tokens, scope) = (&mut self.parser.tokens, &mut self.scopes[self.current]);
        match tokens.peek() {
            Token::Dotted("callprototype" | "calltargets") => tokens.skip_through(';'),
            Token::Dotted("branchtargets") => {
                tokens.next();
                let mut labels = vec![tokens.name()?];
                while tokens.eat(',') {
                    labels.push(tokens.name()?);
                }
                scope.tables.insert(name, labels);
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
    ) -> Result<(), Refusal> {
        let modifiers = Vec::from_iter(std::iter::from_fn(|| self.parser.tokens.dotted()));
        let mut statement = Statement::new(name, modifiers, line)?;
        statement.operands = self.list(';', Self::operand)?;
        let operation = statement.decode()?;

        match (&operation, statement.operands.last()) {
            (Operation::Branch { .. }, Some(&Operand::Unknown(label))) => {
                let table =
                    self.scopes_from(self.current).find_map(|scope| scope.tables.get(label));
                let labels = table.cloned().unwrap_or_else(|| vec![label]);
                self.branches.push((self.parser.program.code.len(), self.current, labels));
            }
            (Operation::Call(call), _) if matches!(call.function, Source::Register(_)) => {
                self.parser.program.functions[self.function].calls_pointers = true;
            }
            _ => {}
        }
        self.parser.program.code.push(Instruction { guard, operation, line });
        Ok(())
    }

    fn list(
        &mut self,
        end: char,
        item: fn(&mut Self) -> Result<Operand<'a>, Refusal>,
    ) -> Result<Vec<Operand<'a>>, Refusal> {
        let mut items = Vec::new();
        while !self.parser.tokens.eat(end) {
            if !items.is_empty() {
                self.parser.tokens.expect(',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn operand(&mut self) -> Result<Operand<'a>, Refusal> {
        if self.parser.tokens.eat('{') {
            return self.list('}', Self::scalar).map(Operand::Vector);
        }
        if self.parser.tokens.eat('(') {
            return self.list(')', Self::scalar).map(Operand::List);
        }
        if self.parser.tokens.eat('[') {
            let (base, offset) = (self.scalar()?, self.parser.tokens.offset()?);
            self.parser.tokens.expect(']')?;
            return Ok(Operand::Address(Box::new(base), offset));
        }
        let first = self.scalar()?;
        match self.parser.tokens.eat('|') {
            true => Ok(Operand::Vector(vec![first, self.scalar()?])),
            false => Ok(first),
        }
    }

    fn scalar(&mut self) -> Result<Operand<'a>, Refusal> {
        let is_negated = self.parser.tokens.eat('!');
        if !is_negated && !matches!(self.parser.tokens.peek(), Token::Name(_)) {
            return self.parser.tokens.literal().map(Operand::Literal);
        }
        let name = self.parser.tokens.name()?;
        match self.look_up(name)? {
            Operand::Value(Source::Register(row)) if is_negated => {
                Ok(Operand::Value(Source::Not(row)))
            }
            _ if is_negated => {
                Err(self.parser.tokens.malformed(format!("`{name}` is no predicate")))
            }
            operand => Ok(operand),
        }
    }

    fn look_up(&mut self, name: &'a str) -> Result<Operand<'a>, Refusal> {
        let Parser { tokens, program, symbols } = &mut *self.parser;
        let function = &mut program.functions[self.function];
        let (mut next, mut symbol) = (Some(self.current), None);
        while let (Some(index), None) = (next, symbol) {
            if self.scopes[index].declares(name) {
                let row = *self.scopes[index].rows.entry(name).or_insert(function.registers);
                function.registers = function.registers.max(row + 1);
                return Ok(Operand::Value(Source::Register(row)));
            }
            next = self.scopes[index].outer;
            symbol = self.scopes[index].symbols.contains_key(name).then_some(index);
        }

        let symbol = symbol.map_or(&*symbols, |index| &self.scopes[index].symbols).get(name);
        Ok(Operand::Value(match symbol {
            Some(Symbol::InFrame(range)) => return Ok(Operand::InFrame(range.clone())),
            Some(&Symbol::KernelParameter(at)) => Source::Constant(window::PARAMETERS + at as u64),
            Some(&Symbol::Variable(index)) => {
                function.variables.push(index);
                Source::Variable(index, tokens.offset()?)
            }
            Some(&Symbol::Function(index)) => {
                function.callees.push(index);
                Source::Constant(window::FUNCTIONS + index as u64)
            }
            None if name == "_" => Source::Register(SINK),
            None if name == "WARP_SZ" => Source::Constant(32),
            None => match special(name, tokens.dotted()) {
                Some(special) => Source::Special(special),
                None if is_unmodelled_special(name) => {
                    return Err(tokens.unsupported(format!("the register `{name}`")));
                }
                None => return Ok(Operand::Unknown(name)),
            },
        }))
    }

    fn scopes_from(&self, index: usize) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(Some(&self.scopes[index]), |scope| Some(&self.scopes[scope.outer?]))
    }

    fn resolve_branches(&mut self) -> Result<(), Refusal> {
        for (at, scope, labels) in &self.branches {
            let line = self.parser.program.code[*at].line;
            let find = |label: &&str| {
                let found = self.scopes_from(*scope).find_map(|scope| scope.labels.get(label));
                let problem = || format!("there is no label `{label}`");
                found.copied().ok_or_else(|| Refusal::Malformed { line, problem: problem() })
            };
            let found = labels.iter().map(find).collect::<Result<_, _>>()?;
            if let Operation::Branch { targets, .. } = &mut self.parser.program.code[*at].operation
            {
                *targets = found;
            }
        }
        Ok(())
    }
}

fn special(name: &str, axis: Option<&str>) -> Option<Special> {
    let axis = ["x", "y", "z"].iter().position(|&known| Some(known) == axis);
    Some(match name {
        "%tid" => Special::Thread(axis?),
        "%ntid" => Special::Threads(axis?),
        "%ctaid" => Special::Block(axis?),
        "%nctaid" => Special::Blocks(axis?),
        "%laneid" => Special::OfLane(|lane| lane),
        "%lanemask_eq" => Special::OfLane(|lane| 1 << lane),
        "%lanemask_lt" => Special::OfLane(|lane| !(!0 << lane)),
        "%lanemask_le" => Special::OfLane(|lane| !(!1 << lane)),
        "%lanemask_gt" => Special::OfLane(|lane| !1 << lane),
        "%lanemask_ge" => Special::OfLane(|lane| !0 << lane),
        "%warpid" => Special::Warp,
        "%smid" => Special::Processor,
        "%nsmid" => Special::Processors,
        "%globaltimer" | "%globaltimer_lo" | "%clock" | "%clock64" => Special::Time(0),
        "%globaltimer_hi" | "%clock_hi" => Special::Time(32),
        "%dynamic_smem_size" => Special::DynamicSharedBytes,
        _ => return None,
    })
}

fn is_unmodelled_special(name: &str) -> bool {
    ["envreg", "cluster", "gridid", "nwarpid", "smem", "graph", "%pm"]
        .iter()
        .any(|part| name.contains(part))
        && name.starts_with('%')
}
