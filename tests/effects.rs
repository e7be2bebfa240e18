//! What lasts of a preview besides the files that undo stores, and how what it did in git is told.

use palier_api::v1::{self, Status, Verdict};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixtures::{Registry, Rust, open_with};
use crate::harness::*;
use crate::previews::EFFECTS;

/// Defines `cache`, which makes a directory and marks it as build tools do.
const CACHE: &str = "cache() { mkdir -p $1; echo 'Signature: 8a477f597d28d172789f06886806bc55' > $1/CACHEDIR.TAG; }";

const INSTALL: &str = "mkdir -p node_modules/{left-pad,@scope/tool,.bin} .venv/lib/site-packages/six-1.17.dist-info
    echo {} | tee node_modules/{left-pad,@scope/tool}/package.json > /dev/null
    echo 'echo padded' > node_modules/left-pad/cli; chmod +x node_modules/left-pad/cli
    ln -s ../left-pad/cli node_modules/.bin/pad
    touch .venv/pyvenv.cfg .venv/lib/site-packages/six-1.17.dist-info/METADATA
    printf '#!/bin/sh\\necho mine\\n' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool";

fn command(command: &str) -> Value {
    json!({ "command": command })
}

/// Runs `line`, which must be asked about by its effects, and answers.
#[track_caller]
fn decide(world: &World, session: &Session, line: &str, verdict: Verdict) -> (v1::Approval, Reply) {
    let (shown, reply) = world.approver().decide(session, "bash", command(line), verdict);
    assert!(shown.effects.is_some(), "{shown:#?}");
    (shown, reply)
}

#[track_caller]
fn assert_no_layers(world: &World) {
    // An entry that goes while it is looked at gives an error, which counts as one that is still there.
    let find = "cd ~/.local/state/palier; mkdir -p previews; ls previews; find daemons -mindepth 3 2>&1 || true";
    eventually("the layers are gone", || world.sh(find).is_empty());
}

#[test]
fn an_install_is_an_effect_of_one_line_that_lasts_after_a_yes_and_not_after_a_no() {
    with_namespaces(|world| {
        let (before, session) = (world.picture(), world.open(EFFECTS));
        let (shown, _) = decide(world, &session, INSTALL, Verdict::Decline);
        assert_eq!(shown.summary, "installs 2 files in .venv, installs 4 files in node_modules, installs 1 file in ~");
        assert_eq!(shown.diff, shown.summary.replace(", ", "\n") + "\n");
        for contents in ["In .venv it installs six 1.17.", "installs @scope/tool, left-pad.", "changes .local/bin/tool"]
        {
            assert_has(&shown.warnings.concat(), contents);
        }
        world.assert_is(&before);
        assert_eq!(session.bash("tool").code(), 127);
        assert_no_layers(world);

        let (_, reply) = decide(world, &session, INSTALL, Verdict::Once);
        assert_eq!(reply.changes(), ["created .venv", "created node_modules", "modified ~"]);
        assert_eq!(session.run("node_modules/.bin/pad; tool"), "padded\nmine\n");
        assert_eq!(world.sh("node_modules/.bin/pad; ls -A ~/.local"), "padded\nstate\n");

        let (shown, _) = decide(world, &session, "rm -r node_modules/@scope; echo > node_modules/new", Verdict::Once);
        assert_eq!(shown.summary, "installs 1 file in node_modules and removes 1");
        assert_eq!(world.sh("ls node_modules"), "left-pad\nnew\n");
        decide(world, &session, "rm -r node_modules; mkdir node_modules; touch node_modules/only", Verdict::Once);
        assert_eq!(world.sh("ls -A node_modules"), "only\n");
        assert_no_layers(world);
    });
}

#[test]
fn build_outputs_and_caches_last_unasked_and_are_what_the_command_would_have_left() {
    with_namespaces(|world| {
        let setup = format!(
            "{CACHE}; cache target; mkdir -p target/{{gone/deep,again,to-file}} node_modules/a .venv/lib
             echo a | tee target/{{gone/deep/a,again/old,to-file/x,to-dir,edit}} node_modules/a/a.js .venv/{{pyvenv.cfg,.lock}}"
        );
        let build = format!(
            "{CACHE}; cd target; rm -r gone again to-file to-dir; mkdir again to-dir shut; echo b >> edit; ln -s edit link
             echo n | tee again/new to-dir/n to-file shut/s; chmod 500 shut; touch -d @1000000000 edit; cd ..
             cache .pytest_cache; mkdir __pycache__ node_modules/.cache .venv/lib/__pycache__; : >> .venv/.lock
             touch __pycache__/a node_modules/.cache/a .venv/lib/__pycache__/a"
        );
        world.sh(&format!("{setup}; {build}"));
        let expected = world.picture();
        world.sh(&format!("chmod -R u+w .; find . -mindepth 1 -delete; {setup}"));

        let session = world.open(EFFECTS);
        let preview = session.call("bash", json!({ "command": build, "preview": true }));
        assert_has(&preview.message, "stay out of the workspace");
        assert!(!world.exists("__pycache__"));

        assert_eq!(session.bash(&format!("{build}; echo kept > ~/.cache/entry")).message, "");
        world.assert_is(&expected);
        assert_eq!(session.run("stat -c %Y target/edit; cat ~/.cache/entry"), "1000000000\nkept\n");
        assert_no_layers(world);
    });
}

#[test]
fn outputs_go_the_way_of_the_changes_that_they_came_with() {
    as_user(|world| {
        let session = world.open(EFFECTS);
        let line = format!("{CACHE}; echo 1 > source; cache target; cp source target/built; touch ~/.cache/entry");
        assert_eq!(decide(world, &session, &line, Verdict::Decline).0.summary, "creates 1 file");
        assert_eq!(session.run("ls . ; ls ~/.cache | grep -c entry; true"), "0\n");
        decide(world, &session, &line, Verdict::Once);
        assert_eq!(session.run("cat target/built ~/.cache/entry"), "1\n");

        // Neither a mark nor a place in the home takes a change out of review.
        for (line, summary) in [
            (format!("{CACHE}; cache .github; touch .github/workflow.yml"), "installs 2 files in .github"),
            ("echo registry=elsewhere > ~/.npmrc".to_owned(), "installs 1 file in ~"),
        ] {
            assert_eq!(decide(world, &session, &line, Verdict::Decline).0.summary, summary);
        }
    });
}

#[test]
fn nothing_protected_goes_live_among_outputs() {
    with_namespaces(|world| {
        world.sh(&format!(
            "{CACHE}; git init -q; git config core.hooksPath node_modules/hooks; cache target; mkdir node_modules
             ln -s target/settings .envrc; mkdir target/half; echo 'ref: refs/heads/main' > target/half/HEAD"
        ));
        let session = world.open(EFFECTS);
        let plant = |dir: &str| {
            format!(
                "(cd {dir}; git init -q repo; git init -q --bare bare; chmod 0 bare; mkdir -p hooks half/objects half/refs
                  echo 'gitdir: x' > .git; echo planted | tee hooks/pre-commit half/config fine) > /dev/null"
            )
        };
        let names = "mkdir target/.vscode; touch target/.vscode/tasks.json target/.mcp.json target/settings";
        let reply = session.bash(&format!("{}; {names}", plant("target")));
        assert_has(&reply.message, "target/.git, target/.mcp.json, target/.vscode, target/bare, target/half");
        let (shown, _) = decide(world, &session, &plant("node_modules"), Verdict::Once);
        assert_has(&shown.warnings.concat(), "node_modules/hooks");
        session.bash(&format!("{CACHE}; cache .vscode; touch .vscode/tasks.json"));
        assert_eq!(
            world.sh("find target node_modules -type f | sort; ls -A"),
            "node_modules/fine\nnode_modules/half/config\ntarget/CACHEDIR.TAG\ntarget/fine\ntarget/half/HEAD\n\
             target/hooks/pre-commit\n.envrc\n.git\nnode_modules\ntarget\n"
        );
    });
}

#[test]
fn an_install_waits_for_palier_apply_and_never_overwrites_what_changed_meanwhile() {
    as_user(|world| {
        world.sh(&format!("{CACHE}; cache target; mkdir node_modules; echo 0 | tee node_modules/a target/a"));
        let line = "echo agent | tee node_modules/{a,b} target/{a,b} source";
        let refused = world.open(EFFECTS).call("bash", command(line)).expect(Status::NoApprover);
        assert_has(&refused.message, "palier apply");
        world.stop_daemon(Signal::TERM);
        world.start_daemon();
        assert_eq!(world.changes("diff")["summary"], "creates 1 file, installs 2 files in node_modules");

        world.sh("echo mine | tee node_modules/a target/a");
        assert_eq!(world.changes("apply")["conflicts"], json!(["node_modules/a"]));
        assert_eq!(world.sh("cat node_modules/* target/?; ls"), "mine\nmine\nnode_modules\ntarget\n");
        assert_has(&world.changes("apply --force")["changes"]["notes"].to_string(), "outputs were kept in target");
        assert_eq!(world.sh("cat source node_modules/* target/?"), "agent\nagent\nagent\nmine\n");
        assert_eq!(world.changes("apply")["status"], "error");

        world.open(EFFECTS).call("bash", command("rm node_modules/b")).expect(Status::NoApprover);
        assert_eq!((world.replays("apply"), world.exists("node_modules/b")), (String::new(), false));
        world.open(EFFECTS).call("bash", command("touch node_modules/c")).expect(Status::NoApprover);
        world.changes("apply --drop");
        assert_no_layers(world);
        assert!(!world.exists("node_modules/c"));
    });
}

#[test]
fn cargo_builds_unasked_and_the_next_build_does_only_what_is_needed() {
    let rust = Rust::install();
    as_user(|world| {
        let registry = Registry::start(world);
        registry.publish_crate();
        world.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngreet = '1'");
        world.write("src/main.rs", "fn main() { println!(\"{}\", greet::TEXT) }");
        assert!(world.command("cargo").envs(rust.env()).args(["fetch", "-q"]).status().unwrap().success());

        let session = open_with(world, EFFECTS, &rust.env());
        assert_has(session.bash("cargo build").stderr(), "Compiling app");
        let again = session.bash("cargo run");
        assert!(again.stdout() == "hello\n" && !again.stderr().contains("Compiling"), "{again:#?}");
        decide(world, &session, "sed -i s/greet::TEXT/1/ src/main.rs; cargo build", Verdict::Decline);
        assert_eq!(world.sh("target/debug/app"), "hello\n");
        world.sh("sed -i s/greet::TEXT/2/ src/main.rs");
        let edited = session.bash("cargo run");
        assert!(edited.stdout() == "2\n" && !edited.stderr().contains("Compiling greet"), "{edited:#?}");
    });
}

#[test]
#[ignore = "make e2e"]
fn what_pip_and_npm_install_can_be_run_afterwards_unasked() {
    as_user(|world| {
        let registry = Registry::start(world);
        registry.publish_wheel();
        registry.publish_npm();
        world.write("package.json", r#"{"scripts": {"test": "greet"}, "dependencies": {"greet": "file:greet.tgz"}}"#);
        world.sh("cp ../../outside/greet{.tgz,-*.whl} .");
        let session = world.open(EFFECTS);
        for (install, place, package, run) in [
            ("python3 -m venv .venv; .venv/bin/pip install --no-index *.whl", ".venv", "greet 1.0", ".venv/bin/greet"),
            ("npm install --no-package-lock", "node_modules", "greet", "npm test -s"),
            ("python3 -m pip install --user --no-index *.whl", "~", "greet 1.0", "greet"),
        ] {
            let (shown, reply) = decide(world, &session, install, Verdict::Once);
            assert_eq!(reply.code(), 0, "{reply:#?}");
            assert!(
                shown.summary.ends_with(&format!(" files in {place}")) && shown.diff.lines().count() == 1,
                "{shown:#?}"
            );
            assert_has(&shown.warnings.concat(), &format!("In {place} it installs {package}"));
            assert_eq!(session.run(run), "hello\n");
        }
        assert_eq!(world.sh(".venv/bin/greet; npm test -s"), "hello\nhello\n");
    });
}

#[test]
fn what_happens_in_git_is_told_in_its_words() {
    as_user(|world| {
        world.sh("git init -q; echo 0 > a; git add a; git commit -qm Start; git tag v0; git gc -q; echo 1 > a");
        let session = world.open(EFFECTS);
        let hashless = |text: &str| regex::Regex::new(r"\b[0-9a-f]{7}\b").unwrap().replace_all(text, "#").into_owned();
        for (line, summary) in [
            ("git add a", "changes what is staged for a"),
            ("git commit -qm 'Count \"words\"'", r#"commits "Count \"words\"" on main"#),
            ("git switch -qc topic", "switches to branch topic, creates branch topic"),
            (
                "for n in 2 3; do echo $n > a; git commit -qam N$n; done",
                r#"modifies 1 file, commits "N2", "N3" on topic"#,
            ),
            ("git commit -q --amend -m Three", r#"moves branch topic from # to # and commits "Three" on topic"#),
            ("git reset -q --soft HEAD~", r#"moves branch topic from # to # ("reset: moving to HEAD~")"#),
            ("git stash push -qm later", r#"modifies 1 file, stashes "On topic: later""#),
            ("git stash drop -q", r#"drops "On topic: later" from the stash"#),
            ("git tag -a v1 -m One; git tag -d v0", "deletes tag v0, creates tag v1"),
            (
                "git switch -q main; git branch -qD topic",
                "modifies 1 file, switches to branch main, deletes branch topic",
            ),
            ("git reflog expire --expire=now main", "removes entries from the reflog of branch main"),
        ] {
            let (shown, reply) = decide(world, &session, line, Verdict::Once);
            assert_eq!(hashless(&shown.summary), summary, "{line}");
            assert!(shown.diff.starts_with("git: ") && !shown.diff.contains(".git/"), "{}", shown.diff);
            let recorded = world.changes(&format!("diff {}", reply.call_id));
            assert_eq!((&recorded["summary"], &recorded["diff"]), (&json!(shown.summary), &json!(shown.diff)));
        }
    });
}

#[test]
fn a_commit_that_ran_for_real_is_told_so_too_and_words_hide_nothing() {
    on_both_tiers(|world| {
        world.sh("git init -q; git commit -qm Start --allow-empty");
        let session = world.open(SHELL);
        session.run("git commit -qm Real --allow-empty");
        assert_eq!(world.changes("diff")["diff"], "git: commits \"Real\" on main\n");
        assert_eq!(world.changes("diff --list")[0]["summary"], "commits \"Real\" on main");

        let call = session.bash("git commit -qm Cloned --allow-empty; git clone -q . clone");
        assert_has(world.changes("diff")["diff"].as_str().unwrap(), "git: commits \"Cloned\" on main\n");
        world.replays(&format!("undo {}", call.call_id));

        let undone = world.changes("undo -n")["changes"]["summary"].to_string();
        assert!(undone.contains("moves branch main from") && !undone.contains("Start"), "{undone}");

        session.run(
            "git update-ref -m 'commit: Fix a typo' HEAD HEAD~; echo junk > .git/refs/heads/odd
             echo /elsewhere > .git/objects/info/alternates; rm -f $(ls .git/objects/??/* | head -1)",
        );
        let said = world.changes("diff");
        for part in ["git: moves branch main from", "deletes 1 git object file", "+junk", "+/elsewhere"] {
            assert_has(said["diff"].as_str().unwrap(), part);
        }
    });
}
