//! The contents that found no room.
//!
//! One that a command made may still be removed, or that command could fill the disk for good. Any other may be the
//! person's, so it stays until it is stored.

use std::path::Path;

use palier_types::{Hash, State, Why};
use rusqlite::{Connection, params};

use super::{RESCAN, Result, SetId, Undo, marks, now};

impl Undo {
    /// Whether what the checkpoint has at `path` could be removed without losing anything of the person's.
    pub fn may_remove(&self, workspace: &Path, path: &Path) -> Result<bool> {
        match self.state_at(workspace, path)?.map(|state| state.blob()) {
            Some(Some(hash)) => Ok(is_stored(&self.connection, hash)? || self.is_commands(workspace, hash)?),
            known => Ok(known.is_some()),
        }
    }

    /// Whether a command made this content when there was no room for it.
    pub(super) fn is_commands(&self, workspace: &Path, hash: Hash) -> Result<bool> {
        marks::has(&self.connection, workspace, marks::UNSTORED, &hash.0)
    }
}

/// Notes that `set` made a content that found no room. What a rescan finds may be anybody's.
pub(super) fn note_made(db: &Connection, set: SetId, hash: Hash) -> Result<()> {
    let sql = "INSERT OR REPLACE INTO marks SELECT workspace, ?, ?, ? FROM sets WHERE number = ? AND tool != ?";
    Ok(db.prepare_cached(sql)?.execute(params![marks::UNSTORED, hash.0, now(), set.0, RESCAN]).map(drop)?)
}

pub(super) fn is_stored(db: &Connection, hash: Hash) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM blobs WHERE hash = ?")?.exists([hash.0])?)
}

/// A state that is being replaced, as undo can know it: a file whose content is missing cannot be brought back.
pub(super) fn as_kept(db: &Connection, state: State) -> Result<State> {
    match state.blob() {
        // No file has this inode, so nothing passes for this one under a new name.
        Some(hash) if !is_stored(db, hash)? => Ok(State::LeftOut { why: Why::NoRoom, mark: [u64::MAX, 0, 0] }),
        _ => Ok(state),
    }
}
