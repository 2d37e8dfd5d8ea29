//! Tests that the fields of a Rust struct are checked against those of the C++ struct.

use std::sync::LazyLock;

use cuda_core::{ArgList, Buffer, Dynamic, ErrorKind, Linker, Module, Program, Value, impl_value};

use crate::errors::assert_fails;
use crate::fixture::*;

const SOURCE: &str = "
struct Pair { int count; float scale; };
struct Job { char tag; Pair pairs[2]; float2 point; const float* in; float* out; };
struct Unlisted { int count; float scale; };
template <class T> __global__ void take(T) {}
__global__ void run(Job job) { *job.out = job.pairs[1].count * job.pairs[1].scale + job.point.y; }
";

fn program() -> Program {
    Program::new(SOURCE)
        .kernels(["take<Pair>", "take<Job>", "take<Unlisted>", "run"])
        .fields("Pair", Pair::FIELDS)
        .fields("Job", Job::FIELDS)
}

static MODULE: LazyLock<Module> =
    LazyLock::new(|| cuda_core::build(&device(), &program()).unwrap());

/// Defines a `#[repr(C)]` struct, and lists the fields that follow `=>`.
macro_rules! define {
    ($name:ident { $($field:ident: $type:ty),* } => $($listed:tt)*) => {
        #[derive(Clone, Copy)]
        #[repr(C)]
        struct $name { $($field: $type),* }
        impl_value!($name { $($listed)* });
    };
}

define!(Pair { count: i32, scale: f32 } => count, scale);
define!(Job {
    tag: u8, pairs: [Pair; 2], padding: u32, point: [f32; 2], input: *const f32, out: u64
} => tag, pairs, point, input = "in", out);

#[track_caller]
fn assert_mismatch<T: Value>(cpp: &str, reason: &str) {
    let kind = ErrorKind::TypeMismatch;
    assert_fails(MODULE.kernel::<(T,)>(&format!("take<{cpp}>")), kind, &["parameter 1", reason]);
    assert_fails(MODULE.check_fields::<T>(cpp), kind, &[reason]);
}

#[test]
fn a_struct_whose_fields_match_is_passed() {
    let [stream] = streams();
    MODULE.check_fields::<Job>("Job").unwrap();
    let mut out = Buffer::<f32>::zeros(&stream, 1).unwrap();
    let pairs = [Pair { count: 0, scale: 0.0 }, Pair { count: 3, scale: 0.5 }];
    let input = std::ptr::null();
    let job = Job { tag: 0, pairs, padding: 0, point: [0.0, 10.0], input, out: out.address() };
    let launch = cuda_core::Launch::new(one_thread()).writes(&mut out);
    // SAFETY: the kernel writes one value, and the launch declares that.
    unsafe { MODULE.kernel::<(Job,)>("run").unwrap().launch(&stream, launch, (job,)) }.unwrap();
    assert_eq!(out.to_vec(&stream).unwrap(), [11.5]);
}

#[test]
fn a_field_of_another_type_or_at_another_offset_is_refused() {
    define!(Retyped { count: f32, scale: i32 } => count, scale);
    assert_mismatch::<Retyped>("Pair", "the field `count` is `int`, not `f32`");
    define!(Swapped { scale: f32, count: i32 } => count, scale);
    assert_mismatch::<Swapped>("Pair", "`count` is at byte 0 in C++, but at byte 4 in Rust");
    define!(Narrow { count: i16, scale: f32 } => count, scale);
    assert_mismatch::<Narrow>("Pair", "`count` is `int`, not `i16`");

    // C++ aligns a `float2` to 8 bytes, but Rust aligns the array to 4.
    define!(Unpadded { tag: u8, pairs: [Pair; 2], point: [f32; 2], input: u64, out: u64 }
        => tag, pairs, point, input = "in", out);
    assert_mismatch::<Unpadded>("Job", "`point` is at byte 24 in C++, but at byte 20 in Rust");
}

#[test]
fn nested_structs_arrays_and_pointers_are_checked() {
    macro_rules! assert_job_mismatch {
        ($pairs:ty, $point:ty, $out:ty, $reason:literal) => {{
            define!(Wrong { tag: u8, pairs: $pairs, gap: u32, point: $point, input: u64, out: $out }
                => tag, pairs, point, input = "in", out);
            assert_mismatch::<Wrong>("Job", $reason);
        }};
    }
    define!(Swapped { scale: f32, count: i32 } => count, scale);
    assert_job_mismatch!([Swapped; 2], [f32; 2], u64, "`count` is at byte 0 in C++");
    assert_job_mismatch!([Pair; 2], [f32; 1], u64, "expected 8 bytes, found 4");
    assert_job_mismatch!([Pair; 2], [f32; 2], *const f32, "the kernel may write there");
    assert_job_mismatch!([Pair; 2], [f32; 2], *mut f64, "expected `float`, found `f64`");
    assert_job_mismatch!([Pair; 2], [f32; 2], f64, "expected a pointer, found a value");
    assert_job_mismatch!([Pair; 2], [f32; 2], u32, "expected 8 bytes, found 4");
}

#[test]
fn fields_that_only_one_side_names_are_refused() {
    define!(Partial { count: i32, scale: f32 } => count);
    assert_mismatch::<Partial>("Pair", "does not list the field `scale`");
    define!(Extra { count: i32, scale: f32, end: [u8; 0] } => count, scale, end);
    assert_mismatch::<Extra>("Pair", "the field `end` was not named with `Program::fields`");

    #[derive(Clone, Copy)]
    #[repr(C)]
    struct Plain(f32, i32);
    impl Value for Plain {}
    assert_mismatch::<Plain>("Pair", "listed with `impl_value!`");
    assert_mismatch::<[f32; 2]>("Pair", "listed with `impl_value!`");

    let advice = ["name them with `Program::fields`"];
    assert_fails(MODULE.kernel::<(Pair,)>("take<Unlisted>"), ErrorKind::TypeMismatch, &advice);
    assert_fails(MODULE.check_fields::<Pair>("Unlisted"), ErrorKind::NotFound, &advice);
    MODULE.kernel_by_size::<(Pair,)>("take<Unlisted>").unwrap();
}

#[test]
fn fields_are_checked_in_a_list_of_arguments_and_after_a_link() {
    define!(Swapped { scale: f32, count: i32 } => count, scale);
    let [stream] = streams();
    let linked = cuda_core::build(&device(), &Linker::new().program(program())).unwrap();
    let take = linked.kernel::<Dynamic>("take<Pair>").unwrap();
    // SAFETY: the kernel does nothing.
    let launch = |args: &ArgList| unsafe { take.launch(&stream, one_thread(), args) };
    launch(ArgList::new().push(Pair { count: 1, scale: 1.0 })).unwrap();
    launch(ArgList::new().push_bytes(&[0; 8])).unwrap();
    let swapped = launch(ArgList::new().push(Swapped { count: 1, scale: 1.0 }));
    assert_fails(swapped, ErrorKind::TypeMismatch, &["`count` is at byte 0"]);
}
