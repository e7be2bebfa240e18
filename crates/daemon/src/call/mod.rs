//! One tool call, from its arguments to its result.
//!
//! Every call goes the same way: parse, decide, ask a person if needed, log the decision, run in the session's
//! [executor](crate::executor), log the result, reply.

mod access;
mod approval;
mod bash;
mod context;
mod files;
mod held;
mod hosts;
mod jobs;
mod once;
mod other_option;
mod preview;
mod questions;
mod transfer;

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use palier_api::json;
use palier_api::v1::tool_call::Tool as Arguments;
use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, ErrorCode, Status};
use palier_policy::Tool;
use palier_store::{Event, Kind, digest};
use palier_tools::FileCall;
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;
use tracing::Instrument;

use self::context::Call;
pub use self::transfer::Transfer;
use crate::clients::Counted;
use crate::command::{Console, Events};
use crate::outcome::{Done, Outcome, Stopped};
use crate::prompts::Prompts;
use crate::requests::Key;
use crate::session::{Session, Sessions};
use crate::traces::Parent;
use crate::{id, limits, metrics, traces};

/// What a client asks of a session.
#[allow(clippy::large_enum_variant, reason = "nearly every call is of the large kind")]
pub enum Work {
    Tool(Arguments),
    /// A call with a `request_id`.
    Once(Key, Arguments),
    Transfer(Transfer),
}

/// The client's side of a call.
#[derive(Default)]
pub struct Client {
    /// Where the call's events go.
    pub events: Option<Events>,
    /// A person's input for its command.
    pub console: Option<Console>,
    /// The span that the call's own continues.
    pub trace: Parent,
}

/// One of a session's calls in flight. The call and its reply share it, so a client that takes no replies runs out.
#[derive(Clone)]
pub struct Slot(Arc<dyn Send + Sync>);

impl Slot {
    /// Keeps any other place under a limit in the same way.
    pub fn new(held: impl Send + Sync + 'static) -> Self {
        Self(Arc::new(held))
    }

    fn take(sessions: &Sessions, session: &Session) -> Result<Self, tonic::Status> {
        let permit = Arc::clone(&session.call_slots).try_acquire_owned().map_err(|_| {
            let limit = limits::CALLS;
            tonic::Status::resource_exhausted(format!(
                "the session has {limit} calls in flight or with unread replies, which is the limit"
            ))
        })?;
        Ok(Self::new((permit, session.owner.take(Counted::Calls)?, sessions.calls.token())))
    }
}

/// A call in flight. Dropping it cancels the call, unless that has a `request_id`.
///
/// The call is a task of its own, so that a write which has begun is finished, and the outcome is always logged.
pub struct Running {
    pub slot: Slot,
    result: Pin<Box<dyn Future<Output = Result<v1::ToolResult, tonic::Status>> + Send>>,
    cancel: Option<DropGuard>,
}

impl Running {
    pub async fn result(self) -> Result<v1::ToolResult, tonic::Status> {
        let Self { result, cancel: _cancel, .. } = self;
        result.await
    }
}

/// Starts a call in `session`.
pub fn start(
    sessions: &Arc<Sessions>,
    prompts: &Arc<Prompts>,
    session: Arc<Session>,
    work: Work,
    client: Client,
) -> Result<Running, tonic::Status> {
    if let Work::Once(key, arguments) = work {
        return once::start(sessions, &session, key, arguments, |work| {
            start(sessions, prompts, Arc::clone(&session), work, client)
        });
    }
    sessions.refuse_if_stopping()?;
    let (slot, Client { events, console, trace }) = (Slot::take(sessions, &session)?, client);
    let held = (slot.clone(), session.begin_use());
    let mut call = Call {
        sessions: Arc::clone(sessions),
        prompts: Arc::clone(prompts),
        session: Arc::clone(&session),
        id: id::new(id::Kind::Call),
        tool: None,
        subject: String::new(),
        cancelled: session.closing.child_token(),
        events,
    };
    let cancel = Some(call.cancelled.clone().drop_guard());
    let span = tracing::info_span!("call", id = call.id, session = session.id(), tool = tracing::field::Empty);
    let work = async move {
        let (_held, started) = (held, Instant::now());
        let result = run(&mut call, work, console).await;
        observe(&call, &result, trace, started.elapsed());
        result
    };
    let task = session.tasks.spawn(Box::pin(work).instrument(span));
    let result = Box::pin(async { task.await.map_err(|error| tonic::Status::internal(error.to_string())) });
    Ok(Running { slot, result, cancel })
}

/// Tells the metrics, the traces and the client's quota of a call that has ended.
fn observe(call: &Call, result: &v1::ToolResult, trace: Parent, took: Duration) {
    let tool = call.tool.map_or("unknown", Tool::name);
    metrics::call(tool, result.status(), took);
    if let Some(reason) = result.error_code().name().filter(|_| result.status() != Status::Error) {
        metrics::refusal(reason);
    }
    traces::record(trace, &call.session.description, tool, result, took);
    if let Some(identity) = call.session.owner.identity().filter(|_| call.tool.is_some_and(|it| !it.is_read_only())) {
        identity.charge(&call.session.rights.workspace);
    }
}

async fn run(call: &mut Call, work: Work, console: Option<Console>) -> v1::ToolResult {
    let wants_json = matches!(work, Work::Tool(Arguments::Json(_)));
    let outcome = match work {
        Work::Tool(arguments) | Work::Once(_, arguments) => serve(call, arguments, console).await,
        Work::Transfer(transfer) => Box::pin(transfer::serve(call, transfer)).await,
    };
    let (status, code, mut message, output) = match outcome {
        Ok(Done { output, note }) => (Status::Ok, ErrorCode::Unspecified, note, Some(output)),
        Err(Stopped { status, code, message }) => (status, code, message, None),
    };
    call.redact(&mut message);
    // An error can quote a file, so only a refusal's words are logged.
    let detail = match &output {
        Some(Output::Bash(output)) => bash::summarize(output),
        None if status == Status::Denied => json!({ "message": message }),
        _ if call.cancelled.is_cancelled() => json!({ "cancelled": true }),
        None if status == Status::Error => json!({ "error_code": code.name() }),
        _ => Value::Null,
    };
    call.record(Event { outcome: status.name(), detail, ..call.event(Kind::Result) });
    v1::ToolResult {
        status: status.into(),
        error_code: code.into(),
        call_id: call.id.clone(),
        message,
        gaps: call.session.description.gaps.iter().map(|gap| gap.name.clone()).collect(),
        output: if wants_json { output.map(|output| Output::Json(json::output(&output))) } else { output },
    }
}

/// Hands a call to the function that serves its tool. [`Call::begin`] logs it, and refuses a tool that the session lacks.
///
/// The large futures are boxed, or every small read would have to allocate and copy room for them.
async fn serve(call: &mut Call, mut arguments: Arguments, console: Option<Console>) -> Outcome {
    if let Arguments::Json(json) = &arguments {
        arguments = parse_json(call, json)?;
    }
    match FileCall::try_from(arguments) {
        Ok(FileCall::ApplyPatch(patch)) => Box::pin(call.apply_patch(patch)).await,
        Ok(file) => call.begin(file.tool(), file.subject(), files::detail(&file))?.run_file_tool(file, None).await,
        Err(Arguments::Bash(bash)) => {
            Box::pin(call.begin(Tool::Bash, &bash.command, bash::detail(&bash))?.run_bash(bash, console)).await
        }
        Err(Arguments::JobOutput(job)) => {
            Box::pin(call.begin(Tool::JobOutput, &job.job_id, Value::Null)?.job_output(job)).await
        }
        Err(Arguments::JobInput(input)) => {
            // To a shell this is a command, so the log has it as it has those.
            let detail = json!({ "job_id": format!("{:.80}", input.job_id), "text": digest(&input.text) });
            Box::pin(call.begin(Tool::JobInput, &input.text, detail)?.job_input(input)).await
        }
        Err(Arguments::JobStop(job)) => {
            Box::pin(call.begin(Tool::JobStop, &job.job_id, Value::Null)?.job_stop(job)).await
        }
        Err(Arguments::AskUserQuestion(asked)) => {
            let detail = json!({ "questions": asked.questions.len() });
            Box::pin(call.begin(Tool::AskUserQuestion, "", detail)?.ask_questions(asked)).await
        }
        Err(Arguments::ReportAmbiguity(report)) => {
            call.begin(Tool::ReportAmbiguity, &report.question, Value::Null)?.report_ambiguity(report)
        }
        Err(_) => Err(Stopped::error(ErrorCode::UnknownTool, "This daemon does not serve that tool.")),
    }
}

fn parse_json(call: &mut Call, v1::JsonCall { name, arguments }: &v1::JsonCall) -> Outcome<Arguments> {
    let tools = call.session.rights.tools;
    let unknown = || {
        Stopped::error(ErrorCode::UnknownTool, format!("There is no tool named {name:.80?}. This agent has: {tools}."))
    };
    let tool = *call.tool.insert(Tool::from_name(name).ok_or_else(unknown)?);
    // That the session lacks the tool matters more than what is wrong with its arguments.
    json::parse_call(tool.name(), arguments).or_else(|problem| {
        call.require(tool)?;
        Err(Stopped::invalid(problem))
    })
}
