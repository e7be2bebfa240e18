//! A session's file workers. More start when calls overlap, so a long search holds up no read.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use palier_channel::Reply;
use palier_launcher::Stamps;
use palier_store::undo::Owner;
use palier_tools::{Anchors, FileCall};
use palier_workers::Assignment;
use palier_workers::files::{Request, Spec};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::request::FileJob;
use crate::history::StoreAccess;
use crate::limits;
use crate::shell::{ScratchHandles, ScratchSlot, Shell};
use crate::sync::lock;
use crate::worker::Worker;

/// How long an idle worker is kept. Each takes over a megabyte, and saves a few milliseconds.
const IDLE_TIME: Duration = Duration::from_secs(30);

pub struct FileWorkers {
    /// What `~` and `$TMPDIR` stand for.
    pub anchors: Anchors,
    assignment: Assignment,
    owner: Owner,
    scratch: Option<ScratchSlot>,
    /// How `/etc` was before the idle workers were confined.
    etc: Mutex<Stamps>,
    idle: Mutex<Vec<FileWorker>>,
    slots: Slots,
}

/// How many more calls can run at once. Downloads have their own count, so that a slow client holds up no other call.
pub struct Slots([Semaphore; 2]);

impl Default for Slots {
    fn default() -> Self {
        Self([(); 2].map(|()| Semaphore::new(limits::FILE_WORKERS)))
    }
}

impl Slots {
    pub fn of(&self, call: &FileCall) -> &Semaphore {
        &self.0[usize::from(matches!(call, FileCall::Download(_)))]
    }
}

struct FileWorker {
    worker: Worker,
    /// The handles that it was given.
    scratch: Option<Arc<ScratchHandles>>,
    idle_since: Instant,
}

impl FileWorkers {
    /// Makes `first` the first worker, which shows that the kernel takes the session's rules. Without it, the first
    /// call starts one.
    pub async fn start(first: Option<Worker>, spec: Spec, owner: Owner, shell: Option<&Shell>) -> io::Result<Self> {
        // With no shell, `~` is still the way that a model spells a workspace or a grant in the user's home.
        let anchors =
            shell.map_or_else(|| Anchors { home: spec.workspace.home.clone(), tmp: None }, |shell| shell.anchors());
        let workers = Self {
            anchors,
            assignment: Assignment::Files(spec, shell.map(|shell| shell.files().clone().into())),
            owner,
            scratch: shell.map(|shell| shell.scratch.clone()),
            etc: shell.map(|shell| shell.etc().clone()).unwrap_or_default().into(),
            idle: Mutex::default(),
            slots: Slots::default(),
        };
        if let Some(first) = first {
            let first = workers.assign(first).await?;
            lock(&workers.idle).push(first);
        }
        Ok(workers)
    }

    async fn assign(&self, worker: Worker) -> io::Result<FileWorker> {
        let scratch = self.scratch.as_ref().map(ScratchSlot::get);
        let handles = scratch.iter().flat_map(|handles| [handles.tmp(), handles.home()]);
        let files: Vec<_> = [self.owner.lock.as_fd()].into_iter().chain(handles).collect();
        Ok(FileWorker { worker: worker.assign(&self.assignment, &files).await?, scratch, idle_since: Instant::now() })
    }

    /// Has a worker answer `request`. If that fails or is cancelled, the worker is killed, and a new one takes over.
    pub async fn ask<'a, T: DeserializeOwned>(
        &self,
        request: impl FnOnce(Reply<T>) -> Request<&'a FileCall>,
        job: FileJob<'_>,
        store_access: &mut StoreAccess,
    ) -> io::Result<T> {
        let (request, stream) = (&Reply::request(request), job.lend_stream()?);
        let _slot = self.slots.of(job.call).acquire().await.map_err(io::Error::other)?;
        let current = self.scratch.as_ref().map(ScratchSlot::get);
        let is_current =
            |idle: &FileWorker| idle.scratch.as_ref().map(Arc::as_ptr) == current.as_ref().map(Arc::as_ptr);
        let mut chosen = loop {
            let idle = lock(&self.idle).pop();
            let Some(mut idle) = idle else {
                let mut fresh = Box::pin(self.assign(Worker::unassigned()?)).await?;
                fresh.worker.link.send(request, stream.as_slice()).await?;
                break fresh;
            };
            // One that died while it was idle never saw the request, so another can safely be tried.
            if is_current(&idle) && idle.worker.link.send(request, stream.as_slice()).await.is_ok() {
                break idle;
            }
        };
        let (answer, _) = store_access.attend::<Result<T, String>>(&mut chosen.worker.link).await?;
        lock(&self.idle).push(FileWorker { idle_since: Instant::now(), ..chosen });
        answer.map_err(io::Error::other)
    }

    /// Lets go of the idle workers if files in `/etc` have been replaced, since their rules are for the old ones.
    pub fn follow_etc(&self) {
        let mut etc = lock(&self.etc);
        let now = etc.renewed();
        if std::mem::replace(&mut *etc, now) != *etc {
            self.clear();
        }
    }

    /// Lets go of the workers that have waited for long.
    pub fn rest(&self) {
        lock(&self.idle).retain(|worker| worker.idle_since.elapsed() < IDLE_TIME);
    }

    pub fn clear(&self) {
        lock(&self.idle).clear();
    }
}
