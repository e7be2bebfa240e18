//! Connecting a command's socket, without ever waiting for long.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use palier_sandbox::listeners::Transport;
use palier_sandbox::notify::Reply;
use palier_sandbox::signals::interrupting;
use rustix::net::{self, sockopt};

use super::network::on_loopback;
use super::{SocketCopy, Sockets, os};
use crate::caller::Caller;
use crate::calls::SocketAddress;

/// How long a `connect` may hold up the supervisor.
const PATIENCE: Duration = Duration::from_micros(100);
/// How often one that is under way is checked again.
const MOMENT: Duration = Duration::from_millis(2);

impl Sockets {
    /// Gives `EINPROGRESS` if the caller must wait. A path must have been checked and pinned.
    pub(super) fn connect(&mut self, inode: u64, address: SocketAddress) -> nix::Result<Reply> {
        let SocketCopy { socket, is_stream, is_udp, connecting, .. } = self.copies.get(&inode).ok_or(Errno::EISCONN)?;
        let waits = fcntl(socket, FcntlArg::F_GETFL)? & libc::O_NONBLOCK == 0;
        let is_tcp = *is_stream && matches!(address, SocketAddress::Internet(_));
        let (outcome, peer) = match address {
            // Disconnecting would untie it from the loopback. Programs go on to connect it elsewhere, which works.
            SocketAddress::Unspecified if *is_udp => (Ok(()), None),
            SocketAddress::Unspecified => (os(net::connect_unspec(socket)), None),
            _ if connecting.is_some() && is_under_way(socket) => {
                return Err(if waits { Errno::EINPROGRESS } else { Errno::EALREADY });
            }
            _ if connecting.is_some() => (outcome_of(socket), None),
            address => {
                let address = match address {
                    SocketAddress::Internet(wanted) if self.is_closed && is_tcp => {
                        self.network.route(Transport::Tcp, wanted)?.into()
                    }
                    SocketAddress::Internet(it) if self.is_closed && on_loopback(it.ip()).is_none() => {
                        return Err(Errno::ENETUNREACH);
                    }
                    address => self.real(address)?,
                };
                // The command can make its socket block at any moment, so `waits` cannot be relied on here.
                (interrupting(PATIENCE, || os(net::connect(socket, &address))), SocketAddr::try_from(address).ok())
            }
        };
        let is_connected = *is_stream && net::getpeername(socket).is_ok();
        let is_pending = matches!(outcome, Err(Errno::EINTR | Errno::EINPROGRESS));
        if is_connected || is_pending && is_tcp && !waits && !self.is_closed {
            self.copies.remove(&inode);
        } else {
            let connecting = peer.filter(|_| is_pending && is_tcp).map(|peer| (peer, waits));
            self.copies.entry(inode).and_modify(|copy| copy.connecting = connecting);
            self.next_check = self.next_check.or(connecting.map(|_| Instant::now() + MOMENT));
        }
        match outcome {
            Err(Errno::EINPROGRESS) if !waits => Ok(Reply::Error(Errno::EINPROGRESS)),
            _ if is_pending && !is_connected => Err(Errno::EINPROGRESS),
            _ if is_pending => Ok(Reply::Value(0)),
            outcome => outcome.map(|()| Reply::Value(0)),
        }
    }

    /// Whether this is an IPv6 socket for UDP that is connected, and has neither been bound nor sent anything.
    pub(super) fn is_unused_udp6(&self, inode: u64) -> bool {
        let unused = self.copies.get(&inode).filter(|copy| copy.is_udp && !copy.is_bound);
        // Connecting gave it a port. `getpeername` would fail if it is connected to port 0.
        let own = unused.and_then(|copy| SocketAddr::try_from(net::getsockname(&copy.socket).ok()?).ok());
        own.is_some_and(|own| own.is_ipv6() && own.port() != 0)
    }

    /// Disconnects such a socket, at the caller's descriptor `number`, by putting a new one there. The old one would keep
    /// its IPv6 source, and glibc's `getaddrinfo` aborts if it finds that after connecting to an IPv4 address.
    pub(super) fn renew(&mut self, caller: &Caller, number: i32, inode: u64) -> nix::Result<Reply> {
        let flags =
            i32::from_str_radix(&caller.field(&format!("fdinfo/{number}"), "flags:")?, 8).or(Err(Errno::EIO))?;
        let kind = libc::SOCK_DGRAM | flags & (libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC);
        // The new one takes its place among the copies too, which may be at their limit.
        self.copies.remove(&inode);
        if let Reply::File { file, closes_on_exec, .. } = self.make(caller, libc::AF_INET6, kind, 0)? {
            caller.replace_file(number, file.as_fd(), closes_on_exec)?;
        }
        Ok(Reply::Value(0))
    }

    /// A listener that is full leaves a connection to try again for minutes, by when the port could be the host's. So
    /// the connection is given up as soon as the listener has gone.
    pub(super) fn check_connecting(&mut self) {
        self.copies.retain(|_, SocketCopy { socket, connecting, .. }| match *connecting {
            Some((peer, _)) if is_under_way(socket) => {
                if self.is_closed && !self.network.is_own_port(Transport::Tcp, peer) && is_under_way(socket) {
                    let _ = net::connect_unspec(&*socket);
                }
                self.next_check = Some(Instant::now() + MOMENT);
                true
            }
            Some((_, is_awaited)) => is_awaited || net::getpeername(socket).is_err(),
            None => true,
        });
    }
}

/// Whether a TCP socket that has begun to connect has neither succeeded nor failed yet.
pub fn is_under_way(socket: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(0)
        && net::getpeername(socket).is_err()
}

/// How such a socket's attempt has ended.
fn outcome_of(socket: &OwnedFd) -> nix::Result<()> {
    if net::getpeername(socket).is_ok() {
        return Ok(());
    }
    let error = os(sockopt::socket_error(socket))?;
    os(net::connect_unspec(socket)).and(os(error)).and(Err(Errno::ECONNREFUSED))
}
