//! A Unix socket whose process sleeps until there is something to read.
//!
//! Tokio also watches each socket for room to write, and Linux reports such room every time that the peer reads. So each
//! message would wake its sender once more, for nothing, and the reader would pay for that.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::net::{SendFlags, Shutdown, sendmsg, shutdown};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::unix::pipe::{Receiver, Sender};

/// A connected socket. Tokio takes it for the ends of two pipes, each of which is watched in one direction.
pub struct Socket {
    reader: Receiver,
    /// Present only while the socket is full.
    writer: Option<Sender>,
}

impl Socket {
    /// Makes `stream` non-blocking, and has the runtime watch it.
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { reader: Receiver::from_owned_fd_unchecked(stream.into())?, writer: None })
    }

    /// Calls `receive` whenever there is something to read, until it no longer gives `WouldBlock`.
    pub fn poll_receive<T>(
        &self,
        context: &mut Context<'_>,
        mut receive: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            ready!(self.reader.poll_read_ready(context))?;
            match self.reader.try_io(|| receive(self.reader.as_fd())) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                received => return Poll::Ready(received),
            }
        }
    }

    /// The same for `send`, and room to write.
    pub fn poll_send<T>(
        &mut self,
        context: &mut Context<'_>,
        mut send: impl FnMut(BorrowedFd<'_>) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            let sent = match &self.writer {
                None => send(self.reader.as_fd()),
                Some(writer) => {
                    ready!(writer.poll_write_ready(context)).and_then(|()| writer.try_io(|| send(writer.as_fd())))
                }
            };
            if !sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                self.writer = None;
                return Poll::Ready(sent);
            } else if self.writer.is_none() {
                self.writer = Some(Sender::from_owned_fd_unchecked(self.reader.as_fd().try_clone_to_owned()?)?);
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, |socket| Ok(sendmsg(socket, parts, &mut Default::default(), SendFlags::NOSIGNAL)?))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(shutdown(&self.reader, Shutdown::Write)?))
    }
}

impl tonic::transport::server::Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn more_than_fits_arrives_whole_and_then_ends() {
        let (one, other) = UnixStream::pair().unwrap();
        let (mut one, mut other) = (Socket::new(one).unwrap(), Socket::new(other).unwrap());
        let (sent, mut received) = (Vec::from_iter((0..1_000_000_u32).flat_map(u32::to_le_bytes)), Vec::new());
        let send = async { one.write_all(&sent).await.and(one.shutdown().await) };
        tokio::try_join!(send, other.read_to_end(&mut received)).unwrap();
        assert!(received == sent && one.writer.is_none());
    }

    #[tokio::test]
    async fn a_sender_that_waits_for_room_learns_that_its_peer_has_gone() {
        let (one, other) = UnixStream::pair().unwrap();
        let (mut one, large) = (Socket::new(one).unwrap(), vec![0; 4 << 20]);
        let (sent, ()) = tokio::join!(one.write_all(&large), async { drop(other) });
        assert_eq!(sent.unwrap_err().kind(), ErrorKind::BrokenPipe);
    }
}
