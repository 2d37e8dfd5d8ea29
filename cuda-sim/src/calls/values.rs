//! Streams that wait for a number in memory, or write one. As on a GPU, the driver does not know
//! that one follows the other, so that orders no other memory.

use cuda_sys::driver::{CUstream, CUstreamWaitValue_flags as Test};

use super::check_flags;
use crate::memory::Kind;
use crate::ptx::Access;
use crate::report::{Status, ensure};
use crate::world::{Action, World};

exports! { w;
    cuStreamWaitValue64_v2(stream: CUstream, address: u64, value: u64, flags: u32) => {
        check_flags(flags, (3 | Test::CU_STREAM_WAIT_VALUE_FLUSH.0).into(), 3)?;
        let holds: fn(u64, u64) -> bool = match Test(flags) {
            Test::CU_STREAM_WAIT_VALUE_GEQ => |found, wanted| found.wrapping_sub(wanted) >> 63 == 0,
            Test::CU_STREAM_WAIT_VALUE_EQ => |found, wanted| found == wanted,
            Test::CU_STREAM_WAIT_VALUE_AND => |found, wanted| found & wanted != 0,
            _ => |found, wanted| !(found | wanted) != 0,
        };
        let stream = w.stream(stream.addr())?;
        check_address(w, address, Access::Read)?;
        w.submit(stream, "a wait for a value", Action::WaitValue(address, holds, value))
    };
    cuStreamWriteValue64_v2(stream: CUstream, address: u64, value: u64, flags: u32) => {
        check_flags(flags, 1, 1)?;
        let stream = w.stream(stream.addr())?;
        check_address(w, address, Access::Write)?;
        w.submit(stream, "a write of a value", Action::WriteValue(address, value))
    };
}

fn check_address(world: &mut World, address: u64, access: Access) -> Status {
    ensure(address.is_multiple_of(8))?;
    ensure(!matches!(world.space.cover(address, 8, access)?.kind, Kind::Managed(_)))
}
