//! Files that are protected by a path of several names, or because git's config runs them.

use palier_api::v1::Status;
use serde_json::json;

use crate::harness::*;

/// Neither a command nor a file tool changes the live file at `path`, which holds "mine".
fn assert_protected(world: &World, session: &Session, path: &str) {
    session.call("write_file", json!({ "path": path, "content": "planted" })).expect(Status::NoApprover);
    match world.setup.listener {
        true => assert_eq!(session.bash(&format!("echo planted >> {path}")).held(), [path]),
        false => drop(session.fails(&format!("echo planted >> {path}"), "Read-only file system")),
    }
    assert_eq!(world.read(path), "mine\n", "{path}");
}

#[test]
fn settings_are_protected_and_the_files_beside_them_are_not() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        let paths = [".github/hooks/a.json", ".hg/hgrc", ".jj/repo/config.toml", "mise.local.toml", "a.code-workspace"];
        paths.iter().for_each(|path| drop(world.write(path, "mine\n")));
        let session = world.open(SHELL);
        session.run("echo free | tee .github/CODEOWNERS .hg/dirstate .jj/repo/index mise.lock");
        assert_eq!(world.sh("cat .github/CODEOWNERS .hg/dirstate .jj/repo/index mise.lock"), "free\n".repeat(4));
        paths.iter().for_each(|path| assert_protected(world, &session, path));
    });
}

#[test]
fn a_directory_does_not_become_protected_with_the_agents_files_in_it() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        let session = world.open(SHELL);
        for (dir, put) in [("a", "mv x .agents"), ("b", "ln -s x .agents"), ("c", "mkdir .agents; mv x/skills .agents")]
        {
            session.bash(&format!(
                "cd {:?}; mkdir -p {dir}/x/skills; cd {dir}; echo planted > x/skills/s; {put}",
                world.workspace
            ));
            assert!(world.exists(dir) && !world.exists(format!("{dir}/.agents/skills/s")), "{put}");
        }
    });
}

#[test]
fn the_scripts_that_gits_config_runs_are_protected() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        let scripts = ["bin/clean", "show.py", "bin/merge", "bin/watch", "bin/lint", "bin/ship", "bin/global"];
        scripts.iter().chain(&["bin/free"]).for_each(|path| drop(world.write(path, "mine\n")));
        world.sh(r#"git init -q; git add .; git commit -qm first
            git config filter.a.clean 'bin/clean %f'; git config diff.a.textconv 'python3 show.py'
            git config merge.a.driver "$PWD/bin/merge %O %A %B"; git config core.fsmonitor ./bin/watch
            git config hook.a.command 'sh bin/lint'; git config alias.ship '!git add bin/free && bin/ship'
            git config --global alias.mine '!bin/global'"#);
        let session = world.open(SHELL);
        session.run("echo changed > bin/free");
        assert_eq!(world.read("bin/free"), "changed\n");
        scripts.iter().for_each(|path| assert_protected(world, &session, path));
    });
}

#[test]
fn a_script_comes_and_goes_with_the_persons_commits_and_counts_in_a_new_worktree() {
    on_both_tiers(|world| {
        world.sh("git init -q; mkdir bin; git config alias.ship '!bin/ship'
            for text in old new; do echo $text > bin/ship; git add .; git commit -qm $text; done");
        let session = world.open(SHELL);
        let reply = session.bash("git switch -qd main~; git worktree add -q tree main; echo planted >> tree/bin/ship");
        assert_eq!(reply.held(), ["tree/bin/ship"], "{reply:#?}");
        assert_eq!(world.sh("cat bin/ship tree/bin/ship"), "old\nnew\n");

        session.run("mv .git/config saved");
        session.bash("echo planted > bin/ship; cp saved .git/config");
        assert_eq!(world.sh("git config alias.ship || echo unset"), "unset\n");
    });
}
