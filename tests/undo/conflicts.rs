//! A person's edits are never lost to an undo.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_later_edit_stops_the_whole_undo_unless_it_is_forced() {
    as_user(|world| {
        world.sh("echo 0 > a; echo 0 > b");
        world.open(SHELL).run("echo agent | tee a b");
        world.write("b", "mine\n");
        let before = world.picture();
        let refused = world.changes("undo");
        assert_eq!((&refused["done"], &refused["conflicts"]), (&json!(false), &json!(["b"])));
        world.assert_is(&before);
        let plain = world.palier(&["undo"]);
        assert_has(&String::from_utf8_lossy(&plain.stderr), "later changes to b");

        let forced = world.replays("undo --force");
        assert_eq!(world.sh("cat a b"), "0\n0\n");
        world.replays(&format!("undo {forced}"));
        world.assert_is(&before);
    });
}

#[test]
fn an_edit_between_two_calls_is_a_conflict_for_their_session() {
    as_user(|world| {
        world.write("a", "0\n");
        let session = world.open(SHELL);
        session.run("echo 1 >> a");
        world.sh("echo mine >> a");
        session.run("echo 2 >> a");
        assert_eq!(world.changes(&format!("undo {}", session.info.id))["conflicts"], json!(["a"]));
        world.replays("undo");
        assert_eq!(world.read("a"), "0\n1\nmine\n");
    });
}

#[test]
fn with_no_supervisor_a_save_during_a_call_is_listed_and_can_be_had_back() {
    unsupervised(|world| {
        world.write("notes", "old\n");
        let session = world.open(SHELL);
        let call =
            world.start(&session, "bash", json!({ "command": "touch began; until [ -e saved ]; do sleep 0.01; done" }));
        eventually("the command runs", || world.exists("began"));
        world.sh("echo mine > notes~; mv notes~ notes; touch saved");
        assert_eq!(call.finish().changes(), ["created began", "modified notes", "created saved"]);

        assert_has(&String::from_utf8_lossy(&world.palier(&["undo"]).stdout), "modified  notes");
        assert_eq!(world.read("notes"), "old\n");
        let undo = world.changes("diff --list")[0]["id"].as_str().unwrap().to_owned();
        world.replays(&format!("undo {undo} -- notes"));
        assert_eq!(world.sh("ls; cat notes"), "notes\nmine\n");
    });
}

#[test]
fn a_file_in_a_directory_that_the_agent_made_keeps_it() {
    as_user(|world| {
        world.open(SHELL).run("mkdir d; touch d/agents");
        world.write("d/mine", "");
        assert_has(&world.changes("undo")["changes"]["notes"].to_string(), "d (it holds other files");
        assert_eq!(world.sh("find . -type f"), "./d/mine\n");
    });
}

/// An editor saves by rename, as fast as it can, while forced undos go back and forth over its file.
#[test]
fn a_file_in_a_directory_that_must_give_way_is_a_conflict() {
    as_user(|world| {
        world.write("a", "old\n");
        world.open(SHELL).run("rm a; mkdir a");
        world.write("a/mine", "mine\n");
        assert_eq!(world.changes("undo")["conflicts"], json!(["a"]));
        world.replays("undo --force");
        assert_eq!(world.sh("cat a a.set-aside/mine"), "old\nmine\n");
    });
}

#[test]
fn no_save_that_races_with_an_undo_is_lost() {
    as_user(|world| {
        world.write("a", "first\n");
        let session = world.open(SHELL);
        let mut last = session.bash("echo agent > a").call_id;
        let mut overridden = 0;
        for round in 0..40 {
            let (saves, stop) = (std::sync::Mutex::new(String::new()), AtomicBool::new(false));
            let said = std::thread::scope(|scope| {
                scope.spawn(|| {
                    // It stops at the first sign of the undo, so its last save is the one at stake.
                    for save in 0.. {
                        let mut last_save = saves.lock().unwrap();
                        if stop.load(Ordering::Relaxed)
                            || save > 0 && std::fs::read(world.workspace.join("a")).unwrap() != last_save.as_bytes()
                        {
                            return;
                        }
                        *last_save = format!("save {round}.{save}\n");
                        std::fs::rename(world.write("../a~", &*last_save), world.workspace.join("a")).unwrap();
                        std::thread::sleep(std::time::Duration::from_micros(500 * round));
                    }
                });
                let said = world.changes(&format!("undo --force {last}"));
                stop.store(true, Ordering::Relaxed);
                said
            });
            let save = saves.into_inner().unwrap();
            if !world.sh("cat a*").contains(&save) {
                let id = said["changes"]["id"].as_str().unwrap();
                assert_has(world.changes(&format!("diff {id}"))["diff"].as_str().unwrap(), &format!("-{save}"));
                overridden += 1;
            }
            last = session.bash(&format!("echo agent {round} > a")).call_id;
        }
        assert!(overridden > 0, "no undo got between two saves");
        assert_eq!(world.sh("ls -A | grep -v set-aside"), "a\n");
    });
}

#[test]
fn an_undo_leaves_the_objects_that_a_later_commit_or_branch_needs() {
    as_user(|world| {
        world.sh("git init -q; git commit -q --allow-empty -m first");
        let (before, session) = (world.picture(), world.open(SHELL));
        for command in ["echo 1 > f; git add f", "git commit -qm second"] {
            session.run(command);
        }
        world.replays("undo");
        world.replays("undo");
        world.assert_is(&before);

        for (agent, user) in [
            ("echo 1 > f; git add f", "git commit -qm mine"),
            ("echo 2 > g; git add g; git commit -qm g", "git branch keep"),
        ] {
            session.run(agent);
            world.sh(&format!("sleep 0.02; {user}"));
            assert_has(&world.changes("undo --force")["changes"]["notes"].to_string(), "git may have come to need");
            world.sh("git fsck --no-dangling");
        }
    });
}

#[test]
fn an_undo_that_something_blocks_can_be_tried_again() {
    as_user(|world| {
        world.write("d/f", "text\n");
        world.open(SHELL).run("rm d/f");
        world.sh("mv d e; ln -s e d");
        assert_eq!(world.changes("undo")["conflicts"], json!(["d/f"]));
        assert_eq!(world.changes("undo --force")["incomplete"], true);
        world.sh("[ ! -e e/f ]; rm d; mv e d");
        world.replays("undo d/f");
        assert_eq!(world.read("d/f"), "text\n");
    });
}
