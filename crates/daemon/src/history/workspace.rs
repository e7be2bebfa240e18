//! One workspace's history, and the recorder that serves it, one request at a time.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use palier_api::v1::CallProgress;
use palier_store::undo::{Head, Phase, RESCAN, Request as Ask, Room, SetId};
use palier_types::{Delta, Held};
use palier_workers::index;
use palier_workers::recorder::{LeftOut, Request, Spec};
use palier_workspace::undo::{Depth, Harvest};
use palier_workspace::{Guarding, WorkspaceSpec};
use serde::de::DeserializeOwned;
use tokio::sync::{MutexGuard, OnceCell, watch};
use tokio_util::sync::CancellationToken;

use super::recorder::Recorder;
use super::{Store, StoreAccess};
use crate::id;
use crate::sync::lock;

/// A session that opens has the workspace read again, unless that was done this recently.
const FRESH: Duration = Duration::from_secs(30);

const INTERRUPTED: &str = "Its end was not seen. What has changed in these files since then counts as a conflict.";

pub struct History {
    pub(super) store: Store,
    workspace: PathBuf,
    /// A recorder that was started for another is replaced.
    spec: Mutex<Spec>,
    state: tokio::sync::Mutex<RecorderState>,
    /// How many commands are running.
    pub(super) running: AtomicUsize,
    progress: watch::Sender<CallProgress>,
    left_out: Mutex<Arc<[LeftOut]>>,
    /// The held files, once they have been read from the store.
    pub(super) held: Mutex<Arc<OnceCell<Arc<[Held]>>>>,
}

/// Whether others may hold the workspace's lock at the same time.
#[derive(Clone, Copy)]
pub enum Sharing {
    /// Those may that move nothing.
    Shared,
    Exclusive,
}

/// What the holder of a recorder's lock has.
#[derive(Default)]
pub(super) struct RecorderState {
    /// It is taken out while it works, so a request that fails or is dropped kills it rather than leave half a frame.
    recorder: Option<Recorder>,
    /// The sets of commands after which the workspace could not be read. The next look closes them.
    /// Each has the time by which its command had ended.
    pub unfinished: Vec<(SetId, SystemTime)>,
    /// Whether a command has run since the last rescan.
    pub is_unchecked: bool,
}

/// The right to use a workspace's recorder.
pub(super) struct RecorderLock<'a> {
    pub history: &'a History,
    pub state: MutexGuard<'a, RecorderState>,
}

impl History {
    pub(super) fn new(store: Store, spec: Spec) -> Self {
        let (state, running, progress, left_out, held) = Default::default();
        Self {
            store,
            workspace: spec.workspace.path.clone(),
            spec: spec.into(),
            state,
            running,
            progress,
            left_out,
            held,
        }
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub(super) fn set_settings(&self, workspace: WorkspaceSpec) {
        lock(&self.spec).workspace = workspace;
    }

    /// The patterns of secrets in all the profiles that have lately worked here.
    pub fn secrets(&self) -> Vec<String> {
        lock(&self.spec).workspace.secrets.clone()
    }

    /// A store access that stores nothing, until it is told otherwise.
    pub fn store_access(&self) -> StoreAccess {
        StoreAccess::new(&self.store, &self.workspace)
    }

    /// Where the layers of previews go.
    pub fn layers(&self) -> PathBuf {
        lock(&self.spec).layers.clone()
    }

    /// What the last look found that is not stored.
    pub fn left_out(&self) -> Arc<[LeftOut]> {
        Arc::clone(&lock(&self.left_out))
    }

    /// Wakes as a long checkpoint goes on.
    pub fn watch_progress(&self) -> watch::Receiver<CallProgress> {
        self.progress.subscribe()
    }

    /// Keeps commands from changing the workspace until the result is dropped. Take it before the recorder's lock, never while that is held.
    pub async fn lock_tree(&self, sharing: Sharing) -> io::Result<File> {
        type Lock<E> = fn(&File) -> Result<(), E>;
        let (try_lock, wait): (Lock<TryLockError>, Lock<io::Error>) = match sharing {
            Sharing::Shared => (File::try_lock_shared, File::lock_shared),
            Sharing::Exclusive => (File::try_lock, File::lock),
        };
        let file = self.store.tree_lock(&self.workspace)?;
        if try_lock(&file).is_ok() {
            return Ok(file);
        }
        tokio::task::spawn_blocking(move || wait(&file).map(|()| file)).await?
    }

    pub(super) async fn lock_recorder(&self) -> RecorderLock<'_> {
        RecorderLock { history: self, state: self.state.lock().await }
    }

    /// Starts on the checkpoint, for a session with a shell. If that fails, so will its first command, and say why.
    pub fn warm_up(self: &Arc<Self>) {
        let history = Arc::clone(self);
        tokio::spawn(async move {
            let mut recorder_lock = history.lock_recorder().await;
            recorder_lock.state.recorder.take_if(|recorder| !recorder.is_in_place());
            let rescanned = recorder_lock.state.recorder.as_ref().and_then(|recorder| recorder.rescanned);
            let _ = match rescanned {
                Some(when) if when.elapsed() > FRESH => recorder_lock.rescan().await,
                _ => recorder_lock.look(Room::Required, None).await.map(drop),
            };
        });
    }

    /// Brings the checkpoint up to date.
    pub async fn catch_up(&self) -> io::Result<()> {
        self.lock_recorder().await.look(Room::Required, None).await.map(drop)
    }

    /// Puts what has changed so far down to the commands that are running, if any, except what `explained` has done.
    /// It comes before and after a file tool's change. If it fails, they are merely put down for that change too.
    pub async fn note_changes(&self, explained: Option<SetId>) {
        if self.running.load(Ordering::Relaxed) > 0 {
            let _ = self.lock_recorder().await.look_if_running(explained).await;
        }
    }

    /// Records all that has changed, whatever inotify has said, as far as it concerns any call.
    pub async fn rescan(&self) -> io::Result<()> {
        let mut recorder_lock = self.lock_recorder().await;
        recorder_lock.state.recorder.take_if(|recorder| !recorder.is_in_place());
        match recorder_lock.state.is_unchecked || !recorder_lock.state.unfinished.is_empty() {
            true => recorder_lock.rescan().await,
            false => recorder_lock.look_if_running(None).await,
        }
    }

    /// Stores the changes that a preview left in `layers` as a set that is yet to be closed, unless `stop` comes first.
    pub async fn harvest(
        &self,
        head: Head,
        layers: PathBuf,
        began: u64,
        stop: &CancellationToken,
    ) -> io::Result<(Harvest, Option<SetId>)> {
        let mut store_access = self.store_access().opening(head, Phase::Drafting, Room::Spare);
        let harvest =
            async { self.lock_recorder().await.ask(&mut store_access, &Request::Harvest(layers, began)).await };
        let harvest =
            stop.run_until_cancelled(harvest).await.unwrap_or_else(|| Err(io::Error::other("it was cancelled")));
        if let (Err(_), Some(set)) = (&harvest, store_access.set()) {
            self.store.ask(|reply| Ask::Discard(set, reply)).await?;
        }
        Ok((harvest?, store_access.set()))
    }

    /// Changes as a unified diff, which may run a little over `most` bytes.
    pub async fn diff(&self, deltas: Vec<Delta>, most: usize) -> io::Result<String> {
        self.lock_recorder().await.ask(&mut self.store_access(), &Request::Diff(deltas, most)).await
    }

    /// What an index of the workspace would be started with, where no session has one.
    pub async fn index_spec(&self) -> io::Result<index::Spec> {
        let mut recorder_lock = self.lock_recorder().await;
        let recorder = recorder_lock.take_recorder().await?;
        let Recorder { spec, repository, .. } = recorder_lock.state.recorder.insert(recorder);
        let workspace = WorkspaceSpec { write: Vec::new(), ..spec.workspace.clone() };
        Ok(index::Spec { abi: spec.abi, workspace, repository: repository.clone(), guarding: Guarding::Supervisor })
    }

    /// Forgets the workspace's changes and its checkpoint.
    pub async fn forget(&self) -> io::Result<()> {
        let (mut recorder_lock, workspace) = (self.lock_recorder().await, self.workspace.clone());
        (recorder_lock.state.recorder, recorder_lock.state.is_unchecked) = (None, false);
        self.store.ask(|reply| Ask::Forget(workspace.into(), reply)).await.inspect(|()| self.reload_held())
    }

    /// Starts on what must be done before the recorder goes, and says whether there was anything.
    pub(super) fn retire(self: &Arc<Self>) -> bool {
        let has_work = self.state.try_lock().is_ok_and(|state| state.is_unchecked);
        let history = Arc::clone(self);
        match has_work {
            true => drop(tokio::spawn(async move { history.shut_down().await })),
            false => drop(std::fs::remove_dir(self.layers())),
        }
        has_work
    }

    pub(super) async fn shut_down(&self) {
        /// A first checkpoint can take minutes, and is taken up again where it was left.
        const PATIENCE: Duration = Duration::from_secs(10);
        let last_look = async {
            let mut recorder_lock = self.lock_recorder().await;
            if recorder_lock.state.is_unchecked {
                let _ = recorder_lock.rescan().await;
            }
            (recorder_lock.state.recorder, recorder_lock.state.is_unchecked) = (None, false);
        };
        let _ = tokio::time::timeout(PATIENCE, last_look).await;
    }
}

impl RecorderLock<'_> {
    async fn take_recorder(&mut self) -> io::Result<Recorder> {
        let spec = lock(&self.history.spec).clone();
        match self.state.recorder.take().and_then(|mut it| (it.spec == spec && it.is_alive()).then_some(it)) {
            Some(recorder) => Ok(recorder),
            None => Recorder::start(&self.history.store, spec).await,
        }
    }

    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        store_access: &mut StoreAccess,
        request: &Request,
    ) -> io::Result<T> {
        let mut recorder = self.take_recorder().await?;
        let (answer, _) = recorder.ask(store_access, request).await?;
        self.state.recorder = Some(recorder);
        Ok(answer)
    }

    /// Whether a look would find nothing to do.
    pub fn is_current(&self) -> bool {
        let is_current = |recorder: &Recorder| recorder.is_current() && recorder.spec == *lock(&self.history.spec);
        self.state.recorder.as_ref().is_some_and(is_current) && self.state.unfinished.is_empty()
    }

    /// Brings the checkpoint up to date, and says whether all contents found room. What differs goes to the commands
    /// that are running, unless the set `explained` has it.
    pub async fn look(&mut self, room: Room, explained: Option<SetId>) -> io::Result<bool> {
        if self.is_current() {
            return Ok(true);
        }
        // A look is safe to repeat, so a recorder that has died, or has lost its checkpoint, is replaced.
        let is_new = self.state.recorder.is_none();
        match self.scan(Depth::Events, room, explained).await {
            Err(_) if !is_new => self.scan(Depth::Events, room, explained).await,
            looked => looked,
        }
    }

    /// The same, if any command is running that changes could be put down to.
    pub async fn look_if_running(&mut self, explained: Option<SetId>) -> io::Result<()> {
        match self.history.running.load(Ordering::Relaxed) {
            0 => Ok(()),
            _ => self.look(Room::IfAny, explained).await.map(drop),
        }
    }

    async fn scan(&mut self, depth: Depth, room: Room, explained: Option<SetId>) -> io::Result<bool> {
        let History { store, progress, left_out, .. } = self.history;
        let mut store_access = self.history.store_access();
        (store_access.to.room, store_access.to.set, store_access.progress) = (room, explained, Some(progress.clone()));
        let mut recorder = self.take_recorder().await?;
        let is_first = recorder.checkpoint.is_none();
        store.ask(|reply| Ask::BeginLook(self.history.workspace().into(), reply)).await?;
        if let Some(found) = recorder.look(store, &mut store_access, depth).await?.or(is_first.then(Vec::new)) {
            *lock(left_out) = found.into();
        }
        store.tell(|reply| Ask::EndLook(self.history.workspace().into(), reply));
        // One that believes a content stored that is not must start again from what the store has.
        self.state.recorder = Some(recorder).filter(|_| store_access.is_complete);
        while let Some((set, end)) = self.state.unfinished.pop() {
            store.ask(|reply| Ask::DisputeAfter(set, end, reply)).await?;
            store.finish_and_release(set, vec![INTERRUPTED.to_owned()]).await?;
        }
        Ok(store_access.is_complete)
    }

    /// Reads the whole workspace. What that finds and inotify did not report may be a command's doing, through a hard
    /// link elsewhere, so it is kept as a set of its own.
    async fn rescan(&mut self) -> io::Result<()> {
        self.look(Room::IfAny, None).await?;
        let went_by_events = self.state.recorder.as_ref().is_some_and(|recorder| recorder.rescanned.is_some());
        let store = &self.history.store;
        if !std::mem::take(&mut self.state.is_unchecked) || !went_by_events {
            return self.scan(Depth::Rescan, Room::IfAny, None).await.map(drop);
        }
        let head = Head {
            id: id::new('r'),
            workspace: self.history.workspace.clone(),
            tool: RESCAN.to_owned(),
            subject: "changes that raised no event".to_owned(),
            ..Head::default()
        };
        let set = store.ask(|reply| Ask::Begin(head, Phase::Command, reply)).await?;
        store.ask(|reply| Ask::Claim(set, vec!["/".into()], reply)).await?;
        let scanned = self.scan(Depth::Rescan, Room::IfAny, None).await;
        store.finish_and_release(set, Vec::new()).await.and(scanned).map(drop)
    }

    /// Opens the set of a command that is about to run, once all that it could destroy is stored.
    pub async fn begin(&mut self, head: Head, phase: Phase) -> io::Result<SetId> {
        for _ in 0..2 {
            self.look(Room::Required, None).await?;
            let Some(checkpoint) = self.state.recorder.as_ref().and_then(|it| it.checkpoint) else { continue };
            match self.history.store.ask(|reply| Ask::BeginCommand(head.clone(), phase, checkpoint, reply)).await? {
                Some(set) => return Ok(set),
                None => self.state.recorder = None,
            }
        }
        Err(io::Error::other("the checkpoint keeps being collected"))
    }
}
