//! Finds every header that a program could include, so that the cache can notice when one changes.
//! NVRTC cannot list the headers that it did include.
//!
//! NVRTC looks for `<name>` among the in-memory headers and then in each include folder. For
//! `"name"` it also looks beside the including file. The scan records all of these places, no
//! matter which one NVRTC would choose.

mod dependencies;
mod directives;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cuda_sys::ext::wire::{Writer, digest};
use dependencies::stat;
pub(crate) use dependencies::{Contents, Dependencies, Freshness, PathState};
use directives::Include;
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::flags::{self, Flags};
use crate::source::{BOM, Headers, Source, without_bom};

// A program that exceeds either limit is not cached, because checking its headers would cost more
// than compiling it.
const MAX_PATHS: usize = 20_000;
const MAX_BYTES: u64 = 256 << 20;

/// A cached image would have stale values for these macros.
const TIME_MACROS: [&[u8]; 2] = [b"__DATE__", b"__TIME__"];

pub(crate) struct ScanResult {
    /// `None` if the program cannot be cached: it has too many headers, one of them cannot be read,
    /// or it may depend on the time.
    pub(crate) dependencies: Option<Dependencies>,
    /// A hash of all header files and in-memory headers. It is computed only for `--pch`, and only
    /// if the scan was complete.
    pub(crate) headers_digest: Option<u128>,
    /// In-memory headers that replace the files that start with a BOM, which NVRTC rejects.
    pub(crate) bom_replacements: Headers,
}

/// Scans `source` and everything that it could include. `installed_folders` are those include
/// folders in `flags` that came with NVRTC.
pub(crate) fn scan(source: &Source, flags: &Flags, installed_folders: &[PathBuf]) -> ScanResult {
    let mut scanner = Scanner {
        include_folders: flags.values(flags::INCLUDE_FOLDER).map(|f| as_path(f).into()).collect(),
        installed_folders: installed_folders.into(),
        ..Scanner::default()
    };
    let is_complete = scanner.run(source, flags).is_ok();
    let needs_digest = is_complete && flags.has(flags::AUTOMATIC_PCH);
    let is_cacheable = is_complete && !scanner.mentions_time;
    ScanResult {
        headers_digest: needs_digest.then(|| scanner.headers_digest(&source.headers)),
        bom_replacements: scanner.bom_replacements(),
        dependencies: is_cacheable.then(|| scanner.into_dependencies()),
    }
}

/// A normalised source text, and the folder that its quoted includes are relative to.
struct Text {
    folder: PathBuf,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Scanner {
    include_folders: Vec<PathBuf>,
    installed_folders: Vec<PathBuf>,
    /// The dependencies that have been found so far.
    recorded: FxHashMap<OsString, PathState>,
    /// The total size of the recorded files.
    recorded_bytes: u64,
    /// The parent folders of possible headers that are known to exist.
    existing_folders: FxHashSet<OsString>,
    /// The texts that have not been searched for directives yet.
    queue: Vec<Text>,
    /// The files that were reached through `..`, each under its canonical folder. Without this set,
    /// headers that include each other through `..` would produce ever longer paths.
    reached_through_parent: FxHashSet<PathBuf>,
    /// Each header name that has been looked up in the include folders, with the files it can mean.
    files_by_name: FxHashMap<Vec<u8>, Vec<PathBuf>>,
    /// Each macro that is used as in `#include NAME`, with the folders of the files that use it.
    included_macros: FxHashMap<Vec<u8>, FxHashSet<PathBuf>>,
    /// The folders of the files that have a [computed](Include::Computed) include.
    folders_with_computed_includes: FxHashSet<PathBuf>,
    /// Each file that starts with a BOM, with its contents after the BOM.
    files_with_bom: Vec<(PathBuf, Vec<u8>)>,
    /// Whether any text contains one of [`TIME_MACROS`].
    mentions_time: bool,
}

impl Scanner {
    fn run(&mut self, source: &Source, flags: &Flags) -> io::Result<()> {
        self.enqueue(&source.file_name, &source.text);
        for (name, text) in &source.headers {
            self.enqueue(as_path(name), text);
        }
        // Treat `-DNAME=value` as the text `#define NAME value`.
        for definition in flags.values(flags::DEFINE) {
            let name_and_value: Vec<_> = definition.splitn(2, |&byte| byte == b'=').collect();
            self.enqueue(Path::new(""), &[b"#define ", &name_and_value.join(&b' ')[..]].concat());
        }
        for header in flags.values(flags::PRE_INCLUDE) {
            self.follow(Path::new(""), Include::Quoted(header))?;
            self.follow(folder_of(&source.file_name), Include::Quoted(header))?;
        }

        let mut searched = Vec::new();
        // A new text can define an included macro again, and that definition can name a new text.
        while !self.queue.is_empty() {
            while let Some(text) = self.queue.pop() {
                for include in directives::includes(&text.bytes) {
                    self.follow(&text.folder, include)?;
                }
                searched.push(text);
            }
            self.follow_included_macros(&searched)?;
            self.follow_computed_includes(&searched)?;
        }
        Ok(())
    }

    /// Queues the text of `file` to be searched for directives.
    fn enqueue(&mut self, file: &Path, text: &[u8]) {
        let text = directives::normalise(text);
        self.mentions_time |= TIME_MACROS.iter().any(|name| memmem::find(&text, name).is_some());
        self.queue.push(Text { folder: folder_of(file).into(), bytes: text.into() });
    }

    /// Handles an include in a file in `folder`.
    fn follow(&mut self, folder: &Path, include: Include) -> io::Result<()> {
        match include {
            Include::Angled(name) => self.look_in_include_folders(name)?,
            Include::Quoted(name) => {
                self.look_in_include_folders(name)?;
                self.look_in(folder, name)?;
            }
            Include::Macro(name) => {
                self.included_macros.entry(name.into()).or_default().insert(folder.into());
            }
            Include::Computed => {
                self.folders_with_computed_includes.insert(folder.into());
            }
        }
        Ok(())
    }

    fn look_in_include_folders(&mut self, name: &[u8]) -> io::Result<()> {
        if !self.files_by_name.contains_key(name) {
            self.files_by_name.insert(name.into(), Vec::new());
            for folder in self.include_folders.clone() {
                self.look_in(&folder, name)?;
            }
        }
        Ok(())
    }

    /// Records what exists at `name` in `folder`, and queues it if it is a new file.
    fn look_in(&mut self, folder: &Path, name: &[u8]) -> io::Result<()> {
        // If a parent folder is missing, that one dependency covers every header under it.
        for slash in memchr::memchr_iter(b'/', name).filter(|&slash| slash > 0) {
            if !self.check_folder_exists(folder.join(as_path(&name[..slash])))? {
                return Ok(());
            }
        }
        let path = folder.join(as_path(name));
        if !self.recorded.contains_key(path.as_os_str()) {
            match stat(&path)? {
                None => self.record(&path, PathState::Absent)?,
                Some(metadata) if metadata.is_dir() => self.record(&path, PathState::Folder)?,
                Some(metadata) => self.record_and_enqueue_file(&path, &metadata)?,
            }
        }
        if self.has_read(&path)
            && let Some(files) = self.files_by_name.get_mut(name)
            && !files.contains(&path)
        {
            files.push(path);
        }
        Ok(())
    }

    /// Returns whether `folder` exists, and records it as absent if it does not.
    fn check_folder_exists(&mut self, folder: PathBuf) -> io::Result<bool> {
        if self.existing_folders.contains(folder.as_os_str()) {
            return Ok(true);
        }
        let is_known_absent = self.recorded.get(folder.as_os_str()) == Some(&PathState::Absent);
        if is_known_absent || stat(&folder)?.is_none() {
            self.record(&folder, PathState::Absent)?;
            return Ok(false);
        }
        self.existing_folders.insert(folder.into());
        Ok(true)
    }

    fn has_read(&self, path: &Path) -> bool {
        matches!(self.recorded.get(path.as_os_str()), Some(PathState::Read(_)))
    }

    fn record(&mut self, path: &Path, state: PathState) -> io::Result<()> {
        self.recorded.insert(path.into(), state);
        check_limits(self.recorded.len(), self.recorded_bytes)
    }

    /// Reads and records a file, and returns its bytes.
    fn record_file(&mut self, path: &Path, metadata: &Metadata) -> io::Result<Vec<u8>> {
        self.recorded_bytes += metadata.len();
        check_limits(self.recorded.len(), self.recorded_bytes)?;
        let (contents, text) = Contents::read(path, metadata)?;
        self.record(path, PathState::Read(contents))?;
        Ok(text)
    }

    fn record_and_enqueue_file(&mut self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        let text = self.record_file(path, metadata)?;
        if text.starts_with(BOM) {
            self.files_with_bom.push((path.into(), without_bom(&text).into()));
        }
        if goes_through_parent(path) {
            let canonical_folder = folder_of(path).canonicalize()?;
            let file = canonical_folder.join(path.file_name().unwrap_or_default());
            if !self.reached_through_parent.insert(file) {
                return Ok(());
            }
        }
        self.enqueue(path, without_bom(&text));
        Ok(())
    }

    /// Follows every definition in `texts` of a macro that is used as in `#include NAME`.
    fn follow_included_macros(&mut self, texts: &[Text]) -> io::Result<()> {
        if self.included_macros.is_empty() {
            return Ok(());
        }
        let macros = self.included_macros.clone();
        for (name, include) in texts.iter().flat_map(|text| directives::definitions(&text.bytes)) {
            let Some(folders) = macros.get(name) else { continue };
            for folder in folders {
                self.follow(folder, include)?;
            }
        }
        Ok(())
    }

    /// If there is a computed include, records every file that it could name. That is any file in
    /// the include folders, beside the including file, or under a path that a directive mentions.
    fn follow_computed_includes(&mut self, texts: &[Text]) -> io::Result<()> {
        if self.folders_with_computed_includes.is_empty() {
            return Ok(());
        }
        let mut roots: Vec<_> = self.folders_with_computed_includes.iter().cloned().collect();
        roots.extend_from_slice(&self.include_folders);
        let outside: FxHashSet<_> = texts
            .iter()
            .flat_map(|text| directives::escaping_paths(&text.bytes))
            .flat_map(|path| roots.iter().map(|folder| folder.join(as_path(path))))
            .collect();
        roots.extend(outside);

        // List all files before reading any, because there may be too many to cache.
        for (path, metadata) in self.list_unread_files(roots)? {
            let is_installed = !goes_through_parent(&path)
                && self.installed_folders.iter().any(|folder| path.starts_with(folder));
            if is_installed {
                // CUDA's own headers include nothing outside the include folders, and searching all
                // of them for directives would be slow.
                self.record_file(&path, &metadata)?;
            } else {
                self.record_and_enqueue_file(&path, &metadata)?;
            }
        }
        Ok(())
    }

    /// Walks the trees under `pending`. Records their folders, and returns their unread files.
    fn list_unread_files(
        &mut self,
        mut pending: Vec<PathBuf>,
    ) -> io::Result<Vec<(PathBuf, Metadata)>> {
        let mut files = Vec::new();
        let mut total_bytes = self.recorded_bytes;
        while let Some(next) = pending.pop() {
            let path = if next.as_os_str().is_empty() { Path::new(".") } else { &next };
            if self.has_read(path) {
                continue;
            }
            match stat(path)? {
                None => self.record(path, PathState::Absent)?,
                Some(metadata) if metadata.is_dir() => {
                    let (contents, names) = Contents::read(path, &metadata)?;
                    self.record(path, PathState::Read(contents))?;
                    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
                    pending.extend(names.map(|name| next.join(as_path(name))));
                }
                Some(metadata) => {
                    total_bytes += metadata.len();
                    files.push((next, metadata));
                }
            }
            check_limits(self.recorded.len() + files.len(), total_bytes)?;
        }
        Ok(files)
    }

    fn headers_digest(&self, in_memory: &Headers) -> u128 {
        let mut sorted_files = BTreeMap::new();
        for (path, state) in &self.recorded {
            if let PathState::Read(contents) = state {
                sorted_files.insert(path.as_bytes(), contents.digest);
            }
        }
        let in_memory = in_memory.iter().map(|(name, text)| (&name[..], digest(text)));
        let mut all = Writer::default();
        for (name, digest) in sorted_files.into_iter().chain(in_memory) {
            all.bytes(name);
            all.digest(digest);
        }
        digest(all.as_bytes())
    }

    /// Returns in-memory headers that replace the files that start with a BOM.
    ///
    /// NVRTC matches an in-memory header by its exact name, wherever it is included from. So a name
    /// is replaced only if it can mean just one file. The header for that name merely includes a
    /// second header, which is named by the file's path and has the text. That way, the file's own
    /// quoted includes are still relative to its folder.
    fn bom_replacements(&self) -> Headers {
        let mut headers = Headers::new();
        for (path, text) in &self.files_with_bom {
            // The prefix keeps a relative path distinct from the name that forwards to it.
            let prefix: &[u8] = if path.is_absolute() { b"" } else { b"./" };
            let full_name = [prefix, path.as_os_str().as_bytes()].concat();
            let is_same_file =
                |other: &PathBuf| other.canonicalize().ok() == path.canonicalize().ok();
            for (name, files) in &self.files_by_name {
                if files.contains(path) && files.iter().all(is_same_file) {
                    headers
                        .insert(name.clone(), [b"#include \"", &full_name[..], b"\"\n"].concat());
                    headers.insert(full_name.clone(), text.clone());
                }
            }
        }
        headers
    }

    fn into_dependencies(self) -> Dependencies {
        Dependencies(self.recorded.into_iter().map(|(path, state)| (path.into(), state)).collect())
    }
}

fn check_limits(paths: usize, bytes: u64) -> io::Result<()> {
    if paths > MAX_PATHS || bytes > MAX_BYTES {
        return Err(io::ErrorKind::QuotaExceeded.into());
    }
    Ok(())
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

fn goes_through_parent(path: &Path) -> bool {
    path.iter().any(|component| component == "..")
}
