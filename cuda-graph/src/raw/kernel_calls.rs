//! Launches that are kept, with copies of their arguments, to become kernel nodes.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;

use cuda_driver::ext::base::Handle;
use cuda_driver::ext::nodes::{KernelCall, LaunchOptions};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use super::calls::node_params;

/// How many arguments to reserve room for with each launch, and how many bytes for their values.
const EXPECTED_ARGUMENTS: usize = 8;
const EXPECTED_ARGUMENT_BYTES: usize = 64;

/// A list of launches. The arguments of all of them share one allocation.
#[derive(Default)]
pub(crate) struct KernelCalls {
    calls: Vec<StoredCall>,
    /// The arguments of each call, laid out as its kernel takes them. The padding inside a value is
    /// not initialised.
    arguments: Vec<MaybeUninit<u8>>,
    /// Where each argument starts among those of its call.
    offsets: Vec<usize>,
    /// The index and the attributes of each call that has any.
    attributes: Vec<(usize, Attributes)>,
}

/// One launch, apart from its arguments and its attributes.
pub(crate) struct StoredCall {
    function: Handle<sys::CUfunction>,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    /// The call's part of `KernelCalls::arguments`.
    bytes: Range<usize>,
    /// The call's part of `KernelCalls::offsets`.
    offsets: Range<usize>,
}

/// The part of a launch that cannot be changed in an executable.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Attributes {
    pub(crate) options: LaunchOptions,
    /// The blocks in a cluster, whether the launch or its kernel sets them.
    pub(crate) cluster: Option<[u32; 3]>,
}

impl StoredCall {
    /// Whether the two calls can differ only in their arguments. Both kernels must be loaded, or a
    /// handle could have been reused.
    #[inline]
    pub(crate) fn has_same_kernel_and_grid(&self, other: &Self) -> bool {
        self.function.get() == other.function.get()
            && self.blocks == other.blocks
            && self.threads == other.threads
            && self.shared_bytes == other.shared_bytes
    }
}

impl KernelCalls {
    /// An empty list with room for `count` launches that have a few small arguments each.
    pub(crate) fn with_capacity(count: usize) -> Self {
        Self {
            calls: Vec::with_capacity(count),
            arguments: Vec::with_capacity(EXPECTED_ARGUMENT_BYTES * count),
            offsets: Vec::with_capacity(EXPECTED_ARGUMENTS * count),
            attributes: Vec::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.calls.len()
    }

    /// Adds `call`, and copies its arguments.
    ///
    /// # Safety
    ///
    /// Each argument of `call` must point to as many bytes as its size says.
    #[inline]
    pub(crate) unsafe fn push(&mut self, call: &KernelCall) {
        let places = || call.argument_offsets.iter().zip(call.argument_sizes);
        let byte_len = places().next_back().map_or(0, |(offset, size)| offset + size);
        let first_byte = self.arguments.len();
        self.arguments.resize(first_byte + byte_len, MaybeUninit::new(0));
        let bytes = &mut self.arguments[first_byte..];
        for (&value, (&offset, &size)) in call.arguments.iter().zip(places()) {
            let target = bytes[offset..][..size].as_mut_ptr();
            // SAFETY: the target has `size` bytes, and the caller promises that the value has too.
            // A length that the compiler knows saves a call to `memcpy` for the common sizes.
            unsafe {
                match size {
                    4 => target.copy_from_nonoverlapping(value.cast(), 4),
                    8 => target.copy_from_nonoverlapping(value.cast(), 8),
                    _ => target.copy_from_nonoverlapping(value.cast(), size),
                }
            }
        }
        let first_offset = self.offsets.len();
        self.offsets.extend_from_slice(call.argument_offsets);
        if call.options.is_some() || call.cluster.is_some() {
            let options = call.options.copied().unwrap_or_default();
            self.attributes.push((self.calls.len(), Attributes { options, cluster: call.cluster }));
        }
        self.calls.push(StoredCall {
            function: Handle::new(call.function),
            blocks: call.blocks,
            threads: call.threads,
            shared_bytes: call.shared_bytes,
            bytes: first_byte..self.arguments.len(),
            offsets: first_offset..self.offsets.len(),
        });
    }

    #[inline]
    pub(crate) fn call(&self, index: usize) -> &StoredCall {
        &self.calls[index]
    }

    /// The arguments of call `index`, laid out as its kernel takes them.
    #[inline]
    pub(crate) fn arguments(&self, index: usize) -> &[MaybeUninit<u8>] {
        &self.arguments[self.calls[index].bytes.clone()]
    }

    pub(crate) fn attributes(&self, index: usize) -> Attributes {
        let found = self.attributes.binary_search_by_key(&index, |&(call, _)| call);
        found.map(|position| self.attributes[position].1).unwrap_or_default()
    }

    pub(crate) fn has_attributes(&self) -> bool {
        !self.attributes.is_empty()
    }

    pub(crate) fn has_priorities(&self) -> bool {
        self.attributes.iter().any(|(_, attributes)| attributes.options.priority.is_some())
    }

    /// Whether both lists have equally many calls, and each call has the same attributes in both.
    pub(crate) fn has_same_attributes(&self, other: &Self) -> bool {
        self.len() == other.len() && self.attributes == other.attributes
    }

    /// Calls `visit` with the node parameters of call `index`, which are valid until `visit`
    /// returns.
    #[inline]
    pub(crate) fn with_params<R>(
        &self,
        index: usize,
        visit: impl FnOnce(&mut sys::CUgraphNodeParams) -> R,
    ) -> R {
        let call = &self.calls[index];
        let values = self.arguments(index).as_ptr();
        let argument = |&offset| values.wrapping_add(offset).cast::<c_void>();
        let mut arguments: Vec<_> =
            self.offsets[call.offsets.clone()].iter().map(argument).collect();
        let StoredCall { function, blocks, threads, shared_bytes, .. } = *call;
        visit(&mut kernel_node_params(function, blocks, threads, shared_bytes, &mut arguments))
    }
}

/// The parameters of a kernel node. They point to `arguments`.
#[inline]
pub(crate) fn kernel_node_params(
    function: Handle<sys::CUfunction>,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    arguments: &mut [*const c_void],
) -> sys::CUgraphNodeParams {
    let mut kernel = sys::CUDA_KERNEL_NODE_PARAMS_v3::default();
    [kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ] = blocks;
    [kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ] = threads;
    kernel.func = function.get();
    kernel.sharedMemBytes = shared_bytes;
    kernel.kernelParams = arguments.as_mut_ptr().cast();
    node_params(Type::CU_GRAPH_NODE_TYPE_KERNEL, |params| params.kernel = kernel)
}

/// Compares bytes that may include padding, which Rust itself must not read.
#[inline]
pub(crate) fn have_same_bytes(a: &[MaybeUninit<u8>], b: &[MaybeUninit<u8>]) -> bool {
    // SAFETY: both slices have `a.len()` bytes, and C reads padding as some value.
    a.len() == b.len()
        && unsafe { libc::memcmp(a.as_ptr().cast(), b.as_ptr().cast(), a.len()) } == 0
}
