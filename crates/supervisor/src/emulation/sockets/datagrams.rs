//! Sending UDP for a command, whose own sockets cannot.
//!
//! Each UDP socket has a number at which the calls that send are intercepted. The supervisor checks the address, and sends
//! from a second socket on the same port. A call that is not intercepted, as on a duplicate, fails with `EPIPE`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::libc::UIO_MAXIOV;
use palier_sandbox::listeners::Transport;
use palier_sandbox::notify::Reply;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use super::{Sockets, os, read_address, tie_to_loopback};
use crate::caller::Caller;
use crate::calls::{Buffer, Message, MessageHeader, SocketAddress};

const MAX_DATAGRAM_BYTES: u64 = 65_535;
/// An address from which nothing is sent. A socket that is connected to it takes no datagram from the command's own.
const NOWHERE: (Ipv4Addr, u16) = (Ipv4Addr::new(127, 0, 31, 28), 9);

impl Sockets {
    pub(super) fn send(&mut self, caller: &Caller, inode: u64, message: Message) -> nix::Result<Reply> {
        let Some(copy) = self.copies.get(&inode).filter(|copy| copy.is_udp) else { return Ok(Reply::Continue) };
        let (to, bytes) = read_message(caller, message)?;
        caller.check()?;
        let peer = os(net::getpeername(&copy.socket)).ok().flatten().and_then(|peer| SocketAddr::try_from(peer).ok());
        let wanted = match to {
            Some(SocketAddress::Internet(to)) => to,
            Some(SocketAddress::Unspecified) | None => peer.ok_or(Errno::EDESTADDRREQ)?,
            Some(_) => return Err(Errno::EAFNOSUPPORT),
        };
        self.prepare_sender(inode)?;
        let sender = self.copies.get(&inode).and_then(|copy| copy.sender.as_ref()).ok_or(Errno::EPIPE)?;
        match self.network.route(Transport::Udp, wanted) {
            Ok(to) => drop(os(net::sendto(sender, &bytes, SendFlags::DONTWAIT, &to))?),
            // As for any port on which nobody listens, only a socket that is connected is told.
            Err(Errno::ECONNREFUSED) if peer.is_none() => {}
            Err(errno) => return Err(errno),
        }
        match message {
            // Only the first is sent, as the call may choose to.
            Message::Headers(at) => {
                caller.write(at.wrapping_add(MessageHeader::BYTES as u64), &(bytes.len() as u32).to_ne_bytes())?;
                Ok(Reply::Value(1))
            }
            _ => Ok(Reply::Value(bytes.len() as i64)),
        }
    }

    /// Gives a command's socket a port if it has none, as sending would have, and makes the socket that sends from there.
    fn prepare_sender(&mut self, inode: u64) -> nix::Result<()> {
        let copy = self.copies.get_mut(&inode).ok_or(Errno::EPIPE)?;
        let address_of = |socket: &OwnedFd| os(net::getsockname(socket).and_then(SocketAddr::try_from));
        if address_of(&copy.socket)?.port() == 0 {
            os(net::bind(&copy.socket, &address_of(&copy.socket)?))?;
        }
        let local = address_of(&copy.socket)?;
        if copy.sender.as_ref().is_some_and(|sender| address_of(sender).is_ok_and(|it| it.port() == local.port())) {
            return Ok(());
        }
        let (family, nowhere) = match local.ip() {
            IpAddr::V4(_) => (AddressFamily::INET, SocketAddr::from(NOWHERE)),
            ip if ip.to_canonical().is_ipv4() => (AddressFamily::INET6, (NOWHERE.0.to_ipv6_mapped(), NOWHERE.1).into()),
            _ => (AddressFamily::INET6, (Ipv6Addr::LOCALHOST, NOWHERE.1).into()),
        };
        let sender = os(net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None))?;
        tie_to_loopback(&sender)?;
        // Two sockets share a port only while both allow it.
        let was_shared = os(sockopt::socket_reuseaddr(&copy.socket))?;
        let share = |socket: &OwnedFd, is_shared| os(sockopt::set_socket_reuseaddr(socket, is_shared));
        let bound = share(&copy.socket, true).and(share(&sender, true)).and_then(|()| os(net::bind(&sender, &local)));
        share(&copy.socket, was_shared).and(bound).and_then(|()| os(net::connect(&sender, &nowhere)))?;
        for socket in [&copy.socket, &sender] {
            self.network.add_port(os(sockopt::socket_cookie(socket))?)?;
        }
        (copy.sender, copy.is_bound) = (Some(sender), true);
        Ok(())
    }
}

/// Copies a datagram out of the caller's memory, with its address if it has one. Control messages are left out.
fn read_message(caller: &Caller, message: Message) -> nix::Result<(Option<SocketAddress>, Vec<u8>)> {
    let listed = |list: Buffer| match list.length {
        count if count > UIO_MAXIOV as u64 => Err(Errno::EMSGSIZE),
        count => caller.read(list.at, count as usize * Buffer::BYTES).map(|bytes| Buffer::parse_list(&bytes)),
    };
    let (to, parts) = match message {
        Message::Bytes { bytes, to } => (to, vec![bytes]),
        Message::Parts(list) => (Buffer::default(), listed(list)?),
        Message::Header(at) | Message::Headers(at) => {
            let MessageHeader { to, parts } = MessageHeader::parse(&caller.read(at, MessageHeader::BYTES)?)?;
            (to, listed(parts)?)
        }
    };
    if parts.iter().map(|part| part.length).fold(0, u64::saturating_add) > MAX_DATAGRAM_BYTES {
        return Err(Errno::EMSGSIZE);
    }
    let parts = parts.iter().map(|part| caller.read(part.at, part.length as usize)).collect::<nix::Result<Vec<_>>>()?;
    Ok(((to.at != 0 && to.length != 0).then(|| read_address(caller, to)).transpose()?, parts.concat()))
}
