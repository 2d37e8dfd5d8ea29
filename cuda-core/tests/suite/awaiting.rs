//! The futures that wait for streams, events and transfers.

use std::mem;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use cuda_core::{Buffer, Completion, ErrorKind, PinnedBuffer, Result, Transfer};
use cuda_sim::isolate;

use crate::errors::assert_fails;
use crate::fixture::*;

/// A minimal executor: a waker, and a channel that receives a message each time it is woken.
struct Executor {
    waker: Waker,
    wakes: mpsc::Receiver<()>,
}

/// A waker that sends a message on a channel.
struct Notify(mpsc::Sender<()>);

impl Wake for Notify {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

impl Executor {
    fn new() -> Self {
        let (notify, wakes) = mpsc::channel();
        Self { waker: Arc::new(Notify(notify)).into(), wakes }
    }

    fn poll<F: Future + Unpin>(&self, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&self.waker))
    }

    /// Blocks until the waker is woken.
    fn await_wake(&self) {
        self.wakes.recv_timeout(Duration::from_secs(10)).expect("the task is woken");
    }
}

/// Runs `future` to completion on this thread.
fn block_on<F: Future>(future: F) -> F::Output {
    let executor = Executor::new();
    let mut future = pin!(future);
    loop {
        match executor.poll(&mut future) {
            Poll::Ready(output) => return output,
            Poll::Pending => executor.await_wake(),
        }
    }
}

/// Turns off spinning and polls `future` once, so that it is registered to be woken.
fn asleep(future: Completion) -> Completion {
    let mut future = future.spin_for(Duration::ZERO);
    assert!(Executor::new().poll(&mut future).is_pending());
    future
}

#[test]
fn streams_events_and_transfers_can_be_awaited_with_or_without_spinning() {
    let [a] = streams();
    let event = device().new_event().unwrap();
    let mut x = Buffer::zeros(&a, 64).unwrap();
    for spin in [Duration::ZERO, Duration::MAX] {
        fill_after(&a, &mut x, 1, SLOW);
        block_on(a.finished().spin_for(spin)).unwrap();
        assert!(a.is_idle().unwrap());

        fill_after(&a, &mut x, 2, SLOW);
        event.record(&a).unwrap();
        block_on(event.finished().spin_for(spin)).unwrap();
        assert!(event.is_done().unwrap());
    }
    let host = PinnedBuffer::<u32>::zeros(&device(), 64).unwrap();
    fill_after(&a, &mut x, 3, SLOW);
    let host = block_on(Transfer::download(&a, &x, host).unwrap().finished()).unwrap();
    assert!(a.is_idle().unwrap());
    assert_eq!(*host.read().unwrap(), [3; 64]);
}

#[test]
fn a_sleeping_future_is_woken_once_and_through_its_latest_waker() {
    let [a] = streams();
    let [old, new] = [Executor::new(), Executor::new()];
    let gate = Gate::close(&a);
    let mut future = a.finished().spin_for(Duration::ZERO);
    assert!(old.poll(&mut future).is_pending() && new.poll(&mut future).is_pending());
    assert!(new.wakes.recv_timeout(Duration::from_millis(50)).is_err());
    gate.open();
    new.await_wake();
    assert!(matches!(new.poll(&mut future), Poll::Ready(Ok(()))));
    assert_eq!(old.wakes.try_iter().chain(new.wakes.try_iter()).count(), 0);
}

#[test]
fn a_future_does_not_wait_for_later_work_even_if_later_futures_sleep_first() {
    let [a, b] = streams();
    let event = device().new_event().unwrap();
    let mut x = Buffer::zeros(&a, 1).unwrap();
    fill_after(&a, &mut x, 1, 5 * SLOW);
    event.record(&a).unwrap();
    let early = [a.finished(), event.finished()];
    let gate = Gate::close(&a);
    b.follow(&a).unwrap();
    let late = [asleep(a.finished()), asleep(b.finished())];
    for future in early {
        block_on(future.spin_for(Duration::ZERO)).unwrap();
    }
    gate.open();
    for future in late {
        block_on(future).unwrap();
    }
}

#[test]
fn a_future_ignores_later_recordings_of_its_event() {
    let [a, b] = streams();
    let event = device().new_event().unwrap();
    let gate = Gate::close(&a);
    event.record(&a).unwrap();
    let mut blocked = event.finished();
    event.record(&b).unwrap();
    event.synchronize().unwrap();
    assert!(Executor::new().poll(&mut blocked).is_pending());

    let unblocked = event.finished();
    event.record(&a).unwrap();
    drop(event);
    block_on(unblocked).unwrap();
    gate.open();
    block_on(blocked).unwrap();
}

#[test]
fn a_future_outlives_the_raw_handle_of_its_event() {
    let [a] = streams();
    let event = device().new_event().unwrap();
    let gate = Gate::close(&a);
    event.record(&a).unwrap();
    let mut future = event.finished();
    // SAFETY: `into_raw` gives up ownership of the handle, which belongs to this device.
    drop(unsafe { cuda_core::Event::from_raw(&device(), event.into_raw()) });
    assert!(Executor::new().poll(&mut future).is_pending());
    gate.open();
    block_on(future).unwrap();
}

#[test]
fn an_event_that_a_graph_records_can_be_awaited() {
    let [a] = streams();
    let event = device().new_timing_event().unwrap();
    let mut x = Buffer::zeros(&a, 1).unwrap();
    let work = |s: &_| try_fill_after(s, &mut x, 1, SLOW).and_then(|()| event.record(s));
    let (graph, ()) = captured(&a, work).unwrap();
    let gate = Gate::close(&a);
    graph.launch(&a).unwrap();
    let future = asleep(event.finished());
    gate.open();
    block_on(future).unwrap();
    assert!(event.is_done().unwrap());
}

#[test]
fn dropping_or_forgetting_a_future_does_not_cancel_its_work() {
    let [a] = streams();
    let executor = Executor::new();
    let mut x = Buffer::zeros(&a, 64).unwrap();
    let mut host = PinnedBuffer::zeros(&device(), 64).unwrap();
    host.write().unwrap().fill(9u32);
    let mut delay = Buffer::zeros(&a, 1).unwrap();
    fill_after(&a, &mut delay, 1, 5 * SLOW);
    let mut dropped = a.finished().spin_for(Duration::ZERO);
    assert!(executor.poll(&mut dropped).is_pending());
    let Executor { waker, wakes } = executor;
    drop((waker, dropped));
    assert_eq!(wakes.try_recv(), Err(mpsc::TryRecvError::Disconnected), "the waker is dropped");

    mem::forget(asleep(a.finished()));
    let mut upload = Box::pin(Transfer::upload(&a, host, &mut x).unwrap().finished());
    assert!(Executor::new().poll(&mut upload).is_pending());
    drop(upload);
    block_on(a.finished()).unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), [9; 64]);
}

#[test]
fn a_waker_may_use_the_device_or_panic() {
    /// A waker that calls the driver, sends the result, and then panics.
    struct Inline(Mutex<Option<mpsc::Sender<Result<bool>>>>);
    impl Wake for Inline {
        fn wake(self: Arc<Self>) {
            let [stream] = streams();
            self.0.lock().unwrap().take().unwrap().send(stream.is_idle()).unwrap();
            panic!("this goes no further");
        }
    }
    let [a] = streams();
    for _ in 0..2 {
        let (send, answer) = mpsc::channel();
        let gate = Gate::close(&a);
        let executor =
            Executor { waker: Arc::new(Inline(Some(send).into())).into(), ..Executor::new() };
        let mut future = a.finished().spin_for(Duration::ZERO);
        assert!(executor.poll(&mut future).is_pending());
        gate.open();
        assert!(answer.recv_timeout(Duration::from_secs(10)).unwrap().unwrap());
    }
}

#[test]
fn awaiting_an_unrecorded_event_or_a_capturing_stream_gives_an_error() {
    let [a] = streams();
    assert_fails(block_on(device().new_event().unwrap().finished()), ErrorKind::NotRecorded, &[]);
    let (_, future) = captured(&a, |stream| Ok(stream.finished())).unwrap();
    assert_fails(block_on(future), ErrorKind::Capture, &["awaiting"]);
}

#[test]
fn ten_thousand_futures_can_be_pending_at_once_under_tokio() {
    const WAITS: usize = 10_000;
    let streams = streams::<8>();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let signal = cuda_core::Signal::new(&device()).unwrap();
    let mut counts = streams.each_ref().map(|stream| Buffer::zeros(stream, 1).unwrap());
    for (stream, count) in streams.iter().zip(&mut counts) {
        stream.wait_value(&signal, cuda_core::Until::Equal(1)).unwrap();
        add(stream, count, 1).unwrap();
    }

    let (report, polled) = mpsc::channel();
    let tasks = Vec::from_iter((0..WAITS).map(|number| {
        let stream = streams[number % 8].clone();
        let report = report.clone();
        let future = if number % 3 == 0 {
            let event = device().new_event().unwrap();
            event.record(&stream).unwrap();
            event.finished()
        } else {
            stream.finished()
        };
        let signal = signal.clone();
        runtime.spawn(async move {
            let future = asleep(future);
            report.send(()).unwrap();
            future
                .await
                .map(|()| signal.on_host().unwrap().load(std::sync::atomic::Ordering::Acquire))
        })
    }));
    drop(report);
    let in_flight =
        (0..WAITS).map_while(|_| polled.recv_timeout(Duration::from_secs(60)).ok()).count();
    signal.on_host().unwrap().store(1, std::sync::atomic::Ordering::Release);
    assert_eq!(in_flight, WAITS);
    for task in tasks {
        assert_eq!(runtime.block_on(task).unwrap().unwrap(), 1, "none is ready before its work");
    }
    assert!(streams.iter().zip(&counts).all(|(stream, count)| count.get(stream, 0).unwrap() == 1));
}

#[test]
fn when_a_kernel_faults_every_future_gives_the_error() {
    isolate(&[], || {
        let [a] = streams();
        let fault = module().kernel::<()>("fault").unwrap();
        let x = Buffer::<u32>::zeros(&a, 1).unwrap();
        let event = device().new_event().unwrap();
        let host = PinnedBuffer::zeros(&device(), 1).unwrap();
        let gate = Gate::close(&a);
        // SAFETY: the kernel touches no memory.
        unsafe { fault.launch(&a, one_thread(), ()) }.unwrap();
        event.record(&a).unwrap();
        let futures =
            [asleep(a.finished()), asleep(event.finished()), a.finished().spin_for(Duration::MAX)];
        let download = Transfer::download(&a, &x, host).unwrap();
        gate.open();
        for future in futures {
            assert_fails(block_on(future), ErrorKind::ContextDead, &["context is dead"]);
        }
        let rejected = block_on(download.finished()).unwrap_err();
        assert_eq!(rejected.error().kind(), ErrorKind::ContextDead);
        assert_eq!(rejected.into_inner().len(), 1);
        assert_fails(block_on(a.finished()), ErrorKind::ContextDead, &[]);
    });
}

#[test]
fn trying_a_guard_gives_none_until_the_conflicting_work_has_finished() {
    let [stream] = streams();
    let mut host = PinnedBuffer::from_slice(&device(), &[1u32]).unwrap();
    let mut copy = Buffer::uninit(&stream, 1).unwrap();
    let gate = Gate::close(&stream);
    copy.copy_from(&stream, &host).unwrap();
    assert_eq!(*host.try_read().unwrap().expect("only a read is queued"), [1]);
    assert!(host.try_write().unwrap().is_none());
    copy.fill(&stream, 2).unwrap();
    host.copy_from(&stream, &copy).unwrap();
    assert!(host.try_read().unwrap().is_none());
    gate.open();
    stream.synchronize().unwrap();
    assert_eq!(*host.try_write().unwrap().expect("the stream is idle"), [2]);
    assert_fails(copy.try_read(), ErrorKind::InvalidArgument, &["cannot reach"]);
}

#[test]
fn an_awaited_guard_keeps_streams_off_until_its_future_is_dropped() {
    fn sendable<F: Future + Send>(future: F) -> F {
        future
    }
    let [stream] = streams();
    let mut host = PinnedBuffer::from_slice(&device(), &[1u32]).unwrap().into_shared();
    let seven = Buffer::from_slice(&stream, &[7]).unwrap();
    let gate = Gate::close(&stream);
    host.copy_from(&stream, &seven).unwrap();
    let mut future = Box::pin(sendable(host.read_async()));
    assert!(Executor::new().poll(&mut future).is_pending());
    assert_fails(host.writable().copy_from(&stream, &seven), ErrorKind::HeldByHost, &[]);
    drop(future);
    gate.open();

    fill_after(&stream, &mut host, 3, SLOW);
    block_on(sendable(host.write_async())).unwrap()[0] += 1;
    assert_eq!(*block_on(host.read_async()).unwrap(), [4]);
}
