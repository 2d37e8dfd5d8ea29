//! Running other programs from the root of the workspace.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

static ROOT: OnceLock<PathBuf> = OnceLock::new();

/// Settles on the workspace that the working directory is in.
pub(crate) fn find_root() -> Result<()> {
    let manifest = read(&mut cargo("locate-project --workspace --message-format plain"))?;
    ROOT.get_or_init(|| Path::new(manifest.trim_end()).ancestors().nth(1).into_iter().collect());
    Ok(())
}

pub(crate) fn root() -> &'static Path {
    ROOT.get().map_or(Path::new("."), PathBuf::as_path)
}

/// `program` with `arguments`, which are split at white space.
pub(crate) fn program(program: impl AsRef<OsStr>, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root()).args(arguments.split_whitespace());
    command
}

pub(crate) fn cargo(arguments: &str) -> Command {
    program(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), arguments)
}

/// Removes `folder` with all that is in it, if it is there.
pub(crate) fn clear(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("removing {}", folder.display()))?;
    }
    Ok(())
}

/// What an example exits with if the device lacks what it needs.
const SKIPPED: i32 = 77;

/// Runs `command` to its end, with success or the status that is `allowed`.
fn finish(command: &mut Command, allowed: Option<i32>) -> Result<Output> {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let child = command.spawn().with_context(|| format!("could not start `{line}`"))?;
    let output = child.wait_with_output()?;
    let is_allowed = allowed.is_some() && output.status.code() == allowed;
    ensure!(output.status.success() || is_allowed, "`{line}` failed ({})", output.status);
    Ok(output)
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    finish(command, None).map(drop)
}

/// Says whether it ran, or was skipped.
pub(crate) fn run_example(command: &mut Command) -> Result<bool> {
    Ok(finish(command, Some(SKIPPED))?.status.success())
}

pub(crate) fn read(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8(finish(command.stdout(Stdio::piped()), None)?.stdout)?)
}

/// Runs `cargo build` with `arguments`, and returns what it says of each thing that it built.
pub(crate) fn build(arguments: &str) -> Result<Vec<Value>> {
    let mut command = cargo("build --message-format=json-render-diagnostics");
    let messages = read(command.args(arguments.split_whitespace()))?;
    Ok(messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// The file of that `name` among all that a build has made.
pub(crate) fn library(messages: &[Value], name: &str) -> Result<PathBuf> {
    let files = messages.iter().filter_map(|message| message["filenames"].as_array()).flatten();
    let file = files.filter_map(Value::as_str).find(|file| file.ends_with(name));
    file.map(PathBuf::from).with_context(|| format!("cargo built no {name}"))
}
