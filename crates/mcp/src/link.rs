//! The session at the daemon, which is opened again when it has gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use palier_api::client::Client;
use palier_api::v1::{self, watch_prompts_response::Kind as Change};
use rmcp::model::{Tool, ToolAnnotations};
use tokio::sync::{Mutex, OnceCell, watch};
use tonic::Status;

use crate::{Error, Options};

/// The sessions that one client has, one after another.
pub struct Links {
    pub options: Options,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: Option<Arc<Link>>,
    /// What the operator was last told, so that each of a client's tries does not repeat it.
    complaint: String,
}

impl Links {
    pub fn new(options: Options) -> Self {
        Self { options, state: Mutex::default() }
    }

    /// The open session, or why there can be none.
    pub async fn current(&self) -> Result<Arc<Link>, String> {
        let mut state = self.state.lock().await;
        if let Some(link) = state.latest.as_ref().filter(|link| !link.gone.load(Ordering::Relaxed)) {
            return Ok(Arc::clone(link));
        }
        match Box::pin(Link::open(&self.options, state.latest.as_deref())).await {
            Ok(link) => {
                state.complaint.clear();
                Ok(Arc::clone(state.latest.insert(link)))
            }
            Err(cause) => {
                if state.complaint != cause {
                    (self.options.note)(&cause);
                }
                state.complaint.clone_from(&cause);
                Err(format!("Palier cannot open the session: {cause}"))
            }
        }
    }

    pub async fn close(&self) -> Result<(), Error> {
        let link = self.state.lock().await.latest.clone().ok_or(Error::NoSession)?;
        let close = v1::CloseSessionRequest { session_id: link.session.id.clone() };
        // If this fails the session is gone already, or goes with its hold.
        let _ = link.client.clone().agent.close_session(close).await;
        Ok(())
    }
}

/// One session. The daemon closes it when this process ends, however that happens.
pub struct Link {
    pub client: Client,
    pub session: v1::Session,
    pub tools: Vec<Tool>,
    /// It took another's place, and the model has not been told.
    pub is_news: AtomicBool,
    /// Its tools are not those of the session before, and the client has not been told.
    pub has_other_tools: AtomicBool,
    gone: AtomicBool,
    /// The session's pending prompts by id, once this process is one of its approvers.
    prompts: OnceCell<watch::Receiver<HashMap<String, Arc<v1::Prompt>>>>,
}

impl Link {
    async fn open(options: &Options, previous: Option<&Self>) -> Result<Arc<Self>, String> {
        let request = options.session.clone()?;
        let connected = Client::connect_or_start(&options.dirs, &options.program).await;
        let mut client = connected.map_err(|error| error.to_string())?;
        let said = |status: Status| status.message().to_owned();

        let session = client.agent.open_session(request).await.map_err(said)?.into_inner().session.unwrap_or_default();
        let hold = client.agent.hold_session(v1::HoldSessionRequest { session_id: session.id.clone() }).await;
        let mut hold = hold.map_err(said)?.into_inner();
        let listed = client.agent.list_tools(v1::ListToolsRequest { session_id: session.id.clone() }).await;
        let tools: Vec<_> = listed.map_err(said)?.into_inner().tools.into_iter().map(tool).collect::<Result<_, _>>()?;

        session.warnings.iter().for_each(|warning| (options.note)(&format!("warning: {warning}")));
        session.gaps.iter().for_each(|gap| (options.note)(&format!("gap {}: {}", gap.name, gap.description)));
        let link = Arc::new(Self {
            is_news: previous.is_some().into(),
            has_other_tools: previous.is_some_and(|previous| previous.tools != tools).into(),
            gone: false.into(),
            prompts: OnceCell::new(),
            client,
            session,
            tools,
        });
        let held = Arc::clone(&link);
        tokio::spawn(async move {
            while let Ok(Some(_)) = hold.message().await {}
            held.give_up();
        });
        Ok(link)
    }

    /// Has the next request open a new session.
    pub fn give_up(&self) {
        self.gone.store(true, Ordering::Relaxed);
    }

    /// Makes this process an approver for this session, and for no other. From now on its calls wait for an answer.
    pub async fn attach(&self) -> Result<(), Status> {
        let attach = || async {
            let request = v1::WatchPromptsRequest { session_id: self.session.id.clone() };
            // The daemon has attached the approver by the time it replies.
            let mut changes = self.client.clone().operator.watch_prompts(request).await?.into_inner();
            let (state, prompts) = watch::channel(HashMap::new());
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
