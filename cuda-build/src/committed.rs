//! Images that a crate commits, so that it builds without NVRTC.
//!
//! Beside the images of each program is a *record*: a text file with a hash of everything that they
//! were made from. `docs/embedding.md` describes version 1 of its format. Records outlive releases,
//! so a change to that format, or to what `Inputs::describe` encodes, needs a new version.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cuda_nvrtc::ext::{Inputs, portable_text};
use cuda_nvrtc::{Arch, Error, ErrorKind, ImageSet, Result};
use cuda_sys::ext::wire::{Writer, digest};

use crate::cargo::{self, Package, UNTRACKABLE};

const FIRST_LINE: &str = "cuda-build inputs, version 1";

// The labels of a record's lines. Any other label is the path of a header in the package.
const PROGRAM: &str = "the source, options, names or architectures";
const IMAGES: &str = "the images";
/// This is followed by the file's name, without its folder.
const OUTSIDE: &str = "a header outside the package:";

/// The place of one program's committed images.
#[derive(Clone, Debug)]
pub(crate) struct Committed {
    images_file: PathBuf,
    record_file: PathBuf,
    /// The lines that the record must have for the program as it is now, apart from the images'.
    lines: BTreeSet<String>,
}

impl Committed {
    pub(crate) fn new(
        package: &Package,
        folder: &Path,
        name: &str,
        program: Inputs,
        archs: &[Arch],
    ) -> Result<Self> {
        let Some(headers) = program.headers(&[]) else {
            let message =
                format!("the images of `{name}` cannot be committed, because {UNTRACKABLE}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        };
        let relative = |path: &Path| {
            let path = package.relative(path)?;
            Some(Vec::from_iter(path.iter().map(|part| part.to_string_lossy())).join("/"))
        };
        let mut description = Writer::default();
        description.bytes(program.describe(|path| relative(path).unwrap_or_default()));
        description.list(archs.iter(), |description, arch| description.bytes(arch.to_string()));
        let mut lines = BTreeSet::from([line(PROGRAM, description.as_bytes())]);

        for header in &headers.present {
            let file_name = header.file_name().unwrap_or_default().to_string_lossy();
            // If a macro computes an include, every file nearby is listed as a header. But editors'
            // files are not published, and the committed files cannot depend on themselves.
            let is_unrelated = file_name.starts_with('.')
                || ["~", ".images", ".inputs"].iter().any(|end| file_name.ends_with(end));
            if !is_unrelated {
                let label = relative(header).unwrap_or_else(|| format!("{OUTSIDE} {file_name}"));
                lines.insert(line(&label, &portable_text(&read(header)?)));
            }
        }
        let file = |extension| folder.join(name).with_extension(extension);
        Ok(Self { images_file: file("images"), record_file: file("inputs"), lines })
    }

    /// Returns the committed images, or an error that says why they cannot be used. Either way,
    /// cargo runs the script again when the committed files change.
    pub(crate) fn load(&self) -> Result<ImageSet> {
        cargo::watch(&self.images_file);
        cargo::watch(&self.record_file);
        let images = read(&self.images_file)?;
        let record = portable_text(&read(&self.record_file)?);
        let record = String::from_utf8_lossy(&record);
        let mut recorded = record.lines().map(str::trim);
        let stale = |reason: String| {
            let message = format!("{} is out of date: {reason}", self.images_file.display());
            Err(Error::new(ErrorKind::InvalidImage, message))
        };
        if recorded.next() != Some(FIRST_LINE) {
            let record_file = self.record_file.display();
            return stale(format!("{record_file} does not start with \"{FIRST_LINE}\""));
        }

        let recorded = BTreeSet::from_iter(recorded.filter(|it| !it.is_empty()).map(String::from));
        let expected = self.lines_with(&images);
        // A header outside the package, such as a library's, need not be on this machine.
        let (absent, removed): (Vec<_>, Vec<_>) =
            recorded.difference(&expected).partition(|line| label_of(line).starts_with(OUTSIDE));
        if let Some(line) = expected.difference(&recorded).chain(removed).next() {
            return stale(format!("there is a change in {}", label_of(line)));
        }
        if let Some(line) = absent.first() {
            let (images, header) = (self.images_file.display(), label_of(line));
            cargo::warn(&format!("{images} is used, but could not be checked against {header}"));
        }
        // SAFETY: the images are the package's own, and are trusted as its Rust code is.
        unsafe { ImageSet::from_bytes(images) }
    }

    pub(crate) fn update(&self, images: &ImageSet) -> Result<()> {
        let mut lines = Vec::from_iter(self.lines_with(images.as_bytes()));
        // Sorting by label keeps each line in its place when its hash changes.
        lines.sort_by(|first, second| label_of(first).cmp(label_of(second)));
        cargo::write(&self.images_file, images.as_bytes())?;
        cargo::write(&self.record_file, format!("{FIRST_LINE}\n{}\n", lines.join("\n")).as_bytes())
    }

    fn lines_with(&self, images: &[u8]) -> BTreeSet<String> {
        self.lines.iter().cloned().chain([line(IMAGES, images)]).collect()
    }
}

fn line(label: &str, contents: &[u8]) -> String {
    format!("{:032x} {label}", digest(contents))
}

fn label_of(line: &str) -> &str {
    line.split_once(' ').map_or(line, |(_, label)| label)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    fs::read(file)
        .map_err(|error| Error::from(error).context(format!("reading {}", file.display())))
}
