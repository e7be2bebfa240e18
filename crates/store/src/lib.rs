//! What Palier keeps: the [`undo`] store, and the audit log of what agents asked for, who decided, and what came of it.
//!
//! The daemon writes [`Event`]s through an [`Audit`]. `palier log` reads them back through a [`Reader`], which needs no
//! daemon. Much of an event is an agent's own text, so it is bounded on the way in, and [`palier_types::escape`] or
//! [`Record::to_json`] makes it inert on the way out.

mod audit;
mod cursor;
mod database;
mod event;
mod queued;
mod reader;
mod reserve;
pub mod undo;
mod upkeep;

use std::io;
use std::path::PathBuf;

pub use audit::{Attempt, Audit};
pub use cursor::Cursor;
pub use event::{Event, EventOutcome, Kind, digest};
pub use reader::{Filter, Reader, Record};
pub use reserve::Reserve;
pub use upkeep::Retention;

/// Why the log could not be written or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file or its directory could not be made or opened.
    #[error("cannot open the audit log at {}: {error}", path.display())]
    Open { path: PathBuf, error: io::Error },
    /// The file was written by a later version, whose rows this one might misread or damage.
    #[error(
        "the audit log at {} has schema version {found}, and this Palier knows up to {}: upgrade Palier, or move the \
         file aside",
        path.display(),
        database::VERSION
    )]
    Newer { path: PathBuf, found: u32 },
    /// The file was deleted or replaced, so that nobody could read what is written to it.
    #[error("the audit log at {} was removed or replaced: restart the daemon to begin a new one", .0.display())]
    Gone(PathBuf),
    /// The disk is full, another process holds the lock, or the file is damaged.
    #[error("the audit log failed: {0}")]
    Database(rusqlite::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error)
    }
}

impl Error {
    fn is_disk_full(&self) -> bool {
        matches!(self, Self::Database(error) if database::is_disk_full(error))
    }
}

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;
