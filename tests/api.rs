//! The gRPC API: sessions, calls, limits, and the daemon's life.

use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use palier_api::v1::tool_call::Tool;
use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, Status, call_event};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::*;

fn bash_call(command: &str) -> Option<v1::ToolCall> {
    Some(v1::ToolCall { tool: Some(Tool::Bash(v1::BashArgs { command: command.into(), ..Default::default() })) })
}

fn is_open(world: &World, session: &Session) -> bool {
    let sessions = world.block_on(world.client().operator.list_sessions(v1::ListSessionsRequest {})).unwrap();
    sessions.get_ref().sessions.iter().any(|open| open.id == session.info.id)
}

#[test]
fn a_session_says_what_it_is_and_is_gone_once_closed() {
    as_user(|world| {
        let session = world.open("pr-reviewer");
        let info = &session.info;
        assert_eq!((info.level(), info.display_name.as_str()), (v1::Level::Safe, "PR Reviewer"));
        assert_eq!(info.tools, ["read_file", "grep", "list_dir"]);
        assert_has(&info.system_prompt, "structured report");
        assert_has(&info.enforcement.as_ref().unwrap().protections[0], "only read");
        assert_eq!(info.gaps, []);

        let describe = || {
            world.block_on(
                world.client().agent.describe_session(v1::DescribeSessionRequest { session_id: info.id.clone() }),
            )
        };
        assert_eq!(describe().unwrap().into_inner().session.as_ref(), Some(info));
        session.close();
        assert_eq!(describe().unwrap_err().code(), Code::NotFound);
        eventually("its worker ends", || session_processes(world).is_empty());
    });
}

#[test]
fn every_tool_has_a_schema_for_a_model() {
    as_user(|world| {
        let session = world.open("deployer");
        let request = v1::ListToolsRequest { session_id: session.info.id.clone() };
        let tools = world.block_on(world.client().agent.list_tools(request)).unwrap().into_inner().tools;
        assert_eq!(tools.iter().map(|tool| tool.name.clone()).collect::<Vec<_>>(), session.info.tools);
        for tool in &tools {
            let schema: Value = serde_json::from_str(&tool.input_schema).unwrap();
            assert!(schema["type"] == "object" && !tool.description.is_empty(), "{tool:?}");
        }
        assert!(tools[0].read_only && tools.iter().any(|tool| tool.name == "bash" && tool.destructive));
    });
}

#[test]
fn a_typed_call_gets_a_typed_result() {
    as_user(|world| {
        world.write("a.txt", "one\ntwo\n");
        let session = world.open("security-auditor");
        let call = Tool::ReadFile(v1::ReadFileArgs { path: "a.txt".into(), offset: Some(1), ..Default::default() });
        let result = world.block_on(world.client().invoke(&session.info.id, call)).unwrap();
        assert!(matches!(result.output, Some(Output::ReadFile(read)) if read.content == "two\n"));
    });
}

#[test]
fn opening_is_refused_with_the_cause() {
    as_user(|world| {
        let in_dir = |dir: &str| v1::OpenSessionRequest { workspace: dir.into(), ..world.request("security-auditor") };
        let mut huge_environment = world.request("security-auditor");
        huge_environment.environment.insert("BIG".into(), "x".repeat(2 << 20));
        for (request, code, cause) in [
            (world.request("nobody-by-this-name"), Code::NotFound, "nobody-by-this-name"),
            (world.request("\nsafety = \"high\""), Code::InvalidArgument, ":2"),
            (world.request("ci-pipeline"), Code::FailedPrecondition, "container"),
            (in_dir("/"), Code::PermissionDenied, "allow_workspaces"),
            (in_dir(world.home.to_str().unwrap()), Code::PermissionDenied, "home"),
            (in_dir("project"), Code::InvalidArgument, "absolute"),
            (in_dir("/no/such/place"), Code::InvalidArgument, "/no/such/place"),
            (world.request("[palier]\nread = [\"~/.local\"]"), Code::PermissionDenied, "Palier's store"),
            (huge_environment, Code::InvalidArgument, "environment"),
        ] {
            let refusal = world.try_open(request).unwrap_err();
            assert_eq!(refusal.code(), code, "{refusal}");
            assert_has(refusal.message(), cause);
        }
        world.config("[containers.default]\nimage = \"x\"\nnetwork = \"host\"");
        assert_has(world.try_open(world.request("ci-pipeline")).unwrap_err().message(), "config.toml:3");
        assert_eq!(world.open("silent-worker").info.warnings, [""; 0]);
        world.config("max_safety = \"safe\"");
        assert_eq!(world.open("silent-worker").info.level(), v1::Level::Safe);
        world.config("max_safety = 3");
        let session = world.open("silent-worker");
        assert_eq!(session.info.level(), v1::Level::Safe);
        assert_has(&session.info.warnings.concat(), "config.toml:1");
    });
}

#[test]
fn a_bad_argument_is_named_and_harms_nothing() {
    as_user(|world| {
        world.write("a.txt", "kept");
        let session = world.open(SHELL);
        for (tool, arguments, name) in [
            ("read_file", json!({}), "path"),
            ("read_file", json!({"path": "a.txt", "offset": -1}), "offset"),
            ("grep", json!({"pattern": "("}), "pattern"),
            ("grep", json!({"pattern": "x".repeat(1 << 20)}), "pattern"),
            ("write_file", json!({"path": "a.txt"}), "content"),
            ("write_file", json!({"path": "a.txt", "content": "x".repeat(33 << 20)}), "content"),
            ("edit_file", json!({"path": "a.txt", "old_string": "", "new_string": "x"}), "old_string"),
            ("bash", json!({"command": "rm a.txt", "timeout_seconds": 0}), "timeout_seconds"),
            ("bash", json!({"command": "rm a.txt\0"}), "command"),
            ("bash", json!({"command": format!("rm a.txt #{}", "x".repeat(1 << 20))}), "limit"),
            ("job_stop", json!({"job_id": "none"}), "job_id"),
            ("teleport", json!({}), "teleport"),
        ] {
            assert_has(&session.call(tool, arguments).expect(Status::Error).message, name);
        }
        let oversized = session.try_call("write_file", json!({"path": "a.txt", "content": "x".repeat(65 << 20)}));
        assert_eq!(oversized.unwrap_err().code(), tonic::Code::OutOfRange);
        assert_eq!(session.call("read_file", json!({"path": "a.txt"})).text("content"), "kept");
    });
}

#[test]
fn output_is_streamed_while_the_command_runs() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        let call = bash_call("echo first; until [ -e go ]; do sleep 0.01; done; echo second >&2; exit 3");
        let request = v1::InvokeStreamRequest { session_id: session.info.id.clone(), call };
        let mut stream = world.block_on(world.client().agent.invoke_stream(request)).unwrap().into_inner();
        let mut next = || world.block_on(stream.message()).unwrap().and_then(|message| message.event?.kind);
        assert!(matches!(next(), Some(call_event::Kind::Started(_))));
        assert_eq!(next(), Some(call_event::Kind::Stdout(b"first\n".to_vec())));
        world.write("go", "");
        assert_eq!(next(), Some(call_event::Kind::Stderr(b"second\n".to_vec())));
        let Some(call_event::Kind::Result(v1::ToolResult { output: Some(Output::Bash(output)), .. })) = next() else {
            panic!()
        };
        assert_eq!((output.exit_code, next()), (Some(3), None));
    });
}

#[test]
fn a_deadline_or_a_cancel_ends_the_command_and_not_the_session() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        let session_id = session.info.id.clone();
        let mut request = tonic::Request::new(v1::InvokeRequest {
            session_id: session_id.clone(),
            call: bash_call(&format!("touch ran; {STUBBORN}")),
        });
        request.set_timeout(Duration::from_secs(2));
        let late = world.block_on(world.client().agent.invoke(request)).unwrap_err();
        // Tonic's client has a timer of its own, which races with the daemon's. tests/delivery.rs tests the daemon's alone.
        let is_own_timer = late.code() == Code::Cancelled && late.message() == tonic::TimeoutExpired(()).to_string();
        assert!((late.code() == Code::DeadlineExceeded || is_own_timer) && world.exists("ran"), "{late}");
        eventually("the deadline ends every process", || world.count("sleep") == 0);

        let request = v1::InvokeStreamRequest { session_id, call: bash_call(STUBBORN) };
        let stream = world.block_on(world.client().agent.invoke_stream(request)).unwrap();
        eventually("the command runs", || world.count("sleep") == 2);
        drop(stream);
        eventually("the cancel ends every process", || world.count("sleep") == 0);
        assert_eq!(session.run("echo alive"), "alive\n");
    });
}

#[test]
fn an_abandoned_session_expires_and_a_held_one_ends_with_its_client() {
    as_user(|world| {
        let open = || {
            world
                .try_open(v1::OpenSessionRequest { idle_timeout_seconds: Some(2), ..world.request("security-auditor") })
                .unwrap()
        };
        let held = open();
        let hold = world
            .block_on(world.client().agent.hold_session(v1::HoldSessionRequest { session_id: held.info.id.clone() }))
            .unwrap();
        let abandoned = open();
        eventually("the abandoned session expires", || !is_open(world, &abandoned));
        assert!(is_open(world, &held));
        drop(hold);
        eventually("the held session closes", || !is_open(world, &held) && session_processes(world).is_empty());
    });
}

#[test]
fn too_many_calls_or_sessions_are_refused_at_once() {
    as_user(|world| {
        let session = world.open(SHELL);
        let job = session.call("bash", json!({"command": "sleep 600", "background": true}));
        let wait = Tool::JobOutput(v1::JobOutputArgs { job_id: job.text("job_id").into(), wait_seconds: Some(600) });
        let request = v1::InvokeStreamRequest {
            session_id: session.info.id.clone(),
            call: Some(v1::ToolCall { tool: Some(wait) }),
        };
        let mut client = world.client();
        let waiting: Vec<_> =
            (0..256).map(|_| world.block_on(client.agent.invoke_stream(request.clone())).unwrap()).collect();
        assert_eq!(session.try_call("list_dir", json!({})).unwrap_err().code(), Code::ResourceExhausted);
        drop(waiting);
        eventually("calls are taken again", || session.try_call("list_dir", json!({})).is_ok());

        let mut open = || world.block_on(client.agent.open_session(world.request("security-auditor")));
        (1..512).for_each(|_| drop(open().unwrap()));
        assert_has(open().unwrap_err().message(), "512 sessions");
        session.close();
        open().unwrap();
    });
}

#[test]
fn workers_that_die_are_replaced() {
    on_both_tiers(|world| {
        world.write("a.txt", "text");
        let session = world.open(SHELL);
        session.run("true");
        let workers = world.processes();
        assert!(workers.len() >= 3, "{workers:?}");
        for (pid, _) in &workers {
            let _ = kill_process(*pid, Signal::KILL);
        }
        eventually("they are dead", || world.processes().iter().all(|process| !workers.contains(process)));
        assert_eq!(session.call("read_file", json!({"path": "a.txt"})).text("content"), "text");
        assert_eq!(session.run("cat a.txt"), "text");
    });
}

#[test]
fn an_idle_file_worker_ends_and_the_next_does_without_grants_that_have_gone_or_become_links() {
    as_user(|world| {
        world.write("a.txt", "text");
        let read = world.write(world.outside.join("read.txt"), "granted");
        let linked = world.write(world.outside.join("linked.txt"), "granted");
        let session = world.open(&format!("safety = \"safe\"\n[palier]\nread = [{read:?}, {linked:?}]"));
        assert_eq!(session.call("read_file", json!({"path": linked})).text("content"), "granted");
        assert_eq!(session_processes(world).len(), 1);
        [&read, &linked].into_iter().try_for_each(std::fs::remove_file).unwrap();
        std::os::unix::fs::symlink(world.write(world.outside.join("other.txt"), "private"), &linked).unwrap();
        std::thread::sleep(Duration::from_secs(20));
        eventually("the worker has ended", || session_processes(world).is_empty());
        assert_eq!(session.call("read_file", json!({"path": "a.txt"})).text("content"), "text");
        session.call("read_file", json!({"path": linked})).stopped_by("outside_workspace");
    });
}

#[test]
fn a_worker_that_dies_in_a_call_fails_that_call_alone() {
    as_user(|world| {
        let file = std::fs::File::open(world.write("a.txt", "old")).unwrap();
        let session = world.open("silent-worker");
        let [(worker, _)] = session_processes(world)[..] else { panic!("{:?}", world.processes()) };
        // Frozen, the worker takes the request and cannot answer it.
        kill_process(worker, Signal::STOP).unwrap();
        std::thread::scope(|scope| {
            let edit = scope.spawn(|| {
                session.call("edit_file", json!({"path": "a.txt", "old_string": "old", "new_string": "new"}))
            });
            eventually("the call is under way", || world.daemon_log().contains("outcome=\"allowed\""));
            session.call("grep", json!({"pattern": "old"})).expect(Status::Ok);
            kill_process(worker, Signal::KILL).unwrap();
            assert_has(&edit.join().unwrap().expect(Status::Error).message, "worker");
        });
        assert_eq!(std::io::read_to_string(file).unwrap(), "old");
        session.call("write_file", json!({"path": "a.txt", "content": "new"})).expect(Status::Ok);
    });
}

#[test]
fn the_sockets_are_private() {
    as_user(|world| {
        let mode = |path: &std::path::Path| path.metadata().unwrap().mode() & 0o777;
        assert_eq!(
            [&world.dirs.runtime, &world.dirs.agent_socket(), &world.dirs.operator_socket()].map(|path| mode(path)),
            [0o700, 0o600, 0o600]
        );
    });
}

#[test]
#[ignore = "needs root"]
fn as_root_another_user_is_turned_away() {
    on(&[ROOT], |world| {
        for socket in [world.dirs.agent_socket(), world.dirs.operator_socket()] {
            // With the modes opened up, only the daemon's own check is left. A server greets whom it accepts.
            for path in [&world.dirs.runtime, &socket] {
                std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
            }
            let greeting = || UnixStream::connect(&socket).unwrap().read(&mut [0; 64]).unwrap();
            assert!(greeting() > 0);
            let as_stranger = || {
                let (uid, gid) = ordinary_user();
                become_user(uid, gid);
                greeting()
            };
            assert_eq!(std::thread::scope(|scope| scope.spawn(as_stranger).join().unwrap()), 0);
        }
    });
}

#[test]
fn a_second_daemon_is_refused_and_a_stale_socket_is_replaced() {
    as_user(|world| {
        let second = world.palier(&["serve"]);
        assert_eq!(second.status.code(), Some(1));
        assert_has(&String::from_utf8_lossy(&second.stderr), "already serving");

        let lost = world.open("security-auditor").info.id;
        world.stop_daemon(Signal::KILL);
        assert!(world.dirs.agent_socket().exists());
        world.start_daemon();
        let error = world.block_on(world.client().invoke(&lost, Tool::ListDir(Default::default()))).unwrap_err();
        assert_has(error.message(), "restarted");
    });
}

#[test]
fn the_log_has_a_span_for_each_call_and_no_contents() {
    as_user(|world| {
        world.write("a.txt", "read-content");
        let session = world.open(SHELL);
        session.call("read_file", json!({"path": "a.txt"})).expect(Status::Ok);
        session.call("bash", json!({"command": "cat - a.txt", "stdin": "input-content"})).expect(Status::Ok);
        let write = session.call("write_file", json!({"path": "b.txt", "content": "written-content"}));
        world.stop_daemon(Signal::TERM);
        let log = world.daemon_log() + &String::from_utf8_lossy(&world.palier(&["log", "--json"]).stdout);
        assert_has(&log, &format!("call{{id=\"{}\"", write.call_id));
        assert!(!log.contains("-content"), "{log}");
    });
}

#[test]
fn an_empty_profile_is_neutral_and_says_so() {
    as_user(|world| {
        world.profile("truncated", "\n");
        let info = world.open("truncated").info;
        assert_eq!(info.level(), v1::Level::Neutral);
        assert_has(&info.warnings.join("\n"), "empty");
    });
}

/// The daemon's descendants, but for the store's worker, which outlives every session.
fn session_processes(world: &World) -> Vec<(rustix::process::Pid, String)> {
    world.processes().into_iter().filter(|(_, name)| name != "palier-store").collect()
}
