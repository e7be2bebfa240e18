//! Repositories whose parts lie outside the workspace, and worktrees that lie next door.

use serde_json::json;

use crate::fixtures::fingerprint;
use crate::harness::*;

const COMMIT: &str = "echo 1 > a; git add .; git commit -qm first";
const READ_ONLY: &str = "workspace = \"read-only\"";

/// Makes a repository at `~/origin` whose history holds `hunter2`.
const ORIGIN: &str = "git init -q ~/origin; (cd ~/origin; echo hunter2 > a; git add .; git commit -qm first)";

#[test]
fn a_git_directory_elsewhere_works_in_this_session_and_the_next() {
    for layout in [
        "git init -q --separate-git-dir ~/store".to_owned(),
        "git init -q; mv .git ~/store; ln -s ../store .git".to_owned(),
        "mkdir ~/disk; ln -s disk ~/via; git init -q; mv .git ~/disk/s; echo \"gitdir: $HOME/via/s\" > .git".to_owned(),
        "git init -q; mv .git .store; ln -s .store .git; echo .store > .gitignore".to_owned(),
        format!("{ORIGIN}; git clone -q --shared ~/origin ."),
        format!("{ORIGIN}; git clone -q --reference ~/origin file://$HOME/origin ."),
        format!("{ORIGIN}; git clone -qs ~/origin ~/middle; git clone -qs --separate-git-dir ~/store ~/middle ."),
    ] {
        on_both_tiers(|world| {
            world.sh(&format!("{layout}; {COMMIT}"));
            for round in 2..4 {
                let session = world.open(SHELL);
                assert!(!session.info.warnings.concat().contains("git"), "{session:?}");
                let change = format!("echo {round} > a; git stash -q; git stash pop -q; git commit -qam {round}");
                let reply = session.bash(&format!("set -e; {change}; git gc -q; git log -p"));
                assert_eq!((reply.stdout(), reply.stderr()), (&*world.sh("git log -p"), ""), "{layout}");
                session.close();
            }
            let reviewer = world.open(&format!("{SHELL}{READ_ONLY}"));
            assert_eq!(reviewer.run("git log -1 --format=%s; git status -s; git fsck --no-dangling"), "3\n");
        });
    }
}

#[test]
fn borrowed_objects_are_read_only_and_the_hooks_elsewhere_stay_the_users() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "{ORIGIN}; echo A=1 > ~/origin/.env; git -C ~/origin add -f .env; git -C ~/origin commit -qm b
                           git clone -qs --separate-git-dir ~/store ~/origin ."
        ));
        let (before, session) = (fingerprint(world, "~/origin"), world.open(SHELL));
        let home = world.home.display();
        // What is committed is no secret, also where the commit is borrowed.
        assert_eq!(session.run("cat .env"), "A=1\n");
        assert_eq!(session.call("read_file", json!({ "path": ".env" })).text("content"), "A=1\n");
        let attempts = [
            (format!("cat {home}/origin/a"), world.read_error()),
            (format!("cat {home}/origin/.git/config"), world.read_error()),
            (format!("rm -r {home}/origin/.git/objects/info"), world.write_error()),
        ];
        for (command, error) in &attempts {
            session.fails(command, error);
        }
        let planted = session.bash(&format!("echo planted > {home}/store/hooks/pre-commit"));
        assert_eq!(planted.held(), [format!("{home}/store/hooks/pre-commit")]);
        assert!(!world.exists("../store/hooks/pre-commit"));
        assert_eq!(fingerprint(world, "~/origin"), before);
        attempts.iter().for_each(|(command, _)| drop(world.sh(command)));
    });
}

/// Fails unless a new session in `dir` is kept from the repository at `~/store`, and is told why.
#[track_caller]
fn assert_kept_out(world: &World, dir: &str, key: &str) {
    let mut request = world.request(SHELL);
    request.workspace = world.home.join(dir).display().to_string();
    let session = world.try_open(request).unwrap();
    let objects = world.home.join("store/objects");
    world.sh(&format!("ls {objects:?}/info"));
    session.fails(&format!("ls {objects:?}/info"), world.read_error());
    assert!(!session.bash("git cat-file --batch-all-objects --batch").stdout().contains("hunter2"));
    assert_has(&session.info.warnings.concat(), &format!("{key} = ["));
}

#[test]
fn a_pointer_that_an_agent_could_have_made_widens_no_later_session() {
    for (pointer, key) in [
        ("echo \"gitdir: $HOME/store\" > .git", "write"),
        ("ln -s ~/store .git", "write"),
        ("git init -q; echo ~/store/objects > .git/objects/info/alternates", "read"),
        ("git init -q; ln -s ~/store way; echo ../../way/objects > .git/objects/info/alternates", "read"),
    ] {
        on_both_tiers(|world| {
            world.sh(&format!("{ORIGIN}; mv ~/origin/.git ~/store; mkdir ~/granted"));
            world.open(&format!("{SHELL}write = [\"~/granted\"]")).close();
            // Made from outside, so that the test does not depend on what else keeps an agent from making it.
            world.sh(&format!("mkdir sub; for dir in sub ~/granted .; do (cd $dir; {pointer}); done"));
            for dir in ["project", "project/sub", "granted"] {
                assert_kept_out(world, dir, key);
            }
            world.sh("mv ~/project ~/moved; mkdir ~/project");
            assert_kept_out(world, "moved", key);

            // No agent has been in the new directory of the old name.
            world.sh(pointer);
            assert_has(&world.open(SHELL).run("git cat-file --batch-all-objects --batch"), "hunter2");
        });
    }
}

#[test]
fn an_agent_cannot_add_to_the_alternates_that_the_user_set_up() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "{ORIGIN}; mv ~/origin/.git ~/store; git init -q ~/library; (cd ~/library; {COMMIT}); git clone -qs ~/library ."
        ));
        let objects = world.home.join("store/objects");
        world.open(SHELL).bash(&format!("echo {objects:?} >> .git/objects/info/alternates"));
        assert_kept_out(world, "project", "read");
        assert_eq!(world.open(SHELL).run("git show HEAD:a"), "1\n");
        let granted = world.open(&format!("{SHELL}read = [{objects:?}]"));
        assert_has(&granted.run("git cat-file --batch-all-objects --batch"), "hunter2");
        assert!(!granted.info.warnings.concat().contains("git"), "{granted:?}");
    });
}

#[test]
fn the_grant_that_the_warning_names_makes_git_work() {
    on_both_tiers(|world| {
        world.open(SHELL).close();
        world.sh(&format!("git init -q --separate-git-dir ~/store; {COMMIT}"));
        let grant = format!("write = [{:?}]", world.home.join("store"));
        assert_has(&world.open(SHELL).info.warnings.concat(), &grant);
        world.open(&format!("{SHELL}{grant}")).run("echo 2 > a; git commit -qam second");
        assert_eq!(world.sh("git log --format=%s"), "second\nfirst\n");
    });
}

#[test]
fn a_downloaded_tree_cannot_claim_another_checkouts_git_directory() {
    for pointer in ["echo 'gitdir: ../origin/.git' > .git", "ln -s ../origin/.git .git", "ln -s ../bare .git"] {
        as_user(|world| {
            world.sh(&format!("{ORIGIN}; git clone -q --bare ~/origin ~/bare; {pointer}"));
            world.open(SHELL).fails("git show", "not a git repository");
        });
    }
}

#[test]
fn pruning_ends_as_it_does_outside_and_shows_no_other_worktree() {
    on_both_tiers(|world| {
        let far = tempfile::tempdir_in("/tmp").unwrap();
        let far = far.path().join("far");
        world.sh(&format!("git init -q; {COMMIT}; git worktree add -q ../old; git worktree add -q {far:?}"));
        let session = world.open(SHELL);
        session.run("true");
        world.sh("git worktree add -q ../later; git worktree add -q ../gone; echo hunter2 > ../later/a");
        let listing = world.sh("git worktree list");
        let prune = "git worktree prune && git -c gc.worktreePruneExpire=now gc -q && git worktree list";
        assert_eq!(session.run(prune), listing);
        assert_eq!(session.bash("cat ../later/a ../later/.git; git -C ../later diff").stdout(), "");
        session.bash("git worktree remove -f ../later");
        if world.setup.namespaces {
            let previewed = session.call("bash", json!({ "command": prune, "preview": true }));
            assert_eq!(previewed.stdout(), listing);
        }

        world.sh("rm -r ../gone");
        assert_eq!(session.run("git worktree list"), world.sh("git worktree list"));
        let stale = world.sh("git worktree prune -n 2>&1");
        assert_eq!(session.run("git worktree prune -v 2>&1"), stale);
        assert_eq!(world.sh("ls .git/worktrees; git -C ../later status -s"), "far\nlater\nold\n M a\n");
    });
}

#[test]
fn a_running_job_learns_of_a_worktree_that_the_user_adds() {
    on_both_tiers(|world| {
        world.sh(&format!("git init -q; {COMMIT}"));
        let session = world.open(SHELL);
        let command = "until [ -e ../next/.git -a -e added ]; do sleep 0.02; done; git worktree prune; touch pruned";
        session.call("bash", json!({ "command": command, "background": true }));
        world.sh("git worktree add -q ../next; touch added");
        eventually("the job has pruned", || world.exists("pruned"));
        assert_eq!(world.sh("git -C ../next status -sb"), "## next\n");
    });
}

#[test]
#[ignore = "make e2e"]
fn lfs_works_in_a_read_only_shell_and_in_one_that_commits() {
    for scope in ["--skip-repo", "--local"] {
        on_both_tiers(|world| {
            world.sh(&format!(
                "git init -q; git lfs install {scope}; git lfs track '*.bin'; seq 40000 | tee a.bin > 'b c.bin'
                 touch empty.bin; git add .; git commit -qm first; seq 50000 > a.bin; touch -d tomorrow *.bin"
            ));
            let before = fingerprint(world, ".");
            let look = "set -e; git status -s; git diff; git lfs ls-files; git lfs status; git log -p
                git cat-file --filters HEAD:a.bin | cksum";
            let reply = world.open(&format!("{SHELL}{READ_ONLY}")).bash(look);
            assert_eq!(fingerprint(world, "."), before);
            assert_eq!((reply.stdout(), reply.stderr()), (&*world.sh(look), ""));

            world.open(SHELL).run("git commit -qam second && rm a.bin && git checkout -q a.bin");
            assert_eq!(world.sh("git lfs fsck >&2; git status -s; wc -l < a.bin"), "50000\n");
        });
    }
}
