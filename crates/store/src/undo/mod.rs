//! The undo store: contents by their hash, a checkpoint of each workspace, and the changes of each call.
//!
//! The store, not a worker, works out what a command changed: whenever a checkpoint is brought up to date, each
//! difference goes to the command that claims it, in the same transaction. So a crash at any point loses nothing.

mod checkpoints;
mod claims;
mod collect;
mod encoding;
mod held;
mod marks;
mod owner;
mod provenance;
mod save;
mod sets;

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use checkpoints::CheckpointId;
pub use held::HELD;
pub use marks::Lists;
pub use owner::Owner;
use rusqlite::{Connection, Transaction, TransactionBehavior};
pub use save::{Destination, Room, Saved};
pub use sets::{Head, JOB, Phase, Set, SetId};

use crate::Retention;
use crate::database::{create_private, micros};

const FILE: &str = "undo.db";
const VERSION: u32 = 1;

/// Paths are bytes, times are microseconds since 1970, and states are spelled as [`encoding`] says.
const SCHEMA: &str = "
CREATE TABLE blobs (
    hash BLOB NOT NULL UNIQUE,  -- BLAKE3 of the content
    data BLOB NOT NULL          -- the content, as one zstd frame
) STRICT;
CREATE TABLE checkpoints (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace BLOB NOT NULL UNIQUE,
    used      INTEGER NOT NULL
) STRICT;
CREATE TABLE entries (
    checkpoint INTEGER NOT NULL REFERENCES checkpoints ON DELETE CASCADE,
    path       BLOB NOT NULL,
    state      BLOB NOT NULL,
    blob       BLOB,
    inode      INTEGER NOT NULL,
    size       INTEGER NOT NULL,
    time       INTEGER NOT NULL, -- nanoseconds
    settled    INTEGER NOT NULL,
    PRIMARY KEY (checkpoint, path)
) STRICT, WITHOUT ROWID;
CREATE TABLE sets (
    number    INTEGER PRIMARY KEY AUTOINCREMENT, -- never used again, since a prompt may hold one
    id        TEXT NOT NULL,
    workspace BLOB NOT NULL,
    sessions  TEXT NOT NULL,    -- its own and its ancestors, with a space between
    tool      TEXT NOT NULL,
    subject   TEXT NOT NULL,
    seal      TEXT NOT NULL,
    time      INTEGER NOT NULL,
    phase     TEXT NOT NULL,
    notes     TEXT NOT NULL,    -- one to a line
    owner     TEXT              -- the daemon that has it open
) STRICT;
CREATE INDEX open_sets ON sets (workspace) WHERE owner IS NOT NULL;
CREATE TABLE deltas (
    number   INTEGER NOT NULL REFERENCES sets ON DELETE CASCADE,
    path     BLOB NOT NULL,
    old      BLOB NOT NULL,
    old_blob BLOB,
    new      BLOB NOT NULL,
    new_blob BLOB,
    time     INTEGER NOT NULL,
    disputed INTEGER NOT NULL,
    spent    INTEGER NOT NULL DEFAULT 0, -- undone, or if it was pending, applied
    spent_by INTEGER,
    PRIMARY KEY (number, path)
) STRICT, WITHOUT ROWID;
CREATE INDEX spenders ON deltas (spent_by, path) WHERE spent_by IS NOT NULL;
CREATE TABLE marks (
    workspace BLOB NOT NULL,
    list      TEXT NOT NULL,
    value     BLOB NOT NULL,
    used      INTEGER NOT NULL,
    PRIMARY KEY (workspace, list, value)
) STRICT, WITHOUT ROWID;
";

/// Why the undo store could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the undo store at {}: {error}", path.display())]
    Open { path: PathBuf, error: io::Error },
    #[error(
        "the undo store at {} has schema version {found}, and this Palier knows up to {VERSION}: upgrade Palier, or \
         move the file aside",
        path.display()
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("the undo store at {} was removed or replaced: restart the daemon to begin a new one", .0.display())]
    Gone(PathBuf),
    #[error(
        "the undo store is full, at its limit of {} MiB. The user can raise undo_max_size in config.toml, name large \
         directories in undo_exclude there, or free space with `palier undo --forget`",
        .0 >> 20
    )]
    Full(u64),
    #[error("its content is no longer in the undo store")]
    Missing,
    #[error("the undo store is damaged")]
    Damaged,
    #[error("the undo store could not be written to disk: {0}")]
    Sync(io::Error),
    #[error("the log of a command's changes cannot be used: {0}")]
    Claims(io::Error),
    #[error("the undo store failed: {0}")]
    Database(#[from] rusqlite::Error),
}

/// A result whose error is the undo store's.
pub type Result<T> = std::result::Result<T, Error>;

/// The open store. Several daemons can share its file.
pub struct Undo {
    connection: Connection,
    /// The write-ahead log, which stays the same file while a connection is open. SQLite holds no lock on it.
    wal: File,
    file: (PathBuf, u64),
    owner: Owner,
    logs: RefCell<claims::Logs>,
    /// How much it keeps.
    pub retention: Retention,
}

impl Undo {
    /// Opens the store in Palier's state directory, and makes it if there is none.
    pub fn open(state_dir: &Path, retention: Retention) -> Result<Self> {
        let path = state_dir.join(FILE);
        let failed = |error| Error::Open { path: path.clone(), error };
        create_private(state_dir, &path).map_err(failed)?;
        let unusable = |error: rusqlite::Error| failed(io::Error::other(error));
        let mut connection = Connection::open(&path).map_err(unusable)?;
        match prepare(&mut connection).map_err(unusable)? {
            found if found > VERSION => Err(Error::Newer { path, found }),
            _ => Ok(Self {
                connection,
                wal: open_wal(&path).map_err(failed)?,
                owner: Owner::new(state_dir).map_err(failed)?,
                logs: claims::Logs::new(state_dir).into(),
                file: (path.clone(), path.metadata().map_err(failed)?.ino()),
                retention,
            }),
        }
    }

    /// This daemon, as others that share the store know it.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// Runs `work` in one transaction, which survives the death of the process but perhaps not a power cut.
    fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        // SQLite would go on writing to an unlinked file, and report success.
        if !self.file.0.metadata().is_ok_and(|found| found.ino() == self.file.1) {
            return Err(Error::Gone(self.file.0.clone()));
        }
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let done = work(&transaction)?;
        transaction.commit()?;
        Ok(done)
    }

    /// The same, with one sync. SQLite's own would be an `fsync`, which waits for the log's timestamps too.
    fn write_durably<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let done = self.write(work)?;
        self.wal.sync_data().map(|()| done).map_err(Error::Sync)
    }
}

/// Sets a connection up, and gives the file's schema version.
fn prepare(connection: &mut Connection) -> rusqlite::Result<u32> {
    let version = |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get(0));
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(32);
    if version(connection)? == 0 {
        // It lets collection give space back, and can only be chosen before the first table is made.
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
         PRAGMA journal_size_limit = 8388608; PRAGMA cache_size = -1024;",
    )?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if version(&transaction)? == 0 {
        transaction.execute_batch(SCHEMA)?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    let found = version(&transaction)?;
    transaction.commit().map(|()| found)
}

/// SQLite keeps it beside the file that `database` leads to.
fn open_wal(database: &Path) -> io::Result<File> {
    let mut path = database.canonicalize()?.into_os_string();
    path.push("-wal");
    File::open(path)
}

fn now() -> i64 {
    micros(SystemTime::now())
}
