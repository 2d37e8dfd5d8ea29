//! Finding the nvJitLink that belongs to the NVRTC in use.

use super::Search;
use super::located::Located;
use super::nvrtc::{Installation, parts};
use crate::activity::Activity;
use crate::function::Library;
use crate::{ErrorKind, Result};

pub(crate) static LIBRARY: Library =
    Library { name: "this nvJitLink", symbol: |name| get()?.symbol(name), is_unique: false };

pub(crate) fn get() -> Result<&'static Located> {
    let nvrtc = Installation::get()?;
    if let Some(linker) = nvrtc.linker.get() {
        return Ok(linker);
    }
    let _activity = Activity::begin()?;
    let found = find(nvrtc)?;
    Ok(nvrtc.linker.get_or_init(|| found))
}

fn find(nvrtc: &Installation) -> Result<Located> {
    let major = nvrtc.major()?;
    let name = format!("libnvJitLink.so.{major}");
    let mut files = nvrtc.library.paths().flat_map(|path| {
        let in_wheel = parts(path, &["nvjitlink"]).skip(1).map(|part| part.join("lib").join(&name));
        [path.with_file_name(&name)].into_iter().chain(in_wheel)
    });
    let mut search = Search::new(c"nvJitLinkCreate");
    files.find_map(|file| search.locate("beside NVRTC", &file)).ok_or_else(|| {
        let wheel = if major < 13 { "nvidia-nvjitlink-cu12" } else { "nvidia-nvjitlink" };
        let advice = format!("Install it where NVRTC is, for instance with `pip install {wheel}`.");
        search.failure(ErrorKind::CompilerNotFound, "nvJitLink", &advice)
    })
}
