//! The system calls that commands may not make. They run anything, so this is a deny-list.

use libc::*;

use super::{Arg, Isolation, Metadata, Network, Role, Table};
use crate::Abi;

pub(super) fn command_denials(abi: Abi, isolation: Isolation, network: Network, metadata: Metadata) -> Table {
    /// `open_tree_attr`, which has this number on every architecture.
    const OPEN_TREE_ATTR: c_long = 467;
    let role = Role::Command(isolation, network);
    let mut deny = Table::default();
    // Mounts hold the masks in place, and a file handle opens a file by a route that has no path.
    deny.always(&[SYS_mount, SYS_umount2, SYS_pivot_root, SYS_mount_setattr, SYS_move_mount, SYS_open_tree]);
    deny.always(&[OPEN_TREE_ATTR, SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_open_by_handle_at]);
    // The user's keyrings and the kernel's log belong to no namespace.
    deny.always(&[SYS_keyctl, SYS_add_key, SYS_request_key, SYS_syslog]);
    // Much attacked, and not needed to build software.
    deny.always(&[SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_kexec_load, SYS_init_module, SYS_finit_module]);
    // Typing into a terminal.
    deny.when(SYS_ioctl, &[Arg::Is(1, TIOCSTI as c_int)]);
    deny.when(SYS_ioctl, &[Arg::Is(1, TIOCLINUX as c_int)]);
    // Btrfs makes, snapshots and deletes subvolumes by these, unseen by Landlock and by the supervisor.
    for request in [0x9401, 0x940e, 0x940f, 0x9417, 0x9418, 0x943f] {
        deny.when(SYS_ioctl, &[Arg::Masked(1, 0xffff, request)]);
    }
    // A setuid file would hand the user's identity to whoever runs it outside.
    for (call, mode) in [(SYS_fchmod, 1), (SYS_fchmodat, 2), (SYS_fchmodat2, 2)] {
        deny.when(call, &[Arg::Masked(mode, S_ISUID as c_int, S_ISUID as c_int)]);
    }
    #[cfg(target_arch = "x86_64")]
    deny.when(SYS_chmod, &[Arg::Masked(1, S_ISUID as c_int, S_ISUID as c_int)]);

    // Every family but these: AF_VSOCK, for one, crosses network namespaces.
    let mut families = vec![AF_NETLINK];
    if isolation == Isolation::Namespaces || network == Network::Open {
        families.extend([AF_INET, AF_INET6]);
    }
    if role.has_unix_sockets(abi) {
        families.push(AF_UNIX);
    } else {
        // A pair of streams stays a pair, but a datagram socket can be aimed at any address afterwards.
        deny.when(SYS_socketpair, &[Arg::Masked(1, 0xf, SOCK_DGRAM)]);
        deny.when(SYS_socketpair, &[Arg::Masked(1, 0xf, SOCK_RAW)]);
    }
    deny.when(SYS_socket, &families.into_iter().map(|family| Arg::IsNot(0, family)).collect::<Vec<_>>());
    deny.when(SYS_socketpair, &[Arg::IsNot(0, AF_UNIX)]);
    // Listing interfaces is routine. The rest of netlink, netfilter above all, is attack surface.
    deny.when(SYS_socket, &[Arg::Is(0, AF_NETLINK), Arg::IsNot(2, NETLINK_ROUTE)]);

    if !abi.guards_truncation() {
        // Opening for writing is judged by Landlock. These empty a file without doing so.
        deny.always(&[SYS_truncate]);
        for mode in [O_RDONLY, O_ACCMODE] {
            deny.when(SYS_openat, &[Arg::Masked(2, O_TRUNC | O_ACCMODE, O_TRUNC | mode)]);
            #[cfg(target_arch = "x86_64")]
            deny.when(SYS_open, &[Arg::Masked(1, O_TRUNC | O_ACCMODE, O_TRUNC | mode)]);
        }
    }
    if metadata == Metadata::Frozen {
        /// `setxattrat`, `removexattrat` and `file_setattr`, which have these numbers on every architecture.
        const RECENT: [c_long; 3] = [463, 466, 469];
        const FS_IOC_FSSETXATTR: c_int = 0x401c_5820;
        deny.always(&[SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat]);
        deny.always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr]);
        deny.always(&RECENT);
        #[cfg(target_arch = "x86_64")]
        deny.always(&[SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat]);
        deny.when(SYS_ioctl, &[Arg::Is(1, FS_IOC_SETFLAGS as c_int)]);
        deny.when(SYS_ioctl, &[Arg::Is(1, FS_IOC_FSSETXATTR)]);
    }
    // Process 1 is the monitor. With no descriptors to spare, it could not watch the command's limits.
    deny.when(SYS_prlimit64, &[Arg::Is(0, 1)]);
    if isolation == Isolation::LandlockOnly {
        // With no namespaces these reach the user's other processes: a limit can kill one.
        deny.when(SYS_prlimit64, &[Arg::IsNot(0, 0)]);
        deny.always(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl]);
        deny.always(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink]);
        // The other tier leaves these to browsers, which build a sandbox of their own.
        deny.always(&[SYS_unshare, SYS_setns]);
        deny.when(SYS_clone, &[Arg::Masked(0, CLONE_NEWUSER, CLONE_NEWUSER)]);
    }
    deny
}
