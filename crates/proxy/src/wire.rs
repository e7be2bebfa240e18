//! A socket between the daemon and the proxy's worker, for asynchronous code.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use palier_channel::{Incoming, Outgoing, Reply};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::protocol::MAX_TEXT_BYTES;

pub(crate) struct Wire {
    socket: UnixStream,
    incoming: Incoming,
}

impl Wire {
    /// The daemon's end of a new socket, and the descriptor of the other end.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        theirs.set_nonblocking(true)?;
        let mut wire = Self::new(ours.into())?;
        // The largest request has a host and a token, and none has a descriptor.
        (wire.incoming.limit, wire.incoming.max_files) = (3 * MAX_TEXT_BYTES, 0);
        Ok((wire, theirs.into()))
    }

    /// Takes over an end that [`pair`](Self::pair) made.
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self { socket: UnixStream::from_std(socket.into())?, incoming: Incoming::default() })
    }

    pub async fn send(&self, message: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = Outgoing::new(message, files)?;
        self.socket.async_io(Interest::WRITABLE, || frame.send(self.socket.as_fd())).await
    }

    /// The next message and its descriptors. It is an error if the other end has closed. Cancelling this loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        let frame = self.socket.async_io(Interest::READABLE, || self.incoming.receive(self.socket.as_fd())).await?;
        frame.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    /// Sends a request, and waits for its answer.
    pub async fn ask<R: Serialize, T: DeserializeOwned>(
        &mut self,
        request: impl FnOnce(Reply<T>) -> R,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        self.send(&Reply::request(request), &[]).await?;
        let (answer, files) = self.receive::<Result<T, String>>().await?;
        Ok((answer.map_err(io::Error::other)?, files))
    }

    /// Answers a request.
    pub async fn reply<T: Serialize>(&self, to: Reply<T>, answer: T, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send(&to.frame(Ok::<_, String>(answer)), files).await
    }
}
