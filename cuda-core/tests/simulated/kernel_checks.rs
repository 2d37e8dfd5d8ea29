//! What the simulator reports about a kernel: races between its threads, reads of unwritten shared
//! memory, early accesses of a programmatic launch, and instructions that are not modelled.

use cuda_core::{Buffer, ErrorKind, Graph, Grid, Image, Kernel, Launch, Module, Stream, Task};
use cuda_sim::{Machine, Report, ReportKind, Sim};

use crate::errors::assert_fails;
use crate::fixture::*;
use crate::hazards::{SOURCE, cases};

/// Asserts that there is exactly one report, which has this `kind` and all of the `words`.
#[track_caller]
fn take_only_report(sim: &Sim, kind: ReportKind, words: &[&str]) -> Report {
    let reports = sim.take_reports();
    let [report] = &reports[..] else { panic!("expected one with {words:?}, found {reports:#?}") };
    assert_eq!(report.kind(), kind, "{report}");
    for word in words {
        assert!(report.to_string().contains(word), "no `{word}` in: {report}");
    }
    report.clone()
}

#[test]
fn each_planted_bug_gets_one_report_with_its_lines_and_its_fix_gets_none() {
    Machine::new().run(|sim| {
        for case in cases() {
            case.run(true).unwrap();
            assert_eq!(sim.take_reports(), [], "{}", case.kernel);

            let (kind, words) = case.report;
            for _ in 0..2 {
                assert_eq!(case.run(false).is_err(), kind == ReportKind::UndefinedInKernel);
            }
            let name = format!("the kernel `{}`", case.kernel);
            let report = take_only_report(sim, kind, &[&name, words, "of block ["]).to_string();
            let marker = format!("@{}", case.kernel);
            let marked = SOURCE.lines().zip(1..).filter(|(line, _)| line.contains(&marker));
            let numbers = Vec::from_iter(marked.map(|(_, number)| number));
            assert_ne!(numbers, [0; 0], "{marker}");
            for number in numbers {
                let names_line = |end| report.contains(&format!("hazards.cu:{number}{end}"));
                assert!(names_line(' ') || names_line(','), "no line {number} in: {report}");
            }
            assert!(!report.contains("/include/"), "{report}");
        }
    });
}

#[test]
fn without_kernel_checks_nothing_is_reported_and_copies_still_come_late() {
    Machine::new().kernel_checks(false).run(|_| {
        for case in cases().iter().filter(|case| case.report.0 != ReportKind::UndefinedInKernel) {
            let expected = Vec::from_iter((0..case.len).map(case.result));
            assert_eq!(case.run(true).unwrap(), expected, "{}", case.kernel);
            let results = case.run(false).unwrap();
            if case.kernel == "wait_for_group" {
                assert_eq!(results, [&expected[..32], &[0xCDCD_CDCD; 32]].concat());
            }
        }
    });
}

#[test]
fn a_race_between_distant_blocks_of_a_large_grid_names_both_threads() {
    let source = "__global__ void wraps(unsigned* x, unsigned n) {
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        x[i % n] = i;
    }";
    Machine::new().run(|sim| {
        let [a] = streams();
        let kernel = compiled::<(*mut u32, u32)>(source, "wraps");
        let n = (1 << 20) - 1;
        let mut x = Buffer::zeros(&a, n).unwrap();
        // SAFETY: the kernel writes within `n` elements.
        unsafe { kernel.launch(&a, Grid::cover(n, 256), (&mut x, n as u32)) }.unwrap();
        let threads = ["[255, 0, 0] of block [4095, 0, 0]", "[0, 0, 0] of block [0, 0, 0]"];
        take_only_report(sim, ReportKind::Race, &threads);
    });
}

#[test]
fn misuse_of_copies_and_barriers_stops_the_kernel() {
    for (statement, words) in [
        ("mbarrier.arrive.shared.b64 _, [s];", "not initialised"),
        ("mbarrier.init.shared.b64 [s], 0;", "invalid count"),
        ("mbarrier.init.shared.b64 [s], 1; mbarrier.arrive.shared.b64 _, [s], 2;", "more often"),
        ("cp.async.ca.shared.global [s], [0], 4, 8;", "source size"),
        ("cp.async.ca.shared.global [s + 4], [0], 8, 0;", "misaligned"),
        ("cp.async.ca.shared.global [s + 128], [0], 8, 0;", "which has 128 bytes"),
        ("mapa.shared::cluster.u32 r, s, 1; ld.shared::cluster.u32 r, [r];", "which has 128 bytes"),
        ("@p barrier.cluster.arrive; @p barrier.cluster.wait; bar.sync 0;", "never arrive"),
        ("@p ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r}, [s]; bar.sync 0;", "never arrive"),
    ] {
        Machine::new().run(|sim| {
            let ptx = format!(
                ".version 8.0\n.target sm_90\n.address_size 64
                .entry k() {{
                    .shared .align 16 .b8 s[128]; .reg .b32 r; .reg .pred p;
                    mov.u32 r, %laneid; setp.lt.u32 p, r, 16;
                    {statement}
                }}"
            );
            let stream = device().new_stream().unwrap();
            let module = Module::load(&device(), &Image::from_ptx(&ptx).unwrap()).unwrap();
            // SAFETY: the simulator stops the kernel.
            unsafe { module.kernel::<()>("k").unwrap().launch(&stream, Grid::new([1], [32]), ()) }
                .unwrap();
            stream.synchronize().unwrap_err();
            let reports = sim.take_reports();
            assert!(reports.len() == 1 && reports[0].to_string().contains(words), "{reports:?}");
        });
    }
}

const CHAIN_SOURCE: &str = r#"
// Copies a value. Bit 0 of `how` delays the wait until after the read, and bit 1 lets the next
// kernel start before the wait.
__global__ void pass_on(const unsigned* from, unsigned* to, unsigned how) {
    if (how & 2) asm volatile("griddepcontrol.launch_dependents;");
    if (!(how & 1)) asm volatile("griddepcontrol.wait;" ::: "memory");
    unsigned value = *from;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    *to = value;
}"#;
const READS_EARLY: u32 = 1;
const STARTS_NEXT_EARLY: u32 = 2;

/// A programmatic launch of `pass_on`: the element that it reads, and its `how`. Launch number `n`
/// writes element `n + 1`.
type Link = (usize, u32);
type PassOn = Kernel<(*const u32, *mut u32, u32)>;

fn launch_chain(stream: &Stream, kernel: &PassOn, x: &mut [Buffer<u32>], chain: &[Link]) {
    for (index, &(from, how)) in chain.iter().enumerate() {
        let (before, after) = x.split_at_mut(index + 1);
        let launch = Launch::new(one_thread()).programmatic();
        // SAFETY: both buffers have an element. Only the simulator runs the early reads.
        unsafe { kernel.launch(stream, launch, (&before[from], &mut after[0], how)) }.unwrap();
    }
}

#[test]
fn a_programmatic_launch_may_touch_only_finished_results_before_its_wait() {
    Machine::new().run(|sim| {
        let [a] = streams();
        let kernel: PassOn = compiled(CHAIN_SOURCE, "pass_on");
        let mut x = [(); 4].map(|()| Buffer::zeros(&a, 1).unwrap());
        for (chain, races) in [
            (&[(0, 0), (1, 0)][..], false),
            (&[(0, 0), (1, READS_EARLY)], true),
            (&[(0, 0), (0, READS_EARLY)], false),
            // The second kernel's wait shows that the first has finished, unless it comes too late.
            (&[(0, 0), (1, 0), (1, READS_EARLY)], false),
            (&[(0, 0), (1, STARTS_NEXT_EARLY), (1, READS_EARLY)], true),
            (&[(0, 0), (1, STARTS_NEXT_EARLY), (1, 0)], false),
        ] {
            let check = || match races {
                true => _ = take_only_report(sim, ReportKind::Race, &["griddepcontrol.wait"]),
                false => assert_eq!(sim.take_reports(), [], "{chain:?}"),
            };
            a.synchronize().unwrap();
            launch_chain(&a, &kernel, &mut x, chain);
            check();
            let work = |s: &Stream| {
                launch_chain(s, &kernel, &mut x, chain);
                Ok(())
            };
            captured(&a, work).unwrap().0.launch(&a).unwrap();
            check();
        }
    });
}

#[test]
fn a_node_starts_early_after_each_of_its_programmatic_edges() {
    Machine::new().run(|sim| {
        let [a] = streams();
        let kernel: PassOn = compiled(CHAIN_SOURCE, "pass_on");
        let [zero, mut x, mut y, mut z] = [(); 4].map(|()| Buffer::zeros(&a, 1).unwrap());
        for (reads_y, how) in [(false, 0), (true, 0), (false, READS_EARLY), (true, READS_EARLY)] {
            let mut graph = Graph::new(&device()).unwrap();
            let mut add = |from: &Buffer<u32>, to: &mut Buffer<u32>, how, after: &[_]| {
                let launch = Launch::new(one_thread()).programmatic();
                // SAFETY: both buffers have an element. Only the simulator runs the early reads.
                graph.add(unsafe { Task::kernel(&kernel, launch, (from, to, how)) }.unwrap(), after)
            };
            let first = [&mut x, &mut y].map(|to| add(&zero, to, 0, &[]).unwrap());
            add(if reads_y { &y } else { &x }, &mut z, how, &first).unwrap();
            graph.instantiate().unwrap().launch(&a).unwrap();
            assert_eq!(sim.take_reports().len(), usize::from(how == READS_EARLY));
        }
    });
}

#[test]
fn what_is_not_modelled_stops_only_a_launch_that_reaches_it() {
    let source = r#"__global__ void exotic(unsigned* x, int which) {
        if (which == 1) asm volatile("pmevent 1;");
        if (which == 2) asm volatile("mov.u32 %0, %%pm3;" : "=r"(*x));
        if (which == 3) *x = (size_t)malloc(4);
        *x += 1;
    }"#;
    Machine::new().run(|sim| {
        let [a, b] = streams();
        let kernel = compiled::<(*mut u32, i32)>(source, "exotic");
        let mut x = Buffer::zeros(&a, 1).unwrap();
        for (which, what) in [(1, "`pmevent`"), (2, "`%pm3`"), (3, "`malloc`")] {
            // SAFETY: the kernel touches one element.
            unsafe { kernel.launch(&a, one_thread(), (&mut x, which)) }.unwrap();
            take_only_report(sim, ReportKind::NotModelled, &["exotic", what]);
            b.synchronize().unwrap();
            assert_fails(a.synchronize(), ErrorKind::Unsupported, &[]);
            // SAFETY: as above.
            unsafe { kernel.launch(&a, one_thread(), (&mut x, 0)) }.unwrap();
            assert_eq!(x.to_vec(&a).unwrap(), [which as u32]);
        }
    });
}

#[test]
fn unmodelled_declarations_and_directives_stop_only_the_kernels_that_use_them() {
    let ptx = ".version 8.0\n.target sm_75\n.address_size 64
        .global .texref picture;
        .entry uses_reference() { .reg .b64 handle; mov.u64 handle, picture; }
        .entry has_directive() .blocksareclusters { ret; }
        .entry has_parameter(.param .surfref surface) { ret; }
        .entry plain() { ret; }";
    Machine::new().run(|sim| {
        let [a] = streams();
        let module = Module::load(&device(), &Image::from_ptx(ptx).unwrap()).unwrap();
        let run = |name| {
            // SAFETY: the kernels touch no memory.
            unsafe { module.kernel::<()>(name).unwrap().launch(&a, one_thread(), ()) }.unwrap();
            a.synchronize()
        };
        for (name, what) in
            [("uses_reference", "`.texref`"), ("has_directive", "`.blocksareclusters`")]
        {
            assert_fails(run(name), ErrorKind::Unsupported, &[]);
            take_only_report(sim, ReportKind::NotModelled, &[name, what]);
        }
        run("plain").unwrap();
    });
}

#[test]
#[should_panic(expected = "NotModelled")]
fn a_stopped_launch_fails_a_test_that_ignores_the_error() {
    Machine::new().run(|_| {
        let [a] = streams();
        let kernel = compiled::<()>(r#"__global__ void k() { asm volatile("pmevent 1;"); }"#, "k");
        // SAFETY: the kernel touches no memory.
        unsafe { kernel.launch(&a, one_thread(), ()) }.unwrap();
        let _ = a.synchronize();
    });
}
