//! One run of NVRTC.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use cuda_sys::nvrtc as sys;

use crate::flags::Flags;
use crate::foreign::{self, CStrings, c_string};
use crate::{Error, ErrorKind, Format, Image, Result};

/// What NVRTC is given.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) source: &'a [u8],
    pub(crate) file_name: &'a Path,
    pub(crate) headers: &'a BTreeMap<Vec<u8>, Vec<u8>>,
    pub(crate) expressions: &'a [String],
    pub(crate) flags: &'a Flags,
    pub(crate) format: Format,
}

/// What it answers.
pub(crate) struct Answer {
    pub(crate) log: String,
    /// With the symbol of each expression.
    pub(crate) output: Result<(Image, Vec<String>)>,
}

impl Request<'_> {
    pub(crate) fn run(self) -> Answer {
        let answer = foreign::call(|| {
            let handle = Handle::new(self)?;
            let output = handle.compile(self);
            Ok(Answer { log: handle.log(), output })
        });
        answer.flatten().unwrap_or_else(|error| Answer { log: String::new(), output: Err(error) })
    }
}

struct Handle(sys::nvrtcProgram);

impl Handle {
    fn new(request: Request) -> Result<Self> {
        let source = c_string("the source", request.source)?;
        let file = c_string("the file's name", request.file_name.as_os_str().as_bytes())?;
        let names = CStrings::new("a header's name", request.headers.keys())?;
        let texts = CStrings::new("a header", request.headers.values())?;
        let (mut raw, count) = (ptr::null_mut(), names.pointers.len() as c_int);
        let (names, texts) = (names.pointers.as_ptr(), texts.pointers.as_ptr());
        // SAFETY: all are C strings, which it copies, and there are that many headers.
        unsafe {
            sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), file.as_ptr(), count, texts, names)
        }?;
        Ok(Self(raw))
    }

    fn compile(&self, request: Request) -> Result<(Image, Vec<String>)> {
        let expressions = CStrings::new("a name", request.expressions.iter())?;
        for &expression in &expressions.pointers {
            // SAFETY: the program is live, and copies the C string.
            unsafe { sys::nvrtcAddNameExpression(self.0, expression) }?;
        }
        let flags = CStrings::new("an option", request.flags.iter())?;
        let (count, flags) = (flags.pointers.len() as c_int, flags.pointers.as_ptr());
        // SAFETY: the program is live, and `flags` holds that many C strings.
        unsafe { sys::nvrtcCompileProgram(self.0, count, flags) }?;

        let symbol = |&expression| {
            let mut symbol = ptr::null();
            // SAFETY: the program is live, and on success `symbol` is a C string that it owns.
            unsafe {
                sys::nvrtcGetLoweredName(self.0, expression, &mut symbol)?;
                Ok(CStr::from_ptr(symbol).to_string_lossy().into())
            }
        };
        let image = self.image(request.format)?;
        Ok((image, expressions.pointers.iter().map(symbol).collect::<Result<_>>()?))
    }

    fn image(&self, format: Format) -> Result<Image> {
        let getters: foreign::Getters<_, _> = match format {
            Format::Ptx => (sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
            Format::LtoIr => (sys::nvrtcGetLTOIRSize, sys::nvrtcGetLTOIR),
            _ => (sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
        };
        // SAFETY: the program is live, and the getters are a pair.
        let bytes = unsafe { foreign::output(self.0, getters) }?;
        if bytes.len() <= 1 {
            let message = format!("NVRTC made no {format}: a flag asks for another kind of output");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        // SAFETY: this is the whole output, as NVRTC made it.
        unsafe { Image::from_bytes(bytes) }
    }

    fn log(&self) -> String {
        // SAFETY: the program is live, and the getters are a pair.
        foreign::text(unsafe {
            foreign::output(self.0, (sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog))
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the program is live, and nothing points into it any more.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
