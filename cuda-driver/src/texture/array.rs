//! Memory in the layout that texture units read fastest.

use std::any::type_name;
use std::marker::PhantomData;
use std::{fmt, ptr};

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use super::lifetime::Objects;
use super::shape::ArrayShape;
use super::texel::Texel;
use crate::base::{Handle, ensure, invalid, is_recognised};
use crate::device::Device;
use crate::memory::{Allocation, DeviceSlice, Owner, Use, scope};
use crate::ops::{Region, Side, Storage, check_lengths, copy_box, with_room_for};
use crate::ordering::{Access, Pending};
use crate::reclaim::{self, FreedBytes};
use crate::stream::Stream;

/// Device memory with no addresses, which kernels reach through a [`Texture`](crate::Texture) or a
/// [`Surface`](crate::Surface). Streams are ordered by it as by a buffer.
///
/// It comes straight from the driver, so dropping the last thing that keeps it may block until the
/// device is idle.
#[doc(alias = "CUarray", alias = "cuArrayDestroy")]
pub struct Array<T> {
    raw: Handle<sys::CUarray>,
    pub(super) texels: Texels<T>,
}

/// Arrays that each halve the one before, for a texture to blend. Streams are ordered by the whole.
/// It is dropped as an [`Array`] is.
#[doc(alias = "CUmipmappedArray", alias = "cuMipmappedArrayDestroy")]
pub struct Mipmap<T> {
    raw: Handle<sys::CUmipmappedArray>,
    levels: u32,
    pub(super) texels: Texels<T>,
}

#[derive(Clone)]
pub(super) struct Texels<T> {
    pub(super) device: Device,
    allocation: Allocation,
    shape: ArrayShape,
    pub(super) suits_surfaces: bool,
    pub(super) objects: Objects,
    element: PhantomData<T>,
}

struct Created<H> {
    device: Device,
    raw: Handle<*mut H>,
    destroy: unsafe fn(*mut H) -> Result<()>,
    objects: Objects,
    /// The size of its largest level.
    bytes: usize,
}

impl<H: 'static> Owner for Created<H> {
    fn release(&mut self, pending: Pending) {
        let (objects, destroy, raw) = (self.objects.clone(), self.destroy, self.raw);
        // SAFETY: it is ours, and its last use has finished by then.
        reclaim::free_after(
            &self.device,
            pending,
            FreedBytes::new(Some(&self.device), self.bytes),
            move || unsafe {
                objects.destroy();
                destroy(raw.get())
            },
        );
    }
}

impl<T: Texel> Texels<T> {
    fn new<H: 'static>(
        device: &Device,
        shape: ArrayShape,
        create: impl Fn(&mut *mut H, &sys::CUDA_ARRAY3D_DESCRIPTOR) -> Result<()>,
        destroy: unsafe fn(*mut H) -> Result<()>,
    ) -> Result<(Handle<*mut H>, Self)> {
        reclaim::before_allocating();
        let mut raw = ptr::null_mut();
        let created = device.enter(|| {
            let mut description = shape.describe::<T>()?;
            require_textures(device)?;
            // Surfaces have lower limits than textures.
            for flag in [sys::CUDA_ARRAY3D_SURFACE_LDST, 0] {
                description.Flags = description.Flags & !sys::CUDA_ARRAY3D_SURFACE_LDST | flag;
                if is_recognised(create(&mut raw, &description))? {
                    return Ok(flag != 0);
                }
            }
            Err(invalid(format!("that is beyond the limits of {device:?}")))
        });
        let doing = || format!("making an array of {shape:?} `{}`", type_name::<T>());
        let suits_surfaces = created.map_err(|error| error.context(doing()))?;
        let (device, raw, objects) = (device.clone(), Handle::new(raw), Objects::default());
        let bytes = shape.extent().iter().product::<usize>() * size_of::<T>();
        let owner =
            Created { device: device.clone(), raw, destroy, objects: objects.clone(), bytes };
        let allocation = Allocation::new(Some(device.clone()), Pending::default(), owner);
        Ok((raw, Self { device, allocation, shape, suits_surfaces, objects, element: PhantomData }))
    }

    pub(super) fn used(&self, access: Access) -> Use<'_> {
        Use { memory: self.allocation.borrow(), access }
    }
}

impl<T: Texel> Array<T> {
    /// Allocates an array whose values are arbitrary.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a shape that is empty or beyond
    /// the device's limits, and [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no textures.
    #[doc(alias = "cuArray3DCreate")]
    pub fn uninit(device: &Device, shape: impl Into<ArrayShape>) -> Result<Self> {
        // SAFETY: the pointers are valid.
        let create = |raw: &mut _, shape: &_| unsafe { sys::cuArray3DCreate_v2(raw, shape) };
        let (raw, texels) = Texels::new(device, shape.into(), create, sys::cuArrayDestroy)?;
        Ok(Self { raw, texels })
    }

    /// Its dimensions.
    pub fn shape(&self) -> ArrayShape {
        self.texels.shape
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.texels.device
    }

    /// The driver's handle. Work that goes through it is not tracked.
    pub fn as_raw(&self) -> sys::CUarray {
        self.raw.get()
    }

    /// Queues a copy of `source`, in which x runs fastest, into all of the array. It blocks and can
    /// be captured as [`DeviceSlice::copy_from`].
    ///
    /// # Errors
    ///
    /// As that, and [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for another device's
    /// stream.
    pub fn copy_from(&mut self, stream: &Stream, source: &DeviceSlice<T>) -> Result<()> {
        check_lengths::<T>(source.len(), self.len())?;
        self.copy_region_from(stream, source, Region::new(self.shape().extent()))
    }

    /// As [`copy_from`](Self::copy_from), the other way.
    ///
    /// # Errors
    ///
    /// As `copy_from`.
    pub fn copy_to(&self, stream: &Stream, target: &mut DeviceSlice<T>) -> Result<()> {
        check_lengths::<T>(self.len(), target.len())?;
        self.copy_region_to(stream, target, Region::new(self.shape().extent()))
    }

    /// As [`DeviceSlice::copy_region`], into a box of the array. The box must lie within both the
    /// array and the shape that `region` gives it.
    ///
    /// # Errors
    ///
    /// As that, and [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for another device's
    /// stream.
    pub fn copy_region_from<const N: usize>(
        &mut self,
        stream: &Stream,
        source: &DeviceSlice<T>,
        region: Region<N>,
    ) -> Result<()> {
        copy_box::<T, N>(
            stream,
            source.side(Access::Read),
            self.side(stream, Access::Write)?,
            region,
        )
    }

    /// As [`copy_region_from`](Self::copy_region_from), the other way.
    ///
    /// # Errors
    ///
    /// As `copy_region_from`.
    pub fn copy_region_to<const N: usize>(
        &self,
        stream: &Stream,
        target: &mut DeviceSlice<T>,
        region: Region<N>,
    ) -> Result<()> {
        copy_box::<T, N>(
            stream,
            self.side(stream, Access::Read)?,
            target.side(Access::Write),
            region,
        )
    }

    /// As [`copy_from`](Self::copy_from), from a plain slice. Blocks until the copy has finished.
    ///
    /// # Errors
    ///
    /// As `copy_from`, and [`Capture`](crate::ErrorKind::Capture) during a capture.
    pub fn copy_from_slice(&mut self, stream: &Stream, values: &[T]) -> Result<()> {
        scope(|scope| self.copy_from(stream, &scope.lend(values)))
    }

    /// All of its elements, x fastest. Blocks until the copy has finished.
    ///
    /// # Errors
    ///
    /// As [`copy_from_slice`](Self::copy_from_slice), and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        let mut values = with_room_for(self.len())?;
        values.resize(self.len(), T::zeroed());
        scope(|scope| self.copy_to(stream, &mut scope.lend_mut(&mut values)))?;
        Ok(values)
    }

    fn len(&self) -> usize {
        self.shape().extent().into_iter().product()
    }

    fn side(&self, stream: &Stream, access: Access) -> Result<Side<'_>> {
        ensure(stream.device() == self.device(), || format!("{self:?} is not for {stream:?}"))?;
        let storage = Storage::Array(self.as_raw(), self.shape().extent());
        Ok(Side { used: self.texels.used(access), storage })
    }
}

impl<T: Texel> Mipmap<T> {
    /// Allocates `levels` arrays whose values are arbitrary. The first has `shape`.
    ///
    /// # Errors
    ///
    /// As [`Array::uninit`], and unless there are 1 to [`max_levels`](ArrayShape::max_levels).
    #[doc(alias = "cuMipmappedArrayCreate")]
    pub fn uninit(device: &Device, shape: impl Into<ArrayShape>, levels: u32) -> Result<Self> {
        let shape = shape.into();
        let most = shape.max_levels();
        ensure((1..=most).contains(&levels), || {
            format!("a mipmap of {shape:?} has 1 to {most} levels, not {levels}")
        })?;
        // SAFETY: the pointers are valid.
        let create = |raw: &mut _, of: &_| unsafe { sys::cuMipmappedArrayCreate(raw, of, levels) };
        let (raw, texels) = Texels::new(device, shape, create, sys::cuMipmappedArrayDestroy)?;
        Ok(Self { raw, levels, texels })
    }

    /// How many levels it has.
    pub fn levels(&self) -> u32 {
        self.levels
    }

    /// A handle to one level, counted from 0, which keeps the mipmap alive.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no such level.
    #[doc(alias = "cuMipmappedArrayGetLevel")]
    pub fn level(&mut self, level: u32) -> Result<Array<T>> {
        ensure(level < self.levels, || format!("{self:?} has no level {level}"))?;
        let mut raw = ptr::null_mut();
        // SAFETY: the mipmap is live, and the pointer is valid for a write.
        let get = || unsafe { sys::cuMipmappedArrayGetLevel(&mut raw, self.as_raw(), level) };
        self.texels.device.enter(get)?;
        let texels = Texels { shape: self.texels.shape.at_level(level), ..self.texels.clone() };
        Ok(Array { raw: Handle::new(raw), texels })
    }

    /// The driver's handle. Work that goes through it is not tracked.
    pub fn as_raw(&self) -> sys::CUmipmappedArray {
        self.raw.get()
    }
}

/// Fails unless `device` has texture units.
pub(super) fn require_textures(device: &Device) -> Result<()> {
    device.require(Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH, "textures").map(drop)
}

impl<T> fmt::Debug for Texels<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} `{}` on {:?}", self.shape, type_name::<T>(), self.device)
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of {:?}", self.texels)
    }
}

impl<T> fmt::Debug for Mipmap<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a mipmap of {} levels from {:?}", self.levels, self.texels)
    }
}
