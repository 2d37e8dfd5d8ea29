//! Calls of device functions, and returns from them.

use std::ops::Range;

use super::builtin;
use super::context::{BlockState, Context};
use super::spaces::{Spaces, load, store};
use super::warp::{Frame, LaneFault, Path, Warp};
use crate::ptx::declarations::MAX_LOCAL_BYTES;
use crate::ptx::error::Cause;
use crate::ptx::program::{Body, Call, Operation, each_lane, window};

const MAX_CALL_DEPTH: usize = 1024;
const FRAME_ALIGNMENT: usize = 32;

impl Warp {
    /// Makes the lanes of `path` call the function at `address`. A built-in function runs at once.
    pub(super) fn call(
        &mut self,
        call: &Call,
        address: u64,
        path: &mut Path,
        block: &mut BlockState,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let undefined = |what| Err((path.lanes.trailing_zeros() as usize, Cause::Undefined(what)));
        let functions = &context.launch.program.functions;
        let caller = path.frame;
        let index = address.wrapping_sub(window::FUNCTIONS) as usize;
        let Some(function) = functions.get(index).filter(|function| function.body != Body::Missing)
        else {
            return undefined("calls an address that is not a function");
        };
        let same_sizes = |a: &[Range<usize>], b: &[Range<usize>]| {
            a.iter().map(Range::len).eq(b.iter().map(Range::len))
        };
        if !same_sizes(&call.arguments, &function.parameters)
            || !same_sizes(&call.results, &function.results)
        {
            return undefined("calls a function with the wrong arguments");
        }

        let Body::Code(entry) = function.body else {
            for lane in each_lane(path.lanes) {
                let frame = &self.local[lane][caller.first_byte..];
                let arguments =
                    Vec::from_iter(call.arguments.iter().map(|range| load(&frame[range.clone()])));
                let launch = context.launch;
                let spaces = Spaces::new(&mut self.local, path, block, context);
                let result = builtin::call(function.body, &arguments, launch, spaces, lane)?;
                for range in &call.results {
                    store(&mut self.local[lane][caller.first_byte..][range.clone()], result);
                }
            }
            path.pc += 1;
            return Ok(());
        };

        let first_byte = caller.first_byte + functions[caller.function].frame_bytes;
        let frame = Frame {
            function: index,
            first_register: caller.first_register + functions[caller.function].registers,
            first_byte: first_byte.next_multiple_of(FRAME_ALIGNMENT),
        };
        if path.callers.len() == MAX_CALL_DEPTH
            || first_byte + function.frame_bytes > MAX_LOCAL_BYTES
        {
            return undefined("overflows its stack");
        }
        self.make_room(context.launch, frame);
        self.copy_between_frames(
            path.lanes,
            (caller, &call.arguments),
            (frame, &function.parameters),
        );
        path.callers.push((path.pc, caller));
        path.pc = entry;
        path.frame = frame;
        Ok(())
    }

    /// Returns the lanes of `path` to their caller, with the function's results.
    pub(super) fn return_to_caller(&mut self, path: &mut Path, context: &Context) {
        let program = &context.launch.program;
        let (pc, caller) = path.callers.pop().expect("only a function that was called returns");
        let Operation::Call(call) = &program.code[pc].operation else {
            unreachable!("a caller is at a call instruction")
        };
        let results = &program.functions[path.frame.function].results;
        self.copy_between_frames(path.lanes, (path.frame, results), (caller, &call.results));
        path.pc = pc + 1;
        path.frame = caller;
    }

    /// Copies arguments or results from one frame to another.
    fn copy_between_frames(
        &mut self,
        lanes: u32,
        (from, sources): (Frame, &[Range<usize>]),
        (to, targets): (Frame, &[Range<usize>]),
    ) {
        for (source, target) in sources.iter().zip(targets) {
            let start = from.first_byte + source.start;
            for lane in each_lane(lanes) {
                self.local[lane]
                    .copy_within(start..start + source.len(), to.first_byte + target.start);
            }
        }
    }
}
