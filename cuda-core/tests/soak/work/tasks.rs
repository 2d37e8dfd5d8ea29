//! Turns work into the tasks of a graph that is built without a capture.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::pod_read_unaligned;
use cuda_core::{Graph, Node, Result, Task};

use super::Work;
use crate::memory::Memory;
use crate::world::World;

/// Builds a graph with a node for each of `works`. No edges are given, so the library must infer
/// all of them.
pub(crate) fn build_graph(
    world: &World,
    memory: &mut Memory,
    works: &[Work],
) -> Result<(Graph, Vec<Node>)> {
    let mut graph = Graph::new(world.device)?;
    let add = |work| graph.add(task(world, memory, work)?, &[]);
    let nodes = works.iter().map(add).collect::<Result<_>>()?;
    Ok((graph, nodes))
}

pub(crate) fn task(world: &World, memory: &mut Memory, work: &Work) -> Result<Task> {
    match work {
        Work::Fill { to, pattern } => {
            let mut target = memory.view_mut(*to)?;
            match pattern.len() {
                1 => Task::fill(&mut target, pattern[0]),
                2 => Task::fill(&mut *target.cast_mut::<u16>()?, pod_read_unaligned(pattern)),
                _ => Task::fill(&mut *target.cast_mut::<u32>()?, pod_read_unaligned(pattern)),
            }
        }
        Work::Copy { to, from } => {
            let [mut target, source] = memory.views(*to, *from)?;
            Task::copy(&mut target, &source)
        }
        Work::Launch { to, from: None, params } => {
            world.kernels.task(params, &mut memory.view_mut(*to)?, None)
        }
        Work::Launch { to, from: Some(from), params } => {
            let [mut target, source] = memory.views(*to, *from)?;
            world.kernels.task(params, &mut target, Some(&source))
        }
        Work::Callback => {
            let calls = memory.callbacks.clone();
            Ok(Task::host(move || _ = calls.fetch_add(1, Relaxed)))
        }
        Work::Child(inner) => Task::child(&build_graph(world, memory, inner)?.0),
        Work::Upload { .. }
        | Work::Pitched { .. }
        | Work::Batch { .. }
        | Work::ForeignLaunch { .. }
        | Work::ThroughTemporary { .. }
        | Work::Grow { .. }
        | Work::Fork(_)
        | Work::Conditional { .. }
        | Work::Fail(_) => unreachable!("there is no task for {work:?}"),
    }
}
