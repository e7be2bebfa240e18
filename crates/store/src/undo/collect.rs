//! Keeping the store within its age and its size.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, params};

use super::{Result, Room, Undo, encoding, marks, now};

/// No set younger than this is dropped to make room, so an agent cannot cover a loss by filling the store.
const PROTECTED: Duration = Duration::from_secs(24 * 3600);

/// A checkpoint is needed while a set is open in its workspace.
const UNUSED: &str = "workspace NOT IN (SELECT workspace FROM sets WHERE owner IS NOT NULL)";

impl Undo {
    /// Drops what is too old, then as much as the size limit takes, and gives the space back.
    pub fn collect(&self) -> Result<()> {
        self.make_room(0, None, Room::Required)
    }

    /// Forgets a workspace's changes and its checkpoint, as far as nothing is running there.
    pub fn forget(&self, workspace: &Path) -> Result<()> {
        self.write(|db| {
            db.execute("DELETE FROM sets WHERE workspace = ? AND owner IS NULL", [encoding::bytes(workspace)])?;
            db.execute(
                &format!("DELETE FROM checkpoints WHERE workspace = ? AND {UNUSED}"),
                [encoding::bytes(workspace)],
            )?;
            Ok(())
        })?;
        self.collect()
    }

    /// Whether the store can take `bytes` more.
    pub(super) fn fits(&self, bytes: u64) -> Result<bool> {
        let ask = |sql| self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0)).map(i64::cast_unsigned);
        let pages = ask("PRAGMA page_count")?.saturating_sub(ask("PRAGMA freelist_count")?);
        Ok(pages * ask("PRAGMA page_size")? + bytes <= self.retention.max_bytes)
    }

    /// What can be had again goes first: previews, then the checkpoints of workspaces other than `in_use`. Then the
    /// oldest sets do.
    pub(super) fn make_room(&self, bytes: u64, in_use: Option<&Path>, room: Room) -> Result<()> {
        let ago = |age: Duration| now().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
        let (expired, in_use) = (ago(self.retention.max_age), in_use.map(encoding::bytes));
        self.write(|db| {
            db.execute("DELETE FROM sets WHERE time < ? AND owner IS NULL", [expired])?;
            let sql = format!("DELETE FROM checkpoints WHERE used < ? AND workspace IS NOT ? AND {UNUSED}");
            db.execute(&sql, params![expired, in_use])?;
            let [a, b, c, d] = marks::LASTING;
            db.execute("DELETE FROM marks WHERE used < ? AND list NOT IN (?, ?, ?, ?)", params![expired, a, b, c, d])?;
            sweep(db)
        })?;
        let oldest_checkpoint = format!(
            "DELETE FROM checkpoints WHERE id =
             (SELECT id FROM checkpoints WHERE workspace IS NOT ? AND {UNUSED} ORDER BY used LIMIT 1)"
        );
        // A tenth at a time, since each sweep reads every row.
        let oldest_sets = "DELETE FROM sets WHERE number IN (SELECT number FROM sets WHERE time < ? AND owner IS NULL
                           ORDER BY time LIMIT 1 + (SELECT count(*) FROM sets) / 10)";
        let oldest_previews = "WITH previews AS (SELECT number FROM sets WHERE phase = 'pending' AND tool = 'bash')
            DELETE FROM sets WHERE number IN
            (SELECT number FROM previews ORDER BY number LIMIT 1 + (SELECT count(*) FROM previews) / 10)";
        let evict = |db: &Connection| {
            let has_evicted = db.execute(oldest_previews, [])? > 0
                || room != Room::Spare
                    && (db.execute(&oldest_checkpoint, [in_use])? > 0
                        || db.execute(oldest_sets, [ago(PROTECTED)])? > 0);
            has_evicted.then(|| sweep(db)).transpose().map(|_| has_evicted)
        };
        while !self.fits(bytes)? && self.write(evict)? {}
        // It frees one page at each step.
        let mut vacuum = self.connection.prepare("PRAGMA incremental_vacuum")?;
        vacuum.query_map([], |_| Ok(()))?.try_for_each(|step| step)?;
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}

/// Drops the contents that nothing names.
fn sweep(db: &Connection) -> Result<()> {
    let sql = "DELETE FROM blobs WHERE hash IN (SELECT hash FROM blobs
        EXCEPT SELECT blob FROM entries EXCEPT SELECT old_blob FROM deltas EXCEPT SELECT new_blob FROM deltas)";
    Ok(db.execute(sql, []).map(drop)?)
}
