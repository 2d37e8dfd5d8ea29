//! Where memory is, and which devices may access it.

/// Where memory physically is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Location {
    /// On the device with this ordinal.
    Device(usize),
    Host,
}

/// A set of devices, with a bit for each ordinal.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct DeviceSet(u64);

impl DeviceSet {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const ALL: Self = Self(u64::MAX);

    pub(crate) fn only(device: usize) -> Self {
        Self(1 << device)
    }

    pub(crate) fn contains(self, device: usize) -> bool {
        self.0 >> device & 1 == 1
    }

    /// Adds `device` to the set, or removes it.
    pub(crate) fn set(&mut self, device: usize, is_member: bool) {
        self.0 = self.0 & !(1 << device) | u64::from(is_member) << device;
    }
}
