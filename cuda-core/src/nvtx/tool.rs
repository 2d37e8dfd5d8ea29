//! Attaching to a profiler.
//!
//! NVTX 3 has no library to load. A profiler names one of its own in a variable, and each copy of
//! NVTX in the process offers that tables to put functions in. Doing so here needs no C compiler
//! and no libclang, which NVIDIA's crate does.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering::Acquire};
use std::{array, env, mem, ptr};

use libloading::Library;

/// Where the function of type `F` is: its module, and its number in that.
pub(super) struct Slot<F>(usize, usize, PhantomData<F>);

type Text = *const c_char;
type Naming<T> = Slot<unsafe extern "C" fn(T, Text)>;

const CORE: usize = 1;
const CUDA: usize = 2;

pub(super) const MARK: Slot<unsafe extern "C" fn(Text)> = Slot(CORE, 2, PhantomData);
pub(super) const START: Slot<unsafe extern "C" fn(Text) -> u64> = Slot(CORE, 5, PhantomData);
pub(super) const END: Slot<extern "C" fn(u64)> = Slot(CORE, 7, PhantomData);
pub(super) const PUSH: Slot<unsafe extern "C" fn(Text) -> i32> = Slot(CORE, 9, PhantomData);
pub(super) const POP: Slot<extern "C" fn() -> i32> = Slot(CORE, 11, PhantomData);
pub(super) const NAME_THREAD: Naming<u32> = Slot(CORE, 14, PhantomData);
pub(super) const NAME_DEVICE: Naming<i32> = Slot(CUDA, 1, PhantomData);
pub(super) const NAME_STREAM: Naming<*mut c_void> = Slot(CUDA, 5, PhantomData);
pub(super) const NAME_EVENT: Naming<*mut c_void> = Slot(CUDA, 7, PhantomData);

/// How many numbers each module has. Module 0 and function 0 are no such things.
const SIZES: [u32; 7] = [0, 16, 9, 15, 7, 16, 7];
/// With room for a null after the last.
const ROOM: usize = 17;

type Function = AtomicPtr<c_void>;

static FUNCTIONS: [[Function; ROOM]; SIZES.len()] =
    [const { [const { AtomicPtr::new(ptr::null_mut()) }; ROOM] }; SIZES.len()];

/// What a tool is given: pointers to the places of the functions.
static TABLES: LazyLock<[[Option<&Function>; ROOM]; SIZES.len()]> = LazyLock::new(|| {
    let place = |module: usize, number: usize| {
        (1..SIZES[module] as usize).contains(&number).then(|| &FUNCTIONS[module][number])
    };
    array::from_fn(|module| array::from_fn(|number| place(module, number)))
});

#[repr(C)]
struct Callbacks {
    size: usize,
    get_table: extern "C" fn(u32, Option<&mut *const Option<&Function>>, Option<&mut u32>) -> i32,
}

#[repr(C)]
struct Version {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "C" fn(u32),
}

extern "C" fn get_table(
    module: u32,
    table: Option<&mut *const Option<&Function>>,
    size: Option<&mut u32>,
) -> i32 {
    let Some(&count @ 1..) = SIZES.get(module as usize) else { return 0 };
    table.into_iter().for_each(|table| *table = TABLES[module as usize].as_ptr());
    size.into_iter().for_each(|size| *size = count);
    1
}

extern "C" fn get_exports(id: u32) -> *const c_void {
    extern "C" fn set_tool_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), get_table };
    static VERSION: Version =
        Version { size: size_of::<Version>(), version: 3, reserved: 0, set_tool_version };
    match id {
        1 => ptr::from_ref(&CALLBACKS).cast(),
        3 => ptr::from_ref(&VERSION).cast(),
        _ => ptr::null(),
    }
}

/// None if there is no tool, or it will not have us. As in NVIDIA's NVTX, that is no error.
fn attach() -> Option<()> {
    type Initialize = extern "C" fn(extern "C" fn(u32) -> *const c_void) -> i32;
    let file = env::var_os("NVTX_INJECTION64_PATH").filter(|file| !file.is_empty())?;
    // SAFETY: whoever set the variable vouches for the library, whose entry point has this type. It
    // is never unloaded.
    let initialize = unsafe {
        let library = mem::ManuallyDrop::new(Library::new(&file).ok()?);
        *library.get::<Initialize>(c"InitializeInjectionNvtx2").ok()?
    };
    (initialize(get_exports) != 0).then_some(())
}

#[inline]
pub(super) fn is_attached() -> bool {
    static IS_ATTACHED: LazyLock<bool> = LazyLock::new(|| attach().is_some());
    *IS_ATTACHED
}

/// None unless a tool has put one there.
#[inline]
pub(super) fn function<F>(Slot(module, number, _): Slot<F>) -> Option<F> {
    let address = is_attached().then(|| FUNCTIONS[module][number].load(Acquire))?;
    // SAFETY: each slot's `F` is the pointer type that NVTX gives its function.
    (!address.is_null()).then(|| unsafe { mem::transmute_copy(&address) })
}
