//! Tests of arrays, their copies, and the creation of textures and surfaces.

use std::ptr::{null, null_mut};

use crate::images::*;
use crate::on_either_driver;
use crate::raw::*;

#[test]
fn invalid_shapes_and_resources_are_rejected() {
    on_either_driver(&[], || {
        let create =
            |extent, flags| code!(cuArray3DCreate_v2(&mut null_mut(), &shape(extent, flags)));
        for (extent, flags) in [
            ([0, 0, 0], 0),
            ([4, 0, 2], 0),
            ([4, 4, 0], CUDA_ARRAY3D_LAYERED),
            ([4, 3, 6], CUDA_ARRAY3D_CUBEMAP),
            ([4, 4, 12], CUDA_ARRAY3D_CUBEMAP),
            ([4, 0, 2049], CUDA_ARRAY3D_LAYERED),
            ([131_073, 0, 0], 0),
            ([32_769, 0, 0], CUDA_ARRAY3D_SURFACE_LDST),
        ] {
            assert_eq!(create(extent, flags), "INVALID_VALUE", "{extent:?} with the flags {flags}");
        }
        let array = output_of!(cuArray3DCreate_v2(&shape([131_072, 0, 0], 0)));
        let x = allocate(1024);
        let sampling = Default::default();
        assert_codes!(
            cuTexObjectCreate(&mut 0, &linear_resource(x + 4, 16), &sampling, null())
                => INVALID_VALUE,
            cuTexObjectDestroy(texture(&linear_resource(x + 512, 16))) => SUCCESS,
            cuTexObjectDestroy(texture(&array_resource(array))) => SUCCESS,
            cuArrayDestroy(array) => SUCCESS,
        );
    });
}

#[test]
fn the_levels_of_a_mipmap_halve_down_to_one_texel() {
    on_either_driver(&[], || {
        let mipmap =
            output_of!(cuMipmappedArrayCreate(&shape([10, 3, 2], CUDA_ARRAY3D_LAYERED), 9));
        let extents = [0, 1, 2, 3].map(|number| {
            let level = output_of!(cuMipmappedArrayGetLevel(mipmap, number));
            let shape: CUDA_ARRAY3D_DESCRIPTOR = output_of!(cuArray3DGetDescriptor_v2(level));
            [shape.Width, shape.Height, shape.Depth]
        });
        assert_eq!(extents, [[10, 3, 2], [5, 1, 2], [2, 1, 2], [1, 1, 2]]);
        assert_codes!(
            cuMipmappedArrayGetLevel(&mut null_mut(), mipmap, 4) => INVALID_VALUE,
            cuMipmappedArrayDestroy(mipmap) => SUCCESS,
        );
    });
}

#[test]
fn rows_go_through_an_array_and_pitched_memory() {
    on_either_driver(&[], || {
        let shape = CUDA_ARRAY_DESCRIPTOR { Width: 3, Height: 2, Format: FLOAT, NumChannels: 1 };
        let array = output_of!(cuArrayCreate_v2(&shape));
        let mut pitch = 0;
        let pitched = output_of!(cuMemAllocPitch_v2(&mut pitch, 8, 2, 4));
        let values = [1u32, 2, 3, 4, 5, 6];
        let upload = CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
            srcHost: values.as_ptr().cast(),
            srcPitch: 12,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
            dstArray: array,
            WidthInBytes: 12,
            Height: 2,
            ..Default::default()
        };
        let last_columns = CUDA_MEMCPY2D {
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
            srcArray: array,
            srcXInBytes: 4,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: pitched,
            dstPitch: pitch,
            WidthInBytes: 8,
            Height: 2,
            ..Default::default()
        };
        let mut first_row = [0u32; 3];
        assert_codes!(
            cuMemsetD8_v2(pitched, 0, 2 * pitch) => SUCCESS,
            cuMemcpy2D_v2(&upload) => SUCCESS,
            cuMemcpy2D_v2(&CUDA_MEMCPY2D { dstY: 1, ..upload }) => INVALID_VALUE,
            cuMemcpy2D_v2(&CUDA_MEMCPY2D { dstXInBytes: 4, ..upload }) => INVALID_VALUE,
            cuMemcpyHtoA_v2(array, 8, values.as_ptr().cast(), 4) => SUCCESS,
            cuMemcpy2DAsync_v2(&last_columns, null_mut()) => SUCCESS,
            cuMemcpyAtoH_v2(first_row.as_mut_ptr().cast(), array, 0, 12) => SUCCESS,
        );
        let rows = [0, 512].map(|offset| read(null_mut(), pitched + offset));
        assert_eq!((pitch, first_row, rows), (512, [1, 2, 1], [[2, 1, 0, 0], [5, 6, 0, 0]]));
    });
}
