//! The sockets by which commands reach the proxy and the host's granted ports, and the host reaches their published
//! ones. The daemon serves them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;

use palier_channel::{Channel, Reply};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::{Result, Spec};

/// A socket of the daemon's that commands may connect to.
#[derive(Clone, Copy, Debug)]
pub struct Forward {
    /// Where commands find it.
    pub address: SocketAddr,
    /// Where it is. On the host's loopback the port is often taken, so it has another, to which a supervisor leads them.
    pub bound: SocketAddr,
    /// Its `SO_COOKIE`, which tells it from whatever has the port once the daemon has closed it.
    pub cookie: u64,
}

/// The forwards that have been made, the latest for each address.
#[derive(Default)]
pub struct Ports(pub Vec<Forward>);

impl Ports {
    pub fn bind(&mut self, spec: &Spec, address: SocketAddr) -> std::io::Result<TcpListener> {
        let socket = TcpListener::bind((address.ip(), if spec.isolation.is_on_host() { 0 } else { address.port() }))?;
        let cookie = rustix::net::sockopt::socket_cookie(&socket)?;
        self.0.retain(|forward| forward.address != address);
        self.0.push(Forward { address, bound: socket.local_addr()?, cookie });
        Ok(socket)
    }

    /// Clients differ in what they take `localhost` to mean, so both addresses are served where IPv6 exists.
    pub fn listen(&mut self, spec: &Spec, daemon: &Channel, port: u16, reply: Reply<()>) -> Result<()> {
        let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        let [v4, v6] = addresses.map(|address| self.bind(spec, (address, port).into()));
        let sockets: Vec<_> = v4.iter().chain(&v6).map(AsFd::as_fd).collect();
        let bound = v4.as_ref().map(drop).map_err(|why| format!("cannot forward localhost:{port}: {why}"));
        Ok(daemon.reply_with(reply, bound, &sockets)?)
    }
}

/// A socket belongs to the network in which it was made, whoever connects it.
pub fn lend_socket(daemon: &Channel, address: SocketAddr, reply: Reply<()>) -> Result<()> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None);
    Ok(daemon.reply_with(reply, socket.as_ref().map(drop), &Vec::from_iter(socket.iter().map(AsFd::as_fd)))?)
}
