//! The calls that create and destroy texture objects and surface objects.

use bytemuck::Zeroable;
use cuda_sys::driver::{
    CU_TRSF_NORMALIZED_COORDINATES, CU_TRSF_SEAMLESS_CUBEMAP, CUDA_RESOURCE_DESC,
    CUDA_RESOURCE_VIEW_DESC, CUDA_TEXTURE_DESC, CUaddress_mode as Mode,
    CUdevice_attribute as Attribute, CUfilter_mode, CUresourcetype as Type,
};

use super::arguments::{check_flags, input, output};
use super::arrays::dense_image;
use super::devices::limit;
use super::entry::exports;
use super::memory::{allocation_at, unmap};
use crate::memory::{Backing, Contents, DeviceSet, Location, MemoryKind};
use crate::ptx::{Descriptor, Image, Sampler};
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::World;

/// The bits of every `CU_TRSF_*` flag.
const FLAGS: u64 = 0x73;

exports!(
    fn cuTexObjectCreate(
        world: _,
        texture: *mut u64,
        resource: *const CUDA_RESOURCE_DESC,
        sampling: *const CUDA_TEXTURE_DESC,
        view: *const CUDA_RESOURCE_VIEW_DESC,
    ) {
        if !view.is_null() {
            return Err(Failure::not_modelled("a view of a texture's resource"));
        }
        let resource = input(resource)?;
        let image = image_of(world, resource)?;
        let sampler = sampler_for(resource.resType, input(sampling)?)?;
        let descriptor = Descriptor { image, sampler, kind: Descriptor::TEXTURE };
        output(texture)?.set(store(world, &descriptor, MemoryKind::Texture)?)
    }

    fn cuTexObjectDestroy(world: _, texture: u64) {
        destroy(world, texture, "cuTexObjectDestroy", |kind| matches!(kind, MemoryKind::Texture))
    }

    fn cuSurfObjectCreate(world: _, surface: *mut u64, resource: *const CUDA_RESOURCE_DESC) {
        let resource = input(resource)?;
        ensure(resource.resType == Type::CU_RESOURCE_TYPE_ARRAY)?;
        let array = *world.arrays.get(resource.res.array.hArray.addr())?;
        let sampler = Sampler::zeroed();
        let descriptor = Descriptor { image: array.image, sampler, kind: Descriptor::SURFACE };
        output(surface)?.set(store(world, &descriptor, MemoryKind::Surface)?)
    }

    fn cuSurfObjectDestroy(world: _, surface: u64) {
        destroy(world, surface, "cuSurfObjectDestroy", |kind| matches!(kind, MemoryKind::Surface))
    }
);

/// Validates the resource of a texture.
///
/// # Safety
///
/// The union in `resource` must hold the member that its type names.
unsafe fn image_of(world: &mut World, resource: &CUDA_RESOURCE_DESC) -> Status<Image> {
    // SAFETY: each arm reads only the member that the type names.
    unsafe {
        match resource.resType {
            Type::CU_RESOURCE_TYPE_ARRAY => {
                Ok(world.arrays.get(resource.res.array.hArray.addr())?.image)
            }
            Type::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => {
                Ok(world.mipmaps.get(resource.res.mipmap.hMipmappedArray.addr())?.whole.image)
            }
            Type::CU_RESOURCE_TYPE_LINEAR => {
                let linear = resource.res.linear;
                let texel = dense_image(linear.format, linear.numChannels, [1; 3], 0)?;
                let width = linear.sizeInBytes / texel.texel_bytes() as usize;
                let max = Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH;
                ensure(width <= limit(world, max))?;
                let image = Image { extent: [width as u32, 1, 1], ..texel };
                place(world, image, linear.devPtr)
            }
            Type::CU_RESOURCE_TYPE_PITCH2D => {
                let rows = resource.res.pitch2D;
                let extent = [rows.width, rows.height, 1];
                let image = dense_image(rows.format, rows.numChannels, extent, 2)?;
                let image = with_pitch(world, image, rows.pitchInBytes)?;
                place(world, image, rows.devPtr)
            }
            _ => Err(INVALID_VALUE.into()),
        }
    }
}

/// Spreads the rows of a dense `image` out to `pitch`. Fails if that is beyond the device's limits.
fn with_pitch(world: &World, image: Image, pitch: usize) -> Status<Image> {
    let [width, height, _] = image.extent.map(|len| len as usize);
    for (len, max) in [
        (width, Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH),
        (height, Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT),
        (pitch, Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH),
    ] {
        ensure(len <= limit(world, max))?;
    }
    let alignment = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT);
    ensure(pitch.is_multiple_of(alignment))?;
    Ok(Image { pitch: pitch as u64, ..image })
}

/// Puts an `image` at an `address` in linear memory.
fn place(world: &mut World, image: Image, address: u64) -> Status<Image> {
    let alignment = limit(world, Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
    ensure(address.is_multiple_of(alignment as u64) && world.space.find(address).is_some())?;
    Ok(Image { address, ..image })
}

/// Validates `sampling`, and replaces the options that do not apply to this type of `resource`.
fn sampler_for(resource: Type, sampling: &CUDA_TEXTURE_DESC) -> Status<Sampler> {
    check_flags(sampling.flags, FLAGS, FLAGS & !u64::from(CU_TRSF_SEAMLESS_CUBEMAP))?;
    let mut flags = sampling.flags;
    match resource {
        Type::CU_RESOURCE_TYPE_LINEAR => {
            let address_modes = [Mode::CU_TR_ADDRESS_MODE_BORDER.0; 3];
            flags &= !CU_TRSF_NORMALIZED_COORDINATES;
            return Ok(Sampler { address_modes, flags, ..Sampler::zeroed() });
        }
        Type::CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => flags |= CU_TRSF_NORMALIZED_COORDINATES,
        _ => {}
    }
    ensure(sampling.filterMode.0 <= CUfilter_mode::CU_TR_FILTER_MODE_LINEAR.0)?;
    ensure(sampling.addressMode.iter().all(|mode| mode.0 <= Mode::CU_TR_ADDRESS_MODE_BORDER.0))?;
    Ok(Sampler {
        address_modes: sampling.addressMode.map(|mode| mode.0),
        filter: sampling.filterMode.0,
        flags,
        level_filter: sampling.mipmapFilterMode.0,
        level_bias: sampling.mipmapLevelBias,
        level_range: [sampling.minMipmapLevelClamp, sampling.maxMipmapLevelClamp],
        border: sampling.borderColor,
    })
}

/// Puts `descriptor` into the memory of the current context, and returns its address.
fn store(world: &mut World, descriptor: &Descriptor, kind: MemoryKind) -> Status<u64> {
    let context = world.current_context()?;
    let device = world.contexts[context].device;
    let bytes = bytemuck::bytes_of(descriptor);
    let location = Location::Device(device);
    let backing = Backing::for_device(location, bytes.len(), Contents::Preserved, None)?;
    backing.initialise(bytes);
    world.space.add(backing, kind, Some(context), DeviceSet::only(device))
}

/// Destroys an object without waiting for the kernels that use it. `call` names the call for
/// reports, and `accepts` says which kind of object it destroys.
fn destroy(
    world: &mut World,
    handle: u64,
    call: &'static str,
    accepts: fn(&MemoryKind) -> bool,
) -> Status {
    world.current_context()?;
    if handle != 0 {
        ensure(accepts(&allocation_at(world, handle)?.kind))?;
        unmap(world, handle, call);
    }
    Ok(())
}
