//! Work that can be queued on a stream, described as data.
//!
//! The same description is run eagerly, captured, run as a step, or made into a graph's task. To
//! add a kind of work, add it to [`Work`] and [`Kind`]. The compiler then asks for the rest: how it
//! is chosen (`choose`), what it does to the model (`apply`), and how it is queued (`queue`) or
//! made into a task (`tasks`).

mod apply;
mod choose;
mod queue;
mod tasks;

pub(crate) use choose::{Chooser, Kind, Setting};
pub(crate) use queue::{INTENDED, IntendedPanic, Queue};
pub(crate) use tasks::{build_graph, task};

use crate::kernels::LaunchParams;
use crate::model::{Id, Span};
use crate::random::RandomData;

#[derive(Debug)]
pub(crate) enum Work {
    /// Repeats a pattern of one of the [`PATTERN_LENGTHS`].
    Fill {
        to: Span,
        pattern: Vec<u8>,
    },
    Upload {
        to: Span,
        data: RandomData,
    },
    Copy {
        to: Span,
        from: Span,
    },
    /// Copies a box of `extent` between two arrays. A box in the first layer of both, with a depth
    /// of 1, is copied as a two-dimensional region.
    Pitched {
        to: Pitched,
        from: Pitched,
        extent: [usize; 3],
    },
    /// Copies pieces of `piece` bytes, in one batch, so that their order is reversed.
    Batch {
        to: Span,
        from: Span,
        piece: usize,
    },
    Launch {
        to: Span,
        from: Option<Span>,
        params: LaunchParams,
    },
    /// Launches a kernel through the driver, inside `with_raw`.
    ForeignLaunch {
        to: Span,
        params: LaunchParams,
    },
    /// Allocates a buffer, combines `from` into it, copies it to `to`, and drops it.
    ThroughTemporary {
        to: Span,
        from: Span,
        initial: Option<RandomData>,
        params: LaunchParams,
    },
    /// Lengthens a `Buffer` or a `VirtualVec` so that it includes `added`.
    Grow {
        added: Span,
        with: Growth,
    },
    /// A host callback that counts its calls.
    Callback,
    /// Work on a second stream, which first waits for the main stream.
    Fork(Box<Work>),
    /// A graph of tasks, embedded in the graph that is being made.
    Child(Vec<Work>),
    /// A conditional node, whose condition is `value`.
    Conditional {
        branch: Branch,
        value: u32,
        bodies: Vec<Vec<Work>>,
    },
    /// Makes the enclosing capture or step fail.
    Fail(FailureCause),
}

/// The lengths of a fill's pattern, in bytes. The driver can repeat the first three by itself.
const PATTERN_LENGTHS: [usize; 6] = [1, 2, 4, 3, 8, 12];

/// One end of a pitched copy: an array of `shape` that fills `span`, and the box's place in it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pitched {
    span: Span,
    origin: [usize; 3],
    shape: [usize; 3],
}

/// Where the bytes come from that a container gains.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Growth {
    Value(u8),
    /// For a `VirtualVec` only.
    Upload(RandomData),
    /// For a `VirtualVec` only.
    Copy(Span),
}

/// The kind of a conditional.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Branch {
    When,
    IfElse,
    Switch,
    /// Runs its body `value` times.
    While,
}

/// Why a capture or a step fails.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FailureCause {
    Error,
    Panic,
    /// Asks a resource for more than its limit.
    OutOfMemory,
    /// Tries to download, which a capture cannot do.
    Download,
}

impl Work {
    /// Calls `visit` with this work, and with all work inside it.
    pub(crate) fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        match self {
            Self::Fork(inner) => inner.walk(visit),
            Self::Child(inner) => inner.iter().for_each(|work| work.walk(visit)),
            Self::Conditional { bodies, .. } => {
                bodies.iter().flatten().for_each(|work| work.walk(visit));
            }
            _ => {}
        }
    }

    /// Returns the containers that this work uses, without those of any work inside it.
    pub(crate) fn containers(&self) -> Vec<Id> {
        match self {
            Self::Copy { to, from }
            | Self::Batch { to, from, .. }
            | Self::ThroughTemporary { to, from, .. }
            | Self::Launch { to, from: Some(from), .. }
            | Self::Grow { added: to, with: Growth::Copy(from) } => vec![to.id, from.id],
            Self::Pitched { to, from, .. } => vec![to.span.id, from.span.id],
            Self::Fill { to, .. }
            | Self::Upload { to, .. }
            | Self::Launch { to, .. }
            | Self::ForeignLaunch { to, .. }
            | Self::Grow { added: to, .. } => vec![to.id],
            Self::Callback
            | Self::Fork(_)
            | Self::Child(_)
            | Self::Conditional { .. }
            | Self::Fail(_) => Vec::new(),
        }
    }

    /// Returns the name under which the journal counts this work.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Fill { .. } => "fill",
            Self::Upload { .. } => "upload",
            Self::Copy { .. } => "copy",
            Self::Pitched { .. } => "pitched copy",
            Self::Batch { .. } => "batch of copies",
            Self::Launch { params, .. } if params.has_options() => "launch with options",
            Self::Launch { .. } => "launch",
            Self::ForeignLaunch { .. } => "launch by another library",
            Self::ThroughTemporary { .. } => "launch on a temporary",
            Self::Grow { .. } => "growth",
            Self::Callback => "host callback",
            Self::Fork(_) => "fork",
            Self::Child(_) => "child graph",
            Self::Conditional { .. } => "conditional",
            Self::Fail(_) => "error or panic in a capture",
        }
    }
}
