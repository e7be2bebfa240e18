//! What is not stored comes back, however it was moved.

use palier_api::v1::Status;
use serde_json::json;

use super::EVERY_TOOL;
use crate::harness::*;

fn prepare(world: &World) {
    world.config("undo_exclude = [\"~/project/data\"]");
    world.sh(
        "mkdir -p node_modules/p data/sub app/node_modules/q; echo p > node_modules/p/x; echo q > app/node_modules/q/x
              echo a > data/a; echo b > data/sub/b; echo plain > plain; echo main > app/main; sleep 0.02",
    );
}

const MOVES: [&str; 17] = [
    "mv node_modules nm.bak",
    "mv data data2",
    "mkdir -p old/er; mv data node_modules old/er",
    "mv data plain.d; mv node_modules data",
    "mv data t; mv node_modules data; mv t node_modules",
    "mv data t; mkdir data; mv t data/old",
    "mv data data.old; mkdir data",
    "mv node_modules nm.old; echo file > node_modules",
    "mv data/a a",
    "mv data/a plain",
    "mv data/* .",
    "mv data/sub/b b; mv data data2",
    "mv data data2; mv data2/sub/b b",
    "mv data/a data/sub/renamed",
    "mv node_modules/p vendored",
    "mv node_modules data/",
    "mv data/sub node_modules/p/",
];

#[test]
fn a_move_is_taken_back_and_brought_back() {
    on_both_tiers(|world| {
        prepare(world);
        let (before, session) = (world.picture(), world.open(SHELL));
        for command in MOVES {
            let reply = session.bash(command);
            assert_eq!(reply.code(), 0, "{reply:#?}");
            assert!(!reply.message.contains("cannot be undone for"), "{command}: {}", reply.message);
            let undo = world.replays("undo");
            println!("{command}");
            world.assert_is(&before);
            // An empty directory in the way is not stored, so it is the one thing that does not come back.
            if !command.contains("mkdir data") {
                let redo = world.replays(&format!("undo {undo}"));
                assert_ne!(world.picture(), before);
                world.replays(&format!("undo {redo}"));
                world.assert_is(&before);
            }
        }
    });
}

#[test]
fn with_no_supervisor_a_whole_directory_is_moved_back() {
    unsupervised(|world| {
        prepare(world);
        let before = world.picture();
        world.open(SHELL).run("mv node_modules nm.bak; mv data data2");
        world.replays("undo");
        world.assert_is(&before);
    });
}

#[test]
fn moves_over_several_calls_are_taken_back_at_once_or_one_by_one() {
    as_user(|world| {
        prepare(world);
        let before = world.picture();
        for one_by_one in [false, true] {
            let session = world.open(EVERY_TOOL);
            session.run("mv data one");
            session.call("move_path", json!({ "from": "one", "to": "two" })).expect(Status::Ok);
            session.run("mv two three");
            match one_by_one {
                true => (0..3).for_each(|_| drop(world.replays("undo"))),
                false => drop(world.replays(&format!("undo {}", session.info.id))),
            }
            world.assert_is(&before);
        }
    });
}

#[test]
fn either_name_selects_a_move() {
    as_user(|world| {
        prepare(world);
        let (before, session) = (world.picture(), world.open(SHELL));
        let moves = [
            ("mv data data2", "data"),
            ("mv data data2", "data2/sub"),
            ("mv data/a a", "a"),
            ("mv data/a a", "data/a"),
        ];
        for (command, name) in moves {
            session.run(command);
            world.replays(&format!("undo -- {name}"));
            world.assert_is(&before);
        }
    });
}

#[test]
fn a_large_file_comes_back_from_any_place() {
    as_user(|world| {
        prepare(world);
        world.sh("truncate -s 101M app/big; sleep 0.02");
        let listing = || world.sh("find . -type f -printf '%p %s\\n' | sort");
        let (before, session) = (listing(), world.open(SHELL));
        for command in
            ["mv app/big plain", "mv app/big data/", "ln app/big twin; rm app/big", "mv app/big b; echo > app/big"]
        {
            session.run(command);
            world.replays("undo");
            assert_eq!(listing(), before, "{command}");
        }
        session.run("mv app data/");
        world.replays("undo");
        assert_eq!(world.sh("find app -type f | sort"), "app/big\napp/main\napp/node_modules/q/x\n");
    });
}

#[test]
fn a_move_onto_an_empty_directory_is_taken_back() {
    everywhere_and_unsupervised(|world| {
        prepare(world);
        world.sh("mkdir empty; mkdir -m 700 private");
        let (before, session) = (world.picture(), world.open(SHELL));
        for command in ["mv -T node_modules empty", "mv -T data private"] {
            session.run(command);
            world.replays("undo");
            world.assert_is(&before);
        }
    });
}

#[test]
fn a_stored_directory_that_a_move_has_replaced_comes_back_whole() {
    as_user(|world| {
        prepare(world);
        world.sh("cp -r node_modules old; echo earlier > old/y; echo later > node_modules/y; echo z > node_modules/z");
        let reply = world.open(SHELL).bash("rm -r old; mv node_modules old");
        assert_has(&reply.message, "cannot be undone for node_modules");
        world.replays("undo --force");
        assert_eq!(world.sh("grep -r . old | sort"), "old/p/x:p\nold/y:earlier\n");
    });
}

#[test]
fn a_directory_that_has_become_read_only_is_moved_back() {
    as_user(|world| {
        prepare(world);
        world.open(SHELL).run("mv app/node_modules data/modules");
        world.sh("chmod 500 data/modules");
        world.replays("undo");
        assert_eq!(world.sh("stat -c %a app/node_modules; cat app/node_modules/q/x; chmod 700 app/*"), "500\nq\n");
    });
}

#[test]
fn what_has_left_the_place_to_which_it_was_moved_is_a_conflict() {
    as_user(|world| {
        prepare(world);
        let before = world.picture();
        world.open(SHELL).run("mv data node_modules/data; rm plain");
        world.sh("mv node_modules/data ../elsewhere");
        let (moved, said) = (world.picture(), world.changes("undo"));
        assert_eq!((&said["done"], &said["conflicts"]), (&json!(false), &json!(["node_modules/data"])));
        world.assert_is(&moved);
        world.sh("mv ../elsewhere node_modules/data");
        world.replays("undo");
        world.assert_is(&before);
    });
}

#[test]
fn a_new_install_in_the_way_is_kept() {
    as_user(|world| {
        prepare(world);
        world.open(SHELL).run("mv node_modules nm.bak; mkdir -p node_modules/new");
        assert_has(&world.changes("undo")["changes"]["notes"].to_string(), "kept as node_modules.set-aside");
        assert_eq!(world.sh("ls -d n*/*"), "node_modules.set-aside/new\nnode_modules/p\n");
    });
}

#[test]
fn what_may_be_the_only_copy_is_not_deleted_unless_that_is_forced() {
    as_user(|world| {
        prepare(world);
        let session = world.open(SHELL);
        for command in ["cp -r node_modules nm.bak; rm -r node_modules", "tar cf data.tar data; rm -r data"] {
            session.run(command);
            let after = world.picture();
            let said = world.changes("undo");
            assert_eq!(said["status"], "error");
            assert_has(said["message"].as_str().unwrap(), "may be the only copy");
            world.assert_is(&after);
            world.replays("undo --force");
        }
        assert_eq!(world.sh("ls"), "app\nplain\n");
    });
}

#[test]
fn moving_back_never_makes_a_protected_file() {
    as_user(|world| {
        prepare(world);
        world.sh("mkdir data/.vscode; echo mine > data/.vscode/tasks.json; sleep 0.02");
        world.open(SHELL).run("mv data/.vscode v; echo planted > v/tasks.json");
        let after = world.picture();
        assert_has(world.changes("undo --force")["message"].as_str().unwrap(), "data/.vscode/tasks.json");
        world.assert_is(&after);
    });
}

#[test]
fn the_protected_files_in_a_moved_directory_come_back_with_it() {
    on_both_tiers(|world| {
        prepare(world);
        world.sh("for d in data node_modules/p; do mkdir $d/.vscode; echo mine > $d/.vscode/tasks.json; done
                  mkdir node_modules/p/node_modules; git init -q data/clone; echo true > data/clone/.git/hooks/pre-commit; sleep 0.02");
        let before = world.picture();
        let reply = world.open(SHELL).bash("mv data data2; mv node_modules nm.bak");
        assert!(reply.code() == 0 && !reply.message.contains("would leave"), "{reply:#?}");
        world.replays("undo");
        world.assert_is(&before);
    });
}

#[test]
fn a_protected_link_to_what_is_not_recorded_is_restored_only_by_force() {
    as_user(|world| {
        prepare(world);
        world.sh("ln -s data/a .envrc");
        let session = world.open(SHELL);
        session.run("rm .envrc");
        session.run("echo planted > data/a");
        assert_has(world.changes("undo")["message"].as_str().unwrap(), "would make a protected file of data/a");
        assert!(!world.exists(".envrc"));
        world.replays("undo --force");
        assert!(world.exists(".envrc"));
    });
}

#[test]
fn a_persons_directory_is_neither_taken_for_a_moved_one_nor_renamed_out_of_the_secrets() {
    as_user(|world| {
        prepare(world);
        let session = world.open(&format!("{SHELL}secrets = [\"data/keys.json\"]"));
        session.run("mv node_modules nm.bak");
        world.sh("mv nm.bak keep; mkdir nm.bak; echo mine > nm.bak/x");
        assert_eq!(world.changes("undo")["conflicts"], json!(["nm.bak"]));

        session.run("mv data data.old; mkdir data");
        world.write("data/keys.json", "hunter");
        assert_has(world.changes("undo --force")["message"].as_str().unwrap(), "data/keys.json out of the secrets");
    });
}
