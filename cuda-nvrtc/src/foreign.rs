//! What NVRTC and nvJitLink both need from their caller.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::Mutex;

use corosensei::stack::DefaultStack;
use cuda_sys::ext::Activity;

use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

/// The first release whose own cache can be turned off. That cache starts the driver, which takes
/// time and spoils a later `fork`.
pub(crate) const WITH_OWN_CACHE: (u32, u32) = (12, 9);

/// They recurse over the syntax tree, and raise the limit of only the main thread's stack. A chain
/// of 3,000 `else if` overflows any other Rust thread's. Pages cost nothing until they are touched.
const STACK_BYTES: usize = 512 << 20;

/// Runs a compilation or a link on a deep stack, and keeps the C locale as it is. A new thread
/// would start with cold caches, which adds a twentieth to a small compilation.
///
/// Fails without running `work` if the process has begun to exit.
pub(crate) fn call<R>(work: impl FnOnce() -> R) -> Result<R> {
    let _activity = Activity::begin()?;
    let _locale = KeptLocale::new();
    Ok(match DefaultStack::new(STACK_BYTES) {
        Ok(stack) => corosensei::on_stack(stack, work),
        Err(_) => work(),
    })
}

/// NVRTC 12.4 leaves the locale of the whole process changed. The last of the calls that overlap
/// puts back what the first found.
struct KeptLocale;

static CALLS_AND_LOCALE: Mutex<(usize, Option<CString>)> = Mutex::new((0, None));

impl KeptLocale {
    fn new() -> Self {
        let (calls, before) = &mut *lock(&CALLS_AND_LOCALE);
        if *calls == 0 {
            *before = locale();
        }
        *calls += 1;
        Self
    }
}

impl Drop for KeptLocale {
    fn drop(&mut self) {
        let (calls, before) = &mut *lock(&CALLS_AND_LOCALE);
        *calls -= 1;
        if let Some(name) = before.as_ref().filter(|_| *calls == 0 && locale() != *before) {
            // SAFETY: the name is a C string. NVRTC has just made the same call.
            unsafe { libc::setlocale(libc::LC_ALL, name.as_ptr()) };
        }
    }
}

fn locale() -> Option<CString> {
    // SAFETY: a null locale only asks. The answer is null or a C string, copied at once.
    unsafe {
        let name = libc::setlocale(libc::LC_ALL, ptr::null());
        (!name.is_null()).then(|| CStr::from_ptr(name).to_owned())
    }
}

pub(crate) fn c_string(what: &str, bytes: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(bytes).map_err(|error| {
        let message = format!("{what} holds a NUL at byte {}", error.nul_position());
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

/// An array of C strings.
pub(crate) struct CStrings {
    _strings: Vec<CString>,
    pub(crate) pointers: Vec<*const c_char>,
}

impl CStrings {
    pub(crate) fn new(what: &str, all: impl Iterator<Item: AsRef<[u8]>>) -> Result<Self> {
        let strings = all.map(|each| c_string(what, each.as_ref())).collect::<Result<Vec<_>>>()?;
        Ok(Self { pointers: strings.iter().map(|each| each.as_ptr()).collect(), _strings: strings })
    }
}

/// A pair of functions: one tells the size of some output, and the other copies it.
pub(crate) type Getters<H, T> =
    (unsafe fn(H, *mut usize) -> Result<()>, unsafe fn(H, *mut T) -> Result<()>);

/// # Safety
///
/// `handle` must be live, and the getters must belong together.
pub(crate) unsafe fn output<H: Copy, T>(handle: H, (size, get): Getters<H, T>) -> Result<Vec<u8>> {
    let mut len = 0;
    // SAFETY: the handle is live, and the pointer is valid for a write.
    unsafe { size(handle, &mut len) }?;
    // Not every size counts the NUL that follows a text.
    let mut bytes = vec![0u8; len + 1];
    if len > 0 {
        // SAFETY: there is room for as much as it said.
        unsafe { get(handle, bytes.as_mut_ptr().cast()) }?;
    }
    bytes.truncate(len);
    Ok(bytes)
}

pub(crate) fn text(output: Result<Vec<u8>>) -> String {
    String::from_utf8_lossy(&output.unwrap_or_default()).trim_end_matches(['\0', '\n']).into()
}

/// Version 12.4 accepts options that its code generator does not, and then only says so in the log.
pub(crate) fn check_options_were_taken(log: &str) -> Result<()> {
    let unknown = log.split_once("llc: Unknown command line argument '");
    match unknown.and_then(|(_, rest)| rest.split_once('\'')) {
        Some((flag, _)) => Err(crate::flags::refusal(flag, "needs a newer CUDA")),
        None => Ok(()),
    }
}
