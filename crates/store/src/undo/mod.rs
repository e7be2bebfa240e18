//! The undo store: contents by their hash, a checkpoint of each workspace, and the changes of each call.
//!
//! The store, not a worker, works out what a command changed: whenever a checkpoint is brought up to date, each
//! difference goes to the command that claims it, in the same transaction. So a crash at any point loses nothing.

mod catalog;
mod checkpoints;
mod claims;
mod collect;
mod encoding;
mod finish;
mod held;
mod marks;
mod moves;
mod owner;
mod provenance;
mod requests;
mod room;
mod save;
mod server;
mod sets;
mod unstored;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

pub use catalog::{Chosen, RESCAN, SET_ASIDE, Wanted, unknown};
pub use checkpoints::CheckpointId;
pub use collect::Usage;
pub use finish::Unlisted;
pub use held::{HELD, HeldSet};
pub use marks::Lists;
pub use owner::Owner;
pub use requests::{At, Request, Secret};
pub use room::Shortage;
use rusqlite::{Connection, TransactionBehavior};
pub use save::{Destination, Room, Saved};
pub use sets::{Head, JOB, Phase, Set, SetId};

use crate::database::{create_if_missing, create_private, is_disk_full, micros};
use crate::{Reserve, Retention};

pub const FILE: &str = "undo.db";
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
    #[error("{}", .0.message)]
    Full(Shortage),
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

impl Error {
    fn is_disk_full(&self) -> bool {
        matches!(self, Self::Database(error) if is_disk_full(error))
    }
}

/// A result whose error is the undo store's.
pub type Result<T> = std::result::Result<T, Error>;

/// The store's files, by their canonical paths.
pub struct Files {
    /// Where the database is looked for, which may be a link.
    path: PathBuf,
    /// The database, its write-ahead log and its shared memory.
    pub database: [PathBuf; 3],
    /// The directory of the logs of claims.
    pub claims: PathBuf,
    reserve: Rc<Reserve>,
}

impl Files {
    /// Makes those that are missing in Palier's state directory, so that a confined process need create none.
    pub fn create(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FILE);
        let create = || {
            create_private(state_dir, &path)?;
            let reserve = Reserve::open(state_dir)?.into();
            // SQLite keeps the other two beside the file that the path leads to.
            let real = path.canonicalize()?;
            let database =
                ["", "-wal", "-shm"].map(|end| PathBuf::from([real.as_os_str(), end.as_ref()].join(OsStr::new(""))));
            for side_file in &database[1..] {
                // With content, it belongs to a database that has been moved aside. SQLite would try to delete it.
                if side_file.metadata().is_ok_and(|file| file.len() > 0) && real.metadata()?.len() == 0 {
                    fs::remove_file(side_file)?;
                }
                create_if_missing(side_file)?;
            }
            let claims = state_dir.canonicalize()?.join("claims");
            DirBuilder::new().recursive(true).mode(0o700).create(&claims)?;
            Ok(Self { path: path.clone(), database, claims, reserve })
        };
        create().map_err(|error| Error::Open { path: path.clone(), error })
    }
}

/// The open store. Several daemons can share its file.
pub struct Undo {
    connection: Connection,
    /// The write-ahead log, which stays the same file while a connection is open. SQLite holds no lock on it.
    wal: File,
    file: (PathBuf, u64),
    /// The name of the daemon that it serves.
    owner: String,
    logs: RefCell<claims::Logs>,
    /// The workspaces whose current look this process has seen begin.
    looks: HashSet<PathBuf>,
    /// The workspaces whose latest look has found no room.
    shortages: RefCell<HashMap<PathBuf, Shortage>>,
    reserve: Rc<Reserve>,
    /// How much it keeps.
    pub retention: Retention,
}

impl Undo {
    /// Opens the store for the daemon that is named `owner`.
    pub fn open(files: &Files, owner: &str, retention: Retention) -> Result<Self> {
        let Files { path, database: [database, wal, _], claims, reserve } = files;
        let failed = |error| Error::Open { path: path.clone(), error };
        let unusable = |error: rusqlite::Error| failed(io::Error::other(error));
        let mut connection = Connection::open(database).map_err(unusable)?;
        match prepare(&mut connection).map_err(unusable)? {
            found if found > VERSION => Err(Error::Newer { path: path.clone(), found }),
            _ => Ok(Self {
                connection,
                wal: File::open(wal).map_err(failed)?,
                owner: owner.to_owned(),
                looks: HashSet::new(),
                shortages: RefCell::default(),
                reserve: Rc::clone(reserve),
                logs: claims::Logs::new(claims.clone()).into(),
                file: (path.clone(), path.metadata().map_err(failed)?.ino()),
                retention,
            }),
        }
    }

    /// Leaves everything in the database's own file, unless another process is using the store.
    pub fn close(self) {
        let _ = self.connection.execute_batch("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)");
    }

    /// Runs `work` in one transaction, which survives the death of the process but perhaps not a power cut.
    fn write<T>(&self, work: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        self.with_reserve(|| self.write_once(&work))
    }

    /// Runs `work`, and runs it again with more space if the disk is full.
    fn with_reserve<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        self.reserve.retry(Error::is_disk_full, |is_retry| {
            if is_retry {
                self.reuse_log();
            }
            work()
        })
    }

    fn adjust_reserve(&self) {
        if self.reserve.is_needed() {
            self.reuse_log();
        }
        self.reserve.adjust();
    }

    /// Has the write-ahead log begin again, in the blocks that it has.
    fn reuse_log(&self) {
        let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
    }

    fn write_once<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        // SQLite would go on writing to an unlinked file, and report success.
        if !self.file.0.metadata().is_ok_and(|found| found.ino() == self.file.1) {
            return Err(Error::Gone(self.file.0.clone()));
        }
        // `Connection::transaction` would compile these anew each time.
        let db = &self.connection;
        let run = |sql| Ok(db.prepare_cached(sql)?.execute([]).map(drop)?);
        run("BEGIN IMMEDIATE")?;
        let done = work(db).and_then(|done| run("COMMIT").map(|()| done));
        if !db.is_autocommit() {
            let _ = db.execute_batch("ROLLBACK");
        }
        done
    }
}

/// Sets a connection up, and gives the file's schema version.
fn prepare(connection: &mut Connection) -> rusqlite::Result<u32> {
    let version = |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get(0));
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.set_prepared_statement_cache_capacity(40);
    // The store worker can create no file: neither a journal for the switch to WAL, nor temporary tables.
    if connection.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? != "wal" {
        connection.execute_batch("PRAGMA journal_mode = MEMORY")?;
    }
    if version(connection)? == 0 {
        // It lets collection give space back, and can only be chosen before the first table is made.
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    connection.execute_batch(
        "PRAGMA temp_store = MEMORY; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;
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

fn now() -> i64 {
    micros(SystemTime::now())
}
