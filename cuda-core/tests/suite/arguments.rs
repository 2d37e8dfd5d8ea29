//! Passing every kind of kernel argument, in a typed tuple and in an `ArgList`.

use std::ptr;

use cuda_core::{ArgList, Buffer, Dynamic, ErrorKind, Graph, Grid, Kernel, Task, Value, bf16, f16};

use crate::errors::assert_fails;
use crate::fixture::*;

const EVERY_KIND_SOURCE: &str = r#"
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Padded { char small; double large; };
struct Three { float at[3]; };
__global__ void kinds(double* to, bool flag, __half half, Padded padded, __nv_bfloat16 brain,
                      Three three, const int* maybe) {
    double all[] = {double(flag), __half2float(half), double(padded.small), padded.large,
                    __bfloat162float(brain), three.at[0], three.at[2], maybe ? *maybe : -1.0};
    for (int i = 0; i < 8; i++) to[i] = all[i];
}"#;

#[derive(Clone, Copy)]
#[repr(C)]
struct Padded {
    small: i8,
    large: f64,
}
impl Value for Padded {}

/// Returns the source of the kernel `weigh`, which takes `count` integers and sums each one
/// multiplied by its position.
fn weighted_sum_source(count: u32) -> String {
    let each = |form: fn(u32) -> String| String::from_iter((1..=count).map(form));
    let parameters = each(|i| format!(", int a{i}"));
    let terms = each(|i| format!("+ {i} * a{i}"));
    format!("__global__ void weigh(int* to {parameters}) {{ *to = {terms}; }}")
}

#[test]
fn every_kind_of_value_arrives_in_a_tuple_and_in_a_list() {
    let [a] = streams();
    let half = f16::from_f32(1.5);
    let bfloat = bf16::from_f32(-384.0);
    let padded = Padded { small: 7, large: 1e100 };
    let three = [0.25f32, 0.0, 0.75];
    let expected = [1.0, 1.5, 7.0, 1e100, -384.0, 0.25, 0.75, -1.0];
    let [mut x, mut y] = [(); 2].map(|()| Buffer::<f64>::zeros(&a, 8).unwrap());

    let typed = compiled::<(*mut f64, bool, f16, Padded, bf16, [f32; 3], *const i32)>(
        EVERY_KIND_SOURCE,
        "kinds",
    );
    // SAFETY: the kernel writes 8 elements, and does not dereference the null pointer.
    unsafe {
        typed.launch(&a, one_thread(), (&mut x, true, half, padded, bfloat, three, ptr::null()))
    }
    .unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), expected);

    let dynamic = compiled::<Dynamic>(EVERY_KIND_SOURCE, "kinds");
    let mut list = ArgList::new();
    assert_eq!(dynamic.parameter_sizes(), [8, 1, 2, 16, 2, 12, 8]);
    list.push(&mut y).push(true).push(half).push(padded).push(bfloat);
    list.push_bytes(&three.map(f32::to_ne_bytes).concat()).push(ptr::null::<i32>());
    // SAFETY: the kernel writes 8 elements, and does not dereference the null pointer.
    unsafe { dynamic.launch(&a, one_thread(), &list) }.unwrap();
    assert_eq!(y.to_vec(&a).unwrap(), expected);
}

#[test]
#[rustfmt::skip]
fn a_tuple_can_have_32_arguments() {
    type I = i32;
    type Weigh = Kernel<(
        *mut I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I,
        I, I, I, I, I, I, I, I, I, I, I, I, I, I, I, I,
    )>;
    let [a] = streams();
    let weigh: Weigh = compiled(&weighted_sum_source(31), "weigh");
    let mut sum = Buffer::zeros(&a, 1).unwrap();
    let args = (
        &mut sum, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
        16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31,
    );
    // SAFETY: the kernel writes one value.
    unsafe { weigh.launch(&a, one_thread(), args) }.unwrap();
    assert_eq!(sum.get(&a, 0).unwrap(), (1..=31).map(|i| i * i).sum::<i32>());
}

#[test]
fn a_list_of_101_arguments_works_on_a_stream_in_a_capture_and_in_a_task() {
    let [a] = streams();
    let weigh = compiled::<Dynamic>(&weighted_sum_source(100), "weigh");
    let mut sum = Buffer::<i32>::zeros(&a, 1).unwrap();
    let mut list = ArgList::new();
    list.push(&mut sum);
    for number in 1..=100i32 {
        list.push(number);
    }

    // SAFETY: the kernel writes one value.
    let launch = |stream: &_| unsafe { weigh.launch(stream, one_thread(), &list) };
    let mut explicit = Graph::new(&device()).unwrap();
    // SAFETY: the kernel writes one value.
    explicit.add(unsafe { Task::kernel(&weigh, one_thread(), &list) }.unwrap(), &[]).unwrap();
    let graphs = [explicit.instantiate().unwrap(), captured(&a, launch).unwrap().0];
    // Run each graph, and then launch directly.
    for graph in graphs.iter().map(Some).chain([None]) {
        sum.fill(&a, 0).unwrap();
        match graph {
            Some(graph) => graph.launch(&a).unwrap(),
            None => launch(&a).unwrap(),
        }
        assert_eq!(sum.get(&a, 0).unwrap(), 338_350);
    }
}

#[test]
fn a_list_that_does_not_match_the_parameters_is_rejected_before_any_launch() {
    let [a] = streams();
    let source = "__global__ void set(float* to, float value) { *to = value; }";
    let mut x = Buffer::<f32>::zeros(&a, 1).unwrap();
    let mut wide = Buffer::<f64>::zeros(&a, 1).unwrap();
    let set = compiled::<Dynamic>(source, "set");
    // A module that is loaded from PTX has no C++ types, so only the sizes can be checked.
    let by_size = module().kernel::<Dynamic>("add").unwrap();
    let new = ArgList::new;
    for (kernel, list, words) in [
        (&set, &*new().push(&mut x).push(1f64), ["parameter 2 is `float`", "`f64`"]),
        (&set, new().push(&mut wide).push(1f32), ["parameter 1 is `float*`", "`*mut f64`"]),
        (&set, new().push(&x).push(1f32), ["parameter 1", "may write"]),
        (&set, new().push(&mut x), ["parameter 2", "missing"]),
        (&set, new().push(&mut x).push(1f32).push(0u8), ["2 parameters", "`u8`"]),
        (&set, new().push(&mut x).push_bytes(&[]), ["parameter 2", "4 bytes"]),
        (&by_size, new().push(&mut x).push(1u32).push(1u64), ["parameter 3 has 4", "`u64` has 8"]),
    ] {
        // SAFETY: both calls fail their argument checks, so the kernel never runs.
        let (launched, task) = unsafe {
            (kernel.launch(&a, one_thread(), list), Task::kernel(kernel, one_thread(), list))
        };
        assert_fails(launched, ErrorKind::TypeMismatch, &words);
        assert_fails(task, ErrorKind::TypeMismatch, &words);
    }
    assert_eq!(x.get(&a, 0).unwrap(), 0.0);
}

#[test]
fn a_list_keeps_its_buffers_alive_and_its_launch_waits_for_their_writers() {
    let [a, b] = streams();
    let copy = module().kernel::<Dynamic>("slow_copy").unwrap();
    let [mut from, mut to] = [(); 2].map(|()| Buffer::<u32>::zeros(&a, 32).unwrap());
    let mut list = ArgList::new();
    list.push(&from).push(&mut to).push(32u32).push(SLOW);
    fill_after(&a, &mut from, 5, 2 * SLOW);
    drop(from);
    let _next_owner = Buffer::<u32>::zeros(&a, 32).unwrap();
    // SAFETY: both buffers have the 32 elements that the kernel accesses.
    unsafe { copy.launch(&b, Grid::cover(32, 32), &list) }.unwrap();
    assert_eq!(to.to_vec(&a).unwrap(), [5; 32]);
}

#[test]
fn one_buffer_can_be_both_input_and_output() {
    let source = "__global__ void twice(const unsigned* from, unsigned* to) {
        __nanosleep(1000000);
        to[threadIdx.x] = 2 * from[threadIdx.x];
    }";
    let [a, b] = streams();
    let twice = compiled::<(*const u32, *mut u32)>(source, "twice");
    let mut x = Buffer::zeros(&a, 32).unwrap();
    fill_after(&a, &mut x, 4, SLOW);
    let both = x.in_place();
    // SAFETY: each thread reads and then writes only its own element.
    unsafe { twice.launch(&b, Grid::cover(32, 32), (both, both)) }.unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), [8; 32]);
}

#[test]
fn an_optional_buffer_is_passed_as_null_or_ordered_like_any_other() {
    let source = "__global__ void pass(const unsigned* from, unsigned* to, unsigned* spare) {
        *(to ? to : spare) = from ? *from : 9;
    }";
    let pass = compiled::<(*const u32, *mut u32, *mut u32)>(source, "pass");
    let [a, b] = streams();
    for (reads, writes) in [(true, true), (true, false), (false, true)] {
        let [mut from, mut to, mut spare] = [(); 3].map(|()| Buffer::zeros(&b, 1).unwrap());
        fill_after(&b, &mut from, 5, SLOW);
        let arguments = (reads.then_some(&from), writes.then_some(&mut to), &mut spare);
        // SAFETY: the kernel accesses one element through each pointer that is not null.
        unsafe { pass.launch(&a, one_thread(), arguments) }.unwrap();
        let (written, other) = if writes { (to, spare) } else { (spare, to) };
        let values = [written, other].map(|buffer| buffer.get(&b, 0).unwrap());
        assert_eq!(values, [if reads { 5 } else { 9 }, 0]);
    }
}

/// A buffer that is shared until one of its clones is written.
#[derive(Clone)]
struct CopyOnWrite(std::sync::Arc<Buffer<u32>>, cuda_core::Stream);

impl std::ops::Deref for CopyOnWrite {
    type Target = cuda_core::DeviceSlice<u32>;
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl std::ops::DerefMut for CopyOnWrite {
    fn deref_mut(&mut self) -> &mut Self::Target {
        if std::sync::Arc::strong_count(&self.0) > 1 {
            self.0 = self.0.clone_on(&self.1).unwrap().into();
        }
        std::sync::Arc::get_mut(&mut self.0).unwrap()
    }
}

#[test]
fn every_way_of_passing_writable_memory_calls_deref_mut() {
    let [a] = streams();
    let grid = one_thread();
    let original = CopyOnWrite(Buffer::from_slice(&a, &[1]).unwrap().into(), a.clone());
    let [mut launched, mut optional, mut listed, mut in_a_graph, mut lent] =
        [(); 5].map(|()| original.clone());
    let dynamic = module().kernel::<Dynamic>("add").unwrap();
    let mut list = ArgList::new();
    list.push::<*mut u32>(&mut listed).push(1u32).push(1u32);
    let mut graph = cuda_core::Graph::new(&device()).unwrap();
    // SAFETY: each call accesses one element, and each buffer has one.
    unsafe {
        KERNELS.add.launch(&a, grid, (&mut launched, 1, 1)).unwrap();
        KERNELS.add.launch(&a, grid, (Some(&mut optional), 1, 1)).unwrap();
        dynamic.launch(&a, grid, &list).unwrap();
        let task = cuda_core::Task::kernel(&KERNELS.add, grid, (&mut in_a_graph, 1, 1));
        graph.add(task.unwrap(), &[]).unwrap();
        let fill = |raw, to| cuda_core::sys::driver::cuMemsetD32Async(to as u64, 2, 1, raw);
        a.with_raw(&mut lent, |raw, to: *mut u32| fill(raw, to)).unwrap().unwrap();
    }
    graph.instantiate().unwrap().launch(&a).unwrap();
    let all = [original, launched, optional, listed, in_a_graph, lent];
    assert_eq!(all.map(|buffer| buffer.get(&a, 0).unwrap()), [1, 2, 2, 2, 2, 2]);
}
