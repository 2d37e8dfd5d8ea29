//! Finding NVRTC, and what is installed with it.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fmt, mem};

use super::located::Located;
use super::{Loaded, Search, places, variable};
use crate::activity::Activity;
use crate::function::Library;
use crate::{ErrorKind, Result};

pub(crate) static LIBRARY: Library = Library {
    name: "this NVRTC",
    symbol: |name| Installation::get()?.symbol(name),
    is_unique: false,
};

/// The major versions that the bindings serve, best first.
const MAJORS: [u32; 2] = [13, 12];
const VARIABLE: &str = "CUDA_CORE_NVRTC";
const TELLTALE: &CStr = c"nvrtcVersion";

/// An NVRTC, with its headers. It is loaded when something needs compiling, which a hit in the
/// cache does not.
///
/// `CUDA_CORE_NVRTC` names the library file outright. Otherwise the first of these wins: one that
/// is already in the process, `CUDA_PATH`, `CUDA_HOME`, NVIDIA's wheels in the active Python
/// environment, conda, the system loader, `/usr/local/cuda`.
///
/// A process keeps its [default](Self::get). Where NVRTC 12 and 13 are both installed, the other one
/// compiles for the architectures that the default does not know.
pub struct Installation {
    pub(crate) library: Located,
    /// Set once it is loaded, with its builtins.
    version: OnceLock<(u32, u32)>,
    /// Its nvJitLink, once that has been found.
    pub(super) linker: OnceLock<Located>,
}

impl Installation {
    fn new(library: Located) -> Self {
        Self { library, version: OnceLock::new(), linker: OnceLock::new() }
    }

    /// Searches for the first NVRTC of the other major version, unless the user has named this one.
    pub(super) fn search_alternative(&self) -> Option<Self> {
        if variable(VARIABLE).is_some() {
            return None;
        }
        let own = self.major().ok()?;
        find(&mut Search::new(TELLTALE), |major| major != own).map(Self::new)
    }

    /// The library file, with links followed.
    pub fn path(&self) -> &Path {
        self.library.path()
    }

    /// The major and minor version. Loads NVRTC if need be, and blocks for that.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::CompilerNotFound`] with the reason, if the file does not load.
    #[doc(alias = "nvrtcVersion")]
    pub fn version(&self) -> Result<(u32, u32)> {
        if let Some(&version) = self.version.get() {
            return Ok(version);
        }
        let address = self.library.symbol(TELLTALE)?;
        let _activity = Activity::begin()?;
        Ok(*self.version.get_or_init(|| {
            let (mut major, mut minor) = (0i32, 0i32);
            // SAFETY: loading saw that the library has `nvrtcVersion`, and the pointers are valid.
            unsafe {
                mem::transmute::<*mut c_void, crate::nvrtc::nvrtcVersion>(address)(
                    &mut major, &mut minor,
                )
            };
            // NVRTC opens its builtins by bare name, which fails off the loader's path unless they
            // are loaded already. Where they are not beside it, they are on that path.
            let builtins = format!("libnvrtc-builtins.so.{major}.{minor}");
            let mut files = self.library.paths().map(|path| path.with_file_name(&builtins));
            files.find_map(|file| Loaded::open(file.as_os_str(), 0).ok());
            (major.cast_unsigned(), minor.cast_unsigned())
        }))
    }

    /// The major version. Loads NVRTC only if the file's name does not give it.
    pub(super) fn major(&self) -> Result<u32> {
        let named = self.library.paths().find_map(|path| {
            let (_, version) = path.file_name()?.to_str()?.split_once(".so.")?;
            version.split('.').next()?.parse().ok()
        });
        named.map_or_else(|| Ok(self.version()?.0), Ok)
    }

    fn symbol(&self, name: &CStr) -> Result<*mut c_void> {
        self.version()?;
        self.library.symbol(name)
    }

    /// The folders of the CUDA headers that were installed with it.
    pub fn include_folders(&self) -> Vec<PathBuf> {
        // These come from the runtime's wheel, from CCCL's and from the one with `crt`.
        const PACKAGES: [&str; 3] = ["cuda_fp16.h", "cuda/std", "crt"];
        let count_missing = |folders: &Vec<PathBuf>| {
            let is_missing = |name: &&&str| !folders.iter().any(|f| f.join(name).exists());
            PACKAGES.iter().filter(is_missing).count()
        };
        // Headers of two installations must not be mixed, so the most complete one is taken whole.
        let candidates = self.library.paths().map(include_folders_near);
        candidates.min_by_key(count_missing).unwrap_or_default()
    }
}

/// The include folders of the installation that has NVRTC at `library`.
fn include_folders_near(library: &Path) -> Vec<PathBuf> {
    let parts = parts(library, &["cuda_runtime", "cuda_cccl", "cuda_nvcc"]);
    let folders = parts.flat_map(|part| [part.join("include"), part.join("include/cccl")]);
    // Debian keeps the libraries in `/usr/lib/<machine>`, and the headers with everyone else's.
    let shared = library.ancestors().nth(3).map(|prefix| prefix.join("include"));
    let shared = shared.filter(|folder| folder.join("cuda_fp16.h").exists());
    let folders = Vec::from_iter(folders.filter(|folder| folder.is_dir()));
    if folders.is_empty() { Vec::from_iter(shared) } else { folders }
}

/// The root of the installation that has NVRTC at `library`, and then the roots of `wheels`, since
/// CUDA 12's wheels have a folder each.
pub(super) fn parts(library: &Path, wheels: &[&str]) -> impl Iterator<Item = PathBuf> {
    let root = library.ancestors().nth(2).unwrap_or(Path::new("/"));
    let wheels = if root.ends_with("cuda_nvrtc") { wheels } else { &[] };
    [root.into()].into_iter().chain(wheels.iter().map(|wheel| root.with_file_name(wheel)))
}

impl fmt::Debug for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version.get().map(|(major, minor)| format!(" {major}.{minor}"));
        write!(f, "NVRTC{} at {}", version.unwrap_or_default(), self.path().display())
    }
}

/// Searches for the first NVRTC whose major version is at most `newest`.
pub(super) fn search(newest: u32) -> Result<Installation> {
    let mut search = Search::new(TELLTALE);
    find(&mut search, |major| major <= newest).map(Installation::new).ok_or_else(|| {
        let wheel = if newest < 13 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
        let advice = format!(
            "Install the CUDA toolkit, run `pip install {wheel}` in the active Python \
             environment, or name a libnvrtc.so in CUDA_CORE_NVRTC."
        );
        search.failure(ErrorKind::CompilerNotFound, "NVRTC", &advice)
    })
}

fn find(search: &mut Search, is_wanted: impl Fn(u32) -> bool) -> Option<Located> {
    if let Some(file) = variable(VARIABLE) {
        return search.locate(VARIABLE, &file);
    }
    let majors = MAJORS.iter().filter(|&&major| is_wanted(major));
    let names: Vec<_> = majors.map(|major| format!("libnvrtc.so.{major}")).collect();
    let in_folders = |search: &mut Search, place: &str, folders: &[PathBuf]| {
        if folders.is_empty() {
            search.note(place, "none");
        }
        let files = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        files.into_iter().find_map(|file| search.locate(place, &file))
    };

    let present = names.iter().find_map(|name| Loaded::open(name.as_ref(), libc::RTLD_NOLOAD).ok());
    present
        .and_then(|library| Located::of(library, TELLTALE))
        .or_else(|| {
            search.note("this process", "not loaded");
            let places = places::before_system();
            places.iter().find_map(|(place, folders)| in_folders(search, place, folders))
        })
        .or_else(|| in_folders(search, "the system loader", &[PathBuf::new()]))
        .or_else(|| in_folders(search, "the toolkit", &places::toolkit("/usr/local/cuda".as_ref())))
}
