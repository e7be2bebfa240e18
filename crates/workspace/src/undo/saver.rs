//! Sending rows to the store, in batches of a bounded size.

use std::io;
use std::path::{Path, PathBuf};

use palier_types::{Batch, Blob, Delta, Entry, Expected, MAX_STORED_BYTES, UndoStore};

/// A batch is in memory several times over on its way through the daemon to the store.
const BATCH_BYTES: usize = 2 << 20;
/// About what a row weighs.
const ROW_BYTES: usize = 1 << 10;
/// The most rows in a batch.
pub const BATCH_ROWS: usize = BATCH_BYTES / ROW_BYTES;

/// How many places a refusal for lack of room names.
const LARGEST: usize = 3;

pub struct Saver<'a> {
    store: &'a dyn UndoStore,
    batch: Batch,
    weight: usize,
    pub progress: (u64, u64),
    /// The bytes that are expected and have not been sent.
    unsent: u64,
    /// For each entry of the workspace, the deepest path that holds all that is expected there, and its bytes.
    expected: Vec<(PathBuf, u64)>,
}

impl<'a> Saver<'a> {
    pub fn new(store: &'a dyn UndoStore) -> Self {
        Self { store, batch: Batch::default(), weight: 0, progress: (0, 0), unsent: 0, expected: Vec::new() }
    }

    /// Announces a file, or `count` like it, so that the store can tell at once whether all will fit. They come in the order of a walk.
    pub fn expect(&mut self, workspace: &Path, path: &Path, bytes: u64, count: u64) {
        if bytes > MAX_STORED_BYTES as u64 {
            return;
        }
        let bytes = bytes * count;
        self.unsent += bytes;
        if let Some((place, sum)) = self.expected.last_mut()
            && let Some(common) = place.ancestors().find(|dir| path.starts_with(dir))
            && !workspace.starts_with(common)
        {
            (*place, *sum) = (common.to_owned(), *sum + bytes);
        } else {
            self.expected.push((path.to_owned(), bytes));
        }
    }

    pub fn entry(&mut self, entry: Entry, content: Option<Vec<u8>>) -> io::Result<()> {
        self.batch.entries.push(entry);
        self.add(content)
    }

    /// A content that is not given must be in the store already.
    pub fn delta(&mut self, delta: Delta, old: Option<Vec<u8>>, new: Option<Vec<u8>>) -> io::Result<()> {
        // Two large files do not fit in one frame, so each has a row, of which the later completes the earlier.
        if old.is_some() && new.is_some() {
            self.delta(Delta { new: delta.old.clone(), ..delta.clone() }, old, None)?;
            return self.delta(delta, None, new);
        }
        self.batch.deltas.push(delta);
        self.add(old.or(new))
    }

    fn add(&mut self, content: Option<Vec<u8>>) -> io::Result<()> {
        self.weight += ROW_BYTES + content.as_ref().map_or(0, Vec::len);
        self.batch.blobs.extend(content.map(Blob::from));
        if self.weight < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    /// Once this has returned, all that was added is stored.
    pub fn flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.weight) == 0 {
            return Ok(());
        }
        let mut largest = Vec::from_iter(&self.expected);
        largest.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        let largest = largest.into_iter().take(LARGEST).map(|(path, bytes)| (path.into(), *bytes)).collect();
        let expected = Expected { bytes: self.unsent, largest };
        self.unsent = self.unsent.saturating_sub(self.batch.blobs.iter().map(|blob| blob.len() as u64).sum());
        self.store.save(Batch { progress: self.progress, expected, ..std::mem::take(&mut self.batch) })
    }
}
