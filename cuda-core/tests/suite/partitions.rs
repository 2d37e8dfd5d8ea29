//! Partitions, whose streams run on a subset of the device's SMs.

use std::collections::BTreeSet;

use cuda_core::{
    Buffer, Conditional, DeviceSlice, ErrorKind, Grid, Kernel, Launch, Partition, Result, Steps,
    Stream,
};

use crate::errors::assert_fails;
use crate::fixture::*;

const BLOCKS: u32 = 1024;

const PROBE_SOURCE: &str = r#"
__global__ void where(unsigned* sms) {
    __nanosleep(20000);
    asm("mov.u32 %0, %%smid;" : "=r"(sms[blockIdx.x]));
}"#;

/// A kernel in which each block writes the number of the SM that it runs on.
struct Probe(Kernel<(*mut u32,)>);

impl Probe {
    fn new() -> Self {
        Self(compiled(PROBE_SOURCE, "where"))
    }

    fn launch(&self, stream: &Stream, sms: &mut DeviceSlice<u32>) -> Result<()> {
        // SAFETY: there is a value for each block.
        unsafe { self.0.launch(stream, Grid::new([sms.len() as u32], [1]), (sms,)) }
    }
}

/// Passes `work` a buffer to launch the probe on, and returns the SM numbers written to it.
fn sms_used(stream: &Stream, work: impl FnOnce(&mut Buffer<u32>) -> Result<()>) -> BTreeSet<u32> {
    let mut sms = Buffer::uninit(stream, BLOCKS as usize).unwrap();
    sms.fill(stream, u32::MAX).unwrap();
    work(&mut sms).unwrap();
    sms.to_vec(stream).unwrap().into_iter().collect()
}

/// Splits the device into an eighth, a quarter and the rest.
fn three_partitions() -> [Partition; 3] {
    let sm_count = device().properties().sm_count;
    device().partition(&[sm_count / 8, sm_count / 4]).unwrap().try_into().unwrap()
}

#[test]
fn partitions_are_disjoint_and_cover_the_device() {
    let partitions = three_partitions();
    let probe = Probe::new();
    let sm_count = device().properties().sm_count;
    assert!(partitions[0].sm_count() >= sm_count / 8 && partitions[1].sm_count() >= sm_count / 4);
    assert_eq!(partitions, three_partitions());

    let mut taken = BTreeSet::new();
    let [whole] = streams();
    for partition in &partitions {
        let stream = partition.new_stream_with_priority(-1).unwrap();
        assert_eq!((stream.partition(), stream.priority().unwrap()), (Some(partition), -1));
        // The second launch takes the fast path.
        let own = sms_used(&whole, |sms| (0..2).try_for_each(|_| probe.launch(&stream, sms)));
        assert_eq!(own.len(), partition.sm_count() as usize);
        assert!(own.is_disjoint(&taken), "{own:?} and {taken:?}");
        taken.extend(own);
    }
    assert_eq!(taken, sms_used(&whole, |sms| probe.launch(&whole, sms)));
    assert_eq!((taken.len(), whole.partition()), (sm_count as usize, None));
}

#[test]
fn memory_is_ordered_between_partitions() {
    let [whole] = streams();
    let [a, b, _] = three_partitions().map(|part| part.new_stream().unwrap());
    let [mut x, mut y] = [&a, &b].map(|stream| Buffer::zeros(stream, 64).unwrap());
    fill_after(&a, &mut x, 6, 2 * SLOW);
    copy_after(&b, &x, &mut y, SLOW);
    drop((a, b, x));
    assert_eq!(y.to_vec(&whole).unwrap(), [6; 64]);
}

#[test]
fn graphs_keep_the_sms_that_they_were_captured_on() {
    let [whole] = streams();
    let [a, b, _] = three_partitions().map(|part| part.new_stream().unwrap());
    let probe = Probe::new();
    let mut steps = Steps::new(&device());
    for stream in [&whole, &a, &b, &a, &whole] {
        let eager = sms_used(stream, |sms| probe.launch(stream, sms));
        let stepped = sms_used(stream, |sms| steps.run(stream, |s| probe.launch(s, sms)));
        let replayed =
            sms_used(stream, |sms| captured(stream, |s| probe.launch(s, sms))?.0.launch(&b));
        let forked = sms_used(stream, |sms| {
            steps.run(&whole, |s| {
                if s != stream {
                    stream.follow(s)?;
                }
                probe.launch(stream, sms)
            })
        });
        assert_eq!([&stepped, &replayed, &forked], [&eager; 3], "{stream:?}");
    }

    let flag = Buffer::zeros(&a, 1).unwrap();
    let branch = |s: &Stream| Conditional::when(&flag)?.capture(s, |s, _| b.follow(s));
    assert_fails(captured(&a, branch), ErrorKind::Unsupported, &["conditional"]);
    assert_fails(captured(&whole, branch), ErrorKind::Capture, &["partition"]);
}

#[test]
fn an_impossible_partitioning_is_an_error() {
    let device = device();
    let kind = ErrorKind::InvalidArgument;
    let all = device.properties().sm_count;
    assert_fails(device.partition(&[0]), kind, &["at least one"]);
    for counts in [&[all + 1][..], &[all, 1], &[u32::MAX], &[1; 200]] {
        assert_fails(device.partition(counts), kind, &[&format!("the device has {all} SMs")]);
    }
    assert_fails(three_partitions()[0].new_stream_with_priority(100), kind, &["priorities"]);
    let whole = Vec::from_iter(device.partition(&[all]).unwrap().iter().map(Partition::sm_count));
    assert_eq!(whole, [all]);
}

#[test]
fn cooperative_grids_and_clusters_fit_their_partition() {
    let partition = three_partitions()[0].clone();
    let Probe(kernel) = Probe::new();
    let stream = partition.new_stream().unwrap();
    let mut sms = Buffer::zeros(&stream, BLOCKS as usize).unwrap();
    // SAFETY: there is a value for each block.
    let mut launch = |launch| unsafe { kernel.launch(&stream, launch, (&mut sms,)) };
    let blocks = |count| Launch::new(Grid::new([count], [1024]));
    let most = 2 * partition.sm_count();
    launch(blocks(most).cooperative()).unwrap();
    assert_fails(
        launch(blocks(most + 1).cooperative()),
        ErrorKind::InvalidArgument,
        &[&format!("at most {most} ")],
    );
    launch(blocks(64).blocks_per_cluster([2])).unwrap();
    assert_fails(
        launch(blocks(64).blocks_per_cluster([64])),
        ErrorKind::InvalidArgument,
        &["at most"],
    );
    let used = BTreeSet::from_iter(sms.slice(..64).unwrap().to_vec(&stream).unwrap());
    assert!(used.len() <= partition.sm_count() as usize);
}
