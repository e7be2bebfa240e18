//! The set that takes a command's changes.
//!
//! Most commands change nothing. So one that has a supervisor, and is no job, gets its set only before its first change.
//! Until then it costs the store no work.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use palier_store::undo::{CheckpointId, Head, JOB, Phase, Request as Ask, Room, SetId, Unlisted};
use palier_types::Deltas;

use super::History;
use crate::directories::Directories;
use crate::id;

const FULL: &str =
    "The undo store is now full. This can be undone, but until there is room, commands can only read and remove.";

/// It takes the changes to the workspace that it claims, until it is ended.
pub struct CommandSet {
    pub(super) history: Arc<History>,
    pub(super) head: Head,
    phase: Phase,
    checkpoint: CheckpointId,
    set: Option<SetId>,
    began: SystemTime,
    pub(super) recorded: Directories,
    /// Whether the checkpoint had yet to read some files when it began. No more are put off until it ends.
    pub(super) has_backlog: bool,
}

/// What to do with a command's claims when its set is closed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claims {
    Release,
    /// Git's references could not be read, and the claims are what tells the command's commits from the person's.
    Keep,
}

impl CommandSet {
    /// Checkpoints the workspace, and opens a set that takes whatever no other claims.
    pub async fn begin(history: &Arc<History>, head: Head, phase: Phase) -> io::Result<Self> {
        Self::open(history, head, phase, false, Room::Required).await
    }

    pub(super) async fn open(
        history: &Arc<History>,
        head: Head,
        phase: Phase,
        is_supervised: bool,
        room: Room,
    ) -> io::Result<Self> {
        let mut recorder_lock = history.lock_recorder().await;
        let head = if phase == Phase::Job { Head { seal: JOB.to_owned(), ..head } } else { head };
        let (mut checkpoint, recorded) = recorder_lock.prepare(room).await?;
        let began = SystemTime::now();
        let set = match (is_supervised, phase) {
            (false, _) => {
                let set = recorder_lock.begin(&head, phase, began, &mut checkpoint).await?;
                Some(recorder_lock.claim_all(set).await?)
            }
            // The number of a job's set tells `palier undo` which calls came after its start.
            (true, Phase::Job) => Some(recorder_lock.begin(&head, phase, began, &mut checkpoint).await?),
            (true, _) => None,
        };
        recorder_lock.state.is_unchecked = true;
        history.running.fetch_add(1, Ordering::Relaxed);
        history.read_backlog_soon(&mut recorder_lock);
        let (history, has_backlog) = (Arc::clone(history), recorder_lock.has_backlog());
        Ok(Self { history, head, phase, checkpoint, set, began, recorded, has_backlog })
    }

    /// Its set, which is opened if this is the first change.
    pub(super) async fn set(&mut self) -> io::Result<SetId> {
        if let Some(set) = self.set {
            return Ok(set);
        }
        let set =
            self.history.lock_recorder().await.begin(&self.head, self.phase, self.began, &mut self.checkpoint).await?;
        Ok(*self.set.insert(set))
    }

    /// Whether it may have changed anything.
    pub(super) fn has_set(&self) -> bool {
        self.set.is_some()
    }

    /// Closes one that no recording has: it gives the changes, and says what cannot be undone.
    pub async fn end(self) -> io::Result<(Deltas, Vec<String>)> {
        self.close(Unlisted::default(), Claims::Release).await
    }

    /// Closes its set, so that later changes go to another. On an error it goes on in the set that it has.
    pub(super) async fn renew(&mut self, unseen: Unlisted) -> io::Result<(Deltas, Vec<String>)> {
        let history = Arc::clone(&self.history);
        let mut recorder_lock = history.lock_recorder().await;
        self.recorded.check().await?;
        recorder_lock.look(Room::IfAny, None).await?;
        let finished = self.finish(unseen, Claims::Release).await?;
        (self.head.id, self.set, self.began) = (id::new(id::Kind::Call), None, SystemTime::now());
        self.phase = Phase::Command;
        recorder_lock.state.is_unchecked = true;
        Ok(finished)
    }

    /// Takes `paths` out of the sets that may have seen them. `spared` keeps them, and is its own set if none is given.
    pub(super) async fn expunge(&self, spared: Option<SetId>, paths: Vec<PathBuf>) -> io::Result<()> {
        let spared = spared.or(self.set).ok_or_else(|| io::Error::other("the command has changed nothing"))?;
        let (workspace, since) = ((&self.head.workspace).into(), self.began);
        let paths = paths.into_iter().map(Into::into).collect();
        self.history.store.ask(|reply| Ask::Expunge { spared, workspace, since, paths, reply }).await
    }

    /// Gives the command's changes, and says what cannot be undone.
    pub(super) async fn close(self, unseen: Unlisted, claims: Claims) -> io::Result<(Deltas, Vec<String>)> {
        let Some(set) = self.set else {
            self.history.running.fetch_sub(1, Ordering::Relaxed);
            return self.finish(unseen, claims).await;
        };
        let mut recorder_lock = self.history.lock_recorder().await;
        let (looked, end) = match self.recorded.check().await {
            Ok(()) => (recorder_lock.look(Room::IfAny, None).await, SystemTime::now()),
            // The next look may find another directory at the path, so all that it finds counts as a conflict.
            Err(moved) => (Err(moved), SystemTime::UNIX_EPOCH),
        };
        self.history.running.fetch_sub(1, Ordering::Relaxed);
        let has_room = looked.inspect_err(|_| recorder_lock.state.unfinished.push((set, end)))?;
        let (deltas, kept) = self.finish(unseen, claims).await?;
        // The note on the store is not kept with the set, since it will not stay true.
        Ok((deltas, (!has_room).then(|| FULL.to_owned()).into_iter().chain(kept).collect()))
    }

    /// Closes its set as it stands.
    async fn finish(&self, unseen: Unlisted, claims: Claims) -> io::Result<(Deltas, Vec<String>)> {
        let (store, workspace) = (&self.history.store, self.history.workspace());
        let Some(set) = self.set else { return Ok((Deltas::default(), unseen.notes(workspace, &[]))) };
        let finished = store.ask(|reply| Ask::FinishCommand(set, workspace.into(), unseen, reply)).await?;
        if claims == Claims::Release {
            store.tell(|reply| Ask::ReleaseClaims(set, reply));
        }
        Ok(finished)
    }
}
