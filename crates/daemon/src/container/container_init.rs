//! The daemon's end of a container init, and the life of the engine's process that carries it.

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use palier_channel::Reply;
use palier_types::escape;
use palier_workers::Assignment;
use palier_workers::container::tunnel::Shape;
use palier_workers::container::{ARGUMENT, Task};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::engine;
use crate::task::spawn;
use crate::worker::{Link, Worker, landlock_abi};

/// How long an engine has to remove a container by itself, once its input has ended.
const PATIENCE: Duration = Duration::from_secs(5);
/// The largest frame from a file tool or a monitor in a container, a few times the largest result.
const ANSWER_BYTES: usize = 4 << 20;

/// Dropping it has the container removed.
pub struct ContainerInit {
    tasks: tokio::sync::Mutex<Link>,
    life: Arc<Life>,
}

#[derive(Default)]
struct Life {
    /// Cancelled when either side has let go.
    ending: CancellationToken,
    /// Cancelled once the container is removed.
    ended: CancellationToken,
    /// How the tunnel broke, if it did.
    fault: OnceLock<String>,
    exit_reason: OnceLock<String>,
}

impl ContainerInit {
    /// Runs one beside the daemon.
    pub fn in_place(removals: &TaskTracker, stopping: &CancellationToken) -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("palier").arg(ARGUMENT).env_clear().current_dir("/");
        Self::start(removals, stopping, command, None)
    }

    /// Has `engine` run one, in the container that `arguments` describe and call `name`.
    pub fn in_container(
        removals: &TaskTracker,
        stopping: &CancellationToken,
        engine: &Path,
        arguments: &[OsString],
        name: String,
    ) -> io::Result<Self> {
        let mut command = engine::command(engine);
        command.args(arguments);
        Self::start(removals, stopping, command, Some((engine.to_owned(), name)))
    }

    fn start(
        removals: &TaskTracker,
        stopping: &CancellationToken,
        mut command: Command,
        container: Option<(PathBuf, String)>,
    ) -> io::Result<Self> {
        let ((wire, stdio), (tasks, taken)) = (UnixStream::pair()?, Link::pair()?);
        let (ours, stdio) = (wire.try_clone()?, OwnedFd::from(stdio));
        let process = command.stdin(stdio.try_clone()?).stdout(stdio).stderr(Stdio::piped()).spawn();
        let program = command.as_std().get_program();
        let process = process.map_err(|error| io::Error::other(format!("cannot run {program:?}: {error}")))?;
        let container_init = Self { tasks: tasks.into(), life: Arc::default() };
        let life = Arc::clone(&container_init.life);
        removals.spawn(Arc::clone(&life).supervise(process, wire, container, stopping.clone()));
        spawn(async move {
            let carry = async {
                let assignment = Assignment::Tunnel(landlock_abi().ok());
                let mut worker = Worker::start(&assignment, &[taken.as_fd(), ours.as_fd()]).await?;
                drop((taken, ours));
                worker.link.set_limit(ANSWER_BYTES);
                worker.link.receive::<Result<(), String>>().await?.map_err(io::Error::other)
            };
            if let Some(Err(error)) = life.ended.run_until_cancelled(carry).await {
                let _ = life.fault.set(format!("{:.1000}", error.to_string()));
            }
            life.ending.cancel();
        });
        Ok(container_init)
    }

    /// Has a process forked for a task that needs only its socket.
    pub async fn begin(&self, task: &Task) -> io::Result<Link> {
        self.fork(task, Shape::Plain, &[]).await
    }

    /// Has a process forked for a task, and waits for its answer.
    pub async fn ask<T: DeserializeOwned>(&self, task: impl FnOnce(Reply<T>) -> Task) -> io::Result<T> {
        self.begin(&Reply::request(task)).await?.receive::<Result<T, String>>().await?.map_err(io::Error::other)
    }

    /// Has a process forked for a task that also has `pipes`. Its answer comes on the link.
    pub async fn begin_with<T>(
        &self,
        task: impl FnOnce(Reply<T>) -> Task,
        shape: Shape,
        pipes: &[BorrowedFd<'_>],
    ) -> io::Result<Link> {
        self.fork(&Reply::request(task), shape, pipes).await
    }

    async fn fork(&self, task: &Task, shape: Shape, pipes: &[BorrowedFd<'_>]) -> io::Result<Link> {
        let (mut link, theirs) = Link::pair()?;
        self.tasks.lock().await.send(&shape, &[&[theirs.as_fd()], pipes].concat()).await?;
        drop(theirs);
        link.send(task, &[]).await?;
        // Only a change reporter sends whole files.
        if !matches!(task, Task::ChangeReporter(_)) {
            link.set_limit(ANSWER_BYTES);
        }
        Ok(link)
    }

    /// How it ended, if it has. To be asked when a task has failed, which shows a moment before the end does.
    pub async fn exit_reason(&self) -> Option<String> {
        timeout(Duration::from_millis(200), self.life.ending.cancelled()).await.ok()?;
        self.life.ended.cancelled().await;
        self.life.exit_reason.get().cloned()
    }

    /// Ends it, and waits until its container is removed.
    pub async fn end(&self) {
        self.life.ending.cancel();
        self.life.ended.cancelled().await;
    }
}

impl Drop for ContainerInit {
    fn drop(&mut self) {
        self.life.ending.cancel();
    }
}

impl Life {
    async fn supervise(
        self: Arc<Self>,
        mut process: Child,
        wire: UnixStream,
        container: Option<(PathBuf, String)>,
        stopping: CancellationToken,
    ) {
        let (mut said, stderr) = (Vec::new(), process.stderr.take());
        let status = {
            let mut listen = std::pin::pin!(tail(stderr, &mut said));
            let mut live = std::pin::pin!(async {
                tokio::select! {
                    _ = process.wait() => {}
                    () = self.ending.cancelled() => {}
                    () = stopping.cancelled() => {}
                }
                self.ending.cancel();
                // A container init ends with its input, and an engine then removes the container.
                let _ = wire.shutdown(Shutdown::Both);
                timeout(PATIENCE, process.wait()).await.ok().and_then(Result::ok)
            });
            tokio::select! {
                biased;
                () = &mut listen => live.await,
                status = &mut live => (status, timeout(Duration::from_millis(100), listen).await).0,
            }
        };
        if !status.is_some_and(|status| status.success()) {
            let _ = process.kill().await;
            if let Some((engine, name)) = &container {
                // It has gone already, unless the container init was kept from ending or the engine was killed.
                let _ = engine::remove(engine, std::slice::from_ref(name)).await;
            }
        }
        let said = String::from_utf8_lossy(&said);
        let said: Vec<_> = said.lines().map(|line| escape::line(line.trim())).filter(|line| !line.is_empty()).collect();
        let ending = status.map_or("it had to be killed".to_owned(), |status| format!("it ended with {status}"));
        let said = if said.is_empty() { String::new() } else { format!(", and said: {}", said.join(" ")) };
        let _ = self.exit_reason.set(self.fault.get().cloned().unwrap_or(ending) + &said);
        self.ended.cancel();
    }
}

/// Keeps the end of what an engine prints, where its error is.
async fn tail(stream: Option<ChildStderr>, kept: &mut Vec<u8>) {
    const BYTES: usize = 1000;
    let Some(mut stream) = stream else { return };
    let mut piece = [0; 4096];
    while let Ok(count @ 1..) = stream.read(&mut piece).await {
        kept.extend_from_slice(&piece[..count]);
        kept.drain(..kept.len().saturating_sub(BYTES));
    }
}
