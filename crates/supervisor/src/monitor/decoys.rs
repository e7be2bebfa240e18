//! Noticing what a preview's command tries to connect to.

use std::fs;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixListener;

use super::Reached;

/// What listens in place of the proxy and of the granted sockets.
pub struct Decoys {
    proxy: Option<TcpListener>,
    socket: UnixListener,
    were_reached: bool,
}

impl Decoys {
    pub fn new(socket: UnixListener, proxy: Option<SocketAddr>) -> io::Result<Self> {
        let proxy = proxy.map(TcpListener::bind).transpose()?;
        proxy.iter().try_for_each(|proxy| proxy.set_nonblocking(true))?;
        socket.set_nonblocking(true)?;
        Ok(Self { proxy, socket, were_reached: false })
    }

    /// Hangs up on whoever has connected, so that they do not wait for an answer.
    pub fn hang_up(&mut self) {
        let accept = || self.socket.accept().is_ok() || self.proxy.as_ref().is_some_and(|proxy| proxy.accept().is_ok());
        self.were_reached |= (0..1000).take_while(|_| accept()).count() > 0;
    }

    /// How far the command tried to go.
    pub fn reached(&mut self) -> Reached {
        self.hang_up();
        let raised = raised_counters();
        let any = |names: &[&str]| raised.iter().any(|name| names.contains(&name.as_str()));
        // A datagram to a closed port is, as a rule, a question to the host's resolver.
        if self.were_reached || any(&["OutNoRoutes", "Ip6OutNoRoutes", "NoPorts", "Udp6NoPorts"]) {
            Reached::Out
        } else if any(&["AttemptFails"]) {
            Reached::Loopback
        } else {
            Reached::Nothing
        }
    }
}

/// The names of the counters of this network namespace that are not zero.
///
/// `procfs_core` fails on a file that lacks any counter that it knows, and kernels without UDP-Lite lack several.
fn raised_counters() -> Vec<String> {
    let read = |file| fs::read_to_string(file).unwrap_or_default();
    let (v4, v6) = (read("/proc/net/snmp"), read("/proc/net/snmp6"));
    let lines: Vec<_> = v4.lines().collect();
    let named = lines.chunks_exact(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
    let counters = named.chain(v6.lines().filter_map(|line| line.split_once(char::is_whitespace)));
    counters.filter(|(_, count)| count.trim() != "0").map(|(name, _)| name.to_owned()).collect()
}
