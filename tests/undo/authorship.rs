//! Every change belongs to the call that made it, or to nobody's.

use palier_api::v1::Status;
use serde_json::json;

use super::EVERY_TOOL;
use crate::harness::*;

/// Starts a command that runs `before`, waits while `meanwhile` happens, and runs `after`.
fn around(world: &World, session: &Session, [before, after]: [&str; 2], meanwhile: impl FnOnce()) -> Reply {
    let command = format!("{before}; touch waiting; until [ -e go ]; do sleep 0.01; done; {after}; rm waiting");
    let call = world.start(session, "bash", json!({ "command": command }));
    eventually("the command waits", || world.exists("waiting"));
    meanwhile();
    world.write("go", "");
    let reply = call.finish();
    world.sh("rm go");
    reply
}

#[test]
fn what_the_person_does_beside_a_job_stays_theirs() {
    on_both_tiers(|world| {
        world.sh("git init -q; echo 0 | tee a b > .envrc; echo log > .gitignore; git add .; git commit -qm first");
        let session = world.open(EVERY_TOOL);
        let server = json!({"command": "while :; do date > log; sleep 0.02; done", "background": true});
        let job = session.call("bash", server);
        session.call("write_file", json!({"path": "a", "content": "agent\n"})).expect(Status::Ok);
        world.sh(
            "mkdir .vscode; echo mine | tee b .vscode/settings.json .git/hooks/pre-push > .envrc~; mv .envrc~ .envrc
                  git add b .vscode .envrc; git commit -qm mine",
        );
        session.run("true");

        world.replays("undo");
        let stopped = session.call("job_stop", json!({"job_id": job.text("job_id")}));
        assert_eq!((stopped.changes(), stopped.held()), (vec!["created log".to_owned()], vec![]));
        world.replays(&format!("undo {}", session.info.id));
        assert_eq!(
            world.sh(
                "git status -s --ignored; git log --format=%s; cat a .envrc .vscode/settings.json .git/hooks/pre-push"
            ),
            "mine\nfirst\n0\nmine\nmine\nmine\n"
        );
    });
}

#[test]
fn a_job_is_older_than_later_calls_however_late_its_first_change() {
    as_user(|world| {
        let session = world.open(EVERY_TOOL);
        let late = "until [ -e a ]; do sleep 0.01; done; echo job > log; sleep 600";
        let job = session.call("bash", json!({"command": late, "background": true}));
        session.call("write_file", json!({"path": "a", "content": "agent\n"})).expect(Status::Ok);
        eventually("the job has written", || world.exists("log"));
        session.call("job_stop", json!({"job_id": job.text("job_id")})).expect(Status::Ok);
        world.replays("undo");
        assert_eq!(world.sh("ls"), "log\n");
    });
}

#[test]
fn a_save_during_a_call_is_neither_listed_nor_undone() {
    on_both_tiers(|world| {
        world.sh("mkdir d; echo old | tee notes d/gone");
        let session = world.open(SHELL);
        let save = || drop(world.sh("echo mine > notes~; mv notes~ notes; rm d/gone; touch e/mine"));
        let reply = around(world, &session, ["mkdir e; touch e/a", "touch d/b"], save);
        assert_eq!(reply.changes(), ["created d/b", "created e", "created e/a"]);
        world.replays("undo");
        assert_eq!(world.sh("find . -type f | sort; cat notes"), "./e/mine\n./notes\nmine\n");
    });
}

#[test]
fn overlapping_commands_each_list_their_own_changes() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        let inner = || assert_eq!(session.bash("echo 2 > second").changes(), ["created second"]);
        assert_eq!(
            around(world, &session, ["echo 1 > first", "echo 3 > third"], inner).changes(),
            ["created first", "created third"]
        );
        world.replays("undo");
        assert_eq!(world.sh("ls"), "second\n");
    });
}

#[test]
fn undoing_an_idle_command_leaves_what_other_sessions_wrote_beside_it() {
    on_both_tiers(|world| {
        let writers = || {
            std::thread::scope(|scope| {
                for writer in 0..4 {
                    scope.spawn(move || {
                        let session = world.open("silent-worker");
                        for file in 0..20 {
                            session
                                .call("write_file", json!({"path": format!("w/{writer}-{file}"), "content": "x"}))
                                .expect(Status::Ok);
                        }
                    });
                }
            });
        };
        let reply = around(world, &world.open(SHELL), ["touch own", "true"], writers);
        assert_eq!(reply.changes(), ["created own"]);
        world.replays(&format!("undo {}", reply.call_id));
        assert_eq!(world.sh("ls; ls w | wc -l"), "w\n80\n");
    });
}

#[test]
fn a_file_that_both_changed_is_a_conflict_whoever_came_first() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        for (agent, person, forced) in [
            (["echo agent >> a", "true"], "echo mine >> a", "0\n"),
            (["echo agent >> a", "true"], "rm a", "0\n"),
            // What the person wrote is stored before the agent writes over it.
            (["true", "echo agent > a"], "echo mine >> a", "0\nmine\n"),
            (["true", "rm a"], "echo mine >> a", "0\nmine\n"),
            (["true", "echo agent > a"], "rm a", ""),
        ] {
            world.write("a", "0\n");
            let reply = around(world, &session, agent, || drop(world.sh(person)));
            let before = world.picture();
            assert_eq!(
                world.changes(&format!("undo {}", reply.call_id))["conflicts"],
                json!(["a"]),
                "{agent:?} {person}"
            );
            world.assert_is(&before);
            world.replays(&format!("undo --force {}", reply.call_id));
            assert_eq!(world.sh("cat a 2> /dev/null || true"), forced, "{agent:?} {person}");
        }
    });
}

#[test]
fn a_file_that_stays_open_is_the_commands_to_its_end() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        let look = || drop(session.run("true"));
        around(world, &session, ["exec 3> log; echo 1 >&3", "echo 2 >&3; touch -d @1 log"], look);
        world.replays("undo");
        assert_eq!(world.sh("ls"), "");
    });
}

#[test]
fn after_a_crash_a_command_still_has_only_its_own_changes() {
    as_user(|world| {
        world.open(SHELL).call("bash", json!({"command": "touch agents; sleep 600", "background": true}));
        eventually("the job has written", || world.exists("agents"));
        world.write("mine", "");
        world.stop_daemon(rustix::process::Signal::KILL);
        world.start_daemon();
        world.replays("undo");
        assert_eq!(world.sh("ls"), "mine\n");
    });
}

#[test]
fn a_save_over_a_file_that_a_job_has_open_is_not_undone_with_the_job() {
    on_both_tiers(|world| {
        world.write("notes", "old\n");
        let session = world.open(SHELL);
        let command = "exec 3>> notes; echo agent >&3; touch started; sleep 600";
        let job = session.call("bash", json!({ "command": command, "background": true }));
        eventually("it has written", || world.exists("started"));
        world.sh("echo mine > saved; mv saved notes");
        session.call("job_stop", json!({ "job_id": job.text("job_id") }));
        assert_eq!(world.changes("undo")["conflicts"], json!(["notes"]));
        assert_eq!(world.read("notes"), "mine\n");
    });
}

#[test]
fn an_install_has_the_directories_that_it_fills_and_none_of_the_persons() {
    on_both_tiers(|world| {
        world.write("npm", "#!/bin/sh\nmkdir -p dist/a node_modules/p; touch dist/a/b node_modules/p/c\nuntil [ -e mine ]; do sleep 0.01; done");
        world.sh("chmod +x npm");
        let session = world.open(SHELL);
        let call = world.start(&session, "bash", json!({ "command": "PATH=.:$PATH npm install" }));
        eventually("it has installed", || world.exists("node_modules/p/c"));
        world.sh("mkdir mine");
        assert_eq!(
            call.finish().changes(),
            ["created dist", "created dist/a", "created dist/a/b", "created node_modules"]
        );
    });
}

#[test]
fn a_server_that_outlasts_the_last_edit_is_not_undone_first() {
    as_user(|world| {
        let session = world.open(SHELL);
        session.call("bash", json!({ "command": "echo up > log; sleep 600", "background": true }));
        eventually("it serves", || world.exists("log"));
        session.call("write_file", json!({ "path": "last", "content": "" }));
        session.close();
        world.replays("undo");
        assert_eq!(world.sh("ls"), "log\n");
    });
}
