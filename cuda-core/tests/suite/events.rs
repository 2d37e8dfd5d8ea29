//! Waiting for events, and measuring the time between them.

use std::time::Duration;

use cuda_core::{Buffer, ErrorKind, Event};

use crate::errors::assert_fails;
use crate::fixture::*;

fn timing_events() -> [Event; 2] {
    [(); 2].map(|()| device().new_timing_event().unwrap())
}

#[test]
fn elapsed_time_spans_the_work_between_two_events() {
    let [stream] = streams();
    let [start, end] = timing_events();
    let mut values = Buffer::uninit(&stream, 1).unwrap();
    start.record(&stream).unwrap();
    fill_after(&stream, &mut values, 1, SLOW);
    end.record(&stream).unwrap();
    end.synchronize().unwrap();
    // The kernel sleeps by the device's clock, so this bound holds however fast the device is.
    assert!(end.elapsed_since(&start).unwrap() >= Duration::from_micros(u64::from(SLOW) * 9 / 10));
    assert_fails(start.elapsed_since(&end), ErrorKind::InvalidArgument, &["after the end"]);
}

#[test]
fn elapsed_time_fails_for_untimed_unrecorded_and_unfinished_events() {
    let [stream] = streams();
    let [start, end] = timing_events();
    let plain = device().new_event().unwrap();
    start.record(&stream).unwrap();
    plain.record(&stream).unwrap();
    stream.synchronize().unwrap();
    assert_fails(plain.elapsed_since(&start), ErrorKind::TimingDisabled, &["new_timing_event"]);
    assert_fails(start.elapsed_since(&plain), ErrorKind::TimingDisabled, &[]);
    assert_fails(end.elapsed_since(&start), ErrorKind::NotRecorded, &[]);
    assert_fails(start.elapsed_since(&end), ErrorKind::NotRecorded, &[]);

    let gate = Gate::close(&stream);
    end.record(&stream).unwrap();
    assert_fails(end.elapsed_since(&start), ErrorKind::NotReady, &[]);
    gate.open();
}

#[test]
fn an_event_that_was_never_recorded_cannot_be_waited_for() {
    let [stream] = streams();
    let event = device().new_event().unwrap();
    assert_fails(stream.wait(&event), ErrorKind::NotRecorded, &[]);
    assert_fails(event.synchronize(), ErrorKind::NotRecorded, &[]);
    assert_fails(event.is_done(), ErrorKind::NotRecorded, &[]);
}

#[test]
fn a_stream_waits_for_an_event() {
    let [a, b] = streams();
    let event = device().new_event().unwrap();
    let gate = Gate::close(&a);
    event.record(&a).unwrap();
    // SAFETY: `into_raw` gives up ownership of the handle, which belongs to this device.
    let event = unsafe { Event::from_raw(&device(), event.into_raw()) };
    b.wait(&event).unwrap();
    assert!(!event.is_done().unwrap() && !b.is_idle().unwrap());
    gate.open();
    b.synchronize().unwrap();
    assert!(event.is_done().unwrap());
}
