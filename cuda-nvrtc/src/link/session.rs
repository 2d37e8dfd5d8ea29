//! Runs nvJitLink once, through its C API.

use std::ptr;

use cuda_sys::nvjitlink::{self as sys, nvJitLinkInputType as InputType};
use cuda_sys::{Error, ErrorKind, Format, Image, Result};

use super::input::Input;
use super::worker;
use crate::flags::{self, Flags};
use crate::foreign::{self, CStrings, Getters};

/// What nvJitLink logs about an input that assembles, but is incompatible with the other inputs.
pub(super) const BAD_INPUT: &str = "bad input";

/// Links `inputs` on the worker thread. Returns the log whether or not the link succeeds.
pub(super) fn run(inputs: &[Input], flags: Flags, format: Format) -> (Result<Image>, String) {
    let inputs = inputs.to_vec();
    let leaked_lock = |(_, log): &(_, String)| log.contains(BAD_INPUT);
    worker::run(move || link(&inputs, flags, format), leaked_lock)
        .unwrap_or_else(|error| (Err(error), String::new()))
}

fn link(inputs: &[Input], flags: Flags, format: Format) -> (Result<Image>, String) {
    let mut handle = Handle(ptr::null_mut());
    let status = handle.link(inputs, flags);
    let [errors, info] = handle.logs();
    // nvJitLink reports success for some broken links. For an unresolved variable, it even invents
    // a definition that is filled with zeros.
    let is_broken = errors.contains("error") || info.contains("Unresolved extern variable");
    let image = match status {
        Ok(()) if is_broken => {
            Err(Error::new(ErrorKind::Compile, "a symbol is undefined or defined more than once"))
        }
        Ok(()) => handle.image(format),
        // Do not ask for the output here, because nvJitLink would return one.
        Err(error) => Err(error),
    };
    (image, format!("{info}\n{errors}").trim().to_owned())
}

/// Owns an `nvJitLinkHandle`, which is null until [`link`](Self::link) creates it.
struct Handle(sys::nvJitLinkHandle);

impl Handle {
    fn link(&mut self, inputs: &[Input], mut flags: Flags) -> Result<()> {
        let mut version = (0, 0);
        // SAFETY: both pointers are valid for writes.
        unsafe { sys::nvJitLinkVersion(&mut version.0, &mut version.1) }?;
        if version >= foreign::MIN_VERSION_WITH_NO_CACHE && !flags.has(flags::NO_CACHE) {
            flags.add("-no-cache");
        }
        let flags = CStrings::new("an option", flags.iter())?;
        let flag_count = flags.pointers.len() as u32;
        // Even if this call fails, it can create a handle from which the log can be read.
        // SAFETY: the array holds `flag_count` C strings.
        unsafe { sys::nvJitLinkCreate(&mut self.0, flag_count, flags.pointers.as_ptr()) }?;

        let names = CStrings::new("an input's name", inputs.iter().map(|input| &input.name))?;
        for (Input { image, .. }, &name) in inputs.iter().zip(&names.pointers) {
            let input_type = match image.format() {
                Format::Ptx => InputType::NVJITLINK_INPUT_PTX,
                Format::Cubin => InputType::NVJITLINK_INPUT_CUBIN,
                Format::LtoIr => InputType::NVJITLINK_INPUT_LTOIR,
                Format::Fatbin => InputType::NVJITLINK_INPUT_FATBIN,
                Format::Object => InputType::NVJITLINK_INPUT_OBJECT,
                Format::Library => InputType::NVJITLINK_INPUT_LIBRARY,
                _ => InputType::NVJITLINK_INPUT_ANY,
            };
            // The length of PTX includes the NUL that follows it.
            let len = image.as_bytes().len() + usize::from(image.format() == Format::Ptx);
            let code = image.as_bytes().as_ptr().cast();
            // SAFETY: the handle is live, and an `Image` is well formed and followed by a NUL.
            unsafe { sys::nvJitLinkAddData(self.0, input_type, code, len, name) }?;
        }
        // SAFETY: the handle is live, and so are the inputs and their names.
        unsafe { sys::nvJitLinkComplete(self.0) }
    }

    /// Copies the output of a successful link.
    fn image(&self, format: Format) -> Result<Image> {
        // SAFETY: the handle is live, and each pair of getters is for the same output.
        let bytes = unsafe {
            if format == Format::Ptx {
                let get_size = sys::nvJitLinkGetLinkedPtxSize;
                foreign::read_output(self.0, (get_size, sys::nvJitLinkGetLinkedPtx))
            } else {
                let get_size = sys::nvJitLinkGetLinkedCubinSize;
                foreign::read_output(self.0, (get_size, sys::nvJitLinkGetLinkedCubin))
            }
        }?;
        // SAFETY: these bytes are nvJitLink's complete output, so they are well formed.
        unsafe { Image::from_bytes(bytes) }
    }

    /// Returns the error log and the information log, which are empty if there is no handle.
    fn logs(&self) -> [String; 2] {
        if self.0.is_null() {
            return Default::default();
        }
        let getters: [Getters<_, _>; 2] = [
            (sys::nvJitLinkGetErrorLogSize, sys::nvJitLinkGetErrorLog),
            (sys::nvJitLinkGetInfoLogSize, sys::nvJitLinkGetInfoLog),
        ];
        // SAFETY: the handle is live, and each pair of getters is for the same log.
        getters.map(|getters| unsafe { foreign::read_log(self.0, getters) })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is live, and no pointer into it outlives it.
            let _ = unsafe { sys::nvJitLinkDestroy(&mut self.0) };
        }
    }
}
