//! Letting the kernels of one device use the memory of another.

use std::collections::BTreeMap;

use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::context::{Device, MAX_CONTEXTS};
use super::location::{Location, full_access};
use crate::base::process;

/// The other devices that have access to one device's memory.
///
/// The driver's peer access covers only plain allocations. Memory that is mapped with `cuMemMap`
/// needs access granted for each mapping. [`Device::enable_peer_access`] grants it for the mappings
/// that exist, and whoever creates a mapping later grants it to the [`devices`](Self::devices).
pub struct Peers {
    /// A device is added only while `mappings` is locked.
    devices: Mutex<Vec<Device>, { rank::PEER_DEVICES }>,
    /// The size of each mapping of the device's pages, by address.
    mappings: Mutex<BTreeMap<u64, u64>, { rank::PEER_MAPPINGS }>,
}

/// Indexed by the [`Device::index`] of the device that holds the memory.
static PEERS: [Peers; MAX_CONTEXTS] =
    [const { Peers { devices: Mutex::new(Vec::new()), mappings: Mutex::new(BTreeMap::new()) } }; _];

impl Peers {
    /// Returns the peers of `device`.
    pub fn of(device: &Device) -> &'static Self {
        &PEERS[device.index()]
    }

    /// Returns the devices that have been given access.
    pub fn devices(&self) -> Vec<Device> {
        self.devices.lock().clone()
    }

    /// Registers a new mapping. Call this before [`devices`](Self::devices), so that a peer which
    /// is added at the same time is not missed by both sides.
    pub fn add_mapping(&self, address: u64, size: u64) {
        self.mappings.lock().insert(address, size);
    }

    /// Unregisters a mapping. Call this before unmapping it.
    pub fn remove_mapping(&self, address: u64) {
        self.mappings.lock().remove(&address);
    }
}

impl Device {
    /// Whether the hardware lets this device's kernels use the memory of `peer`. A device can
    /// always use its own memory.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuDeviceCanAccessPeer")]
    #[doc(alias = "cudaDeviceCanAccessPeer")]
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        process::check()?;
        if self == peer {
            return Ok(true);
        }
        let device = self.ordinal() as i32;
        let peer = peer.ordinal() as i32;
        let mut can_access = 1;
        // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
        unsafe { sys::cuDeviceCanAccessPeer(&mut can_access, device, peer) }?;
        Ok(can_access != 0)
    }

    /// Lets this device's kernels use the buffers of `peer`, including existing ones, for as long
    /// as the process lives. The access is one-way, and a second call does nothing. The driver may
    /// block until running kernels have finished.
    ///
    /// Copies work without peer access, but with it they do not go through the host. A
    /// `cuda_mem::DriverPool` grants access to its memory separately. Arenas, arrays, globals and
    /// other libraries' memory stay inaccessible.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if [`can_access_peer`](Self::can_access_peer) is false.
    #[doc(alias = "cuCtxEnablePeerAccess")]
    #[doc(alias = "cudaDeviceEnablePeerAccess")]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        require_path(self, peer)?;
        let mappings = Peers::of(peer).mappings.lock();
        if reaches(self, peer) {
            return Ok(());
        }
        let access = full_access(&Location::Device(self.clone()));
        let already_enabled = Some(sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED.0);
        let enabled = self.enter(|| {
            // SAFETY: the peer's context is live.
            match unsafe { sys::cuCtxEnablePeerAccess(peer.as_raw(), 0) } {
                // Another library may have enabled it.
                Err(error) if error.code() == already_enabled => {}
                result => result?,
            }
            for (&address, &size) in mappings.iter() {
                // SAFETY: the lock keeps the mapping from being removed.
                unsafe { sys::cuMemSetAccess(address, size as usize, &access, 1) }?;
            }
            Ok(())
        });
        enabled.map_err(|error| error.context(format!("giving {self:?} access to {peer:?}")))?;
        Peers::of(peer).devices.lock().push(self.clone());
        Ok(())
    }
}

/// Checks that the hardware lets kernels on `device` use the memory of `home`.
///
/// # Errors
///
/// [`ErrorKind::Unsupported`] if it does not.
pub fn require_path(device: &Device, home: &Device) -> Result<()> {
    if device.can_access_peer(home)? {
        return Ok(());
    }
    let message = format!("{device:?} cannot reach the memory of {home:?}; copy it instead");
    Err(Error::new(ErrorKind::Unsupported, message))
}

/// Whether kernels on `device` can use the plain allocations and the mapped pages of `home` now,
/// because the two are the same or peer access has been enabled.
pub fn reaches(device: &Device, home: &Device) -> bool {
    device == home || (!process::is_forked() && Peers::of(home).devices.lock().contains(device))
}
