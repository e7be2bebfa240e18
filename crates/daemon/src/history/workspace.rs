//! One workspace's history, and the connection to its worker that keeps the checkpoint and replays changes.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use palier_api::v1::CallProgress;
use palier_channel::Reply;
use palier_sandbox::Abi;
use palier_store::undo::{CheckpointId, Head, Lists, Phase, RESCAN, Request as Ask, Room, SetId, Shortage};
use palier_types::{Delta, Held, words};
use palier_workers::workspace::{CheckpointUpdate, LeftOut, Request, View};
use palier_workspace::sys::{self, Inode};
use palier_workspace::undo::{Authors, Depth, LayerScan, Patch, Reading};
use palier_workspace::{Guarding, WorkspaceSpec};
use serde::de::DeserializeOwned;
use tokio::sync::{MutexGuard, OnceCell, watch};
use tokio_util::sync::CancellationToken;

use super::StoreAccess;
use super::index::{Index, Indexes};
use super::worker::{Connection, WorkspaceWorker};
use crate::directories::Directories;
use crate::id;
use crate::store::Store;
use crate::sync::lock;

/// A session that opens has the workspace read again, unless that was done this recently.
const FRESH: Duration = Duration::from_secs(30);

const INTERRUPTED: &str = "Its end was not seen. What has changed in these files since then counts as a conflict.";

pub struct History {
    pub(super) store: Store,
    workspace: PathBuf,
    /// Where the layers of previews go.
    layers: PathBuf,
    worker: Arc<WorkspaceWorker>,
    indexes: Arc<Indexes>,
    /// A recorder that was made for others is replaced.
    settings: Mutex<WorkspaceSpec>,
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
    is_reading_backlog: bool,
}

/// The right to use a workspace's recorder.
pub(super) struct RecorderLock<'a> {
    pub history: &'a History,
    pub state: MutexGuard<'a, RecorderState>,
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
            let rescanned = recorder_lock.state.recorder.as_ref().and_then(|recorder| recorder.rescanned);
            let _ = match rescanned {
                Some(when) if when.elapsed() > FRESH => recorder_lock.rescan().await,
                _ => recorder_lock.look(Room::Required, None).await.map(drop),
            };
            history.read_backlog_soon(&mut recorder_lock);
        });
    }

    /// Has the checkpoint's backlog read in the background, and says whether there is any.
    pub(super) fn read_backlog_soon(self: &Arc<Self>, recorder_lock: &mut RecorderLock<'_>) -> bool {
        /// Between two portions. A call takes the lock several times, and would otherwise wait for a portion each time.
        const PAUSE: Duration = Duration::from_millis(5);
        if recorder_lock.has_backlog() && !std::mem::replace(&mut recorder_lock.state.is_reading_backlog, true) {
            let history = Arc::clone(self);
            tokio::spawn(async move {
                loop {
                    let mut recorder_lock = history.lock_recorder().await;
                    // After an error the next look starts afresh, and tells its caller of the cause.
                    if !recorder_lock.has_backlog()
                        || recorder_lock.scan(Depth::Backlog, Room::Required, None, Reading::Portion).await.is_err()
                    {
                        return recorder_lock.state.is_reading_backlog = false;
                    }
                    drop(recorder_lock);
                    tokio::time::sleep(PAUSE).await;
                }
            });
        }
        recorder_lock.has_backlog()
    }

    /// Brings the checkpoint up to date, or says why the store has no room for that.
    pub async fn catch_up(&self, reading: Reading) -> io::Result<Option<Shortage>> {
        let mut recorder_lock = self.lock_recorder().await;
        let Err(error) = recorder_lock.catch_up(reading).await else { return Ok(None) };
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
    pub async fn diff(&self, deltas: Vec<Delta>, most: usize) -> io::Result<String> {
        self.lock_recorder().await.ask(&mut self.store_access(), |reply| Request::Diff(deltas, most, reply)).await
    }

    /// Changes as a patch for `git apply`. One of more than `most` bytes is an error.
    pub async fn patch(&self, deltas: Vec<Delta>, most: usize) -> io::Result<Patch> {
        self.lock_recorder().await.ask(&mut self.store_access(), |reply| Request::Patch(deltas, most, reply)).await
    }

    /// Like [`words::summary`], but tells of a commit as a commit. Only the worker reads what git's files hold.
    pub async fn summary(&self, deltas: &[Delta]) -> io::Result<String> {
        if !deltas.iter().any(|delta| delta.is_in_git() || !delta.path.starts_with(self.workspace())) {
            return Ok(words::summary(deltas));
        }
        self.lock_recorder().await.ask(&mut self.store_access(), |reply| Request::Summary(deltas.to_vec(), reply)).await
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
            // Left open, these would take the changes in a later workspace at the same path.
            if !self.workspace.is_dir() {
                for (set, _) in std::mem::take(&mut recorder_lock.state.unfinished) {
                    let _ = self.store.finish_and_release(set, Vec::new()).await;
                }
            }
            (recorder_lock.state.recorder, recorder_lock.state.is_unchecked) = (None, false);
        };
        let _ = tokio::time::timeout(PATIENCE, last_look).await;
    }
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
            .scan(Depth::Events, room, explained, if may_defer { Reading::Portion } else { Reading::Changes })
            .await
        {
            Err(_) if !is_new || may_defer => self.scan(Depth::Events, room, explained, Reading::Changes).await,
            looked => looked,
        }
    }

    fn has_backlog(&self) -> bool {
        self.state.recorder.as_ref().is_some_and(|recorder| recorder.has_backlog)
    }

    /// Whether the checkpoint has read and stored every file.
    pub fn is_whole(&self) -> bool {
        let is_whole = |it: &Recorder| it.checkpoint.is_some() && !it.has_backlog && !it.lacks_contents;
        self.state.recorder.as_ref().is_some_and(is_whole)
    }

    /// Brings the checkpoint up to date, and reads the part of its backlog that `reading` names.
    pub async fn catch_up(&mut self, reading: Reading) -> io::Result<()> {
        self.look(Room::Required, None).await?;
        if self.has_backlog() && reading != Reading::Changes {
            self.scan(Depth::Backlog, Room::Required, None, reading).await?;
        }
        Ok(())
    }

    /// Brings the checkpoint up to date, if any command is running that changes could be put down to.
    pub async fn look_if_running(&mut self, explained: Option<SetId>) -> io::Result<()> {
        match self.history.running.load(Ordering::Relaxed) {
            0 => Ok(()),
            _ => self.look(Room::IfAny, explained).await.map(drop),
        }
    }

    async fn scan(&mut self, depth: Depth, room: Room, explained: Option<SetId>, reading: Reading) -> io::Result<bool> {
        let History { store, workspace, progress, .. } = self.history;
        let mut recorder = self.take_recorder().await?;
        let is_first = recorder.checkpoint.is_none();
        let depth = if is_first && depth == Depth::Backlog { Depth::Events } else { depth };
        let is_running = store.ask(|reply| Ask::BeginLook(workspace.into(), reply)).await?;
        let authors = if is_running { Authors::Anyone } else { Authors::NoCommand };
        if is_first || depth == Depth::Rescan {
            let current = store.ask(|reply| Ask::Checkpoint(workspace.into(), reply)).await?;
            if *recorder.checkpoint.get_or_insert(current) != current {
                return Err(io::Error::other("the checkpoint has been collected"));
            }
        }
        let mut store_access = self.history.store_access();
        (store_access.to.room, store_access.to.set, store_access.progress) = (room, explained, Some(progress.clone()));
        store_access.to.checkpoint = recorder.checkpoint;
        let request = |reply| Request::Checkpoint(depth, authors, reading, reply);
        let CheckpointUpdate { left_out, is_watching, has_backlog } =
            recorder.connection.update(&mut store_access, request).await?;
        recorder.has_backlog = has_backlog;
        let rescanned = (is_first || depth == Depth::Rescan).then(Instant::now).or(recorder.rescanned);
        recorder.rescanned = rescanned.filter(|_| is_watching);
        if let Some(found) = left_out.or(is_first.then(Vec::new)) {
            *lock(&self.history.left_out) = found.into();
        }
        let saw_changes = depth != Depth::Backlog;
        store.tell(|reply| Ask::EndLook { workspace: workspace.into(), saw_changes, has_backlog, reply });
        recorder.lacks_contents |= !store_access.is_complete;
        self.state.recorder = Some(recorder);
        while let Some((set, end)) = self.state.unfinished.pop_if(|_| saw_changes) {
            store.ask(|reply| Ask::DisputeAfter(set, workspace.into(), end, reply)).await?;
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
            return self.scan(Depth::Rescan, Room::IfAny, None, Reading::Changes).await.map(drop);
        }
        let set = self.open_for_unclaimed("changes that raised no event", Phase::Command).await?;
        let scanned = self.scan(Depth::Rescan, Room::IfAny, None, Reading::Changes).await;
        store.finish_and_release(set, Vec::new()).await.and(scanned).map(drop)
    }

    /// Opens a set that takes whatever no command claims. That may be anybody's doing, so it is undone only by name.
    pub async fn open_for_unclaimed(&self, subject: &str, phase: Phase) -> io::Result<SetId> {
        let History { store, workspace, .. } = self.history;
        let head = Head {
            id: id::new(id::Kind::Rescan),
            workspace: workspace.clone(),
            tool: RESCAN.to_owned(),
            subject: subject.to_owned(),
            ..Head::default()
        };
        let set = store.ask(|reply| Ask::Begin(head, phase, reply)).await?;
        store.ask(|reply| Ask::Claim(set, vec!["/".into()], reply)).await.map(|()| set)
    }

    /// Opens the set of a command that is about to run, once all that it could destroy is stored, as far as `room` asks.
    /// With it come the directories whose contents those are.
    pub async fn begin(&mut self, head: Head, phase: Phase, room: Room) -> io::Result<(SetId, Directories)> {
        for _ in 0..2 {
            self.look(room, None).await?;
            let Some(Recorder { connection, checkpoint: Some(checkpoint), .. }) = &self.state.recorder else {
                continue;
            };
            let (checkpoint, recorded) = (*checkpoint, connection.recorded().clone());
            let begin = |reply| Ask::BeginCommand { head: head.clone(), phase, checkpoint, unused: Vec::new(), reply };
            match self.history.store.ask(begin).await? {
                Some(set) => return Ok((set, recorded)),
                None => self.state.recorder = None,
            }
        }
        Err(io::Error::other("the checkpoint keeps being collected"))
    }
}
