//! Reading the log as the API's `ReadLogRequest` asks, and its events as the API's messages.

use std::time::{Duration, SystemTime};

use palier_types::v1;
use serde_json::Value;

use crate::Result;
use crate::database::micros;
use crate::event::{Event, Kind};
use crate::reader::{Filter, Reader, Record};

/// A place in the log.
pub struct Cursor {
    reader: Reader,
    filter: Filter,
    seen: i64,
}

impl Cursor {
    /// How long to wait, at the end of the log, before looking for more.
    pub const INTERVAL: Duration = Duration::from_millis(200);

    pub fn new(reader: Reader, request: &v1::ReadLogRequest) -> Result<Self> {
        let text = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let filter = Filter {
            session: text(&request.session_id),
            workspace: text(&request.workspace),
            agent: text(&request.agent),
            outcome: text(&request.outcome),
            call_id: text(&request.call_id),
            since: request.since_us.map(time),
            until: request.until_us.map(time),
            last: request.last.map(|last| last as usize),
        };
        let mut seen = request.after_id;
        if filter.last.is_some() {
            let newest = reader.last_id()?;
            seen = seen.max(reader.read(&filter)?.first().map_or(newest, |first| first.id - 1));
        }
        Ok(Self { reader, filter, seen })
    }

    /// The next records that match. None means that the end has been reached, for now.
    pub fn next_page(&mut self) -> Result<Vec<Record>> {
        // Read first, so that a filter which matches nothing need not pass over the same events again.
        let newest = self.reader.last_id()?;
        let page = self.reader.after(self.seen, &self.filter)?;
        self.seen = page.last().map_or(newest.max(self.seen), |last| last.id);
        Ok(page)
    }
}

fn time(micros: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros.try_into().unwrap_or(0))
}

impl From<Record> for v1::AuditEvent {
    fn from(Record { id, event }: Record) -> Self {
        let Event { time, kind, session, agent, workspace, call_id, tool, subject, outcome, by, detail } = event;
        let (time_us, kind, detail) = (micros(time), kind.name().to_owned(), detail.to_string());
        Self { id, time_us, kind, session_id: session, agent, workspace, call_id, tool, subject, outcome, by, detail }
    }
}

impl TryFrom<v1::AuditEvent> for Record {
    /// The kind of event, which this version does not know.
    type Error = String;

    fn try_from(event: v1::AuditEvent) -> std::result::Result<Self, String> {
        let v1::AuditEvent {
            id,
            time_us,
            kind,
            session_id,
            agent,
            workspace,
            call_id,
            tool,
            subject,
            outcome,
            by,
            detail,
        } = event;
        let (time, kind) = (time(time_us), Kind::from_name(&kind).ok_or(kind)?);
        let detail = serde_json::from_str(&detail).unwrap_or(Value::String(detail));
        let event =
            Event { time, kind, session: session_id, agent, workspace, call_id, tool, subject, outcome, by, detail };
        Ok(Self { id, event })
    }
}
