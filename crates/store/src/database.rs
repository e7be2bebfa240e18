//! The SQLite file: its place, its modes and its schema.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use rusqlite::{Connection, OpenFlags, TransactionBehavior, params};

use crate::event::Entry;
use crate::{Error, Result};

pub(crate) const FILE: &str = "audit.db";
pub(crate) const VERSION: u32 = 1;

/// How long to wait for another process's lock. A call waits this long before it is refused.
const PATIENCE: Duration = Duration::from_secs(1);

/// There is no index: each would add a page to every commit, and retention keeps a scan short. `AUTOINCREMENT` keeps
/// ids rising after retention has emptied the table, which followers rely on.
const SCHEMA: &str = "CREATE TABLE events (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    time       INTEGER NOT NULL, -- microseconds since 1970, UTC
    kind       TEXT NOT NULL,
    session    TEXT NOT NULL,
    agent      TEXT NOT NULL,
    workspace  TEXT NOT NULL,
    call_id    TEXT NOT NULL,
    tool       TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    decided_by TEXT NOT NULL,
    subject    TEXT NOT NULL,
    detail     TEXT NOT NULL     -- JSON
) STRICT";

const INSERT: &str = "INSERT INTO events
    (time, kind, session, agent, workspace, call_id, tool, outcome, decided_by, subject, detail)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

pub(crate) fn micros(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_micros().try_into().unwrap_or(i64::MAX))
}

/// Connects to a file that exists, and gives its schema version: 0 if it has no schema yet.
pub(crate) fn connect(path: &Path, mode: OpenFlags) -> Result<(Connection, u32)> {
    let connection = Connection::open_with_flags(path, mode | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(PATIENCE)?;
    let version = version(&connection, path)?;
    Ok((connection, version))
}

fn version(connection: &Connection, path: &Path) -> Result<u32> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        found if found > VERSION => Err(Error::Newer { path: path.to_owned(), found }),
        known => Ok(known),
    }
}

/// The connection that writes.
pub(crate) struct Database {
    pub connection: Connection,
    /// The database and its write-ahead log, with their inode numbers.
    files: [(PathBuf, u64); 2],
}

impl Database {
    /// Opens the file, which must exist.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FILE);
        let failed = |error| Error::Open { path: path.clone(), error };
        let (mut connection, _) = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // A commit is then a few writes and no fsync. Checkpoints, which do sync, are left to the upkeep thread.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;
             PRAGMA journal_size_limit = 16777216; PRAGMA cache_size = -256;",
        )?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if version(&transaction, &path)? == 0 {
            transaction.execute_batch(SCHEMA)?;
        }
        // Always a write: it proves that the store takes one, and pays for the sync that starts a write-ahead log.
        transaction.pragma_update(None, "user_version", VERSION)?;
        transaction.commit()?;

        let identify = |file: PathBuf| fs::metadata(&file).map(|found| (file, found.ino())).map_err(failed);
        let files = [identify(path.clone())?, identify(state_dir.join(format!("{FILE}-wal")))?];
        Ok(Self { connection, files })
    }

    /// Begins the transaction of the next [`Self::insert`], unless that would have to wait for a lock.
    pub fn try_begin(&self) -> bool {
        let begun = self.connection.busy_timeout(Duration::ZERO).and_then(|()| self.begin());
        self.connection.busy_timeout(PATIENCE).and(begun).is_ok()
    }

    fn begin(&self) -> rusqlite::Result<()> {
        if self.connection.is_autocommit() {
            self.connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        }
        Ok(())
    }

    /// Commits all of `entries` or none.
    pub fn insert<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
        // SQLite would go on writing to an unlinked file, and report success.
        let gone = self.files.iter().find(|(path, inode)| !fs::metadata(path).is_ok_and(|found| found.ino() == *inode));
        let written = match gone {
            Some((path, _)) => Err(Error::Gone(path.clone())),
            None => self.transact(entries).map_err(Error::from),
        };
        if !self.connection.is_autocommit() {
            self.connection.execute_batch("ROLLBACK")?;
        }
        written
    }

    /// Uses cached statements throughout, where `Connection::transaction` would compile two for each commit.
    fn transact<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> rusqlite::Result<()> {
        self.begin()?;
        let mut insert = self.connection.prepare_cached(INSERT)?;
        for Entry { event, detail, .. } in entries {
            insert.execute(params![
                micros(event.time),
                event.kind.name(),
                event.session,
                event.agent,
                event.workspace,
                event.call_id,
                event.tool,
                event.outcome,
                event.by,
                event.subject,
                detail,
            ])?;
        }
        self.connection.prepare_cached("COMMIT")?.execute([]).map(drop)
    }
}

/// A panic elsewhere leaves the queue and the connection usable, and must not end the recording.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// SQLite gives its side files the mode of the main one.
pub(crate) fn create_private(dir: &Path, file: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    refuse_remote(if file.exists() { file } else { dir })?;
    fs::set_permissions(dir, Permissions::from_mode(0o700))?;
    create_if_missing(file)
}

/// A write-ahead log needs locks and shared memory that every user of the database sees. Even a reader on another machine
/// can damage it.
pub(crate) fn refuse_remote(path: &Path) -> io::Result<()> {
    match palier_sandbox::remote_file_system(path)? {
        None => Ok(()),
        Some(kind) => Err(io::Error::other(format!(
            "it is on {kind}, where SQLite's locks are not safe. Set XDG_STATE_HOME to a directory on a local disk"
        ))),
    }
}

pub(crate) fn is_disk_full(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull)
}

pub(crate) fn create_if_missing(file: &Path) -> io::Result<()> {
    // An existing file is never opened here: closing it would drop every lock that this process holds on it.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(file) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => fs::set_permissions(file, Permissions::from_mode(0o600)),
    }
}
