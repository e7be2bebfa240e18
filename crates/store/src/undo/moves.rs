//! Recording where a command has moved things that are not stored, so that an undo can move them back.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use palier_types::{Delta, Deltas, Mark, State, compose};

use super::save::add_delta;
use super::{Destination, Result, Room, SetId, Undo, encoding, sets};

impl Undo {
    /// Completes the set of a command that has ended. Gives its deltas, with each thing that has moved under one mark,
    /// and without those that only remove what is stored.
    pub(super) fn note_moves(&self, set: SetId, workspace: &Path) -> Result<Vec<Delta>> {
        let mut unlisted = std::mem::take(&mut self.logs.borrow_mut().of(set)?.unlisted);
        if !unlisted.deltas.is_empty() {
            // A supervisor goes by names, so it also reports from a `node_modules` that is stored after all.
            let is_new = |delta: &Delta| matches!(sets::delta(&self.connection, set, &delta.path), Ok(None));
            unlisted.deltas = compose(unlisted.deltas).into_iter().filter(is_new).collect();
            self.save(&Destination::new(workspace, Some(set), Room::Overdraft), &unlisted)?;
        }

        let all = self.deltas(&[set])?;
        let deltas = compose(all.iter().filter(|delta| delta.new != State::Absent || delta.old.mark().is_some()));
        let gone = deltas.iter().filter_map(|it| it.old.mark().map(|mark| (mark[0], (mark, it.old.clone()))));
        let gone: HashMap<u64, (Mark, State)> = gone.collect();
        if gone.is_empty() {
            return Ok(deltas);
        }
        // A directory can be moved onto an empty one. That shows only in what it brings.
        let is_unchanged = |dir: &&Path| deltas.binary_search_by(|delta| (*delta.path).cmp(dir)).is_err();
        let made = deltas.iter().filter(|delta| delta.old == State::Absent);
        let mut filled = Vec::new();
        for dir in BTreeSet::from_iter(made.filter_map(|delta| delta.path.parent()).filter(is_unchanged)) {
            filled.extend(self.state_at(workspace, dir)?.map(|state| Delta::new(dir, state.clone(), state)));
        }
        let is_arrival = |delta: &&Delta| delta.new != State::Absent && delta.new.left_out().is_none();
        let mut stamp = self.connection.prepare_cached(
            "SELECT inode, size, time FROM entries JOIN checkpoints ON checkpoint = id WHERE workspace = ? AND path = ?",
        )?;
        let mut arrivals = Vec::new();
        for delta in deltas.iter().chain(&filled).filter(is_arrival) {
            let read =
                |row: &rusqlite::Row| Ok([row.get::<_, i64>(0)?, row.get(1)?, row.get(2)?].map(i64::cast_unsigned));
            let found = stamp.query_row([encoding::bytes(workspace), encoding::bytes(&delta.path)], read).ok();
            let Some((found, (mark, state))) = found.and_then(|found| Some((found, gone.get(&found[0])?))) else {
                continue;
            };
            // A directory's stamp is its mark. A file's has its ctime, which a rename changes.
            if found != *mark && (delta.new.is_dir() || found[1] != mark[1])
                || delta.old.is_dir() && !self.was_empty(workspace, &delta.path, &all)?
            {
                continue;
            }
            let arrival = Delta::new(&delta.path, delta.new.clone(), state.clone());
            // A file's delta keeps its content, on which later changes build.
            if delta.new.is_dir() {
                self.write(|db| add_delta(db, workspace, set, &arrival))?;
            }
            arrivals.push(arrival);
        }
        Ok(compose(deltas.into_iter().chain(arrivals)))
    }

    /// Whether `deltas` have made all that the checkpoint has in `dir`, and have changed nothing else there. Otherwise
    /// a file that both directories had would have no delta, and would leave with the one that is moved back.
    fn was_empty(&self, workspace: &Path, dir: &Path, deltas: &Deltas) -> Result<bool> {
        let sql = "SELECT count(*) FROM entries JOIN checkpoints ON checkpoint = id
            WHERE workspace = ? AND path > ? AND path < ?";
        // `0` follows `/`.
        let [first, last] = [b"/", b"0"].map(|end| [encoding::bytes(dir), end].concat());
        let count: i64 =
            self.connection.query_row(sql, [encoding::bytes(workspace), &first, &last], |row| row.get(0))?;
        let mut inside = deltas.iter().filter(|delta| delta.path.starts_with(dir) && delta.path != dir);
        Ok(inside.clone().count() as i64 == count && inside.all(|delta| delta.old == State::Absent))
    }
}
