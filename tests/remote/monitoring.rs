//! Metrics, JSON logs, traces and the log's stream.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use palier_api::v1;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Fleet, bash};
use crate::harness::{SHELL, USER_LANDLOCK, as_user, assert_has, on};

#[test]
fn metrics_count_calls_prompts_sessions_refusals_gaps_and_the_store() {
    on(&[USER_LANDLOCK], |world| {
        let fleet = Fleet::start(world, "");
        let client = fleet.agent("ci");
        let (session, asking) = (fleet.open(&client, "shell"), fleet.open(&client, "safety = \"neutral\""));
        session.run("echo made > note");
        session.call("read_file", json!({ "path": "note" }));
        session.call("read_file", json!({ "path": world.outside }));
        session.call("made-up\"tool", json!({}));
        fleet.try_open(&client, fleet.request("missing")).unwrap_err();
        let mut approver = world.approver();
        let _pending = world.start(&asking, "write_file", json!({ "path": "new", "content": "" }));
        approver.prompt();

        let page = fleet.page("/metrics");
        for line in [
            "content-type: application/openmetrics-text",
            "palier_calls_total{tool=\"bash\",status=\"ok\"} 1\n",
            "palier_calls_total{tool=\"read_file\",status=\"denied\"} 1\n",
            "palier_calls_total{tool=\"unknown\",status=\"error\"} 1\n",
            "palier_call_duration_seconds_count{tool=\"read_file\"} 2\n",
            "palier_refusals_total{reason=\"outside_workspace\"} 1\n",
            "palier_refusals_total{reason=\"session\"} 1\n",
            "palier_prompts_waiting 1\n",
            "palier_connections 1\n",
            "palier_sessions{level=\"neutral\"} 1\n",
            "palier_sessions{level=\"yolo\"} 0\n",
            &format!("palier_session_gaps{{gap=\"{}\"}} ", session.info.gaps[0].name),
        ] {
            assert_has(&page, line);
        }
        assert!(regex::Regex::new("palier_store_bytes\\{store=\"undo\"\\} [1-9]").unwrap().is_match(&page), "{page}");
        assert!(page.ends_with("# EOF\n") && !page.contains("note") && !page.contains("made"), "{page}");
        assert_has(&fleet.page("/other"), "404");
    });
}

#[test]
fn each_line_of_the_json_log_is_an_object() {
    as_user(|world| {
        world.stop_daemon(Signal::TERM);
        std::fs::remove_file(world.root.join("daemon.log")).unwrap();
        world.start_daemon_with(&[("PALIER_LOG_FORMAT", "json")]);
        world.open(SHELL).run("echo \"one\"\necho '{\"level\":\"ERROR\"}'");
        world.stop_daemon(Signal::TERM);
        let lines = Vec::from_iter(world.daemon_log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"] != "ERROR"));
        let result = lines.iter().find(|line| line["message"] == "result").unwrap();
        assert_eq!((&result["tool"], &result["outcome"]), (&json!("bash"), &json!("ok")));
    });
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<ExportTraceServiceRequest>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.0.lock().unwrap().push(request.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

#[test]
fn a_trace_continues_the_callers_and_has_no_contents() {
    as_user(|world| {
        let (collector, listener) =
            (Collector::default(), world.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let incoming = tokio_stream::wrappers::TcpListenerStream::new(listener);
        let service = TraceServiceServer::new(collector.clone());
        world.runtime.spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        world.stop_daemon(Signal::TERM);
        world.start_daemon_with(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)]);

        let session = world.open(SHELL);
        // The second is not sampled.
        for flags in ["01", "00"] {
            let call = Some(v1::ToolCall { tool: Some(bash("echo confidential > confidential.txt; cat *.txt")) });
            let mut request = tonic::Request::new(v1::InvokeRequest { session_id: session.info.id.clone(), call });
            let parent = format!("00-{}-{}-{flags}", "ab".repeat(16), "cd".repeat(8));
            request.metadata_mut().insert("traceparent", parent.parse().unwrap());
            world.block_on(session.client.agent.clone().invoke(request)).unwrap();
        }
        session.call("read_file", json!({ "path": "/confidential" }));
        world.stop_daemon(Signal::TERM);

        let exports = collector.0.lock().unwrap();
        let scopes = exports.iter().flat_map(|export| &export.resource_spans).flat_map(|it| &it.scope_spans);
        let spans = Vec::from_iter(scopes.flat_map(|scope| &scope.spans));
        assert_eq!(
            Vec::from_iter(spans.iter().map(|span| &span.name)),
            ["execute_tool bash", "execute_tool read_file"]
        );
        assert_eq!((&spans[0].trace_id[..], &spans[0].parent_span_id[..]), (&[0xab; 16][..], &[0xcd; 8][..]));
        assert_eq!(spans[1].status.as_ref().unwrap().message, "outside_workspace");
        let all = format!("{exports:?}");
        assert!(all.contains(&session.info.id) && !all.contains("confidential") && !all.contains("project"), "{all}");
    });
}

#[test]
fn the_log_streams_from_a_cursor() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let (session, operator) =
            (fleet.open(&fleet.agent("ci"), "security-auditor"), fleet.operator("on-call").operator);
        // More than one message can hold.
        for number in 0..150 {
            session.call("grep", json!({ "pattern": "x", "path": format!("{number}{}", "/long".repeat(800)) }));
        }
        let read = |request| world.block_on(operator.clone().read_log(request)).unwrap().into_inner();
        let whole = |request| {
            let mut stream = read(request);
            Vec::from_iter(std::iter::from_fn(|| world.block_on(stream.message()).unwrap()).map(|page| page.events))
        };
        let pages = whole(v1::ReadLogRequest::default());
        let (all, stored) = (pages.concat(), world.log(&[]));
        assert!(pages.len() > 1);
        assert_eq!(
            Vec::from_iter(all.iter().map(|it| json!(it.id))),
            Vec::from_iter(stored.iter().map(|it| it["id"].clone()))
        );
        assert_eq!(whole(v1::ReadLogRequest { after_id: all[9].id, ..Default::default() }).concat(), all[10..]);
        assert_eq!(whole(v1::ReadLogRequest { last: Some(2), ..Default::default() }).concat(), all[all.len() - 2..]);

        let after_id = all.last().unwrap().id;
        let mut followed =
            read(v1::ReadLogRequest { after_id, follow: true, outcome: "closed".into(), ..Default::default() });
        session.call("list_dir", json!({}));
        session.close();
        let events = world.block_on(followed.message()).unwrap().unwrap().events;
        assert_eq!((events.len(), &events[0].session_id), (1, &session.info.id));
    });
}
