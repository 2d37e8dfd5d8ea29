//! The classes and functions for the shared pool that Python sees. Their doc comments become
//! Python's docstrings. Those whose names start with an underscore serve the package's own code.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use cuda_core::adaptors::Logged;
use cuda_core::{Device, MemoryBudget, MemoryResource, default_resource, set_default_resource};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::allocator::{self, PoolId, Promise};
use crate::protocols::{handle_of, to_python_error};
use crate::torch;

/// Opens the device with this ordinal, or else the current one.
fn open(ordinal: Option<usize>) -> PyResult<Device> {
    ordinal.map_or_else(Device::current, Device::open).map_err(to_python_error)
}

/// The bytes of a device's memory that Rust and the libraries on its pool have together.
#[pyclass(frozen, get_all)]
pub(crate) struct Usage {
    /// What is in use, or kept for a graph.
    live_bytes: usize,
    /// What has been taken from the driver. The limit applies to this.
    held_bytes: usize,
    /// The highest that `held_bytes` has been.
    peak_held_bytes: usize,
    /// The most that may be held, or `None`.
    limit: Option<usize>,
}

#[pymethods]
impl Usage {
    fn __repr__(&self) -> String {
        let Self { live_bytes, held_bytes, peak_held_bytes, limit } = self;
        let limit = limit.map_or("None".into(), |limit| limit.to_string());
        format!(
            "Usage(live_bytes={live_bytes}, held_bytes={held_bytes}, \
             peak_held_bytes={peak_held_bytes}, limit={limit})"
        )
    }
}

/// Returns how much of a device's memory is in use and held.
#[pyfunction]
#[pyo3(signature = (*, device = None))]
pub(crate) fn usage(py: Python<'_>, device: Option<usize>) -> PyResult<Usage> {
    let budget = MemoryBudget::of(&open(device)?);
    let usage = py.detach(|| budget.usage());
    Ok(Usage {
        live_bytes: usage.live_bytes,
        held_bytes: usage.held_bytes,
        peak_held_bytes: usage.peak_held_bytes,
        limit: usage.limit,
    })
}

/// Lowers the peak in a device's `usage` to what is held now.
#[pyfunction]
#[pyo3(signature = (*, device = None))]
pub(crate) fn reset_peak(py: Python<'_>, device: Option<usize>) -> PyResult<()> {
    let budget = MemoryBudget::of(&open(device)?);
    py.detach(|| budget.reset_peaks());
    Ok(())
}

/// Sets the most bytes of a device's memory that may be held. `None` removes the limit.
#[pyfunction]
#[pyo3(signature = (limit, *, device = None))]
pub(crate) fn set_limit(
    py: Python<'_>,
    limit: Option<usize>,
    device: Option<usize>,
) -> PyResult<()> {
    let budget = MemoryBudget::of(&open(device)?);
    py.detach(|| budget.set_limit(limit));
    Ok(())
}

/// Gives a device's unused memory back to the driver. Waits for the work on that memory.
#[pyfunction]
#[pyo3(signature = (*, device = None))]
pub(crate) fn trim(py: Python<'_>, device: Option<usize>) -> PyResult<()> {
    let ordinal = open(device)?.ordinal();
    py.detach(|| allocator::trim(Some(ordinal))).map_err(to_python_error)
}

/// Logs a device's allocations from now on, and their frees, to a file that `cuda-replay` reads.
/// This replaces an earlier log, and `None` stops logging.
#[pyfunction]
#[pyo3(signature = (path, *, device = None))]
pub(crate) fn log_to(path: Option<PathBuf>, device: Option<usize>) -> PyResult<()> {
    /// The default resource of each device that has a log, from before the log was started.
    static UNLOGGED: Mutex<BTreeMap<usize, Arc<dyn MemoryResource>>> = Mutex::new(BTreeMap::new());

    let device = open(device)?;
    let current = default_resource(&device).map_err(to_python_error)?;
    let mut unlogged = UNLOGGED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut resource = unlogged.entry(device.ordinal()).or_insert(current).clone();
    match path {
        Some(path) => {
            resource = Arc::new(Logged::to_file(resource, path).map_err(to_python_error)?)
        }
        None => drop(unlogged.remove(&device.ordinal())),
    }
    set_default_resource(&device, resource).map(drop).map_err(to_python_error)
}

/// Owns the memory of graphs that a library other than PyTorch captures.
///
/// Put each capture inside a `with` block of this object, and keep the object for as long as the
/// graph may be launched. Graphs that share one object share their temporaries.
#[pyclass(frozen)]
pub(crate) struct GraphMemory {
    ordinal: usize,
    pool: PoolId,
    captures: Mutex<Captures>,
}

#[derive(Default)]
struct Captures {
    begun: usize,
    is_open: bool,
}

impl GraphMemory {
    /// Marks the `with` block as open or closed. Fails if it is so already.
    fn set_open(&self, is_open: bool) -> PyResult<()> {
        let mut captures = self.captures.lock().unwrap_or_else(PoisonError::into_inner);
        if captures.is_open == is_open {
            return Err(PyRuntimeError::new_err("a GraphMemory serves one `with` block at a time"));
        }
        captures.is_open = is_open;
        Ok(())
    }
}

#[pymethods]
impl GraphMemory {
    #[new]
    #[pyo3(signature = (*, device = None))]
    fn new(device: Option<usize>) -> PyResult<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(1);
        // One half of each of PyTorch's ids is 0, so this is none of them.
        let pool = PoolId(u64::MAX, COUNT.fetch_add(1, Relaxed));
        Ok(Self { ordinal: open(device)?.ordinal(), pool, captures: Mutex::default() })
    }

    fn __enter__<'py>(this: Bound<'py, Self>) -> PyResult<Bound<'py, Self>> {
        let memory = this.get();
        memory.set_open(true)?;
        // SAFETY: no stream is given.
        let begin = || unsafe { allocator::begin_capture(memory.ordinal, memory.pool, None) };
        if let Err(error) = this.py().detach(begin) {
            memory.set_open(false)?;
            return Err(to_python_error(error));
        }
        memory.captures.lock().unwrap_or_else(PoisonError::into_inner).begun += 1;
        Ok(this)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        self.set_open(false)?;
        allocator::end_capture(self.ordinal, self.pool);
        Ok(())
    }
}

impl Drop for GraphMemory {
    fn drop(&mut self) {
        let captures = self.captures.get_mut().unwrap_or_else(PoisonError::into_inner);
        if captures.is_open {
            allocator::end_capture(self.ordinal, self.pool);
        }
        for _ in 0..captures.begun {
            allocator::release_pool(self.ordinal, self.pool);
        }
    }
}

/// Memory from the pool for CuPy or cuda.core, which is freed with this object.
#[pyclass(name = "_Allocation")]
pub(crate) struct Allocation {
    /// It is 0 once the memory has been freed.
    #[pyo3(get)]
    address: u64,
    _stream: Option<Py<PyAny>>,
}

#[pymethods]
impl Allocation {
    /// Allocates on `stream`. `owns_stream` says whether that object keeps its stream alive.
    #[new]
    fn new(
        size: usize,
        device: usize,
        stream: &Bound<'_, PyAny>,
        owns_stream: bool,
    ) -> PyResult<Self> {
        let handle = handle_of(stream)?;
        let promise = if owns_stream { Promise::OutlivesBlock } else { Promise::Nothing };
        // SAFETY: by the protocol the stream is live now. If the object owns the stream, we keep
        // the object until the memory has been freed.
        let allocate = || unsafe { allocator::allocate(device, handle, promise, size) };
        let address = stream.py().detach(allocate).map_err(to_python_error)?;
        Ok(Self { address, _stream: owns_stream.then(|| stream.clone().unbind()) })
    }

    /// Frees the memory after the work that `stream` has now.
    fn free_on(&mut self, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        let handle = handle_of(stream)?;
        let address = std::mem::take(&mut self.address);
        // SAFETY: by the protocol the stream is live. Whoever frees memory on a stream has to order
        // all of its uses before that.
        stream.py().detach(|| unsafe { allocator::free_on(address, handle) });
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let address = self.address;
        // Recording an event blocks while a stream's queue is full, and the queue may hold a
        // callback that needs the GIL. If Python is shutting down, the memory is left to the exit.
        Python::try_attach(|py| {
            // SAFETY: CuPy requires all uses of an array to be ordered before the stream that it
            // was allocated on, by the time that it is freed.
            py.detach(|| unsafe { allocator::free(address) });
        });
    }
}

/// Prepares the hooks for the PyTorch whose extension module is `file`.
#[pyfunction(name = "_load_torch")]
pub(crate) fn load_torch(file: PathBuf) -> PyResult<()> {
    // SAFETY: the package passes the file of `torch._C`.
    unsafe { torch::load(file.as_os_str()) }.map_err(to_python_error)
}
