//! Starts the proxy's worker when a connection needs it, replaces it if it dies, and ends it when it is idle.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::protocol::Job;
use crate::wire::Wire;

/// How long a worker has to start, and to make room for a job.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long after its last job began a worker with no connection is kept.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(30);

/// A running worker. Dropping it must end the worker.
pub type Process = Box<dyn Send>;

/// Starts a worker that calls [`confined::serve`](crate::confined::serve) on the socket.
pub type Spawner = Box<dyn Fn(OwnedFd) -> Pin<Box<dyn Future<Output = io::Result<Process>> + Send>> + Send + Sync>;

pub(super) struct Worker {
    spawn: Spawner,
    running: Mutex<Option<Running>>,
}

struct Running {
    jobs: Wire,
    /// Each job that is under way holds a clone.
    in_use: Arc<()>,
    last_job: Instant,
    _process: Process,
}

/// A job that the worker has been given.
pub(super) struct Assigned {
    /// The worker's requests for this job. It closes when the job is done or the worker dies.
    pub requests: Wire,
    _in_use: Arc<()>,
}

impl Worker {
    pub fn new(spawn: Spawner) -> Self {
        Self { spawn, running: Mutex::new(None) }
    }

    /// Gives the worker a job and its TCP sockets.
    pub async fn assign(&self, job: Job, sockets: &[BorrowedFd<'_>]) -> io::Result<Assigned> {
        let (requests, theirs) = Wire::pair()?;
        let files = [&[theirs.as_fd()], sockets].concat();
        let mut running = self.running.lock().await;
        if let Some(worker) = running.as_mut() {
            match worker.send(job, &files).await {
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::TimedOut) => *running = None,
                sent => return sent.map(|_in_use| Assigned { requests, _in_use }),
            }
        }
        let (jobs, socket) = Wire::pair()?;
        let _process = timeout(PATIENCE, (self.spawn)(socket)).await??;
        let worker = running.insert(Running { jobs, in_use: Arc::default(), last_job: Instant::now(), _process });
        Ok(Assigned { requests, _in_use: worker.send(job, &files).await? })
    }

    /// Ends the worker if it has no job, and has been given none for [`IDLE_TIME`].
    pub async fn expire(&self) {
        let mut running = self.running.lock().await;
        running.take_if(|worker| Arc::strong_count(&worker.in_use) == 1 && worker.last_job.elapsed() >= IDLE_TIME);
    }

    pub async fn stop(&self) {
        self.running.lock().await.take();
    }
}

impl Running {
    /// A job's frame is a few bytes, which are sent whole or not at all, so cancelling this does no harm.
    async fn send(&mut self, job: Job, files: &[BorrowedFd<'_>]) -> io::Result<Arc<()>> {
        timeout(PATIENCE, self.jobs.send(&job, files)).await??;
        self.last_job = Instant::now();
        Ok(Arc::clone(&self.in_use))
    }
}
