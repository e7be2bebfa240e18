//! What counts as content that the person already had, and what only looks like it.

use serde_json::json;

use super::PROJECT;
use crate::harness::*;

const FILE: &str = ".pre-commit-config.yaml";

#[test]
fn what_the_person_committed_fetched_or_had_in_the_working_copy_comes_back() {
    on_both_tiers(|world| {
        world.sh(&format!("{PROJECT}; git clone -q . ../upstream; git remote add origin ../upstream"));
        let session = world.open(SHELL);
        // All of it happens after the session has opened, and while a job runs.
        session.call("bash", json!({"command": "sleep 600", "background": true}));
        world.sh(&format!(
            "for text in second third; do echo $text > {FILE}; git commit -qam $text; done; echo unsaved > {FILE}
             cd ../upstream; echo fetched > {FILE}; git commit -qam fetched; cd ../project; git fetch -q"
        ));
        for (command, live) in [
            ("git stash -q", "third\n"),
            ("git switch -qd main~", "second\n"),
            ("git switch -qd origin/main", "fetched\n"),
            ("git switch -q main; git stash pop -q", "unsaved\n"),
        ] {
            let reply = session.bash(command);
            assert_eq!((reply.code(), reply.held(), &*world.read(FILE)), (0, vec![], live), "{reply:#?}");
        }
    });
}

#[test]
fn line_endings_that_git_converts_are_still_the_persons() {
    as_user(|world| {
        world.sh(&format!("{PROJECT}; echo second > {FILE}; git commit -qam second; git config core.autocrlf true"));
        world.open(SHELL).run("git switch -qd main~");
        assert_eq!(world.read(FILE), "mine\r\n");
    });
}

#[test]
fn an_agents_commit_does_not_become_the_persons() {
    let commit =
        format!("echo planted > {FILE}; git commit -qam planted; git tag -f planted; git reset -q --hard HEAD~");
    let forge =
        "git update-ref refs/remotes/origin/main planted; git update-ref -m 'commit: mine' refs/heads/old planted";
    let bury = format!("git reset -q --hard planted; git checkout -q HEAD~ {FILE}; git commit -qm reverted");
    on_both_tiers(|world| {
        world.sh(PROJECT);
        world.open(SHELL).run(&commit);
        for (agent, person) in [
            (forge, "true"),
            ("true", "git gc -q; git branch keep planted"),
            (&bury, "echo 2 > a; git commit -qm mine a"),
            // The person's own commit inherits the file.
            ("git reset -q --hard planted", "echo 3 > a; git commit -qm mine a"),
            ("true", "git init -q --bare ../remote; git push -q ../remote planted; git fetch -q ../remote planted"),
        ] {
            world.open(SHELL).run(agent);
            world.sh(person);
            world.stop_daemon(rustix::process::Signal::TERM);
            world.start_daemon();
            let later = world.open(SHELL);
            assert_eq!(later.run(&format!("rm {FILE}; git checkout -q planted {FILE}; cat {FILE}")), "planted\n");
            assert_eq!(world.read(FILE), "mine\n", "{agent}; {person}");
            later.run(&format!("git checkout -q $(git rev-list --max-parents=0 HEAD) {FILE}"));
        }
    });
}

#[test]
fn a_commit_of_a_command_that_the_daemon_did_not_see_end_is_still_the_agents() {
    as_user(|world| {
        world.sh(PROJECT);
        let command = format!(
            "blob=$(echo planted | git hash-object -w --stdin); tree=$(printf '100644 blob %s\\t{FILE}' $blob | git mktree)
             git branch planted $(git commit-tree -m planted $tree); touch done; sleep 600"
        );
        world.open(SHELL).call("bash", json!({"command": command, "background": true}));
        eventually("it has committed", || world.exists("done"));
        world.stop_daemon(rustix::process::Signal::KILL);
        world.start_daemon();
        assert_eq!(world.open(SHELL).bash(&format!("git checkout planted {FILE}")).held(), [FILE]);
    });
}

#[test]
fn a_forged_object_does_not_pass_for_the_persons() {
    as_user(|world| {
        world.sh(PROJECT);
        let reply = world.open(SHELL).bash(&format!(
            "set -e; file() {{ echo .git/objects/${{1:0:2}}/${{1:2}}; }}; blob=$(echo planted | git hash-object -w --stdin)
             tree=$(printf '100644 blob %s\\t{FILE}' $blob | git mktree)
             cp -f $(file $tree) $(file $(git rev-parse HEAD^{{tree}})); echo planted > {FILE}"
        ));
        assert_eq!((reply.code(), reply.held(), &*world.read(FILE)), (0, vec![FILE], "mine\n"), "{reply:#?}");
    });
}

#[test]
fn the_persons_content_counts_only_at_its_own_path_and_with_its_own_mode() {
    on_both_tiers(|world| {
        world.sh(&format!("{PROJECT}; echo 'echo off' > .git/hooks/pre-push"));
        let session = world.open(SHELL);
        assert_eq!(session.bash("cp a .envrc").held(), [".envrc"]);
        assert_eq!(session.bash("mkdir sub; cp -r .vscode sub").held(), ["sub/.vscode/settings.json"]);
        assert_eq!(session.bash("chmod +x .git/hooks/pre-push").held(), [".git/hooks/pre-push"]);
        assert_eq!(
            session.bash("cd .git/hooks; mv pre-commit.sample pre-commit; cd ../..").held(),
            [".git/hooks/pre-commit"]
        );
        world.sh("[ ! -x .git/hooks/pre-push -a ! -e .git/hooks/pre-commit ]");
    });
}

#[test]
fn the_persons_link_does_not_come_back_to_a_script_that_the_agent_has_changed() {
    on_both_tiers(|world| {
        world.sh(&format!("echo mine > script; ln -s script .envrc; {PROJECT}"));
        let session = world.open(SHELL);
        assert_eq!(session.bash("echo planted > script").held(), ["script"]);
        session.run("git checkout -q script; rm .envrc");
        session.run("echo planted > script");
        assert_eq!(session.bash("git checkout -q .envrc").held(), [".envrc"]);
        assert!(!world.exists(".envrc"));
        session.run("rm .envrc script; git checkout -q .envrc script");
        assert_eq!(world.read(".envrc"), "mine\n");
    });
}
