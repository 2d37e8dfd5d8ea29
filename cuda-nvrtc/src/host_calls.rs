//! Finds a kernel's call of a function that was declared only so that host code would compile.
//!
//! Host code is dropped from a whole program. If the image still refers to such a function, a
//! kernel can reach it.

use cuda_sys::Image;
use cuda_sys::ext::{Elf, ptx_tokens};

/// The start of the undefined symbol behind each host function in the stand-in headers.
const HOST_ONLY_PREFIX: &str = "__host_only_";
/// The start of the symbols of the device runtime, to which NVRTC translates launches and some
/// calls of the runtime API.
const DEVICE_RUNTIME_PREFIX: &str = "__cudaCDP";

pub(crate) enum Call<'a> {
    /// A call of the function with this name, which does not exist on the device.
    HostOnly(&'a str),
    /// A launch, or a call of the runtime API that also exists on the device.
    DeviceRuntime,
}

impl<'a> Call<'a> {
    pub(crate) fn of_symbol(symbol: &'a str) -> Option<Self> {
        let host_only = symbol.strip_prefix(HOST_ONLY_PREFIX).map(Self::HostOnly);
        host_only.or(symbol.starts_with(DEVICE_RUNTIME_PREFIX).then_some(Self::DeviceRuntime))
    }

    /// Returns the calls that remain in a cubin or in PTX.
    pub(crate) fn all_in(image: &'a Image) -> Vec<Self> {
        match image.as_ptx() {
            Some(ptx) => ptx_tokens(ptx).filter_map(Self::of_symbol).collect(),
            None => {
                let symbols = Elf(image.as_bytes()).symbols().unwrap_or_default();
                symbols.iter().filter_map(|symbol| Self::of_symbol(symbol.name)).collect()
            }
        }
    }
}
