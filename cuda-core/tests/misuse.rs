//! What the types forbid. Each program in `misuse/` must fail to compile with exactly one error:
//! the code, and any words, of the comment on the line before it.
//!
//! Whole messages, which trybuild compares, differ from one toolchain to the next.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

#[test]
fn misuse_does_not_compile() {
    let ours = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = fs::read_dir(ours.join("tests/misuse")).unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files);
    assert!(!files.is_empty());

    let mut manifest = format!(
        "workspace = {{}}\npackage = {{ name = 'misuse', edition = '2024' }}\n\
         dependencies.cuda-core-rs.path = {ours:?}\n"
    );
    for file in &files {
        manifest += &format!("[[bin]]\nname = {:?}\npath = {file:?}\n", file.file_stem().unwrap());
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::copy(ours.join("../Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let output = Command::new(env!("CARGO"))
        .args([
            "check",
            "--offline",
            "--keep-going",
            "--message-format=json",
            "--target-dir=target",
        ])
        .current_dir(folder)
        .output()
        .unwrap();
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let messages = Vec::from_iter(messages.map(Result::unwrap));

    for file in &files {
        let own = messages.iter().filter(|m| m["target"]["src_path"] == file.to_str().unwrap());
        let errors = Vec::from_iter(own.map(|m| &m["message"]).filter(|m| m["level"] == "error"));
        let [error] = errors[..] else {
            panic!("{file:?} gave {errors:#?}\n{}", String::from_utf8_lossy(&output.stderr));
        };
        let (source, shown) =
            (fs::read_to_string(file).unwrap(), error["rendered"].as_str().unwrap());
        let span =
            error["spans"].as_array().unwrap().iter().find(|span| span["is_primary"] == true);
        let line = span.unwrap()["line_start"].as_u64().unwrap() as usize;
        let comment =
            source.lines().nth(line - 2).unwrap().trim().strip_prefix("// ").expect(shown);
        let (code, words) = comment.split_once(' ').unwrap_or((comment, ""));
        assert!(error["code"]["code"] == code && shown.contains(words), "{shown}");
    }
}
