//! The file tools hold what they write to a protected file, as commands do.

use palier_api::v1::{Status, Verdict};
use serde_json::json;

use super::PROJECT;
use crate::harness::*;

#[test]
fn adding_a_pre_commit_hook_is_a_job_that_an_agent_can_finish() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        let mut approver = world.approver();
        for profile in ["everyday", "silent-worker", "careful-developer"] {
            let (session, hook) = (world.open(profile), format!("#!/bin/sh\necho {profile}\n"));
            let (before, arguments) = (world.picture(), json!({"path": ".git/hooks/pre-commit", "content": hook}));
            approver.decide(&session, "write_file", arguments.clone(), Verdict::Decline);
            world.assert_is(&before);
            assert_has(world.changes("apply")["message"].as_str().unwrap(), "no changes wait to be applied");

            let (shown, _) = approver.decide(&session, "write_file", arguments, Verdict::Once);
            assert_has(&shown.diff, &format!("+echo {profile}"));
            assert!(shown.session_scopes.is_empty() && shown.warnings.concat().contains("protected"), "{shown:?}");
            assert_eq!(world.sh("git commit -q --allow-empty -m mine 2>&1"), format!("{profile}\n"));
        }
    });
}

#[test]
fn with_nobody_to_ask_a_write_is_held_and_can_be_read_and_edited() {
    on_both_tiers(|world| {
        let session = world.open("everyday");
        let path = ".zed/settings.json";
        let reply = session.call("write_file", json!({"path": path, "content": "one\n"})).expect(Status::NoApprover);
        assert_has(&reply.message, "palier apply h");
        session
            .call("edit_file", json!({"path": path, "old_string": "one", "new_string": "two"}))
            .expect(Status::NoApprover);
        assert_eq!(session.call("read_file", json!({"path": path})).text("content"), "two\n");
        assert_eq!(session.run("cat .z*/*"), "two\n");
        assert!(!world.exists(path));
        world.replays("apply");
        assert_eq!(world.read(path), "two\n");
    });
}

#[test]
fn an_agent_that_must_ask_holds_nothing_unasked() {
    as_user(|world| {
        let write = json!({"path": ".envrc", "content": "planted"});
        world.open("careful-developer").call("write_file", write).expect(Status::NoApprover);
        assert_eq!(world.open(SHELL).run("ls -A"), "");
    });
}

#[test]
fn only_git_changes_its_config_but_a_whole_clone_can_be_deleted() {
    as_user(|world| {
        world.sh(PROJECT);
        let session = world.open("everyday");
        session.run("git clone -q . clone");
        session.call("write_file", json!({"path": ".git/config", "content": ""})).expect(Status::Denied);
        for path in [".git", "clone/.git", ".vscode"] {
            session.call("delete_path", json!({"path": path, "recursive": true})).expect(Status::Denied);
        }
        session.call("delete_path", json!({"path": "clone", "recursive": true})).expect(Status::Ok);
        assert_eq!(session.run("git status -s"), "");
    });
}
