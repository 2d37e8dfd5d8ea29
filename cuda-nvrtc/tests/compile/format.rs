//! Version 1 of the cache's format, written here with none of the library's code. Every release
//! must find such an entry and read all of it.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use cuda_nvrtc::{CompileOption, Format, Image, Installation, Linker, Program};
use twox_hash::XxHash3_128;

use crate::support::*;

const CODE: &str = ".version 1.0 // from the cache";

fn number(value: u64) -> Vec<u8> {
    value.to_le_bytes().into()
}

fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&number(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

fn path(path: &Path) -> Vec<u8> {
    string(path.as_os_str().as_bytes())
}

fn list(items: &[Vec<u8>]) -> Vec<u8> {
    [number(items.len() as u64), items.concat()].concat()
}

fn hash(bytes: &[u8]) -> Vec<u8> {
    XxHash3_128::oneshot(bytes).to_le_bytes().into()
}

fn tool(task: &str, file: &Path) -> Vec<u8> {
    let found = file.metadata().unwrap();
    let edition = [found.len(), found.mtime() as u64, found.mtime_nsec() as u64].map(number);
    [string(task), path(file), list(&edition)].concat()
}

fn plant(folder: &Folder, key: &[u8], dependencies: &[Vec<u8>], names: &[Vec<u8>]) {
    let (start, log) = ([b"CUDACORE".to_vec(), number(1), string(key)], "a.cu(3): warning: old");
    let body =
        [start.concat(), list(dependencies), string(CODE), string(log), list(names)].concat();
    let name = format!("cache/v1/{:032x}", XxHash3_128::oneshot(key));
    let file = folder.write(&name, [body.clone(), hash(&body)].concat());
    fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap();
}

#[test]
fn a_compilation_of_version_1_is_read_whole() {
    let (folder, nvrtc) = (Folder::new(), Installation::get().unwrap());
    let mut flags =
        ["--define-macro=A=1", "--use_fast_math", "-arch=compute_90"].map(string).to_vec();
    flags
        .extend(nvrtc.include_folders().iter().map(|each| string(format!("-I{}", each.display()))));
    let key = [
        tool("compile", nvrtc.path()),
        list(&flags),
        string(""),
        string("program.cu"),
        string("the source"),
        list(&[[string("h.h"), string("a header")].concat()]),
        list(&[[string("g"), string("&g")].concat(), [string("k<1>"), string("k<1>")].concat()]),
    ];
    let dependencies = [
        [path(&folder.join("absent")), number(0)].concat(),
        [path(&folder.path), number(1)].concat(),
        [path(&folder.write("v.h", "text")), number(3), hash(b"text"), list(&[0; 7].map(number))]
            .concat(),
    ];
    let pointer =
        [string("const float*"), number(1), number(4), string("float"), number(4), number(0)];
    let names = [
        [string("g"), string("_Z1g"), list(&[])].concat(),
        [string("k<1>"), string("_Z1k"), list(&[list(&[pointer.concat()])])].concat(),
    ];
    plant(&folder, &key.concat(), &dependencies, &names);

    let program = Program::new("the source").header("h.h", "a header").kernel("k<1>").global("g");
    let program = program.define("A", 1).option(CompileOption::FastMath).cache(&folder.cache());
    let image = program.to_ptx(ARCH).unwrap();
    assert_eq!((image.as_ptx(), image.diagnostics()[0].line()), (Some(CODE), Some(3)));
    assert_eq!(Vec::from_iter(image.names()), [("g", "_Z1g"), ("k<1>", "_Z1k")]);
    assert_eq!((image.types("g"), image.types("k<1>")), (None, Some(vec!["const float*"])));

    folder.write("absent", "");
    assert!(program.to_ptx(ARCH).is_err(), "that is no source");
}

#[test]
fn a_link_of_version_1_is_read_whole() {
    let (folder, input) = (Folder::new(), ".version 8.0");
    let key = [
        tool("link", cuda_sys::ext::linker().unwrap().path()),
        list(&[string("-arch=sm_90")]),
        list(&[[string("input 1 (PTX)"), hash(input.as_bytes())].concat()]),
    ];
    plant(&folder, &key.concat(), &[], &[]);
    let linker = Linker::new().image(Image::from_ptx(input).unwrap()).cache(&folder.cache());
    let image = linker.to_cubin(ARCH).unwrap();
    assert_eq!((image.format(), image.as_ptx()), (Format::Ptx, Some(CODE)));
}
