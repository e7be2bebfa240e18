//! What commands change in a `write` grant outside the workspace.

use palier_api::v1::Verdict;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn a_granted_directory_and_a_granted_file_are_diffed_and_undone_even_by_the_next_daemon() {
    on_both_tiers(|world| {
        let (dir, file) = (world.outside.join("config"), world.write(world.outside.join("lone.conf"), "a = 1\n"));
        world.write(dir.join("kept.conf"), "old\n");
        world.write(dir.join("sub/gone.conf"), "gone\n");
        let list = || world.sh(&format!("cd {:?}; grep -r '' . | sort", world.outside));
        let before = list();

        let session = world.open(&format!("{SHELL}write = [{dir:?}, {file:?}]"));
        let reply = session
            .bash(&format!("cd {dir:?}; echo new > kept.conf; rm -r sub; echo x > made; echo 'b = 2' >> {file:?}"));
        assert_eq!((reply.code(), reply.changes().len(), &*reply.message), (0, 5, ""), "{:?}", reply.changes());
        let diff = world.changes("diff")["diff"].as_str().unwrap().to_owned();
        ["-old", "+new", "-gone", "+b = 2"].iter().for_each(|line| assert_has(&diff, line));

        world.stop_daemon(Signal::TERM);
        world.start_daemon();
        world.replays("undo");
        assert_eq!(list(), before);
    });
}

#[test]
fn what_the_person_changes_in_a_grant_stays_theirs_and_its_secrets_are_not_stored() {
    on_both_tiers(|world| {
        world.write(world.outside.join(".env"), "TOKEN=in-the-grant\n");
        let session = world.open(&format!("{SHELL}write = [{:?}]", world.outside));
        let command = format!("cd {:?}; echo agent > agents; until [ -e persons ]; do sleep 0.05; done", world.outside);
        let call = world.start(&session, "bash", json!({ "command": command }));
        eventually("the command has written", || world.exists(world.outside.join("agents")));
        world.write(world.outside.join("persons"), "mine\n");
        assert_eq!(call.finish().changes(), [format!("created {}/agents", world.outside.display())]);
        world.replays("undo");
        assert_eq!(world.sh(&format!("ls {:?}", world.outside)), "persons\n");

        let store = rusqlite::Connection::open(world.dirs.state.join("undo.db")).unwrap();
        let has_content = |name: &str| -> bool {
            let sql = "SELECT blob IS NOT NULL FROM entries WHERE CAST(path AS TEXT) LIKE ?";
            store.query_row(sql, [format!("%/{name}")], |row| row.get(0)).unwrap()
        };
        assert_eq!([has_content("persons"), has_content(".env")], [true, false]);
    });
}

#[test]
fn a_grant_for_one_command_is_undone_too_also_after_its_directory_was_made_anew() {
    on_both_tiers(|world| {
        let (dir, mut approver) = (world.outside.join("config"), world.approver());
        for round in ["first", "second"] {
            world.sh(&format!("rm -rf {dir:?}; mkdir {dir:?}; echo {round} > {dir:?}/file"));
            let session = world.open(SHELL);
            let access = json!({ "write": dir, "reason": "to configure" });
            let call = world.start(
                &session,
                "bash",
                json!({ "command": format!("echo new > {dir:?}/file"), "access": access }),
            );
            let prompt = approver.prompt();
            approver.answer(&prompt, Verdict::Once).unwrap();
            assert_eq!(call.finish().changes(), [format!("modified {}/file", dir.display())]);
            world.replays("undo");
            assert_eq!(world.read(dir.join("file")), format!("{round}\n"));
        }
    });
}
