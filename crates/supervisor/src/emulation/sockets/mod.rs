//! Making, binding and connecting sockets for a command.
//!
//! Containers refuse `pidfd_getfd`, so the supervisor makes each socket, and keeps a copy until it is connected or
//! listens. Whatever a command can do with a socket by itself is made harmless from the start: an IP socket is tied to
//! the loopback, and a datagram socket cannot send. A command can undo neither.

mod connect;
mod datagrams;
mod network;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM};
use nix::sys::socket::{setsockopt, sockopt::BindToDevice};
use nix::sys::stat::{fstat, stat};
use nix::unistd::{chdir, fchdir};
use palier_launcher::{Emulated, Spec};
use palier_sandbox::notify::Reply;
use palier_workspace::sys::{self, Kind};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{
    self, AddressFamily, Protocol, Shutdown, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use rustix::process::{Resource, getrlimit};

use self::connect::is_under_way;
use self::network::{Network, on_loopback};
use crate::caller::Caller;
use crate::calls::{Buffer, Change, PathArg, SENDING_FILES, SocketAddress, SocketCall};
use crate::monitor::confined_descendants;
use crate::resolve::Found;
use crate::{Supervisor, errno_of, os};

/// How often the copies of the sockets that the command has closed are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub struct Sockets {
    /// Whether commands are kept from the host's network.
    is_closed: bool,
    /// Whether Landlock keeps a Unix socket's datagrams from the host's sockets.
    has_unix_datagrams: bool,
    /// The ports to which the proxy sends credentials.
    reserved: Vec<u16>,
    network: Network,
    /// By their inodes.
    copies: HashMap<u64, SocketCopy>,
    swept: Instant,
    /// When the connections that are under way are next checked.
    next_check: Option<Instant>,
}

/// The supervisor's copy of a command's socket.
struct SocketCopy {
    socket: OwnedFd,
    is_stream: bool,
    /// Whether it is a UDP socket for which the supervisor sends, and the socket from which it does.
    is_udp: bool,
    sender: Option<OwnedFd>,
    made: Instant,
    is_bound: bool,
    /// Where it is connecting to by TCP, and whether a call waits for that.
    connecting: Option<(SocketAddr, bool)>,
}

impl Supervisor {
    pub(crate) fn socket_call(&mut self, caller: &Caller, call: SocketCall) -> nix::Result<Reply> {
        let mut sockets = self.sockets.take().ok_or(Errno::ENOSYS)?;
        let reply = self.serve_socket(&mut sockets, caller, call);
        self.sockets = Some(sockets);
        reply
    }

    fn serve_socket(&mut self, sockets: &mut Sockets, caller: &Caller, call: SocketCall) -> nix::Result<Reply> {
        let inode_of = |socket| match stat(format!("/proc/{}/fd/{socket}", caller.thread()).as_str()) {
            Ok(file) if file.st_mode & libc::S_IFMT == libc::S_IFSOCK => Ok(file.st_ino),
            Ok(_) => Err(Errno::ENOTSOCK),
            Err(_) => Err(Errno::EBADF),
        };
        match call {
            SocketCall::Make { family, kind, protocol } => sockets.make(caller, family, kind, protocol),
            // With any socket this is harmless, and the kernel then tells clients the right process.
            SocketCall::Listen { socket } => sockets.note_listening(inode_of(socket)?).map(|()| Reply::Continue),
            // Any other descriptor that has such a number is the kernel's to judge.
            SocketCall::Send { socket, message } => {
                inode_of(socket).map_or(Ok(Reply::Continue), |inode| sockets.send(caller, inode, message))
            }
            SocketCall::Bind { socket, address } => {
                let (inode, address) = (inode_of(socket)?, read_address(caller, address)?);
                caller.check()?;
                match address {
                    SocketAddress::Path(text) => self.locked(|this| this.bind_path(sockets, caller, inode, &text)),
                    address => sockets.bind(inode, address),
                }
                .map(|()| Reply::Value(0))
            }
            SocketCall::Connect { socket, address } => {
                let (inode, address) = (inode_of(socket)?, read_address(caller, address)?);
                if matches!(address, SocketAddress::Unspecified) && sockets.is_unused_udp6(inode) {
                    return sockets.renew(caller, socket, inode);
                }
                let SocketAddress::Path(text) = &address else {
                    return caller.check().and_then(|()| sockets.connect(inode, address));
                };
                let place = self.resolver.resolve(caller, &self.drafts, PathArg::FOLLOWING, text.as_os_str())?;
                let file = caller.check().and(place.found.as_ref().ok_or(Errno::ENOENT))?;
                if !sockets.network.may_connect(&place, file) {
                    return Err(Errno::ECONNREFUSED);
                }
                sockets.connect(inode, SocketAddress::Path(file.link()))
            }
        }
    }

    /// Makes a socket's file. The workspace's lock keeps any command from putting another there before it is pinned.
    fn bind_path(&mut self, sockets: &mut Sockets, caller: &Caller, inode: u64, text: &Path) -> nix::Result<()> {
        let socket = &sockets.copies.get(&inode).ok_or(Errno::EINVAL)?.socket;
        let argument = PathArg { follows: false, ..PathArg::FOLLOWING };
        let place = self.resolver.resolve(caller, &self.drafts, argument, text.as_os_str())?;
        self.umasks.adopt(caller)?;
        let bind = |dir: std::os::fd::BorrowedFd<'_>, name: &std::ffi::OsStr| {
            // Programs ask the kernel for the path, and hand it to their clients. So it is whole, if it was and can be.
            match SocketAddrUnix::new(&place.path) {
                Ok(whole) if text != name => os(net::bind(socket, &whole))?,
                _ => {
                    fchdir(dir).and_then(|()| os(net::bind(socket, &os(SocketAddrUnix::new(name))?)).and(chdir("/")))?
                }
            }
            Found::new(sys::open_file(dir, name, OFlag::O_PATH)?.into())
        };
        let checked = self.check_masks(&place, None, Change::MakeNode { mode: 0 });
        match checked.and_then(|()| self.create(&place, Kind::Other, bind)) {
            Err(Errno::EEXIST) => Err(Errno::EADDRINUSE),
            file => sockets.network.add_file(file?),
        }
    }
}

impl Sockets {
    pub fn new(spec: &Spec, emulated: Emulated<'_>) -> Self {
        Self {
            is_closed: spec.network == palier_sandbox::Network::Closed,
            has_unix_datagrams: spec.abi.guards_socket_paths(),
            reserved: spec.credentials.iter().flat_map(|credentials| &credentials.ports).copied().collect(),
            network: Network::new(spec, emulated),
            copies: HashMap::new(),
            swept: Instant::now(),
            next_check: None,
        }
    }

    /// The command has ended.
    pub fn clear(&mut self) {
        self.copies.clear();
        self.network.clear();
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.next_check.or((!self.copies.is_empty()).then(|| self.swept + SWEEP_INTERVAL))
    }

    pub fn look_if_due(&mut self) {
        if self.next_check.take_if(|at| *at <= Instant::now()).is_some() {
            self.check_connecting();
        }
        if !self.copies.is_empty() && self.swept.elapsed() >= SWEEP_INTERVAL {
            self.sweep();
        }
    }

    fn make(&mut self, caller: &Caller, family: i32, kind: i32, protocol: i32) -> nix::Result<Reply> {
        if self.copies.len() >= most_descriptors() {
            self.sweep();
        }
        if self.copies.len() >= most_descriptors() {
            return Err(Errno::EMFILE);
        }
        let (flags, kind) = (SocketFlags::from_bits_retain((kind & !0xf) as u32), kind & 0xf);
        let is_tied = self.is_closed && [AF_INET, AF_INET6].contains(&family);
        if is_tied
            && !matches!((kind, protocol), (SOCK_STREAM, 0 | libc::IPPROTO_TCP) | (SOCK_DGRAM, 0 | libc::IPPROTO_UDP))
        {
            return Err(Errno::EPROTONOSUPPORT);
        }
        let raw_family = AddressFamily::from_raw(family.try_into().or(Err(Errno::EAFNOSUPPORT))?);
        let protocol = NonZero::new(protocol as u32).map(Protocol::from_raw);
        let socket = os(net::socket_with(
            raw_family,
            SocketType::from_raw(kind as u32),
            flags | SocketFlags::CLOEXEC,
            protocol,
        ))?;
        let is_stream = [SOCK_STREAM, SOCK_SEQPACKET].contains(&kind);
        if is_tied {
            tie_to_loopback(&socket)?;
        }
        // `sendmsg` keeps its address in memory, and could be given another socket after any check. On a socket that is
        // not connected, this takes effect and reports ENOTCONN.
        if !is_stream && (is_tied || family == AF_UNIX && !self.has_unix_datagrams) {
            os(net::shutdown(&socket, Shutdown::Write))
                .or_else(|errno| if errno == Errno::ENOTCONN { Ok(()) } else { Err(errno) })?;
        }
        let (inode, file) = (fstat(&socket)?.st_ino, socket.try_clone().map_err(errno_of)?);
        if self.copies.is_empty() {
            self.swept = Instant::now();
        }
        let (is_udp, made) = (is_tied && !is_stream, Instant::now());
        self.copies.insert(
            inode,
            SocketCopy { socket, is_stream, is_udp, sender: None, made, is_bound: false, connecting: None },
        );
        let number = is_udp.then(|| caller.free_number(SENDING_FILES)).flatten();
        Ok(Reply::File { file, number, closes_on_exec: flags.contains(SocketFlags::CLOEXEC), is_sole: false })
    }

    fn bind(&mut self, inode: u64, address: SocketAddress) -> nix::Result<()> {
        let address = match address {
            SocketAddress::Internet(it) if self.is_closed && on_loopback(it.ip()).is_none() => {
                return Err(Errno::EADDRNOTAVAIL);
            }
            SocketAddress::Internet(it) if self.reserved.contains(&it.port()) => return Err(Errno::EADDRINUSE),
            SocketAddress::Unnamed => self.real(SocketAddress::Abstract(inode.to_string().into()))?,
            address => self.real(address)?,
        };
        let bind = |this: &Self| os(net::bind(&this.copies.get(&inode).ok_or(Errno::EINVAL)?.socket, &address));
        // To find a free port, programs bind a socket and close it, and the copy of that may still have the port.
        if let Err(errno) = bind(self) {
            if errno != Errno::EADDRINUSE {
                return Err(errno);
            }
            self.sweep();
            bind(self)?;
        }
        self.copies.entry(inode).and_modify(|copy| copy.is_bound = true);
        self.note_port(inode)
    }

    fn note_listening(&mut self, inode: u64) -> nix::Result<()> {
        self.note_port(inode)?;
        // On any other socket the call fails, and must not be a way to be rid of the copy.
        if self.copies.get(&inode).is_some_and(|copy| copy.is_stream && copy.connecting.is_none()) {
            self.copies.remove(&inode);
        }
        Ok(())
    }

    fn note_port(&mut self, inode: u64) -> nix::Result<()> {
        let copy = self.copies.get(&inode).filter(|_| self.is_closed);
        copy.map_or(Ok(()), |copy| self.network.add_port(os(sockopt::socket_cookie(&copy.socket))?))
    }

    /// The address that the kernel is given.
    fn real(&self, address: SocketAddress) -> nix::Result<SocketAddrAny> {
        Ok(match address {
            SocketAddress::Internet(address) => address.into(),
            SocketAddress::Netlink { port, groups } => {
                net::addr::SocketAddrArg::as_any(&SocketAddrNetlink::new(port, groups))
            }
            SocketAddress::Path(path) => os(SocketAddrUnix::new(path))?.into(),
            SocketAddress::Abstract(name) => {
                os(SocketAddrUnix::new_abstract_name(&self.network.abstract_name(&name)))?.into()
            }
            SocketAddress::Unspecified | SocketAddress::Unnamed => return Err(Errno::EINVAL),
        })
    }

    /// Closes the copies of the sockets that the command no longer has.
    fn sweep(&mut self) {
        let files = confined_descendants()
            .into_iter()
            .flat_map(|process| std::fs::read_dir(format!("/proc/{}/fd", process.pid)));
        let open: HashSet<_> =
            files.flatten().flatten().flat_map(|file| file.path().metadata()).map(|it| it.ino()).collect();
        // A process that is forking or ending can hide a new socket from this search, and an unbound one is in nobody's way.
        let is_gone = |inode: &u64, copy: &mut SocketCopy| {
            !open.contains(inode) && (copy.is_bound || copy.made.elapsed() >= SWEEP_INTERVAL)
        };
        for (_, SocketCopy { socket, connecting, .. }) in self.copies.extract_if(is_gone) {
            // It may only be on its way through a Unix socket, and must not go on connecting unchecked.
            if connecting.is_some() && is_under_way(&socket) {
                let _ = net::connect_unspec(&socket);
            }
        }
        self.swept = Instant::now();
    }
}

/// How many descriptors a supervisor keeps of one kind. With none left, its monitor could not find a command's processes.
fn most_descriptors() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize / 8)
}

fn tie_to_loopback(socket: &OwnedFd) -> nix::Result<()> {
    setsockopt(socket, BindToDevice, &"lo".into())
}

fn read_address(caller: &Caller, Buffer { at, length }: Buffer) -> nix::Result<SocketAddress> {
    match length as u32 as usize {
        length @ ..=SocketAddress::MAX_BYTES => SocketAddress::parse(&caller.read(at, length)?),
        _ => Err(Errno::EINVAL),
    }
}
