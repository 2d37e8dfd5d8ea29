//! A program for `kernels.cu`, which compiles only if the generated types are right.

use gpu::{
    Buffer, Device, Dynamic, F8E4M3, F8E5M2, Grid, Kernel, Launch, OwnedSlice, Result, TensorMap,
    Texture, bf16, f16,
};

gpu::include_kernels!(pub mod types);
gpu::include_kernels!(mod empty);

use types::{Brush, Packed, Tile, Unnamed};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Camera(f32);
gpu::impl_value!(Camera { 0 = "zoom" });

fn main() -> Result<()> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    assert!(empty::Kernels::load(&device)?.module.kernel_names()?.is_empty());
    assert_eq!(
        format!("{:?}", types::images()?),
        "ImageSet(machine code for sm_80, machine code for sm_90a, PTX for sm_80)"
    );

    let kernels = types::Kernels::load(&device)?;
    let _: &Kernel<(bool, u8, i8, u16, i64, u64, f64, i32, u8, [u8; 4], [u32; 3])> = &kernels.scalars;
    let _: &Kernel<(f16, bf16, *mut [f16; 2], *const [bf16; 2], F8E4M3, *const [F8E5M2; 4])> =
        &kernels.halves;
    let _: &Kernel<(*const u8, *mut u8, *mut u8, *const u64, *mut i32, *const [f32; 4], *const u8)> =
        &kernels.pointers;
    let _: &Kernel<(Unnamed, *const Unnamed, Packed)> = &kernels.structs;
    let _: &Kernel<(Texture, *mut f32, Camera, TensorMap)> = &kernels.bindings;
    let _: &Kernel<(*const [[f32; 37]; 4],)> = &kernels.ops_sum_float_4;
    let _: &Kernel<Dynamic> = &kernels.many;
    let _: [&Kernel<()>; 2] = [&kernels.move_, &kernels.module_];
    let _: &Kernel<(i32,)> = &kernels.twice;
    let table: OwnedSlice<[f32; 4]> = kernels.ops_table()?;
    let packed: OwnedSlice<Packed> = kernels.load_()?;
    assert_eq!((table.len(), packed.len(), Unnamed::default().bytes.len()), (6, 1, 16));
    Buffer::<[[f32; 37]; 4]>::zeros(&stream, 1)?;

    let mut pixels = Buffer::<f32>::zeros(&stream, 5)?;
    let tile = Tile { cells: [0, 0, 30], tag: 3, ..Tile::default() };
    let brush = Brush::new(1, [0.0, 0.0, 0.0, 2.0], tile, 1, pixels.address());
    let packed = Buffer::from_slice(&stream, &[Packed::new(1, 2), Packed::new(3, 70_000)])?;
    assert_eq!({ Packed::new(1, 2).big }, 2);
    let launch = Launch::new(Grid::new([1], [1])).writes(&mut pixels);
    // SAFETY: the kernel reads two structs and writes five pixels, which the launch declares.
    unsafe { kernels.paint.launch(&stream, launch, (brush, &packed)) }?;
    assert_eq!(pixels.to_vec(&stream)?, [1.0, 2.0, 33.0, 1.0, 70_000.0]);
    println!("painted");
    Ok(())
}
