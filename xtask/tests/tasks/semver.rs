//! `cargo xtask semver`. A script stands in for cargo-semver-checks in all tests but the last.

use crate::workspace::{LIBRARY, Workspace, manifest};

const CHECK: &str = "semver --base base";
const PAGE: &str = "docs/releases/0.2.0.md";

pub(crate) const WATTS_IS_MISSING: &str = "function lamp::watts, previously in file src/lib.rs:3";

/// Replaces cargo-semver-checks with a script that reports one failed check at `place`.
pub(crate) fn fake_tool(workspace: &Workspace, place: &str) {
    let report = format!(
        "\n--- failure some_check: it broke ---\n\nDescription:\nWhy it matters.\n\n\
         Failed in:\n  {place}\n\n\
         --- warning other_check: it is odd ---\n\nFailed in:\n  struct Odd in src/lib.rs:9"
    );
    workspace.write_script("bin/cargo-semver-checks", &format!("echo '{report}'; exit 100"));
}

/// A release page whose table of API changes has `rows`.
pub(crate) fn page_with(rows: &str) -> String {
    format!("# Next\n\n### API changes\n\n| item | upgrade step |\n|---|---|\n{rows}\n")
}

fn with_a_new_crate() -> Workspace {
    let workspace = Workspace::new();
    workspace.write("crates/desk/Cargo.toml", &manifest("desk"));
    workspace.write("crates/desk/src/lib.rs", "");
    workspace
}

#[test]
fn the_tool_checks_only_the_crates_that_the_base_has() {
    let workspace = with_a_new_crate();
    workspace.write_script("bin/cargo-semver-checks", r#"echo "asked: $*""#);
    assert!(!workspace.passes(CHECK, &["--package lamp"]).contains("desk"));
    workspace.fails("semver --base nowhere", &["`nowhere` is not a commit"]);
}

#[test]
fn a_break_passes_once_the_coming_page_lists_it_with_an_upgrade_step() {
    let workspace = Workspace::new();
    fake_tool(&workspace, WATTS_IS_MISSING);
    for page in [
        page_with("| `watts` | |"),
        page_with("| `kilowatts`, `Bulb::watts` | Call `power`, not `watts`. |"),
        page_with("| `watts` | Call `power`. |").replace("API changes", "What you gain"),
        page_with("\n`watts` is gone."),
    ] {
        workspace.write(PAGE, &page);
        let advice = ["a program that worked before", PAGE, "### API changes", "| `watts` | |"];
        workspace.fails(CHECK, &advice);
    }
    workspace.write(PAGE, &page_with("| `volts`, `lamp::watts` | Call `power`. |"));
    workspace.passes(CHECK, &[WATTS_IS_MISSING, "Every break is listed"]);

    // One listed break does not excuse another.
    fake_tool(&workspace, &format!("{WATTS_IS_MISSING}\n  struct lamp::Bulb in file src/lib.rs:5"));
    assert!(!workspace.fails(CHECK, &["| `Bulb` | |"]).contains("| `watts` |"));
}

#[test]
fn the_page_of_a_released_version_excuses_nothing() {
    let workspace = Workspace::new();
    fake_tool(&workspace, WATTS_IS_MISSING);
    workspace.write("docs/releases/0.1.0.md", &page_with("| `watts` | Call `power`. |"));
    workspace.git(&["tag", "v0.1.0"]);
    workspace.fails(CHECK, &["a version after 0.1.0", "| `watts` | |"]);
}

#[test]
fn each_kind_of_item_is_named_without_its_modules() {
    let workspace = Workspace::new();
    let cases = [
        ("Bulb::dim, previously in file src/lib.rs:1", "Bulb::dim"),
        ("lamp::parts::Bulb::glow now takes &mut Self, not &Self, in src/lib.rs:1", "Bulb::glow"),
        ("field watts of struct Bulb, previously in file src/lib.rs:1", "Bulb::watts"),
        ("field Bulb.volts in src/lib.rs:1", "Bulb::volts"),
        ("variant Colour:Red in src/lib.rs:1", "Colour::Red"),
        ("trait method <lamp::Light>::shine in file src/lib.rs:1", "Light::shine"),
        ("type Switch is no longer Send, in src/lib.rs:1", "Switch"),
        ("mod lamp::parts, previously in file src/lib.rs:1", "parts"),
        ("feature night-light in Cargo.toml", "night-light"),
    ];
    fake_tool(&workspace, &cases.map(|(place, _)| place).join("\n  "));
    let output = workspace.fails(CHECK, &[]);
    for (place, item) in cases {
        assert!(output.contains(&format!("| `{item}` | |")), "{place}:\n{output}");
    }
}

#[test]
fn a_tool_that_fails_or_cannot_be_understood_never_passes() {
    let workspace = Workspace::new();
    for (script, message) in [
        ("exit 1", "could not compare the public APIs"),
        ("exit 100", "could not read the report"),
        ("echo '--- failure new_format: watts'; exit 100", "could not read the report"),
    ] {
        workspace.write_script("bin/cargo-semver-checks", script);
        workspace.fails(CHECK, &[message]);
    }
}

#[test]
#[ignore = "needs cargo-semver-checks on the PATH"]
fn an_addition_passes_and_a_break_needs_listing_whatever_the_version() {
    let workspace = with_a_new_crate();
    workspace.append(LIBRARY, "pub fn dim() {}\n");
    workspace.passes(CHECK, &[]);
    workspace.replace(LIBRARY, "fn watts", "fn power");
    workspace.replace("lamp/Cargo.toml", "0.1.0", "2.0.0");
    workspace.fails(CHECK, &["function_missing", "lamp::watts", "| `watts` | |"]);
    workspace.write("docs/releases/2.0.0.md", &page_with("| `watts` | Call `power`. |"));
    workspace.passes(CHECK, &["Every break is listed"]);
}
