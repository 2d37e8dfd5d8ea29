//! Parses a PTX module: its header, its top-level items and its function signatures.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::ops::Range;

use super::declarations::{MAX_LOCAL_BYTES, Parser, Symbol};
use super::error::ParseError;
use super::lex::{Token, Tokens};
use super::program::{Body, Function, Kernel, Program, StateSpace, Variable};

/// A GPU's limit on the total size of a kernel's parameters.
const MAX_PARAMETER_BYTES: usize = 32_764;
/// A GPU's limit on a kernel's static shared memory.
const MAX_STATIC_SHARED_BYTES: usize = 48 << 10;

impl Program {
    /// Parses a module whose PTX version, as `(major, minor)`, is no later than `newest`.
    pub(crate) fn parse(text: &str, newest: (u32, u32)) -> Result<Self, ParseError> {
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
    /// Consumes the directive `name`, which must be next.
    fn directive(&mut self, name: &str) -> Result<(), ParseError> {
        if self.tokens.peek() != Token::Dotted(name) {
            return Err(self.tokens.expected(&format!("`.{name}`")));
        }
        self.tokens.next();
        Ok(())
    }

    fn header(&mut self, newest: (u32, u32)) -> Result<(), ParseError> {
        self.directive("version")?;
        let version = match self.tokens.next() {
            Token::Number(text) => parse_version(text),
            _ => None,
        };
        let version =
            version.ok_or_else(|| self.tokens.malformed("expected a version such as `8.0`"))?;
        if version > newest {
            return Err(ParseError::TooNew { version, newest });
        }

        self.directive("target")?;
        let target = self.tokens.name()?.trim_end_matches(['a', 'f']);
        let number = target.strip_prefix("sm_").and_then(|number| number.parse().ok());
        self.program.target = number.ok_or_else(|| self.tokens.malformed("unknown target"))?;
        while self.tokens.eat(',') {
            self.tokens.name()?;
        }

        self.directive("address_size")?;
        match self.tokens.integer()? {
            64 => Ok(()),
            bits => Err(self.tokens.malformed(format!("the address size must be 64, not {bits}"))),
        }
    }

    /// Declares the reserved shared memory as a variable. The variable is named after the special
    /// register that holds its address, so that code which reads the register finds it.
    fn reserve_shared(&mut self) {
        const NAME: &str = "%reserved_smem_offset_1";
        self.symbols.insert(NAME, Symbol::Variable(self.program.variables.len()));
        self.program.variables.push(Variable {
            name: NAME.into(),
            space: StateSpace::ReservedShared,
            size: 1024,
            align: 1024,
            is_managed: false,
            initial: Vec::new(),
            element_size: 1,
        });
    }

    /// Reads one top-level directive, variable or function.
    fn item(&mut self) -> Result<(), ParseError> {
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
            other => return Err(self.tokens.malformed(format!("unexpected `.{other}`"))),
        }
        Ok(())
    }

    /// Reads a parameter list in parentheses, if there is one, and places each parameter after the
    /// `used` bytes.
    fn parameters(
        &mut self,
        used: &mut usize,
        max_bytes: usize,
    ) -> Result<Vec<(&'a str, Range<usize>)>, ParseError> {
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
                list.push((declaration.name, self.place(&declaration, used, max_bytes)?));
            }
        }
        Ok(list)
    }

    /// Reads the directives between a signature and its body. Returns the limit on threads per
    /// block, if they set one.
    fn performance_directives(&mut self) -> Result<Option<u64>, ParseError> {
        let mut max_threads = None;
        while let Some(word) = self.tokens.dotted() {
            match word {
                "maxntid" | "reqntid" => {
                    let mut threads = self.tokens.integer()?;
                    while self.tokens.eat(',') {
                        threads = threads.saturating_mul(self.tokens.integer()?);
                    }
                    max_threads = Some(threads);
                }
                "minnctapersm" | "maxnreg" => _ = self.tokens.integer()?,
                "noreturn" => {}
                "pragma" => self.tokens.skip_through(';')?,
                _ => return Err(self.tokens.unsupported(format!("`.{word}` on a function"))),
            }
        }
        Ok(max_threads)
    }

    /// Reads the declaration or definition of a kernel or a device function.
    fn function(&mut self, is_kernel: bool) -> Result<(), ParseError> {
        let max_bytes = if is_kernel { MAX_PARAMETER_BYTES } else { MAX_LOCAL_BYTES };
        let mut used = 0;
        let results = if is_kernel { Vec::new() } else { self.parameters(&mut used, max_bytes)? };
        let name = self.tokens.name()?;
        let parameters = self.parameters(&mut used, max_bytes)?;
        let max_threads = self.performance_directives()?;

        let ranges = |list: &[(_, Range<usize>)]| {
            Vec::from_iter(list.iter().map(|(_, range)| range.clone()))
        };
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
                "cudaGraphKernelNodeSetParam" if parameters.len() == 4 => Body::SetNodeParameter,
                _ => Body::Missing,
            },
            variables: Vec::new(),
            callees: Vec::new(),
            calls_pointers: false,
        };
        let is_declaration = self.tokens.eat(';');
        let functions = &mut self.program.functions;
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
                max_threads,
                static_shared_bytes: 0,
                dynamic_offset: 0,
                shared: Vec::new(),
                function: index,
            });
        }
        let symbols = results.into_iter().chain(parameters).map(|(name, range)| {
            let symbol = if is_kernel {
                Symbol::KernelParameter(range.start)
            } else {
                Symbol::InFrame(range)
            };
            (name, symbol)
        });
        self.body(index, symbols.collect())
    }

    /// Checks that every function which is used is defined, and lays out each kernel's shared
    /// memory.
    fn link(&mut self) -> Result<(), ParseError> {
        let Program { functions, kernels, variables, .. } = &mut self.program;
        for &callee in functions.iter().flat_map(|function| &function.callees) {
            if functions[callee].body == Body::Missing {
                let what = format!("the external function `{}`", functions[callee].name);
                return Err(self.tokens.unsupported(what));
            }
        }

        let entry_points = BTreeSet::from_iter(kernels.iter().map(|kernel| kernel.function));
        for kernel in kernels {
            let usable = reachable_variables(functions, kernel.function, &entry_points);
            lay_out_shared_memory(kernel, variables, &usable);
            if kernel.static_shared_bytes > MAX_STATIC_SHARED_BYTES {
                let problem = format!("{:?} has more than 48 KiB of shared memory", kernel.name);
                return Err(self.tokens.malformed(problem));
            }
        }
        Ok(())
    }
}

fn parse_version(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Returns the indices of the variables that the function `start` mentions, or that any function
/// which it can call does. A call through a pointer can reach every function but the
/// `entry_points`.
fn reachable_variables(
    functions: &[Function],
    start: usize,
    entry_points: &BTreeSet<usize>,
) -> BTreeSet<usize> {
    let mut reached = BTreeSet::new();
    let mut to_visit = vec![start];
    while let Some(index) = to_visit.pop() {
        if reached.insert(index) {
            to_visit.extend(&functions[index].callees);
            if functions[index].calls_pointers {
                to_visit.extend((0..functions.len()).filter(|index| !entry_points.contains(index)));
            }
        }
    }
    reached.iter().flat_map(|&index| &functions[index].variables).copied().collect()
}

/// Gives an offset to each shared variable among the `usable` ones. The reserved memory comes first
/// and the static variables next. All dynamic arrays start at the same offset, after those.
fn lay_out_shared_memory(kernel: &mut Kernel, variables: &[Variable], usable: &BTreeSet<usize>) {
    let in_space =
        |space| usable.iter().copied().filter(move |&index| variables[index].space == space);

    let mut reserved = 0;
    for index in in_space(StateSpace::ReservedShared) {
        kernel.shared.push((index, 0));
        reserved += variables[index].size;
    }

    let mut used = reserved;
    for index in in_space(StateSpace::Shared) {
        let offset = used.next_multiple_of(variables[index].align);
        kernel.shared.push((index, offset));
        used = offset + variables[index].size;
    }
    kernel.static_shared_bytes = used - reserved;

    let align = in_space(StateSpace::DynamicShared).map(|index| variables[index].align).max();
    kernel.dynamic_offset = used.next_multiple_of(align.unwrap_or(1));
    for index in in_space(StateSpace::DynamicShared) {
        kernel.shared.push((index, kernel.dynamic_offset));
    }
}
