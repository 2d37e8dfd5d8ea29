//! What the hooks need from PyTorch: its current stream, and a way to throw its exceptions.
//!
//! All of it is looked up by name in the PyTorch that the process has loaded, so the extension is
//! built without PyTorch and without a C++ compiler. The functions for streams belong to PyTorch's
//! stable C interface. The others are C++, and their mangled names spell out the parameters that
//! they are called with here. If a later PyTorch changes one, the lookup fails.

use std::ffi::{OsStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use cuda_core::{Error, ErrorKind, Result};
use libloading::Library;

use crate::allocator::Handle;

/// The room for a `c10::Error`, which has 128 bytes in PyTorch 2.11.
const EXCEPTION_BYTES: usize = 4096;

/// A `std::string` of libstdc++, which must not move once it has been constructed.
type CxxString = [usize; 4];

/// A `c10::SourceLocation`.
#[repr(C)]
struct SourceLocation {
    function: *const c_char,
    file: *const c_char,
    line: u32,
}

/// The address of a `std::type_info`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct TypeInfo(usize);

type Destructor = unsafe extern "C" fn(*mut c_void);

pub(super) struct Torch {
    current_handle: unsafe extern "C" fn(i32, *mut Handle) -> i32,
    current_stream: unsafe extern "C" fn(i32, *mut *mut c_void) -> i32,
    stream_id: unsafe extern "C" fn(*mut c_void, *mut i64) -> i32,
    delete_stream: unsafe extern "C" fn(*mut c_void) -> i32,
    construct_string: unsafe extern "C" fn(*mut CxxString, *const u8, usize, *const u8),
    destroy_string: unsafe extern "C" fn(*mut CxxString),
    /// The string is a parameter by value, which C++ passes by address and the caller destroys.
    construct_error: unsafe extern "C" fn(*mut c_void, SourceLocation, *mut CxxString),
    error_type: TypeInfo,
    /// `c10::OutOfMemoryError` derives from `c10::Error` and adds nothing to it.
    out_of_memory_type: TypeInfo,
    allocate_exception: unsafe extern "C" fn(usize) -> *mut c_void,
    throw: unsafe extern "C-unwind" fn(*mut c_void, TypeInfo, Destructor) -> !,
    _library: Library,
}

static TORCH: OnceLock<Torch> = OnceLock::new();

/// Finds PyTorch's functions in the library `file` and in those that it depends on.
///
/// # Safety
///
/// `file` must be a library of PyTorch's.
pub(crate) unsafe fn load(file: &OsStr) -> Result<()> {
    // SAFETY: the caller promises that this is PyTorch, and each type matches its declaration.
    let torch = unsafe {
        let library = Library::new(file).map_err(unsupported)?;
        Torch {
            current_handle: find(&library, "aoti_torch_get_current_cuda_stream")?,
            current_stream: find(&library, "aoti_torch_get_current_stream")?,
            stream_id: find(&library, "aoti_torch_stream_id")?,
            delete_stream: find(&library, "aoti_torch_delete_stream")?,
            construct_string: find(
                &library,
                "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEC1EPKcmRKS3_",
            )?,
            destroy_string: find(
                &library,
                "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev",
            )?,
            construct_error: find(
                &library,
                "_ZN3c105ErrorC1ENS_14SourceLocationE\
                 NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
            )?,
            error_type: find(&library, "_ZTIN3c105ErrorE")?,
            out_of_memory_type: find(&library, "_ZTIN3c1016OutOfMemoryErrorE")?,
            allocate_exception: find(&library, "__cxa_allocate_exception")?,
            throw: find(&library, "__cxa_throw")?,
            _library: library,
        }
    };
    TORCH.get_or_init(|| torch);
    Ok(())
}

/// # Safety
///
/// `T` must be the type of the address of the symbol `name`.
unsafe fn find<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller promises that the type is right.
    let symbol = unsafe { library.get::<T>(name.as_bytes()) };
    symbol.map(|symbol| *symbol).map_err(|_| unsupported(format!("it has no symbol `{name}`")))
}

fn unsupported(cause: impl std::fmt::Display) -> Error {
    let message = format!("this needs a CUDA build of PyTorch 2.9 or later for Linux: {cause}");
    Error::new(ErrorKind::Unsupported, message)
}

impl Torch {
    /// Returns what [`load`] has found.
    pub(super) fn get() -> &'static Self {
        TORCH.get().expect("PyTorch's functions are loaded before the hooks are installed")
    }

    /// The handle of this thread's current stream on a device.
    pub(super) fn current_handle(&self, ordinal: i32) -> Option<Handle> {
        let mut handle = 0;
        // SAFETY: the pointer is valid for a write.
        let status = unsafe { (self.current_handle)(ordinal, &mut handle) };
        (status == 0).then_some(handle)
    }

    /// Whether `handle` is known to be one of PyTorch's own streams, which it never destroys.
    pub(super) fn owns(&self, ordinal: i32, handle: Handle) -> bool {
        // The id of an external stream is its handle.
        let is_own = |id| id as Handle != handle;
        handle == 0
            || self.current_handle(ordinal) == Some(handle)
                && self.current_id(ordinal).is_some_and(is_own)
    }

    /// PyTorch's id for this thread's current stream on a device.
    fn current_id(&self, ordinal: i32) -> Option<i64> {
        let mut stream = ptr::null_mut();
        let mut id = 0;
        // SAFETY: the pointers are valid for writes, and the stream is deleted after its last use.
        unsafe {
            if (self.current_stream)(ordinal, &mut stream) != 0 {
                return None;
            }
            let status = (self.stream_id)(stream, &mut id);
            (self.delete_stream)(stream);
            (status == 0).then_some(id)
        }
    }

    /// Throws the C++ exception that Python sees as `torch.OutOfMemoryError` or `RuntimeError`.
    pub(super) fn throw(&self, error: Error) -> ! {
        let (class, message) = match error.kind() {
            // Programs that retry with a smaller batch look for these first words.
            ErrorKind::OutOfMemory => {
                (self.out_of_memory_type, format!("CUDA out of memory. rust_kernels: {error}"))
            }
            _ => (self.error_type, format!("rust_kernels: {error}")),
        };
        let location =
            SourceLocation { function: c"hook".as_ptr(), file: c"rust_kernels".as_ptr(), line: 0 };
        let mut string = CxxString::default();
        let string = &raw mut string;
        // A `std::allocator` is an empty class.
        let allocator = 0;
        // SAFETY: these are the calls that a C++ compiler makes for `throw`. Each object has enough
        // room, and is constructed before it is used. The first virtual function of any
        // `std::exception` is its destructor.
        unsafe {
            let exception = (self.allocate_exception)(EXCEPTION_BYTES);
            (self.construct_string)(string, message.as_ptr(), message.len(), &allocator);
            (self.construct_error)(exception, location, string);
            (self.destroy_string)(string);
            let destructor = **exception.cast::<*const Destructor>();
            (self.throw)(exception, class, destructor)
        }
    }
}
