//! The calls that make a stream write a value to memory, or wait for a value there.
//!
//! As on a GPU, the driver does not know which write a wait depends on. So these calls do not order
//! accesses to other memory.

use cuda_sys::driver::{CUstream, CUstreamWaitValue_flags as WaitFlags};

use super::arguments::check_flags;
use super::entry::exports;
use crate::memory::MemoryKind;
use crate::ptx::Access;
use crate::report::{Status, ensure};
use crate::world::{Action, Work, World};

/// The bits of a wait's flags that pick its comparison.
const COMPARISON_BITS: u64 = 0b11;

exports!(
    fn cuStreamWaitValue64_v2(world: _, stream: CUstream, address: u64, value: u64, flags: u32) {
        let flush = u64::from(WaitFlags::CU_STREAM_WAIT_VALUE_FLUSH.0);
        check_flags(flags, COMPARISON_BITS | flush, COMPARISON_BITS)?;
        let test: fn(u64, u64) -> bool = match WaitFlags(flags) {
            // This comparison is cyclic, so that a counter can wrap around.
            WaitFlags::CU_STREAM_WAIT_VALUE_GEQ => {
                |found, value| found.wrapping_sub(value).cast_signed() >= 0
            }
            WaitFlags::CU_STREAM_WAIT_VALUE_EQ => |found, value| found == value,
            WaitFlags::CU_STREAM_WAIT_VALUE_AND => |found, value| found & value != 0,
            // This is `CU_STREAM_WAIT_VALUE_NOR`.
            _ => |found, value| !(found | value) != 0,
        };
        let stream = world.resolve_stream(stream.addr())?;
        check_address(world, address, Access::Read)?;
        let action = Action::WaitValue { address, test, value };
        world.submit(stream, Work::new("a wait for a value", action))
    }

    fn cuStreamWriteValue64_v2(world: _, stream: CUstream, address: u64, value: u64, flags: u32) {
        check_flags(flags, 1, 1)?;
        let stream = world.resolve_stream(stream.addr())?;
        check_address(world, address, Access::Write)?;
        let action = Action::WriteValue { address, value };
        world.submit(stream, Work::new("a write of a value", action))
    }
);

/// Fails unless there is an aligned `u64` at `address`, in memory that is not managed.
fn check_address(world: &mut World, address: u64, access: Access) -> Status {
    ensure(address.is_multiple_of(8))?;
    let mapping = world.space.check_range(address, 8, access)?;
    ensure(!matches!(mapping.kind, MemoryKind::Managed(_)))
}
