//! Buffers that one graph has yet to write, and that another graph uses or overwrites.

use cuda_core::{Arena, Conditional, ErrorKind, VirtualVec};

use super::*;
use crate::errors::assert_fails;

fn buffer_of(stream: &Stream, value: u32) -> Result<Buffer<u32>> {
    Buffer::from_slice(stream, &[value; 4])
}

fn vector_of_one(stream: &Stream) -> VirtualVec<u32> {
    let mut vector = VirtualVec::new(&device(), 1024).unwrap();
    vector.extend_from_slice(stream, &[1]).unwrap();
    vector
}

#[test]
fn the_child_that_runs_last_decides_what_a_shared_arena_holds() {
    let [a] = streams();
    let arena = Arena::new(&device());
    let (overwriter, ()) = Graph::capture_in(&a, &arena, |s| buffer_of(s, 1).map(drop)).unwrap();
    let (maker, result) = Graph::capture_in(&a, &arena, |s| buffer_of(s, 2)).unwrap();
    let run_children = |children: &[&Graph]| {
        let embed = |s: &Stream| children.iter().try_for_each(|child| child.embed(s));
        run(&Graph::capture(&a, embed).unwrap().0, &a);
        result.to_vec(&a)
    };
    assert_fails(run_children(&[&maker, &overwriter]), ErrorKind::Capture, &["overwritten"]);
    assert_eq!(run_children(&[&maker, &overwriter, &maker]).unwrap(), [2; 4]);
}

#[test]
fn a_graph_that_uses_grown_elements_cannot_launch_before_the_graph_that_grows_them() {
    let [a] = streams();
    for is_launched in [true, false] {
        let mut vector = vector_of_one(&a);
        let mut copy = Buffer::zeros(&a, 2).unwrap();
        let (older, ()) = captured(&a, |s| copy.slice_mut(..1)?.copy_from(s, &vector)).unwrap();
        let (grower, ()) = captured(&a, |s| vector.extend_from_slice(s, &[2])).unwrap();
        let (newer, ()) = captured(&a, |s| copy.copy_from(s, &vector)).unwrap();
        assert_fails(newer.launch(&a), ErrorKind::Capture, &["has not been launched"]);
        if is_launched {
            grower.launch(&a).unwrap();
            newer.launch(&a).unwrap();
            assert_eq!(copy.to_vec(&a).unwrap(), [1, 2]);
        } else {
            drop(grower);
            assert_fails(newer.launch(&a), ErrorKind::Capture, &["dropped without writing"]);
        }
        older.launch(&a).unwrap();
    }
}

#[test]
fn pending_growth_that_was_truncated_away_does_not_block_later_uses() {
    let [a] = streams();
    let mut vector = vector_of_one(&a);
    let [unused, used] = [2, 3].map(|value| {
        vector.truncate(1);
        captured(&a, |s| vector.extend_from_slice(s, &[value])).unwrap().0
    });
    used.launch(&a).unwrap();
    assert_eq!(vector.to_vec(&a).unwrap(), [1, 3]);
    drop(unused);
    assert_eq!(vector.to_vec(&a).unwrap(), [1, 3]);
}

#[test]
fn a_body_accepts_a_child_graph_only_once_the_childs_buffers_have_been_written() {
    let [a] = streams();
    let (child, result) = Graph::capture(&a, |s| buffer_of(s, 2)).unwrap();
    let never = Conditional::when(&Buffer::zeros(&a, 1).unwrap()).unwrap();
    let capture = || Graph::capture(&a, |s| never.capture(s, |s, _| child.embed(s)));
    assert_fails(capture(), ErrorKind::Capture, &["launch the graph once"]);
    let add = |graph: &mut Graph, _| graph.add(Task::child(&child)?, &[]).map(drop);
    let added = Graph::new(&device()).unwrap().add_conditional(&never, &[], add);
    assert_fails(added, ErrorKind::Capture, &["launch the graph once"]);

    run(&child, &a);
    run(&capture().unwrap().0, &a);
    assert_eq!(uniform_value(&a, &result), 2);
}

#[test]
fn a_raw_launch_of_an_executable_makes_its_results_readable() {
    let [a] = streams();
    let (executable, result) = captured(&a, |s| buffer_of(s, 2)).unwrap();
    // SAFETY: both handles are live, and the stream is synchronised before anything is dropped.
    with_context_current(|| unsafe { sys::cuGraphLaunch(executable.as_raw(), a.as_raw()) })
        .unwrap();
    a.synchronize().unwrap();
    assert_eq!(uniform_value(&a, &result), 2);
}
