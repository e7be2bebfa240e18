//! Workspaces for which the store has no room.

use palier_api::v1::{OpenSessionRequest, Status};
use serde_json::json;

use crate::harness::*;

const NO_SPACE: &str = "No space left on device";

#[test]
fn a_workspace_that_cannot_fit_evicts_nothing_can_be_read_and_says_what_to_leave_out() {
    on_both_tiers(|world| {
        world.config("undo_max_size = \"12MiB\"");
        let other = world.outside.display().to_string();
        world.sh(&format!("cd {other}; head -c 2M /dev/urandom > kept; head -c 2M /dev/urandom > removed"));
        let neighbour =
            world.try_open(OpenSessionRequest { workspace: other.clone(), ..world.request(SHELL) }).unwrap();
        neighbour.run("rm removed");
        // Old enough to be dropped for room.
        let database = rusqlite::Connection::open(world.dirs.state.join("undo.db")).unwrap();
        database.execute("UPDATE sets SET time = time - 3 * 86400000000", []).unwrap();
        let checkpoint =
            || database.query_row("SELECT min(id) FROM checkpoints", [], |row| row.get::<_, i64>(0)).unwrap();
        let first = checkpoint();

        world.sh(
            "mkdir -p data/raw; for n in 1 2 3 4 5 6; do head -c 4M /dev/urandom > data/raw/$n; done; echo a > notes",
        );
        let session = world.open(SHELL);
        let listed = session.bash("ls");
        assert_eq!(listed.stdout(), "data\nnotes\n");
        let exclusion = format!("undo_exclude = [{:?}]", world.workspace.join("data/raw"));
        ["data/raw (24 MiB)", "of its 12 MiB", &exclusion].iter().for_each(|part| assert_has(&listed.message, part));

        let before = world.picture();
        let changes = [
            "rm data/raw/1",
            "echo b > notes",
            "mv data moved",
            "chmod 600 notes",
            "ln notes link",
            "mkdir new",
            "rm notes",
        ];
        changes.iter().for_each(|command| drop(session.fails(command, NO_SPACE)));
        world.assert_is(&before);
        session.run("echo scratch > $TMPDIR/a; echo scratch > ~/a");
        session.call("write_file", json!({"path": "small", "content": "fits"})).expect(Status::Ok);

        assert_eq!(checkpoint(), first);
        world.replays(&format!("undo -C {other}"));
        neighbour.run("test -s removed && echo more > new");

        world.config(&format!("undo_max_size = \"12MiB\"\n{exclusion}"));
        assert_eq!(world.open(SHELL).bash("echo b > notes").changes(), ["modified notes"]);
    });
}

#[test]
fn a_command_may_remove_what_a_command_made_but_not_what_the_person_has_saved_since() {
    on_both_tiers(|world| {
        world.config("undo_max_size = \"1MiB\"");
        world.write("stored", "old\n");
        let session = world.open(super::EVERY_TOOL);
        session.run("mkdir out; for name in out/a out/b; do head -c 2M /dev/urandom > $name; done");
        world.sh("head -c 2M /dev/urandom > mine");

        session.fails("rm mine", NO_SPACE);
        let refused = session.call("delete_path", json!({"path": "mine"})).expect(Status::Error);
        assert_has(&refused.message, "store is full");
        assert!(world.exists("mine"));

        assert_eq!(session.bash("rm stored").changes(), ["deleted stored"]);
        world.replays("undo");
        assert_eq!(world.read("stored"), "old\n");
        session.call("delete_path", json!({"path": "out/a"})).expect(Status::Ok);
        let removed = session.bash("rm -r out");
        assert_eq!(removed.changes(), ["deleted out", "deleted out/b"]);
        assert_has(&removed.message, "cannot be undone for out/b (the undo store had no room for it)");

        world.sh("rm mine");
        assert_eq!(session.bash("touch new").message, "");
    });
}

#[test]
fn with_no_supervisor_no_command_runs_until_there_is_room() {
    unsupervised(|world| {
        world.config("undo_max_size = \"1MiB\"");
        world.sh("head -c 2M /dev/urandom > mine");
        let refused = world.open(SHELL).call("bash", json!({"command": "rm mine"})).expect(Status::Error);
        assert_has(&refused.message, "mine (2.0 MiB)");
        assert!(world.exists("mine"));
    });
}

#[test]
fn neither_a_failed_rename_nor_a_grant_above_the_workspace_lifts_the_guard() {
    as_user(|world| {
        world.config("undo_max_size = \"1MiB\"");
        let workspace = world.outside.join("app");
        world.sh(&format!(
            "mkdir -p {0}/data {0}/venv; cd {0}; touch venv/pyvenv.cfg; head -c 2M /dev/urandom > data/mine",
            workspace.display()
        ));
        let profile = format!("{SHELL}write = [{:?}]", world.outside);
        let request = OpenSessionRequest { workspace: workspace.display().to_string(), ..world.request(&profile) };
        let session = world.try_open(request).unwrap();
        session.fails("echo granted > ../beside", NO_SPACE);
        session.fails("mv -T venv data; rm data/mine", NO_SPACE);
        assert_eq!(workspace.join("data/mine").metadata().unwrap().len(), 2 << 20);
    });
}

#[test]
fn a_checkpoint_that_is_evicted_before_a_commands_first_change_is_taken_again_or_the_change_is_refused() {
    for is_other_busy in [false, true] {
        as_user(|world| {
            world.config("undo_max_size = \"12MiB\"");
            world.sh("mkdir ../other; for file in precious ../other/large; do head -c 7M /dev/urandom > $file; done");
            let (session, before) = (world.open(SHELL), world.sh("cksum precious"));
            let call = world.start(&session, "bash", json!({ "command": "sleep 600 || rm precious" }));
            let sleeper = world.process("sleep");

            let workspace = world.workspace.with_file_name("other").display().to_string();
            let other = world.try_open(OpenSessionRequest { workspace, ..world.request(SHELL) }).unwrap();
            other.run("chmod u+w .; touch new");
            if is_other_busy {
                other.call("bash", json!({ "command": "sleep 600", "background": true })).expect(Status::Ok);
            }
            rustix::process::kill_process(sleeper, rustix::process::Signal::KILL).unwrap();
            let ended = call.finish();
            if is_other_busy {
                assert_has(&ended.failed_with("Input/output error").message, "undo_max_size");
            } else {
                assert_eq!(ended.changes(), ["deleted precious"]);
                world.replays("undo");
            }
            assert_eq!(world.sh("cksum precious"), before);
        });
    }
}
