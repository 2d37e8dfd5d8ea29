//! `Comm` and `Collective`, with a single rank. Each test has a process of its own, in which NCCL
//! stays on the loopback interface.

use std::time::{Duration, Instant};
use std::{fs, thread};

use cuda_core::cudarc::{Collective, Comm, ReduceOp};
use cuda_core::{Buffer, ErrorKind, Graph, Result, Steps};

use super::*;
use crate::errors::assert_fails;

const LEN: usize = 1000;

fn with_comm(test: impl FnOnce(Comm)) {
    let variables = [("NCCL_SOCKET_IFNAME", "lo".as_ref()), ("NCCL_IB_DISABLE", "1".as_ref())];
    cuda_sim::isolate(&variables, || {
        test(Comm::from_rank(&device(), 0, 1, Comm::new_id().unwrap()).unwrap());
    });
}

/// Sends `from` to this very rank. Unlike the other operations of one rank, that runs a kernel.
fn send_to_self(comm: &Comm, stream: &Stream, from: &Buffer<f32>) -> Result<Buffer<f32>> {
    let mut to = Buffer::zeros(stream, from.len())?;
    let pair = [Collective::send(from, 0), Collective::receive(&mut to, 0)];
    Comm::queue_group(pair.map(|collective| (comm, stream, collective)))?;
    Ok(to)
}

#[test]
#[ignore = "needs a GPU"]
fn every_collective_is_ordered_and_checked_on_a_gpu() {
    with_comm(|comm| {
        let [a, b] = streams();
        let (values, sum) = (numbers(LEN, 1), &ReduceOp::Sum);
        for kind in 0..5 {
            let (x, mut y) = (late(&a, &values), Buffer::zeros(&a, LEN).unwrap());
            let collective = match kind {
                0 => Collective::all_reduce(&x, &mut y, sum),
                1 => Collective::reduce(&x, Some(&mut y), sum, 0),
                2 => Collective::reduce_scatter(&x, &mut y, sum),
                3 => Collective::all_gather(&x, &mut y),
                _ => Collective::broadcast(Some(&x), &mut y, 0),
            };
            comm.queue(&b, collective).unwrap();
            comm.queue(&a, Collective::all_reduce_in_place(&mut y, sum)).unwrap();
            comm.queue(&b, Collective::reduce_in_place(&mut y, sum, 0)).unwrap();
            comm.queue(&b, Collective::broadcast_in_place(&mut y, 0)).unwrap();
            assert_eq!(y.to_vec(&a).unwrap(), values, "kind {kind}");
        }
        let (x, mut short) = (late(&a, &values), Buffer::zeros(&a, 1).unwrap());
        let queued = comm.queue(&a, Collective::all_gather(&x, &mut short));
        assert_fails(queued, ErrorKind::InvalidArgument, &["1000", "AllGather"]);
        comm.close().unwrap();
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_group_is_ordered_with_each_of_its_streams_on_a_gpu() {
    with_comm(|first| {
        let second = Comm::from_devices(&[device()]).unwrap().remove(0);
        let [a, b, c] = streams();
        let values = [numbers(LEN, 1), numbers(LEN, 2)];
        let [x, y] = values.each_ref().map(|values| late(&c, values));
        let mut copies = [(); 2].map(|()| Buffer::zeros(&c, LEN).unwrap());
        let [of_x, of_y] = &mut copies;
        Comm::queue_group([
            (&first, &a, Collective::send(&x, 0)),
            (&second, &b, Collective::all_gather(&y, of_y)),
            (&first, &a, Collective::receive(of_x, 0)),
        ])
        .unwrap();
        assert_eq!(copies.map(|copy| copy.to_vec(&c).unwrap()), values);
        first.close().unwrap();
        second.abort().unwrap();
    });
}

#[test]
#[ignore = "needs a GPU"]
fn steps_keep_a_communicator_open_on_a_gpu() {
    with_comm(|comm| {
        let [a, b] = streams();
        let mut steps = Steps::new(&device());
        for seed in 0..4 {
            let x = late(&b, &numbers(LEN, seed));
            let y = steps.run(&a, |s| send_to_self(&comm, s, &x)).unwrap();
            assert_eq!(y.to_vec(&b).unwrap(), numbers(LEN, seed));
        }
        assert_eq!(steps.statistics().instantiations, 1);
        let rejected = comm.close().unwrap_err();
        assert_eq!(rejected.error().kind(), ErrorKind::Capture);
        drop(steps);
        rejected.into_inner().unwrap().close().unwrap();
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_dropped_communicator_lives_as_long_as_its_graph_on_a_gpu() {
    with_comm(|comm| {
        let [a] = streams();
        let x = late(&a, &numbers(LEN, 1));
        let (graph, y) = Graph::capture(&a, |s| send_to_self(&comm, s, &x)).unwrap();
        drop(comm);
        a.synchronize().unwrap();
        graph.instantiate().unwrap().launch(&a).unwrap();
        assert_eq!(y.to_vec(&a).unwrap(), numbers(LEN, 1));

        // NCCL's threads end with their communicator.
        let threads = || fs::read_dir("/proc/self/task").unwrap().count();
        let (before, start) = (threads(), Instant::now());
        drop(graph);
        while threads() >= before {
            assert!(start.elapsed() < Duration::from_secs(10), "the communicator has leaked");
            a.synchronize().unwrap();
            thread::sleep(Duration::from_millis(10));
        }
    });
}
