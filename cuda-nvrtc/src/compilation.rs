//! One run of NVRTC.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use cuda_sys::nvrtc as sys;

use crate::{Arch, Error, ErrorKind, Image, Result};

/// The architectures that this process's NVRTC compiles for, oldest first.
///
/// # Errors
///
/// [`ErrorKind::CompilerNotFound`], listing every place tried.
#[doc(alias = "nvrtcGetSupportedArchs")]
pub fn supported_archs() -> Result<Vec<Arch>> {
    let mut count = 0;
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }?;
    let mut numbers = vec![0; count as usize];
    // SAFETY: there is room for as many as NVRTC said.
    unsafe { sys::nvrtcGetSupportedArchs(numbers.as_mut_ptr()) }?;
    Ok(numbers.into_iter().map(|n| Arch::new((n / 10) as u8, (n % 10) as u8)).collect())
}

/// A program that has compiled.
pub(crate) struct Compilation(sys::nvrtcProgram);

impl Compilation {
    pub(crate) fn run(
        source: &str,
        file_name: &str,
        names: &[String],
        flags: &[Vec<u8>],
    ) -> Result<Self> {
        let (source, file) = (c_string("the source", source)?, c_string("the name", file_name)?);
        let flags = flags.iter().map(|flag| c_string("a flag", flag));
        let flags = flags.collect::<Result<Vec<_>>>()?;
        let flags = Vec::from_iter(flags.iter().map(|flag| flag.as_ptr()));

        let (mut raw, none) = (ptr::null_mut(), ptr::null());
        // SAFETY: both are C strings, and there are no headers.
        unsafe {
            sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), file.as_ptr(), 0, none, none)
        }?;
        let this = Self(raw);
        for name in names {
            let name = c_string("a kernel's name", name)?;
            // SAFETY: the program is live, and copies the C string.
            unsafe { sys::nvrtcAddNameExpression(raw, name.as_ptr()) }?;
        }
        // SAFETY: the program is live, and `flags` holds that many C strings.
        let compile =
            || unsafe { sys::nvrtcCompileProgram(raw, flags.len() as c_int, flags.as_ptr()) };
        match keeping_locale(compile) {
            Ok(()) => Ok(this),
            Err(error) => {
                let log = this.text(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog);
                let doing = format!("compiling {file_name}");
                Err(error.context_with_log(doing, &log.unwrap_or_default()))
            }
        }
    }

    pub(crate) fn cubin(&self) -> Result<Image> {
        let bytes = self.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?;
        if bytes.is_empty() {
            let message = "NVRTC made no cubin: a flag asks for another kind of output";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        // SAFETY: this is the whole cubin, as NVRTC made it.
        Ok(unsafe { Image::from_cubin(bytes) })
    }

    pub(crate) fn ptx(&self) -> Result<Image> {
        let text = self.text(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)?;
        if text.is_empty() {
            let message = "NVRTC made no PTX: a flag asks for another kind of output";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Image::from_ptx(&text)
    }

    /// The symbol of one of the names that it was compiled with.
    pub(crate) fn symbol(&self, name: &str) -> Result<String> {
        let (name, mut symbol) = (c_string("a kernel's name", name)?, ptr::null());
        // SAFETY: the program is live, and on success `symbol` is a C string that it owns.
        unsafe {
            sys::nvrtcGetLoweredName(self.0, name.as_ptr(), &mut symbol)?;
            Ok(CStr::from_ptr(symbol).to_string_lossy().into())
        }
    }

    fn text(&self, size: Getter<usize>, get: Getter<c_char>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.output(size, get)?).trim_end_matches('\0').into())
    }

    fn output(&self, size: Getter<usize>, get: Getter<c_char>) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is live, and the pointer is valid for a write.
        unsafe { size(self.0, &mut len) }?;
        let mut bytes = vec![0u8; len];
        if len > 0 {
            // SAFETY: there is room for as much as NVRTC said.
            unsafe { get(self.0, bytes.as_mut_ptr().cast()) }?;
        }
        Ok(bytes)
    }
}

type Getter<T> = unsafe fn(sys::nvrtcProgram, *mut T) -> Result<()>;

impl Drop for Compilation {
    fn drop(&mut self) {
        // SAFETY: the program is live, and nothing points into it any more.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn c_string(what: &str, bytes: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(bytes.as_ref()).map_err(|error| {
        let message = format!("{what} holds a NUL at byte {}", error.nul_position());
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

/// NVRTC 12.4 leaves the C locale of the whole process changed.
fn keeping_locale<R>(compile: impl FnOnce() -> R) -> R {
    // SAFETY: a null locale only asks. The answer is null or a C string, copied at once.
    let current = || unsafe {
        let name = libc::setlocale(libc::LC_ALL, ptr::null());
        (!name.is_null()).then(|| CStr::from_ptr(name).to_owned())
    };
    let before = current();
    let result = compile();
    if let Some(before) = before.filter(|before| current().as_ref() != Some(before)) {
        // SAFETY: the name is a C string. NVRTC has just made the same call.
        unsafe { libc::setlocale(libc::LC_ALL, before.as_ptr()) };
    }
    result
}
