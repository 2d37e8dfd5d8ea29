//! Kernels that run from one buffer into the next, inside memory that the driver sees as one
//! allocation.

use cuda_core::{
    ArgList, Buffer, DeviceSlice, Dynamic, Graph, Grid, Launch, Result, Steps, Stream, Task,
};
use cuda_sim::{Machine, ReportKind, Sim};

use crate::fixture::*;

/// Buffers of this length fill their blocks, so each starts right where another ends.
const LEN: usize = 256;

const SOURCE: &str = r#"
__global__ void gather(const unsigned* from, unsigned* to, long long shift) {
    to[threadIdx.x] = from[threadIdx.x + shift];
}

struct Range { unsigned* begin; unsigned* end; };
__global__ void clear(Range range) {
    for (unsigned* at = range.end; at != range.begin;) *--at = 0;
}

__global__ void choose(const unsigned* a, const unsigned* b, const unsigned* const* table,
                       const long long* indices, unsigned* to) {
    const unsigned* from = threadIdx.x % 3 == 0 ? a : threadIdx.x % 3 == 1 ? b : table[0];
    to[threadIdx.x] = from[indices[threadIdx.x]];
}

__global__ void look_up(const unsigned* from, const long long* indices, unsigned* to) {
    to[threadIdx.x] = from[indices[threadIdx.x]];
}"#;

type Gather = (*const u32, *mut u32, i64);
type Slice = DeviceSlice<u32>;

const GRID: fn() -> Grid = || Grid::new([1], [LEN as u32]);

/// Returns a function that launches `gather`, which stays in bounds only if `shift` is 0.
fn gather() -> impl Fn(&Stream, &Slice, &mut Slice, i64) -> Result<()> {
    let kernel = compiled::<Gather>(SOURCE, "gather");
    // SAFETY: only the simulator runs the kernel, and it stops an access that is out of bounds.
    move |stream, from, to, shift| unsafe { kernel.launch(stream, GRID(), (from, to, shift)) }
}

/// Allocates three buffers that lie one after another.
fn neighbours(stream: &Stream) -> Result<[Buffer<u32>; 3]> {
    let new = || Buffer::zeros(stream, LEN);
    let mut buffers = [new()?, new()?, new()?];
    buffers.sort_by_key(|buffer| buffer.address());
    assert_eq!(buffers[2].address() - buffers[0].address(), 8 * LEN as u64);
    Ok(buffers)
}

#[track_caller]
fn assert_overrun(sim: &Sim, stream: &Stream, words: &[&str]) {
    stream.synchronize().unwrap_err();
    let [report] = &sim.take_reports()[..] else { panic!("there should be one report") };
    assert_eq!(report.kind(), ReportKind::OutOfBounds, "{report}");
    for word in words {
        assert!(report.to_string().contains(word), "no `{word}` in: {report}");
    }
}

const PAST_THE_END: &[&str] =
    &["gather", "reads 4 bytes", "offset 1024", "argument 0", "1024 bytes"];

#[test]
fn a_read_past_a_pool_block_is_found_although_the_next_block_is_an_argument_too() {
    Machine::new().run(|sim| {
        let ([stream], gather) = (streams(), gather());
        let [from, mut to, _] = neighbours(&stream).unwrap();
        gather(&stream, &from, &mut to, 0).unwrap();
        stream.synchronize().unwrap();
        gather(&stream, &from, &mut to, 1).unwrap();
        assert_overrun(sim, &stream, PAST_THE_END);
    });
}

#[test]
fn a_read_before_a_pool_block_is_found() {
    Machine::new().run(|sim| {
        let ([stream], gather) = (streams(), gather());
        let [_before, from, mut to] = neighbours(&stream).unwrap();
        gather(&stream, &from, &mut to, -1).unwrap();
        assert_overrun(sim, &stream, &["offset -4", "argument 0"]);
    });
}

#[test]
fn a_write_past_a_view_is_found_with_a_list_of_arguments() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let kernel = compiled::<Dynamic>(SOURCE, "gather");
        let [from, mut to, _] = neighbours(&stream).unwrap();
        let mut list = ArgList::new();
        list.push(&from).push(&mut to.slice_mut(..LEN - 1).unwrap()).push(0i64);
        // SAFETY: the simulator stops the access that is out of bounds.
        unsafe { kernel.launch(&stream, GRID(), &list) }.unwrap();
        assert_overrun(sim, &stream, &["writes 4 bytes", "offset 1020", "argument 1"]);
    });
}

#[test]
fn an_overrun_of_a_temporary_is_found_in_a_step_that_the_device_updates() {
    Machine::new().run(|sim| {
        let ([stream], gather) = (streams(), gather());
        let mut outputs = neighbours(&stream).unwrap();
        let mut steps = Steps::new(&device());
        for round in 0..20 {
            stream.synchronize().unwrap();
            sim.take_calls();
            let step = |s: &Stream| {
                let [from, ..] = &neighbours(s)?;
                let to = &mut outputs[round % 3];
                (0..60).try_for_each(|at| gather(s, from, to, i64::from(round == 19 && at == 30)))
            };
            steps.run(&stream, step).unwrap();
        }
        let changes = crate::helpers::count_calls(&sim.take_calls(), "cuGraphExecNodeSetParams");
        assert!(changes < 10, "the host has changed {changes} nodes");
        assert_overrun(sim, &stream, PAST_THE_END);
    });
}

#[test]
fn an_overrun_of_a_temporary_is_found_in_a_kept_graph() {
    Machine::new().run(|sim| {
        let ([stream], gather) = (streams(), gather());
        let work = |s: &Stream| {
            let [from, mut to, _] = neighbours(s)?;
            gather(s, &from, &mut to, 1)
        };
        captured(&stream, work).unwrap().0.launch(&stream).unwrap();
        assert_overrun(sim, &stream, PAST_THE_END);
    });
}

#[test]
fn an_overrun_is_found_in_a_node_that_was_added_by_hand() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let kernel = compiled::<Gather>(SOURCE, "gather");
        let [from, mut to, _] = neighbours(&stream).unwrap();
        // SAFETY: the simulator stops the access that is out of bounds.
        let task = unsafe { Task::kernel(&kernel, GRID(), (&from, &mut to, 1)) }.unwrap();
        let mut graph = Graph::new(&device()).unwrap();
        graph.add(task, &[]).unwrap();
        graph.instantiate().unwrap().launch(&stream).unwrap();
        assert_overrun(sim, &stream, PAST_THE_END);
    });
}

#[test]
fn an_index_from_memory_is_checked() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let kernel = compiled::<(*const u32, *const i64, *mut u32)>(SOURCE, "look_up");
        let [from, mut to, _] = neighbours(&stream).unwrap();
        let indices = Buffer::from_slice(&stream, &[LEN as i64; LEN]).unwrap();
        // SAFETY: the simulator stops the access that is out of bounds.
        unsafe { kernel.launch(&stream, GRID(), (&from, &indices, &mut to)) }.unwrap();
        assert_overrun(sim, &stream, &["look_up", "offset 1024", "argument 0", ".cu:18"]);
    });
}

#[test]
fn a_pointer_in_a_struct_is_checked_against_the_memory_that_the_launch_declares() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let module = cuda_core::build(&device(), &cuda_core::Program::new(SOURCE).kernel("clear"));
        let kernel = module.unwrap().kernel_by_size::<([u64; 2],)>("clear").unwrap();
        let [_before, mut buffer, _after] = neighbours(&stream).unwrap();
        let (begin, end) = (buffer.address(), buffer.address() + 4 * LEN as u64);
        let mut clear_from = |begin| {
            let launch = Launch::new(one_thread()).writes(&mut buffer);
            // SAFETY: the simulator stops an access that is out of bounds.
            unsafe { kernel.launch(&stream, launch, ([begin, end],)) }.unwrap();
        };
        clear_from(begin);
        stream.synchronize().unwrap();
        clear_from(begin - 4);
        assert_overrun(sim, &stream, &["offset -4", "declares"]);
    });
}

#[test]
fn a_kernel_may_choose_among_slices_raw_pointers_and_pointers_from_memory() {
    Machine::new().run(|_| {
        let [stream] = streams();
        let module = cuda_core::build(&device(), &cuda_core::Program::new(SOURCE).kernel("choose"));
        type Choose = (*const u32, *const u32, *const u64, *const i64, *mut u32);
        let kernel = module.unwrap().kernel_by_size::<Choose>("choose").unwrap();
        let [a, b, c] = [1, 2, 3].map(|value| Buffer::from_slice(&stream, &[value; LEN]).unwrap());
        let table = Buffer::from_slice(&stream, &[c.address()]).unwrap();
        let indices = Buffer::from_slice(&stream, &[LEN as i64 - 1; LEN]).unwrap();
        let mut to = Buffer::zeros(&stream, LEN).unwrap();
        let raw_b = b.address() as *const u32;
        // SAFETY: each index is in bounds, and all buffers outlive the download.
        unsafe { kernel.launch(&stream, GRID(), (&a, raw_b, &table, &indices, &mut to)) }.unwrap();
        assert_eq!(to.to_vec(&stream).unwrap()[..4], [1, 2, 3, 1]);
    });
}

#[test]
fn a_step_may_use_all_of_a_buffer_that_is_longer_than_before_at_the_same_address() {
    Machine::new().run(|_| {
        let [stream] = streams();
        let kernel = compiled::<(*const u32, *const i64, *mut u32)>(SOURCE, "look_up");
        let from = Buffer::from_slice(&stream, &counting(LEN as u32)).unwrap();
        let mut indices = Buffer::zeros(&stream, LEN).unwrap();
        let mut to = Buffer::zeros(&stream, LEN).unwrap();
        let mut steps = Steps::new(&device());
        for len in [1, 9, LEN, 3] {
            indices.fill(&stream, len as i64 - 1).unwrap();
            // SAFETY: each index is that of the view's last element.
            let step = |s: &Stream| unsafe {
                kernel.launch(s, GRID(), (&from.slice(..len)?, &indices, &mut to))
            };
            steps.run(&stream, step).unwrap();
        }
        assert_eq!(to.get(&stream, 0).unwrap(), 2);
    });
}
