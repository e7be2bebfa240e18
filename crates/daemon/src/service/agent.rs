//! The service that frameworks call.

use std::sync::Arc;

use palier_api::v1::agent_service_server::AgentService;
use palier_api::v1::{self, call_event, download_response, interact_request, tool_call, upload_request};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::jobs;
use super::open::open;
use super::reply::{Replies, Reply};
use crate::call::{self, Client, Slot, Transfer, Work};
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
        work: Work,
        console: Option<Console>,
        wrap: fn(v1::CallEvent) -> T,
    ) -> Reply<Replies<T>> {
        let (events, receiver) = mpsc::channel(BUFFERED_EVENTS);
        let running =
            call::start(&self.0.sessions, &self.0.prompts, session_id, work, Client { events: Some(events), console })?;
        let slot = running.slot.clone();
        // The call drops its sender when it ends, and only then is its result awaited.
        let mut running = Some(running);
        let result = tokio_stream::once(()).filter_map(move |()| running.take()).then(call::Running::result);
        let result = result.map(|result| result.map(|result| call_event::Kind::Result(result).into()));
        let events = ReceiverStream::new(receiver).map(Ok).chain(result);
        Ok(holding(slot, Box::pin(events.map(move |event| Ok(wrap(event?))))))
    }

    /// Runs a call, and gives its result. Dropping the future cancels the call.
    async fn run<T>(&self, session_id: &str, work: Work, wrap: fn(Option<v1::ToolResult>) -> T) -> Reply<T> {
        let running = call::start(&self.0.sessions, &self.0.prompts, session_id, work, Client::default())?;
        Ok(holding(running.slot.clone(), wrap(Some(running.result().await?))))
    }
}

/// A response that keeps its call's slot until it is [delivered](super::delivery).
fn holding<T>(slot: Slot, message: T) -> Response<T> {
    let mut response = Response::new(message);
    response.extensions_mut().insert(slot);
    response
}

fn tool_of(call: Option<v1::ToolCall>) -> Result<Work, Status> {
    call.and_then(|call| call.tool.map(Work::Tool))
        .ok_or_else(|| Status::invalid_argument("`call` must name a tool that this daemon knows"))
}

#[tonic::async_trait]
impl AgentService for Service {
    type HoldSessionStream = Replies<v1::HoldSessionResponse>;
    type InvokeStreamStream = Replies<v1::InvokeStreamResponse>;
    type InteractStream = Replies<v1::InteractResponse>;
    type DownloadStream = Replies<v1::DownloadResponse>;
    type FollowJobStream = Replies<v1::FollowJobResponse>;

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
        self.run(&session_id, tool_of(call)?, |result| v1::InvokeResponse { result }).await
    }

    async fn invoke_stream(&self, request: Request<v1::InvokeStreamRequest>) -> Reply<Self::InvokeStreamStream> {
        let v1::InvokeStreamRequest { session_id, call } = request.into_inner();
        self.stream(&session_id, tool_of(call)?, None, |event| v1::InvokeStreamResponse { event: Some(event) })
    }

    async fn interact(&self, request: Request<Streaming<v1::InteractRequest>>) -> Reply<Self::InteractStream> {
        let mut input = request.into_inner();
        let Some(interact_request::Kind::Start(start)) = input.message().await?.and_then(|first| first.kind) else {
            return Err(Status::invalid_argument("the first message must be `start`"));
        };
        let bash = start.bash.ok_or_else(|| Status::invalid_argument("`start.bash` is required"))?;
        let console = Console { input, terminal: start.terminal };
        let work = Work::Tool(tool_call::Tool::Bash(bash));
        self.stream(&start.session_id, work, Some(console), |event| v1::InteractResponse { event: Some(event) })
    }

    async fn upload(&self, request: Request<Streaming<v1::UploadRequest>>) -> Reply<v1::UploadResponse> {
        let mut messages = request.into_inner();
        let Some(upload_request::Kind::Start(start)) = messages.message().await?.and_then(|first| first.kind) else {
            return Err(Status::invalid_argument("the first message must be `start`"));
        };
        let work = Work::Transfer(Transfer::Upload(start.path, messages.into()));
        self.run(&start.session_id, work, |result| v1::UploadResponse { result }).await
    }

    async fn download(&self, request: Request<v1::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let v1::DownloadRequest { session_id, path } = request.into_inner();
        self.stream(&session_id, Work::Transfer(Transfer::Download(path)), None, |event| v1::DownloadResponse {
            kind: Some(match event.kind {
                Some(call_event::Kind::Result(result)) => download_response::Kind::Result(result),
                Some(call_event::Kind::Stdout(data)) => download_response::Kind::Data(data),
                _ => download_response::Kind::Data(Vec::new()),
            }),
        })
    }

    async fn stat(&self, request: Request<v1::StatRequest>) -> Reply<v1::StatResponse> {
        let v1::StatRequest { session_id, path } = request.into_inner();
        self.run(&session_id, Work::Transfer(Transfer::Stat(path)), |result| v1::StatResponse { result }).await
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Reply<v1::ListJobsResponse> {
        let session = jobs::session(&self.0, &request.get_ref().session_id)?;
        Ok(Response::new(v1::ListJobsResponse { jobs: session.executor.jobs.describe() }))
    }

    async fn follow_job(&self, request: Request<v1::FollowJobRequest>) -> Reply<Self::FollowJobStream> {
        jobs::follow(&self.0, request.into_inner()).map(Response::new)
    }

    async fn list_reports(&self, request: Request<v1::ListReportsRequest>) -> Reply<v1::ListReportsResponse> {
        let session = self.0.sessions.get(&request.get_ref().session_id)?;
        Ok(Response::new(v1::ListReportsResponse { reports: Some(session.reports()) }))
    }
}
