//! One client cannot starve the others.

use std::io::Read;
use std::net::TcpStream;

use palier_api::v1::{self, Status};
use serde_json::json;
use tonic::Code;

use super::{Fleet, assert_fault};
use crate::harness::{as_user, assert_has, eventually};

#[test]
fn each_identity_has_its_own_sessions_and_calls() {
    as_user(|world| {
        let fleet = Fleet::start(world, "max_sessions = 2\nmax_calls = 2");
        let sessions = [(); 2].map(|()| fleet.open(&fleet.agent("ci"), "shell"));
        let third = || fleet.try_open(&fleet.agent("ci"), fleet.request("shell"));
        assert_fault(third(), Code::ResourceExhausted, "ci has 2 sessions");

        let wait = json!({ "command": "touch started.$$.$RANDOM; until [ -e go ]; do sleep 0.1; done" });
        let pending = sessions.each_ref().map(|session| world.start(session, "bash", wait.clone()));
        eventually("both run", || fleet.work.join("project").read_dir().unwrap().count() == 2);
        assert_fault(sessions[0].try_call("list_dir", json!({})), Code::ResourceExhausted, "`max_calls`");
        fleet.open(&fleet.agent("other"), "shell").run("touch go");
        assert_eq!(pending.map(|call| call.finish().code()), [0, 0]);
        sessions[0].run("true");
        sessions[1].close();
        third().unwrap();
    });
}

#[test]
fn an_identity_with_too_much_history_changes_nothing_until_that_is_freed() {
    as_user(|world| {
        let fleet = Fleet::start(world, "max_store = \"1MiB\"");
        let (client, write) = (fleet.agent("ci"), json!({ "path": "note", "content": "x" }));
        let empty =
            v1::OpenSessionRequest { workspace: String::new(), empty_workspace: true, ..fleet.request("shell") };
        let (large, session) = (fleet.try_open(&client, empty).unwrap(), fleet.open(&client, "shell"));
        large.run("head -c 3000000 /dev/urandom > data");
        eventually("it is over", || session.call("write_file", write.clone()).status == Status::Denied);
        assert_has(
            &session.call("bash", json!({ "command": "touch ran" })).stopped_by("no_space").message,
            "`max_store`",
        );
        assert!(!world.exists(fleet.work.join("project/ran")));
        session.call("list_dir", json!({})).expect(Status::Ok);
        fleet.open(&fleet.agent("other"), "shell").run("touch theirs");
        large.close();
        eventually("it has room", || session.call("write_file", write.clone()).status == Status::Ok);
    });
}

#[test]
fn repeats_and_other_streams_are_counted_too() {
    as_user(|world| {
        let fleet = Fleet::start(world, "max_sessions = 1\nmax_calls = 1");
        let session = fleet.open(&fleet.agent("ci"), "shell");
        let (mut agent, session_id) = (session.client.agent.clone(), || session.info.id.clone());
        let mut send = || {
            let call = Some(v1::ToolCall { tool: Some(super::bash("sleep 600")) });
            let mut request = tonic::Request::new(v1::InvokeStreamRequest { session_id: session_id(), call });
            request.metadata_mut().insert(palier_api::REQUEST_ID, 1.into());
            world.block_on(agent.invoke_stream(request))
        };
        let _waiting = [send().unwrap(), send().unwrap()];
        assert_fault(send(), Code::ResourceExhausted, "1 calls in flight");

        let mut hold = || world.block_on(agent.hold_session(v1::HoldSessionRequest { session_id: session_id() }));
        let _holds = Vec::from_iter((0..34).map(|_| hold().unwrap()));
        assert_fault(hold(), Code::ResourceExhausted, "36 requests and streams");
        world.palier(&["sessions", "close", "--all"]);
    });
}

#[test]
fn an_upload_cannot_fill_the_stores_disk() {
    as_user(|world| {
        let fleet = Fleet::start(world, "max_store = \"4MiB\"");
        fleet.agent("ci");
        let upload = |bytes| {
            world.write("file", vec![0; bytes]);
            fleet.laptop("ci", &["upload", "-a", "shell", "--empty-workspace", "file", "file"]).output().unwrap()
        };
        assert_has(&String::from_utf8_lossy(&upload(5 << 20).stderr), "over its `max_store`");
        assert!(upload(3 << 20).status.success());
    });
}

#[test]
fn a_huge_request_is_refused_and_its_session_goes_on() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let session = fleet.open(&fleet.agent("ci"), "shell");
        let write = |bytes| {
            let arguments = v1::WriteFileArgs { path: "big".into(), content: "x".repeat(bytes), ..Default::default() };
            world.block_on(session.client.clone().invoke(&session.info.id, v1::tool_call::Tool::WriteFile(arguments)))
        };
        assert_fault(write(17 << 20), Code::OutOfRange, "16 MiB");
        assert_eq!(write(2 << 20).unwrap().status(), Status::Ok);
    });
}

#[test]
fn silent_connections_are_closed_and_keep_nobody_out() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let idle = fleet.agent("idle");
        // More than may wait at once.
        let silent = Vec::from_iter((0..600).map(|_| TcpStream::connect(fleet.address()).unwrap()));
        fleet.open(&fleet.agent("ci"), "security-auditor").close();
        for mut stream in silent {
            stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        }
        eventually("the one that asked nothing is closed", || {
            fleet.page("/metrics").contains("palier_connections 0\n")
        });
        fleet.open(&idle, "security-auditor");
    });
}

#[test]
fn an_identity_has_a_limited_number_of_connections() {
    as_user(|world| {
        let fleet = Fleet::start(world, "max_sessions = 1");
        let asks = |client: &palier_api::client::Client| {
            world.block_on(client.agent.clone().describe_session(v1::DescribeSessionRequest::default()))
        };
        let open = Vec::from_iter(
            (0..34).map(|_| fleet.agent("ci")).inspect(|it| assert_fault(asks(it), Code::NotFound, "no such")),
        );
        assert_fault(asks(&fleet.agent("ci")), Code::ResourceExhausted, "34 connections");
        assert_fault(asks(&fleet.agent("other")), Code::NotFound, "no such");
        drop(open);
        eventually("there is room", || asks(&fleet.agent("ci")).unwrap_err().code() == Code::NotFound);
    });
}
