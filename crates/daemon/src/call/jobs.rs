//! Background jobs, and the tools that tend them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, ErrorCode, interact_request::Kind as Action};
use palier_policy::{BashCall, Decision, Scope, Tool};
use palier_store::{Event, EventOutcome, Kind};
use palier_workspace::name;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use super::bash::Request;
use super::context::Call;
use super::held::record_guarded;
use crate::command::{Command, Io};
use crate::executor::{Job, JobSlot, Keyboard, Started};
use crate::outcome::{Done, Outcome, Stopped};
use crate::task::spawn_blocking;
use crate::{id, limits};

/// `job_input` returns once a job has answered and then been silent for this long, or after [`LONGEST_ANSWER`].
const PAUSE: Duration = Duration::from_millis(300);
const LONGEST_ANSWER: Duration = Duration::from_secs(5);
/// How many inputs can wait for a job that does not read.
const UNREAD_INPUTS: usize = 4;

impl Call {
    /// Lets a command run on after its call has returned, until it ends, is stopped, or its session closes.
    pub fn start_job(&self, slot: JobSlot, started: Started, request: Request, was_asked: bool) -> Done {
        let (timeout, Request { spec, mut input, output, .. }) = (request.timeout(), request);
        let keyboard = spec.terminal.map(|_| {
            let (keys, typed) = mpsc::channel(UNREAD_INPUTS);
            input.go_live(Box::pin(ReceiverStream::new(typed)));
            Keyboard { keys, was_asked, line: String::new() }.into()
        });
        let description = v1::Job {
            id: id::new(id::Kind::Job),
            call_id: self.id.clone(),
            command: self.subject.clone(),
            started_at_ms: id::epoch_ms(SystemTime::now()),
            tty: keyboard.is_some(),
            ..v1::Job::default()
        };
        let (job_id, cwd) = (Some(description.id.clone()), name::escape(&spec.cwd));
        let command = Command::for_job(self.session.closing.child_token(), output);
        let job = Arc::new(Job { description, spec, command, keyboard });
        self.executor().jobs.add(Arc::clone(&job));
        let tools = if job.keyboard.is_some() { "job_output, type into it with job_input" } else { "job_output" };
        let (session, event) = (Arc::clone(&self.session), self.event(Kind::Result));
        self.session.tasks.spawn(async move {
            let io = Io { input: &mut input, timeout, events: None, abandoned: &session.closing };
            session.executor.run_command(started, &job.command, io).await;
            drop(slot);
            let event = Event { time: SystemTime::now(), ..event };
            record_guarded(&session.journal, &job.command, &event);
            let detail = json!({ "job_ended": true, "exit_code": job.describe().exit_code });
            session.journal.record(Event { outcome: EventOutcome::Ok.into(), detail, ..event });
        });
        let output = v1::BashOutput { job_id, running: true, cwd, ..v1::BashOutput::default() };
        let note = format!("The job is running. Read it with {tools}, and end it with job_stop.");
        Done { output: Output::Bash(output), note }
    }

    pub async fn job_output(&self, arguments: v1::JobOutputArgs) -> Outcome {
        let job = self.executor().jobs.find(&arguments.job_id)?;
        let wait = Duration::from_secs(arguments.wait_seconds().min(limits::TIMEOUT_SECONDS).into());
        let _ = self.unless_cancelled(timeout(wait, job.command.done.cancelled())).await?;
        self.report_job(&job).await
    }

    pub async fn job_stop(&self, arguments: v1::JobStopArgs) -> Outcome {
        let job = self.executor().jobs.find(&arguments.job_id)?;
        job.command.stop.cancel();
        self.unless_cancelled(job.command.done.cancelled()).await?;
        self.report_job(&job).await
    }

    pub async fn job_input(&self, v1::JobInputArgs { job_id, text }: v1::JobInputArgs) -> Outcome {
        let job = self.executor().jobs.find(&job_id)?;
        let Some(keyboard) = &job.keyboard else {
            let message = "Nothing was typed: the job has no terminal. Start it with `tty` as well as `background`.";
            return Err(Stopped::error(ErrorCode::Unsupported, message));
        };
        // One input at a time, so that each is judged together with the start of its line.
        let mut keyboard = self.unless_cancelled(keyboard.lock()).await?;
        // As a shell will see it. Ctrl-C drops a line, Ctrl-D adds nothing to one, and a backslash joins two.
        let line = keyboard.line.clone() + &text.replace('\x04', "").replace(['\r', '\x03'], "\n");
        let line = line.replace("\\\n", "");
        if line.len() > limits::TYPED_BYTES {
            let message = format!("`text` has {} bytes, and the limit is {}.", line.len(), limits::TYPED_BYTES);
            return Err(Stopped::error(ErrorCode::TooLarge, message));
        }
        let has_ended = || Stopped::error(ErrorCode::Conflict, "Nothing was typed: the job has ended. See job_output.");
        if job.command.ended.is_cancelled() {
            return Err(has_ended());
        }
        let by = self.allow_input(&job, &keyboard, &line, &text).await?;
        self.commit(&by).await?;
        // A terminal echoes a line ending as two bytes. A line that is not finished gets no answer.
        let ends = text.matches(['\n', '\r']).count();
        let echoed = if ends > 0 { job.command.transcript.borrow().length() + (text.len() + ends) as u64 } else { 0 };
        keyboard.keys.try_send(Action::Stdin(text.into_bytes())).map_err(|refusal| match refusal {
            mpsc::error::TrySendError::Closed(_) => has_ended(),
            _ => Stopped::error(ErrorCode::LimitReached, "Nothing was typed: the job has not read its earlier input."),
        })?;
        keyboard.line = line.rsplit('\n').next().unwrap_or_default().to_owned();
        self.unless_cancelled(pause(&job.command, echoed)).await?;
        self.report_job(&job).await
    }

    /// Gets a yes for what is typed, and says whose it is. To a shell or a REPL, that is a command of its own.
    async fn allow_input(&self, job: &Job, keyboard: &Keyboard, line: &str, text: &str) -> Outcome<String> {
        let (session, typed, was_asked) = (&self.session, line.to_owned(), keyboard.was_asked);
        let script = if session.rights.needs_script(&[]) { session.parse(&typed).await } else { None };
        let call = Arc::new((typed, script));
        let decide = async |scopes: Vec<Scope>| {
            let (session, call) = (Arc::clone(session), Arc::clone(&call));
            let decide = move || {
                let typed = BashCall { command: &call.0, script: call.1.as_ref(), ..BashCall::default() };
                session.rights.decide_input(typed, was_asked, &scopes)
            };
            spawn_blocking(decide).await.unwrap_or(Decision::Ask)
        };
        if let Some(rule) = self.check(decide(session.scopes()).await)? {
            return Ok(rule);
        }
        let summary = format!("Type into the job {:.200?}:\n{}{text}", job.description.command, keyboard.line);
        let approval = v1::Approval { summary, ..v1::Approval::default() };
        self.approve(approval, session.rights.propose_tool(Tool::JobInput), decide).await
    }

    async fn report_job(&self, job: &Job) -> Outcome {
        let (output, notes) = self.report(&job.command, &job.spec).await?;
        let job_id = Some(job.description.id.clone());
        Ok(Done { output: Output::Bash(v1::BashOutput { job_id, ..output }), note: notes.join("\n") })
    }
}

/// Waits until a job has ended, or has most likely said all that it will for now. Up to `echoed`, its output is no answer.
async fn pause(command: &Command, echoed: u64) {
    let mut printed = command.transcript.subscribe();
    let answer = async {
        let _ = printed.wait_for(|transcript| transcript.length() > echoed || echoed == 0).await.map(drop);
        while timeout(PAUSE, printed.changed()).await.is_ok() {}
    };
    command.ended.run_until_cancelled(timeout(LONGEST_ANSWER, answer)).await;
    if command.ended.is_cancelled() {
        command.done.cancelled().await;
    }
}
