//! Entering and leaving device functions.

use std::ops::Range;

use super::block::Common;
use super::spaces::{Spaces, load, store};
use super::warp::{Frame, Path, Stop, Warp};
use super::{Context, builtin};
use crate::ptx::Cause;
use crate::ptx::parse::MOST_LOCAL_BYTES;
use crate::ptx::program::{Body, Call, Operation, each, window};

const DEEPEST_CALL: usize = 1024;
const FRAME_ALIGNMENT: usize = 32;

impl Warp {
    pub(super) fn call(
        &mut self,
        call: &Call,
        address: u64,
        path: &mut Path,
        block: &mut Common,
        context: &mut Context,
    ) -> Result<(), Stop> {
        let undefined = |what| Err((path.lanes.trailing_zeros() as usize, Cause::Undefined(what)));
        let (functions, caller) = (&context.launch.program.functions, path.frame);
        let index = address.wrapping_sub(window::FUNCTIONS) as usize;
        let Some(function) = functions.get(index).filter(|function| function.body != Body::Missing)
        else {
            return undefined("calls what is no function");
        };
        let fit = |a: &[Range<usize>], b: &[Range<usize>]| {
            a.iter().map(Range::len).eq(b.iter().map(Range::len))
        };
        if !fit(&call.arguments, &function.parameters) || !fit(&call.results, &function.results) {
            return undefined("calls a function with the wrong arguments");
        }

        let Body::Code(entry) = function.body else {
            for lane in each(path.lanes) {
                let frame = &self.local[lane][caller.first_byte..];
                let arguments =
                    Vec::from_iter(call.arguments.iter().map(|at| load(&frame[at.clone()])));
                let launch = context.launch;
                let spaces = Spaces::new(&mut self.local, path, block, context);
                let result = builtin::call(function.body, &arguments, launch, spaces, lane)?;
                for at in &call.results {
                    store(&mut self.local[lane][caller.first_byte..][at.clone()], result);
                }
            }
            path.at += 1;
            return Ok(());
        };

        let first_byte = caller.first_byte + functions[caller.function].frame_bytes;
        let frame = Frame {
            function: index,
            first_row: caller.first_row + functions[caller.function].registers,
            first_byte: first_byte.next_multiple_of(FRAME_ALIGNMENT),
        };
        if path.callers.len() == DEEPEST_CALL
            || first_byte + function.frame_bytes > MOST_LOCAL_BYTES
        {
            return undefined("overflows its stack");
        }
        self.make_room(context.launch, frame);
        self.pass(path.lanes, (caller, &call.arguments), (frame, &function.parameters));
        path.callers.push((path.at, caller));
        (path.at, path.frame) = (entry, frame);
        Ok(())
    }

    pub(super) fn leave(&mut self, path: &mut Path, context: &Context) {
        let program = &context.launch.program;
        let (at, caller) = path.callers.pop().expect("only a function that was called returns");
        let Operation::Call(call) = &program.code[at].operation else {
            unreachable!("it was a call")
        };
        let results = &program.functions[path.frame.function].results;
        self.pass(path.lanes, (path.frame, results), (caller, &call.results));
        (path.at, path.frame) = (at + 1, caller);
    }

    /// Copies values from one frame to another.
    fn pass(&mut self, lanes: u32, from: (Frame, &[Range<usize>]), to: (Frame, &[Range<usize>])) {
        for (source, target) in from.1.iter().zip(to.1) {
            let start = from.0.first_byte + source.start;
            for lane in each(lanes) {
                self.local[lane]
                    .copy_within(start..start + source.len(), to.0.first_byte + target.start);
            }
        }
    }
}
