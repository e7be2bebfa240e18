//! Reading the log, with or without a daemon.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rusqlite::types::Type;
use rusqlite::{Connection, OpenFlags, Row, named_params};
use serde::Serialize;
use serde_json::Value;

use crate::database::{self, FILE, micros};
use crate::event::{Event, Kind};
use crate::{Error, Result, queued};

const SELECT: &str = "SELECT
    id, time, kind, session, agent, workspace, call_id, tool, subject, outcome, decided_by, detail FROM events
    WHERE id > :after
    AND (:session IS NULL OR substr(session, 1, length(:session)) = :session)
    AND (:workspace IS NULL OR workspace = :workspace)
    AND (:agent IS NULL OR agent = :agent)
    AND (:outcome IS NULL OR outcome = :outcome)
    AND (:call_id IS NULL OR call_id = :call_id)
    AND (:since IS NULL OR time >= :since)
    AND (:until IS NULL OR time < :until)";

/// Which events to read. The default is all; each field that is set narrows it.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// A session's id, or the start of one.
    pub session: Option<String>,
    /// A workspace's path, as it was recorded.
    pub workspace: Option<String>,
    /// A profile's name.
    pub agent: Option<String>,
    /// An outcome, such as `denied`.
    pub outcome: Option<String>,
    /// A call's id.
    pub call_id: Option<String>,
    /// From this time on.
    pub since: Option<SystemTime>,
    /// Before this time.
    pub until: Option<SystemTime>,
    /// Only the newest so many. [`Reader::after`] ignores it.
    pub last: Option<usize>,
}

/// A stored event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Record {
    /// Rises with each event from 1, and is never used twice.
    pub id: i64,
    /// What was recorded. Its text is an agent's: pass it through [`palier_types::escape`] before showing it.
    #[serde(flatten)]
    pub event: Event,
}

impl Record {
    /// One line of JSON that is safe to print on a terminal.
    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(self).map(|json| palier_types::escape::json(&json))
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let (kind, detail): (String, String) = (row.get(2)?, row.get(11)?);
        let event = Event {
            time: SystemTime::UNIX_EPOCH + Duration::from_micros(row.get::<_, i64>(1)?.try_into().unwrap_or(0)),
            kind: Kind::from_name(&kind).ok_or(rusqlite::Error::InvalidColumnType(2, "kind".into(), Type::Text))?,
            session: row.get(3)?,
            agent: row.get(4)?,
            workspace: row.get(5)?,
            call_id: row.get(6)?,
            tool: row.get(7)?,
            subject: row.get(8)?,
            outcome: row.get(9)?,
            by: row.get(10)?,
            // Nesting too deep to parse must not make the rest of the log unreadable.
            detail: serde_json::from_str(&detail).unwrap_or(Value::String(detail)),
        };
        Ok(Self { id: row.get(0)?, event })
    }
}

/// A read-only view of the log. One that does not exist yet reads as empty until it does.
pub struct Reader {
    path: PathBuf,
    connection: OnceCell<Connection>,
    /// Whether it has every event from before it was opened. If not, a daemon is stopped or stuck.
    pub is_complete: bool,
}

impl Reader {
    /// The most records that one call of [`after`](Self::after) gives.
    pub const PAGE: usize = 1000;

    /// Opens the log in `state_dir`, once every daemon has written the events that it has queued.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let reader =
            Self { path: state_dir.join(FILE), connection: OnceCell::new(), is_complete: queued::wait(state_dir) };
        reader.connection()?;
        Ok(reader)
    }

    /// The records that pass `filter`, oldest first.
    pub fn read(&self, filter: &Filter) -> Result<Vec<Record>> {
        let mut records = self.select(filter, 0, "DESC", filter.last.unwrap_or(usize::MAX))?;
        records.reverse();
        Ok(records)
    }

    /// The next [`PAGE`](Self::PAGE) records after `id` that pass `filter`, oldest first. From 0 it pages through the
    /// whole log in bounded memory; polled with the last id seen, it follows the log.
    pub fn after(&self, id: i64, filter: &Filter) -> Result<Vec<Record>> {
        self.select(filter, id, "ASC", Self::PAGE)
    }

    /// The id of the newest record, or 0.
    pub fn last_id(&self) -> Result<i64> {
        Ok(self.select(&Filter::default(), 0, "DESC", 1)?.first().map_or(0, |record| record.id))
    }

    /// Collects the rows at once: a reader that lingered in its transaction would keep the write-ahead log growing.
    fn select(&self, filter: &Filter, after: i64, order: &str, limit: usize) -> Result<Vec<Record>> {
        let Some(connection) = self.connection()? else { return Ok(Vec::new()) };
        let mut statement = connection.prepare_cached(&format!("{SELECT} ORDER BY id {order} LIMIT :limit"))?;
        let parameters = named_params! {
            ":after": after,
            ":session": filter.session,
            ":workspace": filter.workspace,
            ":agent": filter.agent,
            ":outcome": filter.outcome,
            ":call_id": filter.call_id,
            ":since": filter.since.map(micros),
            ":until": filter.until.map(micros),
            ":limit": i64::try_from(limit).unwrap_or(i64::MAX),
        };
        Ok(statement.query_map(parameters, Record::from_row)?.collect::<Result<_, _>>()?)
    }

    fn connection(&self) -> Result<Option<&Connection>> {
        let exists = || match database::refuse_remote(&self.path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            found => found.map(|()| true).map_err(|error| Error::Open { path: self.path.clone(), error }),
        };
        if self.connection.get().is_none()
            && exists()?
            && let (connection, 1..) = database::connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?
        {
            return Ok(Some(self.connection.get_or_init(|| connection)));
        }
        Ok(self.connection.get())
    }
}
