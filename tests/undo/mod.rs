//! Taking back what agents did.

mod authorship;
mod backlog;
mod conflicts;
mod deep;
mod grants;
mod left_out;
mod links;
mod model;
mod modes;
mod moves;
mod protected;
mod repositories;
mod room;
mod store;

use palier_api::v1::{self, Status};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::harness::*;

/// A profile in which no tool needs a prompt.
pub const EVERY_TOOL: &str =
    "safety = \"destructive\"\nauto_approve = true\n[tools.delete_path]\npermission = \"always\"
[tools.move_path]\npermission = \"always\"\n[tools.bash]\npermission = \"always\"\n[palier]\n";

#[test]
fn every_kind_of_change_is_taken_back_and_brought_back() {
    everywhere(|world| {
        world.sh(r#"mkdir -p src/deep empty shut swap; echo a > src/a; echo b > src/deep/b; echo run > run.sh; echo f > file
                    echo s > shut/s; echo x > swap/x; ln -s src/a link; printf '\0\377' > $'odd\n\xff'; chmod 500 shut"#);
        let before = world.picture();
        let session = world.open(SHELL);
        let reply = session.bash(
            r#"set -e; rm -r src empty odd* swap file; chmod 755 run.sh shut; echo new >> shut/s; chmod 0 shut/s; chmod 100 shut
               ln -sfn /etc/passwd link; mkdir -p file/in; echo y > file/in/y; ln -s file swap; mkfifo pipe"#,
        );
        assert_eq!(reply.code(), 0, "{reply:#?}");
        for change in
            ["deleted src/deep/b", "modified run.sh", "modified link", "created file/in/y", "deleted odd\n\\xff"]
        {
            assert!(reply.changes().contains(&change.to_owned()), "{change} in {:?}", reply.changes());
        }
        session.close();
        let after = world.picture();

        let undo = world.replays("undo");
        world.assert_is(&before);
        world.replays(&format!("undo {undo}"));
        world.sh("mkfifo pipe");
        world.assert_is(&after);
        world.sh("chmod 700 shut; chmod 600 shut/s");
        assert_eq!(world.read("shut/s"), "s\nnew\n");
    });
}

#[test]
fn uncommitted_work_and_the_repository_itself_come_back() {
    on_both_tiers(|world| {
        world.sh("git init -q; echo one > tracked; echo '*.log' > .gitignore; git add .; git commit -qm one
                  echo two > tracked; git add tracked; echo three > tracked; echo u > untracked; echo i > ignored.log");
        let (before, status) = (world.picture(), world.sh("git status --short --ignored"));
        let session = world.open(SHELL);
        for command in
            ["git reset -q --hard && git clean -qfdx", "git commit -qam more", "rm -rf .git * 2> /dev/null; true"]
        {
            session.run(command);
            // Neither the agent's look nor the user's is a change, though each rewrites the index.
            let looked = session.bash("touch .gitignore; git status");
            assert!(looked.changes().is_empty(), "{looked:#?}");
            world.sh("touch .gitignore; git status &> /dev/null || true");
            world.replays("undo");
            world.assert_is(&before);
            assert_eq!(world.sh("git fsck --no-dangling; git status --short --ignored"), status, "{command}");
        }
    });
}

#[test]
fn a_commit_in_a_linked_worktree_is_taken_back() {
    as_user(|world| {
        world.sh("git init -q ../main; git -C ../main commit -q --allow-empty -m one; git -C ../main worktree add -q ../project");
        world.open(SHELL).run("echo a > a; git add a; git commit -qm two");
        world.replays("undo");
        assert_eq!(world.sh("git log --format=%s; git status --short; ls"), "one\n");
    });
}

#[test]
fn each_file_tool_is_taken_back_one_call_at_a_time() {
    as_user(|world| {
        world.sh("mkdir -p tree/sub; echo a > tree/sub/a; ln -s a tree/sub/l; echo old > f; chmod 600 f; ln f twin; echo g > ../../outside/g");
        let granted = world.outside.join("g");
        let session = world.open(&format!("{EVERY_TOOL}write = [{granted:?}]"));
        let calls = [
            ("write_file", json!({ "path": "new/deep/n", "content": "n" })),
            ("edit_file", json!({ "path": "f", "old_string": "old", "new_string": "new" })),
            ("move_path", json!({ "from": "tree", "to": "else/where" })),
            ("delete_path", json!({ "path": "else", "recursive": true })),
        ];
        let mut pictures = Vec::new();
        for (tool, arguments) in calls {
            pictures.push(world.picture());
            session.call(tool, arguments).expect(Status::Ok);
        }
        session.call("write_file", json!({ "path": granted, "content": "changed" })).expect(Status::Ok);
        session.close();
        world.replays("undo");
        assert_eq!(world.read(&granted), "g\n");
        for picture in pictures.iter().rev() {
            world.replays("undo");
            world.assert_is(picture);
        }
        assert_eq!(world.sh("stat -c %h twin"), "2\n");
        assert_has(world.changes("undo")["message"].as_str().unwrap(), "no recorded change is in effect");
    });
}

#[test]
fn a_named_call_a_path_or_a_whole_session_is_taken_back() {
    as_user(|world| {
        world.sh("mkdir d; echo 0 > d/a; echo 0 > d/b; echo 0 > c");
        let before = world.picture();
        let (session, other) = (world.open(SHELL), world.open(SHELL));
        let first = session.bash("rm -r d");
        let child = v1::OpenSessionRequest { parent_id: session.info.id.clone(), ..world.request(SHELL) };
        world.try_open(child).unwrap().run("echo 1 > c");
        session.call("write_file", json!({ "path": "c", "content": "2\n" })).expect(Status::Ok);
        other.run("echo other > o");

        let diff = world.changes(&format!("diff {}", session.info.id));
        assert_eq!(listed(&diff), ["modified c", "deleted d", "deleted d/a", "deleted d/b"]);
        assert_eq!(diff["summary"], "deletes 2 files, modifies 1");
        assert_has(diff["diff"].as_str().unwrap(), "--- a/c\n+++ b/c\n@@ -1,1 +1,1 @@\n-0\n+2\n");

        let rehearsal = world.changes(&format!("undo -n {}", first.call_id));
        assert_eq!((listed(&rehearsal["changes"]).len(), world.exists("d")), (3, false));
        world.replays(&format!("undo {} -- d/a", first.call_id));
        assert_eq!(world.sh("ls d; cat c"), "a\n2\n");
        world.replays(&format!("undo {}", session.info.id));
        world.sh("rm o");
        world.assert_is(&before);
        let states = world.changes("diff --list");
        let spent: Vec<_> = states.as_array().unwrap().iter().map(|set| set["spent"] == true).collect();
        assert_eq!(spent, [false, false, false, true, true, true]);
        let logged = || world.log(&[]).iter().filter(|event| event["tool"] == "undo").count();
        eventually("both undos and their results are in the log", || logged() == 4);
    });
}

#[test]
fn a_job_is_put_down_only_for_what_no_other_call_did() {
    as_user(|world| {
        let session = world.open(SHELL);
        let job = session.call("bash", json!({ "command": "echo j > by-job; sleep 600", "background": true }));
        eventually("the job has written", || world.exists("by-job") && world.read("by-job") == "j\n");
        assert_eq!(session.bash("echo c > by-command").changes(), ["created by-command"]);
        session.call("write_file", json!({ "path": "by-tool", "content": "t" })).expect(Status::Ok);
        let stopped = session.call("job_stop", json!({ "job_id": job.text("job_id") }));
        assert_eq!(stopped.changes(), ["created by-job"]);
        world.replays(&format!("undo {}", job.call_id));
        assert_eq!(world.sh("ls"), "by-command\nby-tool\n");
    });
}

#[test]
fn writes_that_raise_no_event_are_found() {
    as_user(|world| {
        world.sh("mkdir node_modules; echo old > linked; ln linked ../../outside/twin; echo old > plain");
        let session = world.open(&format!("{SHELL}write = [{:?}]", world.outside));
        let reply = session.bash("echo new >> ../../outside/twin");
        assert_eq!(
            reply.changes(),
            ["modified linked".to_owned(), format!("modified {}/twin", world.outside.display())]
        );
        // This link is gone before anything looks.
        session.run("ln plain node_modules/t; echo new > node_modules/t; rm node_modules/t");
        // Nor can it be told from a write of the user's, so it is pointed out, and undone only by name.
        let undone = world.changes(&format!("undo {}", session.info.id))["changes"]["notes"].to_string();
        assert_eq!(world.sh("cat plain linked"), "new\nold\n");
        let id = undone.split("`palier diff ").nth(1).unwrap().split('`').next().unwrap();
        assert_eq!(listed(&world.changes(&format!("diff {id}"))), ["modified plain"]);
        world.replays(&format!("undo {id}"));
        assert_eq!(world.sh("cat plain linked"), "old\nold\n");
    });
}

#[test]
fn more_changes_than_the_event_queue_holds_are_all_recorded() {
    as_user(|world| {
        let reply = world.open(SHELL).bash("mkdir many; cd many; seq 9000 | xargs touch; cd ..; touch many/* last");
        assert_eq!(reply.changes().len() as u64 + reply.output["more_changes"].as_u64().unwrap(), 9002);
        world.replays("undo");
        assert_eq!(world.sh("ls -A"), "");
    });
}

#[test]
fn any_run_of_commands_is_taken_back_step_by_step() {
    let name = || prop::sample::select(vec!["a", "b", "a/b", "a/c", "b/a", "a/b/c"]);
    let step = (0..9usize, name(), name(), 0..1000u32).prop_map(|(kind, x, y, n)| match kind {
        0 => format!("mkdir -p {x}"),
        1 => format!("echo {n} > {x}"),
        2 => format!("rm -rf {x}"),
        3 => format!("mv {x} {y}"),
        4 => format!("ln -s {y} {x}"),
        5 => format!("chmod {} {x}", ["700", "755", "500", "644"][n as usize % 4]),
        6 => format!("cp -r {x} {y}"),
        7 => format!("ln {x} {y}"),
        _ => format!("echo {n} >> {x}"),
    });
    let calls = prop::collection::vec(prop::collection::vec(step, 1..6), 1..5);
    as_user(|world| {
        let session = world.open(SHELL);
        let config = Config {
            rng_seed: RngSeed::Fixed(5),
            cases: 30,
            max_shrink_iters: 0,
            failure_persistence: None,
            ..Config::default()
        };
        let check = |calls: Vec<Vec<String>>| {
            world.sh("chmod -R u+rwx .; rm -rf ./*; mkdir a; echo first > a/c");
            let mut history = Vec::new();
            for steps in calls {
                let before = world.picture();
                let reply = session.bash(&steps.join("; "));
                history.push((before, reply));
            }
            for (before, reply) in history.iter().rev() {
                if !reply.changes().is_empty() {
                    world.replays(&format!("undo {}", reply.call_id));
                }
                world.assert_is(before);
            }
            Ok(())
        };
        TestRunner::new(config).run(&calls, check).unwrap();
    });
}
