//! The daemon or a worker is killed in the middle of a write, an apply or an undo.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use palier_api::v1::{self, tool_call::Tool};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::harness::*;

/// Large enough for a write to be cut off between its pages.
const BIG: usize = 3 << 20;
const FILES: usize = 24;

#[derive(Clone, Copy, Debug)]
enum Work {
    Write,
    Apply,
    Undo,
}

/// What every byte of a version is, so that any mixture shows.
fn letter(version: usize) -> u8 {
    b'a' + (version % 26) as u8
}

fn content(version: usize, size: usize) -> Vec<u8> {
    vec![letter(version); size - version % 2 * size / 3]
}

/// Gets the work ready, and starts it. Each file goes from `version` to the next.
fn start(world: &World, work: Work, version: usize) -> (Vec<(String, usize)>, tokio::task::JoinHandle<()>) {
    let files: Vec<_> = match work {
        Work::Write => vec![("big".to_owned(), BIG)],
        Work::Apply | Work::Undo => (0..FILES).map(|n| (format!("d/{n}"), 3000)).collect(),
    };
    let put = |version| files.iter().for_each(|(name, size)| drop(world.write(name, content(version, *size))));
    let rewrite = |version| {
        let text = String::from_utf8(content(version, 3000)).unwrap();
        format!("for file in d/*; do printf %s {text} > $file; done")
    };
    let session = world.open(if matches!(work, Work::Write) { "silent-worker" } else { SHELL });
    let mut client = session.client.clone();
    let select = |id: &str| Some(v1::Selection { id: id.to_owned(), ..Default::default() });
    let task = match work {
        Work::Write => {
            put(version);
            let content = String::from_utf8(content(version + 1, BIG)).unwrap();
            let (id, write) = (
                session.info.id.clone(),
                Tool::WriteFile(v1::WriteFileArgs { path: "big".into(), content, encoding: None }),
            );
            world.runtime.spawn(async move { drop(client.invoke(&id, write).await) })
        }
        Work::Apply => {
            put(version);
            let preview = session.call("bash", json!({ "command": rewrite(version + 1), "preview": true }));
            let request =
                v1::ApplyChangesRequest { selection: select(preview.text("preview_id")), force: true, dry_run: false };
            world.runtime.spawn(async move { drop(client.operator.apply_changes(request).await) })
        }
        Work::Undo => {
            put(version + 1);
            let request = v1::UndoChangesRequest {
                selection: select(&session.bash(&rewrite(version)).call_id),
                ..Default::default()
            };
            world.runtime.spawn(async move { drop(client.operator.undo_changes(request).await) })
        }
    };
    (files, task)
}

/// Kills at least `rounds` times, each at a random point after the first file has begun to change.
fn kill_repeatedly(work: Work, rounds: usize) {
    as_user(|world| {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[work as u8; 32]);
        let mut cut_off = 0;
        for version in 0..5 * rounds {
            // On a busy machine, few kills come before the work is done.
            if version >= rounds && cut_off > 0 {
                break;
            }
            let (files, task) = start(world, work, version);
            let workers = world.processes();
            let is_old = |(name, size): &(String, usize)| {
                fs::read(world.workspace.join(name)).unwrap() == content(version, *size)
            };
            let first_byte = || {
                let mut byte = [0];
                std::io::Read::read_exact(&mut fs::File::open(world.workspace.join(&files[0].0)).unwrap(), &mut byte)
                    .unwrap();
                byte[0]
            };
            // One round in five kills at any earlier point instead.
            let deadline =
                Instant::now() + Duration::from_millis(if version % 5 == 4 { random.next_u64() % 20 } else { 30_000 });
            while first_byte() == letter(version) && Instant::now() < deadline && !task.is_finished() {}
            let spin =
                Instant::now() + Duration::from_micros(random.next_u64() % if files.len() == 1 { 300 } else { 8000 });
            while Instant::now() < spin {}

            let (kills_workers, kills_daemon) =
                [(true, true), (true, false), (false, true)][random.next_u64() as usize % 3];
            if kills_daemon {
                kill_process(world.daemon_pid(), Signal::KILL).unwrap();
            }
            workers.iter().filter(|_| kills_workers).for_each(|(pid, _)| _ = kill_process(*pid, Signal::KILL));
            world.block_on(task).unwrap();

            // The user gets there before the next daemon does.
            let edited = (kills_daemon && kills_workers && version % 2 == 0).then(|| {
                eventually("the workers have died", || !workers.iter().any(|(pid, _)| is_running(*pid)));
                let name = &files[random.next_u64() as usize % files.len()].0;
                world.sh(&format!("echo mine >> {name}"));
                (name, fs::read(world.workspace.join(name)).unwrap())
            });
            if kills_daemon {
                world.stop_daemon(Signal::KILL);
                world.start_daemon();
            }
            for file @ (name, size) in &files {
                let now = fs::read(world.workspace.join(name)).unwrap();
                match &edited {
                    Some((edited, mine)) if *edited == name => {
                        assert!(now == *mine, "round {version}: {name} lost an edit")
                    }
                    _ => assert!(is_old(file) || now == content(version + 1, *size), "round {version}: {name} is torn"),
                }
            }
            assert_eq!(world.sh("find . -name '.palier*' -o -name '*set-aside*'"), "", "round {version}");

            // What was done is recorded, so it can be taken back.
            let untouched = files.iter().filter(|file| is_old(file)).count();
            cut_off += usize::from(version % 5 != 4 && untouched > 0);
            if untouched < files.len() && edited.is_none() {
                world.replays(&format!("undo {}", world.changes("diff --list")[0]["id"].as_str().unwrap()));
                assert!(files.iter().all(is_old), "round {version}");
            }
            world.palier(&["sessions", "close", "--all"]);
        }
        assert!(cut_off > 0, "no kill came in the middle of the work");
    });
}

#[test]
fn a_killed_write_leaves_its_file_wholly_old_or_wholly_new() {
    kill_repeatedly(Work::Write, 68);
}

#[test]
fn a_killed_apply_leaves_each_file_wholly_old_or_wholly_new() {
    kill_repeatedly(Work::Apply, 66);
}

#[test]
fn a_killed_undo_leaves_each_file_wholly_old_or_wholly_new() {
    kill_repeatedly(Work::Undo, 66);
}

#[test]
fn a_command_that_the_daemon_did_not_see_end_can_be_undone() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        world.write("precious", "work\n");
        let session = world.open(SHELL);
        let _call = world.start(&session, "bash", json!({ "command": "rm precious; sleep 600" }));
        eventually("it is deleted", || !world.exists("precious"));
        world.stop_daemon(Signal::KILL);
        world.sh("sleep 1.6; touch mine");
        world.start_daemon();
        if world.setup.listener {
            world.replays("undo");
        } else {
            let refused = world.changes("undo");
            assert_has(&refused["changes"]["notes"].to_string(), "Its end was not seen");
            assert_eq!(refused["conflicts"], json!(["mine"]));
            world.replays("undo -- precious");
        }
        assert_eq!(world.sh("ls; cat precious"), "mine\nprecious\nwork\n");
    });
}

#[test]
fn a_workspace_worker_that_dies_in_mid_command_is_replaced() {
    as_user(|world| {
        world.write("precious", "work\n");
        let session = world.open(SHELL);
        let call =
            world.start(&session, "bash", json!({ "command": "rm precious; until [ -e go ]; do sleep 0.01; done" }));
        eventually("it is deleted", || !world.exists("precious"));
        let workers: Vec<_> = world.processes().into_iter().filter(|(_, name)| name == "palier-tree").collect();
        assert_eq!(workers.len(), 1);
        kill_process(workers[0].0, Signal::KILL).unwrap();
        world.write("go", "");
        assert_eq!(call.finish().changes(), ["deleted precious"]);
    });
}

#[test]
fn what_a_command_did_is_kept_even_if_its_claims_are_lost() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        world.write("precious", "work\n");
        let session = world.open(SHELL);
        let _call = world.start(&session, "bash", json!({ "command": "rm precious; sleep 600" }));
        eventually("it sleeps", || world.count("sleep") == 1);
        world.cut_power();
        world.write("mine", "");
        world.start_daemon();

        // Nothing tells the person's changes from the command's, so neither is undone unasked.
        let said = world.changes("undo");
        let id = said["message"].as_str().unwrap().split("`palier diff ").nth(1).unwrap().split('`').next().unwrap();
        assert_eq!(listed(&world.changes(&format!("diff {id}"))), ["created mine", "deleted precious"]);
        world.replays(&format!("undo {id} -- precious"));
        assert_eq!(world.sh("ls; cat precious"), "mine\nprecious\nwork\n");
    });
}

#[test]
fn a_file_takes_a_directorys_place_in_one_step() {
    as_user(|world| {
        world.write("a", "old\n");
        world.open(SHELL).run("rm a; mkdir a; touch a/b");
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).unwrap();
        inotify.add_watch(&world.workspace, AddWatchFlags::IN_DELETE).unwrap();
        world.replays("undo");
        assert_eq!(world.sh("ls -A; cat a"), "a\nold\n");
        // A kill just after such a deletion would leave neither.
        assert!(inotify.read_events().unwrap().iter().all(|event| event.name != Some("a".into())));
    });
}
