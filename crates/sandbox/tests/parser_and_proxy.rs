//! The parser and the proxy can use the descriptors that they are given, and can get no other.

mod child;

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;

use libc::*;
use nix::errno::Errno;
use palier_sandbox::{Abi, Filter, Role, Rules, confine};
use rustix::net::{AddressFamily, SendFlags, SocketType};

use crate::child::in_child;

/// Not a descriptor, an address or a set of flags.
const BAD: c_long = -1;

/// A call, its first arguments, and the roles that may make it. The other arguments are 0.
///
/// The kernel rejects each of these for its arguments, and never with `EPERM`. So none does anything, and `EPERM` can
/// only come from the filter.
const CASES: &[(&str, c_long, &[c_long], &[Role])] = &[
    ("recvmsg", SYS_recvmsg, &[BAD], BOTH),
    ("sendmsg", SYS_sendmsg, &[BAD], BOTH),
    ("sendto", SYS_sendto, &[BAD], BOTH),
    ("mmap", SYS_mmap, &[0, 0, PROT_READ as c_long], BOTH),
    ("shutdown", SYS_shutdown, &[BAD], PROXY),
    ("close", SYS_close, &[BAD], PROXY),
    ("epoll_ctl", SYS_epoll_ctl, &[BAD], PROXY),
    ("F_GETFL", SYS_fcntl, &[BAD, F_GETFL as c_long], PROXY),
    ("socket", SYS_socket, &[BAD], NEITHER),
    ("socketpair", SYS_socketpair, &[BAD], NEITHER),
    ("connect", SYS_connect, &[BAD], NEITHER),
    ("bind", SYS_bind, &[BAD], NEITHER),
    ("listen", SYS_listen, &[BAD], NEITHER),
    ("accept4", SYS_accept4, &[BAD], NEITHER),
    ("setsockopt", SYS_setsockopt, &[BAD], NEITHER),
    ("sendto with MSG_FASTOPEN", SYS_sendto, &[BAD, 0, 0, (MSG_FASTOPEN | MSG_NOSIGNAL) as c_long], NEITHER),
    ("sendmsg with MSG_FASTOPEN", SYS_sendmsg, &[BAD, 0, (MSG_FASTOPEN | MSG_NOSIGNAL) as c_long], NEITHER),
    ("sendmmsg", SYS_sendmmsg, &[BAD], NEITHER),
    ("ioctl", SYS_ioctl, &[BAD], NEITHER),
    ("F_SETFL", SYS_fcntl, &[BAD, F_SETFL as c_long], NEITHER),
    ("F_SETOWN", SYS_fcntl, &[BAD, F_SETOWN as c_long], NEITHER),
    ("openat", SYS_openat, &[BAD], NEITHER),
    ("statx", SYS_statx, &[BAD], NEITHER),
    ("readlinkat", SYS_readlinkat, &[BAD], NEITHER),
    ("inotify_add_watch", SYS_inotify_add_watch, &[BAD], NEITHER),
    ("unlinkat", SYS_unlinkat, &[BAD], NEITHER),
    ("execve", SYS_execve, &[], NEITHER),
    ("a thread", SYS_clone, &[CLONE_THREAD as c_long], NEITHER),
    ("a process", SYS_clone, &[CLONE_SIGHAND as c_long], NEITHER),
    ("tgkill", SYS_tgkill, &[], NEITHER),
    ("executable memory", SYS_mmap, &[0, 0, PROT_EXEC as c_long], NEITHER),
    ("making memory executable", SYS_mprotect, &[1, 0, PROT_EXEC as c_long], NEITHER),
];

const BOTH: &[Role] = &[Role::Parser, Role::Proxy];
const PROXY: &[Role] = &[Role::Proxy];
const NEITHER: &[Role] = &[];

fn errno_of(call: c_long, arguments: &[c_long]) -> u8 {
    let [a, b, c, d, e, f] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: every pointer is null or has a length of 0, and the kernel rejects each call before it acts.
    if unsafe { syscall(call, a, b, c, d, e, f) } < 0 { Errno::last_raw() as u8 } else { 0 }
}

/// What `work` returns in a child that has `role`, or that is not confined.
fn run_as(role: Option<(Abi, Role)>, work: impl FnOnce() -> Vec<u8>) -> Vec<u8> {
    in_child(|| {
        role.into_iter().for_each(|(abi, role)| confine(&Rules::default(), &Filter::new(abi, role).unwrap()).unwrap());
        work()
    })
}

#[test]
fn each_call_is_refused_unless_the_role_needs_it() {
    let errnos = || CASES.iter().map(|(_, call, arguments, _)| errno_of(*call, arguments)).collect();
    let unconfined = run_as(None, errnos);
    for abi in [Abi::OLDEST, Abi::detect().unwrap()] {
        for role in BOTH {
            let confined = run_as(Some((abi, *role)), errnos);
            for (index, (name, .., allowed)) in CASES.iter().enumerate() {
                assert!(![0, EPERM as u8].contains(&unconfined[index]), "{name}, unconfined");
                let expected = if allowed.contains(role) { unconfined[index] } else { EPERM as u8 };
                assert_eq!(confined[index], expected, "{name}, as {role:?} with ABI {abi}");
            }
        }
    }
}

#[test]
fn the_proxy_cannot_connect_a_socket_by_sending_on_it() {
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = server.local_addr().unwrap();
    let send = |role| {
        let socket: OwnedFd = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        let flags = SendFlags::from_bits_retain(MSG_FASTOPEN as u32);
        run_as(role, || {
            vec![rustix::net::sendto(&socket, b"x", flags, &address).err().map_or(0, |e| e.raw_os_error() as u8)]
        })
    };
    assert_eq!(send(Some((Abi::detect().unwrap(), Role::Proxy))), [EPERM as u8]);
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // Unconfined, the same call connects, unless the machine has turned fast open off.
    let unconfined = send(None);
    if unconfined != [EOPNOTSUPP as u8] {
        assert_eq!(unconfined, [0]);
        server.set_nonblocking(false).unwrap();
        let mut received = [0];
        server.accept().unwrap().0.read_exact(&mut received).unwrap();
        assert_eq!(&received, b"x");
    }
}
