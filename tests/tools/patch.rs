//! `apply_patch`, with levels, rules, approvals, the log and undo.

use serde_json::Value;

use super::*;

const WRITES: &str = "*** Update File: notes.txt\n-teh end\n+the end\n*** Add File: docs/new.md\n+new\n";
const DELETE: &str = "*** Delete File: old.txt\n";

fn patch(body: &str) -> Value {
    json!({ "patch": format!("*** Begin Patch\n{body}*** End Patch\n") })
}

fn prepare(world: &World) {
    world.write("notes.txt", "teh end\r\n");
    world.write("old.txt", "old\n");
}

#[test]
fn a_patch_changes_several_files_in_every_executor() {
    on_each_executor(|_, session| {
        session.run("echo old > old.txt; echo x > from");
        let done =
            session.call("apply_patch", patch(&format!("{WRITES}{DELETE}*** Update File: from\n*** Move to: to\n")));
        let changes = ["modified notes.txt", "created docs/new.md", "deleted old.txt", "deleted from", "created to"];
        assert_eq!(done.expect(Status::Ok).changes(), changes);
        assert_eq!(session.run("ls; cat notes.txt docs/new.md"), "docs\nnotes.txt\nto\nthe end\nnew\n");
        session.call("apply_patch", patch(WRITES)).stopped_by("conflict");
    });
}

#[test]
fn a_patch_is_logged_by_its_paths_and_undone_as_one() {
    as_user(|world| {
        prepare(world);
        let before = world.picture();
        let (session, mut approver) = (world.open("safety = 'destructive'"), world.approver());
        let moves = format!("{}{DELETE}", WRITES.replace("notes.txt\n", "notes.txt\n*** Move to: docs/notes.txt\n"));
        let (shown, done) = approver.decide(&session, "apply_patch", patch(&moves), Verdict::Once);
        assert_has(&shown.summary, "Delete old.txt");
        assert_has(&shown.diff, "+the end");
        assert!(shown.session_scopes.is_empty(), "a standing yes for patches would not cover this one");
        assert_eq!(world.read("docs/notes.txt"), "the end\r\n");
        let logged = world.log(&[]).into_iter().find(|event| event["tool"] == "apply_patch").unwrap();
        assert_eq!(logged["subject"], "notes.txt, docs/notes.txt, docs/new.md, old.txt");
        world.replays(&format!("undo {}", done.call_id));
        world.assert_is(&before);
    });
}

#[test]
fn a_patch_has_no_more_than_its_level_and_its_profile_allow() {
    as_user(|world| {
        prepare(world);
        let before = world.picture();
        let both = patch(&format!("{WRITES}{DELETE}"));
        for (profile, arguments, code) in [
            ("safety = 'safe'", patch(WRITES), "tool_not_allowed"),
            ("safety = 'neutral'", patch(WRITES), "no_approver"),
            ("safety = 'neutral'\nauto_approve = true", both.clone(), "tool_not_allowed"),
            ("safety = 'destructive'\nauto_approve = true", both.clone(), "no_approver"),
            ("safety = 'destructive'\ndisabled_tools = ['delete_path']", both.clone(), "tool_not_allowed"),
            (
                "safety = 'neutral'\nauto_approve = true\ndisabled_tools = ['edit_file']",
                patch(WRITES),
                "tool_not_allowed",
            ),
            (
                "safety = 'neutral'\nauto_approve = true\n[tools.write_file]\ndenylist = ['docs']",
                patch(WRITES),
                "denied_by_rule",
            ),
        ] {
            world.open(profile).call("apply_patch", arguments).stopped_by(code);
            world.assert_is(&before);
        }
        // The rule is applied to what a link leads to, too.
        world.sh("ln -s notes.txt alias");
        let guarded =
            world.open("safety = 'neutral'\nauto_approve = true\n[tools.edit_file]\ndenylist = ['notes.txt']");
        guarded.call("apply_patch", patch("*** Update File: alias\n+more\n")).stopped_by("denied_by_rule");

        let (session, mut approver) = (world.open("safety = 'destructive'"), world.approver());
        approver.decide(&session, "apply_patch", patch(WRITES), Verdict::Session);
        session.call("apply_patch", patch("*** Add File: unasked\n+x\n")).expect(Status::Ok);
        approver.decide(&session, "apply_patch", patch(DELETE), Verdict::Decline).1.stopped_by("declined");
        assert!(world.exists("old.txt") && world.exists("unasked"));
        let neutral = world.open("safety = 'neutral'\nauto_approve = true");
        neutral.call("apply_patch", patch("*** Update File: old.txt\n+more\n*** Add File: a/b\n")).expect(Status::Ok);
    });
}

#[test]
fn a_patch_to_a_protected_file_is_held() {
    as_user(|world| {
        world.write(".vscode/tasks.json", "live\n");
        let session = world.open("safety = 'neutral'\nauto_approve = true");
        for (old, new) in [("live", "first"), ("first", "second")] {
            let update = patch(&format!("*** Update File: .vscode/tasks.json\n-{old}\n+{new}\n"));
            assert_has(&session.call("apply_patch", update).stopped_by("protected").message, "palier apply");
        }
        assert_eq!(world.read(".vscode/tasks.json"), "live\n");
        assert_eq!(session.call("read_file", json!({ "path": ".vscode/tasks.json" })).text("content"), "second\n");
    });
}
