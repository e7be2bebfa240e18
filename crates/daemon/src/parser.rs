//! The daemon's end of the parser, the confined worker that reads an agent's command lines and patches.
//!
//! Each session has its own, so a line that takes one over can neither read nor misreport another session's commands.

use std::io;
use std::time::{Duration, Instant};

use palier_channel::Reply;
use palier_policy::script::Script;
use palier_sandbox::Abi;
use palier_tools::PatchActions;
use palier_workers::Assignment;
use palier_workers::parser::Request;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::outcome::Outcome;
use crate::worker::Worker;

/// How long a worker has to start, and to answer. It gives up on a line by itself after half a second.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long an unused worker is kept.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// The largest reply. The parser reads 128 KiB of a line, and needs less than four times that to describe it.
const REPLY_BYTES: usize = 1 << 20;

/// One session's parser. Its worker is started when it is needed.
pub struct Parser {
    abi: Option<Abi>,
    /// The worker, and since when it has been idle. Calls take turns.
    idle: Mutex<Option<(Worker, Instant)>>,
}

impl Parser {
    pub fn new(abi: Option<Abi>) -> Self {
        Self { abi, idle: Mutex::new(None) }
    }

    /// Describes `line`, unless the worker fails.
    pub async fn parse(&self, line: &str) -> Option<Script> {
        let answer = self.ask(|reply| Request::Parse(line.to_owned(), reply)).await;
        answer.inspect_err(|error| tracing::warn!("a command could not be parsed: {:.200?}", error.to_string())).ok()
    }

    /// Says what a patch would do to which paths.
    pub async fn patch(&self, patch: String) -> Outcome<PatchActions> {
        Ok(self.ask(|reply| Request::Patch(patch, reply)).await??)
    }

    /// Fails if the worker dies, hangs or talks nonsense. The next call gets a new worker.
    async fn ask<T: DeserializeOwned>(&self, request: impl FnOnce(Reply<T>) -> Request) -> io::Result<T> {
        let mut idle = self.idle.lock().await;
        // The worker is out of its place while it works, so an error or a cancelled call drops it, which kills it.
        let kept = idle.take().and_then(|(mut worker, _)| worker.is_alive().then_some(worker));
        let asked = async {
            let mut worker = match kept {
                Some(worker) => worker,
                None => self.start().await?,
            };
            let answer = worker.link.ask(request).await?;
            *idle = Some((worker, Instant::now()));
            Ok(answer)
        };
        timeout(PATIENCE, asked).await.unwrap_or_else(|late| Err(late.into()))
    }

    async fn start(&self) -> io::Result<Worker> {
        let mut worker = Worker::start(&Assignment::Parser(self.abi), &[]).await?;
        worker.link.set_limit(REPLY_BYTES);
        Ok(worker)
    }

    /// Ends the worker if it has been idle for long.
    pub fn expire(&self) {
        if let Ok(mut idle) = self.idle.try_lock() {
            idle.take_if(|(_, since)| since.elapsed() >= IDLE_TIME);
        }
    }

    /// Ends the worker.
    pub async fn shut_down(&self) {
        self.idle.lock().await.take();
    }
}
