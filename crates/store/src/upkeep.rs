//! Retention and checkpoints: the work that keeps the files bounded, done off the path of a call.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use crate::database::{self, Database, lock, micros};
use crate::{Reserve, Result};

const INTERVAL: Duration = Duration::from_millis(250);
/// Rows deleted under one hold of the lock, for which a call may be waiting.
const STEP: i64 = 64;
/// Pages in the write-ahead log at which it is folded into the database and begun again: 8 MiB.
const WAL_PAGES: i64 = 2048;
/// A log that is begun again uses the blocks that it has, and none of the reserve.
const WAL_PAGES_ON_FULL_DISK: i64 = 16;

/// How much of the past is kept. The oldest events go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// Events older than this are dropped.
    pub max_age: Duration,
    /// The most that events may take up in the database.
    pub max_bytes: u64,
}

pub(crate) struct Upkeep {
    retention: Retention,
    /// A connection of its own, so that commits go on while a checkpoint syncs.
    checkpointer: Connection,
    last_run: Instant,
}

impl Upkeep {
    pub fn new(path: &Path, retention: Retention) -> Result<Self> {
        let (checkpointer, _) = database::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        checkpointer.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -64;")?;
        Ok(Self { retention, checkpointer, last_run: Instant::now() })
    }

    pub fn run_if_due(&mut self, database: &Mutex<Database>, reserve: &Reserve) -> Result<()> {
        if self.last_run.elapsed() < INTERVAL { Ok(()) } else { self.run(database, reserve) }
    }

    pub fn run(&mut self, database: &Mutex<Database>, reserve: &Reserve) -> Result<()> {
        self.last_run = Instant::now();
        let most = if reserve.is_needed() { WAL_PAGES_ON_FULL_DISK } else { WAL_PAGES };
        loop {
            let dropped = self.drop_oldest(&lock(database).connection)?;
            if self.checkpoint("NOOP")? >= most {
                self.restart_wal(database)?;
            }
            if dropped == 0 {
                return Ok(());
            }
        }
    }

    /// Drops a few of the events that retention no longer covers, and counts them.
    fn drop_oldest(&self, connection: &Connection) -> Result<usize> {
        let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from);
        let used = pragma("page_count")?.saturating_sub(pragma("freelist_count")?) * pragma("page_size")?;
        let cutoff = if used > self.retention.max_bytes {
            i64::MAX
        } else {
            SystemTime::now().checked_sub(self.retention.max_age).map_or(0, micros)
        };
        let delete = "DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT ?) AND time < ?";
        Ok(connection.prepare_cached(delete)?.execute([STEP, cutoff])?)
    }

    /// SQLite begins the write-ahead log again only when a write finds all of it checkpointed, which never happens
    /// under steady load. So the bulk is copied while commits go on, and just the remainder with the lock held.
    fn restart_wal(&self, database: &Mutex<Database>) -> Result<()> {
        self.checkpoint("PASSIVE")?;
        let database = lock(database);
        self.checkpoint("PASSIVE")?;
        // The first write to a new log syncs its header. Let that be this one, and not a call's.
        Ok(database.connection.pragma_update(None, "user_version", database::VERSION)?)
    }

    /// Gives the length of the write-ahead log in pages. `NOOP` does nothing else.
    fn checkpoint(&self, mode: &str) -> Result<i64> {
        Ok(self.checkpointer.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get(1))?)
    }
}
