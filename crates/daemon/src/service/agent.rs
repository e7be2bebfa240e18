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
use crate::clients::Caller;
use crate::command::Console;
use crate::daemon::Daemon;
use crate::limits;
use crate::requests::Key;
use crate::session::Session;
use crate::sync::lock;
use crate::task::spawn;
use crate::traces::Parent;

pub struct Service {
    pub daemon: Arc<Daemon>,
    pub caller: Caller,
}

/// How many pieces of output wait for a slow client before the command has to.
const BUFFERED_EVENTS: usize = 8;

impl Service {
    /// A session in which the caller may act.
    fn own(&self, id: &str) -> Result<Arc<Session>, Status> {
        self.daemon.sessions.get_if(id, |session| self.caller.acts_for(&session.owner))
    }

    /// A session that the caller may look at, and close.
    fn overseen(&self, id: &str) -> Result<Arc<Session>, Status> {
        if self.caller.is_operator() { self.daemon.sessions.get(id) } else { self.own(id) }
    }

    /// The first message of a stream. A remote client has a limited time for it.
    async fn first<T>(&self, messages: &mut Streaming<T>) -> Result<Option<T>, Status> {
        if self.caller.identity().is_none() {
            return messages.message().await;
        }
        let first = tokio::time::timeout(limits::REQUEST_TIME, messages.message()).await;
        first.map_err(|_| Status::deadline_exceeded("the stream's first message did not arrive in time"))?
    }

    fn start(&self, session_id: &str, work: Work, client: Client) -> Result<call::Running, Status> {
        call::start(&self.daemon.sessions, &self.daemon.prompts, self.own(session_id)?, work, client)
    }

    /// Starts a call and streams its events. Dropping the stream cancels the call, unless it has a `request_id`.
    fn stream<T: 'static>(
        &self,
        session_id: &str,
        work: Work,
        client: Client,
        wrap: fn(v1::CallEvent) -> T,
    ) -> Reply<Replies<T>> {
        let (events, receiver) = mpsc::channel(BUFFERED_EVENTS);
        let running = self.start(session_id, work, Client { events: Some(events), ..client })?;
        let slot = running.slot.clone();
        // The call drops its sender when it ends, and only then is its result awaited.
        let mut running = Some(running);
        let result = tokio_stream::once(()).filter_map(move |()| running.take()).then(call::Running::result);
        let result = result.map(|result| result.map(|result| call_event::Kind::Result(result).into()));
        let events = ReceiverStream::new(receiver).map(Ok).chain(result);
        Ok(holding(slot, Box::pin(events.map(move |event| Ok(wrap(event?))))))
    }

    /// Runs a call, and gives its result. Dropping the future cancels the call, unless it has a `request_id`.
    async fn run<T>(&self, id: &str, work: Work, client: Client, wrap: fn(Option<v1::ToolResult>) -> T) -> Reply<T> {
        let running = self.start(id, work, client)?;
        Ok(holding(running.slot.clone(), wrap(Some(running.result().await?))))
    }
}

/// A request's message, and what its metadata says of the client.
fn split<T>(request: Request<T>) -> (T, Client) {
    let trace = Parent::of(request.metadata());
    (request.into_inner(), Client { trace, ..Client::default() })
}

/// A response that keeps its call's slot until it is [delivered](super::delivery).
fn holding<T>(slot: Slot, message: T) -> Response<T> {
    let mut response = Response::new(message);
    response.extensions_mut().insert(slot);
    response
}

/// The `request_id` in a request's metadata, if it has one.
fn key_of<T>(request: &Request<T>) -> Result<Option<Key>, Status> {
    request.metadata().get(palier_api::REQUEST_ID).map(|id| Key::of(id.as_bytes())).transpose()
}

fn tool_of(call: Option<v1::ToolCall>, key: Option<Key>) -> Result<Work, Status> {
    let tool = call.and_then(|call| call.tool);
    let tool = tool.ok_or_else(|| Status::invalid_argument("`call` must name a tool that this daemon knows"))?;
    Ok(match key {
        Some(key) => Work::Once(key, tool),
        None => Work::Tool(tool),
    })
}

#[tonic::async_trait]
impl AgentService for Service {
    type HoldSessionStream = Replies<v1::HoldSessionResponse>;
    type InvokeStreamStream = Replies<v1::InvokeStreamResponse>;
    type InteractStream = Replies<v1::InteractResponse>;
    type DownloadStream = Replies<v1::DownloadResponse>;
    type FollowJobStream = Replies<v1::FollowJobResponse>;

    async fn open_session(&self, request: Request<v1::OpenSessionRequest>) -> Reply<v1::OpenSessionResponse> {
        let session = open(&self.daemon, &self.caller, request.into_inner()).await?;
        Ok(Response::new(v1::OpenSessionResponse { session: Some(session.description.clone()) }))
    }

    async fn describe_session(
        &self,
        request: Request<v1::DescribeSessionRequest>,
    ) -> Reply<v1::DescribeSessionResponse> {
        let session = self.overseen(&request.get_ref().session_id)?;
        Ok(Response::new(v1::DescribeSessionResponse { session: Some(session.description.clone()) }))
    }

    async fn hold_session(&self, request: Request<v1::HoldSessionRequest>) -> Reply<Self::HoldSessionStream> {
        let (session, daemon) = (self.own(&request.get_ref().session_id)?, Arc::clone(&self.daemon));
        let linger = self.caller.identity().and_then(|_| daemon.listen()).map(|listen| listen.linger);
        let (sender, receiver) = mpsc::channel(1);
        spawn(async move {
            let _in_use = session.begin_use();
            session.holds.send_modify(|open| *open += 1);
            let _ = sender.send(Ok(v1::HoldSessionResponse {})).await;
            let is_abandoned = async {
                sender.closed().await;
                session.holds.send_modify(|open| *open -= 1);
                let Some(linger) = linger else { return true };
                // Any other hold, open now or later, takes over.
                let mut holds = session.holds.subscribe();
                let is_last = *holds.borrow() == 0;
                is_last && tokio::time::timeout(linger, holds.changed()).await.is_err()
            };
            if session.closing.run_until_cancelled(is_abandoned).await == Some(true) {
                daemon.sessions.close(&session, "its client went away").await;
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(receiver))))
    }

    async fn close_session(&self, request: Request<v1::CloseSessionRequest>) -> Reply<v1::CloseSessionResponse> {
        let session = self.overseen(&request.get_ref().session_id)?;
        let by = if self.caller.acts_for(&session.owner) { "its client".to_owned() } else { self.caller.as_operator() };
        self.daemon.sessions.close(&session, &format!("{by} closed it")).await;
        let daemon = Arc::clone(&self.daemon);
        let _ = spawn(async move { daemon.remove_empty_workspaces().await }).await;
        Ok(Response::new(v1::CloseSessionResponse { reports: Some(session.reports()) }))
    }

    async fn list_tools(&self, request: Request<v1::ListToolsRequest>) -> Reply<v1::ListToolsResponse> {
        let session = self.overseen(&request.get_ref().session_id)?;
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
        let (key, (v1::InvokeRequest { session_id, call }, client)) = (key_of(&request)?, split(request));
        self.run(&session_id, tool_of(call, key)?, client, |result| v1::InvokeResponse { result }).await
    }

    async fn invoke_stream(&self, request: Request<v1::InvokeStreamRequest>) -> Reply<Self::InvokeStreamStream> {
        let (key, (v1::InvokeStreamRequest { session_id, call }, client)) = (key_of(&request)?, split(request));
        let work = tool_of(call, key)?;
        self.stream(&session_id, work, client, |event| v1::InvokeStreamResponse { event: Some(event) })
    }

    async fn cancel_call(&self, request: Request<v1::CancelCallRequest>) -> Reply<v1::CancelCallResponse> {
        let v1::CancelCallRequest { session_id, request_id } = request.into_inner();
        lock(&self.own(&session_id)?.requests).cancel(Key::of(request_id.as_bytes())?);
        Ok(Response::new(v1::CancelCallResponse {}))
    }

    async fn interact(&self, request: Request<Streaming<v1::InteractRequest>>) -> Reply<Self::InteractStream> {
        let (mut input, client) = split(request);
        let Some(interact_request::Kind::Start(start)) = self.first(&mut input).await?.and_then(|first| first.kind)
        else {
            return Err(Status::invalid_argument("the first message must be `start`"));
        };
        let bash = start.bash.ok_or_else(|| Status::invalid_argument("`start.bash` is required"))?;
        let client = Client { console: Some(Console { input, terminal: start.terminal }), ..client };
        let work = Work::Tool(tool_call::Tool::Bash(bash));
        self.stream(&start.session_id, work, client, |event| v1::InteractResponse { event: Some(event) })
    }

    async fn upload(&self, request: Request<Streaming<v1::UploadRequest>>) -> Reply<v1::UploadResponse> {
        let (mut messages, client) = split(request);
        let Some(upload_request::Kind::Start(start)) = self.first(&mut messages).await?.and_then(|first| first.kind)
        else {
            return Err(Status::invalid_argument("the first message must be `start`"));
        };
        let work = Work::Transfer(Transfer::Upload(start.path, messages.into()));
        self.run(&start.session_id, work, client, |result| v1::UploadResponse { result }).await
    }

    async fn download(&self, request: Request<v1::DownloadRequest>) -> Reply<Self::DownloadStream> {
        let (v1::DownloadRequest { session_id, path }, client) = split(request);
        self.stream(&session_id, Work::Transfer(Transfer::Download(path)), client, |event| v1::DownloadResponse {
            kind: Some(match event.kind {
                Some(call_event::Kind::Result(result)) => download_response::Kind::Result(result),
                Some(call_event::Kind::Stdout(data)) => download_response::Kind::Data(data),
                _ => download_response::Kind::Data(Vec::new()),
            }),
        })
    }

    async fn stat(&self, request: Request<v1::StatRequest>) -> Reply<v1::StatResponse> {
        let (v1::StatRequest { session_id, path }, client) = split(request);
        self.run(&session_id, Work::Transfer(Transfer::Stat(path)), client, |result| v1::StatResponse { result }).await
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Reply<v1::ListJobsResponse> {
        let session = jobs::readable(self.overseen(&request.get_ref().session_id)?)?;
        Ok(Response::new(v1::ListJobsResponse { jobs: session.executor.jobs.describe() }))
    }

    async fn follow_job(&self, request: Request<v1::FollowJobRequest>) -> Reply<Self::FollowJobStream> {
        jobs::follow(self.overseen(&request.get_ref().session_id)?, request.into_inner()).map(Response::new)
    }

    async fn list_reports(&self, request: Request<v1::ListReportsRequest>) -> Reply<v1::ListReportsResponse> {
        let session = self.own(&request.get_ref().session_id)?;
        Ok(Response::new(v1::ListReportsResponse { reports: Some(session.reports()) }))
    }
}
