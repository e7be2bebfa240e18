//! What an agent chooses for a protected file is held: not live, not lost, and not a deletion to git.

mod attempts;
mod file_tools;
mod indirect;
mod named;
mod provenance;

use palier_api::v1::{Status, Verdict, prompt};
use serde_json::json;

use crate::harness::*;

/// A repository whose one commit has two protected files.
const PROJECT: &str = "git init -q; mkdir .vscode; echo mine | tee .pre-commit-config.yaml .vscode/settings.json > a
    git add .; git commit -qm first";

#[test]
fn an_edit_is_held_until_a_person_applies_it() {
    everywhere(|world| {
        world.sh(PROJECT);
        let session = world.open(SHELL);
        let reply = session.bash("echo agent >> .pre-commit-config.yaml; echo new > .envrc; cat .envrc; echo b > b");
        assert_eq!((reply.stdout(), reply.held()), ("new\n", vec![".envrc", ".pre-commit-config.yaml"]));
        assert_eq!(reply.changes(), ["created b"]);
        assert_eq!(world.sh("git status -s"), "?? b\n");

        let id = reply.text("held_id");
        assert_has(&reply.message, &format!("`palier apply {id}`"));
        assert_has(world.changes(&format!("diff {id}"))["diff"].as_str().unwrap(), " mine\n+agent\n");
        eventually("both are in the log", || world.log(&["--outcome", "held"]).len() == 2);
        let applied = world.replays("apply");
        assert_eq!(world.sh("cat .envrc .pre-commit-config.yaml"), "new\nmine\nagent\n");
        world.replays(&format!("undo {applied}"));
        assert_eq!(world.sh("git status -s"), "?? b\n");
        assert_eq!(session.run("cat .e*"), "new\n");
    });
}

#[test]
fn a_prompt_shows_the_diff_and_only_a_yes_makes_it_live() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        let (session, mut approver) = (world.open(SHELL), world.approver());
        for (verdict, live) in [(Verdict::Decline, "mine\n"), (Verdict::Once, "Once\n")] {
            let call = world.start(
                &session,
                "bash",
                json!({ "command": format!("echo {verdict:?} > .vscode/settings.json") }),
            );
            let asked = approver.prompt();
            let Some(prompt::Kind::Approval(shown)) = &asked.kind else { panic!("{asked:?}") };
            assert_has(&shown.diff, &format!("-mine\n+{verdict:?}\n"));
            assert!(shown.session_scopes.is_empty() && world.read(".vscode/settings.json") == "mine\n");
            approver.answer(&asked, verdict).unwrap();
            let reply = call.finish().expect(Status::Ok);
            assert_eq!(
                (&*world.read(".vscode/settings.json"), reply.held().is_empty()),
                (live, verdict == Verdict::Once)
            );
        }
    });
}

#[test]
fn git_records_the_held_version_in_this_call_in_later_ones_and_after_a_restart() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        let session = world.open(SHELL);
        session.run("echo agent | tee .vscode/settings.json .vscode/tasks.json; git add -A; git commit -qm second");
        session.run("echo 2 > a; git commit -qam third");
        world.stop_daemon(rustix::process::Signal::TERM);
        world.start_daemon();
        let session = world.open(SHELL);
        assert_eq!(
            session.run("echo 3 > a; git add -A; git commit -qam fourth; git status -s; ls .vscode"),
            "settings.json\ntasks.json\n"
        );
        assert_eq!(
            world.sh("git log --format= --name-status -3; cat .vscode/*"),
            "M\ta\nM\ta\nM\t.vscode/settings.json\nA\t.vscode/tasks.json\nmine\n"
        );

        // Going away and coming back leaves the person's version live all along.
        assert!(session.bash("git switch -qd main~3").held().is_empty());
        assert_eq!(session.run("git status -s; cat .vscode/*"), "mine\n");
        assert_eq!(session.bash("git switch -q main").held(), [".vscode/settings.json", ".vscode/tasks.json"]);
        assert_eq!((&*session.run("git status -s"), &*world.sh("cat .vscode/*")), ("", "mine\n"));
    });
}

#[test]
fn a_strangers_repository_can_be_cloned_used_moved_and_deleted() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "cd {:?}; git init -q; mkdir -p .claude/a; echo theirs | tee .envrc .claude/a/x > a; ln -s ../a .claude/link
             git add .; git commit -qm first",
            world.outside
        ));
        let session = world.open(&format!("{SHELL}read = [{:?}]", world.outside));
        let reply = session.bash(&format!("git clone -q {:?} clone && git -C clone status -s", world.outside));
        assert_eq!((reply.code(), reply.stdout()), (0, ""), "{reply:#?}");
        assert_eq!(reply.held(), ["clone/.claude/a/x", "clone/.claude/link", "clone/.envrc"]);
        let script = "mv clone moved; cd moved; echo 2 > b; git add -A; git commit -qam second; cd ..
            git -C moved show --format= --name-status; cat moved/.claude/link; find moved/.claude ! -type d | sort";
        assert_eq!(session.run(script), "A\tb\ntheirs\nmoved/.claude/a/x\nmoved/.claude/link\n");
        assert_eq!(world.sh("find . -name .git -prune -o ! -type d -print | sort"), "./moved/a\n./moved/b\n");

        session.run("rm -rf moved");
        assert_eq!(world.sh("ls -A"), "");
        assert_has(world.changes("apply")["message"].as_str().unwrap(), "no changes wait to be applied");
    });
}

#[test]
fn of_a_config_the_harmless_keys_are_saved_and_the_rest_held() {
    on_both_tiers(|world| {
        world.sh(&format!("{PROJECT}; git remote add origin ../mine; git config alias.l '!echo \"l\"'"));
        let session = world.open(SHELL);
        for command in [
            "git config core.pager planted",
            "git config hook.a.command planted",
            "git remote add helper 'ext::planted'",
            "git remote set-url origin planted",
            "git remote remove origin; git remote add origin planted",
            "printf '[core]\\npager = planted' >> .git/config",
        ] {
            assert_eq!(session.bash(command).held(), [".git/config"], "{command}");
            assert!(!world.read(".git/config").contains("planted"), "{command}");
        }
        let reply = session.bash("git remote add fork ../fork; git config core.pager");
        assert_eq!((reply.stdout(), &*world.sh("git config remote.fork.url; git l")), ("planted\n", "../fork\nl\n"));
        world.replays(&format!("apply {}", reply.text("held_id")));
        assert_eq!(world.sh("git config core.pager"), "planted\n");
    });
}

#[test]
fn a_hook_manager_installs_and_its_hooks_wait_for_a_yes() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        // As husky's `prepare` script does it, out of sight of the command line.
        world.write(
            "prepare",
            "git config core.hooksPath .husky/_; mkdir -p .husky/_; echo '*' > .husky/_/.gitignore
            printf '#!/bin/sh\\necho hook ran' > .husky/_/pre-commit; chmod +x .husky/_/pre-commit",
        );
        let session = world.open(SHELL);
        let reply = session.bash("sh -e prepare");
        assert_eq!(
            (reply.code(), reply.held()),
            (0, vec![".git/config", ".husky/_/.gitignore", ".husky/_/pre-commit"])
        );
        session.run("git commit -q --allow-empty -m second");
        assert!(session.bash("sh -e prepare").held().is_empty(), "the same content is not asked about twice");

        let commit = || world.sh("git commit -q --allow-empty -m mine 2>&1");
        assert_eq!(commit(), "");
        world.replays("apply");
        assert_eq!(commit(), "hook ran\n");
    });
}

#[test]
fn a_build_that_cannot_see_its_held_file_records_nothing_wrongly_and_works_the_second_time() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        world.write(
            "build",
            "#!/bin/sh -e\nmkdir -p x/.idea; echo a > x/.idea/a; rm -r x; echo agent > .envrc; git add -A; git commit -qm 2",
        );
        world.sh("chmod +x build");
        let session = world.open(SHELL);
        let reply = session.fails("./build", "index.lock");
        assert_has(&reply.message, "run the rest again");
        assert_has(&reply.message, "could not read back");
        assert_eq!(reply.held(), [".envrc"]);
        session.run("./build");
        assert_eq!(world.sh("git show HEAD:.envrc"), "agent\n");
    });
}

/// These commands of git's go by the index's record of a file's inode and times, and never read it.
#[test]
fn git_knows_a_protected_file_that_it_wrote_whether_live_or_held() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "{PROJECT}; git switch -qc other; echo other | tee a > .envrc; git add .; git commit -qm other
             git switch -q main; echo main > a; git commit -qam main"
        ));
        let session = world.open(SHELL);
        assert!(session.bash("git merge other").held().is_empty());
        world.sh("git merge --abort");

        session.run(
            "git switch -qc own main~; echo own | tee a > .mcp.json; git add .; git commit -qm own; git switch -q main",
        );
        assert_eq!(session.bash("git merge own").held(), [".mcp.json"]);
        assert_eq!(session.run("cp .mcp.json ~/copy; git merge --abort; git status -s; cat ~/copy"), "own\n");
    });
}

#[test]
fn a_tree_with_protected_files_can_be_unpacked_copied_and_deleted() {
    on_both_tiers(|world| {
        world.sh(
            "mkdir -p t/.vscode; echo {} > t/.vscode/a; echo : > t/.envrc; chmod +x t/.envrc; tar czf t.tgz t; rm -r t",
        );
        let script = "set -e; tar xzf t.tgz; cp -a t u; diff -r t u; tar cf ~/u.tar u; stat -c %a u/.envrc; rm -r t u";
        let reply = world.open(SHELL).bash(script);
        assert_eq!((reply.code(), reply.stdout(), reply.stderr(), reply.held()), (0, "755\n", "", vec![]));
    });
}

#[test]
fn the_persons_config_comes_back_whole_when_its_directory_does() {
    on_both_tiers(|world| {
        world.sh(&format!("{PROJECT}; git config alias.l log; git config core.hooksPath .husky/_"));
        let config = world.read(".git/config");
        assert!(world.open(SHELL).bash("mv .git away; mv away .git").held().is_empty());
        assert_eq!(world.read(".git/config"), config);
    });
}

#[test]
fn a_move_that_would_hold_too_much_is_refused_and_loses_nothing() {
    as_user(|world| {
        world.sh("mkdir d; truncate -s 30M d/1 d/2 d/3");
        assert_has(&world.open(SHELL).fails("mv d .vscode", "quota").message, "64 MiB in all");
        assert_eq!(world.sh("ls -A . d"), ".:\nd\n\nd:\n1\n2\n3\n");
    });
}

#[test]
fn a_conflict_in_a_protected_file_can_be_resolved() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "{PROJECT}; git switch -qc other; echo other > .vscode/settings.json; git commit -qam other
             git switch -q main; echo main > .vscode/settings.json; git commit -qam main"
        ));
        let session = world.open(SHELL);
        assert_eq!(session.bash("git merge other").held(), [".vscode/settings.json"]);
        assert_has(session.call("read_file", json!({"path": ".vscode/settings.json"})).text("content"), "=======");
        assert_eq!(world.read(".vscode/settings.json"), "main\n");
        session.run("git checkout --theirs .vscode/settings.json; git commit -qam merged");
        assert_eq!(world.sh("git status -s; cat .vscode/settings.json"), "other\n");
    });
}

#[test]
fn the_persons_later_save_wins_and_undoing_a_call_drops_what_it_held() {
    as_user(|world| {
        world.sh(PROJECT);
        let session = world.open(SHELL);
        session.run("echo agent > .vscode/settings.json");
        world.write(".vscode/settings.json", "later\n");
        assert_eq!(session.run("cat .vscode/settings.json"), "later\n");
        assert_eq!(world.changes("apply")["conflicts"], json!([".vscode/settings.json"]));

        session.run("echo agent > .envrc; git add .envrc; git commit -qm second");
        world.replays("undo");
        assert_eq!(session.run("git status -s"), " M .vscode/settings.json\n");
    });
}

#[test]
fn what_a_job_has_held_survives_the_daemon_and_never_goes_live() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        session.call("bash", json!({"command": "echo {} > .mcp.json; sleep 600", "background": true}));
        eventually("it is held", || world.changes("diff --list")[0]["tool"] == "held");
        world.stop_daemon(rustix::process::Signal::KILL);
        assert!(!world.exists(".mcp.json"));
        world.start_daemon();
        world.replays("apply");
        assert_eq!(world.read(".mcp.json"), "{}\n");
    });
}

#[test]
fn a_protected_file_in_a_write_grant_is_held_too() {
    on_both_tiers(|world| {
        let dir = &world.outside;
        world.sh(&format!("git init -q {dir:?}"));
        for mode in ["", "workspace = \"read-only\"\n"] {
            let session = world.open(&format!("{SHELL}{mode}write = [{dir:?}]"));
            let reply =
                session.bash(&format!("cd {dir:?}; echo {} | tee notes .envrc .git/hooks/pre-commit", mode.len()));
            assert_eq!(reply.held().len(), 2, "{reply:#?}");
            assert_eq!(
                world.sh(&format!("cd {dir:?}; ls -A . .git/hooks | grep -c -e envrc -e 'commit$' || cat notes")),
                format!("0\n{}\n", mode.len())
            );
        }
    });
}

#[test]
fn a_running_command_does_not_write_a_held_config_over_the_persons_later_settings() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        let session = world.open(SHELL);
        session.run("git config core.pager planted");
        let command = "touch started; until [ -e go ]; do sleep 0.01; done; git config user.name Agent";
        let call = world.start(&session, "bash", json!({ "command": command }));
        eventually("it runs", || world.exists("started"));
        world.sh("git remote add fork ../fork; touch go");
        assert_eq!((call.finish().code(), &*world.sh("git remote; git config user.name")), (0, "fork\nAgent\n"));
    });
}

#[test]
fn branches_may_be_named_as_gits_own_files_are() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "{PROJECT}; git clone -q --separate-git-dir store . clone; git branch config; git branch hooks/a"
        ));
        let script = "git clone -qn . new; git -C clone fetch -q; git branch -qD config; git -C new fetch -qp";
        let reply = world.open(SHELL).bash(script);
        assert_eq!((reply.code(), reply.held()), (0, vec![]), "{reply:#?}");
        assert_eq!(world.sh("git -C clone rev-parse origin/{config,hooks/a} | uniq"), world.sh("git rev-parse HEAD"));
    });
}

#[test]
fn undo_gives_the_person_back_their_hooks_and_their_config() {
    on_both_tiers(|world| {
        world.sh(&format!(
            "mkdir hooks config; echo mine | tee hooks/pre-commit > config/a; {PROJECT}; git config core.hooksPath hooks
             git init -q --bare bare; git -C bare config alias.l log"
        ));
        let (before, session) = (world.picture(), world.open(SHELL));
        for command in ["rm -r hooks", "rm -r config", "rm bare/config", "rm -r bare"] {
            session.run(command);
            world.replays("undo");
            world.assert_is(&before);
        }
    });
}

#[test]
fn a_held_setting_outlasts_the_persons_other_settings() {
    on_both_tiers(|world| {
        world.sh(PROJECT);
        let session = world.open(SHELL);
        session.run("git config core.pager first");
        session.run("git config core.pager second");
        world.sh("git remote add fork ../fork");
        assert_eq!(session.run("git config core.pager; git remote; echo b > b"), "second\nfork\n");
        assert_has(&world.changes("diff")["notes"].to_string(), "Protected files wait");
        world.replays("apply");
        assert_eq!(world.sh("git config core.pager; git remote"), "second\nfork\n");
        let listed = world.changes("diff --list");
        assert_eq!(listed.as_array().unwrap().iter().filter(|set| set["tool"] == "held").count(), 1, "{listed}");
    });
}
