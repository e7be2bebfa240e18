//! Which addresses are the session's own, on a loopback and in a file system that it shares with the host.

use std::collections::HashMap;
use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::stat::fstat;
use palier_launcher::{Emulated, Forward, Reach, Spec};
use palier_sandbox::listeners::{BoundSocket, SocketTable, Transport};
use palier_types::Hash;

use super::most_descriptors;
use crate::resolve::{Found, Place};

/// The longest name of an abstract socket.
const MAX_NAME_BYTES: usize = 107;

/// The session's sockets are those that its supervisors have bound. Each supervisor lists its own for the others by
/// locking one byte of a shared file for each, so the kernel takes them off the list when the supervisor dies.
pub struct Network {
    shared: File,
    /// This supervisor's, by their bytes. A socket's file is held open, so that no other is given its inode.
    own: HashMap<i64, Option<Found>>,
    table: SocketTable,
    forwards: Vec<Forward>,
    granted: Vec<PathBuf>,
    /// What the names of the session's abstract sockets start with.
    prefix: Vec<u8>,
}

impl Network {
    pub fn new(spec: &Spec, Emulated { exposures, forwards, shared, sockets, .. }: Emulated<'_>) -> Self {
        let granted = exposures.into_iter().filter(|it| it.reach == Reach::Socket).map(|it| it.path).collect();
        let prefix = [spec.places.tmp.file_name().unwrap_or_default().as_bytes(), b"/"].concat();
        Self { shared, own: HashMap::new(), table: sockets, forwards, granted, prefix }
    }

    /// Notes an IP socket that may come to listen, by its `SO_COOKIE`.
    pub fn add_port(&mut self, cookie: u64) -> nix::Result<()> {
        self.add(byte_of_port(cookie), None)
    }

    /// Notes the file of a Unix socket.
    pub fn add_file(&mut self, file: Found) -> nix::Result<()> {
        let is_removed = |file: &Found| fstat(&file.handle).is_ok_and(|stat| stat.st_nlink == 0);
        let unlist = |byte| fcntl(&self.shared, FcntlArg::F_SETLK(&lock(libc::F_UNLCK, byte, 1))).is_ok();
        self.own.retain(|byte, file| !(file.as_ref().is_some_and(is_removed) && unlist(*byte)));
        if self.own.values().flatten().count() >= most_descriptors() {
            return Err(Errno::EMFILE);
        }
        self.add(byte_of_file(&file), Some(file))
    }

    /// The command has ended.
    pub fn clear(&mut self) {
        // The files stay open for as long as they are listed.
        if !self.own.is_empty() && fcntl(&self.shared, FcntlArg::F_SETLK(&lock(libc::F_UNLCK, 0, 0))).is_ok() {
            self.own.clear();
        }
    }

    /// Where what is meant for `wanted` may go: to a socket of the daemon's, or to a listener of the session's.
    pub fn route(&self, transport: Transport, wanted: SocketAddr) -> nix::Result<SocketAddr> {
        let address = SocketAddr::new(on_loopback(wanted.ip()).ok_or(Errno::ENETUNREACH)?, wanted.port());
        let forwarded = self
            .forwards
            .iter()
            .filter(|it| transport == Transport::Tcp && it.address == address)
            .map(|forward| forward.bound);
        let mut found =
            forwarded.chain([address]).find(|it| self.is_own_port(transport, *it)).ok_or(Errno::ECONNREFUSED)?;
        if let (IpAddr::V4(ip), true) = (found.ip(), wanted.is_ipv6()) {
            found.set_ip(ip.to_ipv6_mapped().into());
        }
        Ok(found)
    }

    /// Whether something listens at `address`, and every socket that could get a connection or a datagram there is the session's.
    pub fn is_own_port(&self, transport: Transport, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let may_get = |listener: &BoundSocket| {
            listener.address == ip || listener.address.is_unspecified() && (listener.address.is_ipv6() || ip.is_ipv4())
        };
        let is_own = |listener: &BoundSocket| {
            self.has(byte_of_port(listener.cookie))
                || self.forwards.iter().any(|forward| forward.cookie == listener.cookie)
        };
        let listeners = self.table.listeners(transport, address.port());
        let listeners = Vec::from_iter(listeners.into_iter().flatten().filter(may_get));
        address.port() != 0 && !listeners.is_empty() && listeners.iter().all(is_own)
    }

    /// Whether the Unix socket at a place is the session's, or is granted.
    pub fn may_connect(&self, place: &Place, file: &Found) -> bool {
        self.has(byte_of_file(file)) || self.granted.iter().any(|granted| place.path.starts_with(granted))
    }

    /// The real name of an abstract socket. Every name has the session's prefix, so none is the host's.
    pub fn abstract_name(&self, name: &[u8]) -> Vec<u8> {
        // A program may have got the real name from the kernel.
        let name = name.strip_prefix(&*self.prefix).unwrap_or(name);
        let digest = Hash::of(name).0;
        [&self.prefix[..], if self.prefix.len() + name.len() > MAX_NAME_BYTES { &digest[..] } else { name }].concat()
    }

    fn add(&mut self, byte: i64, file: Option<Found>) -> nix::Result<()> {
        fcntl(&self.shared, FcntlArg::F_SETLK(&lock(libc::F_RDLCK, byte, 1)))?;
        self.own.insert(byte, file);
        Ok(())
    }

    fn has(&self, byte: i64) -> bool {
        let mut other = lock(libc::F_WRLCK, byte, 1);
        self.own.contains_key(&byte)
            || fcntl(&self.shared, FcntlArg::F_GETLK(&mut other)).is_ok() && i32::from(other.l_type) != libc::F_UNLCK
    }
}

/// The address on the loopback that `ip` stands for.
pub fn on_loopback(ip: IpAddr) -> Option<IpAddr> {
    match ip.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Some(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Some(Ipv6Addr::LOCALHOST.into()),
        ip => ip.is_loopback().then_some(ip),
    }
}

/// Cookies count up from 1, so they stay far below the bytes of files.
fn byte_of_port(cookie: u64) -> i64 {
    cookie.cast_signed()
}

fn byte_of_file(file: &Found) -> i64 {
    let (device, inode) = file.stat().inode;
    let digest = Hash::of([device, inode].map(u64::to_ne_bytes).as_flattened()).0;
    (1 << 62 | digest.first_chunk().copied().map_or(0, u64::from_ne_bytes) >> 3).cast_signed()
}

/// A length of 0 reaches to the end.
fn lock(kind: i32, start: i64, length: i64) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}
