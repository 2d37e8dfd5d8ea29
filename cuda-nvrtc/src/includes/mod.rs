//! Every header that a program could include. NVRTC has no way to list the ones that it did.
//!
//! NVRTC looks for `<name>` among the headers in memory and then in each include folder, and for
//! `"name"` beside the including file too. Here all those places count, whichever would win.

mod dependencies;
mod directives;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(crate) use dependencies::{Contents, Dependencies, State, Verdict};
use directives::Wanted;
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Program;
use crate::cache::{Writer, digest};
use crate::flags::{self, Flags};

/// Beyond these a program is not cached, since checking would cost more than compiling.
const MOST_PATHS: usize = 20_000;
const MOST_BYTES: u64 = 256 << 20;

/// An image from the cache would have stale values for these.
const TIME_MACROS: [&[u8]; 2] = [b"__DATE__", b"__TIME__"];

const BOM: &[u8] = "\u{feff}".as_bytes();

pub(crate) fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(BOM).unwrap_or(text)
}

pub(crate) struct Found {
    /// None if they are too many, one cannot be read, or the program may depend on the time.
    pub(crate) dependencies: Option<Dependencies>,
    /// Of those and the headers in memory, for precompiled headers.
    pub(crate) digest: Option<u128>,
    /// Headers in memory to use in place of files that start with a BOM, which NVRTC refuses.
    pub(crate) stand_ins: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// `installed` are those of the include folders that came with NVRTC.
pub(crate) fn find(program: &Program, flags: &Flags, installed: &[PathBuf]) -> Found {
    let folders = flags.values(flags::INCLUDE_FOLDER).map(|folder| path_of(folder).into());
    let mut scan =
        Scan { folders: folders.collect(), installed: installed.into(), ..Scan::default() };
    let is_whole = scan.run(program, flags).is_ok();
    Found {
        digest: (is_whole && flags.has(flags::PCH)).then(|| scan.digest(program)),
        stand_ins: scan.stand_ins(),
        dependencies: (is_whole && !scan.mentions_time).then(|| {
            Dependencies(scan.seen.into_iter().map(|(path, state)| (path.into(), state)).collect())
        }),
    }
}

#[derive(Default)]
struct Scan {
    folders: Vec<PathBuf>,
    installed: Vec<PathBuf>,
    seen: FxHashMap<OsString, State>,
    /// Folders on the way to a candidate that do exist.
    passed: FxHashSet<OsString>,
    /// Texts yet to be read for directives, each with its folder.
    unread: Vec<(PathBuf, Vec<u8>)>,
    bytes: u64,
    /// Files that were reached through `..`, by their true folder. A cycle makes ever longer paths.
    climbed: FxHashSet<PathBuf>,
    /// Names that have been looked for in the include folders, each with the files that it found.
    names: FxHashMap<Vec<u8>, Vec<PathBuf>>,
    /// Each macro that is included, with the folders of the files that do it.
    macros: FxHashMap<Vec<u8>, FxHashSet<PathBuf>>,
    /// The folders of the files that compute an include.
    computing: FxHashSet<PathBuf>,
    /// The files that start with a BOM, without it.
    marked: Vec<(PathBuf, Vec<u8>)>,
    /// Whether any text has one of `TIME_MACROS`.
    mentions_time: bool,
}

impl Scan {
    fn run(&mut self, program: &Program, flags: &Flags) -> io::Result<()> {
        self.queue(&program.file_name, &program.source);
        for (name, text) in &program.headers {
            self.queue(path_of(name), text);
        }
        for definition in flags.values(flags::DEFINE) {
            let parts = Vec::from_iter(definition.splitn(2, |&byte| byte == b'='));
            self.queue(Path::new(""), &[b"#define ", &parts.join(&b' ')[..]].concat());
        }
        for header in flags.values(flags::PRE_INCLUDE) {
            self.want(Path::new(""), Wanted::Quoted(header))?;
            self.want(folder_of(&program.file_name), Wanted::Quoted(header))?;
        }
        let mut read = Vec::new();
        // New texts can define macros anew, and those can name new texts.
        while !self.unread.is_empty() {
            while let Some((folder, text)) = self.unread.pop() {
                directives::wanted(&text).try_for_each(|wanted| self.want(&folder, wanted))?;
                read.push((folder, text));
            }
            self.follow_macros(&read)?;
            self.fingerprint(&read)?;
        }
        Ok(())
    }

    fn queue(&mut self, file: &Path, text: &[u8]) {
        let text = directives::normalised(text);
        self.mentions_time |= TIME_MACROS.iter().any(|name| memmem::find(&text, name).is_some());
        self.unread.push((folder_of(file).into(), text.into()));
    }

    fn want(&mut self, folder: &Path, wanted: Wanted) -> io::Result<()> {
        match wanted {
            Wanted::Angled(name) => self.want_in_folders(name)?,
            Wanted::Quoted(name) => {
                self.want_in_folders(name)?;
                self.want_in(folder, name)?;
            }
            Wanted::Macro(name) => {
                _ = self.macros.entry(name.into()).or_default().insert(folder.into())
            }
            Wanted::Computed => _ = self.computing.insert(folder.into()),
        }
        Ok(())
    }

    fn want_in_folders(&mut self, name: &[u8]) -> io::Result<()> {
        if !self.names.contains_key(name) {
            self.names.insert(name.into(), Vec::new());
            self.folders.clone().iter().try_for_each(|folder| self.want_in(folder, name))?;
        }
        Ok(())
    }

    fn want_in(&mut self, folder: &Path, name: &[u8]) -> io::Result<()> {
        // One missing folder stands for all the candidates in it.
        for end in memchr::memchr_iter(b'/', name).filter(|&end| end > 0) {
            if !self.exists(folder.join(path_of(&name[..end])))? {
                return Ok(());
            }
        }
        let path = folder.join(path_of(name));
        if !self.seen.contains_key(path.as_os_str()) {
            match dependencies::look(&path)? {
                None => self.note(&path, State::Absent)?,
                Some(found) if found.is_dir() => self.note(&path, State::Folder)?,
                Some(found) => self.read_file(&path, &found)?,
            }
        }
        if let (Some(State::Read(_)), Some(files)) =
            (self.seen.get(path.as_os_str()), self.names.get_mut(name))
            && !files.contains(&path)
        {
            files.push(path);
        }
        Ok(())
    }

    fn exists(&mut self, folder: PathBuf) -> io::Result<bool> {
        if self.passed.contains(folder.as_os_str()) {
            return Ok(true);
        }
        let is_absent = self.seen.get(folder.as_os_str()) == Some(&State::Absent)
            || dependencies::look(&folder)?.is_none();
        if is_absent {
            self.note(&folder, State::Absent)?;
        } else {
            self.passed.insert(folder.into());
        }
        Ok(!is_absent)
    }

    fn note_file(&mut self, path: &Path, found: &Metadata) -> io::Result<Vec<u8>> {
        self.bytes += found.len();
        within_bounds(self.seen.len(), self.bytes)?;
        let (contents, text) = Contents::read(path, found)?;
        self.note(path, State::Read(contents))?;
        Ok(text)
    }

    fn read_file(&mut self, path: &Path, found: &Metadata) -> io::Result<()> {
        let text = self.note_file(path, found)?;
        if text.starts_with(BOM) {
            self.marked.push((path.into(), without_bom(&text).into()));
        }
        if path.iter().any(|part| part == "..") {
            let true_path =
                folder_of(path).canonicalize()?.join(path.file_name().unwrap_or_default());
            if !self.climbed.insert(true_path) {
                return Ok(());
            }
        }
        self.queue(path, without_bom(&text));
        Ok(())
    }

    fn note(&mut self, path: &Path, state: State) -> io::Result<()> {
        self.seen.insert(path.into(), state);
        within_bounds(self.seen.len(), self.bytes)
    }

    fn follow_macros(&mut self, texts: &[(PathBuf, Vec<u8>)]) -> io::Result<()> {
        let macros = self.macros.clone();
        let texts = texts.iter().filter(|_| !macros.is_empty());
        for (name, wanted) in texts.flat_map(|(_, text)| directives::definitions(text)) {
            macros
                .get(name)
                .into_iter()
                .flatten()
                .try_for_each(|folder| self.want(folder, wanted))?;
        }
        Ok(())
    }

    /// A computed include could name anything in the folders, or under a path that a directive
    /// spells.
    fn fingerprint(&mut self, texts: &[(PathBuf, Vec<u8>)]) -> io::Result<()> {
        if self.computing.is_empty() {
            return Ok(());
        }
        let mut open =
            [Vec::from_iter(self.computing.iter().cloned()), self.folders.clone()].concat();
        let outward = texts.iter().flat_map(|(_, text)| directives::outward_paths(text));
        let outward = outward.flat_map(|path| open.iter().map(|folder| folder.join(path_of(path))));
        open.extend(FxHashSet::from_iter(outward));

        // All are listed before any is read, since they may prove too many.
        let mut files = Vec::new();
        let mut bytes = self.bytes;
        while let Some(folder) = open.pop() {
            let path = if folder.as_os_str().is_empty() { Path::new(".") } else { &folder };
            if matches!(self.seen.get(path.as_os_str()), Some(State::Read(_))) {
                continue;
            }
            match dependencies::look(path)? {
                None => self.note(path, State::Absent)?,
                Some(found) if found.is_dir() => {
                    let (contents, names) = Contents::read(path, &found)?;
                    self.note(path, State::Read(contents))?;
                    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
                    open.extend(names.map(|name| folder.join(path_of(name))));
                }
                Some(found) => {
                    bytes += found.len();
                    files.push((folder, found));
                }
            }
            within_bounds(self.seen.len() + files.len(), bytes)?;
        }
        for (path, found) in files {
            // CUDA's own headers include nothing outside the folders, and are many to scan.
            let climbs = path.iter().any(|part| part == "..");
            if !climbs && self.installed.iter().any(|folder| path.starts_with(folder)) {
                self.note_file(&path, &found)?;
            } else {
                self.read_file(&path, &found)?;
            }
        }
        Ok(())
    }

    fn digest(&self, program: &Program) -> u128 {
        let files = self.seen.iter().filter_map(|(path, state)| match state {
            State::Read(contents) => Some((path.as_bytes(), contents.digest)),
            _ => None,
        });
        let in_memory = program.headers.iter().map(|(name, text)| (&name[..], digest(text)));
        let mut all = Writer::default();
        for (name, digest) in BTreeMap::from_iter(files).into_iter().chain(in_memory) {
            all.bytes(name);
            all.digest(digest);
        }
        digest(all.as_bytes())
    }

    /// Only an exact spelling finds a header in memory, wherever it is included from. So a spelling
    /// that can mean just one file forwards to that file's path, which keeps the file's folder.
    fn stand_ins(&mut self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let mut headers = BTreeMap::new();
        for (path, text) in self.marked.drain(..) {
            let bytes = path.as_os_str().as_bytes();
            let own = [b"./", bytes].concat().split_off(if path.is_absolute() { 2 } else { 0 });
            let is_it = |other: &PathBuf| other.canonicalize().ok() == path.canonicalize().ok();
            let is_alone = |files: &[PathBuf]| files.contains(&path) && files.iter().all(is_it);
            for (name, _) in self.names.iter().filter(|(_, files)| is_alone(files)) {
                headers.insert(name.clone(), [b"#include \"", &own[..], b"\"\n"].concat());
                headers.insert(own.clone(), text.clone());
            }
        }
        headers
    }
}

fn within_bounds(paths: usize, bytes: u64) -> io::Result<()> {
    let is_within = paths <= MOST_PATHS && bytes <= MOST_BYTES;
    if is_within { Ok(()) } else { Err(io::ErrorKind::QuotaExceeded.into()) }
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}
