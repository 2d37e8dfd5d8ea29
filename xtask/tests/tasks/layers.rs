//! `cargo xtask layers`, on small crates that keep or break each module rule.

use crate::workspace::{LIBRARY, Workspace};

/// A root that declares `low` before `high`, and re-exports an item of each.
const ROOT: &str = "// The lower layer.\nmod low;\n\n// The upper layer.\nmod high;\n\n\
    pub use high::High;\npub use low::Low;\n";

/// A workspace whose crate has [`ROOT`] and `files`, given as a path under `src` and a text.
fn crate_with(files: &[(&str, &str)]) -> Workspace {
    let workspace = Workspace::new();
    workspace.write(LIBRARY, ROOT);
    workspace.write("lamp/src/low/mod.rs", "pub struct Low;");
    workspace.write("lamp/src/high.rs", "pub struct High(crate::low::Low);");
    for (file, text) in files {
        workspace.write(&format!("lamp/src/{file}"), text);
    }
    workspace
}

/// A crate in which `low` has the children `a` and `b`, and `b` uses `a`. `a` contains `code`.
fn siblings(code: &str) -> Workspace {
    crate_with(&[
        ("low/mod.rs", "mod a; mod b; pub use a::Low; pub use b::{make, make as renamed};"),
        ("low/a.rs", &format!("pub struct Low;\n{code}")),
        ("low/b.rs", "use super::a::Low;\npub fn make() -> Low { Low }"),
    ])
}

const SIBLING_CYCLE: &str = "cycle: lamp/src/low/a.rs -> lamp/src/low/b.rs -> lamp/src/low/a.rs";

#[test]
fn a_crate_that_keeps_the_rules_passes() {
    siblings("").passes("layers", &[]);
}

#[test]
fn a_cycle_between_siblings_is_printed_as_a_path_with_the_name_of_each_step() {
    let steps = ["a.rs:2 uses `super::b::make`", "b.rs:1 uses `super::a::Low`"];
    siblings("use super::b::make;").fails("layers", &[SIBLING_CYCLE, steps[0], steps[1]]);
}

#[test]
fn a_cycle_is_found_however_the_name_is_reached() {
    let workspace = siblings("");
    for code in [
        // Through a re-export.
        "use super::make;",
        "use crate::low::{renamed as other};",
        // Through a glob import.
        "use super::b::*;",
        "use super::*; fn f() { renamed(); }",
        // By a path in code.
        "fn f() { crate::low::b::make(); }",
        "use super::b::{self}; fn f() { b::make(); }",
        "fn f() { use super::b::make; }",
        // By a path inside a macro.
        "fn f() { drop(vec![(crate::low::b::make(), 1); 2]); }",
        "macro_rules! m { () => { $crate::low::make() } }",
    ] {
        workspace.write("lamp/src/low/a.rs", &format!("pub struct Low;\n{code}"));
        workspace.fails("layers", &[SIBLING_CYCLE]);
    }
}

#[test]
fn calling_a_macro_uses_the_file_that_defines_it() {
    let workspace = siblings("fn f() { shout!(); }");
    workspace.append("lamp/src/low/b.rs", "macro_rules! shout { () => {} }");
    workspace.fails("layers", &[SIBLING_CYCLE, "`shout`"]);
}

#[test]
fn a_parent_may_use_its_child_or_the_child_its_parent_but_not_both() {
    let workspace = crate_with(&[
        ("low/mod.rs", "mod child; pub use child::Child; pub struct Low;"),
        ("low/child.rs", "pub struct Child(super::Low);"),
    ]);
    workspace.passes("layers", &[]);
    workspace.append("lamp/src/low/mod.rs", "fn f(_: Child) {}");
    let cycle = "cycle: lamp/src/low/child.rs -> lamp/src/low/mod.rs -> lamp/src/low/child.rs";
    workspace.fails("layers", &[cycle]);
    workspace.write("lamp/src/low/child.rs", "pub struct Child;");
    workspace.passes("layers", &[]);
}

#[test]
fn an_import_against_the_order_fails_even_without_a_cycle() {
    let workspace = crate_with(&[
        ("low/mod.rs", "use crate::high::High; pub struct Low(High);"),
        ("high.rs", "pub struct High;"),
    ]);
    let message = "lamp/src/low/mod.rs:1 uses `crate::high::High` from lamp/src/high.rs";
    let output = workspace.fails("layers", &[message, "declares `high` after `low`"]);
    assert!(!output.contains("cycle"), "{output}");
}

#[test]
fn an_import_from_the_root_fails() {
    let workspace = crate_with(&[]);
    for path in ["crate::Low", "super::Low", "crate::*"] {
        workspace.write("lamp/src/high.rs", &format!("use {path}; pub struct High;"));
        let message = format!("high.rs:1 uses `{path}` from the crate's root, lamp/src/lib.rs");
        workspace.fails("layers", &[&message]);
    }
}

#[test]
fn a_top_level_module_needs_a_comment() {
    let workspace = crate_with(&[]);
    workspace.replace(LIBRARY, "mod high;", "#[doc(hidden)]\npub mod high;");
    workspace.passes("layers", &[]);
    workspace.replace(LIBRARY, "// The upper layer.\n", "");
    workspace.fails("layers", &["`mod high` needs a comment"]);
}

#[test]
fn tests_doc_links_generated_code_and_mere_namesakes_are_exempt() {
    let workspace = siblings(
        "/// See [`crate::High`] and [`super::b::make`].
        fn f(high: u8, b: Low) { let make = high; println!(\"{} crate::High\", b.make); }
        #[cfg(test)]
        mod tests { use crate::High; use crate::low::b::make; }",
    );
    workspace.append(LIBRARY, "\n// Bindings.\nmod generated;\n");
    workspace.write("lamp/src/generated.rs", "use crate::High;");
    workspace.passes("layers", &[]);
}

#[test]
fn programs_are_checked_too_and_one_crate_can_be_chosen() {
    let workspace = crate_with(&[
        ("bin/switch/main.rs", "// Options.\nmod options;\nstruct Flag;\nfn main() {}"),
        ("bin/switch/options.rs", "use crate::Flag;"),
    ]);
    workspace.fails("layers", &["options.rs:1 uses `crate::Flag` from the crate's root"]);
    workspace.fails("layers lamp", &["`crate::Flag`"]);
    workspace.passes("layers sys", &[]);
    workspace.fails("layers desk", &["no crate called `desk`"]);
}
