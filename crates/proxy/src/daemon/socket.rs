//! TCP sockets as the daemon holds them: only to pass them on, and to end them.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};

/// Dropping it ends the connection, even if the worker keeps its copy of the descriptor.
pub(crate) struct Socket(TcpStream);

impl Socket {
    /// Takes `stream` out of the runtime, so that its traffic does not wake the daemon. It stays non-blocking.
    pub fn new(stream: tokio::net::TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.into_std().map(Self)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}
