//! Requests and replies between Palier's processes.
//!
//! A frame is a 32-bit length, then a postcard message, and can carry descriptors. Each process lists the requests that
//! it takes in one enum, where a [`Reply`] field gives the type of each answer.

use std::fmt::{self, Display};
use std::io::{self, IoSlice, IoSliceMut};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The largest frame that is taken by default. It has room for the diff between two files of the largest size that can be written.
const MAX_FRAME_BYTES: usize = 160 << 20;

/// The most descriptors in one frame.
const MAX_FILES: usize = 8;

const HEADER_BYTES: usize = size_of::<u32>();

/// The field of a request that says what its answer is: a `Result<T, String>`. It takes no room in a frame.
///
/// The side that asks is handed one to put in the request, and the side that answers must hand it back. So the compiler
/// checks that both mean the same type.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Reply<T>(PhantomData<fn(T)>);

impl<T> Reply<T> {
    /// Makes a request with one.
    pub fn request<R>(make: impl FnOnce(Self) -> R) -> R {
        make(Self(PhantomData))
    }

    /// The frame that answers the request.
    pub fn frame(self, answer: Result<T, impl Display>) -> Result<T, String> {
        answer.map_err(|error| error.to_string())
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reply")
    }
}

/// A frame on its way out. It works on blocking and non-blocking sockets alike.
pub struct Outgoing<'a> {
    bytes: Vec<u8>,
    sent: usize,
    files: &'a [BorrowedFd<'a>],
}

impl<'a> Outgoing<'a> {
    /// Encodes `message`. One that is given by value is not in memory twice while it is sent.
    pub fn new(message: impl Serialize, files: &'a [BorrowedFd<'a>]) -> io::Result<Self> {
        let mut bytes = postcard::to_extend(&message, vec![0; HEADER_BYTES]).map_err(io::Error::other)?;
        let length = checked_length(bytes.len() - HEADER_BYTES, u32::MAX as usize)?;
        bytes[..HEADER_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        Ok(Self { bytes, sent: 0, files })
    }

    /// Has it sent again from its start.
    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    /// Sends what is left. After `WouldBlock`, call it again.
    pub fn send(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
            let mut ancillary = SendAncillaryBuffer::new(&mut space);
            if self.sent == 0 && !self.files.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(self.files))
            {
                return Err(io::Error::other("too many descriptors for one frame"));
            }
            let rest = [IoSlice::new(&self.bytes[self.sent..])];
            self.sent += retry_on_intr(|| sendmsg(socket, &rest, &mut ancillary, SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }
}

/// A frame on its way in. It never reads past its frame, so two processes can take turns on one socket.
pub struct Incoming {
    /// The largest that is taken.
    pub limit: usize,
    /// The most descriptors that are kept. The rest are closed as they arrive.
    pub max_files: usize,
    bytes: Vec<u8>,
    filled: usize,
    files: Vec<OwnedFd>,
}

impl Default for Incoming {
    fn default() -> Self {
        Self { limit: MAX_FRAME_BYTES, max_files: MAX_FILES, bytes: Vec::new(), filled: 0, files: Vec::new() }
    }
}

impl Incoming {
    /// Reads until the frame is whole, or gives `None` if the peer has gone. After `WouldBlock`, call it again.
    pub fn receive<T: DeserializeOwned>(&mut self, socket: BorrowedFd<'_>) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        if !self.fill(socket, HEADER_BYTES)? {
            return Ok(None);
        }
        let header = self.bytes.first_chunk().copied().unwrap_or_default();
        if !self.fill(socket, HEADER_BYTES + checked_length(u32::from_le_bytes(header) as usize, self.limit)?)? {
            return Ok(None);
        }
        let Self { bytes, files, .. } =
            std::mem::replace(self, Self { limit: self.limit, max_files: self.max_files, ..Self::default() });
        let message = postcard::from_bytes(&bytes[HEADER_BYTES..]).map_err(io::Error::other)?;
        Ok(Some((message, files)))
    }

    fn fill(&mut self, socket: BorrowedFd<'_>, wanted: usize) -> io::Result<bool> {
        while self.filled < wanted {
            // The buffer grows with what arrives, so that a false length costs nothing.
            self.bytes.resize(wanted.min(self.filled * 2 + (64 << 10)), 0);
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
            let mut ancillary = RecvAncillaryBuffer::new(&mut space);
            let mut rest = [IoSliceMut::new(&mut self.bytes[self.filled..])];
            match retry_on_intr(|| recvmsg(socket, &mut rest, &mut ancillary, RecvFlags::CMSG_CLOEXEC)) {
                Ok(received) if received.bytes > 0 => self.filled += received.bytes,
                Ok(_) | Err(rustix::io::Errno::CONNRESET) => return Ok(false),
                Err(errno) => return Err(errno.into()),
            }
            for message in ancillary.drain() {
                if let RecvAncillaryMessage::ScmRights(files) = message {
                    self.files.extend(files);
                }
            }
            self.files.truncate(self.max_files);
        }
        Ok(true)
    }
}

fn checked_length(length: usize, limit: usize) -> io::Result<usize> {
    if length > limit {
        return Err(io::Error::other(format!("a frame of {length} bytes is over the limit of {limit}")));
    }
    Ok(length)
}

/// A worker's blocking end of a socket.
#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    /// Two ends of a new socket.
    pub fn pair() -> io::Result<(Self, Self)> {
        std::os::unix::net::UnixStream::pair().map(|(one, other)| (Self(one.into()), Self(other.into())))
    }

    /// Sends a message.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    /// Sends a message with descriptors.
    pub fn send_with(&self, message: impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        Outgoing::new(message, files)?.send(self.as_fd())
    }

    /// Sends a request, and waits for its answer.
    pub fn ask<R: Serialize, T: DeserializeOwned>(&self, request: impl FnOnce(Reply<T>) -> R) -> io::Result<T> {
        Ok(self.ask_with(request, &[])?.0)
    }

    /// The same, with descriptors both ways.
    pub fn ask_with<R: Serialize, T: DeserializeOwned>(
        &self,
        request: impl FnOnce(Reply<T>) -> R,
        files: &[BorrowedFd<'_>],
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        self.send_with(Reply::request(request), files)?;
        let (answer, files) = self.receive_with::<Result<T, String>>()?.ok_or(io::ErrorKind::BrokenPipe)?;
        Ok((answer.map_err(io::Error::other)?, files))
    }

    /// Answers a request.
    pub fn reply<T: Serialize>(&self, to: Reply<T>, answer: Result<T, impl Display>) -> io::Result<()> {
        self.reply_with(to, answer, &[])
    }

    /// Answers a request, with descriptors.
    pub fn reply_with<T: Serialize>(
        &self,
        to: Reply<T>,
        answer: Result<T, impl Display>,
        files: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        self.send_with(to.frame(answer), files)
    }

    /// Whether a message comes, or the peer goes, within `time`.
    pub fn is_readable_within(&self, time: std::time::Duration) -> bool {
        ppoll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], Some(time.into()), None) != Ok(0)
    }

    /// The next message, or `None` once the daemon has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        Ok(self.receive_with()?.map(|(message, _)| message))
    }

    /// The same with no limit, for a message from the daemon.
    pub fn receive_any_size<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let frame = Incoming { limit: usize::MAX, ..Incoming::default() }.receive(self.as_fd())?;
        Ok(frame.map(|(message, _)| message))
    }

    /// The next message and its descriptors.
    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        // A process that waits in `recvmsg` is also woken, for nothing, each time that its peer reads.
        let mut readable = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        while ppoll(&mut readable, None, None) == Err(Errno::EINTR) {}
        Incoming::default().receive(self.as_fd())
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn pair() -> (UnixStream, Channel) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        (ours, Channel::from(OwnedFd::from(theirs)))
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        let (mut peer, channel) = pair();
        peer.write_all(&u32::MAX.to_le_bytes()).unwrap();
        assert!(channel.receive::<String>().unwrap_err().to_string().contains("over the limit"));
    }

    #[test]
    fn a_lower_limit_holds_for_every_frame() {
        let (mut peer, channel) = pair();
        let mut incoming = Incoming { limit: 101, ..Incoming::default() };
        for (length, fits) in [(100, true), (101, false)] {
            peer.write_all(&Outgoing::new("x".repeat(length), &[]).unwrap().bytes).unwrap();
            assert_eq!(incoming.receive::<String>(channel.as_fd()).is_ok(), fits);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_frame_survives_any_split(text in ".{0,300}", step in 1usize..40) {
            let (mut peer, channel) = pair();
            rustix::io::ioctl_fionbio(&channel, true).unwrap();
            let mut incoming = Incoming::default();
            let mut received = None;
            for piece in Outgoing::new(&text, &[]).unwrap().bytes.chunks(step) {
                prop_assert!(received.is_none());
                peer.write_all(piece).unwrap();
                received = incoming.receive::<String>(channel.as_fd()).ok().flatten();
            }
            prop_assert_eq!(received.unwrap().0, text);
        }
    }
}
