//! Keeping the store within its age and its size.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior, params};
use serde::{Deserialize, Serialize};

use super::room::{ROW_BYTES, pages};
use super::{At, Destination, Result, Room, Undo, encoding, marks, now};

/// No set younger than this is dropped to make room, so an agent cannot cover a loss by filling the store.
const PROTECTED: Duration = Duration::from_secs(24 * 3600);

/// A checkpoint is needed while a set is open in its workspace.
const UNUSED: &str = "workspace NOT IN (SELECT workspace FROM sets WHERE owner IS NOT NULL)";
const IS_PREVIEW: &str = "phase = 'pending' AND tool = 'bash'";

/// What the store holds once it has been collected.
#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    /// What collection gives back.
    pub freed: u64,
    /// A content that several workspaces have counts for each.
    pub workspaces: Vec<(At, u64)>,
}

/// What may be dropped to make room, besides previews. Both are conditions in SQL.
pub(super) struct Evictable {
    checkpoints: String,
    sets: String,
}

impl Evictable {
    fn all() -> Self {
        Self { checkpoints: UNUSED.to_owned(), sets: format!("time < {} AND owner IS NULL", ago(PROTECTED)) }
    }

    /// For a workspace that would then hold `share` bytes. It takes no changes from one that holds less.
    pub fn on_behalf_of(to: &Destination, share: u64, sizes: &[(PathBuf, u64)]) -> Self {
        if to.room == Room::Spare {
            return Self { checkpoints: "0".to_owned(), sets: "0".to_owned() };
        }
        let literal = |path: &Path| {
            format!("x'{}'", String::from_iter(encoding::bytes(path).iter().map(|byte| format!("{byte:02x}"))))
        };
        let larger = sizes.iter().filter(|(_, size)| *size > share).map(|(workspace, _)| workspace);
        let givers = Vec::from_iter(larger.chain([&to.workspace]).map(|path| literal(path))).join(", ");
        let Self { checkpoints, sets } = Self::all();
        Self {
            checkpoints: format!("{checkpoints} AND workspace != {}", literal(&to.workspace)),
            sets: format!("{sets} AND workspace IN ({givers})"),
        }
    }

    /// The bytes of the contents that would be left with all of it gone.
    pub fn rest(&self, db: &Connection) -> Result<u64> {
        let Self { checkpoints, sets } = self;
        Ok(weigh(db, &format!("NOT ({checkpoints})"), &format!("NOT ({sets} OR {IS_PREVIEW})"), [])?.0)
    }

    /// Drops it until `goal` bytes are in use. What can be had again goes first: previews, then checkpoints.
    pub fn evict(&self, db: &Connection, goal: u64) -> Result<()> {
        // A tenth at a time, since each sweep reads every row.
        let oldest_sets = |which: &str| {
            format!(
                "WITH chosen AS (SELECT number, time FROM sets WHERE {which}) DELETE FROM sets WHERE number IN
                 (SELECT number FROM chosen ORDER BY time LIMIT 1 + (SELECT count(*) FROM chosen) / 10)"
            )
        };
        let oldest_checkpoint = format!(
            "DELETE FROM checkpoints WHERE id = (SELECT id FROM checkpoints WHERE {} ORDER BY used LIMIT 1)",
            self.checkpoints
        );
        for delete in [oldest_sets(IS_PREVIEW), oldest_checkpoint, oldest_sets(&self.sets)] {
            while pages(db)?.0 > goal && db.execute(&delete, [])? > 0 {
                sweep(db)?;
            }
        }
        Ok(())
    }
}

impl Undo {
    /// Drops what is too old, then as much as the size limit takes, and gives the space back.
    pub fn collect(&self) -> Result<()> {
        self.write(|db| self.drop_excess(db))?;
        // In steps, since each page that moves goes through the log, and the disk may be full.
        while pages(&self.connection)?.1 > 0 {
            let before = pages(&self.connection)?;
            self.write(|db| {
                Ok(db
                    .prepare("PRAGMA incremental_vacuum(64)")?
                    .query_map([], |_| Ok(()))?
                    .collect::<rusqlite::Result<()>>()?)
            })?;
            if pages(&self.connection)? == before {
                break;
            }
        }
        self.with_reserve(|| Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?))?;
        self.reserve.adjust();
        Ok(())
    }

    /// Collects, or with `dry_run` only works out what that would leave.
    pub(super) fn usage(&self, dry_run: bool) -> Result<Usage> {
        let (used, unused) = pages(&self.connection)?;
        let measure = || {
            let (bytes, workspaces) = (pages(&self.connection)?.0, self.sizes()?);
            let workspaces = workspaces.into_iter().map(|(path, size)| (At(path), size)).collect();
            Ok(Usage { bytes, freed: (used + unused).saturating_sub(bytes), workspaces })
        };
        if !dry_run {
            return self.collect().and_then(|()| measure());
        }
        self.with_reserve(|| {
            let rolled_back = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
            self.drop_excess(&rolled_back).and_then(|()| measure())
        })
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

    /// About how many bytes the store holds for a workspace.
    pub(super) fn size_of(&self, workspace: &Path) -> Result<u64> {
        let (contents, rows) =
            weigh(&self.connection, "workspace = ?1", "workspace = ?1", [encoding::bytes(workspace)])?;
        Ok(contents + rows * ROW_BYTES)
    }

    /// The same for each workspace.
    pub(super) fn sizes(&self) -> Result<Vec<(PathBuf, u64)>> {
        let mut query =
            self.connection.prepare("SELECT workspace FROM checkpoints UNION SELECT workspace FROM sets")?;
        let workspaces = query.query_and_then([], |row| encoding::path(row, 0))?;
        workspaces.map(|path| path.and_then(|path| self.size_of(&path).map(|size| (path, size)))).collect()
    }

    fn drop_excess(&self, db: &Connection) -> Result<()> {
        let expired = ago(self.retention.max_age);
        db.execute("DELETE FROM sets WHERE time < ? AND owner IS NULL", [expired])?;
        db.execute(&format!("DELETE FROM checkpoints WHERE used < ? AND {UNUSED}"), [expired])?;
        let [a, b, c, d] = marks::LASTING;
        db.execute("DELETE FROM marks WHERE used < ? AND list NOT IN (?, ?, ?, ?)", params![expired, a, b, c, d])?;
        sweep(db)?;
        Evictable::all().evict(db, self.retention.max_bytes)
    }
}

/// The bytes of the contents that some checkpoints and some sets name, and the number of their rows.
fn weigh(db: &Connection, checkpoints: &str, sets: &str, values: impl rusqlite::Params) -> Result<(u64, u64)> {
    let sql = format!(
        "WITH files AS (SELECT blob FROM entries WHERE checkpoint IN (SELECT id FROM checkpoints WHERE {checkpoints})),
         changes AS (SELECT old_blob, new_blob FROM deltas WHERE number IN (SELECT number FROM sets WHERE {sets}))
         SELECT coalesce(sum(length(data)), 0), (SELECT count(*) FROM files) + (SELECT count(*) FROM changes) FROM blobs
         WHERE hash IN (SELECT blob FROM files UNION SELECT old_blob FROM changes UNION SELECT new_blob FROM changes)"
    );
    let number = |row: &rusqlite::Row, column| row.get(column).map(i64::cast_unsigned);
    Ok(db.query_row(&sql, values, |row| Ok((number(row, 0)?, number(row, 1)?)))?)
}

fn ago(age: Duration) -> i64 {
    now().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX))
}

/// Drops the contents that nothing names.
fn sweep(db: &Connection) -> Result<()> {
    let sql = "DELETE FROM blobs WHERE hash IN (SELECT hash FROM blobs
        EXCEPT SELECT blob FROM entries EXCEPT SELECT old_blob FROM deltas EXCEPT SELECT new_blob FROM deltas)";
    Ok(db.execute(sql, []).map(drop)?)
}
