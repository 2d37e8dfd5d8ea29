//! `cargo xtask regen`.

use std::fs;
use std::os::unix::fs::symlink;

use crate::workspace::{Workspace, real_workspace};

#[test]
fn the_bindings_come_out_the_same_anywhere_and_a_difference_fails_the_check() {
    let workspace = Workspace::new();
    fs::create_dir_all(real_workspace().join(".cuda")).unwrap();
    symlink(real_workspace().join(".cuda"), workspace.path(".cuda")).unwrap();
    symlink(real_workspace().join("xtask"), workspace.path("xtask")).unwrap();
    workspace.passes("regen", &[]);
    let events = "cuda-sys/src/generated/driver/event.rs";
    let stray = "cuda-sys/src/generated/driver/stray.rs";
    let committed = fs::read_to_string(real_workspace().join(events)).unwrap();
    assert_eq!(workspace.read(events), committed);
    workspace.passes("regen --check", &[]);

    workspace.replace(events, "fn cuEventQuery(", "fn cuEventAsk(");
    workspace.write(stray, "by hand\n");
    let difference = ["-    fn cuEventAsk(", "+    fn cuEventQuery(", "-by hand", "2 of"];
    workspace.fails("regen --check", &difference);
    assert!(workspace.read(events).contains("cuEventAsk"), "a check writes nothing");

    workspace.passes("regen", &[]);
    assert_eq!(workspace.read(events), committed);
    assert!(!workspace.path(stray).exists());
}
