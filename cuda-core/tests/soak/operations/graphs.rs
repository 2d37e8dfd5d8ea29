//! Operations on graphs that a program keeps, and replays, updates or edits between other
//! operations.

use std::{mem, slice};

use cuda_core::{Buffer, ErrorKind, Executable, Graph, Node, Stream};

use crate::failure::{Outcome, allow_error, compare, ensure, expect_error};
use crate::memory::{REACHABLE, Slot};
use crate::model::{Id, Span};
use crate::program::Program;
use crate::random::MIB;
use crate::work::{self, Kind, Queue, Setting, Work};

const MAX_GRAPHS: usize = 4;

/// How a graph was made.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Origin {
    Captured,
    CapturedInSharedArena,
    Tasks,
}

/// What a graph does when it is replayed.
struct Contents {
    origin: Origin,
    template: Vec<Kind>,
    works: Vec<Work>,
    result: Option<GraphResult>,
    /// The containers that the graph uses.
    used: Vec<Id>,
    /// Whether one of those containers has moved, after which launching the graph must fail.
    is_stale: bool,
}

/// A buffer that the capture allocated and returned. Each replay ends by copying `source` into it.
struct GraphResult {
    buffer: Buffer<u8>,
    source: Span,
    /// The bytes that the last replay wrote, or `None` before the first replay.
    expected: Option<Vec<u8>>,
    /// Whether another graph in the same arena has been replayed since this graph was.
    may_be_overwritten: bool,
}

/// An executable graph, and the model of what it does.
pub(crate) struct KeptGraph {
    executable: Executable,
    contents: Contents,
    /// The node of each work, if the graph was built from tasks and has not been updated.
    nodes: Vec<Node>,
    /// The positions of the works whose nodes are disabled.
    disabled: Vec<usize>,
}

impl KeptGraph {
    pub(crate) fn uses(&self, id: Id) -> bool {
        self.contents.used.contains(&id)
    }

    /// Records that the container `id` has moved.
    pub(crate) fn notice_move(&mut self, id: Id) {
        self.contents.is_stale |= self.uses(id);
    }
}

impl Contents {
    fn list_used(&mut self) {
        self.used = Vec::from_iter(self.result.as_ref().map(|result| result.source.id));
        for work in &self.works {
            work.walk(&mut |work| self.used.extend(work.containers()));
        }
    }

    /// Returns whether the graph is a captured chain of launches with no options. An update from
    /// one such graph to another must succeed.
    fn is_plain_chain(&self) -> bool {
        let is_plain =
            |work: &Work| matches!(work, Work::Launch { params, .. } if !params.has_options());
        self.origin != Origin::Tasks && self.result.is_none() && self.works.iter().all(is_plain)
    }
}

/// A graph that has not been instantiated yet.
struct NewGraph {
    graph: Graph,
    /// The node of each work, if the graph was built from tasks.
    nodes: Vec<Node>,
    contents: Contents,
}

/// Makes a graph from `template`, with newly chosen parameters.
fn make(
    program: &mut Program,
    origin: Origin,
    template: Vec<Kind>,
    has_result: bool,
) -> Outcome<NewGraph> {
    let setting = if origin == Origin::Tasks { Setting::Tasks } else { Setting::Captured };
    let works = program.chooser(setting).of_kinds(&template);
    let source = has_result.then(|| program.memory.choose_span(&mut program.rng, REACHABLE, MIB));
    program.note(format_args!("{origin:?}, with the result {source:?}"));
    program.note_works(&works);

    let graph;
    let mut nodes = Vec::new();
    let mut result = None;
    if origin == Origin::Tasks {
        (graph, nodes) = work::build_graph(program.world, &mut program.memory, &works)?;
    } else {
        let [stream, side_stream] = program.own_streams();
        let mut queue =
            Queue { world: program.world, memory: &mut program.memory, side_stream: &side_stream };
        let body = |stream: &Stream| {
            queue.submit_all(stream, &works)?;
            let Some(source) = source else { return Ok(None) };
            let mut buffer = Buffer::uninit(stream, source.len)?;
            buffer.copy_from(stream, &*queue.memory.view(source)?)?;
            Ok(Some(GraphResult { buffer, source, expected: None, may_be_overwritten: false }))
        };
        (graph, result) = match origin {
            Origin::Captured => Graph::capture(&stream, body),
            _ => Graph::capture_in(&stream, &program.shared_arena, body),
        }?;
    }
    let mut contents =
        Contents { origin, template, works, result, used: Vec::new(), is_stale: false };
    contents.list_used();
    Ok(NewGraph { graph, nodes, contents })
}

/// Instantiates `graph`, adds it to the program's graphs, and may replay it at once.
fn keep(program: &mut Program, graph: &Graph, nodes: Vec<Node>, contents: Contents) -> Outcome {
    if program.graphs.len() == MAX_GRAPHS {
        discard(program)?;
    }
    let executable = graph.instantiate()?;
    if program.rng.one_in(8) {
        executable.upload(&program.stream())?;
    }
    program.graphs.push(KeptGraph { executable, contents, nodes, disabled: Vec::new() });
    let index = program.graphs.len() - 1;
    program.note(format_args!("it is graph {index}"));
    if program.rng.one_in(2) { replay_one(program, index) } else { Ok(()) }
}

pub(super) fn capture(program: &mut Program) -> Outcome {
    let origin = program.rng.pick(&[Origin::Captured, Origin::CapturedInSharedArena]);
    let template = program.chooser(Setting::Captured).template();
    let has_result = program.rng.one_in(2);
    let NewGraph { graph, nodes, contents } = make(program, origin, template, has_result)?;
    keep(program, &graph, nodes, contents)
}

pub(super) fn build(program: &mut Program) -> Outcome {
    let template = program.chooser(Setting::Tasks).template();
    let NewGraph { graph, nodes, contents } = make(program, Origin::Tasks, template, false)?;
    if program.rng.one_in(3) {
        program.note("a clone is instantiated");
        let clone = graph.try_clone()?;
        let nodes = nodes.into_iter().map(|node| clone.counterpart(node));
        let nodes = nodes.collect::<Result<_, _>>()?;
        drop(graph);
        return keep(program, &clone, nodes, contents);
    }
    keep(program, &graph, nodes, contents)
}

/// Chooses one of the graphs that pass `filter`.
fn choose(program: &mut Program, filter: fn(&KeptGraph) -> bool) -> Option<usize> {
    let indices = (0..program.graphs.len()).filter(|&index| filter(&program.graphs[index]));
    let indices = Vec::from_iter(indices);
    let index = (!indices.is_empty()).then(|| program.rng.pick(&indices))?;
    program.note(format_args!("graph {index}"));
    Some(index)
}

/// Updates an executable from a graph with the same template and new parameters.
pub(super) fn update(program: &mut Program) -> Outcome {
    let Some(index) = choose(program, |kept| kept.disabled.is_empty()) else { return Ok(()) };
    let old = &program.graphs[index].contents;
    let origin = old.origin;
    let template = old.template.clone();
    let has_result = old.result.is_some();
    let NewGraph { graph, contents, .. } = make(program, origin, template, has_result)?;
    let kept = &mut program.graphs[index];
    let updated = kept.executable.update(&graph);
    let is_updated = if kept.contents.is_plain_chain() && contents.is_plain_chain() {
        updated?;
        true
    } else {
        allow_error(ErrorKind::GraphMismatch, updated)?.is_some()
    };
    if is_updated {
        kept.contents = contents;
        kept.nodes.clear();
    } else {
        program.note("the update is rejected, so the executable must be unchanged");
    }
    drop(graph);
    replay_after_change(program, index)
}

/// Replays a graph once or twice, because the driver can apply a change correctly for one launch
/// and wrongly for the next.
fn replay_after_change(program: &mut Program, index: usize) -> Outcome {
    for _ in 0..program.rng.in_range(1..=2) {
        replay_one(program, index)?;
    }
    Ok(())
}

/// Enables or disables a node, or gives a launch other scalars and another grid.
pub(super) fn edit(program: &mut Program) -> Outcome {
    let can_edit = |kept: &KeptGraph| !kept.nodes.is_empty() && !kept.contents.is_stale;
    let Some(index) = choose(program, can_edit) else { return Ok(()) };
    let position = program.rng.in_range(..program.graphs[index].nodes.len());
    let kept = &mut program.graphs[index];
    let node = kept.nodes[position];
    let is_live = |span: Span| {
        let holds_span =
            |slot: &Slot| slot.id == span.id && span.range().end <= slot.container.len();
        program.memory.slots.iter().any(holds_span)
    };
    match kept.contents.works[position] {
        Work::Launch { to, from, params }
            if !params.has_options() && is_live(to) && from.is_none_or(is_live) =>
        {
            let params = program.world.kernels.plain_params(&mut program.rng);
            let work = Work::Launch { to, from, params };
            program.note(format_args!("node {position} is set"));
            program.note_works(slice::from_ref(&work));
            let task = work::task(program.world, &mut program.memory, &work)?;
            let kept = &mut program.graphs[index];
            // SAFETY: the task uses the same memory in the same way, so the edges still order it.
            unsafe { kept.executable.set(node, task) }?;
            kept.contents.works[position] = work;
        }
        Work::Launch { .. } | Work::Copy { .. } | Work::Fill { .. } => {
            let enables = kept.disabled.contains(&position);
            program.journal.note(format!("  node {position} is enabled: {enables}"));
            let changed = kept.executable.set_enabled(node, enables);
            let changed = match &kept.contents.works[position] {
                Work::Launch { params, .. } if params.is_cooperative() => {
                    let what = "disabling a cooperative kernel";
                    return expect_error(ErrorKind::Unsupported, what, changed);
                }
                // Some fills of 2-byte elements cannot be disabled, depending on their alignment.
                Work::Fill { pattern, .. } if pattern.len() == 2 && !enables => {
                    allow_error(ErrorKind::Unsupported, changed)?
                }
                _ => Some(changed?),
            };
            if changed.is_some() {
                kept.disabled.retain(|&other| other != position);
                if !enables {
                    kept.disabled.push(position);
                }
            }
        }
        _ => {}
    }
    replay_after_change(program, index)
}

pub(super) fn replay(program: &mut Program) -> Outcome {
    let Some(index) = choose(program, |_| true) else { return Ok(()) };
    replay_one(program, index)
}

/// Launches the graph at `index`, and applies its enabled works to the model.
fn replay_one(program: &mut Program, index: usize) -> Outcome {
    program.note(format_args!("replays graph {index}"));
    let stream = program.stream();
    let launched = program.graphs[index].executable.launch(&stream);
    if program.graphs[index].contents.is_stale {
        return expect_error(ErrorKind::Capture, "a replay after a buffer has moved", launched);
    }
    launched?;

    if program.graphs[index].contents.origin == Origin::CapturedInSharedArena {
        for KeptGraph { contents, .. } in &mut program.graphs {
            if let Some(result) = &mut contents.result {
                result.may_be_overwritten |= contents.origin == Origin::CapturedInSharedArena;
            }
        }
    }
    let KeptGraph { contents, disabled, .. } = &mut program.graphs[index];
    for (position, work) in contents.works.iter().enumerate() {
        if !disabled.contains(&position) {
            work.apply(&mut program.memory.model);
        }
    }
    if let Some(result) = &mut contents.result {
        result.expected = Some(program.memory.model.get(result.source).to_vec());
        result.may_be_overwritten = false;
    }
    Ok(())
}

/// Reads the buffer that a capture returned. That must fail before the first replay, and may fail
/// once another graph could have overwritten the buffer.
pub(super) fn read_result(program: &mut Program) -> Outcome {
    let Some(index) = choose(program, |kept| kept.contents.result.is_some()) else { return Ok(()) };
    let stream = program.stream();
    let result = program.graphs[index].contents.result.as_ref().expect("the graph has a result");
    let read = result.buffer.to_vec(&stream);
    let Some(expected) = &result.expected else {
        return expect_error(ErrorKind::Capture, "reading a result before any replay", read);
    };
    match allow_error(ErrorKind::Capture, read)? {
        Some(found) => compare("a graph's result", &found, expected),
        None => ensure(result.may_be_overwritten, || "a valid result cannot be read".into()),
    }
}

/// Drops an executable whose replays may not have finished.
pub(super) fn discard(program: &mut Program) -> Outcome {
    let Some(index) = choose(program, |_| true) else { return Ok(()) };
    let kept = program.graphs.swap_remove(index);
    if program.may_forget && program.rng.one_in(4) {
        program.note("is forgotten, and the last graph takes its number");
        mem::forget(kept.executable);
    } else {
        program.note("is dropped, and the last graph takes its number");
    }
    Ok(())
}
