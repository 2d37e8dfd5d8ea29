//! Serves eight requests at once from one thread, each awaiting its own download.

use cuda_core::{Buffer, Device, PinnedBuffer, Result, Transfer};

async fn serve(device: Device, request: u32) -> Result<u32> {
    let stream = device.new_stream()?;
    let mut values = Buffer::uninit(&stream, 1000)?;
    values.fill(&stream, request)?;

    let host = PinnedBuffer::zeros(&device, 1000)?;
    let host = Transfer::download(&stream, &values, host)?.finished().await?;
    let sum = host.read()?.iter().sum();
    Ok(sum)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, runtime) =
        (Device::open(0)?, tokio::runtime::Builder::new_current_thread().build()?);
    let tasks = Vec::from_iter((0..8).map(|request| runtime.spawn(serve(device.clone(), request))));
    for (request, task) in (0..).zip(tasks) {
        let sum = runtime.block_on(task)??;
        println!("request {request} gave {sum}");
        assert_eq!(sum, 1000 * request);
    }
    Ok(())
}
