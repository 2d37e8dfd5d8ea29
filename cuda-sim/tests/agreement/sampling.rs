//! Tests of how fetches round coordinates, weights and blends. The expected values are an H200's.

use std::ptr::null;

use half::f16;

use crate::images::*;
use crate::on_either_driver;
use crate::raw::*;

const CLAMP: CUaddress_mode = CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP;
const BORDER: CUaddress_mode = CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER;
const BYTE: CUarray_format = CUarray_format::CU_AD_FORMAT_UNSIGNED_INT8;
const HALF: CUarray_format = CUarray_format::CU_AD_FORMAT_HALF;

fn nearest(mode: CUaddress_mode) -> CUDA_TEXTURE_DESC {
    CUDA_TEXTURE_DESC { addressMode: [mode; 3], ..Default::default() }
}

fn linear(mode: CUaddress_mode) -> CUDA_TEXTURE_DESC {
    CUDA_TEXTURE_DESC { filterMode: CUfilter_mode::CU_TR_FILTER_MODE_LINEAR, ..nearest(mode) }
}

/// Makes a texture of an array that has these `texels`, and fetches from it at `point`. An axis
/// that is 0 in `extent` is absent.
fn fetch<T>(
    format: CUarray_format,
    extent: [usize; 3],
    texels: &[T],
    sampling: CUDA_TEXTURE_DESC,
    point: [f32; 3],
) -> f32 {
    let shape = CUDA_ARRAY3D_DESCRIPTOR { Format: format, ..shape(extent, 0) };
    let array = output_of!(cuArray3DCreate_v2(&shape));
    ok!(cuMemcpy3D_v2(&CUDA_MEMCPY3D {
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
        srcHost: texels.as_ptr().cast(),
        srcPitch: extent[0] * size_of::<T>(),
        srcHeight: extent[1].max(1),
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_ARRAY,
        dstArray: array,
        WidthInBytes: extent[0] * size_of::<T>(),
        Height: extent[1].max(1),
        Depth: extent[2].max(1),
        ..Default::default()
    }));
    let texture = output_of!(cuTexObjectCreate(&array_resource(array), &sampling, null()));

    let call = match extent {
        [_, 0, _] => "tex1D<float>(texture, f[0])",
        [_, _, 0] => "tex2D<float>(texture, f[0], f[1])",
        _ => "tex3D<float>(texture, f[0], f[1], f[2])",
    };
    let body = format!(
        "float* f = (float*)p; auto texture = *(cudaTextureObject_t*)(p + 4); f[0] = {call};"
    );
    let p = allocate(24);
    ok!(
        cuMemcpyHtoD_v2(p, point.as_ptr().cast(), 12),
        cuMemcpyHtoD_v2(p + 16, (&raw const texture).cast(), 8)
    );
    Kernel::new(&body).launch(CU_STREAM_LEGACY, 1, p);
    f32::from_bits(read(CU_STREAM_LEGACY, p)[0])
}

fn fetch_1d<T>(format: CUarray_format, texels: &[T], sampling: CUDA_TEXTURE_DESC, x: f32) -> f32 {
    fetch(format, [texels.len(), 0, 0], texels, sampling, [x, 0.0, 0.0])
}

/// Returns the coordinate at which the second texel has this many 256ths of the weight.
fn with_weight(weight: u8) -> f32 {
    0.5 + f32::from(weight) / 256.0
}

#[test]
fn each_corners_weight_is_a_whole_number_of_256ths() {
    on_either_driver(&[], || {
        let point = [215, 67, 28].map(with_weight);
        for (depth, weights) in
            [(0, &[30, 159, 11, 56][..]), (2, &[27, 141, 10, 50, 3, 18, 1, 6][..])]
        {
            for (corner, &weight) in weights.iter().enumerate() {
                let mut texels = [0f32; 8];
                texels[corner] = 256.0;
                let found = fetch(FLOAT, [2, 2, depth], &texels, linear(CLAMP), point);
                assert_eq!(found, weight as f32, "corner {corner} of {}", weights.len());
            }
        }
    });
}

#[test]
fn a_blend_is_rounded_as_its_format_is() {
    on_either_driver(&[], || {
        let sampling = linear(CLAMP);
        let shorts = CUarray_format::CU_AD_FORMAT_SIGNED_INT16;
        let blends = [
            fetch_1d(FLOAT, &[20.277578f32, -0.1621972], sampling, with_weight(247)),
            fetch_1d(FLOAT, &[0.010729994f32, 378.0997], sampling, with_weight(15)),
            fetch_1d(HALF, &[47.38, 0.4832].map(f16::from_f32), sampling, with_weight(51)),
            fetch_1d(BYTE, &[52u8, 244], sampling, with_weight(235)),
            fetch_1d(shorts, &[-1696i16, -15071], sampling, with_weight(68)),
        ];
        assert_eq!(blends, [0.55638874, 22.16438, 38.03125, 0.8950942, -0.16019166]);
    });
}

#[test]
fn a_normalized_coordinate_loses_its_last_digits() {
    on_either_driver(&[], || {
        let sampling =
            CUDA_TEXTURE_DESC { flags: CU_TRSF_NORMALIZED_COORDINATES, ..nearest(CLAMP) };
        // Both floats are a little more than the fraction.
        let found = [1.0 / 3.0, 2.0 / 3.0].map(|x| fetch_1d(FLOAT, &[1f32, 2.0, 3.0], sampling, x));
        assert_eq!(found, [1.0, 2.0]);

        // A larger texture keeps more digits.
        let sampling = CUDA_TEXTURE_DESC { flags: sampling.flags, ..linear(CLAMP) };
        for (width, x, in_256ths) in
            [(5_000, 0.30831093, 1293), (9_001, 0.32492012, 11291), (131_071, 0.032236714, 204)]
        {
            let ramp = Vec::from_iter((0..width).map(|index| (index % 64) as f32));
            assert_eq!(fetch_1d(FLOAT, &ramp, sampling, x), in_256ths as f32 / 256.0, "{width}");
        }
    });
}

#[test]
fn the_border_has_the_texels_format_and_lies_above_a_1d_texture_too() {
    on_either_driver(&[], || {
        let sampling = CUDA_TEXTURE_DESC { borderColor: [0.3; 4], ..nearest(BORDER) };
        assert_eq!(fetch_1d(BYTE, &[0u8], sampling, -4.0), 76.0 / 255.0);
        assert_eq!(fetch_1d(HALF, &[f16::ZERO], sampling, -4.0), 307.0 / 1024.0);
        let sampling = CUDA_TEXTURE_DESC { borderColor: [-5.0; 4], ..linear(BORDER) };
        assert_eq!(fetch_1d(FLOAT, &[1f32, 2.0, 3.0], sampling, 1.0), -1.75);
    });
}
