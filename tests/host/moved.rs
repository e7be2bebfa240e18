//! A workspace or a grant that a person moves or replaces while a session is open.

use std::path::Path;

use palier_api::v1::{OpenSessionRequest, Status};
use serde_json::json;

use super::with_own_mounts;
use crate::harness::*;

const MOVED: &str = "has been moved, deleted or replaced";
const FILL: &str = "echo TOKEN=hunter2 > .env; echo work > work.txt";

fn open_at<'a>(world: &'a World, workspace: &Path) -> Session<'a> {
    world.try_open(OpenSessionRequest { workspace: workspace.display().to_string(), ..world.request(SHELL) }).unwrap()
}

#[track_caller]
fn assert_refuses_all(session: &Session, why: &str) {
    for (tool, arguments) in [
        ("bash", json!({ "command": "cat .env; rm work.txt" })),
        ("bash", json!({ "command": "cat .env", "preview": true })),
        ("bash", json!({ "command": "rm work.txt", "background": true })),
        ("read_file", json!({ "path": "work.txt" })),
        ("grep", json!({ "pattern": "TOKEN" })),
        ("write_file", json!({ "path": "work.txt", "content": "lost" })),
        ("delete_path", json!({ "path": "work.txt" })),
    ] {
        assert_has(&session.call(tool, arguments).expect(Status::Error).message, why);
    }
}

/// The secret is hidden, and a deletion is recorded and can be undone.
#[track_caller]
fn assert_works(world: &World, session: &Session, workspace: &Path) {
    let before = world.read(workspace.join("work.txt"));
    assert_eq!(session.run("cat .env").contains("hunter2"), session.has_gap("secrets"));
    let removal = session.bash("rm work.txt");
    assert_eq!(removal.changes(), ["deleted work.txt"]);
    let undo = world.command(&world.binary).current_dir(workspace).args(["undo", &removal.call_id]).output().unwrap();
    assert!(undo.status.success(), "{undo:?}");
    assert_eq!(world.read(workspace.join("work.txt")), before);
}

#[test]
fn a_session_refuses_calls_once_its_workspace_has_moved_and_new_ones_work_at_both_paths() {
    on_both_tiers(|world| {
        // Each gives the script that moves NAME/ws, and where that is afterwards.
        let cases = [
            ("itself", "mv ws ws.old", "itself/ws.old"),
            ("replaced", "mv ws ws.old; mkdir ws", "replaced/ws.old"),
            ("linked", "mv ws ws.old; ln -s ws.old ws", "linked/ws.old"),
            ("above", "mv ../above ../above.old", "above.old/ws"),
            ("above-linked", "mv ../above-linked ../other; ln -s other ../above-linked", "other/ws"),
        ];
        for (name, script, moved) in cases {
            let (workspace, moved) = (world.home.join(name).join("ws"), world.home.join(moved));
            world.sh(&format!("mkdir -p {workspace:?}; cd {workspace:?}; {FILL}"));
            let session = open_at(world, &workspace);
            assert_works(world, &session, &workspace);

            world.sh(&format!("cd ~/{name}; {script}"));
            assert_refuses_all(&session, &format!("the workspace {workspace:?} {MOVED}"));
            assert_eq!(world.read(moved.join("work.txt")), "work\n");
            assert_works(world, &open_at(world, &moved), &moved);

            world.sh(&format!("cd ~; [ ! -L {name} ] || rm {name}; [ ! -L {name}/ws ] || rm {name}/ws"));
            world.sh(&format!("mkdir -p {workspace:?}; cd {workspace:?}; {FILL}; echo anew > work.txt"));
            assert_works(world, &open_at(world, &workspace), &workspace);
            assert_refuses_all(&session, MOVED);
        }
    });
}

#[test]
fn a_workspace_that_is_deleted_and_made_again_is_another_one() {
    on_both_tiers(|world| {
        world.sh(FILL);
        let (session, reader) = (world.open(SHELL), world.open("pr-reviewer"));
        session.run("touch made");
        world.sh(&format!("cd; rm -r project; mkdir project; cd project; {FILL}"));
        assert_refuses_all(&session, MOVED);
        assert_has(&reader.call("read_file", json!({ "path": "work.txt" })).expect(Status::Error).message, MOVED);
        assert_works(world, &world.open(SHELL), &world.workspace);
    });
}

#[test]
fn a_session_goes_on_when_its_workspace_is_moved_back() {
    on_both_tiers(|world| {
        world.sh("echo work > work.txt");
        let session = world.open(SHELL);
        session.run("true");
        world.sh(&format!("cd; mv project away; cd away; {FILL}; echo newer > work.txt"));
        assert_refuses_all(&session, MOVED);
        std::fs::rename(world.home.join("away"), &world.workspace).unwrap();
        assert_works(world, &session, &world.workspace);
    });
}

#[test]
fn what_differs_in_a_new_directory_at_the_same_path_is_nobodys_change() {
    on_both_tiers(|world| {
        let workspace = world.home.join("above/ws");
        world.sh("mkdir -p ~/above/ws; echo old > ~/above/ws/old");
        open_at(world, &workspace).run("true");
        // No event tells of this.
        world.sh("cd; mv above above.old; mkdir -p above/ws; echo new > above/ws/new");
        let undo = world.command(&world.binary).current_dir(&workspace).arg("undo").output().unwrap();
        assert!(!undo.status.success(), "{undo:?}");
        assert_eq!(world.sh("ls ~/above/ws"), "new\n");
    });
}

#[test]
fn a_moved_grant_stops_the_session_but_one_that_the_workspace_covers_does_not() {
    on_both_tiers(|world| {
        world.sh(&format!("{FILL}; mkdir vendor ~/data ~/notes; echo KEY=hunter2 > ~/notes/.env; echo one > ~/file"));
        let profile = format!("{SHELL}write = [\"~/data\"]\nread = [\"~/notes\", \"~/file\", \"~/project/vendor\"]");
        let session = world.open(&profile);
        session.run("rmdir vendor && mkdir vendor");
        world.sh("echo two > ~/saved; mv ~/saved ~/file");
        assert_works(world, &session, &world.workspace);
        for name in ["data", "notes"] {
            world.sh(&format!("mv ~/{name} ~/away"));
            assert_refuses_all(&session, &format!("the granted directory {:?} {MOVED}", world.home.join(name)));
            world.sh(&format!("mv ~/away ~/{name}"));
        }
        assert_eq!(session.run("cat ~/notes/.env").contains("hunter2"), session.has_gap("secrets"));
    });
}

#[test]
fn a_job_is_ended_when_its_workspace_moves_and_what_it_did_can_be_undone_after_the_move_back() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        world.sh(&format!("{FILL}; echo late > late.txt"));
        let (session, before) = (world.open(SHELL), world.picture());
        // It outlasts the request to stop, and makes its second change as soon as it can after the move.
        let command = "trap '' TERM; rm work.txt; until [ -e go ]; do sleep 0.01; done; rm late.txt; sleep 600";
        let job = session.call("bash", json!({ "command": command, "background": true })).expect(Status::Ok);
        eventually("the job has begun", || !world.exists("work.txt"));
        world.sh("cd; mv project away; touch away/go");

        let ended = session.call("job_output", json!({ "job_id": job.text("job_id"), "wait_seconds": 30 }));
        assert_eq!(ended.output["running"], false, "{ended:#?}");
        assert_has(
            &ended.message,
            &format!("The command was ended, since the workspace {:?} {MOVED}", world.workspace),
        );
        std::fs::remove_file(world.home.join("away/go")).unwrap();
        std::fs::rename(world.home.join("away"), &world.workspace).unwrap();
        world.replays(&format!("undo {}", job.call_id));
        world.assert_is(&before);
    });
}

#[test]
fn a_job_is_not_given_the_files_of_a_directory_that_takes_the_place_of_its_workspace() {
    on(&[USER, USER_UNSUPERVISED, USER_LANDLOCK_UNSUPERVISED], |world| {
        world.sh("echo old > a; mkdir ~/next; echo persons | tee ~/next/a ~/next/b");
        let session = world.open(SHELL);
        let job = session.call("bash", json!({ "command": "echo job > a; sleep 600", "background": true }));
        eventually("the job has begun", || world.read("a") == "job\n");
        world.sh("cd; mv project away; mv next project");
        let ended = session.call("job_output", json!({ "job_id": job.text("job_id"), "wait_seconds": 30 }));
        assert_has(&ended.message, MOVED);
        let before = world.picture();
        assert_ne!(world.changes(&format!("undo {}", job.call_id))["status"], "ok");
        world.assert_is(&before);
    });
}

#[test]
#[ignore = "needs root"]
fn as_root_a_mount_that_comes_or_goes_in_the_workspace_stops_the_session() {
    with_own_mounts(&[USER, USER_LANDLOCK], "", |world, root| {
        world.sh(&format!("{FILL}; mkdir disk"));
        let (first, disk) = (world.open(SHELL), world.workspace.join("disk"));
        first.run("true");
        root.sh(&format!("mount -t tmpfs elsewhere {:?}", world.outside));
        assert_works(world, &first, &world.workspace);

        root.sh(&format!("mount -t tmpfs disk {disk:?}"));
        world.sh(&format!("cd disk; {FILL}"));
        assert_refuses_all(&first, "a file system has been mounted or unmounted in the workspace");
        let second = world.open(SHELL);
        assert_eq!(second.run("cat disk/.env").contains("hunter2"), second.has_gap("secrets"));
        assert_eq!(second.bash("rm disk/work.txt").changes(), ["deleted disk/work.txt"]);

        root.sh(&format!("umount -l {disk:?} {:?}", world.outside));
        assert_refuses_all(&second, "a file system has been mounted or unmounted in the workspace");
    });
}
