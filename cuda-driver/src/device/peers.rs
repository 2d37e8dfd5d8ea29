//! Letting the kernels of one device use the memory of another.

use std::collections::BTreeMap;

use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::context::{Device, MAX_CONTEXTS};
use super::location::{Location, full_access};
use crate::base::process;

/// Who else reaches one device's memory.
///
/// The driver's peer access covers only plain allocations, so each mapping is granted as well: here
/// if it exists already, and by whoever maps it later.
pub struct Peers {
    /// Grows under the lock of `mappings`.
    devices: Mutex<Vec<Device>, { rank::PEER_DEVICES }>,
    /// The size of each mapping of the device's pages, by address.
    mappings: Mutex<BTreeMap<u64, u64>, { rank::PEER_MAPPINGS }>,
}

/// By the index of the device whose memory is reached.
static PEERS: [Peers; MAX_CONTEXTS] =
    [const { Peers { devices: Mutex::new(Vec::new()), mappings: Mutex::new(BTreeMap::new()) } }; _];

impl Peers {
    /// The peers of `device`.
    pub fn of(device: &Device) -> &'static Self {
        &PEERS[device.index()]
    }

    /// The devices that have been given access.
    pub fn devices(&self) -> Vec<Device> {
        self.devices.lock().clone()
    }

    /// Call it before asking which `devices` to grant it to.
    pub fn add_mapping(&self, address: u64, size: u64) {
        self.mappings.lock().insert(address, size);
    }

    /// Call it before unmapping.
    pub fn remove_mapping(&self, address: u64) {
        self.mappings.lock().remove(&address);
    }
}

impl Device {
    /// Whether the hardware lets its kernels use the memory of `peer`. It can always use its own.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        process::check()?;
        let (own, other, mut can) = (self.ordinal() as i32, peer.ordinal() as i32, 1);
        if self != peer {
            // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
            unsafe { sys::cuDeviceCanAccessPeer(&mut can, own, other) }?;
        }
        Ok(can != 0)
    }

    /// Lets its kernels use the buffers of `peer`, those that exist included, for as long as the
    /// process lives. It works one way, and a second call does nothing. The driver may block until
    /// running kernels have finished.
    ///
    /// Copies need no such access, but with it they do not go through the host. A `DriverPool`
    /// grants its own, and arenas, arrays, globals and memory from elsewhere stay out of reach.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] unless it [can](Self::can_access_peer).
    #[doc(alias = "cuCtxEnablePeerAccess")]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        require_path(self, peer)?;
        let mappings = Peers::of(peer).mappings.lock();
        if reaches(self, peer) {
            return Ok(());
        }
        let access = full_access(&Location::Device(self.clone()));
        let already = Some(sys::CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED.0);
        // SAFETY: the context is live, and the lock keeps each mapping from being removed.
        let enabled = self.enter(|| unsafe {
            sys::cuCtxEnablePeerAccess(peer.as_raw(), 0)
                .or_else(|error| if error.code() == already { Ok(()) } else { Err(error) })?;
            mappings.iter().try_for_each(|(&address, &size)| {
                sys::cuMemSetAccess(address, size as usize, &access, 1)
            })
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

/// Whether kernels on `device` can use the plain allocations and the mapped pages of `home`.
pub fn reaches(device: &Device, home: &Device) -> bool {
    device == home || (!process::is_forked() && Peers::of(home).devices.lock().contains(device))
}
