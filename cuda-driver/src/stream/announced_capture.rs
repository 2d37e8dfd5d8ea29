//! The notice that another library gives before it captures, which lets us record events lazily on
//! its streams at all other times.

use cuda_sys::Result;

use crate::base::process;
use crate::device::Device;
use crate::reclaim::live_streams;

/// Says that another library may be capturing streams of a device, until this is dropped.
/// [`Device::announce_capture`] creates it.
#[derive(Debug)]
#[must_use = "the announcement ends when this is dropped"]
pub struct AnnouncedCapture(Device);

impl Device {
    /// Prepares for a capture by another library. Call this before the capture begins, and drop the
    /// result after it has ended.
    ///
    /// Until then, all of the device's streams, whether [kept](crate::Stream::borrow_kept) or this
    /// library's own, act like [borrowed](crate::Stream::borrow_raw) ones, so the capture may
    /// spread to any of them. [`synchronize`](Self::synchronize) fails meanwhile, because it would
    /// invalidate the capture.
    ///
    /// This blocks while another thread is synchronising the device.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors). After an error, the capture must not begin.
    pub fn announce_capture(&self) -> Result<AnnouncedCapture> {
        process::check()?;
        self.count_announced_captures(1);
        let announcement = AnnouncedCapture(self.clone());
        // No fence can be recorded on a captured stream, so all earlier work gets its fence now.
        for timeline in live_streams::timelines() {
            if timeline.stream.expects_announcements() && timeline.stream.device == *self {
                timeline.lock().fence_earlier_uses()?;
            }
        }
        Ok(announcement)
    }
}

impl Drop for AnnouncedCapture {
    fn drop(&mut self) {
        let device = self.0.clone();
        process::clean_up(move || device.count_announced_captures(-1));
    }
}
