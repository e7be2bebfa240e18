//! Sending rows to the store, in batches of a bounded size.

use std::io;

use palier_types::{Batch, Blob, Delta, Entry, UndoStore};

const BATCH_BYTES: usize = 8 << 20;
/// About what a row weighs.
const ROW_BYTES: usize = 1 << 10;
/// The most rows in a batch.
pub const BATCH_ROWS: usize = BATCH_BYTES / ROW_BYTES;

pub struct Saver<'a> {
    store: &'a dyn UndoStore,
    batch: Batch,
    weight: usize,
    pub progress: (u64, u64),
}

impl<'a> Saver<'a> {
    pub fn new(store: &'a dyn UndoStore) -> Self {
        Self { store, batch: Batch::default(), weight: 0, progress: (0, 0) }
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
        match std::mem::take(&mut self.weight) {
            0 => Ok(()),
            _ => self.store.save(Batch { progress: self.progress, ..std::mem::take(&mut self.batch) }),
        }
    }
}
