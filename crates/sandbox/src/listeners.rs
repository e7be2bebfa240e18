//! Asking the kernel whose sockets are on a port, by sock_diag(7).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
/// The sizes of `struct nlmsghdr` and `struct inet_diag_req_v2`.
const HEADER: usize = 16;
const REQUEST: usize = 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Udp,
}

/// A socket that has a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundSocket {
    /// An IPv4 address that is mapped into IPv6 is given as IPv4.
    pub address: IpAddr,
    /// Its `SO_COOKIE`, which no other socket has until the machine restarts.
    pub cookie: u64,
    /// Nobody, once it has been closed.
    pub user: Option<u32>,
}

/// A way to ask. A process that is confined can keep one, but cannot open one.
#[derive(Debug)]
pub struct SocketTable(OwnedFd);

impl SocketTable {
    pub fn open() -> rustix::io::Result<Self> {
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).map(Self)
    }

    /// Every socket in this network namespace that takes connections or datagrams on `port`, whoever owns it.
    pub fn listeners(&self, transport: Transport, port: u16) -> rustix::io::Result<Vec<BoundSocket>> {
        let (protocol, states) = match transport {
            Transport::Tcp => (libc::IPPROTO_TCP, 1 << TCP_LISTEN),
            Transport::Udp => (libc::IPPROTO_UDP, u32::MAX),
        };
        let list = |family| self.ask(libc::NLM_F_DUMP, [family, protocol], states, &port.to_be_bytes());
        Ok([list(libc::AF_INET)?, list(libc::AF_INET6)?].concat())
    }

    /// Who has the other end of a TCP connection on the loopback, unless they have closed it.
    pub fn user_of_peer(&self, local: SocketAddr, peer: SocketAddr) -> Option<u32> {
        const LOOPBACK: u32 = 1;
        const ANY_COOKIE: [u8; 8] = [0xff; 8];
        let ports = [peer, local].map(|end| end.port().to_be_bytes()).concat();
        let padded = |end: SocketAddr| match end.ip() {
            IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let (addresses, family) =
            ([peer, local].map(padded).concat(), if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 });
        let id = [&ports, &addresses, &LOOPBACK.to_ne_bytes()[..], &ANY_COOKIE].concat();
        self.ask(libc::NLM_F_ACK, [family, libc::IPPROTO_TCP], u32::MAX, &id).ok()?.first()?.user
    }

    /// `id` is the start of a `struct inet_diag_sockid`.
    fn ask(&self, flags: i32, protocol: [i32; 2], states: u32, id: &[u8]) -> rustix::io::Result<Vec<BoundSocket>> {
        let mut request = [0; HEADER + REQUEST];
        for (offset, field) in [
            (0, &((HEADER + REQUEST) as u32).to_ne_bytes()[..]),
            (4, &SOCK_DIAG_BY_FAMILY.to_ne_bytes()),
            (6, &((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes()),
            (HEADER, &protocol.map(|number| number as u8)),
            (HEADER + 4, &states.to_ne_bytes()),
            (HEADER + 8, id),
        ] {
            request[offset..][..field.len()].copy_from_slice(field);
        }
        send(&self.0, &request, SendFlags::empty())?;
        self.receive()
    }

    fn receive(&self) -> rustix::io::Result<Vec<BoundSocket>> {
        let (mut found, mut buffer) = (Vec::new(), [0; 8192]);
        loop {
            let (length, _) = recv(&self.0, &mut buffer, RecvFlags::empty())?;
            let mut messages = &buffer[..length];
            while !messages.is_empty() {
                match i32::from(u16::from_ne_bytes(field(messages, 4)?)) {
                    libc::NLMSG_DONE | libc::NLMSG_ERROR => {
                        let error = i32::from_ne_bytes(field(messages, HEADER)?);
                        return if error == 0 { Ok(found) } else { Err(Errno::from_raw_os_error(-error)) };
                    }
                    _ => found.push(parse(messages)?),
                }
                let size = u32::from_ne_bytes(field(messages, 0)?) as usize;
                messages = messages.get(size.max(HEADER).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// Reads a message that holds a `struct inet_diag_msg`.
fn parse(message: &[u8]) -> rustix::io::Result<BoundSocket> {
    let address = match field(message, HEADER)?.map(i32::from) {
        [libc::AF_INET] => Ipv4Addr::from(field::<4>(message, HEADER + 8)?).into(),
        _ => Ipv6Addr::from(field::<16>(message, HEADER + 8)?).to_canonical(),
    };
    let [low, high] = [field(message, HEADER + 44)?, field(message, HEADER + 48)?].map(u32::from_ne_bytes);
    let [user, inode] = [field(message, HEADER + 64)?, field(message, HEADER + 68)?].map(u32::from_ne_bytes);
    let user = (inode != 0).then_some(user);
    Ok(BoundSocket { address, cookie: u64::from(high) << 32 | u64::from(low), user })
}

fn field<const SIZE: usize>(bytes: &[u8], offset: usize) -> rustix::io::Result<[u8; SIZE]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::BADMSG)
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
    use std::os::fd::AsFd;

    use super::*;

    fn described(socket: impl AsFd, address: SocketAddr) -> BoundSocket {
        let cookie = rustix::net::sockopt::socket_cookie(socket).unwrap();
        BoundSocket { address: address.ip(), cookie, user: Some(rustix::process::geteuid().as_raw()) }
    }

    #[test]
    fn a_listener_is_found_by_its_transport_and_port_for_as_long_as_it_is_open() {
        let (tcp, udp) = (TcpListener::bind("127.0.0.7:0").unwrap(), UdpSocket::bind("127.0.0.7:0").unwrap());
        let sockets = [(tcp.local_addr().unwrap(), OwnedFd::from(tcp)), (udp.local_addr().unwrap(), udp.into())];
        let (table, transports) = (SocketTable::open().unwrap(), [Transport::Tcp, Transport::Udp]);
        for ((address, socket), transport) in sockets.into_iter().zip(transports) {
            let ours = described(&socket, address);
            let is_found = |transport, port| table.listeners(transport, port).unwrap().contains(&ours);
            assert_eq!(transports.map(|asked| is_found(asked, address.port())), transports.map(|it| it == transport));
            assert!(!is_found(transport, address.port() - 1));
            drop(socket);
            assert!(!is_found(transport, address.port()));
        }
    }

    #[test]
    fn the_user_at_the_other_end_is_known_until_that_end_is_closed() {
        let server = TcpListener::bind("127.0.0.7:0").unwrap();
        let client = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        let [local, peer] = [client.peer_addr(), client.local_addr()].map(Result::unwrap);
        let table = SocketTable::open().unwrap();
        assert_eq!(table.user_of_peer(local, peer), Some(rustix::process::geteuid().as_raw()));
        drop(client);
        assert_eq!(table.user_of_peer(local, peer), None);
    }
}
