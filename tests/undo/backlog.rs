//! Commands that run before the first checkpoint has read every file.

use palier_api::v1::{self, call_event::Kind};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::harness::*;

/// Files are read in the order of their paths, so these keep the checkpoint from `z` for some seconds.
const MANY: &str = "mkdir many; (cd many; seq 20000 | xargs touch)";

#[test]
fn every_kind_of_change_to_a_file_that_is_yet_to_be_read_can_be_undone() {
    on(&[USER, USER_LANDLOCK], |world| {
        world.sh(&format!(
            "{MANY}; mkdir z; cd z; mkdir dir shut tagged packages
             for name in removed rewritten cut replaced source linked mode dir/a shut/a tagged/a tagged/b packages/a
             do echo $name > $name; done"
        ));
        let before = world.picture();
        let reply = world.open(SHELL).bash(
            "set -e; cd z; rm removed; echo new > rewritten; truncate -s 1 cut; mv source replaced; chmod 700 mode
             mv dir moved; chmod 500 shut; echo new > created
             echo 'Signature: 8a477f597d28d172789f06886806bc55' > tagged/CACHEDIR.TAG; rm tagged/a
             mv packages node_modules; rm node_modules/a; ln linked other; echo more >> other",
        );
        assert_eq!(reply.code(), 0, "{reply:#?}");
        assert!(reply.changes().iter().all(|change| change.contains(" z/")), "{:?}", reply.changes());
        world.replays("undo");
        world.assert_is(&before);
    });
}

#[test]
fn a_file_that_is_read_while_a_command_runs_is_no_change_and_no_conflict() {
    as_user(|world| {
        world.sh(&format!("{MANY}; echo old > z"));
        let reply = world.open(SHELL).bash("chmod u+w many; echo new > z; rm many/9999");
        assert_eq!(reply.changes(), ["deleted many/9999", "modified z"]);
        world.replays("undo");
        assert_eq!(world.sh("cat z many/9999"), "old\n");
    });
}

#[test]
fn a_large_file_is_put_off_and_still_tells_of_a_write_through_a_new_link() {
    as_user(|world| {
        world.sh(&format!("yes | head -c 5M | tee large > linked; {MANY}"));
        let session = world.open(SHELL);
        session.run("rm large; chmod u+w .");
        world.replays("undo");
        assert_eq!(world.sh("cmp large linked && echo same"), "same\n");

        session.run("chmod u+w .");
        // A file that has only just changed is read twice, which would also find its other name.
        world.sh("mkdir new; ln linked new/other; echo mine >> new/other; sleep 0.1");
        session.run("rm linked");
        world.replays("undo");
        assert_eq!(world.sh("tail -1 linked"), "mine\n");
    });
}

#[test]
fn a_write_through_a_new_link_is_found_among_many_new_files() {
    as_user(|world| {
        world.sh("echo old > small");
        let session = world.open(SHELL);
        session.run("chmod u+w .");
        world.sh(&format!("{MANY}; ln small many/z; echo mine >> many/z; sleep 0.1"));
        session.run("rm small");
        world.replays("undo");
        assert_eq!(world.sh("cat small"), "old\nmine\n");
    });
}

#[test]
fn a_rename_that_fails_does_not_make_the_files_in_its_way_pass_for_new() {
    as_user(|world| {
        world.sh(&format!("{MANY}; mkdir y z; echo mine | tee y/same z/same"));
        let reply = world.open(SHELL).bash("mv -T y z; chmod u+w .");
        assert_has(reply.stderr(), "Directory not empty");
        assert_eq!(reply.changes(), [""; 0]);
    });
}

#[test]
fn a_store_that_fills_meanwhile_refuses_the_change_and_loses_nothing() {
    as_user(|world| {
        world.config("undo_max_size = \"32MiB\"");
        // What is stored first compresses well, so all seems to fit.
        world.sh(&format!("yes | head -c 5M > first; {MANY}; head -c 40M /dev/urandom > z"));
        assert_has(&world.open(SHELL).fails("rm z", "No space left on device").message, "undo_max_size");
        assert!(world.exists("z"));
    });
}

#[test]
fn a_new_workspace_worker_takes_over_the_backlog() {
    as_user(|world| {
        world.sh(&format!("{MANY}; echo old > z"));
        let session = world.open(SHELL);
        let command = "until [ -e go ]; do sleep 0.05; done; echo new > z";
        let call = world.start(&session, "bash", json!({ "command": command }));
        eventually("it waits", || world.count("sleep") == 1);
        let (worker, _) = world.processes().into_iter().find(|(_, name)| name == "palier-tree").unwrap();
        kill_process(worker, Signal::KILL).unwrap();
        world.write("go", "");
        assert_eq!(call.finish().changes(), ["modified z"]);
        world.replays("undo");
        assert_eq!(world.read("z"), "old\n");
    });
}

#[test]
fn after_a_power_cut_the_files_that_were_yet_to_be_read_do_not_pass_for_new() {
    as_user(|world| {
        world.sh(&format!("{MANY}; echo work > z"));
        let session = world.open(SHELL);
        let _call = world.start(&session, "bash", json!({ "command": "rm z; sleep 600" }));
        eventually("it sleeps", || world.count("sleep") == 1);
        world.cut_power();
        world.start_daemon();
        // A portion of the backlog may have noted the deletion before the kill, and then the call's own set has it.
        let listed = world.changes("diff --list").to_string();
        assert!(listed.contains("deletes 1 file") && !listed.contains("creates"), "{listed}");
    });
}

#[test]
fn whoever_waits_for_the_whole_checkpoint_is_told_how_far_it_is() {
    on(&[USER_UNSUPERVISED], |world| {
        world.sh("seq 40000 | xargs touch");
        let session = world.open(SHELL);
        let bash = v1::tool_call::Tool::Bash(v1::BashArgs { command: "rm 7".to_owned(), ..Default::default() });
        let request = v1::InvokeStreamRequest {
            session_id: session.info.id.clone(),
            call: Some(v1::ToolCall { tool: Some(bash) }),
        };
        let mut events = world.block_on(session.client.clone().agent.invoke_stream(request)).unwrap().into_inner();
        let events: Vec<_> = std::iter::from_fn(|| world.block_on(events.message()).unwrap()?.event?.kind).collect();
        assert!(matches!(events[0], Kind::Progress(v1::CallProgress { done: 1.., total: 40_000 })), "{:?}", events[0]);
        world.replays("undo");
        assert!(world.exists("7"));
    });
}
