//! `cargo xtask stubs`, and the git hook that runs it.

use std::fs;

use crate::workspace::{LIBRARY, Workspace, real_workspace};

/// A workspace whose listing is up to date, with one type behind a feature.
fn listed() -> Workspace {
    let workspace = Workspace::new();
    workspace.append("lamp/Cargo.toml", "[features]\nswitch = []\n");
    workspace.append(LIBRARY, "#[cfg(feature = \"switch\")] pub struct Switch(u8);\n");
    workspace.fails("stubs --check", &["+++ api/lamp.txt", "run `cargo xtask stubs`"]);
    workspace.passes("stubs", &[]);
    workspace
}

#[test]
fn a_change_of_api_makes_the_listing_stale() {
    let workspace = listed();
    assert!(!workspace.path("api/cuda_sys_rs.txt").exists(), "it is not published");
    workspace.replace(LIBRARY, "(bulbs: u32) -> u32", "(bulbs: u64) -> u64");
    // This changes no signature, but the type stops being `Send`.
    workspace.replace(LIBRARY, "Switch(u8)", "Switch(*const u8)");
    let difference = [
        "-pub fn lamp::watts(bulbs: u32) -> u32",
        "+pub fn lamp::watts(bulbs: u64) -> u64",
        "+impl !Send for lamp::Switch",
    ];
    workspace.fails("stubs --check", &difference);
    workspace.passes("stubs", &[]);
    workspace.passes("stubs --check", &[]);
}

#[test]
fn private_and_hidden_changes_keep_the_listing_fresh() {
    let workspace = listed();
    workspace.replace(LIBRARY, "* 40", "* 60");
    workspace.append(LIBRARY, "fn private() {}\n#[doc(hidden)] pub fn hidden() {}\n");
    workspace.passes("stubs --check", &[]);
}

#[test]
fn the_hook_stops_a_commit_until_the_listing_is_fresh_and_staged() {
    let workspace = listed();
    let xtask = env!("CARGO_BIN_EXE_xtask");
    let cargo = env!("CARGO");
    let script = format!(r#"[ "$1" = xtask ] || exec '{cargo}' "$@"; shift; exec '{xtask}' "$@""#);
    workspace.write_script("bin/cargo", &script);
    fs::copy(
        real_workspace().join(".githooks/pre-commit"),
        workspace.path(".git/hooks/pre-commit"),
    )
    .unwrap();
    workspace.commit("List the API");

    workspace.append(LIBRARY, "pub fn dim() {}\n");
    workspace.git(&["add", LIBRARY]);
    let commit = || workspace.try_git(&["commit", "--message", "Dim"]);
    assert!(matches!(commit(), (false, output) if output.contains("+pub fn lamp::dim()")));
    workspace.passes("stubs", &[]);
    assert!(matches!(commit(), (false, output) if output.contains("git add api")));
    workspace.git(&["add", "api"]);
    assert!(commit().0);
}
