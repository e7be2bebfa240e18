//! The masks for commands, and the verdicts on protected files, as a workspace worker gives them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use palier_channel::Reply;
use palier_policy::Access;
use palier_store::undo::{Request as Ask, Secret};
use palier_types::Delta;
use palier_workers::workspace::{MasksQuery, MasksUpdate, Notable, Request, Snapshot, View};
use palier_workspace::{Approval, Guarding, Proposal, Screened, SetAside, Verdict};
use serde::de::DeserializeOwned;

use super::StoreAccess;
use super::worker::{Connection, WorkspaceWorker};
use crate::directories::Directories;
use crate::idle_cache::IdleCache;
use crate::store::{OwnSecrets, Store};
use crate::sync::lock;

/// The indexes of all workspaces.
pub type Indexes = Mutex<IdleCache<Index>>;

/// What is secret and protected in one view of a workspace. Sessions with equal views share one.
pub struct Index {
    view: View,
    /// What the view's paths named when it was made. Its masks are for those directories alone.
    pub directories: Directories,
    worker: Arc<WorkspaceWorker>,
    all: Weak<Indexes>,
    state: tokio::sync::Mutex<Option<State>>,
}

/// What an update has found since the one before.
pub struct Sweep {
    /// The protected files that were made inert.
    pub set_aside: Vec<SetAside>,
    /// The directories in which anything has changed. Nothing, if it may be any.
    pub changed_dirs: Option<Vec<PathBuf>>,
}

/// What an update is for, besides fresh masks.
#[derive(Default)]
struct Extras<'a> {
    /// The masks since which new protected files are to be made inert.
    before: Option<&'a Snapshot>,
    /// What the worker is told afterwards.
    notice: Option<Request>,
    /// Whether a command has just finished with its files, which raises no event.
    has_new_claims: bool,
}

/// A connection, and what its last update gave.
struct State {
    connection: Connection,
    masks: Option<Arc<Snapshot>>,
    /// The files that it hid, and the secrets that it was told not to.
    secrets: Vec<Secret>,
    own_secrets: Arc<OwnSecrets>,
}

impl Index {
    /// The index for `view`. It connects to the worker when it is first used.
    pub(super) fn get(all: &Arc<Indexes>, worker: &Arc<WorkspaceWorker>, view: View) -> io::Result<Arc<Self>> {
        let mut cache = lock(all);
        let is_same = |index: &&Arc<Self>| {
            Arc::ptr_eq(&index.worker, worker) && index.view == view && index.directories.check_now().is_ok()
        };
        if let Some(index) = cache.iter().find(is_same) {
            return Ok(Arc::clone(index));
        }
        let (worker, all) = (Arc::clone(worker), Arc::downgrade(all));
        let directories = Directories::open(&view.workspace, view.repository.as_ref().map(|it| &*it.common_dir))?;
        Ok(cache.add(Self { view, directories, worker, all, state: Default::default() }))
    }

    /// The index that covers what this one does, and the directories in `extra` too.
    pub fn widen(self: &Arc<Self>, extra: &[Access]) -> io::Result<Arc<Self>> {
        if extra.iter().all(|access| matches!(access, Access::Host(_))) {
            return Ok(Arc::clone(self));
        }
        self.directories.check_now()?;
        let mut view = self.view.clone();
        for access in extra {
            match access {
                Access::Read(path) => view.workspace.read.push(path.clone()),
                Access::Write(path) => view.workspace.write.push(path.clone()),
                Access::Socket(path) => view.workspace.sockets.push(path.clone()),
                Access::Host(_) => {}
            }
        }
        Self::get(&self.all.upgrade().unwrap_or_default(), &self.worker, view)
    }

    /// Has the worker start on the masks, so that its first scan overlaps with the rest of a session's start.
    pub async fn warm_up(&self) -> io::Result<()> {
        // If the lock is taken, someone is using the connection.
        if let Ok(mut slot) = self.state.try_lock()
            && slot.is_none()
        {
            slot.insert(self.connect().await?).connection.tell(&Request::Prefetch).await?;
        }
        Ok(())
    }

    pub fn workspace(&self) -> &Path {
        &self.view.workspace.path
    }

    /// The profile's patterns of secrets.
    pub fn secrets(&self) -> &[String] {
        &self.view.workspace.secrets
    }

    pub fn guarding(&self) -> Guarding {
        self.view.guarding
    }

    /// The masks as they are now. They are the same `Arc` for as long as nothing that they cover has changed.
    pub async fn masks(&self) -> io::Result<Arc<Snapshot>> {
        Ok(self.update(Extras::default()).await?.0)
    }

    /// The same, with what has happened, for a command that has a supervisor.
    pub async fn look(&self, has_new_claims: bool) -> io::Result<(Arc<Snapshot>, Sweep)> {
        self.update(Extras { has_new_claims, ..Extras::default() }).await
    }

    /// The masks for a command with no supervisor that is about to start. They must later be given to [`Self::end`].
    pub async fn begin(&self) -> io::Result<Arc<Snapshot>> {
        Ok(self.update(Extras { notice: Some(Request::Began), ..Extras::default() }).await?.0)
    }

    /// Makes inert the protected files that are new since `before`, while such a command runs.
    pub async fn sweep(&self, before: &Snapshot) -> io::Result<Sweep> {
        Ok(self.update(Extras { before: Some(before), ..Extras::default() }).await?.1)
    }

    /// The same, once it has ended.
    pub async fn end(&self, before: &Snapshot) -> io::Result<Sweep> {
        let notice = Some(Request::Ended(before.generation));
        Ok(self.update(Extras { before: Some(before), notice, ..Extras::default() }).await?.1)
    }

    /// Decides what may go live in a protected file.
    pub async fn vet(&self, proposal: Proposal) -> io::Result<Verdict> {
        let access = self.no_access().vetting([proposal.path.clone()]);
        self.ask(access, |reply| Request::Vet(proposal, reply)).await
    }

    /// Notes that the person had this in a protected file, so that it may come back.
    pub async fn retire(&self, proposal: Proposal) -> io::Result<()> {
        let access = self.no_access().vetting([proposal.path.clone()]);
        self.ask(access, |reply| Request::Retire(proposal, reply)).await
    }

    /// Divides an agent's changes into what may be applied, what is to be held and what is refused.
    pub async fn screen(&self, deltas: Vec<Delta>, approval: Approval) -> io::Result<Screened> {
        let paths = deltas.iter().map(|delta| delta.path.clone());
        let access = StoreAccess::new(&self.worker.store, self.workspace()).screening(paths);
        self.ask(access, |reply| Request::Screen(deltas, approval, reply)).await
    }

    /// The directories that commands can change and that are another user's or group's, as of the last masks.
    pub async fn foreign_dirs(&self) -> io::Result<Vec<PathBuf>> {
        let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let dirs = self.ask(self.no_access(), |reply| Request::ForeignDirs(own, reply)).await?;
        Ok(dirs.into_iter().map(PathBuf::from).collect())
    }

    /// The workspace's notable entries as they are now. It needs no masks.
    pub async fn notable(&self) -> io::Result<Notable> {
        let mut slot = self.state.lock().await;
        let state = match slot.take().filter(|state| state.connection.is_usable()) {
            Some(state) => state,
            None => self.connect().await?,
        };
        let notable = slot.insert(state).connection.ask(&mut self.no_access(), Request::Notable).await?;
        self.directories.check().await.map(|()| notable)
    }

    /// Sends a request that goes by the last masks. A new connection has none, so it is updated first.
    async fn ask<T: DeserializeOwned>(
        &self,
        mut access: StoreAccess,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> io::Result<T> {
        self.directories.check().await?;
        let mut slot = self.state.lock().await;
        let state = match slot.take().filter(|state| state.masks.is_some() && state.connection.is_usable()) {
            Some(state) => state,
            None => self.reconnect(&Extras::default()).await?.0,
        };
        slot.insert(state).connection.ask(&mut access, request).await
    }

    /// An update is safe to repeat, so a worker that has died is replaced and asked again.
    ///
    /// The state is out of its slot meanwhile, so that an update which is cancelled leaves nothing half done.
    async fn update(&self, extras: Extras<'_>) -> io::Result<(Arc<Snapshot>, Sweep)> {
        let mut slot = self.state.lock().await;
        if let Some(mut state) = slot.take().filter(|state| !state.connection.is_broken())
            && let Ok(found) = state.update(self, &extras).await
        {
            *slot = Some(state);
            return Ok(found);
        }
        let (state, found) = self.reconnect(&extras).await?;
        *slot = Some(state);
        Ok(found)
    }

    async fn reconnect(&self, extras: &Extras<'_>) -> io::Result<(State, (Arc<Snapshot>, Sweep))> {
        let mut state = self.connect().await?;
        state.update(self, extras).await.map(|found| (state, found))
    }

    async fn connect(&self) -> io::Result<State> {
        self.directories.check().await?;
        let connection = Box::pin(self.worker.connect_index(&self.view)).await?;
        Ok(State { connection, masks: None, secrets: Vec::new(), own_secrets: Arc::default() })
    }

    fn no_access(&self) -> StoreAccess {
        StoreAccess::new(&self.worker.store, self.workspace()).within(Vec::new())
    }
}

impl State {
    async fn update(&mut self, index: &Index, extras: &Extras<'_>) -> io::Result<(Arc<Snapshot>, Sweep)> {
        let store = &index.worker.store;
        let is_current = !extras.has_new_claims && self.is_current(store, extras.before);
        let mut sweep = Sweep { set_aside: Vec::new(), changed_dirs: Some(Vec::new()) };
        if !is_current {
            sweep = self.ask_for_masks(index, extras).await?;
        }
        if !is_current && !self.secrets.is_empty() {
            let (secrets, own) = (self.secrets.clone(), self.own_secrets.keys().copied().collect());
            let made = store.ask(|reply| Ask::MadeByCommands(secrets, own, reply)).await?;
            if !made.is_empty() {
                store.add_own_secrets(made).await?;
                let more = self.ask_for_masks(index, &Extras::default()).await?.changed_dirs;
                sweep.changed_dirs = sweep.changed_dirs.zip(more).map(|(some, more)| [some, more].concat());
            }
        }
        // After the worker has looked, so that masks are never given for a directory that was elsewhere by then.
        index.directories.check().await?;
        if let Some(notice) = &extras.notice {
            self.connection.tell(notice).await?;
        }
        Ok((self.masks.clone().ok_or_else(|| io::Error::other("the index sent no masks"))?, sweep))
    }

    fn is_current(&self, store: &Store, before: Option<&Snapshot>) -> bool {
        self.connection.is_current()
            && self.masks.as_ref().is_some_and(|masks| before.is_none_or(|before| std::ptr::eq(before, &**masks)))
            && Arc::ptr_eq(&self.own_secrets, &store.own_secrets())
    }

    /// Also has the store note whose the new commits are, while the commands' claims are still there.
    async fn ask_for_masks(&mut self, index: &Index, extras: &Extras<'_>) -> io::Result<Sweep> {
        let store = &index.worker.store;
        self.own_secrets = store.own_secrets();
        let query = MasksQuery {
            known: self.masks.as_ref().map(|masks| masks.generation),
            reads_refs: extras.has_new_claims,
            set_aside_since: extras.before.map(|before| before.masks.clone().into()),
            own_secrets: self.own_secrets.keys().copied().collect(),
        };
        let MasksUpdate { snapshot, set_aside, changed_dirs, secrets, tips } =
            self.connection.update(&mut index.no_access(), |reply| Request::Masks(query, reply)).await?;
        self.masks = snapshot.map(Arc::new).or(self.masks.take());
        self.secrets = secrets;
        if !tips.is_empty() {
            store.ask(|reply| Ask::NoteTips(tips, reply)).await?;
        }
        Ok(Sweep { set_aside, changed_dirs: changed_dirs.map(|dirs| dirs.into_iter().map(PathBuf::from).collect()) })
    }
}
