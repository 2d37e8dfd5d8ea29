//! Queues work ahead of time, and lets the host start each round by changing a signal.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc;

use cuda_core::{Buffer, Device, Signal, Until};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    let mut values = Buffer::<u64>::zeros(&stream, 4)?;
    // The host sets this to the last round that may run.
    let allowed = Signal::new(&device)?;
    // The stream sets this to the last round that has finished.
    let finished = Signal::new(&device)?;
    let (sender, receiver) = mpsc::channel();

    for round in 1..=3 {
        stream.wait_value(&allowed, Until::AtLeast(round))?;
        values.fill(&stream, round)?;
        stream.write_value(&finished, round)?;
        let sender = sender.clone();
        stream.host_callback(move || _ = sender.send(round))?;
    }

    let allowed = allowed.on_host().expect("`Signal::new` uses pinned memory");
    let finished = finished.on_host().expect("`Signal::new` uses pinned memory");
    for round in 1..=3 {
        allowed.store(round, Release);
        assert_eq!(receiver.recv()?, round);
        assert_eq!(finished.load(Acquire), round);
        println!("round {round} is done, and the next is waiting");
    }
    assert_eq!(values.to_vec(&stream)?, [3; 4]);
    Ok(())
}
