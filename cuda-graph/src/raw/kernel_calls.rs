//! Launches that are kept, with copies of their arguments, to become kernel nodes.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use cuda_driver::ext::base::Handle;
use cuda_driver::ext::nodes::KernelCall;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use super::calls::node_params;

/// How many arguments to reserve room for with each launch, and how many bytes for their values.
const EXPECTED_ARGUMENTS: usize = 4;
const EXPECTED_ARGUMENT_BYTES: usize = 32;

/// A list of launches. The arguments of all of them share one allocation.
#[derive(Default)]
pub(crate) struct KernelCalls {
    calls: Vec<StoredCall>,
    /// The values of all arguments, one after another. Their padding is not initialised.
    arguments: Vec<MaybeUninit<u8>>,
    /// Where each argument starts in `arguments`.
    starts: Vec<usize>,
}

struct StoredCall {
    function: Handle<sys::CUfunction>,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    cluster: Option<[u32; 3]>,
    /// The call's part of `KernelCalls::arguments`.
    bytes: Range<usize>,
    /// The call's part of `KernelCalls::starts`.
    starts: Range<usize>,
}

impl KernelCalls {
    /// An empty list with room for `count` launches that have a few small arguments each.
    pub(crate) fn with_capacity(count: usize) -> Self {
        Self {
            calls: Vec::with_capacity(count),
            arguments: Vec::with_capacity(EXPECTED_ARGUMENT_BYTES * count),
            starts: Vec::with_capacity(EXPECTED_ARGUMENTS * count),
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
    pub(crate) unsafe fn push(&mut self, call: &KernelCall) {
        let first_byte = self.arguments.len();
        let first_start = self.starts.len();
        for (&argument, &size) in call.arguments.iter().zip(call.argument_sizes) {
            self.starts.push(self.arguments.len());
            // SAFETY: the caller promises that the argument has this many bytes.
            let value = unsafe { slice::from_raw_parts(argument.cast(), size) };
            // A length that the compiler knows saves a call to `memcpy` for the common sizes.
            match size {
                4 => self.arguments.extend_from_slice(&value[..4]),
                8 => self.arguments.extend_from_slice(&value[..8]),
                _ => self.arguments.extend_from_slice(value),
            }
        }
        self.calls.push(StoredCall {
            function: Handle::new(call.function),
            blocks: call.blocks,
            threads: call.threads,
            shared_bytes: call.shared_bytes,
            cluster: call.cluster,
            bytes: first_byte..self.arguments.len(),
            starts: first_start..self.starts.len(),
        });
    }

    /// The blocks in a cluster of call `index`, whether its launch or its kernel sets them.
    pub(crate) fn cluster(&self, index: usize) -> Option<[u32; 3]> {
        self.calls[index].cluster
    }

    /// Whether call `index` is known to be the same in both lists. The kernel of `other` must still
    /// be loaded, or its handle could have been reused.
    pub(crate) fn has_same_call(&self, other: &Self, index: usize) -> bool {
        let ours = &self.calls[index];
        let Some(theirs) = other.calls.get(index) else { return false };
        let our_bytes = &self.arguments[ours.bytes.clone()];
        let their_bytes = &other.arguments[theirs.bytes.clone()];
        ours.function.get() == theirs.function.get()
            && ours.blocks == theirs.blocks
            && ours.threads == theirs.threads
            && ours.shared_bytes == theirs.shared_bytes
            && have_same_bytes(our_bytes, their_bytes)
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
        let argument = |&start| self.arguments.as_ptr().wrapping_add(start).cast::<c_void>();
        let mut arguments: Vec<_> = self.starts[call.starts.clone()].iter().map(argument).collect();
        let mut kernel = sys::CUDA_KERNEL_NODE_PARAMS_v3::default();
        [kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ] = call.blocks;
        [kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ] = call.threads;
        kernel.func = call.function.get();
        kernel.sharedMemBytes = call.shared_bytes;
        kernel.kernelParams = arguments.as_mut_ptr().cast();
        visit(&mut node_params(Type::CU_GRAPH_NODE_TYPE_KERNEL, |params| params.kernel = kernel))
    }
}

/// Compares bytes that may include padding, which Rust itself must not read.
fn have_same_bytes(a: &[MaybeUninit<u8>], b: &[MaybeUninit<u8>]) -> bool {
    // SAFETY: both slices have `a.len()` bytes, and C reads padding as some value.
    a.len() == b.len()
        && unsafe { libc::memcmp(a.as_ptr().cast(), b.as_ptr().cast(), a.len()) } == 0
}
