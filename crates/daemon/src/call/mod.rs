//! One tool call, from its arguments to its result: parse, decide, ask if needed, record, run, record, reply.

mod access;
mod approval;
mod bash;
mod contained;
mod files;
mod held;
mod jobs;
mod preview;
pub mod questions;

use std::sync::Arc;

use palier_api::json;
use palier_api::v1::tool_call::Tool as Arguments;
use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, Status, call_event};
use palier_policy::{Decision, Tool};
use palier_store::undo::Head;
use palier_store::{Event, Kind};
use palier_tools::FileCall;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::history::History;
use crate::session::Session;
use crate::{Daemon, id, limits};

/// Who follows a call while it runs.
#[derive(Default)]
pub struct Audience {
    /// Where its events go.
    pub events: Option<mpsc::Sender<call_event::Kind>>,
    /// A person's input for its command.
    pub console: Option<Console>,
}

/// A person's side of an interactive command.
pub struct Console {
    pub input: tonic::Streaming<v1::InteractRequest>,
    pub terminal: Option<v1::TerminalSize>,
}

/// A call in flight. Dropping it cancels the call.
///
/// The call is a task of its own, so that a write which has begun is finished, and the outcome is always recorded.
pub struct Running {
    task: JoinHandle<v1::ToolResult>,
    _cancel: DropGuard,
}

impl Running {
    pub async fn result(self) -> Result<v1::ToolResult, tonic::Status> {
        let Self { task, _cancel } = self;
        task.await.map_err(|error| tonic::Status::internal(error.to_string()))
    }
}

/// Starts a call.
pub fn start(
    daemon: &Arc<Daemon>,
    session: Arc<Session>,
    arguments: Arguments,
    audience: Audience,
) -> Result<Running, tonic::Status> {
    let slot = Arc::clone(&session.call_slots).try_acquire_owned().map_err(|_| {
        tonic::Status::resource_exhausted(format!(
            "the session has {} calls in flight, which is the limit",
            limits::CALLS
        ))
    })?;
    let in_use = session.begin_use();
    let call = Call {
        daemon: Arc::clone(daemon),
        id: id::new('c'),
        cancelled: session.closing.child_token(),
        events: audience.events,
        tool: String::new(),
        subject: String::new(),
        session: Arc::clone(&session),
    };
    let _cancel = call.cancelled.clone().drop_guard();
    let span = tracing::info_span!("call", id = call.id, session = session.id(), tool = tracing::field::Empty);
    let work = async move {
        let _held = (slot, in_use);
        call.run(arguments, audience.console).await
    };
    Ok(Running { task: session.tasks.spawn(Box::pin(work).instrument(span)), _cancel })
}

/// A call that ran.
struct Done {
    output: Output,
    /// What the model should know besides.
    note: String,
}

/// A call that did not.
struct Stopped {
    status: Status,
    message: String,
}

impl Stopped {
    fn error(message: impl Into<String>) -> Self {
        Self { status: Status::Error, message: message.into() }
    }

    fn denied(message: impl Into<String>) -> Self {
        Self { status: Status::Denied, message: message.into() }
    }

    fn cancelled() -> Self {
        Self::error("The call was cancelled, or its session was closed.")
    }
}

impl From<std::io::Error> for Stopped {
    fn from(error: std::io::Error) -> Self {
        Self::error(format!("The call failed: {error}."))
    }
}

type Outcome<T = Done> = Result<T, Stopped>;

/// A call's arguments, sorted by what serves them.
enum Request {
    File(FileCall),
    Bash(v1::BashArgs),
    JobOutput(v1::JobOutputArgs),
    JobStop(v1::JobStopArgs),
    Ask(v1::AskUserQuestionArgs),
    Report(v1::ReportAmbiguityArgs),
}

impl Request {
    fn tool(&self) -> Tool {
        match self {
            Self::File(call) => palier_workers::files::tool_of(call),
            Self::Bash(_) => Tool::Bash,
            Self::JobOutput(_) => Tool::JobOutput,
            Self::JobStop(_) => Tool::JobStop,
            Self::Ask(_) => Tool::AskUserQuestion,
            Self::Report(_) => Tool::ReportAmbiguity,
        }
    }

    /// What the audit log keeps of it: a subject, and details in which contents stand as digests.
    fn describe(&self) -> (String, Value) {
        match self {
            Self::File(call) => files::describe(call),
            Self::Bash(arguments) => bash::describe(arguments),
            Self::JobOutput(v1::JobOutputArgs { job_id, .. }) | Self::JobStop(v1::JobStopArgs { job_id }) => {
                (job_id.clone(), Value::Null)
            }
            Self::Ask(arguments) => (String::new(), json!({ "questions": arguments.questions.len() })),
            Self::Report(arguments) => (arguments.question.clone(), Value::Null),
        }
    }
}

struct Call {
    daemon: Arc<Daemon>,
    session: Arc<Session>,
    id: String,
    /// Cancelled when the client goes away, its deadline passes or the session closes.
    cancelled: CancellationToken,
    events: Option<mpsc::Sender<call_event::Kind>>,
    tool: String,
    /// The command or the path, redacted.
    subject: String,
}

impl Call {
    async fn run(mut self, arguments: Arguments, console: Option<Console>) -> v1::ToolResult {
        let wants_json = matches!(arguments, Arguments::Json(_));
        let outcome = match self.parse(arguments) {
            Ok(request) => self.serve(request, console).await,
            Err(stopped) => Err(stopped),
        };
        let (status, mut message, output) = match outcome {
            Ok(Done { output, note }) => (Status::Ok, note, Some(output)),
            Err(Stopped { status, message }) => (status, message, None),
        };
        self.session.redactor.text(&mut message);

        // An error can quote a file, so only a refusal's words are logged.
        let detail = match &output {
            Some(Output::Bash(output)) => bash::summarize(output),
            None if status == Status::Denied => json!({ "message": message }),
            _ if self.cancelled.is_cancelled() => json!({ "cancelled": true }),
            _ => Value::Null,
        };
        self.record(Event { outcome: status.name(), detail, ..self.event(Kind::Result) });
        v1::ToolResult {
            status: status.into(),
            call_id: self.id,
            message,
            gaps: self.session.description.gaps.iter().map(|gap| gap.name.clone()).collect(),
            output: if wants_json { output.map(|output| Output::Json(json::output(&output))) } else { output },
        }
    }

    fn parse(&mut self, arguments: Arguments) -> Outcome<Request> {
        Ok(match arguments {
            Arguments::Json(v1::JsonCall { name, arguments }) => {
                let tools = self.session.rights.tools;
                let tool = Tool::from_name(&name).ok_or_else(|| {
                    Stopped::error(format!("There is no tool named {name:.80?}. This agent has: {tools}."))
                })?;
                self.tool = tool.name().to_owned();
                // That the session lacks the tool matters more than what is wrong with its arguments.
                let parsed = json::parse_call(tool.name(), &arguments).or_else(|problem| {
                    self.check(self.session.rights.decide_tool(tool))?;
                    Err(Stopped::error(problem))
                });
                return self.parse(parsed?);
            }
            Arguments::ReadFile(arguments) => Request::File(FileCall::ReadFile(arguments)),
            Arguments::Grep(arguments) => Request::File(FileCall::Grep(arguments)),
            Arguments::ListDir(arguments) => Request::File(FileCall::ListDir(arguments)),
            Arguments::WriteFile(arguments) => Request::File(FileCall::WriteFile(arguments)),
            Arguments::EditFile(arguments) => Request::File(FileCall::EditFile(arguments)),
            Arguments::DeletePath(arguments) => Request::File(FileCall::DeletePath(arguments)),
            Arguments::MovePath(arguments) => Request::File(FileCall::MovePath(arguments)),
            Arguments::Bash(arguments) => Request::Bash(arguments),
            Arguments::JobOutput(arguments) => Request::JobOutput(arguments),
            Arguments::JobStop(arguments) => Request::JobStop(arguments),
            Arguments::AskUserQuestion(arguments) => Request::Ask(arguments),
            Arguments::ReportAmbiguity(arguments) => Request::Report(arguments),
        })
    }

    async fn serve(&mut self, request: Request, console: Option<Console>) -> Outcome {
        let tool = request.tool();
        tracing::Span::current().record("tool", tool.name());
        let (subject, detail) = request.describe();
        (self.tool, self.subject) = (tool.name().to_owned(), self.loggable(subject));
        self.record(Event { detail, ..self.event(Kind::Call) });

        self.check(self.session.rights.decide_tool(tool))?;
        // The large futures are boxed, or every small read would have to allocate and copy room for them.
        match (request, self.session.executor.guest()) {
            (Request::File(call), None) => {
                let call = call.expand(&self.session.executor.files()?.anchors).map_err(files::stopped)?;
                self.run_file_tool(tool, call).await
            }
            (Request::File(call), Some(guest)) => Box::pin(self.run_file_tool_in(guest, tool, call)).await,
            (Request::Bash(arguments), None) => Box::pin(self.run_bash(arguments, console)).await,
            (Request::Bash(arguments), Some(guest)) => Box::pin(self.run_bash_in(guest, arguments, console)).await,
            (Request::JobOutput(arguments), _) => Box::pin(self.job_output(arguments)).await,
            (Request::JobStop(arguments), _) => Box::pin(self.job_stop(arguments)).await,
            (Request::Ask(arguments), _) => Box::pin(self.ask_questions(arguments)).await,
            (Request::Report(arguments), _) => self.report_ambiguity(arguments),
        }
    }

    /// Stops a call that is denied. Otherwise gives the rule that allows it, or `None` if a person must.
    fn check(&self, decision: Decision) -> Outcome<Option<String>> {
        match decision {
            Decision::Allow { rule } => Ok(Some(rule)),
            Decision::Ask => Ok(None),
            Decision::Deny { message } => {
                self.record(self.decision("denied", "the profile"));
                Err(Stopped::denied(message))
            }
        }
    }

    /// Records that `by` has allowed a call that changes something. If that cannot be stored, the call must not run.
    async fn commit(&self, by: &str) -> Outcome<()> {
        if self.cancelled.is_cancelled() {
            return Err(Stopped::cancelled());
        }
        let recorded = crate::audit::commit(&self.daemon.audit, self.decision("allowed", by)).await;
        recorded
            .map_err(|error| Stopped::error(format!("Nothing was done, since the call could not be recorded: {error}")))
    }

    /// The history of the workspace, which every session has that can change anything.
    fn history(&self) -> Outcome<&Arc<History>> {
        self.session.history.as_ref().ok_or_else(|| Stopped::denied("This session cannot change its workspace."))
    }

    /// What the undo store is told of this call.
    fn head(&self) -> Head {
        Head {
            id: self.id.clone(),
            workspace: self.session.rights.workspace.clone(),
            sessions: self.session.lineage().map(|session| session.id().to_owned()).collect(),
            tool: self.tool.clone(),
            subject: self.subject.clone(),
            seal: String::new(),
        }
    }

    /// Runs `work` unless the call is cancelled first.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Outcome<T> {
        self.cancelled.run_until_cancelled(work).await.ok_or_else(Stopped::cancelled)
    }

    /// Tells a streaming client of a step.
    async fn announce(&self, event: call_event::Kind) {
        if let Some(events) = &self.events {
            let _ = self.unless_cancelled(events.send(event)).await;
        }
    }

    /// An agent's text, redacted and of a size that can be repeated in each of a call's events.
    fn loggable(&self, mut text: String) -> String {
        self.session.redactor.text(&mut text);
        if text.len() > limits::TEXT_BYTES {
            // The middle goes, or padding could push the end of a command out of the log.
            let end = limits::TEXT_BYTES / 8;
            let cut = text.floor_char_boundary(end)..text.ceil_char_boundary(text.len() - end);
            text.replace_range(cut.clone(), &format!("[{} bytes left out]", cut.len()));
        }
        text
    }

    fn event(&self, kind: Kind) -> Event {
        Event {
            call_id: self.id.clone(),
            tool: self.tool.clone(),
            subject: self.subject.clone(),
            ..self.session.journal().event(kind)
        }
    }

    fn decision(&self, outcome: &str, by: &str) -> Event {
        Event { outcome: outcome.to_owned(), by: self.loggable(by.to_owned()), ..self.event(Kind::Decision) }
    }

    fn record(&self, event: Event) {
        self.daemon.audit.record(event);
    }
}
