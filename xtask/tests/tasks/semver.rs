use crate::workspace::{LIBRARY, Workspace, manifest};

fn with_a_new_crate() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("crates/desk/Cargo.toml", &manifest("desk"));
    workspace.write("crates/desk/src/lib.rs", "");
    workspace
}

#[test]
fn the_verdict_is_the_tools_on_the_crates_that_the_base_has() {
    let workspace = with_a_new_crate();
    workspace.write_script("bin/cargo-semver-checks", r#"echo "asked: $*""#);
    assert!(!workspace.passes("semver --base base", &["--package lamp"]).contains("desk"));
    workspace.fails("semver --base nowhere", &["`nowhere` is no commit"]);
    workspace.write_script("bin/cargo-semver-checks", "exit 1");
    workspace.fails("semver --base base", &["a program that worked before"]);
}

#[test]
#[ignore = "needs cargo-semver-checks on the PATH"]
fn an_addition_passes_and_a_break_fails_whatever_the_version() {
    let workspace = with_a_new_crate();
    workspace.append(LIBRARY, "pub fn dim() {}\n");
    workspace.passes("semver --base base", &[]);
    workspace.replace(LIBRARY, "fn watts", "fn power");
    workspace.replace("lamp/Cargo.toml", "0.1.0", "2.0.0");
    workspace.fails("semver --base base", &["function_missing", "lamp::watts"]);
}
