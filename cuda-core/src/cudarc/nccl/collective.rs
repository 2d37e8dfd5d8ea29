//! [`Collective`], which describes one operation of NCCL, checks it, and makes its call.

use std::ffi::c_void;
use std::fmt;

use cuda_driver::ext::base::{ensure, invalid};
use cuda_driver::{DeviceSlice, Pod, Result, View, ViewMut};
use cudarc::nccl::result::{self, NcclError, NcclStatus};
use cudarc::nccl::sys::{cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t};
use cudarc::nccl::{NcclType, ReduceOp};

/// One rank's part in an operation of NCCL. Pass it to [`Comm::queue`](super::Comm::queue) or
/// [`Comm::queue_group`](super::Comm::queue_group), which check its lengths and ranks.
///
/// All ranks must queue the same operations in the same order, with the same lengths and element
/// types. Neither this library nor NCCL can check that.
#[must_use = "a collective does nothing until it is queued"]
pub struct Collective<'a> {
    pub(super) call: Call,
    pub(super) from: Option<View<'a, u8>>,
    pub(super) to: Option<ViewMut<'a, u8>>,
}

/// What NCCL has to be told about an operation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    kind: Kind,
    element: ncclDataType_t,
    element_bytes: usize,
    from: Span,
    to: Span,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    AllReduce(ncclRedOp_t),
    Reduce { op: ncclRedOp_t, root: usize },
    ReduceScatter(ncclRedOp_t),
    AllGather,
    Broadcast { root: usize },
    Send { peer: usize },
    Receive { peer: usize },
}

/// The address and the number of elements of a slice. Both are 0 for a slice that is not given.
#[derive(Clone, Copy, Debug, Default)]
struct Span {
    address: u64,
    len: usize,
}

impl<'a> Collective<'a> {
    /// Combines `from` over all ranks, and gives every rank the result in `to`. The two must have
    /// the same length.
    #[doc(alias = "ncclAllReduce")]
    pub fn all_reduce<T: Pod + NcclType>(
        from: &'a DeviceSlice<T>,
        to: &'a mut DeviceSlice<T>,
        op: &ReduceOp,
    ) -> Self {
        Self::new(Kind::AllReduce(raw_op(op)), Some(from), Some(to))
    }

    /// Replaces `values` on every rank with their combination over all ranks.
    pub fn all_reduce_in_place<T: Pod + NcclType>(
        values: &'a mut DeviceSlice<T>,
        op: &ReduceOp,
    ) -> Self {
        Self::in_place(Kind::AllReduce(raw_op(op)), values)
    }

    /// Combines `from` over all ranks, and gives rank `root` the result in `to`, which must have
    /// the same length. The other ranks need no `to`.
    #[doc(alias = "ncclReduce")]
    pub fn reduce<T: Pod + NcclType>(
        from: &'a DeviceSlice<T>,
        to: Option<&'a mut DeviceSlice<T>>,
        op: &ReduceOp,
        root: usize,
    ) -> Self {
        Self::new(Kind::Reduce { op: raw_op(op), root }, Some(from), to)
    }

    /// Replaces `values` on rank `root` with their combination over all ranks.
    pub fn reduce_in_place<T: Pod + NcclType>(
        values: &'a mut DeviceSlice<T>,
        op: &ReduceOp,
        root: usize,
    ) -> Self {
        Self::in_place(Kind::Reduce { op: raw_op(op), root }, values)
    }

    /// Combines `from` over all ranks, and gives each rank its own part of the result in `to`. So
    /// `from` must be as many times as long as `to` as there are ranks.
    #[doc(alias = "ncclReduceScatter")]
    pub fn reduce_scatter<T: Pod + NcclType>(
        from: &'a DeviceSlice<T>,
        to: &'a mut DeviceSlice<T>,
        op: &ReduceOp,
    ) -> Self {
        Self::new(Kind::ReduceScatter(raw_op(op)), Some(from), Some(to))
    }

    /// Gives every rank the `from` of all ranks, one after another in `to`. So `to` must be as many
    /// times as long as `from` as there are ranks.
    #[doc(alias = "ncclAllGather")]
    pub fn all_gather<T: Pod + NcclType>(
        from: &'a DeviceSlice<T>,
        to: &'a mut DeviceSlice<T>,
    ) -> Self {
        Self::new(Kind::AllGather, Some(from), Some(to))
    }

    /// Copies `from` of rank `root` into `to` on every rank. The two must have the same length. The
    /// other ranks need no `from`.
    #[doc(alias = "ncclBroadcast")]
    pub fn broadcast<T: Pod + NcclType>(
        from: Option<&'a DeviceSlice<T>>,
        to: &'a mut DeviceSlice<T>,
        root: usize,
    ) -> Self {
        Self::new(Kind::Broadcast { root }, from, Some(to))
    }

    /// Replaces `values` on every rank with those of rank `root`.
    pub fn broadcast_in_place<T: Pod + NcclType>(
        values: &'a mut DeviceSlice<T>,
        root: usize,
    ) -> Self {
        Self::in_place(Kind::Broadcast { root }, values)
    }

    /// Sends `from` to rank `peer`, which has to [`receive`](Self::receive) it. Two ranks that send
    /// to each other must each put their two operations in one group.
    #[doc(alias = "ncclSend")]
    pub fn send<T: Pod + NcclType>(from: &'a DeviceSlice<T>, peer: usize) -> Self {
        Self::new(Kind::Send { peer }, Some(from), None)
    }

    /// Receives into `to` what rank `peer` [sends](Self::send).
    #[doc(alias = "ncclRecv", alias = "recv")]
    pub fn receive<T: Pod + NcclType>(to: &'a mut DeviceSlice<T>, peer: usize) -> Self {
        Self::new(Kind::Receive { peer }, None, Some(to))
    }

    fn new<T: Pod + NcclType>(
        kind: Kind,
        from: Option<&'a DeviceSlice<T>>,
        to: Option<&'a mut DeviceSlice<T>>,
    ) -> Self {
        let span = |slice: Option<&DeviceSlice<T>>| {
            slice.map_or(Span::default(), |it| Span { address: it.address(), len: it.len() })
        };
        let call = Call {
            kind,
            element: T::as_nccl_type(),
            element_bytes: size_of::<T>(),
            from: span(from),
            to: span(to.as_deref()),
        };
        Self {
            call,
            from: from.map(|from| from.cast().expect("any slice can be viewed as bytes")),
            to: to.map(|to| to.cast_mut().expect("any slice can be viewed as bytes")),
        }
    }

    fn in_place<T: Pod + NcclType>(kind: Kind, values: &'a mut DeviceSlice<T>) -> Self {
        let mut collective = Self::new(kind, None, Some(values));
        collective.call.from = collective.call.to;
        collective
    }
}

impl fmt::Debug for Collective<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.call.fmt(f)
    }
}

impl Call {
    /// Fails unless NCCL stays within the slices on rank `rank` of `ranks`.
    pub(super) fn check(&self, rank: usize, ranks: usize) -> Result<()> {
        let Self { kind, from, to, element_bytes, .. } = *self;
        // Anyone can implement `NcclType`, so it may name a type of another size.
        ensure(max_bytes_of(self.element) == element_bytes, || {
            format!("an element of {element_bytes} bytes cannot be {:?}", self.element)
        })?;
        if let Kind::Reduce { root: other, .. }
        | Kind::Broadcast { root: other }
        | Kind::Send { peer: other }
        | Kind::Receive { peer: other } = kind
        {
            ensure(other < ranks, || format!("there is no rank {other} among {ranks}"))?;
        }
        // The slice that holds a part for each rank, and the one that holds this rank's part.
        let (whole, part, index, parts) = match kind {
            Kind::Send { .. } | Kind::Receive { .. } => return Ok(()),
            Kind::Reduce { root, .. } | Kind::Broadcast { root } if root != rank => return Ok(()),
            Kind::AllGather => (to, from, rank, ranks),
            Kind::ReduceScatter(_) => (from, to, rank, ranks),
            Kind::AllReduce(_) | Kind::Reduce { .. } | Kind::Broadcast { .. } => (from, to, 0, 1),
        };
        if part.len.checked_mul(parts) != Some(whole.len) {
            return Err(invalid(format!(
                "the lengths {} and {} do not fit {kind:?} on rank {rank} of {ranks}",
                from.len, to.len
            )));
        }
        let after = |span: Span, len: usize| span.address + (len * element_bytes) as u64;
        let is_apart =
            after(part, part.len) <= whole.address || after(whole, whole.len) <= part.address;
        ensure(is_apart || part.address == after(whole, index * part.len), || {
            format!("the two slices of {kind:?} overlap, and not as those of a call in place do")
        })
    }

    /// # Safety
    ///
    /// [`check`](Self::check) must have passed for `comm`. The communicator, the stream and the
    /// slices must stay valid until the work has finished.
    pub(super) unsafe fn make(
        &self,
        comm: ncclComm_t,
        stream: cudaStream_t,
    ) -> Result<NcclStatus, NcclError> {
        let from = self.from.address as *const c_void;
        let to = self.to.address as *mut c_void;
        let (sent, received, element) = (self.from.len, self.to.len, self.element);
        // SAFETY: the caller promises valid slices, whose lengths and ranks have been checked.
        unsafe {
            match self.kind {
                Kind::AllReduce(op) => {
                    result::all_reduce(from, to, sent, element, op, comm, stream)
                }
                Kind::Reduce { op, root } => {
                    result::reduce(from, to, sent, element, op, root as _, comm, stream)
                }
                Kind::ReduceScatter(op) => {
                    result::reduce_scatter(from, to, received, element, op, comm, stream)
                }
                Kind::AllGather => result::all_gather(from, to, sent, element, comm, stream),
                Kind::Broadcast { root } => {
                    result::broadcast(from, to, received, element, root as _, comm, stream)
                }
                Kind::Send { peer } => result::send(from, sent, element, peer as _, comm, stream),
                Kind::Receive { peer } => {
                    result::recv(to, received, element, peer as _, comm, stream)
                }
            }
        }
    }
}

fn raw_op(op: &ReduceOp) -> ncclRedOp_t {
    match op {
        ReduceOp::Sum => ncclRedOp_t::ncclSum,
        ReduceOp::Prod => ncclRedOp_t::ncclProd,
        ReduceOp::Max => ncclRedOp_t::ncclMax,
        ReduceOp::Min => ncclRedOp_t::ncclMin,
        ReduceOp::Avg => ncclRedOp_t::ncclAvg,
    }
}

/// An upper bound on the size of `element`. NCCL's types differ between its versions, and those
/// that are not named here have at most 2 bytes.
fn max_bytes_of(element: ncclDataType_t) -> usize {
    use ncclDataType_t as Type;
    match element {
        Type::ncclInt8 | Type::ncclUint8 => 1,
        Type::ncclInt32 | Type::ncclUint32 | Type::ncclFloat32 => 4,
        Type::ncclInt64 | Type::ncclUint64 | Type::ncclFloat64 => 8,
        _ => 2,
    }
}

#[cfg(test)]
mod tests {
    use cuda_driver::{Device, OwnedSlice};

    use super::*;

    fn memory(len: usize) -> OwnedSlice<u32> {
        cuda_sim::init();
        OwnedSlice::uninit(&Device::open(0).unwrap(), len).unwrap()
    }

    /// The ranks, out of four, on which `collective` passes its check.
    fn ranks_that_pass(collective: Collective) -> Vec<usize> {
        (0..4).filter(|&rank| collective.call.check(rank, 4).is_ok()).collect()
    }

    #[test]
    fn lengths_are_checked_against_the_number_of_ranks() {
        let (mut part, mut whole, sum) = (memory(3), memory(12), &ReduceOp::Sum);
        assert_eq!(ranks_that_pass(Collective::all_gather(&part, &mut whole)), [0, 1, 2, 3]);
        assert_eq!(ranks_that_pass(Collective::all_gather(&whole, &mut part)), []);
        assert_eq!(ranks_that_pass(Collective::reduce_scatter(&whole, &mut part, sum)).len(), 4);
        assert_eq!(ranks_that_pass(Collective::reduce_scatter(&part, &mut whole, sum)), []);
        assert_eq!(ranks_that_pass(Collective::all_reduce(&whole, &mut part, sum)), []);
        assert_eq!(ranks_that_pass(Collective::all_reduce_in_place(&mut part, sum)).len(), 4);
    }

    #[test]
    fn only_the_root_needs_both_slices_and_every_rank_has_to_exist() {
        let (mut part, sum) = (memory(3), &ReduceOp::Sum);
        assert_eq!(ranks_that_pass(Collective::reduce(&part, None, sum, 1)), [0, 2, 3]);
        assert_eq!(ranks_that_pass(Collective::broadcast(None, &mut part, 3)), [0, 1, 2]);
        assert_eq!(ranks_that_pass(Collective::broadcast_in_place(&mut part, 4)), []);
        assert_eq!(ranks_that_pass(Collective::send(&part, 4)), []);
    }

    #[test]
    fn slices_may_overlap_only_at_the_ranks_own_part() {
        let (part, mut whole) = (memory(3), memory(12));
        let start = whole.address();
        for (offset, ranks) in [(6, &[2][..]), (7, &[])] {
            let mut collective = Collective::all_gather(&part, &mut whole);
            collective.call.from.address = start + 4 * offset;
            assert_eq!(ranks_that_pass(collective), ranks);
        }
    }
}
