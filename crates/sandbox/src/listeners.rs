//! Asking the kernel who listens on a TCP port, by sock_diag(7).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with};

/// The older form of the request, which covers IPv4 and IPv6 at once.
const TCPDIAG_GETSOCK: u16 = 18;
const TCP_LISTEN: u32 = 10;
/// The sizes of `struct nlmsghdr` and `struct inet_diag_req`.
const HEADER: usize = 16;
const REQUEST: usize = 60;

/// A listening socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpListener {
    /// An IPv4 address that is mapped into IPv6 is given as IPv4.
    pub address: IpAddr,
    /// Its `SO_COOKIE`, which no other socket has until the machine restarts.
    pub cookie: u64,
}

/// A way to ask. A process that is confined can keep one, but cannot open one.
#[derive(Debug)]
pub struct SocketTable(OwnedFd);

impl SocketTable {
    pub fn open() -> rustix::io::Result<Self> {
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).map(Self)
    }

    /// Every listener on `port` in this network namespace, whoever owns it.
    pub fn listeners(&self, port: u16) -> rustix::io::Result<Vec<TcpListener>> {
        let mut request = [0; HEADER + REQUEST];
        for (offset, field) in [
            (0, &((HEADER + REQUEST) as u32).to_ne_bytes()[..]),
            (4, &TCPDIAG_GETSOCK.to_ne_bytes()),
            (6, &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes()),
            (HEADER + 4, &port.to_be_bytes()),
            (HEADER + 52, &(1_u32 << TCP_LISTEN).to_ne_bytes()),
        ] {
            request[offset..][..field.len()].copy_from_slice(field);
        }
        send(&self.0, &request, SendFlags::empty())?;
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
                    _ => found.push(listener(messages)?),
                }
                let size = u32::from_ne_bytes(field(messages, 0)?) as usize;
                messages = messages.get(size.max(HEADER).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// Reads a message that holds a `struct inet_diag_msg`.
fn listener(message: &[u8]) -> rustix::io::Result<TcpListener> {
    let address = match field(message, HEADER)?.map(i32::from) {
        [libc::AF_INET] => Ipv4Addr::from(field::<4>(message, HEADER + 8)?).into(),
        _ => Ipv6Addr::from(field::<16>(message, HEADER + 8)?).to_canonical(),
    };
    let [low, high] = [field(message, HEADER + 44)?, field(message, HEADER + 48)?].map(u32::from_ne_bytes);
    Ok(TcpListener { address, cookie: u64::from(high) << 32 | u64::from(low) })
}

fn field<const SIZE: usize>(bytes: &[u8], offset: usize) -> rustix::io::Result<[u8; SIZE]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::BADMSG)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_by_its_port_for_as_long_as_it_is_open() {
        let (table, socket) = (SocketTable::open().unwrap(), std::net::TcpListener::bind("127.0.0.7:0").unwrap());
        let port = socket.local_addr().unwrap().port();
        let cookie = rustix::net::sockopt::socket_cookie(&socket).unwrap();
        let ours = TcpListener { address: [127, 0, 0, 7].into(), cookie };
        let other = std::net::TcpListener::bind("127.0.0.7:0").unwrap();
        assert!(table.listeners(port).unwrap().contains(&ours));
        assert!(!table.listeners(other.local_addr().unwrap().port()).unwrap().contains(&ours));
        drop(socket);
        assert!(!table.listeners(port).unwrap().contains(&ours));
    }
}
