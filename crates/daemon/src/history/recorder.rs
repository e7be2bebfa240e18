//! The connection to a workspace's worker that keeps the checkpoint and replays changes.

use std::io;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use palier_channel::Reply;
use palier_store::undo::{CheckpointId, Head, Phase, RESCAN, Request as Ask, Room, SetId};
use palier_workers::workspace::{CheckpointUpdate, Request};
use palier_workspace::WorkspaceSpec;
use palier_workspace::sys::{self, Inode};
use palier_workspace::undo::{Authors, BacklogPart, Depth};
use serde::de::DeserializeOwned;
use tokio::sync::MutexGuard;

use super::worker::Connection;
use super::{History, StoreAccess};
use crate::directories::Directories;
use crate::id;
use crate::sync::lock;

/// A session that opens has the workspace read again, unless that was done this recently.
const FRESH: Duration = Duration::from_secs(30);

const INTERRUPTED: &str = "Its end was not seen. What has changed in these files since then counts as a conflict.";

/// The connection that serves undo.
struct Recorder {
    connection: Connection,
    settings: WorkspaceSpec,
    /// What was at the granted paths when it connected.
    grants: Vec<Option<Inode>>,
    /// Present once it has looked at the workspace.
    checkpoint: Option<CheckpointId>,
    /// When it last read the whole workspace, if it has gone by events since.
    rescanned: Option<Instant>,
    /// Whether it believes a content stored that found no room.
    lacks_contents: bool,
    /// Whether its checkpoint has put off reading some files.
    has_backlog: bool,
}

/// What the holder of a recorder's lock has.
#[derive(Default)]
pub(super) struct RecorderState {
    recorder: Option<Recorder>,
    /// The sets of commands after which the workspace could not be read. The next look closes them.
    /// Each has the time by which its command had ended.
    pub unfinished: Vec<(SetId, SystemTime)>,
    /// Whether a command has run since the last rescan.
    pub is_unchecked: bool,
    /// Whether a task is reading the backlog.
    pub is_reading_backlog: bool,
}

/// The right to use a workspace's recorder.
pub(super) struct RecorderLock<'a> {
    pub history: &'a History,
    pub state: MutexGuard<'a, RecorderState>,
}

/// A worker's rules stay with the files that were granted, and those can be made, removed or saved anew.
fn inodes_of_grants(settings: &WorkspaceSpec) -> Vec<Option<Inode>> {
    settings.write.iter().map(|grant| sys::stat(grant).map(|stat| stat.inode)).collect()
}

impl RecorderLock<'_> {
    /// The recorder is out of its slot while it works, so that a request which fails or is cancelled ends it.
    async fn take_recorder(&mut self) -> io::Result<Recorder> {
        match self.state.recorder.take().filter(|it| self.is_wanted(it) && it.connection.is_usable()) {
            Some(recorder) => Ok(recorder),
            None => {
                let settings = lock(&self.history.settings).clone();
                let grants = inodes_of_grants(&settings);
                let connection = Box::pin(self.history.worker.connect_recorder(&settings)).await?;
                let (checkpoint, rescanned, lacks_contents, has_backlog) = Default::default();
                Ok(Recorder { connection, settings, grants, checkpoint, rescanned, lacks_contents, has_backlog })
            }
        }
    }

    /// Lets go of the recorder, with nothing left to check.
    pub fn disconnect(&mut self) {
        (self.state.recorder, self.state.is_unchecked) = (None, false);
    }

    fn is_wanted(&self, recorder: &Recorder) -> bool {
        recorder.settings == *lock(&self.history.settings)
            && recorder.grants == inodes_of_grants(&recorder.settings)
            && !self.history.worker.is_behind(&recorder.connection)
            && recorder.connection.recorded().check_now().is_ok()
    }

    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        store_access: &mut StoreAccess,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> io::Result<T> {
        let mut recorder = self.take_recorder().await?;
        let answer = recorder.connection.ask(store_access, request).await?;
        self.state.recorder = Some(recorder);
        Ok(answer)
    }

    /// Whether a look would find nothing to do.
    fn is_current(&self) -> bool {
        let is_current = |recorder: &Recorder| recorder.connection.is_current() && self.is_wanted(recorder);
        self.state.recorder.as_ref().is_some_and(is_current) && self.state.unfinished.is_empty()
    }

    /// Brings the checkpoint up to date, and says whether all contents found room. What differs goes to the commands
    /// that are running, unless the set `explained` has it.
    pub async fn look(&mut self, room: Room, explained: Option<SetId>) -> io::Result<bool> {
        // A new one starts from what the store has.
        self.state.recorder.take_if(|recorder| recorder.lacks_contents && room == Room::Required);
        if self.is_current() {
            return Ok(true);
        }
        // A look is safe to repeat, so a recorder that has died, or has lost its checkpoint, is replaced. The second try
        // puts off no file, so that it tells exactly whether there is room.
        let is_new = self.state.recorder.is_none();
        let may_defer = room == Room::Required && self.history.running.load(Ordering::Relaxed) == 0;
        match self
            .scan(Depth::Events, room, explained, if may_defer { BacklogPart::Portion } else { BacklogPart::Nothing })
            .await
        {
            Err(_) if !is_new || may_defer => self.scan(Depth::Events, room, explained, BacklogPart::Nothing).await,
            looked => looked,
        }
    }

    /// Whether the checkpoint has put off reading some files.
    pub fn has_backlog(&self) -> bool {
        self.state.recorder.as_ref().is_some_and(|recorder| recorder.has_backlog)
    }

    /// Whether the checkpoint has read and stored every file.
    pub fn is_whole(&self) -> bool {
        let is_whole = |it: &Recorder| it.checkpoint.is_some() && !it.has_backlog && !it.lacks_contents;
        self.state.recorder.as_ref().is_some_and(is_whole)
    }

    /// Brings the checkpoint up to date, and reads the part of its backlog that `part` names.
    pub async fn catch_up(&mut self, part: BacklogPart) -> io::Result<()> {
        self.look(Room::Required, None).await?;
        if self.has_backlog() && part != BacklogPart::Nothing {
            self.read_backlog(part).await?;
        }
        Ok(())
    }

    /// Looks, and reads the whole workspace again if that was last done a while ago.
    pub async fn freshen(&mut self) -> io::Result<()> {
        match self.state.recorder.as_ref().and_then(|recorder| recorder.rescanned) {
            Some(when) if when.elapsed() > FRESH => self.rescan().await,
            _ => self.look(Room::Required, None).await.map(drop),
        }
    }

    /// Brings the checkpoint up to date, if any command is running that changes could be put down to.
    pub async fn look_if_running(&mut self, explained: Option<SetId>) -> io::Result<()> {
        match self.history.running.load(Ordering::Relaxed) {
            0 => Ok(()),
            _ => self.look(Room::IfAny, explained).await.map(drop),
        }
    }

    /// Stores a part of the backlog. A new recorder knows of none until it has looked.
    pub async fn read_backlog(&mut self, part: BacklogPart) -> io::Result<()> {
        let recorder = self.take_recorder().await?;
        if recorder.checkpoint.is_none() {
            self.state.recorder = Some(recorder);
            return self.scan(Depth::Events, Room::Required, None, part).await.map(drop);
        }
        self.update(recorder, None, Room::Required, None, part).await.map(drop)
    }

    async fn scan(
        &mut self,
        depth: Depth,
        room: Room,
        explained: Option<SetId>,
        part: BacklogPart,
    ) -> io::Result<bool> {
        let (store, workspace) = (&self.history.store, self.history.workspace());
        let recorder = self.take_recorder().await?;
        let is_complete = self.update(recorder, Some(depth), room, explained, part).await?;
        while let Some((set, end)) = self.state.unfinished.pop() {
            store.ask(|reply| Ask::DisputeAfter(set, workspace.into(), end, reply)).await?;
            store.finish_and_release(set, vec![INTERRUPTED.to_owned()]).await?;
        }
        Ok(is_complete)
    }

    /// Has the worker add to the checkpoint, and puts the recorder back if that works. Says whether all found room.
    /// With no `depth`, it looks for no changes and only reads `part` of the backlog.
    async fn update(
        &mut self,
        mut recorder: Recorder,
        depth: Option<Depth>,
        room: Room,
        explained: Option<SetId>,
        part: BacklogPart,
    ) -> io::Result<bool> {
        let (store, workspace, is_first) =
            (&self.history.store, self.history.workspace(), recorder.checkpoint.is_none());
        let is_running = store.ask(|reply| Ask::BeginLook(workspace.into(), reply)).await?;
        let authors = if is_running { Authors::Anyone } else { Authors::NoCommand };
        let (reads_all, saw_changes) = (is_first || matches!(depth, Some(Depth::Rescan)), depth.is_some());
        let request = |reply| match depth {
            Some(depth) => Request::Checkpoint(depth, authors, part, reply),
            None => Request::ReadBacklog(part, reply),
        };
        if reads_all {
            let current = store.ask(|reply| Ask::Checkpoint(workspace.into(), reply)).await?;
            if *recorder.checkpoint.get_or_insert(current) != current {
                return Err(io::Error::other("the checkpoint has been collected"));
            }
        }
        let mut store_access = self.history.store_access();
        (store_access.to.room, store_access.to.set, store_access.to.checkpoint) =
            (room, explained, recorder.checkpoint);
        store_access.progress = Some(self.history.progress.clone());
        let CheckpointUpdate { left_out, is_watching, has_backlog } =
            recorder.connection.update(&mut store_access, request).await?;
        recorder.has_backlog = has_backlog;
        recorder.rescanned = reads_all.then(Instant::now).or(recorder.rescanned).filter(|_| is_watching);
        recorder.lacks_contents |= !store_access.is_complete;
        if let Some(found) = left_out.or(is_first.then(Vec::new)) {
            *lock(&self.history.left_out) = found.into();
        }
        store.tell(|reply| Ask::EndLook { workspace: workspace.into(), saw_changes, has_backlog, reply });
        self.state.recorder = Some(recorder);
        Ok(store_access.is_complete)
    }

    /// Reads the whole workspace. What that finds and inotify did not report may be a command's doing, through a hard
    /// link elsewhere, so it is kept as a set of its own.
    pub async fn rescan(&mut self) -> io::Result<()> {
        self.look(Room::IfAny, None).await?;
        let went_by_events = self.state.recorder.as_ref().is_some_and(|recorder| recorder.rescanned.is_some());
        let store = &self.history.store;
        if !std::mem::take(&mut self.state.is_unchecked) || !went_by_events {
            return self.scan(Depth::Rescan, Room::IfAny, None, BacklogPart::Nothing).await.map(drop);
        }
        let set = self.open_for_unclaimed("changes that raised no event", Phase::Command).await?;
        let scanned = self.scan(Depth::Rescan, Room::IfAny, None, BacklogPart::Nothing).await;
        store.finish_and_release(set, Vec::new()).await.and(scanned).map(drop)
    }

    /// Opens a set that takes whatever no command claims. That may be anybody's doing, so it is undone only by name.
    pub async fn open_for_unclaimed(&self, subject: &str, phase: Phase) -> io::Result<SetId> {
        let (store, workspace) = (&self.history.store, self.history.workspace());
        let head = Head {
            id: id::new(id::Kind::Rescan),
            workspace: workspace.to_owned(),
            tool: RESCAN.to_owned(),
            subject: subject.to_owned(),
            ..Head::default()
        };
        let set = store.ask(|reply| Ask::Begin(head, phase, reply)).await?;
        store.ask(|reply| Ask::Claim(set, vec!["/".into()], reply)).await.map(|()| set)
    }

    /// Stores every file, and has `set` take whatever no other claims. If that fails, the set is dropped.
    pub async fn claim_all(&mut self, set: SetId) -> io::Result<SetId> {
        let store = &self.history.store;
        let claimed = async {
            self.catch_up(BacklogPart::all()).await?;
            store.ask(|reply| Ask::Claim(set, vec!["/".into()], reply)).await
        };
        match claimed.await {
            Ok(()) => Ok(set),
            Err(error) => store.ask(|reply| Ask::Discard(set, reply)).await.and(Err(error)),
        }
    }

    /// Stores all that a command could destroy, as far as `room` asks. Gives the checkpoint, and the directories whose
    /// contents those are.
    pub async fn prepare(&mut self, room: Room) -> io::Result<(CheckpointId, Directories)> {
        self.history.store.check()?;
        self.look(room, None).await?;
        let prepared =
            self.state.recorder.as_ref().and_then(|it| Some((it.checkpoint?, it.connection.recorded().clone())));
        prepared.ok_or_else(|| io::Error::other("the workspace has no checkpoint"))
    }

    /// Opens the set of a command that is about to change something. Only an open set keeps a checkpoint from being
    /// collected, so if the `prepared` one has gone, every file is stored again first.
    pub async fn begin(
        &mut self,
        head: &Head,
        phase: Phase,
        began: SystemTime,
        prepared: &mut CheckpointId,
    ) -> io::Result<SetId> {
        for _ in 0..2 {
            let begin = |reply| Ask::BeginCommand(head.clone(), phase, began, *prepared, reply);
            if let Some(set) = self.history.store.ask(begin).await? {
                return Ok(set);
            }
            self.state.recorder = None;
            (*prepared, _) = self.prepare(Room::Required).await?;
        }
        Err(io::Error::other("the checkpoint keeps being collected"))
    }
}
