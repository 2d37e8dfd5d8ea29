//! `cargo xtask package`.

use crate::workspace::{LIBRARY, Workspace, manifest};

#[test]
fn the_first_program_runs_from_the_packages_and_from_git() {
    let workspace = Workspace::new();
    workspace.write("crates/wick/Cargo.toml", &manifest("wick"));
    workspace.write("crates/wick/src/lib.rs", "pub const WATTS: u32 = 40;");
    let wick = "[dependencies]\nwick = { path = '../crates/wick', version = '=0.1.0' }\n";
    workspace.append("lamp/Cargo.toml", wick);
    workspace.replace(LIBRARY, "40", "wick::WATTS");
    workspace.passes("package", &["runs from the packages", "runs from git"]);

    // The version is the same, so this would pass if cargo reused the packages of the first run.
    workspace.replace("crates/wick/src/lib.rs", "40", "60");
    workspace.fails("package", &["left: 120", "first program fails from the packages"]);
}

#[test]
fn a_file_that_is_missing_from_the_package_fails() {
    let workspace = Workspace::new();
    workspace.append(LIBRARY, r#"pub const ABOUT: &str = include_str!("../../README.md");"#);
    workspace.fails("package", &["README.md", "the packages do not build"]);
}

#[test]
fn a_file_that_is_missing_from_git_fails() {
    let workspace = Workspace::new();
    workspace.append("lamp/Cargo.toml", "include = ['src']\n");
    workspace.append(LIBRARY, "mod secret;");
    workspace.write("lamp/src/secret.rs", "");
    workspace.append(".gitignore", "secret.rs\n");
    workspace.fails("package", &["runs from the packages", "first program fails from git"]);
}

#[test]
fn a_readme_that_asks_for_another_version_fails() {
    let workspace = Workspace::new();
    workspace.replace("README.md", r#""0.1""#, r#""0.2""#);
    workspace.fails("package", &["the README asks for lamp 0.2, but it is at 0.1.0"]);
}

#[test]
fn a_readme_may_depend_on_the_right_folder_of_a_clone() {
    let workspace = Workspace::new();
    workspace.replace("README.md", r#""0.1""#, r#"{ path = "../clone/desk" }"#);
    workspace.fails("package", &["the README's ../clone/desk is not a crate's folder"]);
    workspace.replace(
        "README.md",
        r#"lamp = { path = "../clone/desk" }"#,
        "cargo add --path clone/desk",
    );
    workspace.fails("package", &["the README's clone/desk is not a crate's folder"]);
    workspace.replace("README.md", "clone/desk", "clone/lamp");
    workspace.passes("package", &["runs from the packages", "runs from git"]);
}
