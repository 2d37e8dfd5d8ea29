//! Serves eight requests at once from one thread, with one task for each that awaits its download.

use cuda_core::{Buffer, Device, PinnedBuffer, Result, Transfer};

/// Fills a buffer with the number `request`, downloads the buffer, and returns its sum.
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
    let device = Device::open(0)?;
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let tasks: Vec<_> =
        (0..8).map(|request| runtime.spawn(serve(device.clone(), request))).collect();
    for (request, task) in (0..).zip(tasks) {
        let sum = runtime.block_on(task)??;
        println!("request {request} gave {sum}");
        assert_eq!(sum, 1000 * request);
    }
    Ok(())
}
