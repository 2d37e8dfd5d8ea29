//! The exports that another library has released, and whose last work is in no tracker yet.
//!
//! An *export* lends memory to another library, as `interop::Export` describes. That library may
//! end it inside a host callback of its own, where we must not call the driver. So the export is
//! only listed here, and its work is noted before the memory is next used.

use std::sync::Arc;

use cuda_sys::Result;
use cuda_sys::ext::{Mutex, rank};

use super::uses::Use;
use crate::base::process;

/// An export that has ended.
pub(crate) trait EndedExport: Send + Sync {
    /// The identity of the allocation whose tracker orders the exported memory.
    fn memory(&self) -> usize;

    /// Adds the other library's work to that tracker. Only the first call that succeeds does
    /// anything.
    fn note_work(&self) -> Result<()>;
}

static ENDED: Mutex<Vec<Arc<dyn EndedExport>>, { rank::ENDED_EXPORTS }> = Mutex::new(Vec::new());

/// Lists `export`. Makes no driver call.
pub(crate) fn add_ended_export(export: Arc<dyn EndedExport>) {
    let mut ended = ENDED.lock();
    ended.push(export);
    process::set_has_ended_exports(true);
}

/// Takes `export` off the list.
pub(crate) fn remove_ended_export(export: &dyn EndedExport) {
    let mut ended = ENDED.lock();
    ended.retain(|other| !std::ptr::addr_eq(Arc::as_ptr(other), export));
    process::set_has_ended_exports(!ended.is_empty());
}

/// Notes the work of the ended exports of any of `uses`. Call this before ordering anything by
/// their trackers, with no stream's lock held.
#[inline]
pub(super) fn note_ended_exports<'a>(uses: impl Iterator<Item = Use<'a>> + Clone) {
    if process::has_ended_exports() {
        note_work_on(|memory| uses.clone().any(|used| used.memory.whole().identity() == memory));
    }
}

/// Notes the work of every ended export. Call this with no stream's lock held.
pub(crate) fn note_all_ended_exports() {
    if process::has_ended_exports() {
        note_work_on(|_| true);
    }
}

fn note_work_on(is_wanted: impl Fn(usize) -> bool) {
    if !process::is_allowed() {
        return;
    }
    let wanted: Vec<_> =
        ENDED.lock().iter().filter(|export| is_wanted(export.memory())).cloned().collect();
    for export in wanted {
        // An export that fails here stays listed, and a later clean-up pass tries again.
        let _ = export.note_work();
    }
}
