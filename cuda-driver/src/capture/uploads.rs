//! Pinned copies of the slices that a capture uploads.
//!
//! Pinning is slow and unpinning waits for running kernels, so small uploads share a page, and
//! pages are kept for later captures.

use std::alloc::Layout;
use std::ptr;
use std::sync::Mutex;

use super::{Initial, with_record};
use crate::copy;
use crate::memory::{Owner, PageLocked, adopt, retain};
use crate::reclaim::{self, FreedBytes};
use crate::sync::lock;
use crate::{DeviceSlice, Error, MemoryKind, OwnedSlice, Pending, Result, Stream};

const SMALLEST_PAGE: usize = 64 << 10;
/// The most bytes that are kept. A larger upload has a page of just its size.
const KEPT: usize = 32 << 20;
const ALIGNMENT: usize = 64;

/// Pages that no graph uses any more.
static SPARES: Mutex<Vec<Page>> = Mutex::new(Vec::new());

/// The page that a capture fills, and how many of its bytes are taken.
pub(super) struct OpenPage(OwnedSlice<u8>, usize);

/// Frees its memory, which no work uses, when it is dropped.
struct Page {
    memory: Option<PageLocked>,
    size: usize,
}

/// Gives its page back when it is dropped.
struct Lent(Option<Page>);

/// Captures an upload of `values` as they are now.
pub(crate) fn upload(stream: &Stream, to: &mut DeviceSlice<u8>, values: &[u8]) -> Result<()> {
    let open = with_record(stream, |record, _| Ok(record.page.take()))?;
    let OpenPage(page, at) = match open.filter(|open| open.1 + values.len() <= open.0.len()) {
        Some(open) => open,
        None => OpenPage(new_page(stream, values.len())?, 0),
    };
    let from = page.slice(at..at + values.len())?;
    let first = ptr::with_exposed_provenance_mut::<u8>(from.address() as usize);
    // SAFETY: the range is in the page, and only this capture's graph has that, which cannot run
    // yet.
    unsafe { first.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
    let initial = || Some(Initial::Upload(retain(&from)));
    to.overwrite(stream, initial, || copy::run(stream, to, &from))?;
    let open = OpenPage(page, (at + values.len()).next_multiple_of(ALIGNMENT));
    with_record(stream, |record, _| Ok(record.page.replace(open))).map(drop)
}

fn new_page(stream: &Stream, bytes: usize) -> Result<OwnedSlice<u8>> {
    let size = if bytes > KEPT { bytes } else { bytes.max(SMALLEST_PAGE).next_power_of_two() };
    let spare = lock(&SPARES).extract_if(.., |page| page.size == size).next();
    let page = match spare {
        Some(page) => page,
        None => {
            reclaim::before_allocating();
            let layout = Layout::from_size_align(size, ALIGNMENT);
            let layout = layout.map_err(|_| Error::out_of_memory(size))?;
            Page { memory: Some(PageLocked::cached(stream.device(), layout)?), size }
        }
    };
    let address = page.memory.as_ref().map_or(0, PageLocked::address);
    let lent = Lent(Some(page));
    // SAFETY: the page has that many bytes, and nothing reads one before it is written.
    Ok(unsafe { adopt(stream.device(), address, size, Pending::default(), lent) })
}

impl Owner for Lent {
    fn release(&mut self, pending: Pending) {
        reclaim::drop_after(pending, FreedBytes::default(), Self(self.0.take()));
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pinned
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spares = lock(&SPARES);
        let held = spares.iter().map(|page| page.size).sum::<usize>();
        spares.extend(self.0.take_if(|page| held + page.size <= KEPT));
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if let Some(mut memory) = self.memory.take() {
            let free = move || memory.release(Pending::default());
            reclaim::clean_up(|| reclaim::without_blocking(free));
        }
    }
}
