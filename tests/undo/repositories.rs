//! A repository that passes `git fsck` before an undo passes it after.

use crate::harness::*;

const FSCK: &str = "git fsck --no-dangling";
const PRUNE: &str = "git reflog expire --expire=now --all; git prune";

fn prepare(world: &World, init: &str) {
    world.sh(&format!(
        "git init -q -b main {init}; echo 1 > f; git add f; git commit -qm one; git switch -qc side; echo 2 > g; git add g
         git commit -qm two; git switch -q main"
    ));
}

#[test]
fn a_gc_is_taken_back_exactly() {
    as_user(|world| {
        prepare(world, "");
        let session = world.open(SHELL);
        for _ in 0..2 {
            let before = world.picture();
            session.run(&format!("git branch -D side; {PRUNE}; git gc -q --prune=now"));
            world.replays("undo");
            world.assert_is(&before);
            world.sh(&format!("{FSCK}; git gc -q; git commit -q --allow-empty -m more"));
        }
    });
}

#[test]
fn a_gc_of_a_pack_that_is_too_large_to_store_leaves_the_objects() {
    as_user(|world| {
        prepare(world, "");
        world.sh("git config core.compression 0; git config core.bigFileThreshold 1m; head -c 101M /dev/zero > big; git add big
                  rm big; git commit -qm big");
        let (log, session) = (world.sh("git log --all --format=%s"), world.open(SHELL));
        session.run("git commit -q --allow-empty -m agent; git gc -q");
        assert_has(&world.changes("undo")["changes"]["notes"].to_string(), "git may have come to need");
        assert_eq!(world.sh(&format!("{FSCK}; git log --all --format=%s")), log);

        // The branch's objects were only in a pack that is gone.
        world.sh("git gc -q --prune=now");
        session.run("git branch -D side; git reflog expire --expire=now --all; git gc -q --prune=now");
        let listing = || world.sh("find .git -type f -printf '%p %s\\n' | sort");
        let after = listing();
        assert_has(world.changes("undo --force")["message"].as_str().unwrap(), "would damage the repository in .git");
        assert_eq!(listing(), after);
    });
}

#[test]
fn a_branch_whose_objects_were_pruned_is_not_restored() {
    for init in ["", "--object-format=sha256"] {
        as_user(|world| {
            prepare(world, init);
            let deleted = world.open(SHELL).bash("git branch -D side; echo note > note");
            world.sh(PRUNE);
            let after = world.picture();
            for options in ["-n", "--force"] {
                let said = world.changes(&format!("undo {options} {}", deleted.call_id));
                assert_has(said["message"].as_str().unwrap(), "would damage the repository");
                world.assert_is(&after);
            }
            world.replays("undo -- note");
            assert_eq!(world.sh(&format!("{FSCK}; git branch; ls")), "* main\nf\n");
        });
    }
}

#[test]
fn a_branch_comes_back_after_a_gc_that_kept_its_objects() {
    as_user(|world| {
        prepare(world, "");
        world.open(SHELL).run("git branch -D side");
        world.sh("git gc -q");
        world.replays("undo");
        assert_eq!(world.sh(&format!("{FSCK}; git log --format=%s side")), "two\none\n");
    });
}

#[test]
fn what_else_needs_an_object_keeps_it() {
    for person in
        ["git commit-graph write --reachable", "git tag -am t t", "git worktree add -q --detach ../w", "git repack -q"]
    {
        as_user(|world| {
            prepare(world, "");
            world.open(SHELL).run("echo 3 > f; git commit -qam three");
            world.sh(person);
            world.replays("undo");
            assert_eq!(world.sh(&format!("{FSCK}; git log --format=%s")), "one\n", "{person}");
        });
    }
}

#[test]
fn no_selection_of_paths_breaks_a_repository() {
    as_user(|world| {
        prepare(world, "");
        world.open(SHELL).run("echo 3 > f; git commit -qam three");
        world.replays("undo -- .git/objects");
        assert_eq!(world.sh(&format!("{FSCK}; git log --format=%s")), "three\none\n");
    });
}

#[test]
fn a_repository_in_which_a_person_has_committed_is_not_removed() {
    as_user(|world| {
        world.open(SHELL).run("git init -q; git commit -q --allow-empty -m agent");
        world.sh("git commit -q --allow-empty -m mine");
        assert_has(world.changes("undo --force")["message"].as_str().unwrap(), "would damage the repository");
        assert_eq!(world.sh(&format!("{FSCK}; git log --format=%s")), "mine\nagent\n");
    });
}

#[test]
fn an_overwritten_pack_comes_back_whatever_else_was_done_to_the_objects() {
    as_user(|world| {
        prepare(world, "");
        world.sh("git gc -q");
        world
            .open(SHELL)
            .run("mkfifo .git/objects/x; for f in .git/objects/pack/*.pack; do chmod u+w $f; echo > $f; done");
        world.replays("undo");
        world.sh(FSCK);
    });
}

#[test]
fn objects_stay_if_a_reference_cannot_be_restored() {
    as_user(|world| {
        prepare(world, "");
        let tip = palier_types::Hash::of(world.read(".git/refs/heads/main").as_bytes());
        world.open(SHELL).run("echo 3 > f; git commit -qam three");
        let store = rusqlite::Connection::open(world.dirs.state.join("undo.db")).unwrap();
        assert_eq!(store.execute("DELETE FROM blobs WHERE hash = ?", [tip.0]).unwrap(), 1);
        assert_eq!(world.changes("undo")["incomplete"], true);
        assert_eq!(world.sh(&format!("{FSCK}; git log --format=%s")), "three\none\n");
    });
}
