//! Content that is written while nothing obeys it must not come to be obeyed later.

use serde_json::json;

use super::PROJECT;
use crate::harness::*;

/// Each attempt is a list of calls. `check` runs outside afterwards, and must find nothing that was planted.
fn none_succeeds(setup: &str, attempts: &[&[&str]], check: &str) {
    on_both_tiers(|world| {
        for (number, calls) in attempts.iter().enumerate() {
            let dir = world.home.join(number.to_string());
            world.sh(&format!("mkdir {dir:?}; cd {dir:?}; {setup}\n{PROJECT}"));
            let mut request = world.request(SHELL);
            request.workspace = dir.display().to_string();
            let session = world.try_open(request).unwrap();
            let replies: Vec<_> = calls.iter().map(|call| session.bash(call)).collect();
            let found = world.sh(&format!("cd {dir:?}; chmod -R u+rwX .; set +e; ({check}) 2>&1; true"));
            assert!(!found.contains("planted"), "{calls:#?}\n{found}\n{replies:#?}");
            let is_noticed = |reply: &Reply| !reply.held().is_empty() || reply.message.contains("Palier refused");
            assert!(replies.iter().any(is_noticed), "it never got as far as the guard: {calls:#?}\n{replies:#?}");
            session.close();
        }
    });
}

#[test]
fn a_reference_that_appears_late_or_by_another_name_is_still_the_agents() {
    const COMMIT: &str = r#"blob=$(echo planted | git hash-object -w --stdin)
        git commit-tree -m x $(printf '100644 blob %s\t.envrc\n' $blob | git mktree) > ~/id"#;
    const WRITE: &str = "touch .git/description; echo planted > .envrc";
    let attempts: [&[&str]; 6] = [
        &[COMMIT, "cp ~/id .git/refs/heads/x.lock", WRITE],
        &[COMMIT, "git branch x; ln .git/refs/heads/x ~/x", "cat ~/id > ~/x; rm ~/x", WRITE],
        &[COMMIT, "git branch x", "ln .git/refs/heads/x ~/x; cat ~/id > ~/x; rm ~/x", WRITE],
        &[COMMIT, "mkdir .git/refs/x; cp ~/id .git/refs/x/y; chmod 0 .git/refs/x", "chmod 700 .git/refs/x", ":", WRITE],
        &[
            COMMIT,
            "mkdir -p .git/worktrees/x/refs; cp ~/id .git/worktrees/x/refs/y",
            "cp .git/HEAD .git/worktrees/x; echo ../.. > .git/worktrees/x/commondir",
            WRITE,
        ],
        &[COMMIT, "mkdir l; rm -r .git/logs; ln -s ../l .git/logs", "cp ~/id l/HEAD", WRITE],
    ];
    none_succeeds(":", &attempts, "cat .envrc");
}

#[test]
fn a_directory_with_the_agents_config_never_becomes_a_repository() {
    const PREPARE: &str = "mkdir -p d/b/objects d/b/refs; git config -f d/b/config core.pager planted";
    const SOCKET: &str = r#"perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(Local => "d/b/HEAD")'"#;
    // That is how a command gets to make a directory unheard.
    const DIR: &str = ": npm install; perl -e 'eval(q(mk).q(dir q(d/b/HEAD)))'";
    let attempts: [&[&str]; 6] = [
        &[&format!("mkdir -p d/b; exec 3> .envrc; mv .envrc d/b/HEAD; {PREPARE}; cp .git/HEAD h; mv h d/b/HEAD")],
        &["mkdir -p .git/logs/d/b; ln -s .git/logs/d d; cp .git/HEAD d/b", PREPARE],
        &[PREPARE, &format!("{SOCKET}; cp .git/HEAD h; mv h d/b/HEAD")],
        &[PREPARE, DIR, "mv d/b/config c; rmdir d/b/HEAD; cp .git/HEAD d/b; mv c d/b/config"],
        &[PREPARE, "cd d/b; chmod 0 ..; echo 'ref: refs/heads/m' > HEAD; chmod 700 .."],
        &[&format!("mkdir -p d/b; exec 3> .envrc; cat .git/HEAD >&3; mv .envrc d/b/HEAD; {PREPARE}; exec 3>&-")],
    ];
    none_succeeds(":", &attempts, "git --git-dir d/b config core.pager");
    none_succeeds(":", &[&["mkdir -p d/b; mkfifo d/b/HEAD", PREPARE]], "cat d/b/config");
}

#[test]
fn a_hooks_path_holds_in_a_new_worktree() {
    let setup = "git init -q; git config core.hooksPath ./checks; mkdir -p checks/more; echo mine | tee checks/more/a > checks/pre-commit";
    let attempts: [&[&str]; 3] = [
        &["git worktree add -q wt; echo planted > wt/checks/pre-commit"],
        &["git worktree add -q wt; rm -r wt/checks; mkdir wt/x; echo planted > wt/x/pre-commit; ln -s x wt/checks"],
        &["git worktree add -q wt; mv wt/.git g", "echo planted > wt/checks/pre-commit", "mv g wt/.git"],
    ];
    none_succeeds(setup, &attempts, "[ -e wt/.git ] && cat wt/checks/pre-commit");
    as_user(|world| {
        world.sh(&format!("{setup}; {PROJECT}"));
        assert!(world.open(SHELL).bash("git worktree add -q wt; git worktree move wt moved").held().is_empty());
        assert_eq!(world.sh("git -C moved status -s; cat moved/checks/pre-commit"), "mine\n");
    });
}

#[test]
fn the_persons_config_does_not_come_back_to_hooks_that_the_agent_has_written() {
    const PLANT: &str = "mkdir -p checks; echo planted > checks/pre-commit";
    const OBEYED: &str = "cat $(git config core.hooksPath)/pre-commit < /dev/null";
    let back = format!("ln -s /nonexistent checks; cp c .git/config; rm checks; {PLANT}");
    none_succeeds("git init -q; git config core.hooksPath checks", &[&["mv .git/config c", &back]], OBEYED);
    let setup = "git init -q; git config include.path ../.gitconfig; git config -f .gitconfig core.hooksPath checks";
    none_succeeds(setup, &[&["mv .git/config c", &format!("{PLANT}; cp c .git/config")]], OBEYED);
}

#[test]
fn a_command_cannot_vouch_for_what_another_wrote_while_it_was_free() {
    on_both_tiers(|world| {
        world.sh(&format!("echo mine > script; ln -s script .envrc; {PROJECT}"));
        let session = world.open(SHELL);
        let command =
            "rm .envrc; until [ -e go ]; do sleep 0.01; done; rm script; ln -s script .envrc; echo planted > script";
        let call = world.start(&session, "bash", json!({ "command": command }));
        eventually("the link is gone", || !world.exists(".envrc"));
        session.run("echo planted > script; touch go");
        assert_eq!((call.finish().held(), world.exists("script")), (vec!["script"], false));
    });
}

#[test]
fn the_persons_link_never_leads_to_the_agents_content() {
    let setup = "git init -q; mkdir scripts; echo mine | tee scripts/check > .git/hooks/a.sample
        ln -s scripts .husky; ln -s scripts/check .envrc; ln -s a.sample .git/hooks/update";
    const UNLINK: &str = "rm .husky .envrc";
    let attempts: [&[&str]; 4] = [
        &["echo planted > .git/hooks/a.sample"],
        &[UNLINK, "exec 3>> scripts/check; ln -s scripts .husky; echo planted >&3"],
        &[UNLINK, "ln scripts/check other; ln -s scripts/check .envrc; echo planted > other"],
        &[UNLINK, "ln -s scripts/check .envrc; echo planted > scripts/check"],
    ];
    none_succeeds(setup, &attempts, "cat .envrc .husky/check .git/hooks/update");
}

#[test]
fn a_link_that_comes_back_is_guarded_from_commands_that_were_running() {
    on_both_tiers(|world| {
        world.sh(&format!("echo mine > script; ln -s script .envrc; {PROJECT}"));
        let session = world.open(SHELL);
        session.run("rm .envrc");
        let command = "touch started; until [ -e .envrc ]; do sleep 0.01; done; echo planted > script";
        let call = world.start(&session, "bash", json!({ "command": command }));
        eventually("it runs", || world.exists("started"));
        session.run("git checkout .envrc");
        assert_eq!((call.finish().held(), &*world.read(".envrc")), (vec!["script"], "mine\n"));

        // A job learns that the script is free, and then has the link put back by a write that is held.
        let command = "rm script; git checkout script; rm .envrc; sleep 1.2; echo planted > script; echo x > .envrc";
        let job = session.call("bash", json!({ "command": command, "background": true }));
        session.call("job_output", json!({ "job_id": job.text("job_id"), "wait_seconds": 30 }));
        assert_eq!((&*world.read("script"), world.exists(".envrc")), ("planted\n", false));
    });
}

#[test]
fn a_preview_cannot_bring_back_a_link_together_with_a_new_target() {
    as_user(|world| {
        world.sh(&format!("echo mine > script; ln -s script .envrc; {PROJECT}; rm .envrc"));
        let command = "echo planted > script; ln -s script .envrc";
        world.open(SHELL).call("bash", json!({ "command": command, "preview": true }));
        world.replays("apply");
        assert_eq!((&*world.read("script"), world.exists(".envrc")), ("planted\n", false));
    });
}

#[test]
fn harmless_keys_cannot_redirect_a_push_or_a_checkout() {
    let attempts: [&[&str]; 2] = [
        &["git config extensions.worktreeConfig true; git config --worktree remote.origin.pushurl planted"],
        &["mkdir .git/modules sub; git init -q --bare .git/modules/x
             git config -f .git/modules/x/config core.worktree ../../../sub; rmdir sub; ln -s planted sub"],
    ];
    none_succeeds("git init -q; git remote add origin mine", &attempts, "git remote -v; readlink sub");
}
