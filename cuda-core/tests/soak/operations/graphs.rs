//! Graphs that are kept, and replayed, updated or edited among other operations.

use std::{mem, slice};

use cuda_core::{Buffer, ErrorKind, Executable, Graph, Node, Stream};

use crate::dice::MIB;
use crate::failure::{Outcome, allow_error, compare, ensure, expect_error};
use crate::memory::{REACHABLE, Slot};
use crate::model::{Id, Span};
use crate::program::Program;
use crate::work::{self, Kind, Queue, Setting, Work};

const MAX_GRAPHS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Origin {
    Captured,
    CapturedInSharedArena,
    Tasks,
}

/// What a graph does when it is replayed.
struct Contents {
    origin: Origin,
    shape: Vec<Kind>,
    works: Vec<Work>,
    result: Option<GraphResult>,
    /// The containers that it uses.
    used: Vec<Id>,
    /// Whether one of those has moved to another block, after which it must refuse to run.
    is_stale: bool,
}

/// A buffer that the capture allocated and returned, into which each replay copies `source` last.
struct GraphResult {
    buffer: Buffer<u8>,
    source: Span,
    /// `None` until the first replay.
    expected: Option<Vec<u8>>,
    /// Whether another graph of its arena has been replayed since.
    may_be_overwritten: bool,
}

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

    /// Whether it is a chain of launches with no options, which an update can never refuse.
    fn is_plain_chain(&self) -> bool {
        let is_plain =
            |work: &Work| matches!(work, Work::Launch { call, .. } if !call.has_options());
        self.origin != Origin::Tasks && self.result.is_none() && self.works.iter().all(is_plain)
    }
}

/// Makes a graph with new parameters for `shape`.
fn make(
    program: &mut Program,
    origin: Origin,
    shape: Vec<Kind>,
    has_result: bool,
) -> Outcome<(Graph, Vec<Node>, Contents)> {
    let setting = if origin == Origin::Tasks { Setting::Tasks } else { Setting::Captured };
    let works = program.chooser(setting).all_of(&shape);
    let source = has_result.then(|| program.memory.choose_span(&mut program.dice, REACHABLE, MIB));
    program.note(format_args!("{origin:?}, with the result {source:?}"));
    program.note_works(&works);

    let (graph, nodes, result) = if origin == Origin::Tasks {
        let (graph, nodes) = work::build_graph(program.world, &mut program.memory, &works)?;
        (graph, nodes, None)
    } else {
        let [stream, side] = program.own_streams();
        let mut queue = Queue { world: program.world, memory: &mut program.memory, side: &side };
        let body = |stream: &Stream| {
            queue.all(stream, &works)?;
            let Some(source) = source else { return Ok(None) };
            let mut buffer = Buffer::uninit(stream, source.len)?;
            buffer.copy_from(stream, &*queue.memory.view(source)?)?;
            Ok(Some(GraphResult { buffer, source, expected: None, may_be_overwritten: false }))
        };
        let (graph, result) = match origin {
            Origin::Captured => Graph::capture(&stream, body),
            _ => Graph::capture_in(&stream, &program.shared_arena, body),
        }?;
        (graph, Vec::new(), result)
    };
    let mut contents = Contents { origin, shape, works, result, used: Vec::new(), is_stale: false };
    contents.list_used();
    Ok((graph, nodes, contents))
}

fn keep(program: &mut Program, graph: &Graph, nodes: Vec<Node>, contents: Contents) -> Outcome {
    if program.graphs.len() == MAX_GRAPHS {
        discard(program)?;
    }
    let executable = graph.instantiate()?;
    if program.dice.one_in(8) {
        executable.upload(&program.stream())?;
    }
    program.graphs.push(KeptGraph { executable, contents, nodes, disabled: Vec::new() });
    let index = program.graphs.len() - 1;
    program.note(format_args!("it is graph {index}"));
    if program.dice.one_in(2) { replay_one(program, index) } else { Ok(()) }
}

pub(super) fn capture(program: &mut Program) -> Outcome {
    let origin = program.dice.pick(&[Origin::Captured, Origin::CapturedInSharedArena]);
    let shape = program.chooser(Setting::Captured).shape();
    let has_result = program.dice.one_in(2);
    let (graph, nodes, contents) = make(program, origin, shape, has_result)?;
    keep(program, &graph, nodes, contents)
}

pub(super) fn build(program: &mut Program) -> Outcome {
    let shape = program.chooser(Setting::Tasks).shape();
    let (graph, nodes, contents) = make(program, Origin::Tasks, shape, false)?;
    if program.dice.one_in(3) {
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
    let index = (!indices.is_empty()).then(|| program.dice.pick(&indices))?;
    program.note(format_args!("graph {index}"));
    Some(index)
}

pub(super) fn update(program: &mut Program) -> Outcome {
    let Some(index) = choose(program, |kept| kept.disabled.is_empty()) else { return Ok(()) };
    let old = &program.graphs[index].contents;
    let (origin, shape, has_result) = (old.origin, old.shape.clone(), old.result.is_some());
    let (graph, _, contents) = make(program, origin, shape, has_result)?;
    let kept = &mut program.graphs[index];
    let updated = kept.executable.update(&graph);
    let is_updated = if kept.contents.is_plain_chain() && contents.is_plain_chain() {
        updated.map(|()| true)?
    } else {
        allow_error(ErrorKind::GraphMismatch, updated)?.is_some()
    };
    if is_updated {
        kept.contents = contents;
        kept.nodes.clear();
    } else {
        program.note("the update is refused, so the executable must be as it was");
    }
    drop(graph);
    replay_after_change(program, index)
}

/// The driver can get a change right for one launch and wrong for the next.
fn replay_after_change(program: &mut Program, index: usize) -> Outcome {
    (0..program.dice.within(1..=2)).try_for_each(|_| replay_one(program, index))
}

/// Enables or disables a node, or gives a launch other scalars and another grid.
pub(super) fn edit(program: &mut Program) -> Outcome {
    let can_edit = |kept: &KeptGraph| !kept.nodes.is_empty() && !kept.contents.is_stale;
    let Some(index) = choose(program, can_edit) else { return Ok(()) };
    let position = program.dice.within(..program.graphs[index].nodes.len());
    let kept = &mut program.graphs[index];
    let node = kept.nodes[position];
    let is_live = |span: Span| {
        let holds_span =
            |slot: &Slot| slot.id == span.id && span.range().end <= slot.container.len();
        program.memory.slots.iter().any(holds_span)
    };
    match kept.contents.works[position] {
        Work::Launch { to, from, call }
            if !call.has_options() && is_live(to) && from.is_none_or(is_live) =>
        {
            let call = program.world.kernels.plain_call(&mut program.dice);
            let work = Work::Launch { to, from, call };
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
                Work::Launch { call, .. } if call.is_cooperative() => {
                    return expect_error(
                        ErrorKind::Unsupported,
                        "disabling such a kernel",
                        changed,
                    );
                }
                Work::Fill { pattern, .. } if pattern.len() == 2 && !enables => {
                    allow_error(ErrorKind::Unsupported, changed)?
                }
                _ => Some(changed?),
            };
            if changed.is_some() {
                kept.disabled.retain(|&other| other != position);
                kept.disabled.extend((!enables).then_some(position));
            }
        }
        _ => {}
    }
    replay_after_change(program, index)
}

pub(super) fn replay(program: &mut Program) -> Outcome {
    choose(program, |_| true).map_or(Ok(()), |index| replay_one(program, index))
}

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

pub(super) fn read_result(program: &mut Program) -> Outcome {
    let Some(index) = choose(program, |kept| kept.contents.result.is_some()) else { return Ok(()) };
    let stream = program.stream();
    let result = program.graphs[index].contents.result.as_ref().expect("it was chosen for that");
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
    if program.may_forget && program.dice.one_in(4) {
        program.note("is forgotten, and the last graph takes its number");
        mem::forget(kept.executable);
    } else {
        program.note("is dropped, and the last graph takes its number");
    }
    Ok(())
}
