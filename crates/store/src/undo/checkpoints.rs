//! The last known state of each workspace.

use std::path::Path;

use palier_types::{Entry, Stamp, State};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use super::{Result, Undo, encoding, now};

const PAGE: u32 = 20_000;
const COLUMNS: &str = "path, state, blob, inode, size, time, settled";

/// A workspace's checkpoint. Once it has been collected, every use of its id fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointId(pub(super) i64);

impl Undo {
    /// The workspace's checkpoint, which is empty if it had none.
    pub fn checkpoint(&self, workspace: &Path) -> Result<CheckpointId> {
        let sql = "INSERT INTO checkpoints (workspace, used) VALUES (?, ?)
                   ON CONFLICT DO UPDATE SET used = excluded.used RETURNING id";
        self.write(|db| {
            Ok(CheckpointId(db.query_row(sql, params![encoding::bytes(workspace), now()], |row| row.get(0))?))
        })
    }

    /// Whether a checkpoint has not been collected.
    pub fn keeps(&self, checkpoint: CheckpointId) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM checkpoints WHERE id = ?")?.exists([checkpoint.0])?)
    }

    /// What a workspace's checkpoint has at a path.
    pub fn state_at(&self, workspace: &Path, path: &Path) -> Result<Option<State>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM entries WHERE checkpoint = (SELECT id FROM checkpoints WHERE workspace = ?) AND path = ?"
        );
        let key = [workspace, path].map(encoding::bytes);
        Ok(self.connection.query_row(&sql, key, |row| Ok(read(row))).optional()?.transpose()?.map(|entry| entry.state))
    }

    /// A page of a checkpoint, from the path that follows `after`.
    pub fn entries(&self, checkpoint: CheckpointId, after: &Path) -> Result<Vec<Entry>> {
        let sql = format!("SELECT {COLUMNS} FROM entries WHERE checkpoint = ? AND path > ? ORDER BY path LIMIT {PAGE}");
        self.connection.prepare(&sql)?.query_and_then(params![checkpoint.0, encoding::bytes(after)], read)?.collect()
    }
}

/// Puts an entry in a checkpoint, and gives the one that was there.
pub(super) fn exchange(db: &Connection, checkpoint: CheckpointId, entry: &Entry) -> Result<Option<Entry>> {
    let Entry { path, state, stamp, is_settled } = entry;
    let key = params![checkpoint.0, encoding::bytes(path)];
    let mut find = db.prepare_cached(&format!("SELECT {COLUMNS} FROM entries WHERE checkpoint = ? AND path = ?"))?;
    let old = find.query_row(key, |row| Ok(read(row))).optional()?.transpose()?;
    if *state == State::Absent {
        db.prepare_cached("DELETE FROM entries WHERE checkpoint = ? AND path = ?")?.execute(key)?;
    } else {
        let (text, blob) = encoding::columns(state);
        let [inode, size, time] = [stamp.inode, stamp.size, stamp.time].map(u64::cast_signed);
        db.prepare_cached("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute(params![key[0], key[1], text, blob, inode, size, time, is_settled])?;
    }
    Ok(old)
}

fn read(row: &Row) -> Result<Entry> {
    let number = |column| row.get(column).map(i64::cast_unsigned);
    Ok(Entry {
        path: encoding::path(row, 0)?,
        state: encoding::state(row, 1)?,
        stamp: Stamp { inode: number(3)?, size: number(4)?, time: number(5)? },
        is_settled: row.get(6)?,
    })
}
