//! Measures this library on streams that belong to other libraries.

use std::hint::black_box;

use criterion::Criterion;
use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Device, Grid, Kernel, Stream};

use crate::contest::{Contest, OURS, Row};
use crate::setup::{Result, Setup};

const OPERATIONS_PER_TURN: u32 = 200;
/// The number of elements in a buffer that is allocated, which makes 1 MiB.
const LEN: usize = 1 << 18;
/// The number of elements that the kernel touches.
const N: u32 = 32;

/// Returns a stream of this library's own, which is the baseline, and one of each borrowed kind.
fn streams(device: &Device) -> Result<[(&'static str, Stream); 5]> {
    let [kept, borrowed] = [device.new_stream()?, device.new_stream()?];
    // SAFETY: each owner keeps its stream alive, and nothing is captured.
    Ok(unsafe {
        [
            (OURS, device.new_stream()?),
            ("kept", Stream::borrow_kept(device, kept.as_raw(), kept.clone())?),
            ("kept, legacy", Stream::borrow_kept(device, sys::CU_STREAM_LEGACY, ())?),
            ("kept, per-thread", Stream::borrow_kept(device, sys::CU_STREAM_PER_THREAD, ())?),
            ("borrowed", Stream::borrow_raw(device, borrowed.as_raw(), borrowed.clone())?),
        ]
    })
}

/// Times allocating, launching and uploading on each kind of stream.
pub(crate) fn operations(
    name: &'static str,
    setup: &Setup,
    criterion: &mut Criterion,
) -> Result<Vec<Row>> {
    let device = &setup.device;
    let streams = &streams(device)?;
    let saxpy: &Kernel<(f32, *const f32, *mut f32, u32)> = &setup.module.kernel("saxpy")?;
    let values = &vec![1.0f32; 64 << 20];
    let new_contest = |what, count| Contest::new(format!("{name}-{what}"), device, count);

    let mut allocating = new_contest("allocate-drop", OPERATIONS_PER_TURN);
    let mut launching = new_contest("allocate-launch-drop", OPERATIONS_PER_TURN);
    let mut small = new_contest("upload-1KiB", OPERATIONS_PER_TURN);
    let mut large = new_contest("upload-256MiB", 1);
    for (name, stream) in streams {
        // Another library's allocator has to count all work so far as a use of what it frees.
        let resource = cuda_core::default_resource(device)?;
        allocating.add(name, move || {
            let mut block = resource.allocate(stream, std::alloc::Layout::array::<f32>(LEN)?)?;
            stream.wait_for(&block.pending)?;
            stream.add_work_to(&mut black_box(&mut block).pending)?;
            // SAFETY: the block came from this resource, and no work uses it.
            unsafe { resource.deallocate(block) };
            Ok(())
        });
        let x = Buffer::<f32>::zeros(stream, LEN)?;
        launching.add(name, move || {
            let mut y = Buffer::uninit(stream, LEN)?;
            // SAFETY: both buffers have more than `N` elements.
            Ok(unsafe { saxpy.launch(stream, Grid::new([1], [N]), (2.0, &x, &mut y, N)) }?)
        });
        for (contest, len) in [(&mut small, 256), (&mut large, values.len())] {
            let mut target = Buffer::uninit(stream, len)?;
            contest.add(name, move || Ok(target.copy_from_slice(stream, &values[..len])?));
        }
    }
    let mut rows = Vec::from_iter(
        [allocating, launching, small].into_iter().flat_map(|contest| contest.run(criterion)),
    );
    rows.extend(large.run_rounds(15));
    Ok(rows)
}
