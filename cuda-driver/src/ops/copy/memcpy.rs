//! Moving bytes within the host. Addresses have exposed provenance.

use std::ptr;

/// # Safety
///
/// As [`ptr::copy_nonoverlapping`].
pub(super) unsafe fn cached(from: usize, to: usize, bytes: usize) {
    let (from, to) =
        (ptr::with_exposed_provenance::<u8>(from), ptr::with_exposed_provenance_mut(to));
    // SAFETY: the caller vouches for both ranges.
    unsafe { ptr::copy_nonoverlapping(from, to, bytes) }
}

/// Writes past the caches, so that the destination is not read first. The C library does that only
/// for much larger pieces than a chunk.
///
/// # Safety
///
/// As [`cached`].
#[cfg(target_arch = "x86_64")]
pub(super) unsafe fn uncached(from: usize, to: usize, bytes: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    type Line = [__m128i; 4];
    const LINE: usize = size_of::<Line>();

    let start = (to.next_multiple_of(LINE) - to).min(bytes);
    let end = start + (bytes - start) / LINE * LINE;
    // SAFETY: the three parts make up the ranges, the middle one is aligned in the destination, and
    // the fence orders its stores before all that follow.
    unsafe {
        cached(from, to, start);
        for at in (start..end).step_by(LINE) {
            let line = ptr::with_exposed_provenance::<Line>(from + at).read_unaligned();
            let target = ptr::with_exposed_provenance_mut::<__m128i>(to + at);
            (0..line.len()).for_each(|part| _mm_stream_si128(target.add(part), line[part]));
        }
        _mm_sfence();
        cached(from + end, to + end, bytes - end);
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use cached as uncached;
