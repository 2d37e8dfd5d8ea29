//! Checks that a kernel stays within the buffers that it is given, even where those are parts of
//! one allocation of the driver.
//!
//! The library [describes](cuda_sys::ext::bounds) each launch's memory. An address that derives
//! from an argument has to lie in that argument's memory, or in memory that the launch declares.

use std::collections::HashMap;
use std::hash::BuildHasher;

use cuda_sys::ext::bounds::Span;

use super::origins::{self, ArgumentSet};
use crate::ptx::access::Access;
use crate::ptx::error::Cause;
use crate::ptx::program::{Body, Kernel, Program};

/// The bit that stands for all raw pointers into declared memory.
const DECLARED: ArgumentSet = 1 << 63;
/// For how many different sets of arguments a kernel's bounds in graphs are remembered.
const MAX_REMEMBERED: usize = 1 << 14;

/// The memory of one kernel's launches in graphs, by the hash of their arguments.
///
/// A node's arguments can change up to the moment when it runs, so its memory is looked up only
/// then. Launches with the very same arguments cannot be told apart, and each may use the memory of
/// all.
#[derive(Default)]
pub(crate) struct GraphSpans {
    launches: HashMap<u64, Vec<Span>>,
    /// How many launches were left when those with freed memory were last removed.
    len_after_pruning: usize,
}

impl GraphSpans {
    pub(crate) fn add(
        &mut self,
        parameters: &[u8],
        span: Span,
        is_mapped: impl FnMut(u64) -> bool,
    ) {
        let key = self.launches.hasher().hash_one(parameters);
        if self.launches.len() > 2 * self.len_after_pruning && !self.launches.contains_key(&key) {
            self.prune(is_mapped);
        }
        let spans = self.launches.entry(key).or_default();
        let start = |span: &Span| (span.parameter, span.start);
        match spans.iter_mut().find(|known| start(known) == start(&span)) {
            Some(known) => known.end = known.end.max(span.end),
            None => spans.push(span),
        }
    }

    /// Forgets the launches whose memory has been freed, or all of them if too many remain.
    fn prune(&mut self, mut is_mapped: impl FnMut(u64) -> bool) {
        let mut is_live = |span: &Span| span.start == span.end || is_mapped(span.start);
        self.launches.retain(|_, spans| spans.iter().all(&mut is_live));
        if self.launches.len() > MAX_REMEMBERED {
            self.launches.clear();
        }
        self.len_after_pruning = self.launches.len();
    }

    pub(super) fn get(&self, parameters: &[u8]) -> Vec<Span> {
        let key = self.launches.hasher().hash_one(parameters);
        self.launches.get(&key).cloned().unwrap_or_default()
    }
}

/// What each instruction of a running kernel may access. The default allows everything.
#[derive(Default)]
pub(super) struct Bounds {
    spans: Vec<Span>,
    /// The index of the kernel's first instruction.
    entry: usize,
    /// For each of the kernel's instructions, the arguments that its address derives from.
    origins: Vec<ArgumentSet>,
}

impl Bounds {
    pub(super) fn new(
        program: &Program,
        kernel: &Kernel,
        parameters: &[u8],
        spans: Vec<Span>,
    ) -> Self {
        let function = &program.functions[kernel.function];
        let Body::Code(entry) = function.body else { unreachable!("a kernel has a body") };
        if spans.is_empty() {
            return Self::default();
        }
        let arguments_at = |offset: usize| {
            let word = parameters.get(offset..).and_then(|rest| rest.first_chunk());
            let Some(address) = word.copied().map(u64::from_le_bytes) else { return 0 };
            let is_there = |span: &&Span| match kernel.parameters.get(span.parameter) {
                Some(parameter) => parameter.start == offset,
                None => (span.start..=span.end).contains(&address),
            };
            spans.iter().find(is_there).map_or(0, bit_of)
        };
        let code = &program.code[entry..function.end];
        Self {
            origins: origins::of_addresses(code, function.registers, arguments_at),
            entry,
            spans,
        }
    }

    /// Checks an access by instruction `pc` to `size` bytes of global memory.
    #[inline]
    pub(super) fn check(
        &self,
        pc: usize,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<(), Cause> {
        let origins = self.origins.get(pc.wrapping_sub(self.entry)).copied().unwrap_or(0);
        let allows = |span: &Span| {
            span.start <= address
                && address + size as u64 <= span.end
                && bit_of(span) & (origins | DECLARED) != 0
        };
        if origins == 0 || self.spans.iter().any(allows) {
            return Ok(());
        }
        Err(self.overrun(origins, address, size, access))
    }

    /// Describes an access by the nearest memory that its address may derive from.
    #[cold]
    fn overrun(&self, origins: ArgumentSet, address: u64, size: usize, access: Access) -> Cause {
        let candidates = self.spans.iter().filter(|span| bit_of(span) & origins != 0);
        let distance = |span: &&Span| address.abs_diff(address.clamp(span.start, span.end));
        let nearest = candidates.min_by_key(distance).expect("each origin is that of a span");
        Cause::Overrun {
            argument: Some(nearest.parameter).filter(|&index| index != Span::DECLARED),
            offset: address.wrapping_sub(nearest.start).cast_signed(),
            size,
            access,
            limit: nearest.end - nearest.start,
        }
    }
}

/// The arguments after the 62nd share one bit.
#[inline]
fn bit_of(span: &Span) -> ArgumentSet {
    if span.parameter == Span::DECLARED { DECLARED } else { 1 << span.parameter.min(62) }
}
