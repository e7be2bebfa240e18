//! Storing what a worker sends, and reading contents back.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use palier_types::{Batch, Blob, Delta, Entry, Hash, MAX_STORED_BYTES, Stamp, State, rebuildable};
use palier_workspace::threads::share;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::claims::{Logs, Part};
use super::room::{Full, Need, ROW_BYTES};
use super::{CheckpointId, Error, Head, Phase, Result, SetId, Undo, checkpoints, encoding, marks, now, sets, unstored};

/// zstd's fastest ordinary level. Somebody is waiting.
const LEVEL: i32 = 1;

/// From this many bytes on, a batch is hashed and compressed on every processor.
const WORTH_THREADS: usize = 1 << 20;

/// An answer with several contents ends once it is this large.
const AHEAD_BYTES: usize = 2 << 20;

/// Compressed contents.
type Contents = HashMap<Hash, Vec<u8>>;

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
    /// Go over the limit, so that an undo is always possible. Only a full disk refuses it.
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
        let is_look = !batch.entries.is_empty();
        // The rest of a look that has found no room must not push anything out.
        if is_look && to.room == Room::IfAny && self.shortages.borrow().contains_key(&to.workspace) {
            return self.save_rows(opening, to, batch, &fresh);
        }
        let (need, changes) = (need_of(batch, &fresh), self.connection.total_changes());
        let full = match self.find_room(to, need)? {
            Some(full) => full,
            None => {
                if self.connection.total_changes() != changes {
                    // Making room may have taken a content that the batch shares with something old.
                    fresh = self.compress_new(batch)?;
                }
                // A checkpoint is synced only once a command is about to change something: see `open_claims`.
                let must_last = !batch.deltas.is_empty() || !fresh.is_empty() && !is_look;
                match self.write_once(|db| self.insert(db, opening, to, batch, (&fresh, &Contents::new()))) {
                    Err(error) if error.is_disk_full() => Full::Disk,
                    saved => return self.sync(saved?, must_last),
                }
            }
        };

        // What a command made and found no room for may go, by an undo or by a file tool that only removes.
        let only_removes = !is_look && batch.deltas.iter().all(|delta| delta.new == State::Absent);
        if to.room == Room::Overdraft || to.room == Room::Required && only_removes {
            let mut unstored = Contents::new();
            for hash in Vec::from_iter(fresh.keys().copied()) {
                if batch.deltas.iter().any(|it| it.old.blob() == Some(hash)) && self.is_commands(&to.workspace, hash)? {
                    unstored.extend(fresh.remove_entry(&hash));
                }
            }
            if fresh.is_empty() || to.room == Room::Overdraft && self.find_room(to, need_of(batch, &fresh))?.is_none() {
                return self.sync(self.write(|db| self.insert(db, opening, to, batch, (&fresh, &unstored)))?, true);
            }
        }
        let files = batch.progress.1.saturating_sub(batch.progress.0) + batch.entries.len() as u64;
        let shortage = self.shortage(&to.workspace, (full, need), (&batch.expected, files))?;
        if is_look {
            self.shortages.borrow_mut().insert(to.workspace.clone(), shortage.clone());
        }
        if to.room == Room::IfAny { self.save_rows(opening, to, batch, &fresh) } else { Err(Error::Full(shortage)) }
    }

    fn save_rows(
        &self,
        opening: Option<&(Head, Phase)>,
        to: &Destination,
        batch: &Batch,
        unstored: &Contents,
    ) -> Result<Saved> {
        let saved = self.write(|db| self.insert(db, opening, to, batch, (&Contents::new(), unstored)))?;
        self.sync(saved, !batch.deltas.is_empty())
    }

    /// Inserts a batch's rows, and of its new contents the `stored`.
    fn insert(
        &self,
        db: &Connection,
        opening: Option<&(Head, Phase)>,
        to: &Destination,
        batch: &Batch,
        (stored, unstored): (&Contents, &Contents),
    ) -> Result<Saved> {
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?;
        for (hash, data) in stored {
            insert.execute(params![hash.0, data])?;
        }
        let set = opening.map(|(head, phase)| self.insert_set(db, head, *phase, now())).transpose()?.or(to.set);
        let to = Destination { set, ..to.clone() };
        update_checkpoint(db, &mut self.logs.borrow_mut(), &to, &batch.entries, unstored)?;
        for delta in &batch.deltas {
            let mut delta = Cow::Borrowed(delta);
            if !unstored.is_empty() {
                delta.to_mut().old = unstored::as_kept(db, delta.old.clone())?;
            }
            add_delta(db, &to.workspace, set.ok_or(Error::Damaged)?, &delta)?;
        }
        Ok(Saved { set, has_contents: unstored.is_empty() })
    }

    /// Makes a commit survive a power cut. SQLite's own sync would be an `fsync`, which waits for timestamps too.
    fn sync(&self, saved: Saved, is_needed: bool) -> Result<Saved> {
        is_needed.then(|| self.wal.sync_data()).transpose().map(|_| saved).map_err(Error::Sync)
    }

    fn compress_new(&self, batch: &Batch) -> Result<Contents> {
        let is_large = batch.blobs.iter().map(|content| content.len()).sum::<usize>() >= WORTH_THREADS;
        let hashed = share(batch.blobs.iter(), is_large, |contents| contents.map(|it| (Hash::of(it), it)).collect());
        let (mut fresh, reading) = (HashMap::new(), self.connection.unchecked_transaction()?);
        for (hash, content) in hashed {
            if !unstored::is_stored(&reading, hash)? {
                fresh.insert(hash, content);
            }
        }
        drop(reading);
        let compressed = share(fresh.into_iter(), is_large, |contents| {
            let mut compressor = zstd::bulk::Compressor::new(LEVEL).ok();
            contents.map(|(hash, content)| Some((hash, compressor.as_mut()?.compress(content).ok()?))).collect()
        });
        compressed.into_iter().collect::<Option<_>>().ok_or(Error::Damaged)
    }

    /// The content that has this hash.
    pub fn load(&self, hash: Hash) -> Result<Vec<u8>> {
        let mut query = self.connection.prepare_cached("SELECT data FROM blobs WHERE hash = ?")?;
        let data: Vec<u8> = query.query_row([hash.0], |row| row.get(0)).optional()?.ok_or(Error::Missing)?;
        let size = zstd::zstd_safe::get_frame_content_size(&data).ok().flatten().unwrap_or_default();
        let content = zstd::bulk::decompress(&data, MAX_STORED_BYTES.min(size as usize)).ok();
        content.filter(|content| Hash::of(content) == hash).ok_or(Error::Damaged)
    }

    /// The contents that have these hashes, up to the first that is missing or makes the answer too large.
    pub fn load_ahead(&self, hashes: &[Hash]) -> Result<Vec<Blob>> {
        // One transaction takes the database's locks once.
        let (_reading, mut bytes) = (self.connection.unchecked_transaction()?, 0);
        let next = |hash: &Hash| {
            let content = (bytes < AHEAD_BYTES).then(|| self.load(*hash).ok())??;
            bytes += content.len();
            Some(content.into())
        };
        Ok(hashes.iter().map_while(next).collect())
    }
}

/// What is still to be read is taken to compress as well as this batch does.
fn need_of(batch: &Batch, fresh: &Contents) -> Need {
    let (read, compressed) =
        (batch.blobs.iter().map(|it| it.len()).sum::<usize>(), fresh.values().map(Vec::len).sum::<usize>());
    let unread = batch.expected.bytes.saturating_sub(read as u64).min(1 << 50);
    let later = unread as f64 * (compressed as f64 / read.max(1) as f64).min(1.0);
    Need { now: compressed as u64 + (batch.entries.len() + batch.deltas.len()) as u64 * ROW_BYTES, later: later as u64 }
}

fn update_checkpoint(
    db: &Connection,
    logs: &mut Logs,
    to: &Destination,
    entries: &[Entry],
    unstored: &Contents,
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
    let has_backlog = marks::has(db, &to.workspace, marks::BACKLOG, b"")?;

    for entry in entries {
        // An entry that is not settled is read again.
        let missing = entry.state.blob().filter(|hash| unstored.contains_key(hash));
        let new = Entry { is_settled: entry.is_settled && missing.is_none(), ..entry.clone() };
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
            // It may have been there all along, and only now been read.
            if is_unclaimed && has_backlog && old.state == State::Absent {
                continue;
            }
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
            if !old.is_settled {
                delta.old = unstored::as_kept(db, delta.old)?;
            }
            if let Some(hash) = missing.filter(|_| !delta.disputed) {
                unstored::note_made(db, set, hash)?;
            }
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
pub(super) fn add_delta(db: &Connection, workspace: &Path, set: SetId, delta: &Delta) -> Result<()> {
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
