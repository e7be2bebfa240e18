//! Real git in the sandbox, with no setting changed.

use crate::harness::*;

const REPOSITORY: &str = "git init -q; mkdir -p src; echo 1 | tee a > src/b; git add .; git commit -qm first";

fn open_in<'a>(world: &'a World, dir: &str) -> Session<'a> {
    let mut request = world.request(SHELL);
    request.workspace = world.home.join(dir).display().to_string();
    world.try_open(request).unwrap()
}

#[test]
fn everyday_commands_work_quietly_under_the_users_name() {
    everywhere(|world| {
        world.sh(REPOSITORY);
        let session = world.open(SHELL);
        let reply = session.bash(
            "set -e; git switch -qc topic; echo 2 > a; git stash -q; git stash pop -q; git mv src lib; git add -A
             git commit -qm second; git switch -q main; git merge -q --no-ff topic; git tag v1; git gc -q
             git branch -qd topic 2>/dev/null; git log --oneline | wc -l",
        );
        assert_eq!((reply.code(), reply.stdout(), reply.stderr()), (0, "3\n", ""), "{reply:#?}");
        assert_eq!(
            world.sh("git fsck --no-dangling; git status -s; git log -1 --format='%an %ae'"),
            "Test User test@example.com\n"
        );
    });
}

#[test]
fn a_new_repository_can_be_made_and_used_later() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        session.run(REPOSITORY);
        session.run("echo 2 > a; git commit -qam second; git clone -q . copy");
        assert_eq!(session.run("git -C copy log --format=%s; git -C copy pull -q"), "second\nfirst\n");
    });
}

#[test]
fn conditional_identity_and_global_ignores_apply_and_credentials_stay_out() {
    on_both_tiers(|world| {
        world.sh(
            "git config --global includeIf.gitdir:~/project/.path '~/work'; git config -f ~/work user.email w@example.com
             git config --global http.extraHeader 'Authorization: hunter2'; git config --global commit.gpgSign true
             mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore; git init -q; touch a a.swp",
        );
        let session = world.open(SHELL);
        assert_eq!(
            session.run("git add -A; git commit -qm x; git log --format=%ae; git ls-files"),
            "w@example.com\na\n"
        );
        let reply = session.bash(&format!("git config --list; cat ~/.gitconfig {:?}/.gitconfig", world.home));
        assert!(reply.code() == 1 && !reply.stdout().contains("hunter2"), "{reply:#?}");
    });
}

#[test]
fn a_linked_worktree_commits_and_leaves_the_main_checkout_alone() {
    on_both_tiers(|world| {
        world.sh(&format!("{REPOSITORY}; git worktree add -q ../linked; git pack-refs --all"));
        let session = open_in(world, "linked");
        session.run("set -e; echo 2 > a; git stash -q; git stash pop -q; git commit -qam second; git branch other");
        assert_eq!(world.sh("git log --format=%s other"), "second\nfirst\n");
        session.fails("echo 2 > ../project/a", world.write_error());
        assert_eq!(world.read("a"), "1\n");
    });
}

#[test]
fn status_in_a_subdirectory_says_what_it_says_outside() {
    on_both_tiers(|world| {
        world.sh(&format!("{REPOSITORY}; echo 2 | tee a > src/b; touch new src/new; echo A=1 | tee .env > src/.env"));
        let session = open_in(world, "project/src");
        assert_eq!(session.run("git status"), world.sh("cd src; git status"));
        session.run("git add -A . && git commit -qm second -- b new");
        assert_eq!(world.sh("git show --format= --name-only"), "src/b\nsrc/new\n");
    });
}

#[test]
fn a_mask_is_never_recorded() {
    everywhere(|world| {
        world.sh(&format!("echo A=old > .env.prod; {REPOSITORY}; echo A=hunter2 | tee .env src/.env > .env.prod"));
        let session = world.open(SHELL);
        assert_eq!(session.run("git status"), world.sh("git status"));
        assert!(!session.run("git diff; cat .env.prod").contains("hunter2"));
        session.run("set -e; echo 2 > a; git commit -qam second; touch c; git add -A; git commit -qm third");
        session.fails("git add -f .env", "hidden from this agent");
        assert_eq!(world.sh("git ls-files; git show HEAD:.env.prod"), ".env.prod\na\nc\nsrc/b\nA=old\n");
        assert_eq!(world.read(".env.prod"), "A=hunter2\n");
    });
}

#[test]
fn stash_and_clean_pass_over_a_secret_that_appeared_later() {
    everywhere(|world| {
        world.sh(REPOSITORY);
        let session = world.open(SHELL);
        session.run("git status");
        world.write(".env", "A=hunter2\n");
        let script = "set -e; touch c; git stash -qu; test ! -e c; git stash pop >&2; git clean -fd; git status -s";
        assert_eq!(session.run(script), "Removing c\n?? .env\n");
        assert_eq!(world.read(".env"), "A=hunter2\n");
    });
}

#[test]
fn with_no_supervisor_writing_the_config_fails_with_a_hint() {
    with_mounts_alone(|world| {
        world.sh(REPOSITORY);
        let before = world.read(".git/config");
        let session = world.open(SHELL);
        assert_has(&session.fails("git remote add origin ../other", "config file").message, "git -c key=value");
        assert_eq!(world.read(".git/config"), before);
    });
}

#[test]
fn a_commit_without_a_message_fails_at_once() {
    on_both_tiers(|world| {
        world.sh(&format!("{REPOSITORY}; echo 2 > a"));
        world.open(SHELL).fails("git commit -a", "git commit -m");
    });
}

#[test]
fn upstreams_remotes_and_submodules_are_saved() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "{REPOSITORY}; git branch topic; git clone -q --bare . remote.git; git branch -D topic
             git clone -q . library; echo 'remote.git\nlibrary' > .git/info/exclude"
        ));
        let reply = world.open(SHELL).bash(
            "set -e; git remote add origin remote.git; git fetch -q origin; git push -qu origin main; git switch -q topic
             git branch -m renamed; git -c protocol.file.allow=always submodule -q add $PWD/library lib
             git commit -qm library; git mv lib moved; git commit -qm moved",
        );
        assert_eq!((reply.code(), reply.stderr(), reply.held()), (0, "", vec![]), "{reply:#?}");
        assert_eq!(
            world.sh("git rev-parse --abbrev-ref main@{u} renamed@{u}; git config submodule.lib.active; git -C moved log --format=%s"),
            "origin/main\norigin/topic\ntrue\nfirst\n"
        );
    });
}

#[test]
fn a_worktree_and_a_clone_can_be_used_and_removed_in_later_calls() {
    on_both_tiers(|world| {
        world.sh(&format!("mkdir .vscode; echo {{}} > .vscode/settings.json; {REPOSITORY}"));
        let (before, session) = (world.sh("ls -A . .git"), world.open(SHELL));
        assert!(session.bash("git worktree add -q wt").held().is_empty());
        session.run("git clone -q . clone");
        assert_eq!(
            session.run("echo 2 > wt/a; git -C wt commit -qam second; git -C wt show --format= --name-status"),
            "M\ta\n"
        );
        assert_eq!(world.sh("git -C wt status -s"), "");
        session.run("git worktree remove wt; rm -rf clone");
        assert_eq!(world.sh("ls -A . .git"), before);
    });
}
