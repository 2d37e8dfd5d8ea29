//! The handles that kernels sample and write through.

use std::{fmt, mem};

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute, CUresourcetype as Type};

use super::array::{Array, Mipmap, require_textures};
use super::lifetime::{Objects, bind};
use super::sampling::{Sampling, Source};
use super::texel::Texel;
use crate::base::{ensure, invalid};
use crate::device::Device;
use crate::kernel::impl_binding;
use crate::memory::{Bound, DeviceSlice, Use};
use crate::ordering::Access;

/// A kernel's `cudaTextureObject_t`: a [binding](crate::Binding) that reads an array, a mipmap or a
/// slice. Clones are the same texture.
///
/// It keeps what it reads alive, so dropping it may block if dropping that may.
#[derive(Clone)]
#[doc(alias = "cuTexObjectCreate", alias = "cuTexObjectDestroy")]
pub struct Texture {
    pub(crate) raw: sys::CUtexObject,
    pub(crate) bound: Bound,
}

/// A kernel's `cudaSurfaceObject_t`: a [binding](crate::Binding) that reads and writes an array.
/// Clones are the same surface.
///
/// It keeps the array alive, so dropping it may block as dropping that does.
#[derive(Clone)]
#[doc(alias = "cuSurfObjectCreate", alias = "cuSurfObjectDestroy")]
pub struct Surface {
    pub(crate) raw: sys::CUsurfObject,
    pub(crate) bound: Bound,
}

impl_binding!(Texture, passed as sys::CUtexObject);
impl_binding!(Surface, passed as sys::CUsurfObject);

fn resource(
    type_: Type,
    set: impl FnOnce(&mut sys::CUDA_RESOURCE_DESC),
) -> sys::CUDA_RESOURCE_DESC {
    // SAFETY: it is plain data, and the driver wants its unused bytes to be zeros.
    let mut resource = sys::CUDA_RESOURCE_DESC { resType: type_, ..unsafe { mem::zeroed() } };
    set(&mut resource);
    resource
}

fn array_resource<T: Texel>(array: &Array<T>) -> sys::CUDA_RESOURCE_DESC {
    resource(Type::CU_RESOURCE_TYPE_ARRAY, |to| to.res.array.hArray = array.as_raw())
}

/// The device of `memory`, if a texture can start there.
fn home<T: Texel>(memory: &DeviceSlice<T>) -> Result<&Device> {
    let device = memory.device().filter(|_| !memory.is_empty());
    let device = device.ok_or_else(|| {
        invalid(format!("a texture needs at least one element of device memory, not {memory:?}"))
    })?;
    require_textures(device)?;
    let align = device.require(Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, "textures")?;
    ensure(memory.address().is_multiple_of(align as u64), || {
        format!(
            "a texture starts at a multiple of {align} bytes, which {memory:?} does not; start \
             it where its buffer does, or allocate through `adaptors::Aligned`"
        )
    })?;
    Ok(device)
}

impl Texture {
    /// A texture of `array`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument), naming the rule that `sampling`
    /// breaks.
    pub fn of_array<T: Texel>(array: &Array<T>, sampling: Sampling) -> Result<Self> {
        let (sampling, used) =
            (sampling.describe::<T>(Source::Image, 1)?, array.texels.used(Access::Read));
        Self::new(
            array.device(),
            used,
            Some(&array.texels.objects),
            &array_resource(array),
            &sampling,
        )
    }

    /// As [`of_array`](Self::of_array), for all levels of `mipmap`.
    ///
    /// # Errors
    ///
    /// As `of_array`.
    pub fn of_mipmap<T: Texel>(mipmap: &Mipmap<T>, sampling: Sampling) -> Result<Self> {
        let sampling = sampling.describe::<T>(Source::Mipmap, mipmap.levels())?;
        let resource = resource(Type::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, |to| {
            to.res.mipmap.hMipmappedArray = mipmap.as_raw();
        });
        let (texels, objects) = (&mipmap.texels, Some(&mipmap.texels.objects));
        Self::new(&texels.device, texels.used(Access::Read), objects, &resource, &sampling)
    }

    /// A texture of `memory`, for `tex1Dfetch`.
    ///
    /// # Errors
    ///
    /// As [`of_array`](Self::of_array), and unless that is device memory within the device's limit,
    /// at an address that it takes. That is a multiple of 512 on an H100, as every buffer's is.
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no textures.
    pub fn of_slice<T: Texel>(memory: &DeviceSlice<T>, sampling: Sampling) -> Result<Self> {
        let (sampling, device) = (sampling.describe::<T>(Source::Slice, 1)?, home(memory)?);
        let limit = Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH;
        let most = device.require(limit, "textures of slices")?;
        ensure(memory.len() <= most, || {
            format!("a texture has at most {most} elements of a slice, not {memory:?}")
        })?;
        let resource = resource(Type::CU_RESOURCE_TYPE_LINEAR, |to| {
            (to.res.linear.devPtr, to.res.linear.sizeInBytes) =
                (memory.address(), memory.byte_len());
            (to.res.linear.format, to.res.linear.numChannels) = (T::FORMAT, T::COUNT);
        });
        Self::new(device, memory.used(Access::Read), None, &resource, &sampling)
    }

    /// A texture of two axes over `memory`, whose rows start `pitch` elements apart.
    ///
    /// # Errors
    ///
    /// As [`of_slice`](Self::of_slice), and unless the rows lie in `memory`, a multiple of the
    /// device's alignment apart. That is 32 bytes on an H100.
    pub fn of_pitched<T: Texel>(
        memory: &DeviceSlice<T>,
        [width, height]: [usize; 2],
        pitch: usize,
        sampling: Sampling,
    ) -> Result<Self> {
        let sampling = sampling.describe::<T>(Source::Image, 1)?;
        let rows = format!("{height} rows of {width} elements at a pitch of {pitch}");
        let end =
            height.checked_sub(1).and_then(|last| last.checked_mul(pitch)?.checked_add(width));
        ensure((1..=pitch).contains(&width) && end.is_some_and(|end| end <= memory.len()), || {
            format!("{rows} are no image in {memory:?}")
        })?;
        let (device, bytes) = (home(memory)?, pitch.saturating_mul(size_of::<T>()));
        let limit = |attribute| device.require(attribute, "pitched textures");
        let align = limit(Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?;
        let widest = limit(Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH)?;
        let highest = limit(Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT)?;
        let most = limit(Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH)?;
        let fits = width <= widest && height <= highest && bytes <= most;
        ensure(fits && bytes.is_multiple_of(align), || {
            format!(
                "a texture has at most {highest} rows of {widest} elements, at a pitch that is a \
                 multiple of {align} bytes up to {most}, and not {rows}"
            )
        })?;
        let resource = resource(Type::CU_RESOURCE_TYPE_PITCH2D, |to| {
            (to.res.pitch2D.devPtr, to.res.pitch2D.pitchInBytes) = (memory.address(), bytes);
            (to.res.pitch2D.width, to.res.pitch2D.height) = (width, height);
            (to.res.pitch2D.format, to.res.pitch2D.numChannels) = (T::FORMAT, T::COUNT);
        });
        Self::new(device, memory.used(Access::Read), None, &resource, &sampling)
    }

    fn new(
        device: &Device,
        used: Use,
        of_array: Option<&Objects>,
        resource: &sys::CUDA_RESOURCE_DESC,
        sampling: &sys::CUDA_TEXTURE_DESC,
    ) -> Result<Self> {
        let view = std::ptr::null();
        // SAFETY: the pointers are valid or null, and `used` keeps what the resource names.
        let create = |raw: &mut _| unsafe { sys::cuTexObjectCreate(raw, resource, sampling, view) };
        let (raw, bound) = bind(device, used, of_array, create, sys::cuTexObjectDestroy)?;
        Ok(Self { raw, bound })
    }

    /// The driver's handle, for a struct or a table. Declare its use with
    /// [`Launch::uses`](crate::Launch::uses).
    pub fn as_raw(&self) -> sys::CUtexObject {
        self.raw
    }
}

impl Surface {
    /// A surface of `array`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the array is beyond the device's
    /// limits for surfaces, which are lower than those for textures.
    pub fn of_array<T: Texel>(array: &mut Array<T>) -> Result<Self> {
        ensure(array.texels.suits_surfaces, || format!("{array:?} is too large for a surface"))?;
        let (used, resource) = (array.texels.used(Access::Write), array_resource(array));
        // SAFETY: the pointers are valid, and `used` keeps the array.
        let create = |raw: &mut _| unsafe { sys::cuSurfObjectCreate(raw, &resource) };
        let objects = Some(&array.texels.objects);
        let (raw, bound) = bind(array.device(), used, objects, create, sys::cuSurfObjectDestroy)?;
        Ok(Self { raw, bound })
    }

    /// As [`Texture::as_raw`].
    pub fn as_raw(&self) -> sys::CUsurfObject {
        self.raw
    }
}

impl fmt::Debug for Texture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "texture {}", self.raw)
    }
}

impl fmt::Debug for Surface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "surface {}", self.raw)
    }
}
