//! The index workers: one for each workspace, shared by its sessions.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use palier_policy::Access;
use palier_tools::SetAside;
use palier_worker::Assignment;
use palier_worker::index::{Look, Request, Snapshot, Spec};

use crate::lingering::Lingering;
use crate::lock;
use crate::worker::Worker;

/// Every index.
#[derive(Clone, Default)]
pub struct Indexes(Arc<Mutex<Lingering<Index>>>);

impl Indexes {
    /// The index for `spec`. Its worker starts when it is first used.
    pub fn get(&self, spec: Spec) -> io::Result<Arc<Index>> {
        let metadata = spec.workspace.path.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let mut indexes = lock(&self.0);
        if let Some(index) = indexes.iter().find(|index| index.spec == spec && index.identity == identity) {
            return Ok(Arc::clone(index));
        }
        Ok(indexes.add(Index { spec, identity, live: tokio::sync::Mutex::default() }))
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
    live: tokio::sync::Mutex<Option<Live>>,
}

/// What a look has found since the one before.
pub struct Sweep {
    /// The protected files that were made inert.
    pub set_aside: Vec<SetAside>,
    /// The directories in which anything has changed. Nothing, if it may be any.
    pub stirred: Option<Vec<PathBuf>>,
}

struct Live {
    worker: Worker,
    last: Option<Arc<Snapshot>>,
    /// The worker's queue of inotify events, if it tells of every change.
    events: Option<OwnedFd>,
}

impl Live {
    /// The last masks, if nothing at all has happened since. Asking the queue costs far less than asking the worker.
    fn unchanged(&self) -> Option<&Arc<Snapshot>> {
        self.last
            .as_ref()
            .filter(|_| self.events.as_ref().is_some_and(|events| rustix::io::ioctl_fionread(events) == Ok(0)))
    }

    async fn look(&mut self, before: Option<&Snapshot>) -> io::Result<Sweep> {
        if self.unchanged().is_some_and(|last| before.is_none_or(|before| std::ptr::eq(before, &**last))) {
            return Ok(Sweep { set_aside: Vec::new(), stirred: Some(Vec::new()) });
        }
        let known = self.last.as_ref().map(|last| last.generation);
        self.worker
            .link
            .send(&Request::Look { known, set_aside_since: before.map(|before| before.masks.clone()) }, &[])
            .await?;
        let (Look { snapshot, set_aside, stirred }, mut files) = self.worker.link.receive_with().await?;
        self.last = snapshot.map(Arc::new).or(self.last.take());
        self.events = files.pop();
        Ok(Sweep { set_aside, stirred: stirred.map(|dirs| dirs.into_iter().map(PathBuf::from).collect()) })
    }

    async fn step(
        &mut self,
        before: Option<&Snapshot>,
        notice: Option<&Request>,
    ) -> io::Result<(Arc<Snapshot>, Sweep)> {
        let sweep = self.look(before).await?;
        if let Some(notice) = notice {
            self.worker.link.send(notice, &[]).await?;
        }
        Ok((self.last.clone().ok_or_else(|| io::Error::other("the index sent no masks"))?, sweep))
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

    /// The masks as they are now, for a command that can plant nothing.
    pub async fn masks(&self) -> io::Result<Arc<Snapshot>> {
        Ok(self.step(None, None).await?.0)
    }

    /// The masks for a command that is about to start, and must later be given to [`Self::end`]. They are the same
    /// `Arc` for as long as nothing that they cover has changed.
    pub async fn begin(&self) -> io::Result<Arc<Snapshot>> {
        Ok(self.step(None, Some(&Request::Began)).await?.0)
    }

    /// Makes inert the protected files that are new since `before`, while a command runs.
    pub async fn sweep(&self, before: &Snapshot) -> io::Result<Sweep> {
        Ok(self.step(Some(before), None).await?.1)
    }

    /// The same, once it has ended.
    pub async fn end(&self, before: &Snapshot) -> io::Result<Sweep> {
        Ok(self.step(Some(before), Some(&Request::Ended(before.generation))).await?.1)
    }

    /// A step is safe to repeat, so a worker that has died is replaced and asked again. The worker is out of its slot
    /// meanwhile, so that a cancelled step kills it rather than leave half a frame.
    async fn step(&self, before: Option<&Snapshot>, notice: Option<&Request>) -> io::Result<(Arc<Snapshot>, Sweep)> {
        let mut slot = self.live.lock().await;
        if let Some(mut live) = slot.take()
            && let Ok(found) = live.step(before, notice).await
        {
            *slot = Some(live);
            return Ok(found);
        }
        let mut live = self.start().await?;
        let found = live.step(before, notice).await?;
        *slot = Some(live);
        Ok(found)
    }

    async fn start(&self) -> io::Result<Live> {
        Ok(Live { worker: Worker::start(&Assignment::Index(self.spec.clone()), &[]).await?, last: None, events: None })
    }
}
