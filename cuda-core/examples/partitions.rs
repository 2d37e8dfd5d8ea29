//! Gives a quarter of the SMs to one stream and the rest to another, and shows which SMs ran each
//! stream's blocks.

use std::collections::BTreeSet;

use cuda_core::{Buffer, Device, Grid, Program};

const SOURCE: &str = r#"
// Each block stores the number of its SM. It sleeps first, so that the blocks spread over all SMs.
__global__ void where(unsigned* sms) {
    __nanosleep(20000);
    asm("mov.u32 %0, %%smid;" : "=r"(sms[blockIdx.x]));
}"#;

fn main() -> Result<(), cuda_core::Error> {
    let device = Device::open(0)?;
    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("where"))?;
    let kernel = module.kernel::<(*mut u32,)>("where")?;

    let mut used_sms = Vec::new();
    for partition in device.partition(&[device.properties().sm_count / 4])? {
        let stream = partition.new_stream()?;
        let mut sms = Buffer::uninit(&stream, 1024)?;
        // SAFETY: each block writes one element of `sms`, which has one for every block.
        unsafe { kernel.launch(&stream, Grid::new([1024], [1]), (&mut sms,)) }?;
        let sms = BTreeSet::from_iter(sms.to_vec(&stream)?);
        println!("{partition:?}: {sms:?}");
        used_sms.push(sms);
    }
    assert!(used_sms[0].is_disjoint(&used_sms[1]));
    Ok(())
}
