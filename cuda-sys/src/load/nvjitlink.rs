//! Finding the nvJitLink that belongs to this process's NVRTC.

use std::ffi::{CStr, c_void};
use std::sync::OnceLock;

use super::nvrtc::Installation;
use super::{Loaded, Search};
use crate::function::Library;
use crate::{ErrorKind, Result};

pub(crate) static LIBRARY: Library = Library { name: "this nvJitLink", symbol };

fn symbol(name: &CStr) -> Result<*mut c_void> {
    static LINKER: OnceLock<Loaded> = OnceLock::new();
    if let Some(linker) = LINKER.get() {
        return Ok(linker.symbol(name));
    }
    let found = find(Installation::get()?)?;
    Ok(LINKER.get_or_init(|| found).symbol(name))
}

fn find(nvrtc: &Installation) -> Result<Loaded> {
    let major = nvrtc.version().0;
    let name = format!("libnvJitLink.so.{major}");
    let in_wheel = nvrtc.parts(&["nvjitlink"]).skip(1).map(|part| part.join("lib").join(&name));
    let mut files = [nvrtc.path().with_file_name(&name)].into_iter().chain(in_wheel);
    let mut search = Search::new(c"nvJitLinkCreate");
    files.find_map(|file| search.open("beside NVRTC", &file)).ok_or_else(|| {
        let wheel = if major < 13 { "nvidia-nvjitlink-cu12" } else { "nvidia-nvjitlink" };
        let advice = format!("Install it where NVRTC is, for instance with `pip install {wheel}`.");
        search.failure(ErrorKind::CompilerNotFound, "nvJitLink", &advice)
    })
}
