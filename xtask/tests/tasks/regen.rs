use std::fs;
use std::os::unix::fs::symlink;

use crate::workspace::{Workspace, ours};

#[test]
fn the_bindings_come_out_the_same_anywhere_and_a_difference_fails_the_check() {
    let workspace = Workspace::new();
    fs::create_dir_all(ours().join(".cuda")).unwrap();
    symlink(ours().join(".cuda"), workspace.path(".cuda")).unwrap();
    symlink(ours().join("xtask"), workspace.path("xtask")).unwrap();
    workspace.passes("regen", &[]);
    let [events, stray] =
        ["event", "stray"].map(|topic| format!("cuda-sys/src/generated/driver/{topic}.rs"));
    let committed = fs::read_to_string(ours().join(&events)).unwrap();
    assert_eq!(workspace.read(&events), committed);
    workspace.passes("regen --check", &[]);

    workspace.replace(&events, "fn cuEventQuery(", "fn cuEventAsk(");
    workspace.write(&stray, "by hand\n");
    let difference = ["-    fn cuEventAsk(", "+    fn cuEventQuery(", "-by hand", "2 of"];
    workspace.fails("regen --check", &difference);
    assert!(workspace.read(&events).contains("cuEventAsk"), "a check writes nothing");

    workspace.passes("regen", &[]);
    assert_eq!(workspace.read(&events), committed);
    assert!(!workspace.path(&stray).exists());
}
