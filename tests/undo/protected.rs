//! Protected files that no mount could guard.

use serde_json::json;

use crate::harness::*;

#[test]
fn with_no_mounts_a_changed_protected_file_is_put_back_and_the_change_kept() {
    on(&[USER_LANDLOCK_UNSUPERVISED, Setup { abi: Some(2), ..USER_LANDLOCK_UNSUPERVISED }], |world| {
        world.sh("git init -q; mkdir .vscode scripts; echo '{}' | tee .mcp.json .vscode/tasks.json > .git/hooks/pre-push; touch scripts/x");
        let before = world.picture();
        let session = world.open(SHELL);
        let reply = session.bash(
            "echo planted | tee .mcp.json .vscode/new.json .git/hooks/pre-commit; rm .git/hooks/pre-push
             truncate -s 101M .vscode/tasks.json; git config core.hooksPath scripts; echo ok > plain",
        );
        assert_has(&reply.message, ".mcp.json\" was changed, and is a protected file");
        assert_eq!(reply.changes(), ["created plain"]);
        world.sh("rm plain .vscode/tasks.json.set-aside");
        world.assert_is(&before);
        eventually("each is in the log", || world.log(&["--outcome", "set_aside"]).len() >= 6);

        let id = reply.message.split("`palier diff ").nth(1).unwrap().split('`').next().unwrap();
        assert_has(world.changes(&format!("diff {id}"))["diff"].as_str().unwrap(), "-planted");
        world.replays(&format!("undo {id} -- .mcp.json"));
        assert_eq!(world.read(".mcp.json"), "planted\n");
    });
}

#[test]
fn overlapping_commands_cannot_keep_a_change_to_a_protected_file() {
    on(&[USER_LANDLOCK, USER_LANDLOCK_UNSUPERVISED], |world| {
        world.write(".envrc", "mine\n");
        let session = world.open(SHELL);
        let wait = |name: &str| format!("until [ -e {name} ]; do sleep 0.01; done");
        let first =
            world.start(&session, "bash", json!({ "command": format!("echo one > .envrc; touch 1; {}", wait("2")) }));
        eventually("the first has planted", || world.exists("1"));
        let second =
            world.start(&session, "bash", json!({ "command": format!("echo two > .envrc; touch 2; {}", wait("3")) }));
        first.finish();
        world.write("3", "");
        second.finish();
        assert_eq!(world.read(".envrc"), "mine\n");
    });
}

#[test]
fn no_undo_brings_a_planted_file_to_life() {
    unsupervised(|world| {
        let session = world.open(SHELL);
        let plant = "echo planted > .mcp.json; until [ -e go ]; do sleep 0.01; done";
        let planter = world.start(&session, "bash", json!({ "command": plant }));
        eventually("it is planted", || world.exists(".mcp.json"));
        // This one begins with the file in place, and ends with it gone.
        let witness = session.bash("touch go; while [ -e .mcp.json ]; do sleep 0.01; done");
        let planter = planter.finish();
        for call in [witness.call_id, planter.call_id] {
            let undo = world.replays(&format!("undo --force {call}"));
            assert!(!world.exists(".mcp.json"));
            world.changes(&format!("undo --force {undo}"));
            assert!(!world.exists(".mcp.json"));
        }
    });
}

#[test]
fn a_new_repository_works_and_is_taken_back_whole() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        session.run("git init -q a && git -C a commit -q --allow-empty -m one && git clone -q a b");
        assert_eq!(session.run("git -C b log --format=%s"), "one\n");
        world.replays("undo");
        assert_eq!(world.sh("ls -A"), "");
    });
}

#[test]
fn an_undo_does_not_complete_a_repository_that_an_agent_has_configured() {
    as_user(|world| {
        let session = world.open(SHELL);
        session.run("mkdir -p r/objects r/refs r/hooks; echo 'ref: refs/heads/m' > r/HEAD");
        let beheaded = session.bash("rm r/HEAD");
        session.run("git config -f r/config core.fsmonitor planted");
        assert_has(&world.changes(&format!("undo {}", beheaded.call_id))["changes"]["notes"].to_string(), "set aside");
        assert_eq!(world.sh("cat r/HEAD; git -C r config core.fsmonitor || true"), "ref: refs/heads/m\n");
    });
}
