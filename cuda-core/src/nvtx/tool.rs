//! Attaches to a profiler, which NVTX calls a tool.
//!
//! NVTX 3 consists of headers only, so there is no NVTX library to load. Instead, a profiler puts
//! the path of its own library in `NVTX_INJECTION64_PATH`. Each copy of NVTX in the process loads
//! that library and hands it tables, which it fills with function pointers. This file implements
//! that protocol, because NVIDIA's crate for NVTX needs a C compiler and libclang to build.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Acquire};
use std::{array, env, mem, ptr};

use libloading::Library;

/// The place in the tables where a profiler stores a function of type `F`.
pub(super) struct Slot<F> {
    /// NVTX groups its functions in modules, and has one table for each.
    module: usize,
    index: usize,
    signature: PhantomData<F>,
}

const fn slot<F>(module: usize, index: usize) -> Slot<F> {
    Slot { module, index, signature: PhantomData }
}

/// The slot of a function that names an object whose handle is a `T`.
pub(super) type NameSlot<T> = Slot<unsafe extern "C" fn(T, *const c_char)>;

// The modules are NVTX's `NVTX_CB_MODULE_*`, and the indices are its `NVTX_CBID_*`.
const CORE: usize = 1;
const CUDA: usize = 2;

pub(super) const MARK: Slot<unsafe extern "C" fn(*const c_char)> = slot(CORE, 2);
pub(super) const START: Slot<unsafe extern "C" fn(*const c_char) -> u64> = slot(CORE, 5);
pub(super) const END: Slot<extern "C" fn(u64)> = slot(CORE, 7);
pub(super) const PUSH: Slot<unsafe extern "C" fn(*const c_char) -> i32> = slot(CORE, 9);
pub(super) const POP: Slot<extern "C" fn() -> i32> = slot(CORE, 11);
pub(super) const NAME_THREAD: NameSlot<u32> = slot(CORE, 14);
pub(super) const NAME_DEVICE: NameSlot<i32> = slot(CUDA, 1);
pub(super) const NAME_STREAM: NameSlot<*mut c_void> = slot(CUDA, 5);
pub(super) const NAME_EVENT: NameSlot<*mut c_void> = slot(CUDA, 7);

/// The size of each module's table. NVTX reserves module 0, and index 0 of every table, as invalid.
const TABLE_SIZES: [u32; 7] = [0, 16, 9, 15, 7, 16, 7];
/// The size of the largest table, and one more for the null that ends it.
const TABLE_CAPACITY: usize = 17;

type Function = AtomicPtr<c_void>;

/// The profiler's functions, by module and index. A function that it does not provide is null.
static FUNCTIONS: [[Function; TABLE_CAPACITY]; TABLE_SIZES.len()] =
    [const { [const { AtomicPtr::new(ptr::null_mut()) }; TABLE_CAPACITY] }; TABLE_SIZES.len()];

/// What the profiler is given for one module: pointers to that module's entries in [`FUNCTIONS`].
type Table = [Option<&'static Function>; TABLE_CAPACITY];

static TABLES: LazyLock<[Table; TABLE_SIZES.len()]> = LazyLock::new(|| {
    let entry = |module: usize, index: usize| {
        (1..TABLE_SIZES[module] as usize).contains(&index).then(|| &FUNCTIONS[module][index])
    };
    array::from_fn(|module| array::from_fn(|index| entry(module, index)))
});

/// NVTX's `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    get_table: extern "C" fn(u32, Option<&mut *const Option<&Function>>, Option<&mut u32>) -> i32,
}

/// NVTX's `NvtxExportTableVersionInfo`.
#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "C" fn(u32),
}

/// The profiler calls this to get a module's table and its size. Returns 0 for an unknown module,
/// and 1 otherwise.
extern "C" fn get_table(
    module: u32,
    table_out: Option<&mut *const Option<&Function>>,
    size_out: Option<&mut u32>,
) -> i32 {
    let Some(&size @ 1..) = TABLE_SIZES.get(module as usize) else { return 0 };
    if let Some(table_out) = table_out {
        *table_out = TABLES[module as usize].as_ptr();
    }
    if let Some(size_out) = size_out {
        *size_out = size;
    }
    1
}

/// The profiler calls this to get one of the two structs above. Returns null for any other `id`.
extern "C" fn get_exports(id: u32) -> *const c_void {
    const CALLBACKS_ID: u32 = 1;
    const VERSION_INFO_ID: u32 = 3;
    extern "C" fn set_tool_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), get_table };
    static VERSION_INFO: VersionInfo =
        VersionInfo { size: size_of::<VersionInfo>(), version: 3, reserved: 0, set_tool_version };
    match id {
        CALLBACKS_ID => ptr::from_ref(&CALLBACKS).cast(),
        VERSION_INFO_ID => ptr::from_ref(&VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

/// Loads the profiler's library and lets it fill the tables.
///
/// Returns `None` if there is no profiler, or if it cannot be loaded or declines. As in NVIDIA's
/// NVTX, none of these is an error.
fn attach() -> Option<()> {
    type Initialize = extern "C" fn(extern "C" fn(u32) -> *const c_void) -> i32;
    let file = env::var_os("NVTX_INJECTION64_PATH").filter(|file| !file.is_empty())?;
    // SAFETY: whoever set the variable vouches for the library, and NVTX gives its entry point this
    // type. The library is never unloaded, so its functions stay valid.
    let initialize = unsafe {
        let library = mem::ManuallyDrop::new(Library::new(&file).ok()?);
        *library.get::<Initialize>(c"InitializeInjectionNvtx2").ok()?
    };
    (initialize(get_exports) != 0).then_some(())
}

/// Whether a profiler is attached. The first call tries to attach one.
#[inline]
pub(super) fn is_attached() -> bool {
    static IS_ATTACHED: LazyLock<bool> = LazyLock::new(|| attach().is_some());
    *IS_ATTACHED
}

/// The function that the profiler has stored in `slot`, if there is one.
#[inline]
pub(super) fn function<F>(slot: Slot<F>) -> Option<F> {
    if !is_attached() {
        return None;
    }
    let address = FUNCTIONS[slot.module][slot.index].load(Acquire);
    // SAFETY: each slot's `F` is the function pointer type that NVTX defines for that slot.
    (!address.is_null()).then(|| unsafe { mem::transmute_copy(&address) })
}
