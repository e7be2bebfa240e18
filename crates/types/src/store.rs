//! The store, as a worker reaches it.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Delta, Hash, Mark, Stamp, State, path_bytes};

/// A file's content. The store hashes it for itself, so no worker can file bytes under another's name.
pub type Blob = serde_bytes::ByteBuf;

/// What a checkpoint has found at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub state: State,
    pub stamp: Stamp,
    /// Whether the stamp will differ after any later change. Within a tick of the clock it may not.
    pub is_settled: bool,
}

/// What is stored in one transaction. Contents come with the rows that name them, so collection never sees one alone.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub blobs: Vec<Blob>,
    /// These bring the workspace's checkpoint up to date. The store works out what that changes.
    pub entries: Vec<Entry>,
    /// These are about to be made, or are on offer.
    pub deltas: Vec<Delta>,
    /// The secrets that a file tool has just made.
    pub own_secrets: Vec<(OsString, Mark)>,
    /// How many files a checkpoint has read, and of how many.
    pub progress: (u64, u64),
    pub expected: Expected,
}

/// What a checkpoint has yet to store, from a batch on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Expected {
    pub bytes: u64,
    /// The files and directories in which most of it lay at the start, with their bytes, largest first.
    pub largest: Vec<(OsString, u64)>,
}

/// Everything that a worker can ask of the store. Each request is about its own workspace and its current call.
pub trait UndoStore: Sync {
    /// Stores a batch. Once this has returned, its contents survive a power cut.
    fn save(&self, batch: Batch) -> io::Result<()>;

    /// The bytes that have this hash.
    fn load(&self, hash: Hash) -> io::Result<Vec<u8>>;

    /// The contents of the first few of these, as far as they can be had. It spares a request for each.
    fn load_ahead(&self, _: Vec<Hash>) -> Vec<Blob> {
        Vec::new()
    }

    /// A page of the checkpoint, from the path that follows `after`. It is empty at the end.
    fn checkpoint(&self, after: &Path) -> io::Result<Vec<Entry>>;

    /// Whether it was a call that made this directory look [rebuildable](crate::rebuildable).
    fn is_disguised(&self, dir: &Path) -> io::Result<bool>;
}

/// No store at all, for asking what a call would do.
pub struct NoStore;

impl UndoStore for NoStore {
    fn save(&self, _: Batch) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn load(&self, _: Hash) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn checkpoint(&self, _: &Path) -> io::Result<Vec<Entry>> {
        Ok(Vec::new())
    }

    fn is_disguised(&self, _: &Path) -> io::Result<bool> {
        Ok(false)
    }
}
