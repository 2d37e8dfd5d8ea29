//! The calls for plain copies and fills.
//!
//! A call blocks the host only where NVIDIA's documentation promises that it does. The synchronous
//! calls, which take no stream, use the legacy stream.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::driver::{CUcontext, CUstream};

use super::arguments::array;
use super::entry::exports;
use super::waits::wait_for_stream;
use crate::memory::{DeviceSet, Mapping, MemoryKind};
use crate::process::Locked;
use crate::ptx::Access;
use crate::report::{Status, ensure};
use crate::table::Handle;
use crate::world::{Action, Source, Target, Work, World};

exports!(
    fn cuMemcpy(world: _, to: u64, from: u64, len: usize) {
        copy(world, End::unified(to), End::unified(from), len, None)
    }

    fn cuMemcpyDtoD_v2(world: _, to: u64, from: u64, len: usize) {
        copy(world, End::device(to), End::device(from), len, None)
    }

    fn cuMemcpyHtoD_v2(world: _, to: u64, from: *const c_void, len: usize) {
        copy(world, End::device(to), End::host(from), len, None)
    }

    fn cuMemcpyDtoH_v2(world: _, to: *mut c_void, from: u64, len: usize) {
        copy(world, End::host(to), End::device(from), len, None)
    }

    fn cuMemcpyAsync(world: _, to: u64, from: u64, len: usize, stream: CUstream) {
        copy(world, End::unified(to), End::unified(from), len, Some(stream.addr()))
    }

    fn cuMemcpyDtoDAsync_v2(world: _, to: u64, from: u64, len: usize, stream: CUstream) {
        copy(world, End::device(to), End::device(from), len, Some(stream.addr()))
    }

    fn cuMemcpyHtoDAsync_v2(world: _, to: u64, from: *const c_void, len: usize, stream: CUstream) {
        copy(world, End::device(to), End::host(from), len, Some(stream.addr()))
    }

    fn cuMemcpyDtoHAsync_v2(world: _, to: *mut c_void, from: u64, len: usize, stream: CUstream) {
        copy(world, End::host(to), End::device(from), len, Some(stream.addr()))
    }

    fn cuMemcpyPeerAsync(
        world: _,
        to: u64,
        to_context: CUcontext,
        from: u64,
        from_context: CUcontext,
        len: usize,
        stream: CUstream,
    ) {
        check_peer_copy(world, [to_context, from_context], stream)?;
        copy(world, End::device(to), End::device(from), len, Some(stream.addr()))
    }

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

/// The source or the destination of a copy.
#[derive(Clone, Copy)]
pub(super) struct End {
    address: u64,
    /// Whether the call accepts memory that the driver does not know at this end.
    may_be_pageable: bool,
}

/// The kinds of memory that a copy treats differently.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MemoryClass {
    Device,
    /// Any host memory that the driver knows.
    Pinned,
    Pageable,
}

impl End {
    pub(super) fn unified(address: u64) -> Self {
        Self { address, may_be_pageable: true }
    }

    pub(super) fn host(pointer: *const c_void) -> Self {
        Self::unified(pointer.expose_provenance() as u64)
    }

    pub(super) fn device(address: u64) -> Self {
        Self { address, may_be_pageable: false }
    }

    pub(super) fn offset(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, ..self }
    }

    /// Finds what kind of memory this is. Unless it is pageable, all `len` bytes must be mapped.
    fn classify(self, world: &mut World, len: usize, access: Access) -> Status<MemoryClass> {
        if self.may_be_pageable && world.space.is_pageable(self.address) {
            return Ok(MemoryClass::Pageable);
        }
        let mapping = world.space.check_range(self.address, len, access)?;
        Ok(if mapping.is_on_host() { MemoryClass::Pinned } else { MemoryClass::Device })
    }

    /// With no current context, a real driver rejects a copy that crosses from one mapping into the
    /// next.
    fn check_crossing(self, world: &mut World, len: usize) -> Status {
        let crosses = |mapping: &mut Mapping| len as u64 > mapping.range.end - self.address;
        let has_context = !world.thread().contexts.is_empty();
        ensure(has_context || !world.space.find(self.address).is_some_and(crosses))
    }
}

/// A copy of consecutive bytes.
pub(super) struct LinearCopy {
    pub(super) to: End,
    pub(super) from: End,
    pub(super) len: usize,
}

impl LinearCopy {
    /// Checks the bounds of both ends, and returns the classes of the destination and the source.
    pub(super) fn classify(&self, world: &mut World) -> Status<(MemoryClass, MemoryClass)> {
        let to = self.to.classify(world, self.len, Access::Write)?;
        let from = self.from.classify(world, self.len, Access::Read)?;
        Ok((to, from))
    }

    /// Makes the work for this copy. The work reads its source when it runs, even if that is
    /// pageable.
    pub(super) fn to_work(&self, world: &mut World) -> Status<Work> {
        let (to_class, from_class) = self.classify(world)?;
        let to = match to_class {
            MemoryClass::Pageable => Target::Pageable(self.to.address),
            _ => Target::Mapped(self.to.address),
        };
        let from = match from_class {
            MemoryClass::Pageable => Source::Pageable(self.from.address),
            _ => Source::Mapped(self.from.address),
        };
        let len = self.len;
        Ok(Work::new(format!("a copy of {len} bytes"), Action::Copy { to, from, len }))
    }
}

/// Makes the extra checks for a copy that names two contexts. Such a copy cannot be captured.
pub(super) fn check_peer_copy(
    world: &mut World,
    contexts: [CUcontext; 2],
    stream: CUstream,
) -> Status {
    for context in contexts {
        world.usable_context(context.addr())?;
    }
    let stream = world.resolve_stream(stream.addr())?;
    world.check_not_captured(stream)
}

/// Queues or captures a copy, and waits for it where the driver would. `stream` is `None` for a
/// synchronous call.
///
/// # Safety
///
/// A pageable end must be valid for `len` bytes until the call returns. If the copy is captured,
/// the end must be valid at each launch of the graph.
pub(super) unsafe fn copy(
    world: &mut Locked,
    to: End,
    from: End,
    len: usize,
    stream: Option<Handle>,
) -> Status {
    use MemoryClass::{Device, Pageable};

    let is_synchronous = stream.is_none();
    let stream = world.resolve_stream(stream.unwrap_or(0))?;
    if len == 0 {
        return Ok(());
    }
    let copy = LinearCopy { to, from, len };
    let classes = copy.classify(world)?;
    to.check_crossing(world, len)?;
    from.check_crossing(world, len)?;

    // An upload from pageable memory reads its source before the call returns.
    let is_captured = world.capture_point(stream)?.is_some();
    let is_staged = classes == (Device, Pageable) && !is_captured;
    if is_staged && is_synchronous {
        wait_for_stream(world, stream)?;
    }
    let mut work = copy.to_work(world)?;
    if is_staged && let Action::Copy { from: source, .. } = &mut work.action {
        // SAFETY: the source is pageable, so the caller guarantees that it has `len` bytes.
        let bytes = unsafe { array(ptr::with_exposed_provenance(from.address as usize), len) }?;
        *source = Source::Staged(bytes.into());
    }
    world.submit(stream, work)?;

    let must_wait = match classes {
        (Device, Device | Pageable) => false,
        (Pageable, _) | (_, Pageable) => true,
        _ => is_synchronous,
    };
    if must_wait && !is_captured {
        wait_for_stream(world, stream)?;
    }
    Ok(())
}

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
