//! The source lines of instructions, from the `.file` and `.loc` directives.

use std::collections::HashMap;

use super::error::ParseError;
use super::lex::{Token, Tokens};

/// Parts of the paths of CUDA's own headers.
const LIBRARY_PATHS: [&str; 9] = [
    "/cccl/",
    "/cooperative_groups",
    "/include/cuda/",
    "/include/cub/",
    "/include/crt/",
    "/include/cuda_",
    "/include/device_",
    "/include/sm_",
    "__nv_nvrtc_builtin",
];

/// The number of a file, a line and a column.
type Position = [u64; 3];

struct Location {
    position: Position,
    /// The index of the call at which this code was inlined.
    caller: Option<usize>,
}

#[derive(Default)]
pub(super) struct SourceLines {
    files: HashMap<u64, String>,
    locations: Vec<Location>,
    /// The index of the latest location at each position, which is what `inlined_at` refers to.
    latest: HashMap<Position, usize>,
    /// The first instruction of each stretch of code, in order, and the index of its location.
    stretches: Vec<(usize, Option<usize>)>,
}

impl SourceLines {
    /// Reads the rest of a `.file` directive on `line`.
    pub(super) fn read_file(&mut self, tokens: &mut Tokens, line: u32) -> Result<(), ParseError> {
        let number = tokens.integer()?;
        let Token::String(path) = tokens.peek() else { return Err(tokens.expected("a path")) };
        self.files.insert(number, path.into());
        tokens.skip_line(line);
        Ok(())
    }

    /// Reads the rest of a `.loc` directive on `line`, which stands before instruction `pc`.
    pub(super) fn read_location(
        &mut self,
        tokens: &mut Tokens,
        line: u32,
        pc: usize,
    ) -> Result<(), ParseError> {
        let position = read_position(tokens)?;
        let mut caller = None;
        while tokens.line() == line && tokens.peek() != Token::End {
            if tokens.next() == Token::Name("inlined_at") {
                let position = read_position(tokens)?;
                let known = self.latest.get(&position).copied();
                caller = Some(known.unwrap_or_else(|| self.add(position, None)));
            }
        }
        let index = self.add(position, caller);
        self.stretches.push((pc, Some(index)));
        Ok(())
    }

    /// Notes that a function starts at instruction `pc`, where no earlier location applies.
    pub(super) fn start_function(&mut self, pc: usize) {
        self.stretches.push((pc, None));
    }

    fn add(&mut self, position: Position, caller: Option<usize>) -> usize {
        self.latest.insert(position, self.locations.len());
        self.locations.push(Location { position, caller });
        self.locations.len() - 1
    }

    /// Describes where instruction `pc` comes from, as in `a.cuh:3, inlined at b.cu:9`. Lines of
    /// CUDA's own headers are left out, unless there are no others.
    pub(super) fn describe(&self, pc: usize) -> Option<String> {
        let before = &self.stretches[..self.stretches.partition_point(|&(first, _)| first <= pc)];
        let calls = std::iter::successors(before.last()?.1, |&index| self.locations[index].caller);
        let lines = calls.filter_map(|index| match self.locations[index].position {
            // The compiler gives line 0 to code that belongs to no single line.
            [_, 0, _] => None,
            [file, line, _] => Some(format!("{}:{line}", self.files.get(&file)?)),
        });
        let (library, own): (Vec<_>, Vec<_>) =
            lines.partition(|line| LIBRARY_PATHS.iter().any(|part| line.contains(part)));
        if own.is_empty() { library.last().cloned() } else { Some(own.join(", inlined at ")) }
    }
}

fn read_position(tokens: &mut Tokens) -> Result<Position, ParseError> {
    Ok([tokens.integer()?, tokens.integer()?, tokens.integer()?])
}
