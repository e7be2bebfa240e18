//! A session's file workers. One stays warm; more start when calls overlap, so a long search holds up no read.

use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;

use palier_store::undo::Owner;
use palier_tools::FileCall;
use palier_worker::Assignment;
use palier_worker::files::{Request, Spec};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::history::Clerk;
use crate::worker::Worker;
use crate::{limits, lock};

pub struct FileWorkers {
    assignment: Assignment,
    owner: Owner,
    idle: Mutex<Vec<Worker>>,
    turns: Semaphore,
}

impl FileWorkers {
    /// Starts the first worker, which shows that the kernel takes the session's rules.
    pub async fn start(spec: Spec, owner: Owner) -> io::Result<Self> {
        let assignment = Assignment::Files(spec);
        let first = Worker::start(&assignment, &[owner.lock.as_fd()]).await?;
        Ok(Self { assignment, owner, idle: Mutex::new(vec![first]), turns: Semaphore::new(limits::FILE_WORKERS) })
    }

    /// Has a worker answer `request`. If that fails or is cancelled, the worker is killed, and a new one takes over.
    pub async fn ask<T: DeserializeOwned>(&self, request: &Request<&FileCall>, clerk: &mut Clerk) -> io::Result<T> {
        let _turn = self.turns.acquire().await.map_err(io::Error::other)?;
        let mut worker = loop {
            let idle = lock(&self.idle).pop();
            let Some(mut worker) = idle else {
                let mut fresh = Worker::start(&self.assignment, &[self.owner.lock.as_fd()]).await?;
                fresh.link.send(request, &[]).await?;
                break fresh;
            };
            // One that died while it was idle never saw the request, so another can safely be tried.
            if worker.link.send(request, &[]).await.is_ok() {
                break worker;
            }
        };
        let (answer, _) = clerk.attend(&mut worker.link).await?;
        lock(&self.idle).push(worker);
        Ok(answer)
    }

    pub fn clear(&self) {
        lock(&self.idle).clear();
    }
}
