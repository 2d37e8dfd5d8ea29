//! `cargo xtask doc`.

use crate::workspace::{LIBRARY, Workspace, manifest};

#[test]
fn the_guide_the_files_that_it_names_and_the_reference_are_one_site() {
    let workspace = Workspace::new();
    workspace.append("README.md", "[how](docs/use.md#a-bright-idea-1) [code](lamp/src)\n");
    workspace.write("docs/use.md", "# A `bright` idea!\n## A bright idea\n![](bulb.svg) [up](..)");
    workspace.write("docs/bulb.svg", "<svg/>");
    // `desk` sorts before `lamp`, but links to it, so `lamp` must be documented first.
    let depends = manifest("desk") + "[dependencies]\nlamp = { path = '../../lamp' }\n";
    workspace.write("crates/desk/Cargo.toml", &depends);
    workspace.write("crates/desk/src/lib.rs", "//! Has [`lamp::watts`] and [`lamp::Bulb::0`].");
    workspace.append(LIBRARY, "mod private { pub struct Bulb(pub u8); }\npub use private::Bulb;");
    workspace.passes("doc", &["index.html"]);

    let page = |name: &str| workspace.read(&format!("target/site/{name}"));
    assert!(page("index.html").contains(r#"href="docs/use.html#a-bright-idea-1""#));
    assert!(page("docs/use.html").contains(r#"href="../reference/lamp/index.html""#));
    assert!(page("lamp/src/lib.rs.html").contains("-&gt; u32"));
    assert!(page("reference/desk/index.html").contains("../lamp/fn.watts.html"));
    assert_eq!(page("docs/bulb.svg"), "<svg/>");
}

#[test]
fn the_hidden_lines_of_rust_examples_are_left_out() {
    let workspace = Workspace::new();
    let text = "```rust,no_run\n# set_up();\n#[test]\nfn glow() {}\n```\n```sh\n# a comment\n```\n";
    workspace.write("docs/use.md", text);
    workspace.passes("doc", &["index.html"]);

    let page = workspace.read("target/site/docs/use.html");
    assert!(!page.contains("set_up"), "{page}");
    assert!(page.contains("#[test]\nfn glow() {}") && page.contains("# a comment"), "{page}");
}

#[test]
fn every_broken_link_is_named() {
    let workspace = Workspace::new();
    let links = "[a](gone.md) [b](../README.md#shade) [c](../../README.md) [d](../target)";
    workspace.write("docs/use.md", links);
    workspace.replace(LIBRARY, "Light.", "[Light](fn.lumens.html).");
    let problems = [
        "docs/use.md links to gone.md, which is missing",
        "docs/use.html links to ../index.html#shade, which has no such anchor",
        "links to ../../README.md, which is missing",
        "links to ../target, which is missing",
        "reference/lamp/index.html links to fn.lumens.html, which is missing",
    ];
    workspace.fails("doc", &problems);
}

#[test]
fn a_rustdoc_warning_fails_even_behind_a_feature() {
    let workspace = Workspace::new();
    let lints = "[features]\ndim = []\n[lints.rust]\nmissing_docs = 'warn'\n";
    workspace.append("lamp/Cargo.toml", lints);
    workspace.append(LIBRARY, "#[cfg(feature = \"dim\")] pub fn dim() {}\n");
    workspace.fails("doc", &["missing documentation for a function"]);
}

#[test]
fn a_c_function_that_a_crate_calls_needs_an_alias_on_a_public_item() {
    let workspace = Workspace::new();
    workspace
        .write("crates/sys/Cargo.toml", &(manifest("cuda-sys-rs") + "[lib]\nname = 'cuda_sys'"));
    workspace.write("crates/sys/src/lib.rs", "#![allow(non_snake_case)] pub fn cuGlow_v2() {}");
    workspace.append("lamp/Cargo.toml", "[dependencies]\ncuda-sys-rs.path = '../crates/sys'");
    workspace.append(LIBRARY, "#[doc(alias = \"cuGlow\")] fn glow() { cuda_sys::cuGlow_v2() }");
    workspace.fails("doc", &[r#"no public item has #[doc(alias = "cuGlow")]"#]);
    workspace.replace(LIBRARY, "fn glow", "pub fn glow");
    workspace.passes("doc", &[]);

    // The runtime API's name may stand beside the driver's, but does not replace it.
    workspace.replace(LIBRARY, r#"alias = "cuGlow""#, r#"alias = "cudaGlow", alias = "cuGlow""#);
    workspace.passes("doc", &[]);
    workspace.replace(LIBRARY, r#", alias = "cuGlow""#, "");
    workspace.fails("doc", &[r#"no public item has #[doc(alias = "cuGlow")]"#]);
}
