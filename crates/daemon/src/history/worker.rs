//! The daemon's end of a workspace worker.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};

use palier_channel::Reply;
use palier_sandbox::Abi;
use palier_workers::Assignment;
use palier_workers::workspace::{Coverage, Duty, Open, Request, Spec, View};
use palier_workspace::{Guarding, Repository, WorkspaceSpec};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use tokio::process::Child;

use super::StoreAccess;
use crate::directories::Directories;
use crate::store::Store;
use crate::sync::lock;
use crate::worker::{Link, Worker};

/// The worker that undo and the sessions of one workspace share. It starts when it is first needed.
///
/// A confined process cannot gain a grant, so when a session brings one, a worker with all the grants takes over. The
/// old one goes on serving the sessions that it has, and ends with them.
pub struct WorkspaceWorker {
    pub store: Store,
    /// What the next process is to be confined to.
    spec: Mutex<Spec>,
    process: tokio::sync::Mutex<Option<Arc<Process>>>,
}

impl WorkspaceWorker {
    pub fn new(store: Store, abi: Abi, layers: &Path) -> Self {
        let spec = Spec { abi, workspace: WorkspaceSpec::default(), duty: Duty::Shared(layers.to_owned()) };
        Self { store, spec: spec.into(), process: Default::default() }
    }

    pub fn abi(&self) -> Abi {
        lock(&self.spec).abi
    }

    /// Says what undo must be able to change. Of the rest of `settings`, only what leads to the repository counts.
    pub fn confine_to(&self, settings: &WorkspaceSpec) {
        let WorkspaceSpec { path, write, never_expose, trusted_git_dirs, .. } = settings.clone();
        let workspace = &mut lock(&self.spec).workspace;
        let read = std::mem::take(&mut workspace.read);
        *workspace =
            WorkspaceSpec { path, writable: true, read, write, never_expose, trusted_git_dirs, ..Default::default() };
    }

    /// Adds the `read` grants of a profile.
    pub fn allow_reading(&self, view: &View) {
        let WorkspaceSpec { path, read, .. } = &mut lock(&self.spec).workspace;
        read.extend(view.workspace.read.iter().filter(|grant| !grant.starts_with(&path)).cloned());
        read.sort();
        read.dedup();
    }

    /// The repository as the worker has found it.
    pub async fn repository(&self) -> io::Result<Option<Repository>> {
        Ok(self.process().await?.repository.clone())
    }

    /// A connection for a session's index. One that reaches further than the shared worker gets a worker of its own, so
    /// that the grant for one command ends with that command's index.
    pub async fn connect_index(&self, view: &View) -> io::Result<Connection> {
        let open = |reply| Open::Index(view.clone(), reply);
        if let Ok(shared) = self.process().await
            && let Ok(Some(connection)) = shared.connect(open, None).await
        {
            return Ok(connection);
        }
        let duty = Duty::Index(view.repository.clone());
        let own = Process::start(Spec { abi: self.abi(), workspace: view.workspace.clone(), duty }).await?;
        own.connect(open, None).await?.ok_or_else(keeps_moving)
    }

    /// A connection for undo.
    pub async fn connect_recorder(&self, workspace: &WorkspaceSpec) -> io::Result<Connection> {
        let connect = || async {
            let process = self.process().await?;
            let repository = process.repository.clone();
            let view = View { workspace: workspace.clone(), repository, guarding: Guarding::Supervisor };
            process.connect(|reply| Open::Recorder(view, reply), Some(self.store.owner.lock.as_fd())).await
        };
        if let Ok(Some(connection)) = connect().await {
            return Ok(connection);
        }
        // It has just died, or a grant has been made anew since it was confined.
        *self.process.lock().await = None;
        connect().await?.ok_or_else(keeps_moving)
    }

    /// Whether a connection's process is confined otherwise than a new one would be.
    pub fn is_behind(&self, connection: &Connection) -> bool {
        connection.process.spec != *lock(&self.spec)
    }

    async fn process(&self) -> io::Result<Arc<Process>> {
        let mut slot = self.process.lock().await;
        let spec = lock(&self.spec).clone();
        slot.take_if(|process| process.spec != spec || !process.is_alive() || process.recorded.check_now().is_err());
        if let Some(process) = &*slot {
            return Ok(Arc::clone(process));
        }
        if let Duty::Shared(layers) = &spec.duty {
            std::fs::create_dir_all(layers)?;
        }
        Ok(Arc::clone(slot.insert(Process::start(spec).await?)))
    }
}

/// It is killed when it is dropped.
struct Process {
    spec: Spec,
    /// The directories that its checkpoints cover.
    recorded: Directories,
    repository: Option<Repository>,
    link: tokio::sync::Mutex<Link>,
    child: Mutex<Child>,
}

impl Process {
    async fn start(spec: Spec) -> io::Result<Arc<Self>> {
        let ungranted = WorkspaceSpec { path: spec.workspace.path.clone(), ..WorkspaceSpec::default() };
        let before = Directories::open(&ungranted, None)?;
        let Worker { mut link, process } = Worker::spawn(&Assignment::Workspace(spec.clone()), &[]).await?;
        let repository = link.receive::<Result<Option<Repository>, String>>().await?.map_err(io::Error::other)?;
        let recorded = Directories::open(&ungranted, repository.as_ref().map(|found| &*found.common_dir))?;
        before.check_now()?;
        Ok(Arc::new(Self { spec, recorded, repository, link: link.into(), child: process.into() }))
    }

    /// Gives nothing if the process is not confined widely enough for the view.
    async fn connect(
        self: Arc<Self>,
        open: impl FnOnce(Reply<Coverage>) -> Open,
        held: Option<BorrowedFd<'_>>,
    ) -> io::Result<Option<Connection>> {
        let (mut link, theirs) = Link::pair()?;
        self.link.lock().await.send(&(), &Vec::from_iter([theirs.as_fd()].into_iter().chain(held))).await?;
        drop(theirs);
        let coverage = link.ask(open).await?;
        let connection = Connection { process: self, link, signals: Vec::new(), is_broken: false };
        Ok((coverage == Coverage::Complete).then_some(connection))
    }

    fn is_alive(&self) -> bool {
        matches!(lock(&self.child).try_wait(), Ok(None))
    }
}

/// Kills a process unless it is disarmed first.
struct Kill<'a>(Option<&'a Process>);

impl Drop for Kill<'_> {
    fn drop(&mut self) {
        if let Some(process) = self.0 {
            _ = lock(&process.child).start_kill();
        }
    }
}

/// A link to one thread of a workspace worker, which takes one request at a time.
pub struct Connection {
    process: Arc<Process>,
    link: Link,
    /// The worker's inotify queue, and an eventfd that is readable while it has taken events from there that concern
    /// this connection. They come with an answer if every change raises an event.
    signals: Vec<OwnedFd>,
    /// Whether a request was cancelled or cut off, so that half a frame may be left on the link.
    is_broken: bool,
}

impl Connection {
    /// Sends a request, serves the worker's questions as far as `access` allows, and gives its answer.
    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        access: &mut StoreAccess,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> io::Result<T> {
        Ok(self.exchange(access, Reply::request(request)).await?.0)
    }

    /// The same, for a request that brings the masks or the checkpoint up to date.
    pub async fn update<T: DeserializeOwned>(
        &mut self,
        access: &mut StoreAccess,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> io::Result<T> {
        self.signals.clear();
        let (answer, signals) = self.exchange(access, Reply::request(request)).await?;
        // If the workspace has moved meanwhile, the worker has taken its files for deleted.
        self.recorded().check().await.inspect_err(|_| self.is_broken = true)?;
        self.signals = signals;
        Ok(answer)
    }

    /// Sends a request that has no answer.
    pub async fn tell(&mut self, request: &Request) -> io::Result<()> {
        self.is_broken = true;
        self.link.send(request, &[]).await.inspect(|()| self.is_broken = false)
    }

    /// Whether nothing at all has happened since the last update. This costs far less than a request.
    pub fn is_current(&self) -> bool {
        let [queue, pending] = &self.signals[..] else { return false };
        // In this order: the worker makes the second readable before it empties the first.
        !self.is_broken
            && rustix::io::ioctl_fionread(queue) == Ok(0)
            && poll(&mut [PollFd::new(pending, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }

    /// Whether it can take a request, as far as is known.
    pub fn is_usable(&self) -> bool {
        !self.is_broken && self.process.is_alive()
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// The workspace and git's directory, as they were when the worker was confined to them.
    pub fn recorded(&self) -> &Directories {
        &self.process.recorded
    }

    async fn exchange<T: DeserializeOwned>(
        &mut self,
        access: &mut StoreAccess,
        request: Request,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        // If this is cancelled, closing the link would not stop a thread that is writing files.
        let mut kill = Kill(request.restores_files().then_some(&*self.process));
        self.is_broken = true;
        let exchanged = async {
            self.link.send(&request, &[]).await?;
            drop(request);
            access.attend::<Result<T, String>>(&mut self.link).await
        };
        let exchanged = exchanged.await;
        // A worker that breaks the protocol, or asks for more than its task needs, is not used again.
        kill.0 = exchanged.is_err().then_some(&*self.process);
        let (answer, files) = exchanged?;
        self.is_broken = false;
        Ok((answer.map_err(io::Error::other)?, files))
    }
}

fn keeps_moving() -> io::Error {
    io::Error::other("the workspace or a granted directory keeps being replaced")
}
