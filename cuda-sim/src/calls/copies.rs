//! Copies and fills. The host waits for one only where NVIDIA's documentation promises that it
//! does.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{CUcontext, CUstream};

use super::{array, streams};
use crate::memory::{Kind, Mapping};
use crate::process::Locked;
use crate::ptx::Access;
use crate::report::{Status, ensure};
use crate::world::{Action, Handle, Source, Target, World};

// A call with no stream is `None`: it uses the legacy stream, and waits for more.
exports! { w;
    cuMemcpy(to: u64, from: u64, len: usize) => copy(w, any(to), any(from), len, None);
    cuMemcpyDtoD_v2(to: u64, from: u64, len: usize) => copy(w, device(to), device(from), len, None);
    cuMemcpyHtoD_v2(to: u64, from: *const c_void, len: usize)
        => copy(w, device(to), host(from), len, None);
    cuMemcpyDtoH_v2(to: *mut c_void, from: u64, len: usize)
        => copy(w, host(to), device(from), len, None);
    cuMemcpyAsync(to: u64, from: u64, len: usize, stream: CUstream)
        => copy(w, any(to), any(from), len, Some(stream.addr()));
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: CUstream)
        => copy(w, device(to), device(from), len, Some(stream.addr()));
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, len: usize, stream: CUstream)
        => copy(w, device(to), host(from), len, Some(stream.addr()));
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, len: usize, stream: CUstream)
        => copy(w, host(to), device(from), len, Some(stream.addr()));
    cuMemcpyPeerAsync(
        to: u64, to_context: CUcontext, from: u64, from_context: CUcontext, len: usize,
        stream: CUstream,
    ) => {
        check_peer_copy(w, [to_context, from_context], stream)?;
        copy(w, device(to), device(from), len, Some(stream.addr()))
    };
    cuMemsetD8_v2(to: u64, value: u8, count: usize) => fill(w, to, &[value], count, None);
    cuMemsetD16_v2(to: u64, value: u16, count: usize)
        => fill(w, to, &value.to_le_bytes(), count, None);
    cuMemsetD32_v2(to: u64, value: u32, count: usize)
        => fill(w, to, &value.to_le_bytes(), count, None);
    cuMemsetD8Async(to: u64, value: u8, count: usize, stream: CUstream)
        => fill(w, to, &[value], count, Some(stream.addr()));
    cuMemsetD16Async(to: u64, value: u16, count: usize, stream: CUstream)
        => fill(w, to, &value.to_le_bytes(), count, Some(stream.addr()));
    cuMemsetD32Async(to: u64, value: u32, count: usize, stream: CUstream)
        => fill(w, to, &value.to_le_bytes(), count, Some(stream.addr()));
}

/// Checks what only the copies that name two contexts need. No capture takes those.
pub(super) fn check_peer_copy(
    world: &mut World,
    contexts: [CUcontext; 2],
    stream: CUstream,
) -> Status {
    contexts.into_iter().try_for_each(|context| world.usable(context.addr()).map(drop))?;
    let stream = world.stream(stream.addr())?;
    world.refuse_captured(stream)
}

/// With no context current, the driver takes no copy that crosses from one mapping into the next.
fn check_mappings(world: &mut World, end: End, len: usize) -> Status {
    let crosses = |mapping: &mut Mapping| len as u64 > mapping.range.end - end.address;
    let has_context = !world.thread().contexts.is_empty();
    ensure(has_context || !world.space.find(end.address).is_some_and(crosses))
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub(super) struct End {
    address: u64,
    may_be_pageable: bool,
}

impl End {
    pub(super) fn offset(self, bytes: usize) -> Self {
        Self { address: self.address + bytes as u64, ..self }
    }
}

pub(super) fn any(address: u64) -> End {
    End { address, may_be_pageable: true }
}

fn host(pointer: *const c_void) -> End {
    any(pointer.expose_provenance() as u64)
}

pub(super) fn device(address: u64) -> End {
    End { address, may_be_pageable: false }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Device,
    Pinned,
    Pageable,
}

pub(super) fn place(world: &mut World, end: End, len: usize, access: Access) -> Status<Place> {
    if end.may_be_pageable && world.space.is_pageable(end.address) {
        return Ok(Place::Pageable);
    }
    Ok(if world.space.cover(end.address, len, access)?.is_on_host() {
        Place::Pinned
    } else {
        Place::Device
    })
}

/// The description and the work of a copy that reads its source when it runs.
pub(super) fn unstaged(
    world: &mut World,
    to: End,
    from: End,
    len: usize,
) -> Status<(Arc<str>, Action)> {
    let to = match place(world, to, len, Access::Write)? {
        Place::Pageable => Target::Pageable(to.address),
        _ => Target::Known(to.address),
    };
    let from = match place(world, from, len, Access::Read)? {
        Place::Pageable => Source::Pageable(from.address),
        _ => Source::Known(from.address),
    };
    Ok((format!("a copy of {len} bytes").into(), Action::Copy { to, from, len }))
}

/// # Safety
///
/// An end that is pageable must be valid for `len` bytes until the call returns, or at each launch
/// of a graph that captures it.
pub(super) unsafe fn copy(
    world: &mut Locked,
    to: End,
    from: End,
    len: usize,
    given: Option<Handle>,
) -> Status {
    let stream = world.stream(given.unwrap_or(0))?;
    if len == 0 {
        return Ok(());
    }
    let places = (place(world, to, len, Access::Write)?, place(world, from, len, Access::Read)?);
    check_mappings(world, to, len).and(check_mappings(world, from, len))?;
    let is_captured = world.captured(stream)?.is_some();
    let is_staged = places == (Place::Device, Place::Pageable) && !is_captured;
    if is_staged && given.is_none() {
        streams::finish(world, stream)?;
    }

    let ((what, mut action), first) = (unstaged(world, to, from, len)?, from.address as usize);
    if let (Action::Copy { from, .. }, true) = (&mut action, is_staged) {
        // SAFETY: the caller vouches for the range.
        *from = Source::Staged(unsafe { array(ptr::with_exposed_provenance(first), len) }?.into());
    }
    world.submit(stream, what, action)?;

    let waits = match places {
        (Place::Device, Place::Device | Place::Pageable) => false,
        (Place::Pageable, _) | (_, Place::Pageable) => true,
        _ => given.is_none(),
    };
    if waits && !is_captured { streams::finish(world, stream) } else { Ok(()) }
}

fn fill(
    world: &mut Locked,
    to: u64,
    pattern: &[u8],
    count: usize,
    given: Option<Handle>,
) -> Status {
    let stream = world.stream(given.unwrap_or(0))?;
    if count == 0 {
        return Ok(());
    }
    let (what, action) = fill_action(world, to, pattern, count)?;
    world.submit(stream, what, action)?;
    let waits = given.is_none() && place(world, device(to), 1, Access::Write)? == Place::Pinned;
    if waits { streams::finish(world, stream) } else { Ok(()) }
}

/// The description and the work of a fill.
pub(super) fn fill_action(
    world: &mut World,
    to: u64,
    pattern: &[u8],
    count: usize,
) -> Status<(Arc<str>, Action)> {
    let len = count.saturating_mul(pattern.len());
    ensure(to.is_multiple_of(pattern.len() as u64))?;
    place(world, device(to), len, Access::Write)?;
    // On the host it needs some device to have access, and may not reach into the next mapping.
    let is_refused = |mapping: &mut Mapping| match mapping.kind {
        Kind::Pooled(_) => mapping.writers == 0,
        Kind::Virtual => mapping.was_last_granted_to_host && len as u64 > mapping.range.end - to,
        _ => false,
    };
    ensure(!world.space.find(to).is_some_and(is_refused))?;
    Ok((format!("a fill of {len} bytes").into(), Action::Fill { to, pattern: pattern.into(), len }))
}
