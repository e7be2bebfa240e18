//! The TCP ports on which commands listen.

use std::collections::HashMap;
use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::unistd::Pid;
use procfs_core::net::{TcpNetEntries, TcpState};
use procfs_core::{ExplicitSystemInfo, FromReadSI};
use serde::{Deserialize, Serialize};

use super::usage::descendants_of;

/// A socket that takes connections.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listener {
    /// Where a process in its network can connect to it.
    pub address: SocketAddr,
    /// The name of a process that has it open.
    pub program: String,
}

/// The sockets that the descendants of `ancestor` have, and that listen in its network, by port.
///
/// That network may be the host's, so a socket counts only if one of those processes has it open.
pub fn listeners(ancestor: u32) -> Vec<Listener> {
    let mut programs = HashMap::new();
    for process in descendants_of(Pid::from_raw(ancestor.cast_signed()), |_| true) {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
        // A supervisor has a copy of its command's sockets, and comes before that command.
        programs.extend(descriptors.filter_map(|it| Some((fs::read_link(it.path()).ok()?, process.name.clone()))));
    }
    let is_little_endian = cfg!(target_endian = "little");
    let system = ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 0, page_size: 0, is_little_endian };
    let tables = ["tcp", "tcp6"].map(|name| TcpNetEntries::from_file(format!("/proc/{ancestor}/net/{name}"), &system));
    let sockets = tables.into_iter().flatten().flat_map(|table| table.0).filter(|it| it.state == TcpState::Listen);
    let mut found = Vec::from_iter(sockets.filter_map(|socket| {
        let program = programs.remove(std::path::Path::new(&format!("socket:[{}]", socket.inode)))?;
        let mut address = socket.local_address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Some(Listener { address, program })
    }));
    found.sort_by_key(|listener| listener.address.port());
    found.dedup_by_key(|listener| listener.address.port());
    found
}
