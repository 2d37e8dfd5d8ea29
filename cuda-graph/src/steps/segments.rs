//! Running a linear step as a series of executables, which are called segments.
//!
//! Each segment's nodes are changed one by one, and a launch that is the same as in the previous
//! step is skipped. A segment is launched as soon as it is ready, so the device runs it while the
//! host changes the next.

use std::mem;
use std::ops::Range;

use cuda_driver::ext::base::Handle;
use cuda_driver::ext::reclaim::with_room;
use cuda_driver::{Device, Stream};
use cuda_sys::driver as sys;
use cuda_sys::{ErrorKind, Result};

use super::linear::{Item, LinearStep, NodeSignature};
use crate::raw::{self, Fill, KernelCalls, RawExecutable, RawGraph};
use crate::uses::Uses;

/// How many nodes the first segment has. It is short, because the device idles until it is ready.
/// Each later segment is 1.5 times as long as the one before, because every extra segment costs
/// the host and the device a few microseconds.
const FIRST_SEGMENT_LEN: usize = 6;

/// The segments that together run the linear steps of one path.
pub(super) struct SegmentedExecutable {
    signatures: Vec<NodeSignature>,
    /// For each segment, its range of a step's items. The segment is `None` before its first
    /// launch, and after a change to it has failed.
    segments: Vec<(Range<usize>, Option<Segment>)>,
    /// The launches that the segments' kernel nodes are set to. Empty if those are not known.
    current_launches: KernelCalls,
}

/// The executable for some consecutive items of a step.
struct Segment {
    raw: RawExecutable,
    /// The node for each item.
    nodes: Vec<Handle<sys::CUgraphNode>>,
    /// The [`fixed_fills`] of the items that the segment was instantiated with.
    fixed_fills: Vec<(usize, Fill)>,
    /// Kept alive because the driver identifies the executable's nodes by this graph's node
    /// handles.
    _graph: RawGraph,
}

impl SegmentedExecutable {
    /// Divides `step` into segments. They are instantiated by the first [`launch`](Self::launch).
    pub(super) fn new(step: &LinearStep) -> Self {
        let count = step.items.len();
        let mut segments = Vec::new();
        let mut start = 0;
        let mut len = FIRST_SEGMENT_LEN;
        while start < count {
            let next_len = len + len / 2;
            // A short last segment would cost more than it gains, so this segment takes the rest.
            let end = if count - start < next_len { count } else { start + len };
            segments.push((start..end, None));
            start = end;
            len = next_len;
        }
        Self {
            signatures: step.signatures().collect(),
            segments,
            current_launches: KernelCalls::default(),
        }
    }

    /// Whether the segments have the right nodes for `step`.
    pub(super) fn fits(&self, step: &LinearStep) -> bool {
        step.signatures().eq(self.signatures.iter().copied())
    }

    /// Queues `step` on `stream`. Returns whether some segment had to be instantiated.
    ///
    /// # Safety
    ///
    /// The segments must [fit](Self::fits) `step`, and `uses` must be those of the step's capture.
    /// The kernels of the previous step must still be loaded.
    pub(super) unsafe fn launch(
        &mut self,
        step: LinearStep,
        uses: &Uses,
        stream: &Stream,
    ) -> Result<bool> {
        uses.check_for_step(stream)?;
        let device = stream.device();
        // If anything below fails, the list stays empty, and the next step sets every node.
        let previous_launches = mem::take(&mut self.current_launches);
        let mut has_instantiated = false;
        for (range, slot) in &mut self.segments {
            let items = &step.items[range.clone()];
            // SAFETY: the segment has a node of the right type for each item. `uses` keeps alive
            // what the items use. `replay_segment` orders the stream for those uses, and makes the
            // context current.
            let mut launch = || unsafe {
                let updated = match slot.take() {
                    Some(segment) => segment.update(device, &step, items, &previous_launches)?,
                    None => None,
                };
                let segment = match updated {
                    Some(segment) => segment,
                    None => {
                        has_instantiated = true;
                        Segment::new(device, &step, items)?
                    }
                };
                slot.insert(segment).raw.launch(stream)
            };
            let parts = step.use_ranges(range, uses);
            with_room(device, || uses.replay_segment(stream, parts.clone(), &mut launch))?;
        }
        uses.note_step_queued();
        self.current_launches = step.into_launches();
        Ok(has_instantiated)
    }
}

impl Segment {
    /// Builds and instantiates a graph that runs `items` of `step` one after another.
    ///
    /// # Safety
    ///
    /// All that the items use must be live, and the context must be current.
    unsafe fn new(device: &Device, step: &LinearStep, items: &[Item]) -> Result<Self> {
        let graph = raw::new_graph(device)?;
        let mut nodes = Vec::new();
        let mut previous = None;
        for item in items {
            // SAFETY: the graph is ours alone, and the caller keeps alive what the item uses.
            let node = step.with_params(device, item, |params| unsafe {
                raw::add_node(graph.get(), previous.as_slice(), &[], params)
            })?;
            nodes.push(Handle::new(node));
            previous = Some(node);
        }
        // SAFETY: the graph is ours alone, and the caller keeps alive what it uses.
        let raw = unsafe { RawExecutable::new(device, graph.get(), false) }?;
        Ok(Self { raw, nodes, fixed_fills: fixed_fills(items).collect(), _graph: graph })
    }

    /// Sets the nodes to `items` of `step`, and returns the segment. Returns `None` if only a new
    /// segment can run those items. Then, as after an error, this segment is dropped, because it
    /// may have been changed in part.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new). The segment must have a node of the right type for each item, and
    /// `previous_launches` must be empty or be what its kernel nodes are set to.
    unsafe fn update(
        self,
        device: &Device,
        step: &LinearStep,
        items: &[Item],
        previous_launches: &KernelCalls,
    ) -> Result<Option<Self>> {
        if !fixed_fills(items).eq(self.fixed_fills.iter().copied()) {
            return Ok(None);
        }
        for (item, node) in items.iter().zip(&self.nodes) {
            if let Item::Launch(index) = *item
                && step.launches().has_same_call(previous_launches, index)
            {
                continue;
            }
            // SAFETY: the node is the executable's, and the caller keeps alive what the item uses.
            let set = |params: &mut _| unsafe { self.raw.set_node(node.get(), params) };
            match step.with_params(device, item, set) {
                Ok(()) => {}
                // The driver rejects some changes, such as a copy to another kind of memory.
                Err(error) if error.kind() == ErrorKind::InvalidArgument => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        Ok(Some(self))
    }
}

/// The position and the parameters of each fill that
/// [needs an instantiation](Fill::needs_instantiation).
fn fixed_fills(items: &[Item]) -> impl Iterator<Item = (usize, Fill)> {
    items.iter().enumerate().filter_map(|(position, item)| match item {
        Item::Fill(fill) if fill.needs_instantiation() => Some((position, *fill)),
        _ => None,
    })
}
