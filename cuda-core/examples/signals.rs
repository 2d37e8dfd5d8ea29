//! Queues work ahead of time, and lets the host start each round by changing a number.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc;

use cuda_core::{Buffer, Device, Signal, Until};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let (allowed, finished) = (Signal::new(&device)?, Signal::new(&device)?);
    let (mut values, (report, reports)) = (Buffer::<u64>::zeros(&stream, 4)?, mpsc::channel());

    for round in 1..=3 {
        stream.wait_value(&allowed, Until::AtLeast(round))?;
        values.fill(&stream, round)?;
        stream.write_value(&finished, round)?;
        let report = report.clone();
        stream.host_callback(move || _ = report.send(round))?;
    }

    let [allowed, finished] =
        [&allowed, &finished].map(|signal| signal.on_host().expect("it is pinned"));
    for round in 1..=3 {
        allowed.store(round, Release);
        assert_eq!((reports.recv()?, finished.load(Acquire)), (round, round));
        println!("round {round} is done, and the next is waiting");
    }
    assert_eq!(values.to_vec(&stream)?, [3; 4]);
    Ok(())
}
