//! The service that frameworks call.

use std::sync::Arc;

use palier_api::v1::agent_service_server::AgentService;
use palier_api::v1::{self, call_event, interact_request, tool_call};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::open::open;
use super::reply::{Replies, Reply};
use crate::call::{self, Client, Slot};
use crate::command::Console;
use crate::daemon::Daemon;

pub struct Service(pub Arc<Daemon>);

/// How many pieces of output wait for a slow client before the command has to.
const BUFFERED_EVENTS: usize = 8;

impl Service {
    /// Starts a call and streams its events. Dropping the stream cancels the call.
    fn stream<T: 'static>(
        &self,
        session_id: &str,
        tool: tool_call::Tool,
        console: Option<Console>,
        wrap: fn(Option<v1::CallEvent>) -> T,
    ) -> Reply<Replies<T>> {
        let (events, receiver) = mpsc::channel(BUFFERED_EVENTS);
        let running =
            call::start(&self.0.sessions, &self.0.prompts, session_id, tool, Client { events: Some(events), console })?;
        let slot = running.slot.clone();
        // The call drops its sender when it ends, and only then is its result awaited.
        let mut running = Some(running);
        let result = tokio_stream::once(()).filter_map(move |()| running.take()).then(call::Running::result);
        let result = result.map(|result| result.map(|result| call_event::Kind::Result(result).into()));
        let events = ReceiverStream::new(receiver).map(Ok).chain(result);
        Ok(holding(slot, Box::pin(events.map(move |event| Ok(wrap(Some(event?)))))))
    }
}

/// A response that keeps its call's slot until it is [delivered](super::delivery).
fn holding<T>(slot: Slot, message: T) -> Response<T> {
    let mut response = Response::new(message);
    response.extensions_mut().insert(slot);
    response
}

fn tool_of(call: Option<v1::ToolCall>) -> Result<tool_call::Tool, Status> {
    call.and_then(|call| call.tool)
        .ok_or_else(|| Status::invalid_argument("`call` must name a tool that this daemon knows"))
}

#[tonic::async_trait]
impl AgentService for Service {
    type HoldSessionStream = Replies<v1::HoldSessionResponse>;
    type InvokeStreamStream = Replies<v1::InvokeStreamResponse>;
    type InteractStream = Replies<v1::InteractResponse>;

    async fn open_session(&self, request: Request<v1::OpenSessionRequest>) -> Reply<v1::OpenSessionResponse> {
        let session = open(&self.0, request.into_inner()).await?;
        Ok(Response::new(v1::OpenSessionResponse { session: Some(session.description.clone()) }))
    }

    async fn describe_session(
        &self,
        request: Request<v1::DescribeSessionRequest>,
    ) -> Reply<v1::DescribeSessionResponse> {
        let session = self.0.sessions.get(&request.get_ref().session_id)?;
        Ok(Response::new(v1::DescribeSessionResponse { session: Some(session.description.clone()) }))
    }

    async fn hold_session(&self, request: Request<v1::HoldSessionRequest>) -> Reply<Self::HoldSessionStream> {
        let session = self.0.sessions.get(&request.get_ref().session_id)?;
        let (sender, receiver) = mpsc::channel(1);
        let daemon = Arc::clone(&self.0);
        tokio::spawn(async move {
            let _in_use = session.begin_use();
            let _ = sender.send(Ok(v1::HoldSessionResponse {})).await;
            tokio::select! {
                () = session.closing.cancelled() => {}
                () = sender.closed() => daemon.sessions.close(&session, "its client went away").await,
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(receiver))))
    }

    async fn close_session(&self, request: Request<v1::CloseSessionRequest>) -> Reply<v1::CloseSessionResponse> {
        let session = self.0.sessions.get(&request.get_ref().session_id)?;
        self.0.sessions.close(&session, "its client closed it").await;
        Ok(Response::new(v1::CloseSessionResponse { reports: Some(session.reports()) }))
    }

    async fn list_tools(&self, request: Request<v1::ListToolsRequest>) -> Reply<v1::ListToolsResponse> {
        let session = self.0.sessions.get(&request.get_ref().session_id)?;
        let tools = session.rights.tools.iter().filter_map(|tool| {
            let (mut description, input_schema) = palier_api::json::definition(tool.name())?;
            description += match (tool, session.rights.keep_variables) {
                (palier_policy::Tool::Bash, true) => " Exported variables and an activated venv last between calls.",
                (palier_policy::Tool::Bash, false) => " Variables do not last between calls.",
                _ => "",
            };
            let (read_only, destructive) = (tool.is_read_only(), tool.is_destructive());
            Some(v1::ToolDefinition { name: tool.name().to_owned(), description, input_schema, read_only, destructive })
        });
        Ok(Response::new(v1::ListToolsResponse { tools: tools.collect() }))
    }

    async fn invoke(&self, request: Request<v1::InvokeRequest>) -> Reply<v1::InvokeResponse> {
        let v1::InvokeRequest { session_id, call } = request.into_inner();
        let running = call::start(&self.0.sessions, &self.0.prompts, &session_id, tool_of(call)?, Client::default())?;
        Ok(holding(running.slot.clone(), v1::InvokeResponse { result: Some(running.result().await?) }))
    }

    async fn invoke_stream(&self, request: Request<v1::InvokeStreamRequest>) -> Reply<Self::InvokeStreamStream> {
        let v1::InvokeStreamRequest { session_id, call } = request.into_inner();
        self.stream(&session_id, tool_of(call)?, None, |event| v1::InvokeStreamResponse { event })
    }

    async fn interact(&self, request: Request<Streaming<v1::InteractRequest>>) -> Reply<Self::InteractStream> {
        let mut input = request.into_inner();
        let Some(interact_request::Kind::Start(start)) = input.message().await?.and_then(|first| first.kind) else {
            return Err(Status::invalid_argument("the first message must be `start`"));
        };
        let bash = start.bash.ok_or_else(|| Status::invalid_argument("`start.bash` is required"))?;
        let console = Console { input, terminal: start.terminal };
        self.stream(&start.session_id, tool_call::Tool::Bash(bash), Some(console), |event| v1::InteractResponse {
            event,
        })
    }

    async fn list_reports(&self, request: Request<v1::ListReportsRequest>) -> Reply<v1::ListReportsResponse> {
        let session = self.0.sessions.get(&request.get_ref().session_id)?;
        Ok(Response::new(v1::ListReportsResponse { reports: Some(session.reports()) }))
    }
}
