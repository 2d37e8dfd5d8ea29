//! One run of nvJitLink.

use std::ptr;

use cuda_sys::nvjitlink::{self as sys, nvJitLinkInputType as Type};

use super::{Input, worker};
use crate::flags::{self, Flags};
use crate::foreign::{self, CStrings};
use crate::{Error, ErrorKind, Format, Image, Result};

/// What the log says of an input that assembles, but does not go with the others.
pub(super) const BAD_INPUT: &str = "bad input";

/// Links `inputs`, and gives the log whatever comes of it.
pub(super) fn run(inputs: &[Input], flags: Flags, format: Format) -> (Result<Image>, String) {
    let inputs = inputs.to_vec();
    let link = move || {
        let mut handle = Handle(ptr::null_mut());
        let linked = handle.link(&inputs, flags);
        let [errors, info] = handle.logs();
        let log = format!("{info}\n{errors}").trim().to_owned();
        // It calls some broken links a success. In the second case it makes up a variable of zeros.
        let is_broken = errors.contains("error") || info.contains("Unresolved extern variable");
        // After a failure, asking for the output would succeed.
        let image = match linked {
            Ok(()) if is_broken => {
                Err(Error::new(ErrorKind::Compile, "a symbol is not defined once"))
            }
            Ok(()) => handle.image(format),
            Err(error) => Err(error),
        };
        (image, log)
    };
    let result = worker::run(link, |(_, log)| log.contains(BAD_INPUT));
    result.unwrap_or_else(|error| (Err(error), String::new()))
}

/// Null until it is created.
struct Handle(sys::nvJitLinkHandle);

impl Handle {
    fn link(&mut self, inputs: &[Input], mut flags: Flags) -> Result<()> {
        let mut version = (0, 0);
        // SAFETY: the pointers are valid for writes.
        unsafe { sys::nvJitLinkVersion(&mut version.0, &mut version.1) }?;
        if version >= foreign::WITH_OWN_CACHE && !flags.has(flags::NO_CACHE) {
            flags.add("-no-cache");
        }
        let flags = CStrings::new("an option", flags.iter())?;
        let (count, flags) = (flags.pointers.len() as u32, flags.pointers.as_ptr());
        // SAFETY: `flags` holds that many C strings. Even a failure can leave a handle, for its
        // log.
        unsafe { sys::nvJitLinkCreate(&mut self.0, count, flags) }?;

        let names = CStrings::new("an input's name", inputs.iter().map(|input| &input.name))?;
        for (Input { image, .. }, &name) in inputs.iter().zip(&names.pointers) {
            let kind = match image.format() {
                Format::Ptx => Type::NVJITLINK_INPUT_PTX,
                Format::Cubin => Type::NVJITLINK_INPUT_CUBIN,
                Format::LtoIr => Type::NVJITLINK_INPUT_LTOIR,
                Format::Fatbin => Type::NVJITLINK_INPUT_FATBIN,
                Format::Object => Type::NVJITLINK_INPUT_OBJECT,
                Format::Library => Type::NVJITLINK_INPUT_LIBRARY,
                _ => Type::NVJITLINK_INPUT_ANY,
            };
            // PTX goes with the NUL that follows it.
            let len = image.as_bytes().len() + usize::from(image.format() == Format::Ptx);
            let code = image.as_bytes().as_ptr().cast();
            // SAFETY: the handle is live, and an `Image` is well formed and followed by a NUL.
            unsafe { sys::nvJitLinkAddData(self.0, kind, code, len, name) }?;
        }
        // SAFETY: the handle is live, and so are the inputs and their names.
        unsafe { sys::nvJitLinkComplete(self.0) }
    }

    /// For a link that is complete.
    fn image(&self, format: Format) -> Result<Image> {
        use sys::{nvJitLinkGetLinkedCubin as cubin, nvJitLinkGetLinkedPtx as ptx};
        // SAFETY: the handle is live, the getters are pairs, and what they give is whole.
        unsafe {
            Image::from_bytes(match format {
                Format::Ptx => foreign::output(self.0, (sys::nvJitLinkGetLinkedPtxSize, ptx)),
                _ => foreign::output(self.0, (sys::nvJitLinkGetLinkedCubinSize, cubin)),
            }?)
        }
    }

    fn logs(&self) -> [String; 2] {
        let getters: [foreign::Getters<_, _>; 2] = [
            (sys::nvJitLinkGetErrorLogSize, sys::nvJitLinkGetErrorLog),
            (sys::nvJitLinkGetInfoLogSize, sys::nvJitLinkGetInfoLog),
        ];
        if self.0.is_null() {
            return Default::default();
        }
        // SAFETY: the handle is live, and the getters are pairs.
        getters.map(|getters| foreign::text(unsafe { foreign::output(self.0, getters) }))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is live, and nothing points into it any more.
            let _ = unsafe { sys::nvJitLinkDestroy(&mut self.0) };
        }
    }
}
