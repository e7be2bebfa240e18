//! What every step of a call needs: whose call it is, whether it is still wanted, and its lines in the audit log.

use std::sync::Arc;

use palier_api::v1::{ErrorCode, call_event};
use palier_policy::{Decision, Tool};
use palier_store::undo::Head;
use palier_store::{Event, EventOutcome, Kind};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::command::Events;
use crate::executor::{Executor, Origin};
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::prompts::Prompts;
use crate::session::{Session, Sessions};

#[derive(Clone)]
pub struct Call {
    pub session: Arc<Session>,
    pub id: String,
    /// Absent until the arguments have named one.
    pub tool: Option<Tool>,
    /// The command or the path, redacted.
    pub subject: String,
    /// Cancelled when the client goes away, its deadline passes or the session closes.
    pub cancelled: CancellationToken,
    pub events: Option<Events>,
    /// Where a person is asked.
    pub prompts: Arc<Prompts>,
    /// The sessions that a person's "always" may reach.
    pub sessions: Arc<Sessions>,
}

impl Call {
    /// Logs the call, and stops it if the session lacks its tool. In `detail`, contents stand as digests.
    pub fn begin(&mut self, tool: Tool, subject: &str, detail: Value) -> Outcome<&Self> {
        tracing::Span::current().record("tool", tool.name());
        (self.tool, self.subject) = (Some(tool), self.loggable(subject.to_owned()));
        self.record(Event { detail, ..self.event(Kind::Call) });
        self.require(tool).map(|()| &*self)
    }

    /// Stops the call if the session lacks `tool`.
    pub fn require(&self, tool: Tool) -> Outcome<()> {
        let checked = self.check(self.session.rights.decide_tool(tool));
        checked.map(drop).map_err(|stopped| Stopped { code: ErrorCode::ToolNotAllowed, ..stopped })
    }

    pub fn executor(&self) -> &Executor {
        &self.session.executor
    }

    pub fn tool_name(&self) -> &'static str {
        self.tool.map_or("", Tool::name)
    }

    /// Stops a call that is denied. Otherwise gives the rule that allows it, or `None` if a person must.
    pub fn check(&self, decision: Decision) -> Outcome<Option<String>> {
        match decision {
            Decision::Allow { rule } => Ok(Some(rule)),
            Decision::Ask => Ok(None),
            Decision::Deny { message } => {
                self.record(self.decision(EventOutcome::Denied, "the profile"));
                Err(Stopped::denied(ErrorCode::DeniedByRule, message))
            }
        }
    }

    /// Logs that `by` has allowed a call that changes something. If that cannot be stored, the call must not run.
    pub async fn commit(&self, by: &str) -> Outcome<()> {
        if self.cancelled.is_cancelled() {
            return Err(Stopped::cancelled());
        }
        if let Some(message) = self.session.owner.identity().and_then(|identity| identity.lack_of_room()) {
            self.record(self.decision(EventOutcome::Denied, "max_store"));
            return Err(Stopped::denied(ErrorCode::NoSpace, message));
        }
        self.executor().check_directories().await?;
        let committed =
            crate::audit::commit(&self.session.journal.audit, self.decision(EventOutcome::Allowed, by)).await;
        committed.map_err(|error| {
            Stopped::error(
                ErrorCode::Failed,
                format!("Nothing was done, since the call could not be recorded: {error}"),
            )
        })
    }

    /// What the undo store is told of this call.
    pub fn head(&self) -> Head {
        Head {
            id: self.id.clone(),
            workspace: self.session.rights.workspace.clone(),
            sessions: self.session.lineage().map(|session| session.id().to_owned()).collect(),
            tool: self.tool_name().to_owned(),
            subject: self.subject.clone(),
            seal: String::new(),
        }
    }

    /// What the executor is told of this call.
    pub fn origin(&self) -> Origin<'_> {
        Origin { head: self.head(), cancelled: &self.cancelled, events: self.events.as_ref() }
    }

    /// Runs `work` unless the call is cancelled first.
    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Outcome<T> {
        self.cancelled.run_until_cancelled(work).await.ok_or_else(Stopped::cancelled)
    }

    /// Tells a streaming client of a step.
    pub async fn announce(&self, event: call_event::Kind) {
        if let Some(events) = &self.events {
            let _ = self.unless_cancelled(events.send(event.into())).await;
        }
    }

    pub fn redact(&self, text: &mut String) {
        self.executor().redactor.text(text);
    }

    /// An agent's text, redacted and of a size that can be repeated in each of a call's events.
    pub fn loggable(&self, mut text: String) -> String {
        self.redact(&mut text);
        if text.len() > limits::TEXT_BYTES {
            // The middle goes, or padding could push the end of a command out of the log.
            let end = limits::TEXT_BYTES / 8;
            let cut = text.floor_char_boundary(end)..text.ceil_char_boundary(text.len() - end);
            text.replace_range(cut.clone(), &format!("[{} bytes left out]", cut.len()));
        }
        text
    }

    pub fn event(&self, kind: Kind) -> Event {
        let (call_id, tool, subject) = (self.id.clone(), self.tool_name().to_owned(), self.subject.clone());
        Event { call_id, tool, subject, ..self.session.journal.event(kind) }
    }

    pub fn decision(&self, outcome: impl Into<String>, by: &str) -> Event {
        Event { outcome: outcome.into(), by: self.loggable(by.to_owned()), ..self.event(Kind::Decision) }
    }

    pub fn record(&self, event: Event) {
        self.session.journal.record(event);
    }
}
