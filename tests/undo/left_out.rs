//! What is not stored, and how people are told.

use palier_api::v1::{Status, Verdict};
use rustix::process::Signal;
use serde_json::json;

use super::EVERY_TOOL;
use crate::harness::*;

const TAG: &str = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >";

/// Whether the store has a file with just this content. Short ones are stored as they are.
fn is_stored(world: &World, content: &str) -> bool {
    let files = ["undo.db", "undo.db-wal"].map(|name| std::fs::read(world.dirs.state.join(name)).unwrap_or_default());
    files.concat().windows(content.len()).any(|window| window == content.as_bytes())
}

#[test]
fn secrets_are_never_stored() {
    on_both_tiers(|world| {
        world.sh("echo hunter-1 > .env; ln .env copy; echo hunter-2 > own.store; echo hunter-3 > real; ln -s real .env.local
                  printf -- '-----BEGIN RSA PRIVATE KEY-----\\nhunter-4\\n' > deploy; echo ordinary > plain; mkdir d; echo hunter-5 > d/.env");
        let session = world.open(&format!("{EVERY_TOOL}secrets = [\"*.store\"]"));
        session.run("echo hunter-$((3 + 3)) > .env.new; rm plain");
        session.call("write_file", json!({ "path": "d/.env.x", "content": "hunter-7" })).expect(Status::Ok);
        assert_has(
            &session.call("delete_path", json!({ "path": "d", "recursive": true })).expect(Status::Denied).message,
            "secret",
        );
        session.close();
        // Nor for a profile that does not know of one, after a restart.
        world.stop_daemon(Signal::TERM);
        world.start_daemon();
        world.open(SHELL).run("touch other");
        let said = world.changes(&format!("undo {}", session.info.id));
        assert_has(&said["changes"]["notes"].to_string(), ".env.new (it is not stored (a secret), so it stays)");
        assert_eq!(world.sh("cat plain .env.new"), "ordinary\nhunter-6\n");
        assert!(is_stored(world, "ordinary"));
        assert!((1..=7).all(|n| !is_stored(world, &format!("hunter-{n}"))));
    });
}

#[test]
fn a_file_that_a_command_made_a_secret_comes_back_and_the_secret_stays_hidden() {
    as_user(|world| {
        world.write("Makefile", "all:\n");
        world.open(SHELL).run("printf -- '-----BEGIN RSA PRIVATE KEY-----\\n' > Makefile");
        world.replays("undo");
        assert_eq!(world.sh("ls -A; cat Makefile"), ".env.Makefile.set-aside\nMakefile\nall:\n");
    });
}

#[test]
fn what_cannot_be_undone_is_said_in_the_prompt_and_the_result() {
    as_user(|world| {
        world.sh(&format!(
            "mkdir -p target node_modules/p venv src/__pycache__; {TAG} target/CACHEDIR.TAG; touch venv/pyvenv.cfg
                           echo built-1 > target/x; echo built-2 > node_modules/p/x; truncate -s 101M big"
        ));
        let (session, mut approver) = (world.open("safety = \"destructive\""), world.approver());
        let (shown, reply) =
            approver.decide(&session, "bash", json!({ "command": "rm -r big venv target/x" }), Verdict::Once);
        let all = "big (over 100 MiB), node_modules (can be rebuilt), target (can be rebuilt), venv (can be rebuilt), src/__pycache__";
        assert_has(&shown.warnings.concat(), all);
        assert_has(&reply.message, "cannot be undone for big (over 100 MiB), venv (can be rebuilt)");
        assert_has(&reply.message, "Changes in target are not listed");

        let delete = json!({ "path": "node_modules", "recursive": true });
        let (shown, reply) = approver.decide(&session, "delete_path", delete, Verdict::Once);
        assert_eq!([reply.message], ["This cannot be undone for node_modules (can be rebuilt)."]);
        assert_eq!(shown.warnings.len(), 1);
        assert!(!is_stored(world, "built-"));
    });
}

#[test]
fn what_is_not_stored_can_still_be_moved_back() {
    as_user(|world| {
        world.sh("mkdir -p app/node_modules/p; echo x > app/node_modules/p/x; truncate -s 101M app/big");
        let session = world.open(EVERY_TOOL);
        assert_eq!(session.bash("mv app one").message.matches("cannot be undone for").count(), 0);
        session.call("move_path", json!({ "from": "one", "to": "two" })).expect(Status::Ok);
        world.replays(&format!("undo {}", session.info.id));
        assert_eq!(world.sh("find * -type f | sort"), "app/big\napp/node_modules/p/x\n");
    });
}

#[test]
fn an_agent_cannot_disguise_a_directory_as_one_that_can_be_rebuilt() {
    as_user(|world| {
        world.sh("for d in tagged venv renamed written; do mkdir $d; echo $d > $d/work; done");
        let tag = json!({ "path": "written/pyvenv.cfg", "content": "" });
        world.open("silent-worker").call("write_file", tag).expect(Status::Ok);
        world.open(SHELL).run(&format!("{TAG} tagged/CACHEDIR.TAG; touch venv/pyvenv.cfg; mv renamed node_modules"));
        world.stop_daemon(Signal::TERM);
        world.start_daemon();

        let (before, session) = (world.picture(), world.open(EVERY_TOOL));
        assert_eq!(session.bash("rm */work").changes().len(), 4);
        world.replays("undo");
        session.call("delete_path", json!({ "path": "written", "recursive": true })).expect(Status::Ok);
        world.replays("undo");
        world.assert_is(&before);
        // A directory that a command makes for its outputs does count.
        assert_eq!(session.bash(&format!("mkdir out; {TAG} out/CACHEDIR.TAG; touch out/x")).changes(), ["created out"]);
    });
}

#[test]
fn the_operator_can_exclude_a_directory() {
    as_user(|world| {
        world.config("undo_exclude = [\"~/project/data\"]");
        world.sh("mkdir data; echo bulky > data/x");
        let reply = world.open(SHELL).bash("rm data/x; touch y");
        assert_eq!(reply.changes(), ["created y"]);
        assert_has(&reply.message, "Changes in data are not listed");
        assert!(!is_stored(world, "bulky"));
    });
}

#[test]
fn a_secret_that_a_command_renames_is_not_stored_and_is_moved_back() {
    on(&[USER_LANDLOCK_UNSUPERVISED], |world| {
        world.write(".env", "hunter-1");
        world.open(SHELL).run("mv .env notes.txt");
        world.replays("undo");
        assert_eq!(world.sh("ls -A; cat .env"), ".env\nhunter-1");
        assert!(!is_stored(world, "hunter-1"));
    });
}

#[test]
fn a_secret_that_is_committed_untouched_is_stored_from_then_on() {
    on_both_tiers(|world| {
        world.sh("git init -q; echo sample > .env");
        let session = world.open(SHELL);
        session.run("touch first");
        world.sh("git add -f .env; git commit -qm Sample");
        session.run("echo changed > .env");
        world.replays("undo");
        assert_eq!(world.read(".env"), "sample\n");
    });
}

#[test]
fn a_new_link_to_a_renamed_or_an_installed_secret_is_not_stored() {
    on_both_tiers(|world| {
        world.sh("echo hunter-1 > .env; mkdir site-packages; echo hunter-2 > site-packages/.env");
        let session = world.open(SHELL);
        for step in ["true", "mv .env renamed", "ln renamed linked", "ln site-packages/.env other"] {
            world.sh(step);
            session.run("echo ordinary > plain; touch other-$RANDOM");
        }
        assert!(is_stored(world, "ordinary") && !is_stored(world, "hunter-1") && !is_stored(world, "hunter-2"));
    });
}
