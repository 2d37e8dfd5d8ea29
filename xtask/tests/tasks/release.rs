//! `cargo xtask release` and `cargo xtask ci`.

use crate::semver::{WATTS_IS_MISSING, fake_tool, page_with};
use crate::workspace::Workspace;

/// A workspace that is ready to release as v0.1.0. Its `cargo publish` only prints its arguments.
fn ready() -> Workspace {
    let workspace = Workspace::new();
    let cargo = env!("CARGO");
    let script = format!(r#"[ "$1" = publish ] || exec '{cargo}' "$@"; echo "cargo was to $*""#);
    workspace.write_script("bin/cargo", &script);
    workspace.write("docs/releases/0.1.0.md", "There is light.");
    workspace.commit("Write the notes");
    workspace.git(&["tag", "v0.1.0"]);
    workspace
}

#[test]
fn a_release_is_published_only_with_the_flag() {
    let workspace = ready();
    assert!(!workspace.passes("release v0.1.0", &["is ready"]).contains("cargo was to"));
    workspace
        .passes("release v0.1.0 --publish", &["cargo was to publish --locked --package lamp\n"]);
}

#[test]
fn each_failed_check_stops_the_release() {
    let workspace = ready();
    let assert_stops = |tag, words| {
        let output = workspace.fails(&format!("release {tag} --publish"), &[words]);
        assert!(!output.contains("cargo was to"));
    };
    assert_stops("v0.2.0", "the crates are at 0.1.0");

    workspace.git(&["tag", "v0.0.9", "base"]);
    fake_tool(&workspace, WATTS_IS_MISSING);
    assert_stops("v0.1.0", "a program that worked before");

    workspace.write("docs/releases/0.1.0.md", "");
    assert_stops("v0.1.0", "not committed: docs/releases/0.1.0.md");
    workspace.commit("Lose the notes");
    assert_stops("v0.1.0", "not the commit that is checked out");
    workspace.git(&["tag", "--force", "v0.1.0"]);
    assert_stops("v0.1.0", "must say what users gain");
}

#[test]
fn a_break_is_released_only_if_the_releases_own_page_lists_it() {
    let workspace = ready();
    workspace.git(&["tag", "v0.0.9", "base"]);
    fake_tool(&workspace, WATTS_IS_MISSING);
    let list_on = |page| {
        workspace.write(page, &page_with("| `watts` | Call `power`. |"));
        workspace.commit("List the break");
        workspace.git(&["tag", "--force", "v0.1.0"]);
    };
    list_on("docs/releases/0.2.0.md");
    workspace.fails("release v0.1.0", &["docs/releases/0.1.0.md", "| `watts` | |"]);
    list_on("docs/releases/0.1.0.md");
    workspace.passes("release v0.1.0", &["is ready"]);
}

#[test]
fn ci_succeeds_or_fails_with_its_script() {
    let workspace = Workspace::new();
    workspace.write_script(".ci/run", "echo checked");
    workspace.passes("ci", &["checked"]);
    workspace.write_script(".ci/run", "exit 3");
    workspace.fails("ci", &["exit status: 3"]);
}
