//! The daemon's end of a worker.

use std::future::poll_fn;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use palier_api::Socket;
use palier_channel::{Incoming, Outgoing, Reply};
use palier_sandbox::Abi;
use palier_workers::Assignment;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::process::{Child, Command};
use tokio::task::coop::cooperative;

/// The ABI to use. `PALIER_LANDLOCK_ABI` can lower it, to show how an older kernel is treated, gaps included.
pub fn landlock_abi() -> palier_sandbox::Result<Abi> {
    let cap = std::env::var("PALIER_LANDLOCK_ABI").ok().and_then(|cap| cap.parse().ok());
    Ok(Abi::detect()?.capped(cap.unwrap_or(u32::MAX)))
}

/// A socket that carries frames.
pub struct Link {
    socket: Socket,
    incoming: Incoming,
}

impl Link {
    /// A link, and the socket for its other end.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self { socket: Socket::new(ours)?, incoming: Incoming::default() }, theirs.into()))
    }

    /// Takes no frame of more than `bytes`. A list can be twenty times as large in memory as in a frame.
    pub fn set_limit(&mut self, bytes: usize) {
        self.incoming.limit = bytes;
    }

    /// Sends a frame. Cancelling this leaves the link unusable.
    pub async fn send(&mut self, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_frame(&mut Outgoing::new(message, files)?).await
    }

    /// The same for one that is encoded, whether or not it has been sent elsewhere.
    pub async fn send_frame(&mut self, frame: &mut Outgoing<'_>) -> io::Result<()> {
        frame.rewind();
        poll_fn(|context| self.socket.poll_send(context, |socket| frame.send(socket))).await
    }

    /// Sends a request, and waits for its answer. Cancelling this leaves the link unusable.
    pub async fn ask<R: Serialize, T: DeserializeOwned>(
        &mut self,
        request: impl FnOnce(Reply<T>) -> R,
    ) -> io::Result<T> {
        Ok(self.ask_with(request, &[]).await?.0)
    }

    /// The same, with descriptors both ways.
    pub async fn ask_with<R: Serialize, T: DeserializeOwned>(
        &mut self,
        request: impl FnOnce(Reply<T>) -> R,
        files: &[BorrowedFd<'_>],
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        self.send(&Reply::request(request), files).await?;
        let (answer, files) = self.receive_with::<Result<T, String>>().await?;
        Ok((answer.map_err(io::Error::other)?, files))
    }

    /// Answers a request of the worker's.
    pub async fn reply<T: Serialize>(&mut self, to: Reply<T>, answer: io::Result<T>) -> io::Result<()> {
        self.send(&to.frame(answer), &[]).await
    }

    /// Receives a frame and its descriptors. Cancelling this loses nothing.
    pub async fn receive_with<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        let receive = poll_fn(|context| self.socket.poll_receive(context, |socket| self.incoming.receive(socket)));
        // A worker that never stops sending must leave room for other tasks.
        cooperative(receive).await?.ok_or_else(|| io::Error::new(io::ErrorKind::UnexpectedEof, "the worker died"))
    }

    /// Receives a frame.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(self.receive_with().await?.0)
    }
}

/// A worker process.
pub struct Worker {
    pub link: Link,
    pub process: Child,
}

impl Worker {
    /// Starts a worker and gives it its assignment, with descriptors to hold for as long as it lives.
    pub async fn spawn(assignment: &Assignment, held: &[BorrowedFd<'_>]) -> io::Result<Self> {
        // A launcher has directories to remove, and does so when its link closes.
        let mut worker = Self::execute(!matches!(assignment, Assignment::Shell(_)))?;
        worker.link.send(assignment, held).await?;
        Ok(worker)
    }

    /// Starts a worker that waits for its assignment. Loading the binary takes milliseconds, which other work can use.
    pub fn unassigned() -> io::Result<Self> {
        Self::execute(true)
    }

    fn execute(kill_on_drop: bool) -> io::Result<Self> {
        let (link, theirs) = Link::pair()?;
        // This names the running binary even after an upgrade has replaced its file, so the frames always agree.
        let process = Command::new("/proc/self/exe")
            .arg0("palier")
            .arg(palier_workers::ARGUMENT)
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(kill_on_drop)
            .spawn()?;
        Ok(Self { link, process })
    }

    /// Starts a worker and waits until it is confined.
    pub async fn start(assignment: &Assignment, held: &[BorrowedFd<'_>]) -> io::Result<Self> {
        Self::unassigned()?.assign(assignment, held).await
    }

    /// Gives a worker that has none its assignment, and waits until it is confined.
    pub async fn assign(mut self, assignment: &Assignment, held: &[BorrowedFd<'_>]) -> io::Result<Self> {
        self.link.send(assignment, held).await?;
        self.link.receive::<Result<(), String>>().await?.map_err(io::Error::other)?;
        Ok(self)
    }

    /// Whether the process has not ended.
    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// Closes the link and waits for the process to end.
    pub async fn finish(self) {
        let Self { link, mut process } = self;
        drop(link);
        let _ = process.wait().await;
    }
}
