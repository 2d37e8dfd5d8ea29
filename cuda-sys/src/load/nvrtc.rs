//! Finding NVRTC, and what is installed with it.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fmt, mem};

use super::{Loaded, Search, places, variable};
use crate::function::Library;
use crate::{ErrorKind, Result};

pub(crate) static LIBRARY: Library =
    Library { name: "this NVRTC", symbol: |name| Ok(Installation::get()?.library.symbol(name)) };

/// The major versions that the bindings serve, best first.
const MAJORS: [u32; 2] = [13, 12];
const TELLTALE: &CStr = c"nvrtcVersion";

/// The NVRTC of this process, with its headers. The first one loaded stays.
///
/// `CUDA_CORE_NVRTC` names the library file outright. Otherwise the first of these wins: one that
/// is already in the process, `CUDA_PATH`, `CUDA_HOME`, NVIDIA's wheels in the active Python
/// environment, conda, the system loader, `/usr/local/cuda`.
pub struct Installation {
    library: Loaded,
    path: PathBuf,
    version: (u32, u32),
}

impl Installation {
    /// Loads NVRTC, unless it is loaded.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::CompilerNotFound`], listing every place tried.
    pub fn get() -> Result<&'static Self> {
        Self::for_driver(MAJORS[0])
    }

    /// As [`get`](Self::get), but a search passes over versions whose output a driver of this
    /// `major` version cannot load.
    pub fn for_driver(major: u32) -> Result<&'static Self> {
        static CHOSEN: OnceLock<Installation> = OnceLock::new();
        if let Some(chosen) = CHOSEN.get() {
            return Ok(chosen);
        }
        let mut search = Search::new(TELLTALE);
        let Some(library) = find(&mut search, major) else {
            let wheel = if major < 13 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
            let advice = format!(
                "Install the CUDA toolkit, run `pip install {wheel}` in the active Python \
                 environment, or name a libnvrtc.so in CUDA_CORE_NVRTC."
            );
            return Err(search.failure(ErrorKind::CompilerNotFound, "NVRTC", &advice));
        };
        Ok(CHOSEN.get_or_init(|| Self::complete(library)))
    }

    fn complete(library: Loaded) -> Self {
        let address = library.symbol(TELLTALE);
        let (mut major, mut minor) = (0i32, 0i32);
        // SAFETY: the search saw that the library has `nvrtcVersion`, and the pointers are valid.
        unsafe {
            mem::transmute::<*mut c_void, crate::nvrtc::nvrtcVersion>(address)(
                &mut major, &mut minor,
            )
        };
        let path = file_of(address);
        // NVRTC opens its builtins by bare name, which fails off the loader's path unless they
        // are loaded already. Where they are not beside it, they are on that path.
        let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        let _ = Loaded::open(builtins.as_os_str(), 0);
        Self { library, path, version: (major.cast_unsigned(), minor.cast_unsigned()) }
    }

    /// The library file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The folders of the CUDA headers that were installed with it.
    pub fn include_folders(&self) -> Vec<PathBuf> {
        let parts = self.parts(&["cuda_runtime", "cuda_cccl", "cuda_nvcc"]);
        let folders = parts.flat_map(|part| [part.join("include"), part.join("include/cccl")]);
        folders.filter(|folder| folder.is_dir()).collect()
    }

    /// The installation's root, then those of `wheels`: CUDA 12's wheels have a folder each.
    pub(super) fn parts(&self, wheels: &[&str]) -> impl Iterator<Item = PathBuf> {
        let root = self.path.ancestors().nth(2).unwrap_or(Path::new("/"));
        let wheels = if root.ends_with("cuda_nvrtc") { wheels } else { &[] };
        [root.into()].into_iter().chain(wheels.iter().map(|wheel| root.with_file_name(wheel)))
    }
}

impl fmt::Debug for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NVRTC {}.{} at {}", self.version.0, self.version.1, self.path.display())
    }
}

fn find(search: &mut Search, newest: u32) -> Option<Loaded> {
    const VARIABLE: &str = "CUDA_CORE_NVRTC";
    if let Some(file) = variable(VARIABLE) {
        return search.open(VARIABLE, &file);
    }
    let majors = MAJORS.iter().filter(|&&major| major <= newest);
    let names: Vec<_> = majors.map(|major| format!("libnvrtc.so.{major}")).collect();
    let in_folders = |search: &mut Search, place: &str, folders: &[PathBuf]| {
        if folders.is_empty() {
            search.note(place, "none");
        }
        let files = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        files.into_iter().find_map(|file| search.open(place, &file))
    };

    let present = names.iter().find_map(|name| Loaded::open(name.as_ref(), libc::RTLD_NOLOAD).ok());
    present
        .filter(|library| !library.symbol(TELLTALE).is_null())
        .or_else(|| {
            search.note("this process", "not loaded");
            let places = places::before_system();
            places.iter().find_map(|(place, folders)| in_folders(search, place, folders))
        })
        .or_else(|| in_folders(search, "the system loader", &[PathBuf::new()]))
        .or_else(|| in_folders(search, "the toolkit", &places::toolkit("/usr/local/cuda".as_ref())))
}

/// The file that `address` was loaded from, with links followed.
fn file_of(address: *mut c_void) -> PathBuf {
    // SAFETY: `Dl_info` is four pointers, and `dladdr` accepts any address. When it succeeds,
    // `dli_fname` is a C string that lives while the library is loaded, which is for good.
    let name = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 { c"" } else { CStr::from_ptr(info.dli_fname) }
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    path.canonicalize().unwrap_or_else(|_| path.into())
}
