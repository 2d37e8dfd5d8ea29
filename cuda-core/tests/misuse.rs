//! Checks that the library's types forbid misuse.
//!
//! Each program in `misuse/` must fail to compile with exactly one error. The line above the error
//! is a comment with the error's code, optionally followed by text that the message must contain.
//!
//! This does not use trybuild, which compares whole messages, because those differ from one
//! toolchain to the next.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

const PACKAGE_FOLDER: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn misuse_does_not_compile() {
    let entries = fs::read_dir(Path::new(PACKAGE_FOLDER).join("tests/misuse")).unwrap();
    let programs = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    assert!(!programs.is_empty());

    let output = cargo_check(&programs);
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let messages = Vec::from_iter(messages.map(Result::unwrap));

    for program in &programs {
        let mut errors = Vec::new();
        for message in &messages {
            let is_about_program = message["target"]["src_path"] == program.to_str().unwrap();
            if is_about_program && message["message"]["level"] == "error" {
                errors.push(&message["message"]);
            }
        }
        let [error] = errors[..] else {
            let stderr = String::from_utf8_lossy(&output.stderr);
            panic!("expected one error in {program:?}, found {errors:#?}\n{stderr}");
        };
        assert_matches_comment(program, error);
    }
}

/// Runs `cargo check` on a temporary package that has each of `programs` as a binary. The standard
/// output has cargo's messages as JSON.
fn cargo_check(programs: &[PathBuf]) -> Output {
    let mut manifest = format!(
        "workspace = {{}}\npackage = {{ name = 'misuse', edition = '2024' }}\n\
         dependencies.cuda-core-rs.path = {PACKAGE_FOLDER:?}\n"
    );
    for program in programs {
        let name = program.file_stem().unwrap();
        manifest += &format!("[[bin]]\nname = {name:?}\npath = {program:?}\n");
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(PACKAGE_FOLDER).join("../Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    Command::new(env!("CARGO"))
        .args(["check", "--offline", "--keep-going"])
        .args(["--message-format=json", "--target-dir=target"])
        .current_dir(folder)
        .output()
        .unwrap()
}

/// Asserts that the compiler's `error` is the one that the comment on the line above it describes.
fn assert_matches_comment(program: &Path, error: &Value) {
    let rendered = error["rendered"].as_str().unwrap();
    let spans = error["spans"].as_array().unwrap();
    let primary_span = spans.iter().find(|span| span["is_primary"] == true).unwrap();
    // The compiler counts lines from 1.
    let error_index = primary_span["line_start"].as_u64().unwrap() as usize - 1;

    let source = fs::read_to_string(program).unwrap();
    let line_above = source.lines().nth(error_index - 1).unwrap();
    let comment = line_above.trim().strip_prefix("// ").expect(rendered);
    let (code, text) = comment.split_once(' ').unwrap_or((comment, ""));
    assert_eq!(error["code"]["code"], code, "{rendered}");
    assert!(rendered.contains(text), "expected `{text}` in {rendered}");
}
