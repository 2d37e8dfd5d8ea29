//! A temporary git repository with a small cargo workspace, to run tasks in.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

/// The source file of the workspace's one published crate.
pub(crate) const LIBRARY: &str = "lamp/src/lib.rs";

const README: &str = r#"# Lamp

```toml
[dependencies]
lamp = "0.1"
```

```rust
fn main() {
    assert_eq!(lamp::watts(2), 80);
}
```
"#;

/// The workspace that xtask belongs to.
pub(crate) fn real_workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub(crate) struct Workspace(TempDir);

impl Workspace {
    /// Creates a repository with one commit, tagged `base`. It has the crate `lamp`, and an
    /// unpublished stand-in for `cuda-sys-rs` which reports a GPU and an NVRTC, so that tasks fetch
    /// nothing.
    pub(crate) fn new() -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        workspace
            .write("Cargo.toml", "[workspace]\nresolver = '3'\nmembers = ['crates/*', 'lamp']\n");
        workspace.write(".gitignore", "/target\n/.cuda\n/bin\nCargo.lock\n");
        workspace.write("README.md", README);
        workspace.write("lamp/Cargo.toml", &manifest("lamp"));
        workspace.write(
            LIBRARY,
            "//! Light.\n/// Power.\npub fn watts(bulbs: u32) -> u32 { bulbs * 40 }\n",
        );
        workspace.write("crates/sys/Cargo.toml", &(manifest("cuda-sys-rs") + "publish = false\n"));
        workspace.write("crates/sys/src/lib.rs", "");
        let locate = r#"fn main() { println!("gpus: 1\nnvrtc: here") }"#;
        workspace.write("crates/sys/examples/locate.rs", locate);
        workspace.git(&["init", "--initial-branch=main"]);
        workspace.commit("Start");
        workspace.git(&["tag", "base"]);
        workspace
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    pub(crate) fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    /// Writes an executable shell script. `bin` is first on the `PATH` of tasks, so a script there
    /// replaces the program of the same name.
    pub(crate) fn write_script(&self, file: &str, text: &str) {
        self.write(file, &format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(self.path(file), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub(crate) fn replace(&self, file: &str, old: &str, new: &str) {
        assert!(self.read(file).contains(old), "{file} has no {old}");
        self.write(file, &self.read(file).replace(old, new));
    }

    pub(crate) fn append(&self, file: &str, text: &str) {
        self.write(file, &(self.read(file) + text));
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", self.path("bin").display(), env::var("PATH").unwrap());
        command.current_dir(self.0.path()).env("PATH", path).env("GIT_CONFIG_GLOBAL", "/dev/null");
        // Without `CARGO`, tasks look for cargo on the `PATH`. The other variables would lead back
        // to the real workspace.
        for variable in ["CARGO", "CARGO_TARGET_DIR", "GIT_DIR", "GIT_INDEX_FILE"] {
            command.env_remove(variable);
        }
        command
    }

    pub(crate) fn try_git(&self, arguments: &[&str]) -> (bool, String) {
        let mut git = self.command("git");
        outcome(git.args(["-c", "user.name=test", "-c", "user.email="]).args(arguments))
    }

    pub(crate) fn git(&self, arguments: &[&str]) {
        let (succeeded, output) = self.try_git(arguments);
        assert!(succeeded, "{output}");
    }

    pub(crate) fn commit(&self, message: &str) {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--allow-empty", "--message", message]);
    }

    #[track_caller]
    fn run_task(&self, task: &str, should_pass: bool, words: &[&str]) -> String {
        let (passed, output) =
            outcome(self.command(env!("CARGO_BIN_EXE_xtask")).args(task.split_whitespace()));
        assert_eq!(passed, should_pass, "{task}:\n{output}");
        for word in words {
            assert!(output.contains(word), "{task} does not say {word:?}:\n{output}");
        }
        output
    }

    /// Asserts that `cargo xtask {task}` succeeds and prints each of `words`. Returns its output.
    #[track_caller]
    pub(crate) fn passes(&self, task: &str, words: &[&str]) -> String {
        self.run_task(task, true, words)
    }

    /// As [`passes`](Self::passes), for a task that must fail.
    #[track_caller]
    pub(crate) fn fails(&self, task: &str, words: &[&str]) -> String {
        self.run_task(task, false, words)
    }
}

pub(crate) fn manifest(name: &str) -> String {
    format!("[package]\nname = '{name}'\nversion = '0.1.0'\nedition = '2024'\n")
}

/// Runs `command`, and returns whether it succeeded and everything that it printed.
pub(crate) fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}
