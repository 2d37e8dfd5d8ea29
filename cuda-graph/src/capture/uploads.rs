//! Pinned copies of the slices that a capture uploads. Small uploads share a page.

use std::ptr;

use cuda_driver::ext::memory::{PINNED_CACHE_BYTES, PinnedPage};
use cuda_driver::{Device, OwnedSlice, Pending, Stream, ext};
use cuda_sys::Result;

use super::open::with_record;

const MIN_PAGE_BYTES: usize = 64 << 10;
/// What each upload's values are aligned to within their page.
const ALIGNMENT: usize = 64;

/// A pinned copy of `values`, which stays as it is for as long as the graph uses it.
pub(super) fn keep_values(stream: &Stream, values: &[u8]) -> Result<OwnedSlice<u8>> {
    // The page is taken out of the record, because a full page must not be dropped while the record
    // is borrowed.
    let open = with_record(stream, |record, _| Ok(record.upload_page.take()))?;
    let (page, start) = match open.filter(|(page, used)| used + values.len() <= page.len()) {
        Some(open) => open,
        None => (new_page(stream.device(), values.len())?, 0),
    };
    let end = start + values.len();
    let copy = ext::memory::retain(&*page.slice(start..end)?);
    let first = ptr::with_exposed_provenance_mut::<u8>(copy.address() as usize);
    // SAFETY: the range lies in the page. Only this capture's graph has the page, and it cannot run
    // yet.
    unsafe { first.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    let open = (page, end.next_multiple_of(ALIGNMENT));
    let _none = with_record(stream, |record, _| Ok(record.upload_page.replace(open)))?;
    Ok(copy)
}

/// A pinned page of at least `bytes`.
fn new_page(device: &Device, bytes: usize) -> Result<OwnedSlice<u8>> {
    // Sizes are rounded up so that cached pages fit later uploads, unless they are too large to
    // cache.
    let size = if bytes > PINNED_CACHE_BYTES {
        bytes
    } else {
        bytes.max(MIN_PAGE_BYTES).next_power_of_two()
    };
    let page = match PinnedPage::reuse(size) {
        Some(page) => page,
        None => {
            ext::reclaim::before_allocating();
            PinnedPage::take(device, size)?
        }
    };
    // SAFETY: the page has `size` bytes, and no byte is read before it has been written.
    Ok(unsafe { ext::memory::adopt(device, page.address(), size, Pending::default(), page) })
}
