//! Gives a quarter of the SMs to one stream and the rest to another, and shows where each ran.

use std::collections::BTreeSet;

use cuda_core::{Buffer, Device, Grid, Program};

const SOURCE: &str = r#"
__global__ void where(unsigned* sms) {
    __nanosleep(20000);
    asm("mov.u32 %0, %%smid;" : "=r"(sms[blockIdx.x]));
}"#;

fn main() -> Result<(), cuda_core::Error> {
    let device = Device::open(0)?;
    let module = cuda_core::build(&device, &Program::new(SOURCE).kernel("where"))?;
    let kernel = module.kernel::<(*mut u32,)>("where")?;

    let mut seen = Vec::new();
    for partition in device.partition(&[device.properties().sm_count / 4])? {
        let stream = partition.new_stream()?;
        let mut sms = Buffer::uninit(&stream, 1024)?;
        // SAFETY: there is a value for each block.
        unsafe { kernel.launch(&stream, Grid::new([1024], [1]), (&mut sms,)) }?;
        let sms = BTreeSet::from_iter(sms.to_vec(&stream)?);
        println!("{partition:?}: {sms:?}");
        seen.push(sms);
    }
    assert!(seen[0].is_disjoint(&seen[1]));
    Ok(())
}
