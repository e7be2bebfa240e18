//! Change sets: the deltas of one call, one undo or one apply.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use palier_types::{Delta, Deltas, PathMap, compose_grouped};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use serde::{Deserialize, Serialize};

use super::{CheckpointId, Error, Result, Undo, encoding, now};
use crate::database::micros;

/// A set's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SetId(pub(super) i64);

/// What made a set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The id of the call, the undo or the apply.
    pub id: String,
    #[serde(with = "palier_types::path_bytes")]
    pub workspace: PathBuf,
    /// The session, then its ancestors. Empty for the operator.
    pub sessions: Vec<String>,
    pub tool: String,
    pub subject: String,
    /// For a preview that an agent may apply, a digest of the exact command. For held files, the id of the call that
    /// wrote them. For a background job, [`JOB`]. Else empty.
    pub seal: String,
}

/// The seal of a background job's set.
pub const JOB: &str = "job";

/// How far a set has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Its deltas are being carried out.
    Writing,
    /// A command is running, and it takes the changes to the checkpoint that it claims.
    Command,
    /// The same for a background job.
    Job,
    /// It is being filled, and will be pending.
    Drafting,
    /// It waits to be applied.
    Pending,
    /// Its changes were made.
    Done,
}

impl Phase {
    const ALL: [Self; 6] = [Self::Writing, Self::Command, Self::Job, Self::Drafting, Self::Pending, Self::Done];

    fn name(self) -> &'static str {
        ["writing", "command", "job", "drafting", "pending", "done"][self as usize]
    }
}

/// A stored set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Set {
    pub number: SetId,
    pub head: Head,
    /// When it ended, or began if it has not.
    pub time: SystemTime,
    pub phase: Phase,
    pub notes: Vec<String>,
    /// The daemon that has it open.
    pub owner: Option<String>,
}

const DELTA: &str = "path, old, old_blob, new, new_blob, disputed";
const UNSPENT: &str = "AND NOT spent";

/// How many deltas are read at a time. A set can have millions.
const PAGE: usize = 1000;

impl Undo {
    /// Opens a set.
    pub fn begin(&self, head: &Head, phase: Phase) -> Result<SetId> {
        self.write(|db| self.insert_set(db, head, phase, now()))
    }

    /// Opens the set of a command that `began` earlier, unless `checkpoint` has been collected.
    pub fn begin_command(
        &self,
        head: &Head,
        phase: Phase,
        began: SystemTime,
        checkpoint: CheckpointId,
    ) -> Result<Option<SetId>> {
        self.write(|db| self.keeps(checkpoint)?.then(|| self.insert_set(db, head, phase, micros(began))).transpose())
    }

    pub(super) fn insert_set(&self, db: &Connection, head: &Head, phase: Phase, time: i64) -> Result<SetId> {
        let Head { id, workspace, sessions, tool, subject, seal } = head;
        let (workspace, sessions) = (encoding::bytes(workspace), sessions.join(" "));
        let mut insert = db.prepare_cached("INSERT INTO sets VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, '', ?)")?;
        let row = params![id, workspace, sessions, tool, subject, seal, time, phase.name(), self.owner];
        Ok(SetId(insert.insert(row)?))
    }

    /// Moves an open set on to another phase, and makes it this daemon's.
    pub fn advance(&self, set: SetId, phase: Phase) -> Result<()> {
        let row = params![phase.name(), self.owner, set.0];
        self.write(|db| Ok(db.execute("UPDATE sets SET phase = ?, owner = ? WHERE number = ?", row).map(drop)?))
    }

    /// Closes a set as pending or as done. A set that changes nothing is not kept.
    pub fn finish(&self, set: SetId, phase: Phase, notes: &[String]) -> Result<()> {
        self.write(|db| {
            let mut is_empty = true;
            for_each_delta(db, set, "", |delta| {
                let is_idle = delta.old.is_like(&delta.new);
                is_empty &= is_idle;
                if is_idle { remove_delta(db, set, &delta.path) } else { Ok(()) }
            })?;
            if is_empty { remove(db, set) } else { close(db, set, phase, notes).map(drop) }
        })
    }

    /// Closes a set as pending, and keeps it even if its notes are all that it has.
    pub fn offer(&self, set: SetId, notes: &[String]) -> Result<()> {
        self.write(|db| close(db, set, Phase::Pending, notes).map(drop))
    }

    /// Keeps of a set's deltas only those that were carried out, as they turned out.
    pub fn narrow(&self, set: SetId, done: &Deltas) -> Result<()> {
        let made = PathMap::from_iter(done.iter().map(|delta| (delta.path, delta.new)));
        self.write(|db| {
            let mut update = db.prepare("UPDATE deltas SET new = ?, new_blob = ? WHERE number = ? AND path = ?")?;
            for_each_delta(db, set, "", |meant| match made.get(&meant.path) {
                None => remove_delta(db, set, &meant.path),
                Some(made) if *made == meant.new => Ok(()),
                Some(made) => {
                    let (new, blob) = encoding::columns(made);
                    Ok(update.execute(params![new, blob, set.0, encoding::bytes(&meant.path)]).map(drop)?)
                }
            })
        })
    }

    /// Marks as disputed what a set has for files that changed after `end`, when its command can no longer have run.
    pub fn dispute_after(&self, set: SetId, end: SystemTime) -> Result<()> {
        let sql = "UPDATE deltas SET disputed = 1 WHERE number = ?1 AND path IN (SELECT path FROM entries
            JOIN checkpoints ON checkpoint = checkpoints.id JOIN sets USING (workspace)
            WHERE number = ?1 AND entries.time / 1000 > ?2)";
        self.write(|db| Ok(db.execute(sql, [set.0, micros(end)]).map(drop)?))
    }

    /// Forgets a set, and its claims.
    pub fn discard(&self, set: SetId) -> Result<()> {
        self.write(|db| remove(db, set)).inspect(|()| self.release_claims(set))
    }

    /// Takes what lies at and beneath `path` out of the workspace's sets, other than `own`, that are open or have ended
    /// since `since`. They may have seen a planted file, which undoing them would bring back.
    pub fn expunge(&self, own: SetId, workspace: &Path, since: SystemTime, path: &Path) -> Result<()> {
        let sql =
            "DELETE FROM deltas WHERE (path = ?1 OR path > ?2 AND path < ?3) AND number IN (SELECT number FROM sets
            WHERE workspace = ?4 AND number != ?5 AND phase != 'pending' AND (owner IS NOT NULL OR time >= ?6))";
        // `0` follows `/`.
        let [top, first, last] = ["", "/", "0"].map(|end| [encoding::bytes(path), end.as_bytes()].concat());
        let row = params![top, first, last, encoding::bytes(workspace), own.0, micros(since)];
        self.write(|db| Ok(db.execute(sql, row).map(drop)?))
    }

    /// The net changes of some sets.
    pub fn deltas(&self, sets: &[SetId]) -> Result<Deltas> {
        self.composed(sets, "")
    }

    /// The same, less what has been undone or, if pending, applied.
    pub fn unspent(&self, sets: &[SetId]) -> Result<Deltas> {
        self.composed(sets, UNSPENT)
    }

    /// Whether a set has a change that `counts`, and that has not been undone or applied.
    pub(super) fn has_unspent(&self, set: SetId, counts: impl Fn(&Path) -> bool) -> Result<bool> {
        let mut has_any = false;
        for_each_delta(&self.connection, set, UNSPENT, |delta| {
            has_any |= !delta.old.is_like(&delta.new) && counts(&delta.path);
            Ok(())
        })?;
        Ok(has_any)
    }

    fn composed(&self, sets: &[SetId], condition: &str) -> Result<Deltas> {
        let numbers = Vec::from_iter(sets.iter().map(|set| set.0.to_string())).join(", ");
        let sql =
            format!("SELECT {DELTA} FROM deltas WHERE number IN ({numbers}) {condition} ORDER BY path, time, number");
        let (mut query, mut outcome) = (self.connection.prepare(&sql)?, Ok(()));
        let rows =
            query.query_and_then([], read_delta)?.map_while(|row| row.map_err(|error| outcome = Err(error)).ok());
        let deltas = compose_grouped(rows).collect();
        outcome.map(|()| deltas)
    }

    /// Notes that `by` has undone or applied what `sets` have at the paths that `covers`. Undoing an undo puts what it
    /// undid in effect again, and undoing an apply puts its changes on offer again.
    pub fn spend(&self, sets: &[SetId], by: Option<SetId>, covers: impl Fn(&Path) -> bool) -> Result<()> {
        self.write(|db| {
            let mut mark = db.prepare("UPDATE deltas SET spent = 1, spent_by = ? WHERE number = ? AND path = ?")?;
            let mut flip =
                db.prepare("UPDATE deltas SET spent = ? WHERE spent_by = ? AND path = ? RETURNING number")?;
            for &set in sets {
                for_each_delta(db, set, UNSPENT, |delta| {
                    if !covers(&delta.path) {
                        return Ok(());
                    }
                    let path = encoding::bytes(&delta.path);
                    mark.execute(params![by.map(|by| by.0), set.0, path])?;
                    let mut pending = vec![(set.0, false)];
                    while let Some((spender, spent)) = pending.pop() {
                        for earlier in flip.query_map(params![spent, spender, path], |row| row.get::<_, i64>(0))? {
                            pending.push((earlier?, !spent));
                        }
                    }
                    Ok(())
                })?;
            }
            Ok(())
        })
    }

    /// The sets that have this id, or belong to this session or its subagents, oldest first.
    pub fn named(&self, id: &str) -> Result<Vec<Set>> {
        self.sets("id = ?1 OR instr(' ' || sessions || ' ', ' ' || ?1 || ' ') ORDER BY time", [id])
    }

    /// Whether a workspace has a set or a checkpoint.
    pub fn knows(&self, workspace: &Path) -> Result<bool> {
        let sql = "SELECT 1 FROM checkpoints WHERE workspace = ?1 UNION ALL SELECT 1 FROM sets WHERE workspace = ?1";
        Ok(self.connection.prepare_cached(sql)?.exists([encoding::bytes(workspace)])?)
    }

    /// A workspace's sets, newest first.
    pub fn history(&self, workspace: &Path, limit: u32) -> Result<Vec<Set>> {
        let filter = "workspace = ? AND EXISTS (SELECT 1 FROM deltas WHERE deltas.number = sets.number)";
        self.sets(&format!("{filter} ORDER BY time DESC LIMIT ?"), params![encoding::bytes(workspace), limit])
    }

    /// The commands and the jobs that are running in a workspace.
    pub fn running(&self, workspace: &Path) -> Result<Vec<SetId>> {
        Ok([open_in(&self.connection, workspace, Phase::Command)?, open_in(&self.connection, workspace, Phase::Job)?]
            .concat())
    }

    /// The sets that other daemons have open.
    pub fn foreign(&self) -> Result<Vec<Set>> {
        self.sets("owner IS NOT NULL AND owner != ?", [&self.owner])
    }

    fn sets(&self, filter: &str, values: impl Params) -> Result<Vec<Set>> {
        self.connection
            .prepare(&format!("SELECT * FROM sets WHERE {filter}"))?
            .query_and_then(values, read_set)?
            .collect()
    }
}

fn remove(db: &Connection, set: SetId) -> Result<()> {
    Ok(db.prepare_cached("DELETE FROM sets WHERE number = ?")?.execute([set.0]).map(drop)?)
}

pub(super) fn close(db: &Connection, set: SetId, phase: Phase, notes: &[String]) -> Result<usize> {
    let mut update =
        db.prepare_cached("UPDATE sets SET phase = ?, notes = ?, time = ?, owner = NULL WHERE number = ?")?;
    Ok(update.execute(params![phase.name(), notes.join("\n"), now(), set.0])?)
}

/// Whether a set's changes are, or are about to be, in the workspace itself.
pub(super) fn is_in_effect(db: &Connection, set: SetId) -> Result<bool> {
    let mut query =
        db.prepare_cached("SELECT 1 FROM sets WHERE number = ? AND phase NOT IN ('drafting', 'pending')")?;
    Ok(query.exists([set.0])?)
}

/// The open sets of a workspace that are in this phase.
pub(super) fn open_in(db: &Connection, workspace: &Path, phase: Phase) -> Result<Vec<SetId>> {
    let mut query =
        db.prepare_cached("SELECT number FROM sets WHERE workspace = ? AND owner IS NOT NULL AND phase = ?")?;
    query.query_and_then(params![encoding::bytes(workspace), phase.name()], |row| Ok(SetId(row.get(0)?)))?.collect()
}

/// What a set has for one path.
pub(super) fn delta(db: &Connection, set: SetId, path: &Path) -> Result<Option<Delta>> {
    let mut query = db.prepare_cached(&format!("SELECT {DELTA} FROM deltas WHERE number = ? AND path = ?"))?;
    query.query_row(params![set.0, encoding::bytes(path)], |row| Ok(read_delta(row))).optional()?.transpose()
}

/// Visits a set's deltas. `visit` may change or remove its row.
fn for_each_delta(
    db: &Connection,
    set: SetId,
    condition: &str,
    mut visit: impl FnMut(Delta) -> Result<()>,
) -> Result<()> {
    let sql = format!("SELECT {DELTA} FROM deltas WHERE number = ? AND path > ? {condition} ORDER BY path");
    let (mut query, mut next) = (db.prepare_cached(&sql)?, Some(PathBuf::new()));
    while let Some(after) = next {
        let rows = query.query_and_then(params![set.0, encoding::bytes(&after)], read_delta)?;
        let page: Vec<Delta> = rows.take(PAGE).collect::<Result<_>>()?;
        next = page.get(PAGE - 1).map(|last| last.path.clone());
        page.into_iter().try_for_each(&mut visit)?;
    }
    Ok(())
}

fn remove_delta(db: &Connection, set: SetId, path: &Path) -> Result<()> {
    let mut delete = db.prepare_cached("DELETE FROM deltas WHERE number = ? AND path = ?")?;
    Ok(delete.execute(params![set.0, encoding::bytes(path)]).map(drop)?)
}

fn read_delta(row: &Row) -> Result<Delta> {
    let (old, new) = (encoding::state(row, 1)?, encoding::state(row, 3)?);
    Ok(Delta { path: encoding::path(row, 0)?, old, new, disputed: row.get(5)? })
}

fn read_set(row: &Row) -> Result<Set> {
    let text = |column| row.get::<_, String>(column);
    let phase = text(8)?;
    Ok(Set {
        number: SetId(row.get(0)?),
        head: Head {
            id: text(1)?,
            workspace: encoding::path(row, 2)?,
            sessions: text(3)?.split_whitespace().map(str::to_owned).collect(),
            tool: text(4)?,
            subject: text(5)?,
            seal: text(6)?,
        },
        time: SystemTime::UNIX_EPOCH + Duration::from_micros(row.get::<_, i64>(7)?.max(0).cast_unsigned()),
        phase: Phase::ALL.into_iter().find(|known| known.name() == phase).ok_or(Error::Damaged)?,
        notes: text(9)?.lines().map(str::to_owned).collect(),
        owner: row.get(10)?,
    })
}
