//! The built-in profile `everyday`.

use palier_api::v1::{Status, Verdict};
use serde_json::json;

use crate::harness::*;

#[test]
fn edits_and_commands_run_unasked_and_can_be_undone() {
    on_both_tiers(|world| {
        world.sh("git init -q; echo kept > kept");
        let session = world.open("everyday");
        assert_eq!((session.has_gap("hosts"), &session.info.warnings), (false, &vec![]));
        for (tool, arguments) in [
            ("write_file", json!({"path": "a.sh", "content": "echo one"})),
            ("edit_file", json!({"path": "a.sh", "old_string": "one", "new_string": "two"})),
            ("move_path", json!({"from": "a.sh", "to": "b.sh"})),
            ("delete_path", json!({"path": "kept"})),
        ] {
            session.call(tool, arguments).expect(Status::Ok);
        }
        assert!(!world.exists("kept") && world.palier(&["undo"]).status.success());
        assert_eq!(world.read("kept"), "kept\n");
        session.run("export SH=bash");
        assert_eq!(session.run("for f in *.sh; do $SH $f; done; cat b.sh | sh"), "two\ntwo\n");
        session.run("git -C . add . && git commit -qm \"$(cat <<'EOF'\nSay why git push asks\nEOF\n)\"");
        let touch = format!("touch {}/x", world.outside.display());
        session.fails(&touch, world.read_error());
        assert!(!world.outside.join("x").exists());
        world.sh(&touch);
    });
}

#[test]
fn a_push_and_another_host_need_a_yes() {
    on_both_tiers(|world| {
        world.sh("git init -q; git commit -q --allow-empty -m first; git init -q --bare remote.git");
        let session = world.open("everyday");
        let push = json!({"command": "git -C . push -q remote.git main"});
        session.call("bash", push.clone()).expect(Status::NoApprover);
        assert_eq!(world.sh("git -C remote.git branch"), "");
        let host = json!({"command": "true", "access": {"host": "example.test", "reason": "a test"}});
        session.call("bash", host).expect(Status::NoApprover);
        let (shown, _) = world.approver().decide(&session, "bash", push, Verdict::Once);
        assert!(shown.warnings.concat().len() < 200, "{shown:?}");
        assert_has(&world.sh("git -C remote.git branch"), "main");
    });
}
