//! One call at the daemon.

use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError};

use palier_api::client::{self, code_of, is_from_transport, was_never_sent};
use palier_api::v1::{self, ErrorCode, call_event::Kind as Event, tool_call::Tool};
use rmcp::model::CallToolResult;
use tokio::sync::watch;
use tonic::{Code, Status};

use crate::connection::{Connection, Connector, unless_closed};
use crate::options::Results;
use crate::results::{self, Failure};

const NEW_SESSION: &str = "The earlier session ended, so this is a new one: its background jobs, working directory, \
                           variables and \"for this session\" approvals are gone.";

/// How far a call has come.
#[derive(Clone)]
pub enum Stage {
    Running,
    /// It waits for an answer to the prompt with this id.
    Waiting(String),
    Storing(v1::CallProgress),
    Done(Arc<v1::ToolResult>),
}

/// A call that the daemon has taken. Dropping it withdraws its prompt and ends its command.
pub struct Call {
    pub connection: Arc<Connection>,
    /// The tool, as the client named it.
    tool: String,
    pub stage: watch::Receiver<Stage>,
    /// The last of its prompts that the client has dealt with.
    pub answered: Option<String>,
    /// Why this server, and no person, declined it.
    pub ask_failure: Option<String>,
}

impl Call {
    /// Starts a call, in a new session if the old one has gone. It is sent again only if it cannot have begun.
    pub async fn start(connector: &Connector, call: v1::JsonCall, elicits: bool) -> Result<Self, Failure> {
        let mut may_retry = true;
        loop {
            let connection = connector.current().await.map_err(|cause| (ErrorCode::Unavailable, cause))?;
            let attached = if elicits { connection.attach().await } else { Ok(()) };
            let (fault, is_stale) = match attached {
                Err(fault) => (fault, true),
                Ok(()) => match connection.client.call(&connection.session, Tool::Json(call.clone())).await {
                    Ok(events) => {
                        return Ok(Self {
                            connection,
                            tool: call.name,
                            stage: follow(events),
                            answered: None,
                            ask_failure: None,
                        });
                    }
                    Err(fault) => {
                        let is_stale = fault.code() == Code::NotFound || was_never_sent(&fault);
                        (fault, is_stale)
                    }
                },
            };
            if !is_stale {
                return Err((code_of(&fault), explain(&fault)));
            }
            connection.mark_ended();
            if !std::mem::take(&mut may_retry) {
                let message = format!("The daemon cannot be reached, so nothing was done: {}", fault.message());
                return Err((ErrorCode::Unavailable, message));
            }
        }
    }

    /// What the client gets for the daemon's `result`.
    pub fn finish(&self, result: Arc<v1::ToolResult>, form: Results) -> CallToolResult {
        let mut result = Arc::unwrap_or_clone(result);
        if let (Some(cause), v1::Status::Declined) = (&self.ask_failure, result.status()) {
            result.set_status(v1::Status::NoApprover);
            result.set_error_code(ErrorCode::NoApprover);
            result.message = ask_failure(cause);
        }
        if self.connection.is_replacement.swap(false, Ordering::Relaxed) {
            result.message = format!("{} {NEW_SESSION}", result.message).trim_start().to_owned();
        }
        result.gaps = self.connection.session.gaps.iter().map(|gap| gap.name.clone()).collect();
        results::reply(
            &result,
            form,
            &self.tool,
            &mut self.connection.told.lock().unwrap_or_else(PoisonError::into_inner),
        )
    }
}

/// Reads the events in a task, so that a command is not held up while its call is parked.
fn follow(mut events: client::Call) -> watch::Receiver<Stage> {
    let (stage, receiver) = watch::channel(Stage::Running);
    tokio::spawn(async move {
        let fault = loop {
            let event = match unless_closed(&stage, events.next()).await {
                None => return,
                Some(Ok(event)) => event,
                Some(Err(fault)) => break fault,
            };
            stage.send_replace(match event {
                Event::Waiting(waiting) => Stage::Waiting(waiting.prompt_id),
                Event::Progress(progress) => Stage::Storing(progress),
                Event::Started(_) => Stage::Running,
                Event::Result(result) => return drop(stage.send_replace(Stage::Done(Arc::new(result)))),
                // The result has the output.
                Event::Stdout(_) | Event::Stderr(_) => continue,
            });
        };
        let lost = v1::ToolResult::failure(code_of(&fault), explain(&fault));
        stage.send_replace(Stage::Done(Arc::new(lost)));
    });
    receiver
}

fn explain(fault: &Status) -> String {
    match is_from_transport(fault) {
        false => fault.message().to_owned(),
        true => "The connection to the daemon was lost, so the call may have run in whole, in part or not at all. \
                    It was not sent again: check what it did before you repeat it."
            .to_owned(),
    }
}

fn ask_failure(cause: &str) -> String {
    format!(
        "The user could not be asked, so nothing was done: {cause}. With `palier mcp --no-elicitation`, requests go \
         to `palier approve` alone."
    )
}
