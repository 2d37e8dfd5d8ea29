//! `cargo xtask notes`.

use std::fs;

use crate::workspace::{LIBRARY, Workspace};

const PAGE: &str = "docs/releases/0.1.0.md";
const CHECK: &str = "notes --base base";

fn with_brighter_bulbs() -> Workspace {
    let workspace = Workspace::new();
    workspace.replace(LIBRARY, "* 40", "* 60");
    workspace
}

#[test]
fn changed_code_needs_the_coming_page_to_change() {
    let workspace = with_brighter_bulbs();
    workspace.fails(CHECK, &[LIBRARY, PAGE]);
    workspace.commit("Brighten");
    workspace.write("docs/releases/0.0.9.md", "An old page.");
    workspace.write(PAGE, "# 0.1.0\n");
    workspace.fails(CHECK, &[LIBRARY, PAGE]);
    workspace.append(PAGE, "Bulbs are brighter.\n");
    workspace.passes(CHECK, &[PAGE]);

    workspace.commit("Say so");
    workspace.replace(LIBRARY, "* 60", "* 75");
    workspace.fails("notes --base HEAD", &[LIBRARY]);
}

#[test]
fn new_and_removed_files_of_any_language_need_a_note() {
    let workspace = Workspace::new();
    workspace.write("lamp/src/gl\u{f6}w kernel.cu", "__global__ void glow() {}");
    workspace.fails(CHECK, &["gl\u{f6}w kernel.cu"]);
    workspace.commit("Glow");
    fs::remove_file(workspace.path("lamp/src/gl\u{f6}w kernel.cu")).unwrap();
    workspace.fails("notes --base HEAD", &["kernel.cu"]);
}

#[test]
fn a_released_page_does_not_count() {
    let workspace = with_brighter_bulbs();
    workspace.git(&["tag", "v0.1.0"]);
    workspace.write(PAGE, "Too late.");
    workspace.fails(CHECK, &["a version after 0.1.0"]);
    workspace.write("docs/releases/0.1.1.md", "Bulbs are brighter.");
    workspace.passes(CHECK, &["0.1.1.md"]);
}

#[test]
fn a_commit_since_the_base_can_waive_the_note() {
    let workspace = with_brighter_bulbs();
    workspace.commit("Do not write Release-note: none here");
    workspace.fails(CHECK, &[]);
    workspace.commit("Brighten\n\nRelease-note: none");
    workspace.passes(CHECK, &["A commit says"]);
    workspace.replace(LIBRARY, "* 60", "* 75");
    workspace.fails("notes --base HEAD", &[]);
}

#[test]
fn docs_tests_ci_and_unpublished_crates_need_no_note() {
    let workspace = Workspace::new();
    workspace.replace(LIBRARY, "Light.", "More\n//! light.");
    workspace.replace(LIBRARY, "{ bulbs", "{\n    // Each is 40 W.\n    bulbs");
    workspace.replace(LIBRARY, "pub fn", "#[doc(alias = \"power\")]\npub fn");
    workspace.append(LIBRARY, "/// Tests.\n#[cfg(test)]\nmod tests;\n");
    let others = ["lamp/src/tests.rs", "lamp/tests/glow.rs", "crates/sys/src/lib.rs", ".ci/run"];
    for file in others {
        workspace.write(file, "fn new() {}");
    }
    workspace.passes(CHECK, &["no note is needed"]);
    workspace.replace(LIBRARY, "pub fn", "#[inline]\npub fn");
    workspace.fails(CHECK, &[LIBRARY]);
}

#[test]
fn what_the_base_has_done_since_the_fork_does_not_count() {
    let workspace = with_brighter_bulbs();
    workspace.commit("Brighten");
    workspace.git(&["checkout", "-b", "topic", "base"]);
    workspace.passes("notes --base main", &["no note is needed"]);
}

#[test]
fn a_release_needs_a_page_with_words_on_it() {
    let workspace = Workspace::new();
    workspace.fails("notes --release", &[PAGE]);
    workspace.write(PAGE, "\u{feff}# 0.1.0\r\n\r\n<!-- What is\r\nnew? -->\r\n## Gains\r\n- \r\n");
    workspace.fails("notes --release", &[PAGE]);
    workspace.append(PAGE, "There is light.\r\n");
    workspace.passes("notes --release", &[]);
}

#[test]
fn the_task_needs_a_real_revision_or_the_release_flag() {
    let workspace = Workspace::new();
    workspace.fails("notes --base nowhere", &["`nowhere` is not a commit"]);
    workspace.fails("notes", &["--base", "--release"]);
}
