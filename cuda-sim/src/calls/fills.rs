//! The calls for fills. The synchronous calls, which take no stream, use the legacy stream.

use cuda_sys::driver::CUstream;

use super::entry::exports;
use super::waits::wait_for_stream;
use crate::memory::{DeviceSet, MemoryKind};
use crate::process::Locked;
use crate::ptx::Access;
use crate::report::{Status, ensure};
use crate::table::Handle;
use crate::world::{Action, Work, World};

exports!(
    fn cuMemsetD8_v2(world: _, to: u64, value: u8, count: usize) {
        fill(world, to, &[value], count, None)
    }

    fn cuMemsetD16_v2(world: _, to: u64, value: u16, count: usize) {
        fill(world, to, &value.to_le_bytes(), count, None)
    }

    fn cuMemsetD32_v2(world: _, to: u64, value: u32, count: usize) {
        fill(world, to, &value.to_le_bytes(), count, None)
    }

    fn cuMemsetD8Async(world: _, to: u64, value: u8, count: usize, stream: CUstream) {
        fill(world, to, &[value], count, Some(stream.addr()))
    }

    fn cuMemsetD16Async(world: _, to: u64, value: u16, count: usize, stream: CUstream) {
        fill(world, to, &value.to_le_bytes(), count, Some(stream.addr()))
    }

    fn cuMemsetD32Async(world: _, to: u64, value: u32, count: usize, stream: CUstream) {
        fill(world, to, &value.to_le_bytes(), count, Some(stream.addr()))
    }
);

/// Queues or captures a fill. `stream` is `None` for a synchronous call, which waits only if the
/// memory is on the host.
fn fill(
    world: &mut Locked,
    to: u64,
    pattern: &[u8],
    count: usize,
    stream: Option<Handle>,
) -> Status {
    let is_synchronous = stream.is_none();
    let stream = world.resolve_stream(stream.unwrap_or(0))?;
    if count == 0 {
        return Ok(());
    }
    let work = fill_work(world, to, pattern, count)?;
    world.submit(stream, work)?;
    if is_synchronous && world.space.check_range(to, 1, Access::Write)?.is_on_host() {
        wait_for_stream(world, stream)?;
    }
    Ok(())
}

/// Validates a fill of `count` copies of `pattern`, and makes its work.
pub(super) fn fill_work(world: &mut World, to: u64, pattern: &[u8], count: usize) -> Status<Work> {
    let len = count.saturating_mul(pattern.len());
    ensure(to.is_multiple_of(pattern.len() as u64))?;
    let mapping = world.space.check_range(to, len, Access::Write)?;
    // A real driver rejects a fill of a host pool that no device may access. It also rejects one
    // that runs past the end of a mapping whose latest grant was for the host.
    let is_rejected = match mapping.kind {
        MemoryKind::Pooled(_) => mapping.writers == DeviceSet::NONE,
        MemoryKind::Virtual => {
            mapping.was_last_granted_to_host && len as u64 > mapping.range.end - to
        }
        _ => false,
    };
    ensure(!is_rejected)?;
    let action = Action::Fill { to, pattern: pattern.into(), len };
    Ok(Work::new(format!("a fill of {len} bytes"), action))
}
