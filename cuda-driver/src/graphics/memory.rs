//! Memory that another API has allocated, and the slices and mipmaps that are mapped onto it.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver as sys;

use crate::base::{CheckpointVeto, Handle, ensure, process};
use crate::device::Device;
use crate::memory::{Allocation, OwnedSlice, Owner, free_device};
use crate::ordering::Pending;
use crate::reclaim;
use crate::texture::{ArrayShape, Mipmap, Texel};

/// Device memory that Vulkan has allocated and exported. Use a buffer in it through
/// [`into_slice`](Self::into_slice), and an image through [`map_image`](Self::map_image).
///
/// Those slices and mipmaps keep the import alive until they have been freed. Dropping one may
/// block in the same way as dropping any [`OwnedSlice`]. The memory does not count against the
/// device's budget.
#[doc(alias = "CUexternalMemory", alias = "cuDestroyExternalMemory")]
#[doc(alias = "cudaDestroyExternalMemory", alias = "Vulkan")]
pub struct ExternalMemory(Arc<Import>);

/// What Vulkan may do with an image, as far as that affects the image's layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ImageUsage {
    /// The image is not an attachment. Vulkan only samples it, stores to it or copies it.
    Plain,
    /// The image was created with `VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT`.
    ColorAttachment,
}

/// Owns the driver's handle. Each mapping holds this until it has been freed.
struct Import {
    device: Device,
    raw: Handle<sys::CUexternalMemory>,
    bytes: usize,
    veto: CheckpointVeto,
}

impl Drop for Import {
    fn drop(&mut self) {
        let (device, raw) = (self.device.clone(), self.raw);
        // SAFETY: this is the handle's only owner, and all of its mappings have been freed.
        let destroy = move || unsafe { sys::cuDestroyExternalMemory(raw.get()) };
        let destroy = self.veto.until(destroy);
        // Unlike freeing a mapping, this does not wait for the device.
        process::clean_up(move || device.free(destroy));
    }
}

/// The owner of a mapping of all of an import's bytes.
struct MappedBytes {
    /// This is `None` after `release`.
    import: Option<Arc<Import>>,
    address: u64,
}

impl Owner for MappedBytes {
    fn release(&mut self, pending: Pending) {
        let Some(import) = self.import.take() else { return };
        let device = import.device.clone();
        // The bytes are the exporter's. If they counted as waiting to be freed, dropping a few
        // frames would block while a stream waits for a semaphore.
        let freed_bytes = 0;
        // SAFETY: the driver frees a mapping as it does an allocation, and no handle to it is left.
        unsafe { free_device(&device, self.address, freed_bytes, pending, import) };
    }
}

impl ExternalMemory {
    /// # Safety
    ///
    /// `raw` must be a new import of `bytes` bytes in the context of `device`.
    pub(super) unsafe fn new(
        device: &Device,
        raw: sys::CUexternalMemory,
        bytes: usize,
        veto: CheckpointVeto,
    ) -> Self {
        Self(Arc::new(Import { device: device.clone(), raw: Handle::new(raw), bytes, veto }))
    }

    /// Maps the memory, and returns the `len` elements that start `offset` bytes into it. This may
    /// block while memory that was dropped earlier is freed.
    ///
    /// The memory is mapped only once, because the driver does not keep two mappings of the same
    /// bytes coherent. If it holds several buffers, take a slice that covers them all, and divide
    /// that with [`split_off`](OwnedSlice::split_off) or [`into_shared`](OwnedSlice::into_shared).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the elements are aligned and
    /// lie within the memory.
    #[doc(alias = "cuExternalMemoryGetMappedBuffer")]
    #[doc(alias = "cudaExternalMemoryGetMappedBuffer")]
    pub fn into_slice<T: Pod>(self, offset: usize, len: usize) -> Result<OwnedSlice<T>> {
        let elements = || format!("{len} elements of `{}` at byte {offset}", type_name::<T>());
        ensure(self.contains(offset, len.saturating_mul(size_of::<T>())), || {
            format!("{} do not lie within {self:?}", elements())
        })?;

        reclaim::before_allocating();
        let Import { device, raw, bytes, .. } = &*self.0;
        let whole =
            sys::CUDA_EXTERNAL_MEMORY_BUFFER_DESC { size: *bytes as u64, ..Default::default() };
        let mut address = 0;
        // SAFETY: the import is live, and both pointers come from references.
        let mut map =
            || unsafe { sys::cuExternalMemoryGetMappedBuffer(&mut address, raw.get(), &whole) };
        reclaim::with_room(device, || device.enter(&mut map))
            .map_err(|error| error.context(format!("mapping {self:?}")))?;
        let device = device.clone();
        let owner = MappedBytes { import: Some(self.0), address };
        let allocation = Allocation::new(Some(device), Pending::default(), owner);

        let first = address + offset as u64;
        ensure(first.is_multiple_of(align_of::<T>() as u64), || {
            format!("{} are not aligned", elements())
        })?;
        // SAFETY: the elements are aligned, and lie within the allocation's mapping.
        Ok(unsafe { OwnedSlice::new(allocation, first, len) })
    }

    /// Maps the image that is bound `offset` bytes into the memory. Its [`level`](Mipmap::level)s
    /// are arrays, for copies, textures and surfaces. This may block while memory that was dropped
    /// earlier is freed.
    ///
    /// # Errors
    ///
    /// The same as for [`Mipmap::uninit`], and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the image is too large for the
    /// memory.
    ///
    /// # Safety
    ///
    /// - Vulkan must have bound an image with `VK_IMAGE_TILING_OPTIMAL` at `offset`. It must have
    ///   this `shape`, number of `levels` and `usage`, and texels of the size of `T`.
    /// - The library does not order the result's uses with those of any other mapping, so no other
    ///   mapping may be used for the image's bytes.
    #[doc(alias = "cuExternalMemoryGetMappedMipmappedArray")]
    #[doc(alias = "cudaExternalMemoryGetMappedMipmappedArray")]
    pub unsafe fn map_image<T: Texel>(
        &self,
        offset: usize,
        shape: impl Into<ArrayShape>,
        levels: u32,
        usage: ImageUsage,
    ) -> Result<Mipmap<T>> {
        let shape = shape.into();
        let first_level = shape.extent().into_iter().fold(size_of::<T>(), usize::saturating_mul);
        ensure(self.contains(offset, first_level), || {
            let texel = type_name::<T>();
            format!("an image of {shape:?} `{texel}` at byte {offset} does not lie within {self:?}")
        })?;
        let map = |raw: &mut _, array: &sys::CUDA_ARRAY3D_DESCRIPTOR| {
            let mut image = sys::CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC {
                offset: offset as u64,
                arrayDesc: *array,
                numLevels: levels,
                ..Default::default()
            };
            if usage == ImageUsage::ColorAttachment {
                image.arrayDesc.Flags |= sys::CUDA_ARRAY3D_COLOR_ATTACHMENT;
            }
            // SAFETY: the import is live, both pointers come from references, and the caller
            // promises that there is such an image.
            unsafe { sys::cuExternalMemoryGetMappedMipmappedArray(raw, self.0.raw.get(), &image) }
        };
        Mipmap::create(&self.0.device, shape, levels, map, Some(self.0.clone()))
    }

    /// Whether the `bytes` at `offset` lie within the memory.
    fn contains(&self, offset: usize, bytes: usize) -> bool {
        offset.checked_add(bytes).is_some_and(|end| end <= self.0.bytes)
    }
}

impl fmt::Debug for ExternalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of external memory on {:?}", self.0.bytes, self.0.device)
    }
}
