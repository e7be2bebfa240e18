//! The requests of an MCP client.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use palier_api::v1::{self, ErrorCode};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, DiscoverResult, ElicitRequest, Implementation, InitializeRequestParams,
    InitializeResult, InputRequest, InputRequiredResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;

use crate::call::{Call, Stage};
use crate::connection::Connector;
use crate::results::{self, Failure};
use crate::{elicit, form, progress};

type Context = RequestContext<RoleServer>;

/// The key of the one input that a result asks for.
const INPUT: &str = "palier";
/// How long to keep the result of a parked call for a client that has not come back.
const PARKED_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Server {
    connector: Arc<Connector>,
    /// By the id of the prompt, which is the state that the client sends back.
    parked: Mutex<HashMap<String, Parked>>,
}

/// From revision 2026-07-28 a server sends no requests: its result asks for input, and the client repeats the call
/// with the answer. Meanwhile the call at the daemon goes on waiting, so that what was shown is what runs, and once.
struct Parked {
    call: Call,
    prompt: Arc<v1::Prompt>,
    since: Instant,
}

/// What to reply to the client.
enum Outcome {
    Done(Arc<v1::ToolResult>),
    NeedsInput(Arc<v1::Prompt>, Box<ElicitRequest>),
}

impl Server {
    pub fn new(connector: Arc<Connector>) -> Self {
        Self { connector, parked: Mutex::default() }
    }

    /// With no session the handshake still succeeds, and the cause is given here and for each later request. A host
    /// such as Vibe drops the text of a failed handshake, but shows that of a failed call.
    async fn instructions(&self) -> Option<String> {
        match self.connector.current().await {
            Ok(connection) => Some(connection.session.system_prompt.clone()).filter(|prompt| !prompt.is_empty()),
            Err(cause) => Some(cause),
        }
    }

    fn elicits(&self, context: &Context) -> bool {
        self.connector.options.elicitation && elicit::is_offered(context)
    }

    async fn run(&self, request: CallToolRequestParams, context: &Context) -> Result<CallToolResponse, Failure> {
        let mut call = match &request.request_state {
            Some(state) => {
                let reply = request.input_responses.and_then(|mut responses| responses.remove(INPUT));
                Box::pin(self.resume(state, reply, context)).await?
            }
            None => {
                let arguments = Value::Object(request.arguments.unwrap_or_default()).to_string();
                let call = v1::JsonCall { name: request.name.into_owned(), arguments };
                Call::start(&self.connector, call, self.elicits(context)).await?
            }
        };
        if !is_stateless(context) && call.connection.has_other_tools.swap(false, Ordering::Relaxed) {
            let _ = Box::pin(context.peer.notify_tool_list_changed()).await;
        }
        let outcome = tokio::select! {
            biased;
            never = progress::report(call.stage.clone(), context) => match never {},
            outcome = self.follow(&mut call, context) => outcome?,
        };
        Ok(match outcome {
            Outcome::Done(result) => call.finish(result, self.connector.options.results).into(),
            Outcome::NeedsInput(prompt, request) => self.park(call, prompt, *request).into(),
        })
    }

    /// Follows a call to its result, and has the client answer its prompts on the way.
    async fn follow(&self, call: &mut Call, context: &Context) -> Result<Outcome, Failure> {
        let mut stage = call.stage.clone();
        loop {
            let now = stage.borrow_and_update().clone();
            let step = async {
                match now {
                    Stage::Done(result) => Some(Outcome::Done(result)),
                    Stage::Waiting(id) if self.elicits(context) && call.answered.as_ref() != Some(&id) => {
                        Box::pin(self.ask(call, &id, context)).await
                    }
                    _ => std::future::pending().await,
                }
            };
            // A call that has moved on, since its prompt expired or was answered elsewhere, withdraws its dialog.
            tokio::select! {
                biased;
                outcome = step => if let Some(outcome) = outcome { return Ok(outcome) },
                changed = stage.changed() => changed.map_err(|_| (ErrorCode::Unavailable, "The call was lost.".to_owned()))?,
            }
        }
    }

    async fn ask(&self, call: &mut Call, id: &str, context: &Context) -> Option<Outcome> {
        let prompt = call.connection.prompt(id).await;
        let reply = match form::request(&prompt) {
            Ok(request) if is_stateless(context) => return Some(Outcome::NeedsInput(prompt, Box::new(request))),
            Ok(request) => elicit::ask(&context.peer, request).await,
            Err(cause) => Err(cause),
        };
        self.deliver(call, &prompt, reply, context).await;
        None
    }

    async fn deliver(&self, call: &mut Call, prompt: &v1::Prompt, reply: elicit::Reply, context: &Context) {
        let client = context.client_info().map(|client| client.name).unwrap_or_default();
        elicit::deliver(call, prompt, reply, &client).await;
    }

    fn park(&self, call: Call, prompt: Arc<v1::Prompt>, request: ElicitRequest) -> InputRequiredResult {
        let state = prompt.id.clone();
        let mut parked = lock(&self.parked);
        parked.retain(|_, old| {
            old.since.elapsed() < PARKED_LIFETIME || !matches!(*old.call.stage.borrow(), Stage::Done(_))
        });
        parked.insert(state.clone(), Parked { call, prompt, since: Instant::now() });
        InputRequiredResult::new(Some([(INPUT.to_owned(), InputRequest::Elicitation(request))].into()), Some(state))
    }

    /// Resumes a parked call. With no reply, it will ask once more.
    async fn resume(&self, state: &str, reply: Option<Value>, context: &Context) -> Result<Call, Failure> {
        let unknown = "This repeats a call that has had its result, or that another server began, so nothing was done.";
        let Parked { mut call, prompt, .. } =
            lock(&self.parked).remove(state).ok_or((ErrorCode::NotFound, unknown.to_owned()))?;
        if let Some(reply) = reply {
            let reply = serde_json::from_value(reply).map_err(|_| elicit::NOT_UNDERSTOOD.to_owned());
            self.deliver(&mut call, &prompt, reply, context).await;
        }
        Ok(call)
    }
}

fn is_stateless(context: &Context) -> bool {
    context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build();
        ServerConfig::new(capabilities).with_server_info(Implementation::new("palier", env!("CARGO_PKG_VERSION")))
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Result<InitializeResult, ErrorData> {
        let mut result = self.negotiate_initialize(&request)?;
        context.peer.set_peer_info(request);
        result.instructions = self.instructions().await;
        Ok(result)
    }

    async fn discover(&self, _: Context) -> Result<DiscoverResult, ErrorData> {
        let mut info = self.get_info();
        // Such a client caches no list from here, so it needs no notice of changes.
        info.capabilities = ServerCapabilities::builder().enable_tools().build();
        info.instructions = self.instructions().await;
        Ok(DiscoverResult::from_server_info(self.supported_protocol_versions().into_owned(), info))
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Context) -> Result<ListToolsResult, ErrorData> {
        let connection = self.connector.current().await.map_err(|cause| ErrorData::internal_error(cause, None))?;
        connection.has_other_tools.store(false, Ordering::Relaxed);
        Ok(ListToolsResult::with_all_items(connection.tools.clone()))
    }

    async fn call_tool(&self, request: CallToolRequestParams, context: Context) -> Result<CallToolResponse, ErrorData> {
        // This future is copied several times on its way to a task, so what is large in it is boxed.
        let ran = context.ct.run_until_cancelled(Box::pin(self.run(request, &context))).await;
        let response = ran.unwrap_or_else(|| Err((ErrorCode::Cancelled, "The call was cancelled.".to_owned())));
        Ok(response.unwrap_or_else(|failure| results::failure(failure, self.connector.options.results).into()))
    }
}

/// Ignores poisoning, since no panic can leave the map half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
