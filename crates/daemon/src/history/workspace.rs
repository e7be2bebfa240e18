//! One workspace's history: what sessions and the operator can ask of it.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use palier_api::v1::CallProgress;
use palier_sandbox::Abi;
use palier_store::undo::{Head, Lists, Phase, Request as Ask, Room, SetId, Shortage};
use palier_types::{Deltas, Held, words};
use palier_workers::workspace::{LeftOut, Request, View};
use palier_workspace::undo::{BacklogPart, LayerScan, Patch};
use palier_workspace::{Guarding, WorkspaceSpec};
use tokio::sync::{OnceCell, watch};
use tokio_util::sync::CancellationToken;

use super::StoreAccess;
use super::index::{Index, Indexes};
use super::recorder::{RecorderLock, RecorderState};
use super::worker::WorkspaceWorker;
use crate::id;
use crate::store::Store;
use crate::sync::lock;
use crate::task::{spawn, spawn_blocking};

pub struct History {
    pub(super) store: Store,
    workspace: PathBuf,
    /// Where the layers of previews go.
    layers: PathBuf,
    pub(super) worker: Arc<WorkspaceWorker>,
    indexes: Arc<Indexes>,
    /// A recorder that was made for others is replaced.
    pub(super) settings: Mutex<WorkspaceSpec>,
    state: tokio::sync::Mutex<RecorderState>,
    /// How many commands are running.
    pub(super) running: AtomicUsize,
    pub(super) progress: watch::Sender<CallProgress>,
    pub(super) left_out: Mutex<Arc<[LeftOut]>>,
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

impl History {
    pub(super) fn new(store: Store, indexes: Arc<Indexes>, abi: Abi, settings: WorkspaceSpec) -> Self {
        let (state, running, progress, left_out, held) = Default::default();
        let (workspace, layers) = (settings.path.clone(), store.owner.dir.join(id::new(id::Kind::Scratch)));
        let worker = Arc::new(WorkspaceWorker::new(store.clone(), abi, &layers));
        worker.confine_to(&settings);
        let settings = settings.into();
        Self { store, workspace, layers, worker, indexes, settings, state, running, progress, left_out, held }
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub(super) fn set_settings(&self, settings: WorkspaceSpec) {
        self.worker.confine_to(&settings);
        *lock(&self.settings) = settings;
    }

    /// Has checkpoints cover paths that a person has granted to a command.
    pub async fn cover(&self, grants: Vec<PathBuf>) -> io::Result<()> {
        if grants.iter().any(|grant| !lock(&self.settings).write.contains(grant)) {
            let lists = Lists { grants, ..Lists::default() };
            let write = self.store.ask(|reply| Ask::Remember(self.workspace().into(), lists, reply)).await?.grants;
            let settings = WorkspaceSpec { write, ..lock(&self.settings).clone() };
            self.set_settings(settings);
        }
        Ok(())
    }

    /// The patterns of secrets in all the profiles that have lately worked here.
    pub fn secrets(&self) -> Vec<String> {
        lock(&self.settings).secrets.clone()
    }

    /// A store access that stores nothing, until it is told otherwise.
    pub fn store_access(&self) -> StoreAccess {
        StoreAccess::new(&self.store, &self.workspace)
    }

    /// Where the layers of previews go.
    pub fn layers(&self) -> PathBuf {
        self.layers.clone()
    }

    /// What the last look found that is not stored.
    pub fn left_out(&self) -> Arc<[LeftOut]> {
        Arc::clone(&lock(&self.left_out))
    }

    /// Wakes as a long checkpoint goes on.
    pub fn watch_progress(&self) -> watch::Receiver<CallProgress> {
        self.progress.subscribe()
    }

    /// Keeps commands from changing the workspace until the result is dropped. Take it before the recorder's lock, never
    /// while that is held.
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
        spawn_blocking(move || wait(&file).map(|()| file)).await?
    }

    pub(super) async fn lock_recorder(&self) -> RecorderLock<'_> {
        RecorderLock { history: self, state: self.state.lock().await }
    }

    /// Starts on the checkpoint, for a session with a shell. If that fails, so will its first command, and say why.
    pub fn warm_up(self: &Arc<Self>) {
        let history = Arc::clone(self);
        spawn(async move {
            let mut recorder_lock = history.lock_recorder().await;
            let _ = recorder_lock.freshen().await;
            history.read_backlog_soon(&mut recorder_lock);
        });
    }

    /// Has the checkpoint's backlog read in the background, if there is any.
    pub(super) fn read_backlog_soon(self: &Arc<Self>, recorder_lock: &mut RecorderLock<'_>) {
        /// Before each portion. A call takes the lock several times, and would otherwise wait for a portion each time.
        const PAUSE: Duration = Duration::from_millis(5);
        if recorder_lock.has_backlog() && !std::mem::replace(&mut recorder_lock.state.is_reading_backlog, true) {
            let history = Arc::clone(self);
            spawn(async move {
                loop {
                    tokio::time::sleep(PAUSE).await;
                    let mut recorder_lock = history.lock_recorder().await;
                    // After an error the next look starts afresh, and tells its caller of the cause.
                    if !recorder_lock.has_backlog() || recorder_lock.read_backlog(BacklogPart::Portion).await.is_err() {
                        return recorder_lock.state.is_reading_backlog = false;
                    }
                }
            });
        }
    }

    /// Brings the checkpoint up to date, or says why the store has no room for that.
    pub async fn catch_up(&self, part: BacklogPart) -> io::Result<Option<Shortage>> {
        let mut recorder_lock = self.lock_recorder().await;
        let Err(error) = recorder_lock.catch_up(part).await else { return Ok(None) };
        self.store
            .ask(|reply| Ask::Shortage(self.workspace().into(), reply))
            .await
            .ok()
            .flatten()
            .map(Some)
            .ok_or(error)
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
        match recorder_lock.state.is_unchecked || !recorder_lock.state.unfinished.is_empty() {
            true => recorder_lock.rescan().await,
            false => recorder_lock.look_if_running(None).await,
        }
    }

    /// Stores the changes that a preview left in `layers` as a set that is yet to be closed, unless `stop` comes first.
    pub async fn scan_layers(
        &self,
        head: Head,
        layers: PathBuf,
        began: u64,
        stop: &CancellationToken,
    ) -> io::Result<(LayerScan, Option<SetId>)> {
        let mut store_access = self.store_access().opening(head, Phase::Drafting, Room::Spare);
        let scan = async {
            self.lock_recorder().await.ask(&mut store_access, |reply| Request::ScanLayers(layers, began, reply)).await
        };
        let scan = stop.run_until_cancelled(scan).await.unwrap_or_else(|| Err(io::Error::other("it was cancelled")));
        if let (Err(_), Some(set)) = (&scan, store_access.set()) {
            self.store.ask(|reply| Ask::Discard(set, reply)).await?;
        }
        Ok((scan?, store_access.set()))
    }

    /// Changes as a unified diff, which may run a little over `most` bytes.
    pub async fn diff(&self, deltas: Deltas, most: usize) -> io::Result<String> {
        self.lock_recorder().await.ask(&mut self.store_access(), |reply| Request::Diff(deltas, most, reply)).await
    }

    /// Changes as a patch for `git apply`. One of more than `most` bytes is an error.
    pub async fn patch(&self, deltas: Deltas, most: usize) -> io::Result<Patch> {
        self.lock_recorder().await.ask(&mut self.store_access(), |reply| Request::Patch(deltas, most, reply)).await
    }

    /// Like [`words::summary`], but tells of a commit as a commit. Only the worker reads what git's files hold.
    pub async fn summary(&self, deltas: &Deltas) -> io::Result<String> {
        if !deltas.iter().any(|delta| delta.is_in_git() || !delta.path.starts_with(self.workspace())) {
            return Ok(words::summary(deltas));
        }
        self.lock_recorder().await.ask(&mut self.store_access(), |reply| Request::Summary(deltas.clone(), reply)).await
    }

    /// The workspace with no grants, and with the patterns of all the profiles that have lately worked there.
    pub fn spec(&self) -> (Abi, WorkspaceSpec) {
        (self.worker.abi(), WorkspaceSpec { write: Vec::new(), ..lock(&self.settings).clone() })
    }

    /// An index of that, for use where no session has one.
    pub async fn own_index(&self) -> io::Result<Arc<Index>> {
        self.index_of(self.spec().1).await
    }

    /// An index for a session that has no shell.
    pub async fn index_of(&self, workspace: WorkspaceSpec) -> io::Result<Arc<Index>> {
        let repository = self.worker.repository().await?;
        self.index(View { workspace, repository, guarding: Guarding::Supervisor })
    }

    /// The index for a session's view of the workspace.
    pub fn index(&self, view: View) -> io::Result<Arc<Index>> {
        self.worker.allow_reading(&view);
        Index::get(&self.indexes, &self.worker, view)
    }

    /// Forgets the workspace's changes and its checkpoint.
    pub async fn forget(&self) -> io::Result<()> {
        let (mut recorder_lock, workspace) = (self.lock_recorder().await, self.workspace.clone());
        recorder_lock.disconnect();
        self.store.ask(|reply| Ask::Forget(workspace.into(), reply)).await.inspect(|()| self.reload_held())
    }

    /// Starts on what must be done before the recorder goes, and says whether there was anything.
    pub(super) fn retire(self: &Arc<Self>) -> bool {
        let has_work = self.state.try_lock().is_ok_and(|state| state.is_unchecked);
        let history = Arc::clone(self);
        match has_work {
            true => drop(spawn(async move { history.shut_down().await })),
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
            // Left open, these would take the changes in a later workspace at the same path.
            if !self.workspace.is_dir() {
                for (set, _) in std::mem::take(&mut recorder_lock.state.unfinished) {
                    let _ = self.store.finish_and_release(set, Vec::new()).await;
                }
            }
            recorder_lock.disconnect();
        };
        let _ = tokio::time::timeout(PATIENCE, last_look).await;
    }
}
