use crate::workspace::Workspace;

/// Its cargo says what it would publish, and does not.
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
fn it_publishes_only_when_told_to() {
    let workspace = ready();
    assert!(!workspace.passes("release v0.1.0", &["is ready"]).contains("cargo was to"));
    workspace
        .passes("release v0.1.0 --publish", &["cargo was to publish --locked --package lamp\n"]);
}

#[test]
fn each_gate_stops_it() {
    let workspace = ready();
    let refuses = |tag, words| {
        let said = workspace.fails(&format!("release {tag} --publish"), &[words]);
        assert!(!said.contains("cargo was to"));
    };
    refuses("v0.2.0", "the crates are at 0.1.0");

    workspace.git(&["tag", "v0.0.9", "base"]);
    workspace.write_script("bin/cargo-semver-checks", "exit 1");
    refuses("v0.1.0", "a program that worked before");

    workspace.write("docs/releases/0.1.0.md", "");
    refuses("v0.1.0", "not committed: docs/releases/0.1.0.md");
    workspace.commit("Lose the notes");
    refuses("v0.1.0", "not the commit that is checked out");
    workspace.git(&["tag", "--force", "v0.1.0"]);
    refuses("v0.1.0", "must say what users gain");
}

#[test]
fn ci_ends_as_its_script_does() {
    let workspace = Workspace::new();
    workspace.write_script(".ci/run", "echo checked");
    workspace.passes("ci", &["checked"]);
    workspace.write_script(".ci/run", "exit 3");
    workspace.fails("ci", &["exit status: 3"]);
}
