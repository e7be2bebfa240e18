//! A gRPC reply on its way out: its deadline, and a client that does not read it.

use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use palier_api::v1::agent_service_client::AgentServiceClient;
use palier_api::v1::{self, tool_call::Tool};
use tonic::transport::Endpoint;
use tonic::{Code, Request};

use crate::harness::*;

fn call(name: &str, arguments: &str) -> Option<v1::ToolCall> {
    Some(v1::ToolCall { tool: Some(Tool::Json(v1::JsonCall { name: name.into(), arguments: arguments.into() })) })
}

fn within<T>(milliseconds: u64, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(Duration::from_millis(milliseconds));
    request
}

async fn dial(socket: std::path::PathBuf) -> std::io::Result<TokioIo<tokio::net::UnixStream>> {
    tokio::net::UnixStream::connect(socket).await.map(TokioIo::new)
}

#[test]
fn the_daemon_itself_reports_a_passed_deadline() {
    as_user(|world| {
        let session = world.open(SHELL);
        let (session_id, call) = (&session.info.id, call("bash", r#"{"command": "sleep 600"}"#));
        world.block_on(async {
            // A bare connection, since a gRPC library's own timer would usually come first.
            let stream = dial(world.dirs.agent_socket()).await.unwrap();
            let (sender, connection) =
                hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            tokio::spawn(connection);
            let service = tower::service_fn(move |request| sender.clone().send_request(request));
            let mut client = AgentServiceClient::with_origin(service, hyper::Uri::from_static("http://palier"));
            for milliseconds in (0..20).chain([300]) {
                let request = v1::InvokeRequest { session_id: session_id.clone(), call: call.clone() };
                let late = client.invoke(within(milliseconds, request)).await.unwrap_err();
                assert_eq!(late.code(), Code::DeadlineExceeded, "{late}");
            }
            let request = v1::InvokeStreamRequest { session_id: session_id.clone(), call: call.clone() };
            let mut events = client.invoke_stream(within(500, request)).await.unwrap().into_inner();
            let late = loop {
                match events.message().await {
                    Ok(event) => assert!(event.is_some()),
                    Err(status) => break status,
                }
            };
            assert_eq!(late.code(), Code::DeadlineExceeded, "{late}");
        });
        eventually("the commands have ended", || world.count("sleep") == 0);
        assert_eq!(session.run("echo alive"), "alive\n");
    });
}

#[test]
fn a_client_that_reads_no_replies_runs_out_of_calls_until_it_does() {
    as_user(|world| {
        world.write("page", "x".repeat(8 << 10));
        let (session, socket) = (world.open("security-auditor"), world.dirs.agent_socket());
        let (session_id, call) = (&session.info.id, call("read_file", r#"{"path": "page"}"#));
        let logged = || world.log(&[]).iter().filter(|event| event["kind"] == "result").count();
        // Each reply is larger than its window.
        let endpoint = Endpoint::from_static("http://palier").initial_stream_window_size(1024);
        let connecting = endpoint.connect_with_connector(tower::service_fn(move |_| dial(socket.clone())));
        let mut client = AgentServiceClient::new(world.block_on(connecting).unwrap());
        let mut read = || {
            let request = v1::InvokeStreamRequest { session_id: session_id.clone(), call: call.clone() };
            world.block_on(client.invoke_stream(request)).map_err(|status| status.code())
        };
        let mut unread = Vec::from_iter((0..256).map(|_| read().unwrap().into_inner()));
        eventually("every call has ended", || logged() == 256);
        assert_eq!(read().unwrap_err(), Code::ResourceExhausted);

        let mut first = unread.remove(0);
        while world.block_on(first.message()).unwrap().is_some() {}
        let _next = read().unwrap();
        assert_eq!(read().unwrap_err(), Code::ResourceExhausted);
        drop(unread);
        eventually("cancelling frees the calls", || read().is_ok());
    });
}
