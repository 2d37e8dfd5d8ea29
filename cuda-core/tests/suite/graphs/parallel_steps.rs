//! Steps whose independent work runs side by side, and drawings of steps.

use std::collections::BTreeMap;

use cuda_core::{Batch, Conditional, Launch, PinnedBuffer, Steps};

use super::*;

/// What a drawing shows about a graph's top level.
#[derive(Debug, PartialEq)]
struct Layout {
    nodes: usize,
    /// The number of nodes on the longest path.
    depth: usize,
    /// The most nodes that have the same depth.
    width: usize,
}

impl Layout {
    /// Reads a drawing whose edges are listed in an order in which they can run.
    fn of(dot: &str) -> Self {
        let mut depths = BTreeMap::<_, usize>::new();
        for line in dot.lines() {
            match Vec::from_iter(line.split_whitespace())[..] {
                [from, "->", to, ..] => {
                    let depth = depths[to].max(depths[from] + 1);
                    depths.insert(to, depth);
                }
                [name, label, ..] if label.starts_with("[label") => _ = depths.insert(name, 1),
                _ => {}
            }
        }
        let depth = depths.values().copied().max().unwrap_or(0);
        let count_at = |depth| depths.values().filter(|&&other| other == depth).count();
        Self { nodes: depths.len(), depth, width: (1..=depth).map(count_at).max().unwrap_or(0) }
    }
}

fn parallel_steps() -> Steps {
    Steps::new(&device()).parallel()
}

/// Adds `amount` to `values` four times, each time through a new temporary.
fn chain(stream: &Stream, values: &mut Buffer<u32>, amount: u32) -> Result<()> {
    let mut current = values.clone_on(stream)?;
    for _ in 0..4 {
        let mut next = Buffer::zeros(stream, values.len())?;
        copy_after(stream, &current, &mut next, 200);
        add(stream, &mut next, amount)?;
        current = next;
    }
    values.copy_from(stream, &current)
}

#[test]
fn chains_that_are_queued_one_after_another_run_side_by_side_despite_their_temporaries() {
    let [a] = streams();
    let mut buffers = zeros::<3>(&a);
    let mut step = |s: &Stream, round: u32| {
        buffers.iter_mut().zip(1..).try_for_each(|(values, i)| chain(s, values, round * i))
    };
    let in_order = Steps::new(&device()).to_dot(&a, |s| step(s, 1)).unwrap();
    assert_eq!(Layout::of(&in_order), Layout { nodes: 42, depth: 42, width: 1 });

    // The fills of the temporaries depend on nothing, so they run beside the first copies.
    let mut steps = parallel_steps();
    let layout = Layout::of(&steps.to_dot(&a, |s| step(s, 1)).unwrap());
    assert_eq!(layout, Layout { nodes: 42, depth: 10, width: 15 });
    for round in 1..=3 {
        steps.run(&a, |s| step(s, round)).unwrap();
    }
    assert_eq!(buffers.each_ref().map(|values| uniform_value(&a, values)), [24, 48, 72]);
    assert_eq!(steps.statistics().instantiations, 1);
}

#[test]
fn at_most_sixteen_launches_run_side_by_side() {
    let [a] = streams();
    let mut buffers = zeros::<64>(&a);
    let [source, mut total] = zeros(&a);
    let step = |s: &Stream| {
        for buffer in &mut buffers {
            copy_after(s, &source, buffer, 0);
        }
        let all = buffers.iter().fold(Launch::new(one_thread()), |launch, it| launch.reads(it));
        // SAFETY: one thread changes one element.
        unsafe { KERNELS.add.launch(s, all, (&mut total, 1, 1)) }
    };
    let dot = parallel_steps().to_dot(&a, step).unwrap();
    assert_eq!(Layout::of(&dot), Layout { nodes: 65, depth: 5, width: 16 });
    assert_eq!(dot.matches("->").count(), 64, "no edge is implied by the others");
}

#[test]
fn reads_and_writes_of_one_buffer_keep_their_order_even_through_disjoint_views() {
    let [a] = streams();
    let mut steps = parallel_steps();
    let [plain, shared, mut early, mut late] = zeros(&a);
    // SAFETY: all work on the view is queued on one stream.
    let disjoint = unsafe { shared.into_shared().unwrap().assume_disjoint() };
    for mut values in [plain.into_shared().unwrap(), disjoint] {
        let step = |s: &Stream| {
            fill_after(s, &mut values, 1, SLOW);
            copy_after(s, &values, &mut early, SLOW);
            values.fill(s, 2)?;
            add(s, &mut values, 1)?;
            late.copy_from(s, &values)
        };
        steps.run(&a, step).unwrap();
        assert_eq!([uniform_value(&a, &early), uniform_value(&a, &late)], [1, 3]);
    }
}

#[test]
fn a_step_whose_buffers_begin_to_overlap_gets_the_order_that_they_need() {
    let [a] = streams();
    let mut steps = parallel_steps();
    let [mut first, second, mut copied] = zeros(&a);
    for (round, reads_first) in (1..).zip([false, true, false, true]) {
        let step = |s: &Stream| {
            fill_after(s, &mut first, round, SLOW);
            copy_after(s, if reads_first { &first } else { &second }, &mut copied, 0);
            Ok(())
        };
        steps.run(&a, step).unwrap();
        assert_eq!(uniform_value(&a, &copied), if reads_first { round } else { 0 });
    }
    assert_eq!(steps.statistics().instantiations, 2);
}

#[test]
fn callbacks_and_foreign_calls_keep_their_place_among_all_other_work() {
    let [a] = streams();
    let mut steps = parallel_steps();
    let [mut x, mut y, mut z] = zeros(&a);
    let mut flag = PinnedBuffer::zeros(&device(), 1).unwrap();
    let seen = Arc::new(AtomicU32::new(0));
    let step = |s: &Stream| {
        fill_after(s, &mut x, 1, SLOW);
        fill_after(s, &mut flag, 9, SLOW);
        let (address, seen) = (flag.address() as usize, seen.clone());
        // SAFETY: the test keeps the pinned memory alive, and no kernel writes it any more.
        let read_flag = move || unsafe { std::ptr::with_exposed_provenance::<u32>(address).read() };
        s.host_callback(move || seen.store(read_flag(), SeqCst))?;
        // This fill declares nothing.
        foreign_fill(s, &mut x, 2)?;
        add(s, &mut x, 1)?;
        fill_after(s, &mut y, 4, SLOW);
        // This call declares a write, and queues nothing.
        s.with_raw(&mut y, |_, _| ())?;
        z.copy_from(s, &y)
    };
    steps.run(&a, step).unwrap();
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &z), seen.load(SeqCst)], [3, 4, 9]);
}

#[test]
fn large_temporaries_still_share_their_bytes() {
    let [a] = streams();
    let mut steps = parallel_steps();
    let mut firsts = zeros::<12>(&a);
    let step = |s: &Stream| {
        firsts.iter_mut().zip(1..).try_for_each(|(first, value)| {
            let mut temporary = Buffer::<u32>::uninit(s, 24 * MIB / 4)?;
            fill_after(s, &mut temporary.slice_mut(..64)?, value, 500);
            first.copy_from(s, &*temporary.slice(..64)?)
        })
    };
    steps.run(&a, step).unwrap();
    assert_eq!(Vec::from_iter(firsts.iter().map(|it| uniform_value(&a, it) - 1)), counting(12));
    assert!(steps.statistics().arena_bytes <= (24 + 64) * MIB, "{:?}", steps.statistics());
}

#[test]
fn a_fork_follows_only_the_launch_that_it_needs() {
    let [a, b] = streams();
    let [mut x, mut y, mut z] = zeros(&a);
    let mut step = |s: &Stream| {
        b.follow(s)?;
        fill_after(s, &mut x, 5, SLOW);
        (0..3).try_for_each(|_| add(s, &mut y, 1))?;
        copy_after(&b, &x, &mut z, 0);
        add(&b, &mut z, 1)?;
        add(s, &mut y, 1)
    };
    for mut steps in [Steps::new(&device()), parallel_steps()] {
        let dot = steps.to_dot(&a, &mut step).unwrap();
        assert_eq!(Layout::of(&dot), Layout { nodes: 7, depth: 5, width: 2 });
        steps.run(&a, &mut step).unwrap();
    }
    assert_eq!([uniform_value(&a, &y), uniform_value(&a, &z)], [8, 6]);
}

#[test]
fn a_drawing_shows_kernels_programmatic_edges_and_bodies_and_runs_nothing() {
    let [a] = streams();
    let source = "__global__ void waits() { asm volatile(\"griddepcontrol.wait;\"); }";
    let waits = compiled::<()>(source, "waits");
    let [mut x] = zeros(&a);
    let condition = Buffer::from_slice(&a, &[1]).unwrap();
    let mut steps = Steps::new(&device());
    for has_conditional in [false, true] {
        let step = |s: &Stream| {
            add(s, &mut x, 1)?;
            // SAFETY: the kernel touches no memory.
            unsafe { waits.launch(s, Launch::new(one_thread()).programmatic(), ()) }?;
            if has_conditional {
                Conditional::when(&condition)?.capture(s, |s, _| x.fill(s, 7))?;
            }
            Ok(())
        };
        let dot = steps.to_dot(&a, step).unwrap();
        assert!(dot.contains("waits()") && dot.contains("add"), "{dot}");
        assert_eq!(dot.matches("style=dashed").count(), 1, "{dot}");
        assert_eq!(dot.contains("body 0") && dot.contains("fill"), has_conditional, "{dot}");
    }
    assert_eq!((uniform_value(&a, &x), steps.statistics().kept), (0, 0));
}

#[test]
fn empty_and_unusual_steps_can_be_drawn_and_repeated_in_both_modes() {
    cuda_sim::isolate(&[], || {
        let [a, b] = streams();
        let nothing = compiled::<()>("__global__ void nothing() {}", "nothing");
        let condition = Buffer::from_slice(&a, &[1]).unwrap();
        let child = Graph::capture(&a, |_| Ok(())).unwrap().0;
        let pinned = PinnedBuffer::from_slice(&device(), &[1u32; 64]).unwrap();
        for mut steps in [Steps::new(&device()), Steps::new(&device()).parallel()] {
            let [mut x, mut y] = zeros(&a);
            let mut sums = Buffer::zeros(&a, 60).unwrap();
            for kind in 0..10 {
                let mut step = |s: &Stream, round| match kind {
                    0 => Ok(()),
                    1 => Buffer::<u32>::uninit(s, 4).map(drop),
                    2 => b.follow(s).and_then(|()| s.follow(&b)),
                    3 => s.with_raw(&mut x, |_, _| s.with_raw(&mut y, |_, _| ()))?,
                    4 => Batch::new().queue(s),
                    5 => child.embed(s),
                    6 => {
                        // SAFETY: the kernel touches no memory.
                        unsafe { nothing.launch(s, Launch::new(one_thread()), ()) }?;
                        add_to_each(s, &mut sums, round)
                    }
                    7 => {
                        b.follow(s)?;
                        add(&b, &mut x, 1)?;
                        add(&b, &mut y, 1)?;
                        Conditional::when(&condition)?.capture(s, |s, _| {
                            add(s, &mut x, 1)?;
                            let mut batch = Batch::new();
                            batch.copy_parts(&mut y, &x, [(0, 0..64)])?;
                            batch.queue(s)
                        })?;
                        add(&b, &mut y, 1)
                    }
                    8 => {
                        let mut wide = Buffer::<[u32; 3]>::uninit(s, 100)?;
                        wide.fill(s, [1, 2, round])?;
                        let mut temporary = Buffer::uninit(s, 64)?;
                        temporary.copy_from(s, &pinned)?;
                        temporary.resize(s, 500, round)
                    }
                    _ => {
                        add(s, &mut x, 0)?;
                        x.slice_mut(..0)?.fill(s, 1)?;
                        let _ = x.copy_from(s, &*y.slice(..3)?);
                        b.follow(s)?;
                        x.slice_mut(..0)?.copy_from(&b, &*y.slice(..0)?)?;
                        add(s, &mut x, 0)
                    }
                };
                steps.to_dot(&a, |s| step(s, 0)).unwrap();
                for round in 0..14 {
                    let ran = steps.run(&a, |s| step(s, round)).and_then(|()| a.synchronize());
                    ran.unwrap_or_else(|error| panic!("kind {kind}, round {round}: {error}"));
                }
            }
            assert_eq!([uniform_value(&a, &x), uniform_value(&a, &y)], [28, 29]);
        }
    });
}
