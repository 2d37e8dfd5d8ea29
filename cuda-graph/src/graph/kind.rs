//! Reading what a node does.

use std::arch::asm;
use std::ffi::CStr;
use std::{fmt, ptr};

use cuda_driver::ext::nodes::LaunchOptions;
use cuda_driver::{Grid, ext};
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use super::node::Node;
use super::table::Table;
use crate::raw::keyword;
use crate::raw::{self, noun};

/// What a node does, as [`Graph::kind`](crate::Graph::kind) reads it. It displays as a short label.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// A launch.
    #[non_exhaustive]
    Kernel {
        /// Demangled.
        name: String,
        /// Its blocks and threads.
        grid: Grid,
        /// Its dynamic shared memory.
        shared_bytes: u32,
        /// The bytes of each, as the kernel gets them. The padding of a struct has arbitrary values.
        /// Empty if another library passed them in one piece.
        arguments: Vec<Vec<u8>>,
        /// As it was given to [`Launch`](cuda_driver::Launch), like the next three. Another
        /// library's launch has none of them.
        blocks_per_cluster: Option<[u32; 3]>,
        /// Whether its blocks run at once.
        is_cooperative: bool,
        /// Whether it may start early.
        is_programmatic: bool,
        /// Its own priority.
        priority: Option<i32>,
    },
    /// A copy.
    #[non_exhaustive]
    Copy {
        /// The address that the destination starts from.
        to: u64,
        /// The address that the source starts from.
        from: u64,
        /// How many it copies.
        bytes: usize,
    },
    /// A fill.
    #[non_exhaustive]
    Fill {
        /// The first address.
        to: u64,
        /// How many it sets.
        bytes: usize,
        /// The 1, 2 or 4 bytes that it repeats.
        pattern: Vec<u8>,
    },
    /// A host callback.
    #[non_exhaustive]
    Host {},
    /// An event's recording.
    #[non_exhaustive]
    Record {},
    /// A wait for an event.
    #[non_exhaustive]
    Wait {},
    /// A child graph.
    #[non_exhaustive]
    Child {},
    /// Nothing.
    Empty,
    /// A [`Conditional`](crate::Conditional).
    #[non_exhaustive]
    Conditional {
        /// `if`, `if/else`, `while` or `switch`.
        keyword: &'static str,
        /// The nodes of each body.
        bodies: Vec<Vec<Node>>,
    },
    /// A [wait for](cuda_driver::Stream::wait_value) or a write of a value, or a kind that only
    /// another library can have added.
    #[non_exhaustive]
    Other {
        /// What it is.
        name: &'static str,
    },
}

impl Table {
    pub(crate) fn kind(&self, index: usize) -> Result<NodeKind> {
        let entry = self.entry(index);
        let Some(bodies) = &entry.bodies else {
            // SAFETY: the node is live, and so is its module.
            return ext::device::enter(&self.device, || unsafe {
                read_kind(entry.raw.get(), entry.options)
            });
        };
        let body =
            |number| self.within(Some((index, number))).map(|inner| self.node(inner)).collect();
        let count = bodies.graphs.len();
        Ok(NodeKind::Conditional {
            keyword: keyword(bodies.type_, count),
            bodies: (0..count).map(body).collect(),
        })
    }
}

/// # Safety
///
/// As the functions of [`raw`]. `node` must be live, and so must its module if it is a kernel.
pub(crate) unsafe fn read_kind(node: sys::CUgraphNode, options: LaunchOptions) -> Result<NodeKind> {
    // SAFETY: each call is given a node of its type, and a pointer that is valid for a write.
    unsafe {
        Ok(match raw::type_of(node)? {
            Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                let params = raw::answer(|params| sys::cuGraphKernelNodeGetParams_v2(node, params));
                kernel(&params?, options)?
            }
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                let copy: sys::CUDA_MEMCPY3D =
                    raw::answer(|params| sys::cuGraphMemcpyNodeGetParams(node, params))?;
                let address = |type_, host: usize, device| {
                    if type_ == sys::CUmemorytype::CU_MEMORYTYPE_HOST {
                        host as u64
                    } else {
                        device
                    }
                };
                NodeKind::Copy {
                    to: address(copy.dstMemoryType, copy.dstHost.addr(), copy.dstDevice),
                    from: address(copy.srcMemoryType, copy.srcHost.addr(), copy.srcDevice),
                    bytes: copy.WidthInBytes * copy.Height.max(1) * copy.Depth.max(1),
                }
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                let fill: sys::CUDA_MEMSET_NODE_PARAMS =
                    raw::answer(|params| sys::cuGraphMemsetNodeGetParams(node, params))?;
                let size = fill.elementSize as usize;
                let pattern = fill.value.to_le_bytes().into_iter().take(size).collect();
                NodeKind::Fill {
                    to: fill.dst,
                    bytes: size * fill.width * fill.height.max(1),
                    pattern,
                }
            }
            Type::CU_GRAPH_NODE_TYPE_HOST => NodeKind::Host {},
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => NodeKind::Record {},
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => NodeKind::Wait {},
            Type::CU_GRAPH_NODE_TYPE_GRAPH => NodeKind::Child {},
            Type::CU_GRAPH_NODE_TYPE_EMPTY => NodeKind::Empty,
            other => NodeKind::Other { name: noun(other) },
        })
    }
}

/// # Safety
///
/// `params` must be what the driver has just given for a node whose module is live.
unsafe fn kernel(
    params: &sys::CUDA_KERNEL_NODE_PARAMS,
    options: LaunchOptions,
) -> Result<NodeKind> {
    let (mut function, mut symbol, mut arguments) = (params.func, ptr::null(), Vec::new());
    // SAFETY: the function is live, its name is a C string, and the node has a value for each of
    // its parameters.
    let symbol = unsafe {
        if function.is_null() {
            sys::cuKernelGetFunction(&mut function, params.kern)?;
        }
        if !params.kernelParams.is_null() {
            for (index, size) in ext::nodes::parameter_sizes(function)?.into_iter().enumerate() {
                arguments
                    .push(initialised_copy(params.kernelParams.add(index).read().cast(), size));
            }
        }
        sys::cuFuncGetName(&mut symbol, function)?;
        CStr::from_ptr(symbol).to_string_lossy()
    };
    // A plain name such as `f` would be read as a type.
    let parsed =
        symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(&*symbol).ok()).flatten();
    let name =
        parsed.and_then(|parsed| parsed.demangle().ok()).unwrap_or_else(|| symbol.to_string());
    let grid = Grid::new(
        [params.gridDimX, params.gridDimY, params.gridDimZ],
        [params.blockDimX, params.blockDimY, params.blockDimZ],
    );
    let LaunchOptions { blocks_per_cluster, is_cooperative, is_programmatic, priority, .. } =
        options;
    Ok(NodeKind::Kernel {
        name,
        grid,
        shared_bytes: params.sharedMemBytes,
        arguments,
        blocks_per_cluster,
        is_cooperative,
        is_programmatic,
        priority,
    })
}

/// Copies `len` bytes of which some may be uninitialised, as the padding of a struct is. In the copy,
/// each of those has some fixed value.
///
/// # Safety
///
/// `from` must be valid for reads of `len` bytes.
unsafe fn initialised_copy(from: *const u8, len: usize) -> Vec<u8> {
    let mut bytes = Vec::<u8>::with_capacity(len);
    // SAFETY: there is room for `len` bytes, and the copy does not interpret them. The compiler must
    // assume that the assembly block writes every byte behind the pointer that it is given, and the
    // machine has no uninitialised bytes, so all are initialised after the block.
    unsafe {
        ptr::copy_nonoverlapping(from, bytes.as_mut_ptr(), len);
        asm!("/* {} */", in(reg) bytes.as_mut_ptr(), options(nostack, preserves_flags));
        bytes.set_len(len);
    }
    bytes
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = |[x, y, z]: [u32; 3]| match (y, z) {
            (1, 1) => format!("{x}"),
            (_, 1) => format!("{x}x{y}"),
            _ => format!("{x}x{y}x{z}"),
        };
        match self {
            Self::Kernel { name, grid, shared_bytes, .. } => {
                write!(
                    f,
                    "{name}\n{} blocks of {} threads",
                    axes(grid.blocks()),
                    axes(grid.threads())
                )?;
                if *shared_bytes > 0 { write!(f, ", {shared_bytes} shared bytes") } else { Ok(()) }
            }
            Self::Copy { bytes, .. } => write!(f, "copy of {bytes} bytes"),
            Self::Fill { bytes, .. } => write!(f, "fill of {bytes} bytes"),
            Self::Host {} => f.write_str("host callback"),
            Self::Record {} => f.write_str("event record"),
            Self::Wait {} => f.write_str("event wait"),
            Self::Child {} => f.write_str("child graph"),
            Self::Empty => f.write_str("empty"),
            Self::Conditional { keyword: name, .. } | Self::Other { name } => f.write_str(name),
        }
    }
}
