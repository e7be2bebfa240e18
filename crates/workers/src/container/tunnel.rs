//! Many streams over one that carries no descriptors, such as an engine's standard input and output.
//!
//! Both ends run the same loop. Each holds its ends of some pipes and sockets, and copies what one gives to its
//! counterpart at the other end. A lane has a window, so a reader that stalls holds up no other lane, and a peer
//! cannot make this end buffer without bound.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use palier_types::Blob;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio, read, write};
use rustix::net::{Shutdown, shutdown};
use serde::{Deserialize, Serialize};

use palier_channel::Channel;

/// Bytes of one lane that may be on their way.
const WINDOW: usize = 512 << 10;
/// Bytes in one frame.
const PIECE: usize = 64 << 10;
/// With this much unsent, no lane is read. With many times as much, the peer is not listening, and is not heard.
const BACKLOG: usize = 256 << 10;

/// The lanes of a task. The first in each direction is its socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shape {
    /// No others.
    Plain,
    /// Standard input inward, and standard output and error outward.
    Piped,
    /// A terminal's input and output.
    Terminal,
}

/// A task's number, and the place of a lane among those of one direction.
type Lane = (u64, u8);

#[derive(Serialize, Deserialize)]
enum Frame {
    Open(u64, Shape),
    Data(Lane, Blob),
    /// The lane's source has ended.
    End(Lane),
    /// The lane's sink has taken so many bytes.
    Taken(Lane, usize),
    /// The lane's sink will take no more.
    Refused(Lane),
}

struct Source {
    file: OwnedFd,
    credit: usize,
}

struct Sink {
    file: OwnedFd,
    queue: VecDeque<u8>,
    has_ended: bool,
}

/// What makes [`Tunnel::poll`] return.
pub(super) enum Event {
    /// The peer has begun a task.
    Opened(u64, Shape),
    /// The descriptor that the caller named can be read.
    Called,
    /// The peer has gone.
    Closed,
}

pub(super) struct Tunnel {
    input: OwnedFd,
    output: OwnedFd,
    received: Vec<u8>,
    unsent: VecDeque<u8>,
    sources: BTreeMap<Lane, Source>,
    sinks: BTreeMap<Lane, Sink>,
}

/// The daemon's end, until either side lets go. Each frame on `tasks` is a [`Shape`]. With it come a socket and, for a
/// command, the reading end of its input and the writing ends of its outputs.
pub fn serve(tasks: &Channel, wire: OwnedFd) -> io::Result<()> {
    let mut tunnel = Tunnel::new(wire.try_clone()?, wire)?;
    for task in 0.. {
        match tunnel.poll(Some(tasks.as_fd()))? {
            Event::Called => {}
            Event::Closed => break,
            Event::Opened(..) => return Err(broken("only the daemon begins tasks")),
        }
        let Some((shape, files)) = tasks.receive_with()? else { break };
        let mut files = files.into_iter();
        let Some(socket) = files.next() else { continue };
        let sources = [socket.try_clone()?].into_iter().chain(files.next()).collect();
        tunnel.send(&Frame::Open(task, shape))?;
        tunnel.attach(task, sources, [socket].into_iter().chain(files).collect())?;
    }
    Ok(())
}

impl Tunnel {
    pub fn new(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        ioctl_fionbio(&input, true).and(ioctl_fionbio(&output, true))?;
        let (received, unsent, sources, sinks) = Default::default();
        Ok(Self { input, output, received, unsent, sources, sinks })
    }

    /// Gives a task its lanes. The peer's sinks answer to these sources, in order, and its sources to these sinks.
    pub fn attach(&mut self, task: u64, sources: Vec<OwnedFd>, sinks: Vec<OwnedFd>) -> io::Result<()> {
        sources.iter().chain(&sinks).try_for_each(|file| ioctl_fionbio(file, true))?;
        self.sources.extend((0..).zip(sources).map(|(at, file)| ((task, at), Source { file, credit: WINDOW })));
        let sink = |file| Sink { file, queue: VecDeque::new(), has_ended: false };
        self.sinks.extend((0..).zip(sinks).map(|(at, file)| ((task, at), sink(file))));
        Ok(())
    }

    /// Ends a task that has no lanes here.
    pub fn refuse(&mut self, task: u64) -> io::Result<()> {
        (0..3).try_for_each(|at| self.send(&Frame::End((task, at))).and(self.send(&Frame::Refused((task, at)))))
    }

    /// Copies until there is something for the caller to do.
    pub fn poll(&mut self, caller: Option<BorrowedFd<'_>>) -> io::Result<Event> {
        let mut buffer = vec![0; PIECE];
        loop {
            while let Some(frame) = self.next_frame()? {
                if let Some(event) = self.take(frame)? {
                    return Ok(event);
                }
            }
            self.fill_sinks()?;
            if !flush(&self.output, &mut self.unsent) {
                return Ok(Event::Closed);
            }
            let (is_heard, is_called, readable) = self.wait(caller)?;
            for lane in readable {
                self.drain_source(lane, &mut buffer)?;
            }
            match is_heard.then(|| read(&self.input, &mut buffer[..])) {
                Some(Ok(count @ 1..)) => self.received.extend_from_slice(&buffer[..count]),
                None | Some(Err(Errno::AGAIN | Errno::INTR)) => {}
                Some(_) => return Ok(Event::Closed),
            }
            if is_called {
                return Ok(Event::Called);
            }
        }
    }

    /// Says whether the peer and the caller's descriptor can be read, and which sources.
    fn wait(&self, caller: Option<BorrowedFd<'_>>) -> io::Result<(bool, bool, Vec<Lane>)> {
        let has_room = self.unsent.len() < BACKLOG;
        let sources: Vec<_> = self.sources.iter().filter(|(_, source)| has_room && source.credit > 0).collect();
        let heard = if self.unsent.len() < 256 * BACKLOG { PollFlags::IN } else { PollFlags::empty() };
        let mut polled = vec![PollFd::new(&self.input, heard)];
        polled.extend(sources.iter().map(|(_, source)| PollFd::new(&source.file, PollFlags::IN)));
        polled.extend(caller.as_ref().map(|caller| PollFd::new(caller, PollFlags::IN)));
        let sinks = self.sinks.values().filter(|sink| !sink.queue.is_empty()).map(|sink| &sink.file);
        let blocked = sinks.chain(Some(&self.output).filter(|_| !self.unsent.is_empty()));
        polled.extend(blocked.map(|file| PollFd::new(file, PollFlags::OUT)));
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let is_ready = |at: usize| !polled[at].revents().is_empty();
        let readable = (1..).zip(&sources).filter(|(at, _)| is_ready(*at)).map(|(_, (lane, _))| **lane);
        Ok((is_ready(0), caller.is_some() && is_ready(1 + sources.len()), readable.collect()))
    }

    fn drain_source(&mut self, lane: Lane, buffer: &mut [u8]) -> io::Result<()> {
        let Some(source) = self.sources.get_mut(&lane) else { return Ok(()) };
        match read(&source.file, &mut buffer[..source.credit.min(PIECE)]) {
            Ok(count @ 1..) => {
                source.credit -= count;
                self.send(&Frame::Data(lane, buffer[..count].to_vec().into()))
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            // A terminal ends with EIO.
            Ok(0) | Err(_) => {
                self.sources.remove(&lane);
                self.send(&Frame::End(lane))
            }
        }
    }

    fn fill_sinks(&mut self) -> io::Result<()> {
        let mut replies = Vec::new();
        self.sinks.retain(|&lane, Sink { file, queue, has_ended }| {
            let before = queue.len();
            if !flush(file, queue) {
                replies.push(Frame::Refused(lane));
                return false;
            }
            replies.extend((queue.len() < before).then(|| Frame::Taken(lane, before - queue.len())));
            let is_spent = *has_ended && queue.is_empty();
            if is_spent {
                // A socket is also a source, which keeps it open.
                let _ = shutdown(&*file, Shutdown::Write);
            }
            !is_spent
        });
        replies.iter().try_for_each(|reply| self.send(reply))
    }

    fn take(&mut self, frame: Frame) -> io::Result<Option<Event>> {
        match frame {
            Frame::Open(task, shape) => return Ok(Some(Event::Opened(task, shape))),
            Frame::Data(lane, bytes) => match self.sinks.get_mut(&lane) {
                Some(sink) if sink.queue.len() + bytes.len() > WINDOW => return Err(broken("a window was overrun")),
                Some(sink) => sink.queue.extend(&bytes[..]),
                None => {}
            },
            Frame::End(lane) => self.sinks.get_mut(&lane).into_iter().for_each(|sink| sink.has_ended = true),
            Frame::Taken(lane, count) => {
                if let Some(source) = self.sources.get_mut(&lane) {
                    source.credit = source.credit.saturating_add(count).min(WINDOW);
                }
            }
            Frame::Refused(lane) => {
                if let Some(source) = self.sources.remove(&lane) {
                    let _ = shutdown(source.file, Shutdown::Read);
                }
            }
        }
        Ok(None)
    }

    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let Some((header, rest)) = self.received.split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*header) as usize;
        if length > 2 * PIECE {
            return Err(broken("a frame is too long"));
        }
        let Some(bytes) = rest.get(..length) else { return Ok(None) };
        let frame = postcard::from_bytes(bytes).map_err(|_| broken("a frame makes no sense"))?;
        self.received.drain(..size_of::<u32>() + length);
        Ok(Some(frame))
    }

    fn send(&mut self, frame: &Frame) -> io::Result<()> {
        let bytes = postcard::to_stdvec(frame).map_err(io::Error::other)?;
        self.unsent.extend((bytes.len() as u32).to_le_bytes());
        self.unsent.extend(&bytes);
        Ok(())
    }
}

/// Writes as much of `queue` as `file` takes now, and says whether it may take more.
fn flush(file: &OwnedFd, queue: &mut VecDeque<u8>) -> bool {
    while !queue.is_empty() {
        match write(file, queue.as_slices().0) {
            Ok(count) => drop(queue.drain(..count)),
            Err(Errno::AGAIN | Errno::INTR) => break,
            Err(_) => return false,
        }
    }
    true
}

fn broken(how: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("its worker broke the protocol: {how}"))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::thread::{JoinHandle, spawn};

    use super::*;

    /// The daemon's end: where it takes tasks, its wire, and how it ends.
    fn near() -> (Channel, UnixStream, JoinHandle<io::Result<()>>) {
        let [(tasks, taken), (wire, ours)] = [(); 2].map(|()| UnixStream::pair().unwrap());
        (OwnedFd::from(tasks).into(), wire, spawn(move || serve(&OwnedFd::from(taken).into(), ours.into())))
    }

    fn open(tasks: &Channel) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        tasks.send_with(Shape::Plain, &[theirs.as_fd()]).unwrap();
        ours
    }

    #[test]
    fn a_stalled_lane_holds_up_no_other_and_loses_nothing() {
        let (tasks, wire, near) = near();
        let echo = spawn(move || {
            let mut tunnel = Tunnel::new(wire.try_clone().unwrap().into(), wire.into()).unwrap();
            while let Event::Opened(task, _) = tunnel.poll(None).unwrap() {
                let (reader, writer) = io::pipe().unwrap();
                tunnel.attach(task, vec![reader.into()], vec![writer.into()]).unwrap();
            }
        });
        let text: Vec<u8> = (0..8 * WINDOW).map(|at| (at % 251) as u8).collect();
        let lanes = [(); 2].map(|()| {
            let (lane, text) = (open(&tasks), text.clone());
            let mut writer = lane.try_clone().unwrap();
            spawn(move || writer.write_all(&text).and_then(|()| writer.shutdown(std::net::Shutdown::Write)));
            lane
        });
        for mut lane in lanes.into_iter().rev() {
            let mut echoed = Vec::new();
            lane.read_to_end(&mut echoed).unwrap();
            assert!(echoed == text);
        }
        drop(tasks);
        near.join().unwrap().unwrap();
        echo.join().unwrap();
    }

    #[test]
    fn a_peer_that_breaks_the_protocol_is_cut_off() {
        let framed = |frame: &Frame| {
            let bytes = postcard::to_stdvec(frame).unwrap();
            [&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat()
        };
        let flood = framed(&Frame::Data((0, 0), vec![0; PIECE].into())).repeat(200);
        for (sent, why) in [
            (b"Welcome to this image!".to_vec(), "too long"),
            (vec![1, 0, 0, 0, 99], "no sense"),
            (framed(&Frame::Open(7, Shape::Plain)), "only the daemon"),
            (flood, "overrun"),
        ] {
            let (tasks, mut wire, near) = near();
            let _unread = open(&tasks);
            wire.read_exact(&mut [0]).unwrap();
            let _ = wire.write_all(&sent);
            assert!(near.join().unwrap().unwrap_err().to_string().contains(why), "{why}");
        }
    }
}
