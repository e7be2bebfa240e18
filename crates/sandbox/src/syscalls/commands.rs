//! The system calls that commands may not make. They run anything, so this is a deny-list.
//!
//! `tests/denials.rs` makes each of these calls, and fails if a rule here has no case there.

use libc::*;

use super::role::{Isolation, Metadata, Network, Role};
use super::table::{Arg, Table};
use crate::Abi;

// The libc crate has no names for these. Their numbers are the same on every architecture.
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
const OPEN_TREE_ATTR: c_long = 467;
const FILE_SETATTR: c_long = 469;

/// The requests that change a file through a descriptor that is open only for reading.
const FILE_SETTERS: [u32; 6] = [
    0x4008_6602, // FS_IOC_SETFLAGS
    0x401c_5820, // FS_IOC_FSSETXATTR
    0x4008_7602, // FS_IOC_SETVERSION
    0x4008_6604, // EXT4_IOC_SETVERSION
    0x4080_6685, // FS_IOC_ENABLE_VERITY
    0x800c_6613, // FS_IOC_SET_ENCRYPTION_POLICY
];
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;

/// The requests of Btrfs's type that only share blocks between open files, or tell of the file system.
const HARMLESS_BTRFS: [u32; 7] = [
    0x4004_9409, // FICLONE
    0x4020_940d, // FICLONERANGE
    0xc018_9436, // FIDEDUPERANGE
    0x8100_9431, // FS_IOC_GETFSLABEL
    0x8400_941f, // BTRFS_IOC_FS_INFO
    0xc010_9414, // BTRFS_IOC_SPACE_INFO
    0x8008_9419, // BTRFS_IOC_SUBVOL_GETFLAGS
];

/// The calls that fail with `EPERM` in a command.
pub fn command_denials(abi: Abi, isolation: Isolation, network: Network, metadata: Metadata) -> Table {
    let mut deny = Table::default();
    // Masks are mounts, so changing or copying a mount could uncover a secret or make a read-only file writable.
    deny.always(&[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_mount_setattr, SYS_move_mount]);
    deny.always(&[SYS_open_tree, OPEN_TREE_ATTR, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick]);
    // A file handle opens a file without a path, and so without passing its mask.
    deny.always(&[SYS_open_by_handle_at]);
    // The user's keyrings hold credentials, and no namespace or Landlock rule hides them.
    deny.always(&[SYS_keyctl, SYS_add_key, SYS_request_key]);
    // The kernel's log tells of the whole machine.
    deny.always(&[SYS_syslog]);
    // Kernel exploits rely on these, and building software does not.
    deny.always(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd]);
    // These load code into the kernel. Commands also lack the capability for them.
    deny.always(&[SYS_kexec_load, SYS_init_module, SYS_finit_module]);
    // These type or paste into a terminal, where a shell outside could read it as a command.
    deny.when(SYS_ioctl, &[Arg::Is(1, TIOCSTI as c_int)]);
    deny.when(SYS_ioctl, &[Arg::Is(1, TIOCLINUX as c_int)]);
    // Btrfs's requests create, snapshot, delete, list and unlock subvolumes, unseen by Landlock, the masks and the
    // supervisor. It gains new ones, so all of its type are denied but the harmless.
    let others = HARMLESS_BTRFS.map(|request| Arg::IsNot(1, request as c_int));
    deny.when(SYS_ioctl, &[&[Arg::Masked(1, 0xff00, 0x9400)], &others[..]].concat());
    // A setuid file would hand the user's identity to whoever runs it outside.
    let sets_setuid = |mode| [Arg::Masked(mode, S_ISUID as c_int, S_ISUID as c_int)];
    deny.when(SYS_fchmod, &sets_setuid(1));
    deny.when(SYS_fchmodat, &sets_setuid(2));
    deny.when(SYS_fchmodat2, &sets_setuid(2));
    #[cfg(target_arch = "x86_64")]
    deny.when(SYS_chmod, &sets_setuid(1));
    // Process 1 is the monitor. If its limit on descriptors were lowered, it could not watch the command.
    deny.when(SYS_prlimit64, &[Arg::Is(0, 1)]);

    // Other families can leave a network namespace, as AF_VSOCK does, or load a seldom used part of the kernel.
    deny.when(SYS_socket, &[AF_NETLINK, AF_INET, AF_INET6, AF_UNIX].map(|family| Arg::IsNot(0, family)));
    deny.when(SYS_socketpair, &[Arg::IsNot(0, AF_UNIX)]);
    // Programs list interfaces by NETLINK_ROUTE. The other protocols, netfilter above all, only add attack surface.
    deny.when(SYS_socket, &[Arg::Is(0, AF_NETLINK), Arg::IsNot(2, NETLINK_ROUTE)]);
    if isolation == Isolation::LandlockOnly && network == Network::Closed {
        // With no network namespace, these would be on the host's network.
        deny.when(SYS_socket, &[Arg::Is(0, AF_INET)]);
        deny.when(SYS_socket, &[Arg::Is(0, AF_INET6)]);
    }
    if !Role::Command(isolation, network).has_unix_sockets(abi) {
        // Nothing else would keep it from connecting to the host's sockets.
        deny.when(SYS_socket, &[Arg::Is(0, AF_UNIX)]);
    }
    if !Role::Command(isolation, network).has_unix_sockets(abi) || isolation.is_on_host() && !abi.guards_socket_paths()
    {
        // A pair of streams stays a pair, but a datagram socket can send to any address. A raw one is the same.
        deny.when(SYS_socketpair, &[Arg::Masked(1, 0xf, SOCK_DGRAM)]);
        deny.when(SYS_socketpair, &[Arg::Masked(1, 0xf, SOCK_RAW)]);
    }
    if isolation == Isolation::Supervised {
        deny_unsupervisable(&mut deny, abi, network);
    }

    if !abi.guards_truncation() {
        // This Landlock judges only opens for writing, and these empty a file without one.
        deny.always(&[SYS_truncate]);
        for mode in [O_RDONLY, O_ACCMODE] {
            deny.when(SYS_openat, &[Arg::Masked(2, O_TRUNC | O_ACCMODE, O_TRUNC | mode)]);
            #[cfg(target_arch = "x86_64")]
            deny.when(SYS_open, &[Arg::Masked(1, O_TRUNC | O_ACCMODE, O_TRUNC | mode)]);
        }
    }
    if metadata == Metadata::Frozen {
        // Landlock does not see a change of mode, owner or times.
        deny.always(&[SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat]);
        #[cfg(target_arch = "x86_64")]
        deny.always(&[SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat]);
        // Nor one of extended attributes, which include access control lists.
        deny.always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SETXATTRAT]);
        deny.always(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, REMOVEXATTRAT]);
    }
    if metadata == Metadata::Frozen || isolation == Isolation::Supervised {
        // Nor one of the flags that `chattr` sets, which too few commands need for a supervisor to set them.
        deny.always(&[FILE_SETATTR]);
        FILE_SETTERS.iter().for_each(|request| deny.when(SYS_ioctl, &[Arg::Is(1, *request as c_int)]));
    }
    if isolation.is_on_host() {
        // This mode asks Landlock for no right, and before ABI 5 it lets a command control any of the user's devices.
        deny.when(SYS_openat, &[Arg::Masked(2, O_ACCMODE, O_ACCMODE)]);
        #[cfg(target_arch = "x86_64")]
        deny.when(SYS_open, &[Arg::Masked(1, O_ACCMODE, O_ACCMODE)]);
        // With no pid namespace this reaches the user's other processes, and a low limit can kill one.
        deny.when(SYS_prlimit64, &[Arg::IsNot(0, 0)]);
        // With no IPC namespace these reach their POSIX message queues.
        deny.always(&[SYS_mq_open, SYS_mq_unlink]);
        // A user namespace gives capabilities, and with them more of the kernel to attack. The other tier allows
        // these for browsers, which build a sandbox of their own.
        deny.always(&[SYS_unshare, SYS_setns]);
        deny.when(SYS_clone, &[Arg::Masked(0, CLONE_NEWUSER, CLONE_NEWUSER)]);
    }
    if isolation == Isolation::LandlockOnly {
        // Nothing else would keep these from the host's System V shared memory, semaphores and message queues.
        deny.always(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl]);
        deny.always(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl]);
    }
    deny
}

/// The other ways to do what a supervisor checks in place of namespaces.
fn deny_unsupervisable(deny: &mut Table, abi: Abi, network: Network) {
    if network == Network::Closed {
        // TCP Fast Open connects without `connect`, or long after it.
        for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            deny.when(call, &[Arg::Masked(flags, MSG_FASTOPEN, MSG_FASTOPEN)]);
        }
        deny.when(SYS_setsockopt, &[Arg::Is(1, IPPROTO_TCP), Arg::Is(2, TCP_FASTOPEN_CONNECT)]);
        // Joining a group announces its address on any interface, whichever the socket is tied to.
        for (level, joins) in [
            (IPPROTO_IP, [IP_ADD_MEMBERSHIP, IP_ADD_SOURCE_MEMBERSHIP]),
            (IPPROTO_IPV6, [IPV6_ADD_MEMBERSHIP, IPV6_JOIN_ANYCAST]),
        ] {
            for join in joins.into_iter().chain([MCAST_JOIN_GROUP, MCAST_JOIN_SOURCE_GROUP]) {
                deny.when(SYS_setsockopt, &[Arg::Is(1, level), Arg::Is(2, join)]);
            }
        }
    }
    if !abi.has_scopes() {
        // These choose who gets SIGIO, and keep the choice in memory.
        deny.when(SYS_fcntl, &[Arg::Is(1, F_SETOWN_EX)]);
        deny.when(SYS_ioctl, &[Arg::Is(1, FIOSETOWN)]);
        deny.when(SYS_ioctl, &[Arg::Is(1, SIOCSPGRP)]);
    }
    // Landlock would refuse this too, but only after `EPERM` do all libraries go on to open the terminal by its name.
    deny.when(SYS_ioctl, &[Arg::Is(1, TIOCGPTPEER as c_int)]);
}
