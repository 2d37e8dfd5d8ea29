//! One operation's accesses: each is checked as it is made, and all are checked for races at the
//! end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use cuda_sys::driver::CUresult;

use super::history::{Bytes, Use};
use super::{Backing, Fresh, Kind, PAGE, Space};
use crate::ptx::{Access, Memory, POISON};
use crate::report::{Failure, Status};
use crate::world::{Clock, Handle, Stamp};
use crate::{Report, ReportKind};

const FAULT: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

pub(crate) struct Accessor<'a> {
    pub(crate) stamp: &'a Stamp,
    pub(crate) clock: &'a Clock,
    /// A kernel's context and device. A copy or a fill reaches the memory of all.
    pub(crate) kernel: Option<(Handle, usize)>,
    /// The contexts that its own has been given access to.
    pub(crate) peers: &'a [Handle],
}

/// The part of one mapping that lies in one page.
struct Window {
    range: Range<u64>,
    backing: Arc<Backing>,
    /// Where `range` starts in the backing, and the number of its page there.
    offset: usize,
    page: u64,
    is_writable: bool,
    /// By kind of access.
    touched: [Option<Bytes>; 4],
}

impl Window {
    /// The bytes of a range that is within the window's.
    #[inline]
    fn bytes(&mut self, address: u64, len: usize) -> &mut [u8] {
        let first = self.backing.first + self.offset + (address - self.range.start) as usize;
        // SAFETY: the range is in the backing, which the window keeps. The world is locked, so no
        // other work runs, and the program must keep off host memory that work uses.
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(first), len) }
    }

    #[inline]
    fn touched(&mut self, access: Access) -> &mut Bytes {
        self.touched[access as usize].get_or_insert_with(Bytes::new)
    }
}

pub(crate) struct Reach<'a> {
    space: &'a mut Space,
    accessor: Accessor<'a>,
    windows: Vec<Window>,
    /// Indices into `windows`: by their starts, and of the one that was used last.
    starts: BTreeMap<u64, usize>,
    latest: usize,
    races: Vec<Report>,
    refusal: Option<Failure>,
}

impl<'a> Reach<'a> {
    pub(crate) fn new(space: &'a mut Space, accessor: Accessor<'a>) -> Self {
        Self {
            space,
            accessor,
            windows: vec![],
            starts: [].into(),
            latest: 0,
            races: vec![],
            refusal: None,
        }
    }

    /// Calls `visit` with each piece of a range, and that piece's offset in it.
    pub(crate) fn visit(
        &mut self,
        address: u64,
        len: usize,
        access: Access,
        mut visit: impl FnMut(usize, &mut [u8]),
    ) -> Status {
        let mut done = 0;
        while done < len {
            let at = address + done as u64;
            let window = self.window(at, 1, access)?;
            let (size, offset) =
                ((len - done).min((window.range.end - at) as usize), (at % PAGE) as usize);
            window.touched(access).add(offset..offset + size);
            visit(done, window.bytes(at, size));
            done += size;
        }
        Ok(())
    }

    /// Why a kernel was stopped.
    pub(crate) fn take_refusal(&mut self) -> Option<Failure> {
        self.refusal.take()
    }

    /// Enters the accesses in the memory's history, and reports one race with each other operation.
    pub(crate) fn finish(mut self, horizon: u64) -> Vec<Report> {
        let (Accessor { stamp, clock, .. }, mut rivals) = (self.accessor, Vec::new());
        for window in self.windows {
            let mut pages = window.backing.pages();
            let history = pages.entry(window.page).or_default();
            for (access, bytes) in Access::ALL.into_iter().zip(window.touched) {
                let Some(bytes) = bytes else { continue };
                let race = |old: &Use, byte: usize| {
                    if rivals.iter().any(|rival| Arc::ptr_eq(rival, &old.stamp)) {
                        return;
                    }
                    rivals.push(old.stamp.clone());
                    let address = window.range.start / PAGE * PAGE + byte as u64;
                    let (other, does) = (&old.stamp, old.access);
                    let message = format!(
                        "{stamp} {access} the byte at {address:#x}, and {other} {does} it, \
                         with no order between them"
                    );
                    self.races.push(Report::new(ReportKind::Race, message));
                };
                history.add(Use { stamp: stamp.clone(), access, bytes }, clock, horizon, race);
            }
        }
        self.races
    }

    /// The window that holds an access which lies in one page.
    #[inline]
    fn window(&mut self, address: u64, size: usize, access: Access) -> Status<&mut Window> {
        let fits = |window: &Window| {
            window.range.contains(&address)
                && size as u64 <= window.range.end - address
                && (window.is_writable || !access.writes())
        };
        if !self.windows.get(self.latest).is_some_and(fits) {
            self.latest = match self.starts.range(..=address).next_back() {
                Some((_, &index)) if fits(&self.windows[index]) => index,
                _ => self.open(address, size, access)?,
            };
        }
        Ok(&mut self.windows[self.latest])
    }

    #[cold]
    fn open(&mut self, address: u64, size: usize, access: Access) -> Status<usize> {
        let Accessor { stamp, clock, kernel, peers } = self.accessor;
        let done = || match kernel {
            Some(_) => format!("{access} {size} bytes at {address:#x}"),
            None => format!("{access} at {address:#x}"),
        };
        if let Some((what, by)) = self.space.released_since(address, clock.host) {
            let message = format!("{}, in {what}, released by {by} while this was pending", done());
            return Err(Failure::new(FAULT, ReportKind::UnmapUnderPendingWork, message));
        }
        let Some(mapping) = self.space.find(address) else {
            return Err(self.space.stray(FAULT, &done(), address));
        };
        if size as u64 > mapping.range.end - address {
            let end = mapping.range.end;
            return Err(self.space.stray(FAULT, &done(), end));
        }

        let devices = kernel.map_or(u64::MAX, |(_, device)| 1 << device);
        // A copy reaches a pool on the host that no device has been granted.
        let is_open = kernel.is_none() && !matches!(mapping.kind, Kind::Virtual);
        // Mappings and pools have grants of their own.
        let is_of_peer = matches!(mapping.kind, Kind::Device)
            && mapping.context.is_some_and(|its| peers.contains(&its));
        let is_open = is_open || is_of_peer;
        let is_writable = is_open || mapping.writers & devices != 0;
        let is_readable = is_open || mapping.readers & devices != 0;
        let is_granted = is_readable && (is_writable || !access.writes());
        if !is_granted && matches!(mapping.kind, Kind::Virtual) {
            let message = format!("{}, in {mapping}, where it has not been granted that", done());
            return Err(Failure::new(FAULT, ReportKind::OutOfBounds, message));
        }
        let is_foreign = kernel.zip(mapping.context).is_some_and(|((own, _), its)| own != its);
        if !is_granted || (is_foreign && !is_of_peer && !mapping.is_on_host()) {
            let message =
                format!("{}, in {mapping}, which belong to another context or device", done());
            return Err(Failure::new(FAULT, ReportKind::WrongContext, message));
        }
        if let Some(birth) = mapping.birth.as_ref().filter(|birth| !clock.follows(birth)) {
            let message = format!("{stamp} uses {mapping} with no order after {birth}");
            self.races.push(Report::new(ReportKind::Race, message));
        }
        mapping.users.retain(|user| !clock.follows(user));
        mapping.users.push(stamp.clone());

        let (first, start) = (mapping.range.start, address / PAGE * PAGE);
        let range = first.max(start)..mapping.range.end.min(start + PAGE);
        let (backing, page) = (mapping.backing.clone(), address / PAGE - first / PAGE);
        let is_new = !backing.pages().contains_key(&page);
        let offset = (range.start - first) as usize;
        let mut window = Window {
            range: range.clone(),
            backing,
            offset,
            page,
            is_writable,
            touched: Default::default(),
        };
        if is_new && window.backing.fresh == Fresh::Poison {
            window.backing.pages().entry(page).or_default();
            window.bytes(range.start, (range.end - range.start) as usize).fill(POISON);
        }
        self.starts.insert(range.start, self.windows.len());
        self.windows.push(window);
        Ok(self.windows.len() - 1)
    }
}

impl Memory for Reach<'_> {
    fn reach(&mut self, address: u64, size: usize, access: Access) -> Option<&mut [u8]> {
        if let Err(refusal) = self.window(address, size, access) {
            self.refusal = Some(refusal);
            return None;
        }
        let window = &mut self.windows[self.latest];
        window.touched(access).add_aligned((address % PAGE) as usize, size);
        Some(window.bytes(address, size))
    }
}
