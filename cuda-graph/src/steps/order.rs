//! Sorting a step's vertices so that each comes after those that it follows.
//!
//! A *vertex* is the number of a deferred launch or of a captured node. See [`Plan`](super::plan).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cuda_sys::driver as sys;

/// An edge between two vertices.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Dependency {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) kind: EdgeKind,
}

/// The ports and the type of an edge. The default is a plain edge.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EdgeKind([u8; 3]);

impl EdgeKind {
    pub(super) fn of(data: sys::CUgraphEdgeData) -> Self {
        Self([data.from_port, data.to_port, data.type_])
    }

    pub(super) fn data(self) -> sys::CUgraphEdgeData {
        let [from_port, to_port, type_] = self.0;
        sys::CUgraphEdgeData { from_port, to_port, type_, ..Default::default() }
    }
}

/// A vertex, and the vertices that it follows.
pub(super) struct Scheduled {
    pub(super) vertex: usize,
    pub(super) predecessors: Vec<(usize, EdgeKind)>,
}

/// Sorts `count` vertices by `edges`, and leaves out those for which `is_empty` is true. A vertex
/// that follows such a one follows its predecessors instead.
pub(super) fn sort(
    count: usize,
    edges: &[Dependency],
    is_empty: impl Fn(usize) -> bool,
) -> Vec<Scheduled> {
    let mut outgoing = vec![Vec::new(); count];
    let mut unsorted_predecessors = vec![0; count];
    for edge in edges {
        outgoing[edge.from].push(edge);
        unsorted_predecessors[edge.to] += 1;
    }
    let roots = (0..count).filter(|&vertex| unsorted_predecessors[vertex] == 0);
    let mut ready: BinaryHeap<_> = roots.map(Reverse).collect();
    let mut incoming = vec![Vec::<(usize, EdgeKind)>::new(); count];
    let mut sorted = Vec::with_capacity(count);
    while let Some(Reverse(vertex)) = ready.pop() {
        let mut predecessors = std::mem::take(&mut incoming[vertex]);
        // Of several edges from one vertex the plain one sorts first, and it implies the others.
        predecessors.sort_unstable();
        predecessors.dedup_by_key(|&mut (from, _)| from);
        for edge in &outgoing[vertex] {
            if is_empty(vertex) {
                let plain = predecessors.iter().map(|&(from, _)| (from, EdgeKind::default()));
                incoming[edge.to].extend(plain);
            } else {
                incoming[edge.to].push((vertex, edge.kind));
            }
            unsorted_predecessors[edge.to] -= 1;
            if unsorted_predecessors[edge.to] == 0 {
                ready.push(Reverse(edge.to));
            }
        }
        if !is_empty(vertex) {
            sorted.push(Scheduled { vertex, predecessors });
        }
    }
    sorted
}
