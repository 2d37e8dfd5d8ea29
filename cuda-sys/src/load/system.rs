//! Where the system loader looks for a library. It has no way to say so without loading it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::variable;

/// The files that `LD_LIBRARY_PATH` and the loader's cache offer for `name`, in that order.
pub(super) fn candidates(name: &Path) -> Vec<PathBuf> {
    let folders = variable("LD_LIBRARY_PATH");
    let listed = folders.iter().flat_map(env::split_paths).map(|folder| folder.join(name));
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    listed.chain(cached(&cache, name).unwrap_or_default()).collect()
}

/// glibc's cache has a header of 48 bytes with the count at 20, then 24 bytes for each library,
/// with the offsets of its name at 4 and its path at 8. An older table may come before all that.
fn cached(cache: &[u8], name: &Path) -> Option<Vec<PathBuf>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    let cache = &cache[cache.windows(MAGIC.len()).position(|bytes| bytes == MAGIC)?..];
    let number = |at: usize| Some(u32::from_ne_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let text = |at| {
        let text = CStr::from_bytes_until_nul(cache.get(number(at)?..)?).ok()?;
        Some(OsStr::from_bytes(text.to_bytes()))
    };
    let entries = (48..cache.len()).step_by(24).take(number(20)?);
    let named = entries.filter(|at| text(at + 4) == Some(name.as_os_str()));
    Some(named.filter_map(|at| text(at + 8).map(PathBuf::from)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Loaded;

    #[test]
    fn the_cache_gives_what_the_loader_loads() {
        let name = Path::new("libm.so.6");
        let loaded = Loaded::with(c"cbrt", name).unwrap().file_of(c"cbrt").unwrap();
        let cache = fs::read("/etc/ld.so.cache").unwrap();
        let found = cached(&cache, name).unwrap();
        assert!(found.iter().any(|file| file.canonicalize().unwrap() == loaded), "{found:?}");
        assert_eq!(cached(&cache[..60], name), Some(vec![]));
    }
}
