//! Copying bytes from host memory to host memory, for staged copies. Both functions take addresses
//! whose provenance has been exposed.

use std::ptr;

/// An ordinary `memcpy`, which leaves the target in the CPU's caches.
///
/// # Safety
///
/// The conditions of [`ptr::copy_nonoverlapping`] must hold.
pub(super) unsafe fn cached(from: usize, to: usize, bytes: usize) {
    let from = ptr::with_exposed_provenance::<u8>(from);
    let to = ptr::with_exposed_provenance_mut(to);
    // SAFETY: the caller promises that both ranges are valid and do not overlap.
    unsafe { ptr::copy_nonoverlapping(from, to, bytes) }
}

/// Copies with non-temporal stores, which bypass the CPU's caches, so that the target is not read
/// before it is written. The C library does that only for copies much larger than the pieces
/// of a staged copy.
///
/// # Safety
///
/// The conditions of [`cached`] must hold.
#[cfg(target_arch = "x86_64")]
pub(super) unsafe fn uncached(from: usize, to: usize, bytes: usize) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
    type CacheLine = [__m128i; 4];
    const LINE_BYTES: usize = size_of::<CacheLine>();

    // The offsets between which the target consists of whole cache lines.
    let start = (to.next_multiple_of(LINE_BYTES) - to).min(bytes);
    let end = start + (bytes - start) / LINE_BYTES * LINE_BYTES;
    // SAFETY: the three parts lie within the caller's ranges, and the middle part is aligned in the
    // target. `_mm_sfence` orders its non-temporal stores before all later stores.
    unsafe {
        cached(from, to, start);
        for at in (start..end).step_by(LINE_BYTES) {
            let line = ptr::with_exposed_provenance::<CacheLine>(from + at).read_unaligned();
            let target = ptr::with_exposed_provenance_mut::<__m128i>(to + at);
            for (index, &part) in line.iter().enumerate() {
                _mm_stream_si128(target.add(index), part);
            }
        }
        _mm_sfence();
        cached(from + end, to + end, bytes - end);
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) use cached as uncached;
