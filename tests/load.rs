//! Many sessions and many calls at once. `make load` runs it at full size.

use std::fs;
use std::time::Duration;

use palier_api::client::Client;
use palier_api::v1::{self, Status, tool_call::Tool};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::{Value, json};

use crate::harness::*;
use crate::undo::EVERY_TOOL;

const WORKSPACES: usize = 4;

/// What the daemon holds.
#[derive(Debug, PartialEq)]
struct Holdings {
    descriptors: usize,
    processes: usize,
    mounts: usize,
    session_dirs: usize,
}

fn holdings(world: &World) -> Holdings {
    let process = format!("/proc/{}", world.daemon_pid().as_raw_nonzero());
    Holdings {
        descriptors: fs::read_dir(format!("{process}/fd")).unwrap().count(),
        processes: world.processes().len(),
        mounts: fs::read_to_string(format!("{process}/mountinfo"))
            .unwrap()
            .matches(world.root.to_str().unwrap())
            .count(),
        session_dirs: fs::read_dir(world.dirs.state.join("sessions")).unwrap().count(),
    }
}

async fn call(client: &mut Client, session: &str, tool: &str, arguments: Value) -> Reply {
    let call = Tool::Json(v1::JsonCall { name: tool.to_owned(), arguments: arguments.to_string() });
    client.invoke(session, call).await.unwrap().into()
}

/// One session's calls. It has a file of its own, whose content it knows, so every result can be checked.
async fn work(mut client: Client, session: v1::Session, number: usize, calls: usize) {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[number as u8; 32]);
    let (id, level, dir) = (&session.id, session.level(), format!("s{number}"));
    let (path, mut version) = (format!("{dir}/file"), format!("<{number}.first>"));
    for step in 0..calls {
        let next = format!("<{number}.{step}>");
        let (tool, arguments, needs) = match random.next_u32() % 20 {
            0..8 => ("read_file", json!({ "path": path }), v1::Level::Safe),
            8..10 => ("grep", json!({ "pattern": "<", "path": dir }), v1::Level::Safe),
            10..12 => ("list_dir", json!({ "path": dir }), v1::Level::Safe),
            12..14 => ("write_file", json!({ "path": path, "content": next }), v1::Level::Neutral),
            14..16 => {
                ("edit_file", json!({ "path": path, "old_string": version, "new_string": next }), v1::Level::Neutral)
            }
            16..19 => ("bash", json!({ "command": format!("cat {path}") }), v1::Level::Destructive),
            _ => {
                ("bash", json!({ "command": format!("cat {path}; printf '{next}' > {path}") }), v1::Level::Destructive)
            }
        };
        let writes = arguments.to_string().contains(&next);
        let reply = call(&mut client, id, tool, arguments).await;
        let reply = reply.expect(if level >= needs { Status::Ok } else { Status::Denied });
        match tool {
            _ if level < needs => continue,
            "read_file" => assert_eq!(reply.text("content"), version),
            "grep" => assert_eq!(reply.output["matches"][0]["text"], version),
            "list_dir" => assert_eq!(reply.output["entries"][0]["size"], version.len()),
            "bash" => assert_eq!(
                (reply.stdout(), !writes || reply.changes().contains(&format!("modified {path}"))),
                (&*version, true)
            ),
            _ => {}
        }
        if writes {
            version = next;
        }
    }
    assert_eq!(fs::read_to_string(format!("{}/{path}", session.workspace)).unwrap(), version);
}

/// Opens all the sessions, runs them side by side, and closes them.
fn run(world: &World, sessions: usize, calls: usize) {
    let open = |number: usize| {
        let workspace = world.home.join(format!("w{}", number % WORKSPACES));
        world.write(workspace.join(format!("s{number}/file")), format!("<{number}.first>"));
        let request = world.request([EVERY_TOOL, "safety = 'safe'", "auto_approve = true"][number % 3]);
        world.try_open(v1::OpenSessionRequest { workspace: workspace.display().to_string(), ..request }).unwrap()
    };
    let open: Vec<_> = (0..sessions).map(open).collect();
    let start = |(number, session): (usize, &Session)| {
        world.runtime.spawn(work(session.client.clone(), session.info.clone(), number, calls / sessions))
    };
    let running: Vec<_> = open.iter().enumerate().map(start).collect();
    running.into_iter().for_each(|task| world.block_on(task).unwrap());
    open.iter().for_each(|session| drop(session.close()));
}

#[test]
fn many_sessions_get_right_results_and_leave_nothing_behind() {
    let (sessions, calls) = if std::env::var_os("PALIER_FULL_LOAD").is_some() { (200, 100_000) } else { (24, 2400) };
    as_user(|world| {
        // The store and each workspace's worker outlive the sessions, so they are there before the count is taken.
        run(world, 3 * WORKSPACES, 120);
        eventually("the first sessions have gone", || holdings(world).processes == WORKSPACES + 1);
        std::thread::sleep(Duration::from_millis(200));
        let (before, memory) = (holdings(world), world.daemon_memory("RssAnon"));

        run(world, sessions, calls);
        eventually(&format!("the daemon is back at {before:?}"), || holdings(world) == before);
        let results = || world.log(&[]).iter().filter(|event| event["kind"] == "result").count();
        eventually("every result is in the log", || results() == calls + 120);
        println!("{before:?}; {memory} MiB at first, {} MiB at the peak", world.daemon_memory("VmHWM"));
        eventually("its memory is given back", || world.daemon_memory("RssAnon") <= memory + 4);
        println!("{} MiB afterwards", world.daemon_memory("RssAnon"));
    });
}

#[test]
fn a_slow_reader_and_a_flood_do_not_stall_another_session() {
    as_user(|world| {
        world.write("file", "content");
        let (deaf, flooding, other) = (world.open(SHELL), world.open(SHELL), world.open(SHELL));
        let yes =
            Tool::Bash(v1::BashArgs { command: "yes".to_owned(), timeout_seconds: Some(600), ..Default::default() });
        let request =
            v1::InvokeStreamRequest { session_id: deaf.info.id.clone(), call: Some(v1::ToolCall { tool: Some(yes) }) };
        let _unread = world.block_on(deaf.client.clone().agent.invoke_stream(request)).unwrap();
        let output = world.start(&flooding, "bash", json!({ "command": "cat /dev/zero", "timeout_seconds": 600 }));
        let flood = |_| {
            let (mut client, id) = (flooding.client.clone(), flooding.info.id.clone());
            world.runtime.spawn(async move {
                loop {
                    call(&mut client, &id, "read_file", json!({ "path": "file" })).await;
                }
            })
        };
        let floods: Vec<_> = (0..100).map(flood).collect();
        eventually("both run", || world.count("yes") + world.count("cat") == 2);

        for _ in 0..10 {
            assert_eq!(world.start(&other, "read_file", json!({ "path": "file" })).finish().text("content"), "content");
            assert_eq!(world.start(&other, "bash", json!({ "command": "head file" })).finish().stdout(), "content");
        }
        assert!(output.is_waiting() && floods.iter().all(|flood| !flood.is_finished()));
        floods.iter().for_each(tokio::task::JoinHandle::abort);
        assert!(world.daemon_memory("VmHWM") < 200);
    });
}
