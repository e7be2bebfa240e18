//! One entry of the log.

use std::fmt;
use std::time::SystemTime;

use palier_types::escape;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

const MAX_NAME: usize = 256;
const MAX_PATH: usize = 4096;
const MAX_SUBJECT: usize = 8 * 1024;
const MAX_DETAIL: usize = 16 * 1024;

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A session opened or closed.
    Session,
    /// An agent called a tool.
    Call,
    /// A rule or a person allowed or refused a call.
    Decision,
    /// A call ended.
    Result,
    /// An agent asked a person.
    Question,
    /// A person answered.
    Answer,
    /// A command asked the proxy for a host.
    Connection,
    /// A subagent reported an ambiguity, or the log a loss of its own.
    Report,
    /// A standing approval was given or revoked.
    Grant,
    /// A command's request named a credential.
    Credential,
}

impl Kind {
    const ALL: [Self; 10] = [
        Self::Session,
        Self::Call,
        Self::Decision,
        Self::Result,
        Self::Question,
        Self::Answer,
        Self::Connection,
        Self::Report,
        Self::Grant,
        Self::Credential,
    ];

    /// The name in the store and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Call => "call",
            Self::Decision => "decision",
            Self::Result => "result",
            Self::Question => "question",
            Self::Answer => "answer",
            Self::Connection => "connection",
            Self::Report => "report",
            Self::Grant => "grant",
            Self::Credential => "credential",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// What came of an event, other than a tool call's own status. The log holds these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventOutcome {
    Allowed,
    Denied,
    Ok,
    Error,
    Held,
    SetAside,
    Opened,
    Closed,
    Granted,
    Revoked,
}

impl From<EventOutcome> for String {
    fn from(outcome: EventOutcome) -> Self {
        let names = ["allowed", "denied", "ok", "error", "held", "set_aside", "opened", "closed", "granted", "revoked"];
        names[outcome as usize].to_owned()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Something that happened. A field that does not apply is empty: `Event { session, ..Event::new(Kind::Session) }`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Event {
    /// When it happened. The store keeps microseconds.
    #[serde(serialize_with = "rfc3339")]
    pub time: SystemTime,
    /// What it is about.
    pub kind: Kind,
    /// The session's id.
    pub session: String,
    /// The profile's name.
    pub agent: String,
    /// The workspace's path.
    pub workspace: String,
    /// Ties together the events of one call.
    pub call_id: String,
    /// The tool's name.
    pub tool: String,
    /// The command, path, host or question.
    pub subject: String,
    /// How it ended, such as `ok` or `denied`.
    pub outcome: String,
    /// Who or what decided.
    pub by: String,
    /// Anything else. Contents belong here only as a [`digest`].
    pub detail: Value,
}

impl Event {
    /// An empty event that happens now.
    pub fn new(kind: Kind) -> Self {
        Self {
            time: SystemTime::now(),
            kind,
            session: String::new(),
            agent: String::new(),
            workspace: String::new(),
            call_id: String::new(),
            tool: String::new(),
            subject: String::new(),
            outcome: String::new(),
            by: String::new(),
            detail: Value::Null,
        }
    }
}

/// Stands for `contents` in the log: enough to recognise them later, without keeping them.
pub fn digest(contents: impl AsRef<[u8]>) -> Value {
    let contents = contents.as_ref();
    json!({ "blake3": blake3::hash(contents).to_hex().as_str(), "size": contents.len() })
}

fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    let time = jiff::Timestamp::try_from(*time).map_err(serde::ser::Error::custom)?;
    serializer.collect_str(&format_args!("{time:.6}"))
}

/// An event of bounded size, ready for the store.
pub(crate) struct Entry {
    /// Its `detail` has moved to the field below.
    pub event: Event,
    pub detail: String,
    /// The span in which it happened, until it has been traced.
    span: Option<tracing::Span>,
}

impl Entry {
    pub fn new(mut event: Event) -> Self {
        for name in [&mut event.session, &mut event.agent, &mut event.call_id, &mut event.tool, &mut event.outcome] {
            bound(name, MAX_NAME);
        }
        bound(&mut event.workspace, MAX_PATH);
        bound(&mut event.by, MAX_PATH);
        bound(&mut event.subject, MAX_SUBJECT);
        let mut detail = event.detail.take().to_string();
        if detail.len() > MAX_DETAIL {
            // Quoting can double its length.
            bound(&mut detail, MAX_DETAIL / 2);
            detail = json!({ "truncated": detail }).to_string();
        }
        Self { event, detail, span: Some(tracing::Span::current()) }
    }

    /// Sends the event to the daemon's log, once. Whatever formats that must quote and escape its text.
    pub fn trace(&mut self) {
        let Self { event, detail, span } = self;
        let Some(_span) = span.take().map(tracing::Span::entered) else { return };
        tracing::info!(
            target: "palier::audit",
            session = present(&event.session),
            agent = present(&event.agent),
            workspace = present(&event.workspace),
            call_id = present(&event.call_id),
            tool = present(&event.tool),
            subject = present(&event.subject),
            outcome = present(&event.outcome),
            by = present(&event.by),
            detail = (detail != "null").then(|| tracing::field::display(escape::json(detail))),
            "{}",
            event.kind,
        );
    }
}

/// Cuts the middle out of a text of more than `limit` bytes, and says so. The end is kept because padding in front of
/// a command is the obvious way to push it out of the log.
fn bound(text: &mut String, limit: usize) {
    if text.len() > limit {
        let cut = text.floor_char_boundary(limit / 2)..text.ceil_char_boundary(text.len() - limit / 2);
        let note = format!("[{} bytes left out; blake3 of the whole {}]", cut.len(), blake3::hash(text.as_bytes()));
        text.replace_range(cut, &note);
        text.shrink_to_fit();
    }
}

fn present(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
