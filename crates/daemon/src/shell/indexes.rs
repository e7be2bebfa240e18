//! The index workers: one for each workspace, shared by its sessions.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use palier_policy::Access;
use palier_store::undo::{Request as Ask, Secret};
use palier_workers::Assignment;
use palier_workers::index::{Look, Request, Snapshot, Spec};
use palier_workspace::{Guarding, Note, SetAside, Tips, Vetting};
use palier_workspace::{Proposal, Verdict};

use crate::history::{OwnSecrets, Store};
use crate::idle_cache::IdleCache;
use crate::sync::lock;
use crate::worker::Worker;

/// Every index.
#[derive(Clone)]
pub struct Indexes(Arc<Mutex<IdleCache<Index>>>, Store);

impl Indexes {
    pub fn new(store: Store) -> Self {
        Self(Arc::default(), store)
    }

    /// The index for `spec`. Its worker starts when it is first used.
    pub fn get(&self, spec: Spec) -> io::Result<Arc<Index>> {
        let metadata = spec.workspace.path.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let mut indexes = lock(&self.0);
        if let Some(index) = indexes.iter().find(|index| index.spec == spec && index.identity == identity) {
            return Ok(Arc::clone(index));
        }
        Ok(indexes.add(Index { spec, identity, store: self.1.clone(), live: tokio::sync::Mutex::default() }))
    }

    /// The index that covers what `index` does, and the directories in `extra` too.
    pub fn widen(&self, index: &Arc<Index>, extra: &[Access]) -> io::Result<Arc<Index>> {
        if extra.iter().all(|access| matches!(access, Access::Host(_))) {
            return Ok(Arc::clone(index));
        }
        let mut spec = index.spec.clone();
        for access in extra {
            match access {
                Access::Read(path) => spec.workspace.read.push(path.clone()),
                Access::Write(path) => spec.workspace.write.push(path.clone()),
                Access::Socket(path) => spec.workspace.sockets.push(path.clone()),
                Access::Host(_) => {}
            }
        }
        self.get(spec)
    }

    /// Ends the indexes that no session has used for a while.
    pub fn expire(&self) {
        lock(&self.0).expire(|_| false);
    }
}

/// One workspace's index.
pub struct Index {
    spec: Spec,
    /// A directory made anew at the same path is another workspace.
    identity: (u64, u64),
    store: Store,
    live: tokio::sync::Mutex<Option<Live>>,
}

/// What a look has found since the one before.
pub struct Sweep {
    /// The protected files that were made inert.
    pub set_aside: Vec<SetAside>,
    /// The directories in which anything has changed. Nothing, if it may be any.
    pub changed_dirs: Option<Vec<PathBuf>>,
}

/// What a look is for, besides fresh masks.
#[derive(Default)]
struct Occasion<'a> {
    /// The masks since which new protected files are to be made inert.
    before: Option<&'a Snapshot>,
    /// What the worker is told afterwards.
    notice: Option<Request>,
    /// Whether a command has just finished with its files, which raises no event.
    has_new_claims: bool,
}

struct Live {
    worker: Worker,
    last: Option<Arc<Snapshot>>,
    /// The worker's queue of inotify events, if it tells of every change.
    events: crate::history::Signals,
    /// The files that it hid, and the secrets that it was told not to.
    secrets: Vec<Secret>,
    own_secrets: Arc<OwnSecrets>,
}

impl Live {
    /// Whether nothing at all has happened since the last look. Asking the queue costs far less than asking the worker.
    fn is_current(&self, store: &Store, before: Option<&Snapshot>) -> bool {
        self.events.are_quiet()
            && self.last.as_ref().is_some_and(|last| before.is_none_or(|before| std::ptr::eq(before, &**last)))
            && Arc::ptr_eq(&self.own_secrets, &store.own_secrets())
    }

    /// Looks, and has the store note whose the new commits are while the commands' claims are still there.
    async fn look(&mut self, store: &Store, occasion: &Occasion<'_>) -> io::Result<Sweep> {
        self.own_secrets = store.own_secrets();
        let request = Request::Look {
            known: self.last.as_ref().map(|last| last.generation),
            reads_refs: occasion.has_new_claims,
            set_aside_since: occasion.before.map(|before| before.masks.clone().into()),
            own_secrets: self.own_secrets.keys().copied().collect(),
        };
        self.worker.link.send(&request, &[]).await?;
        let (Look { snapshot, set_aside, changed_dirs, secrets, tips }, files) =
            self.worker.link.receive_with().await?;
        self.last = snapshot.map(Arc::new).or(self.last.take());
        self.events.0 = files;
        self.secrets = secrets;
        if !tips.is_empty() {
            store.ask(|reply| Ask::NoteTips(tips, reply)).await?;
        }
        Ok(Sweep { set_aside, changed_dirs: changed_dirs.map(|dirs| dirs.into_iter().map(PathBuf::from).collect()) })
    }

    async fn step(&mut self, store: &Store, occasion: &Occasion<'_>) -> io::Result<(Arc<Snapshot>, Sweep)> {
        let is_current = !occasion.has_new_claims && self.is_current(store, occasion.before);
        let mut sweep = Sweep { set_aside: Vec::new(), changed_dirs: Some(Vec::new()) };
        if !is_current {
            sweep = self.look(store, occasion).await?;
        }
        if !is_current && !self.secrets.is_empty() {
            let (secrets, own) = (self.secrets.clone(), self.own_secrets.keys().copied().collect());
            let made = store.ask(|reply| Ask::MadeByCommands(secrets, own, reply)).await?;
            if !made.is_empty() {
                store.add_own_secrets(made).await?;
                let more = self.look(store, &Occasion::default()).await?.changed_dirs;
                sweep.changed_dirs = sweep.changed_dirs.zip(more).map(|(some, more)| [some, more].concat());
            }
        }
        if let Some(notice) = &occasion.notice {
            self.worker.link.send(notice, &[]).await?;
        }
        Ok((self.last.clone().ok_or_else(|| io::Error::other("the index sent no masks"))?, sweep))
    }

    async fn vet(&mut self, store: &Store, proposal: &Proposal, notes: &[Note]) -> io::Result<(Verdict, Vec<Note>)> {
        let mut tips = None;
        // A command can make another repository the nearest one in between, but need not be waited for.
        for _ in 0..3 {
            self.worker.link.send(&Request::Vet(proposal.clone(), notes.to_vec(), tips), &[]).await?;
            tips = match self.worker.link.receive().await? {
                Vetting::Done(verdict, notes) => return Ok((verdict, notes)),
                Vetting::NeedsTips(repository, known) => Some(Tips {
                    tips: store.ask(|reply| Ask::Tips((&repository).into(), known, reply)).await?,
                    repository,
                }),
            };
        }
        Ok(Default::default())
    }
}

impl Index {
    /// Starts the worker if none runs. It then scans by itself.
    pub async fn warm_up(&self) -> io::Result<()> {
        // If the lock is taken, someone is using the worker.
        if let Ok(mut slot) = self.live.try_lock()
            && slot.is_none()
        {
            *slot = Some(self.start().await?);
        }
        Ok(())
    }

    pub fn workspace(&self) -> &Path {
        &self.spec.workspace.path
    }

    pub fn guarding(&self) -> Guarding {
        self.spec.guarding
    }

    /// The masks as they are now. They are the same `Arc` for as long as nothing that they cover has changed.
    pub async fn masks(&self) -> io::Result<Arc<Snapshot>> {
        Ok(self.step(Occasion::default()).await?.0)
    }

    /// The same, with what has happened, for a command that has a supervisor.
    pub async fn look(&self, has_new_claims: bool) -> io::Result<(Arc<Snapshot>, Sweep)> {
        self.step(Occasion { has_new_claims, ..Occasion::default() }).await
    }

    /// The masks for a command with no supervisor that is about to start. They must later be given to [`Self::end`].
    pub async fn begin(&self) -> io::Result<Arc<Snapshot>> {
        Ok(self.step(Occasion { notice: Some(Request::Began), ..Occasion::default() }).await?.0)
    }

    /// Makes inert the protected files that are new since `before`, while such a command runs.
    pub async fn sweep(&self, before: &Snapshot) -> io::Result<Sweep> {
        Ok(self.step(Occasion { before: Some(before), ..Occasion::default() }).await?.1)
    }

    /// The same, once it has ended.
    pub async fn end(&self, before: &Snapshot) -> io::Result<Sweep> {
        let notice = Some(Request::Ended(before.generation));
        Ok(self.step(Occasion { before: Some(before), notice, ..Occasion::default() }).await?.1)
    }

    /// Decides what may go live in a protected file.
    pub async fn vet(&self, proposal: Proposal) -> io::Result<Verdict> {
        let notes = self.notes(&proposal.path).await?;
        let mut slot = self.live.lock().await;
        let mut live = self.take(&mut slot).await?;
        let (verdict, notes) = live.vet(&self.store, &proposal, &notes).await?;
        *slot = Some(live);
        self.add_notes(proposal.path, notes).await.map(|()| verdict)
    }

    /// Notes that the person had this in a protected file, so that it may come back.
    pub async fn retire(&self, proposal: Proposal) -> io::Result<()> {
        let (path, notes) = (proposal.path.clone(), self.notes(&proposal.path).await?);
        let mut slot = self.live.lock().await;
        let mut live = self.take(&mut slot).await?;
        live.worker.link.send(&Request::Retire(proposal, notes), &[]).await?;
        let notes = live.worker.link.receive().await?;
        *slot = Some(live);
        self.add_notes(path, notes).await
    }

    async fn notes(&self, path: &Path) -> io::Result<Vec<Note>> {
        let path = path.to_owned();
        self.store.ask(|reply| Ask::Notes(path.into(), reply)).await
    }

    async fn add_notes(&self, path: PathBuf, notes: Vec<Note>) -> io::Result<()> {
        if notes.is_empty() { Ok(()) } else { self.store.ask(|reply| Ask::AddNotes(path.into(), notes, reply)).await }
    }

    /// A worker that has looked. It is out of its slot while it works, so that a request which fails or is cancelled
    /// kills it rather than leave half a frame.
    async fn take(&self, slot: &mut Option<Live>) -> io::Result<Live> {
        if let Some(live) =
            slot.take().and_then(|mut live| (live.last.is_some() && live.worker.is_alive()).then_some(live))
        {
            return Ok(live);
        }
        let mut live = self.start().await?;
        live.step(&self.store, &Occasion::default()).await.map(|_| live)
    }

    /// A step is safe to repeat, so a worker that has died is replaced and asked again.
    async fn step(&self, occasion: Occasion<'_>) -> io::Result<(Arc<Snapshot>, Sweep)> {
        let mut slot = self.live.lock().await;
        if let Some(mut live) = slot.take()
            && let Ok(found) = live.step(&self.store, &occasion).await
        {
            *slot = Some(live);
            return Ok(found);
        }
        let mut live = self.start().await?;
        let found = live.step(&self.store, &occasion).await?;
        *slot = Some(live);
        Ok(found)
    }

    async fn start(&self) -> io::Result<Live> {
        let worker = Worker::start(&Assignment::Index(self.spec.clone()), &[]).await?;
        Ok(Live { worker, last: None, events: Default::default(), secrets: Vec::new(), own_secrets: Arc::default() })
    }
}
