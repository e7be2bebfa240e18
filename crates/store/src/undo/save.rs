//! Storing what a worker sends, and reading contents back.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use palier_types::{Batch, Delta, Entry, Hash, MAX_STORED_BYTES, Stamp, State, rebuildable};
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::claims::{Logs, Part};
use super::{CheckpointId, Error, Head, Phase, Result, SetId, Undo, checkpoints, encoding, marks, now, sets};

/// zstd's fastest ordinary level. Somebody is waiting.
const LEVEL: i32 = 1;
/// About what a row takes.
const ROW_BYTES: usize = 256;

/// Where a batch goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    #[serde(with = "palier_types::path_bytes")]
    pub workspace: PathBuf,
    /// Takes its entries.
    pub checkpoint: Option<CheckpointId>,
    /// Takes its deltas. What this set has done is not put down to a command that is running.
    pub set: Option<SetId>,
    pub room: Room,
}

impl Destination {
    /// One that takes contents, and deltas if there is a `set`, but no entries.
    pub fn new(workspace: &Path, set: Option<SetId>, room: Room) -> Self {
        Self { workspace: workspace.to_owned(), checkpoint: None, set, room }
    }
}

/// What to do when the store is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Room {
    /// Refuse. The change has not been made yet.
    Required,
    /// Refuse, and drop nothing but other previews to avoid that. Nobody has approved this one.
    Spare,
    /// Store the rows without the contents. The change has been made, and what it replaced is stored already.
    IfAny,
    /// Go over the limit, so that an undo is always possible.
    Overdraft,
}

/// What came of a batch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Saved {
    /// The set that took its deltas.
    pub set: Option<SetId>,
    /// Whether its contents found room.
    pub has_contents: bool,
}

impl Undo {
    /// Stores a batch, and says whether its contents were stored too.
    pub fn save(&self, to: &Destination, batch: &Batch) -> Result<bool> {
        Ok(self.begin_and_save(None, to, batch)?.has_contents)
    }

    /// Stores a batch. With `opening`, its deltas go to a new set, which is made in the same transaction.
    pub fn begin_and_save(&self, opening: Option<&(Head, Phase)>, to: &Destination, batch: &Batch) -> Result<Saved> {
        let mut fresh = self.compress_new(batch)?;
        let weight = |fresh: &HashMap<Hash, Vec<u8>>| {
            (fresh.values().map(Vec::len).sum::<usize>() + (batch.entries.len() + batch.deltas.len()) * ROW_BYTES)
                as u64
        };
        let mut has_room = to.room == Room::Overdraft || self.fits(weight(&fresh))?;
        if !has_room {
            self.make_room(weight(&fresh), Some(&to.workspace), to.room)?;
            // That may have taken a content that the batch shares with something old.
            fresh = self.compress_new(batch)?;
            has_room = self.fits(weight(&fresh))?;
        }
        if !has_room && matches!(to.room, Room::Required | Room::Spare) {
            return Err(Error::Full(self.retention.max_bytes));
        }
        let work = |db: &Connection| {
            let mut insert = db.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?;
            for (hash, data) in fresh.iter().filter(|_| has_room) {
                insert.execute(params![hash.0, data])?;
            }
            let set = opening.map(|(head, phase)| self.insert_set(db, head, *phase)).transpose()?.or(to.set);
            update_checkpoint(
                db,
                &mut self.logs.borrow_mut(),
                &Destination { set, ..to.clone() },
                &batch.entries,
                has_room,
            )?;
            for delta in &batch.deltas {
                add_delta(db, &to.workspace, set.ok_or(Error::Damaged)?, delta)?;
            }
            Ok(Saved { set, has_contents: has_room })
        };
        // A checkpoint is synced only once a command is about to change something: see `open_claims`.
        let must_last = !batch.deltas.is_empty() || !fresh.is_empty() && batch.entries.is_empty();
        if must_last { self.write_durably(work) } else { self.write(work) }
    }

    fn compress_new(&self, batch: &Batch) -> Result<HashMap<Hash, Vec<u8>>> {
        let mut known = self.connection.prepare_cached("SELECT 1 FROM blobs WHERE hash = ?")?;
        let mut compressor = None;
        let mut fresh = HashMap::new();
        for content in &batch.blobs {
            let hash = Hash::of(content);
            if !fresh.contains_key(&hash) && !known.exists([hash.0])? {
                let compressor = compressor.get_or_insert_with(|| zstd::bulk::Compressor::new(LEVEL));
                let data = compressor.as_mut().ok().and_then(|compressor| compressor.compress(content).ok());
                fresh.insert(hash, data.ok_or(Error::Damaged)?);
            }
        }
        Ok(fresh)
    }

    /// The content that has this hash.
    pub fn load(&self, hash: Hash) -> Result<Vec<u8>> {
        let mut query = self.connection.prepare_cached("SELECT data FROM blobs WHERE hash = ?")?;
        let data: Vec<u8> = query.query_row([hash.0], |row| row.get(0)).optional()?.ok_or(Error::Missing)?;
        let size = zstd::zstd_safe::get_frame_content_size(&data).ok().flatten().unwrap_or_default();
        let content = zstd::bulk::decompress(&data, MAX_STORED_BYTES.min(size as usize)).ok();
        content.filter(|content| Hash::of(content) == hash).ok_or(Error::Damaged)
    }
}

fn update_checkpoint(
    db: &Connection,
    logs: &mut Logs,
    to: &Destination,
    entries: &[Entry],
    has_contents: bool,
) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let checkpoint = to.checkpoint.ok_or(Error::Damaged)?;
    let [commands, jobs] = [Phase::Command, Phase::Job].map(|phase| sets::open_in(db, &to.workspace, phase));
    let (commands, jobs) = (commands?, jobs?);
    let running = [&commands[..], &jobs].concat();
    running.iter().try_for_each(|set| logs.of(*set).map(drop))?;
    // Without a supervisor, time is all that there is to go by. A job may run for hours, so commands come first.
    let guessed =
        [commands, jobs].map(|sets| Vec::from_iter(sets.into_iter().filter(|set| logs.get(*set).takes_the_rest())));
    let guessed = guessed.into_iter().find(|sets| !sets.is_empty()).unwrap_or_default();

    for entry in entries {
        // An entry that is not settled is read again.
        let new = Entry { is_settled: entry.is_settled && has_contents, ..entry.clone() };
        let old = checkpoints::exchange(db, checkpoint, &new)?;
        let old = old.unwrap_or_else(|| Entry { state: State::Absent, stamp: Stamp::default(), ..new.clone() });
        if running.is_empty() || old.state.is_like(&new.state) || is_only_reclassified(&old, &new) {
            continue;
        }
        let made = to.set.map(|set| sets::delta(db, set, &new.path)).transpose()?.flatten();
        let mut parts = Vec::new();
        if !made.is_some_and(|made| made.new.is_like(&new.state)) {
            parts.extend(running.iter().filter_map(|set| Some((*set, logs.get(*set).part_in(&old, &new)?))));
            let is_unclaimed = parts.is_empty();
            parts.extend(guessed.iter().filter(|_| is_unclaimed).map(|set| (*set, Part::default())));
        }
        let is_shared = parts.len() > 1 && parts.iter().any(|(set, _)| !guessed.contains(set));
        for &set in &running {
            let foreign = &mut logs.get(set).foreign;
            let Some((_, Part { is_overwritten, is_new })) = parts.iter().find(|(claimant, _)| *claimant == set) else {
                foreign.insert(new.path.clone());
                continue;
            };
            let was_deleted = *is_new && old.state != State::Absent;
            let mut delta =
                Delta::new(&new.path, if was_deleted { State::Absent } else { old.state.clone() }, new.state.clone());
            let is_out_of_step = |so_far: Delta| !so_far.new.is_like(&delta.old) && !so_far.new.is_like(&delta.new);
            let is_disputed =
                *is_overwritten || was_deleted || is_shared || foreign.contains(&new.path) && !guessed.contains(&set);
            delta.disputed = is_disputed || sets::delta(db, set, &delta.path)?.is_some_and(is_out_of_step);
            add_delta(db, &to.workspace, set, &delta)?;
        }
    }
    Ok(())
}

/// Whether an untouched file has merely come to count as a secret, or ceased to.
fn is_only_reclassified(old: &Entry, new: &Entry) -> bool {
    let is_untouched = old.stamp == new.stamp && old.stamp != Stamp::default() && new.state != State::Absent;
    is_untouched && old.state.left_out() != new.state.left_out()
}

/// A second delta for a path carries the first one on.
fn add_delta(db: &Connection, workspace: &Path, set: SetId, delta: &Delta) -> Result<()> {
    let ((old, old_blob), (new, new_blob)) = (encoding::columns(&delta.old), encoding::columns(&delta.new));
    let mut upsert = db.prepare_cached(
        "INSERT INTO deltas (number, path, old, old_blob, new, new_blob, time, disputed) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE
         SET new = excluded.new, new_blob = excluded.new_blob, disputed = disputed OR excluded.disputed, spent = 0",
    )?;
    upsert.execute(params![
        set.0,
        encoding::bytes(&delta.path),
        old,
        old_blob,
        new,
        new_blob,
        now(),
        delta.disputed
    ])?;
    match rebuildable::disguised_by(delta) {
        Some(dir) if sets::is_in_effect(db, set)? => marks::add(db, workspace, marks::DISGUISED, encoding::bytes(dir)),
        _ => Ok(()),
    }
}
