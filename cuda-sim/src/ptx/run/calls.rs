//! Calls of device functions, and returns from them.

use super::builtin;
use super::bytes::{load, store};
use super::context::Context;
use super::warp::{Frame, LaneFault, Path, Warp};
use crate::ptx::declarations::MAX_LOCAL_BYTES;
use crate::ptx::error::Cause;
use crate::ptx::program::{Body, Call, Lanes, Operation, Slot, Source, each_lane, window};

const MAX_CALL_DEPTH: usize = 1024;
const FRAME_ALIGNMENT: usize = 32;

impl Warp {
    /// Makes the lanes of `path` call the function at `address`. A built-in function runs at once.
    pub(super) fn call(
        &mut self,
        call: &Call,
        address: u64,
        path: &mut Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let first = path.first_lane();
        let undefined = |what| Err((first, Cause::Undefined(what)));
        let launch = context.launch;
        let functions = &launch.program.functions;
        let caller = path.frame;
        let index = address.wrapping_sub(window::FUNCTIONS) as usize;
        let Some(function) = functions.get(index) else {
            return undefined("calls an address that is not a function");
        };
        if function.body == Body::Missing {
            let what = format!("the external function `{}`", function.name);
            return Err((first, Cause::NotModelled(what)));
        }
        if !slots_match(&call.arguments, &function.parameters)
            || !slots_match(&call.results, &function.results)
        {
            return undefined("calls a function with the wrong arguments");
        }

        let Body::Code(entry) = function.body else {
            let arguments = call.arguments.iter().map(|slot| self.read_slot(slot, path, context));
            let arguments = Vec::from_iter(arguments);
            let mut results = Lanes::default();
            for lane in each_lane(path.lanes) {
                let arguments = Vec::from_iter(arguments.iter().map(|values| values[lane]));
                let spaces = self.spaces(path, context);
                results[lane] = builtin::call(function.body, &arguments, launch, spaces, lane)?;
            }
            for slot in &call.results {
                self.write_slot(slot, caller, path.lanes, &results);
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
        self.pass_values(path, &call.arguments, frame, &function.parameters, context);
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
        self.pass_values(path, results, caller, &call.results, context);
        path.pc = pc + 1;
        path.frame = caller;
    }

    /// Copies arguments or results from the frame of `path` to the frame `to`.
    fn pass_values(
        &mut self,
        path: &Path,
        sources: &[Slot],
        to: Frame,
        targets: &[Slot],
        context: &Context,
    ) {
        for (source, target) in sources.iter().zip(targets) {
            if let (Slot::InFrame(source), Slot::InFrame(target)) = (source, target) {
                let start = path.frame.first_byte + source.start;
                for lane in each_lane(path.lanes) {
                    self.local[lane]
                        .copy_within(start..start + source.len(), to.first_byte + target.start);
                }
            } else {
                self.write_slot(target, to, path.lanes, &self.read_slot(source, path, context));
            }
        }
    }

    /// Reads up to 8 bytes of a slot in the frame of `path`.
    fn read_slot(&self, slot: &Slot, path: &Path, context: &Context) -> Lanes {
        match slot {
            Slot::Value(source) => self.read(*source, path, context),
            Slot::InFrame(range) => {
                let bytes = |local: &Vec<u8>| load(&local[path.frame.first_byte..][range.clone()]);
                self.local.each_ref().map(bytes)
            }
        }
    }

    fn write_slot(&mut self, slot: &Slot, frame: Frame, lanes: u32, values: &Lanes) {
        match slot {
            &Slot::Value(Source::Register(register)) => self.write(frame, register, lanes, values),
            Slot::Value(_) => unreachable!("parameters and results are decoded as registers"),
            Slot::InFrame(range) => {
                for lane in each_lane(lanes) {
                    store(&mut self.local[lane][frame.first_byte..][range.clone()], values[lane]);
                }
            }
        }
    }
}

/// Whether values can be passed between two lists of slots.
fn slots_match(a: &[Slot], b: &[Slot]) -> bool {
    let fit = |pair: (&Slot, &Slot)| match pair {
        (Slot::InFrame(a), Slot::InFrame(b)) => a.len() == b.len(),
        (Slot::InFrame(range), _) | (_, Slot::InFrame(range)) => range.len() <= size_of::<u64>(),
        _ => true,
    };
    a.len() == b.len() && a.iter().zip(b).all(fit)
}
