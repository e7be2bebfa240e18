//! The session at the daemon, which is opened again when it has gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use palier_api::client::Client;
use palier_api::v1::{self, watch_prompts_response::Kind as Change};
use rmcp::model::{Tool, ToolAnnotations};
use tokio::sync::{Mutex, OnceCell, watch};
use tonic::{Code, Status};

use crate::options::{Error, Options, Results};
use crate::text::{self, Told};

/// Opens the client's session, and a new one whenever that has ended.
pub struct Connector {
    pub options: Options,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: Option<Arc<Connection>>,
    /// The last error that was logged, so that it is not repeated for each of a client's requests.
    last_error: String,
}

impl Connector {
    pub fn new(options: Options) -> Self {
        Self { options, state: Mutex::default() }
    }

    /// The open session, or why there can be none.
    pub async fn current(&self) -> Result<Arc<Connection>, String> {
        let mut state = self.state.lock().await;
        if let Some(connection) =
            state.latest.as_ref().filter(|connection| !connection.has_ended.load(Ordering::Relaxed))
        {
            return Ok(Arc::clone(connection));
        }
        match Box::pin(Connection::open(&self.options, state.latest.as_deref())).await {
            Ok(connection) => {
                state.last_error.clear();
                Ok(Arc::clone(state.latest.insert(connection)))
            }
            Err(cause) => {
                if state.last_error != cause {
                    (self.options.note)(&cause);
                }
                state.last_error.clone_from(&cause);
                Err(format!("Palier cannot open the session: {cause}"))
            }
        }
    }

    pub async fn close(&self) -> Result<(), Error> {
        let connection = self.state.lock().await.latest.clone().ok_or(Error::NoSession)?;
        let close = v1::CloseSessionRequest { session_id: connection.session.id.clone() };
        // If this fails the session is gone already, or closes when its hold is dropped.
        let _ = connection.client.clone().agent.close_session(close).await;
        Ok(())
    }
}

/// One session. The daemon closes it when this process ends, however that happens.
pub struct Connection {
    pub client: Client,
    pub session: v1::Session,
    pub tools: Vec<Tool>,
    /// It replaces a session that ended, and the model has not been told.
    pub is_replacement: AtomicBool,
    /// Its tools are not those of the session before, and the client has not been told.
    pub has_other_tools: AtomicBool,
    /// What results as text have said of it so far.
    pub told: std::sync::Mutex<Told>,
    has_ended: AtomicBool,
    /// The session's pending prompts by id, once this process is one of its approvers.
    prompts: OnceCell<watch::Receiver<HashMap<String, Arc<v1::Prompt>>>>,
}

impl Connection {
    async fn open(options: &Options, previous: Option<&Self>) -> Result<Arc<Self>, String> {
        let max_output_bytes = (options.results == Results::Text).then_some(text::OUTPUT_BYTES);
        let request = v1::OpenSessionRequest { max_output_bytes, ..options.session.clone()? };
        let mut client = match &options.server {
            Some(server) => Client::connect_to(server).await.map_err(|error| error.to_string())?,
            None => {
                Client::connect_or_start(&options.dirs, &options.program).await.map_err(|error| error.to_string())?
            }
        };
        let message = |status: Status| status.message().to_owned();

        let session =
            client.agent.open_session(request).await.map_err(message)?.into_inner().session.unwrap_or_default();
        let mut hold = client.hold(&session).await.map_err(message)?;
        let listed = client.agent.list_tools(v1::ListToolsRequest { session_id: session.id.clone() }).await;
        let tools: Vec<_> =
            listed.map_err(message)?.into_inner().tools.into_iter().map(tool).collect::<Result<_, _>>()?;

        session.warnings.iter().for_each(|warning| (options.note)(&format!("warning: {warning}")));
        session.gaps.iter().for_each(|gap| (options.note)(&format!("gap {}: {}", gap.name, gap.description)));
        let connection = Arc::new(Self {
            is_replacement: previous.is_some().into(),
            has_other_tools: previous.is_some_and(|previous| previous.tools != tools).into(),
            told: Told::nothing(&session.workspace).into(),
            has_ended: false.into(),
            prompts: OnceCell::new(),
            client,
            session,
            tools,
        });
        let held = Arc::clone(&connection);
        tokio::spawn(async move {
            hold.ended().await;
            held.mark_ended();
        });
        Ok(connection)
    }

    /// Marks the session as ended, so that the next request opens a new one.
    pub fn mark_ended(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    /// Makes this process an approver for this session, and for no other. From now on its calls wait for an answer.
    pub async fn attach(&self) -> Result<(), Status> {
        let attach = || async {
            let request = v1::WatchPromptsRequest { session_id: self.session.id.clone() };
            let (state, prompts) = watch::channel(HashMap::new());
            // The daemon has attached the approver by the time it replies.
            let mut changes = match self.client.clone().operator.watch_prompts(request).await {
                // An agent's certificate cannot approve, so the prompts are left to an operator.
                Err(refusal) if refusal.code() == Code::PermissionDenied => return Ok(prompts),
                watched => watched?.into_inner(),
            };
            tokio::spawn(async move {
                while let Some(Ok(Some(change))) = unless_closed(&state, changes.message()).await {
                    state.send_modify(|pending| match change.kind {
                        Some(Change::Prompt(prompt)) => drop(pending.insert(prompt.id.clone(), Arc::new(prompt))),
                        Some(Change::Settled(settled)) => drop(pending.remove(&settled.prompt_id)),
                        Some(Change::Attached(_)) | None => {}
                    });
                }
            });
            Ok(prompts)
        };
        self.prompts.get_or_try_init(|| Box::pin(attach())).await.map(drop)
    }

    /// The prompt with this id, which comes on a stream of its own. If it is already settled, this never returns.
    pub async fn prompt(&self, id: &str) -> Arc<v1::Prompt> {
        let found = async {
            let mut prompts = self.prompts.get()?.clone();
            prompts.wait_for(|pending| pending.contains_key(id)).await.ok()?.get(id).cloned()
        };
        match found.await {
            Some(prompt) => prompt,
            None => std::future::pending().await,
        }
    }
}

/// Runs `work` for as long as anyone listens to `sender`.
pub async fn unless_closed<T, Out>(sender: &watch::Sender<T>, work: impl Future<Output = Out>) -> Option<Out> {
    tokio::select! {
        biased;
        () = sender.closed() => None,
        out = work => Some(out),
    }
}

fn tool(tool: v1::ToolDefinition) -> Result<Tool, String> {
    let schema: serde_json::Map<_, _> = serde_json::from_str(&tool.input_schema)
        .map_err(|error| format!("the daemon's schema for {} is not a JSON object: {error}", tool.name))?;
    let hints = ToolAnnotations::new().read_only(tool.read_only).destructive(tool.destructive);
    Ok(Tool::new(tool.name, tool.description, schema).with_annotations(hints))
}
