//! Whether the store has room for a batch: on its disk, within its limit, and without starving other workspaces.

use std::path::Path;

use palier_types::{Expected, words};
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::collect::Evictable;
use super::{Destination, Result, Room, Undo, encoding, marks};
use crate::reserve::{Disk, STEP};

/// About what a row takes.
pub(super) const ROW_BYTES: u64 = 256;
/// How much is read, beyond what the store holds of a workspace, just to list files whose contents have no room.
const MAX_LISTED_BYTES: u64 = 1 << 30;
/// Less than this is not what has filled the store.
const WORTH_EXCLUDING: u64 = 1 << 20;

/// Why a batch has no room.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shortage {
    /// What is full, what is too large, and what would help.
    pub message: String,
    /// Whether the workspace can still be checkpointed without the missing contents, at a bearable cost.
    pub can_list: bool,
}

/// The bytes that a batch would add.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub now: u64,
    /// An estimate for the rest of its checkpoint. Part of a checkpoint is of no use, so all of it must fit.
    pub later: u64,
}

/// What is in the way.
#[derive(Clone, Copy)]
pub(super) enum Full {
    Disk,
    Limit,
}

impl Undo {
    /// Makes room for `need` if that can be done. If it cannot, nothing is dropped for it.
    pub(super) fn find_room(&self, to: &Destination, need: Need) -> Result<Option<Full>> {
        let (disk, (used, unused), all) = (Disk::of(&self.wal), pages(&self.connection)?, need.now + need.later);
        // Everything is written twice, first to the log.
        let growth = need.now + all.saturating_sub(unused);
        if to.room == Room::Overdraft {
            return Ok((growth > disk.free.max(STEP)).then_some(Full::Disk));
        }
        if growth + all.min(disk.reserve_size()) + 2 * STEP > disk.free {
            return Ok(Some(Full::Disk));
        }
        // The last tenth is kept for the workspaces that hold no more than that.
        let (most, tenth) = (self.retention.max_bytes, self.retention.max_bytes / 10);
        if used + all <= most - tenth {
            return Ok(None);
        }
        let share = self.size_of(&to.workspace)? + all;
        let Some(goal) = if share <= tenth { most } else { most - tenth }.checked_sub(all) else {
            return Ok(Some(Full::Limit));
        };
        if used > goal {
            let evictable = Evictable::on_behalf_of(to, share, &self.sizes()?);
            if evictable.rest(&self.connection)? <= goal {
                self.write(|db| evictable.evict(db, goal))?;
            }
        }
        Ok((pages(&self.connection)?.0 > goal).then_some(Full::Limit))
    }

    /// Says why `need` has no room. `files` is how many the checkpoint has yet to read.
    pub(super) fn shortage(
        &self,
        workspace: &Path,
        (full, need): (Full, Need),
        (expected, files): (&Expected, u64),
    ) -> Result<Shortage> {
        let (wanted, free) = (words::size(need.now + need.later), Disk::of(&self.wal).free);
        let (what, raise) = match full {
            Full::Disk => (format!("its disk has {} of space left", words::size(free)), "clear the disk"),
            Full::Limit => {
                let [used, most] = [pages(&self.connection)?.0, self.retention.max_bytes].map(words::size);
                (format!("it holds {used} of its {most}"), "raise undo_max_size in config.toml")
            }
        };
        let named = expected.largest.iter().map(|(path, bytes)| (Path::new(path), words::size(*bytes)));
        let largest = words::some_of(named.map(|(path, size)| format!("{} ({size})", words::path(workspace, path))));
        let exclude = match (largest, expected.largest.first()) {
            (Some(list), Some((first, _))) if expected.bytes >= WORTH_EXCLUDING => format!(
                " The most that is not stored is in {list}. To leave that out of undo, the user can set undo_exclude = \
                 [{first:?}] in config.toml, and open a new session."
            ),
            _ => String::new(),
        };
        let message = format!(
            "the undo store is full: {what}, and this workspace needs about {wanted} more.{exclude} For more room, the \
             user can {raise}, or run `palier gc` or `palier undo --forget`"
        );
        let is_bearable =
            expected.bytes <= MAX_LISTED_BYTES + self.size_of(workspace)? && files * ROW_BYTES * 4 <= free;
        let mut listed = self.connection.prepare_cached("SELECT 1 FROM marks WHERE workspace = ? AND list = ?")?;
        let can_list = is_bearable || listed.exists(params![encoding::bytes(workspace), marks::UNSTORED])?;
        Ok(Shortage { message, can_list })
    }
}

/// The bytes of the database that are in use, and those that are not.
pub(super) fn pages(db: &Connection) -> Result<(u64, u64)> {
    let ask = |sql| db.prepare_cached(sql)?.query_row([], |row| row.get(0)).map(i64::cast_unsigned);
    let (unused, size) = (ask("PRAGMA freelist_count")?, ask("PRAGMA page_size")?);
    Ok((ask("PRAGMA page_count")?.saturating_sub(unused) * size, unused * size))
}
