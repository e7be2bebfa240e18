//! Seccomp: which system calls a process may make. It covers what Landlock cannot see.
//!
//! Workers run Palier's own code, so they get an allow-list. Commands run anything, so they get a deny-list.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};
use serde::{Deserialize, Serialize};

use crate::{Abi, Error, Result};

#[cfg(target_arch = "x86_64")]
pub(crate) const RENAMEAT: c_long = SYS_renameat;
/// The C library calls it here too, but the libc crate has no name for it.
#[cfg(target_arch = "aarch64")]
pub(crate) const RENAMEAT: c_long = 38;

/// What kind of process is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A worker that reads files.
    Reader,
    /// A worker that also creates and modifies them.
    Editor,
    /// A worker that also deletes and renames them.
    Manager,
    /// The index worker, which also changes modes, to get at the files that it must set aside. It takes no path from
    /// an agent. No file worker may have this role: Landlock does not confine `chmod`.
    Indexer,
    /// The recorder, which also makes symbolic links, to put them back. It takes no path from an agent either.
    Recorder,
    /// A command.
    Command(Isolation, Network),
}

/// What surrounds a command besides Landlock and seccomp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Isolation {
    /// User, mount, pid and IPC namespaces, and a network namespace unless the network is open.
    Namespaces,
    /// Nothing.
    LandlockOnly,
}

/// Whether a command shares the host's network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// It does not.
    Closed,
    /// It does.
    Open,
}

/// Whether a command can change the mode, owner, times and attributes of files. Landlock sees none of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metadata {
    /// Wherever mounts and file permissions let it.
    Changeable,
    /// Nowhere.
    Frozen,
}

impl Role {
    /// Whether the process has a network namespace with nothing in it but a loopback.
    pub fn has_private_network(self) -> bool {
        self == Self::Command(Isolation::Namespaces, Network::Closed)
    }

    /// Whether the process may make Unix sockets: only where the host's own are out of its reach.
    pub fn has_unix_sockets(self, abi: Abi) -> bool {
        match self {
            Self::Command(Isolation::Namespaces, Network::Closed) => true,
            // Abstract sockets belong to the network namespace, which here is the host's.
            Self::Command(Isolation::Namespaces, Network::Open) => abi.has_scopes(),
            Self::Command(Isolation::LandlockOnly, _) => abi.guards_socket_paths(),
            Self::Reader | Self::Editor | Self::Manager | Self::Indexer | Self::Recorder => false,
        }
    }
}

/// A compiled filter. What it refuses fails with `EPERM`, or `ENOSYS` where programs have a fallback.
#[derive(Debug)]
pub struct Filter {
    abi: Abi,
    role: Role,
    program: BpfProgram,
}

impl Filter {
    /// The filter for `role`. It refuses more on an older `abi`, where Landlock refuses less.
    pub fn new(abi: Abi, role: Role) -> Result<Self> {
        Self::with_metadata(abi, role, Metadata::Changeable)
    }

    /// The same, with a say in whether a command can change metadata. A worker's allow-list settles that by itself.
    pub fn with_metadata(abi: Abi, role: Role, metadata: Metadata) -> Result<Self> {
        let refuse = SeccompAction::Errno(EPERM as u32);
        let (table, listed, unlisted) = match role {
            Role::Command(isolation, network) => {
                (command_denials(abi, isolation, network, metadata), refuse, SeccompAction::Allow)
            }
            _ => (worker_allowances(role), SeccompAction::Allow, refuse),
        };
        let mut program = report_missing(&uninspectable(abi, role));
        program.extend(table.compile(listed, unlisted).map_err(|cause| Error::other("compile seccomp rules", cause))?);
        Ok(Self { abi, role, program })
    }

    pub(crate) fn abi(&self) -> Abi {
        self.abi
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    pub(crate) fn enforce(&self) -> Result<()> {
        seccompiler::apply_filter(&self.program).map_err(|cause| Error::other("apply seccomp", cause))
    }
}

/// Calls that keep their arguments in memory, where seccomp cannot look. `ENOSYS` makes callers use the older ones.
fn uninspectable(abi: Abi, role: Role) -> Vec<c_long> {
    let mut calls = vec![SYS_clone3, SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register];
    if !abi.guards_truncation() || !matches!(role, Role::Command(..)) {
        calls.push(SYS_openat2);
    }
    calls
}

fn worker_allowances(role: Role) -> Table {
    let mut allow = Table::default();
    // Memory, never executable.
    allow.always(&[SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise]);
    allow.when(SYS_mmap, &[Arg::Masked(2, PROT_EXEC, 0)]);
    allow.when(SYS_mprotect, &[Arg::Masked(2, PROT_EXEC, 0)]);
    // Threads, but no processes.
    allow.when(SYS_clone, &[Arg::Masked(0, CLONE_THREAD, CLONE_THREAD)]);
    allow.always(&[SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity]);
    allow.always(&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall]);
    allow.always(&[SYS_exit, SYS_exit_group, SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getrandom]);
    allow.always(&[SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep]);
    // The channel to the daemon. No call here makes or connects a socket.
    allow.always(&[SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_write, SYS_writev, SYS_ppoll]);
    // Reading. Landlock judges each open, except that before ABI 3 it does not see O_TRUNC.
    allow.when(SYS_openat, &[Arg::Masked(2, O_TRUNC, 0)]);
    allow.always(&[SYS_read, SYS_readv, SYS_pread64, SYS_lseek, SYS_close, SYS_getdents64, SYS_readlinkat, SYS_getcwd]);
    allow.always(&[SYS_fstat, SYS_newfstatat, SYS_statx, SYS_fstatfs, SYS_faccessat, SYS_faccessat2, SYS_flock]);
    allow.always(&[SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch]);
    // Not F_SETOWN, which aims SIGIO at any process.
    for command in [F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC] {
        allow.when(SYS_fcntl, &[Arg::Is(1, command)]);
    }
    #[cfg(target_arch = "x86_64")]
    allow.always(&[SYS_readlink, SYS_poll]);

    if role != Role::Reader {
        allow.always(&[SYS_pwrite64, SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_fdatasync, SYS_mkdirat]);
    }
    if role == Role::Recorder {
        allow.always(&[SYS_symlinkat, SYS_fgetxattr, SYS_syncfs]);
        allow.when(SYS_fchmod, &[Arg::Masked(1, S_ISUID as c_int, 0)]);
        // With no path, for an open file: a copy of a build output keeps its time.
        allow.when(SYS_utimensat, &[Arg::Is(1, 0)]);
    }
    if matches!(role, Role::Indexer | Role::Recorder) {
        allow.when(SYS_fchmodat, &[Arg::Masked(2, S_ISUID as c_int, 0)]);
    }
    if matches!(role, Role::Manager | Role::Indexer | Role::Recorder) {
        allow.always(&[SYS_unlinkat, RENAMEAT, SYS_renameat2]);
    }
    allow
}

fn command_denials(abi: Abi, isolation: Isolation, network: Network, metadata: Metadata) -> Table {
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
    // Process 1 is the keeper. With no descriptors to spare, it could not watch the command's limits.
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

/// A test of the argument at an index. Only the low 32 bits count, as they do for the kernel in every use here.
#[derive(Clone, Copy)]
pub(crate) enum Arg {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// The bits of the first value equal the second.
    Masked(u8, c_int, c_int),
}

/// System calls, each with the sets of tests under which it matches. No sets means always.
#[derive(Default)]
pub(crate) struct Table(pub BTreeMap<c_long, Vec<Vec<Arg>>>);

impl Table {
    pub fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|&call| (call, Vec::new())));
    }

    pub fn when(&mut self, call: c_long, all_of: &[Arg]) {
        self.0.entry(call).or_default().push(all_of.to_vec());
    }

    /// The compiled program kills a process that uses another architecture's numbers, such as i386's.
    pub fn compile(
        self,
        listed: SeccompAction,
        unlisted: SeccompAction,
    ) -> std::result::Result<BpfProgram, seccompiler::BackendError> {
        let condition = |arg| {
            let (index, op, value) = match arg {
                Arg::Is(index, value) => (index, SeccompCmpOp::Eq, value),
                Arg::IsNot(index, value) => (index, SeccompCmpOp::Ne, value),
                Arg::Masked(index, mask, value) => (index, SeccompCmpOp::MaskedEq(u64::from(mask as u32)), value),
            };
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, u64::from(value as u32))
        };
        let mut rules = BTreeMap::new();
        for (call, sets) in self.0 {
            let rule = |set: Vec<Arg>| {
                SeccompRule::new(set.into_iter().map(condition).collect::<std::result::Result<_, _>>()?)
            };
            rules.insert(call, sets.into_iter().map(rule).collect::<std::result::Result<_, _>>()?);
        }
        SeccompFilter::new(rules, unlisted, listed, std::env::consts::ARCH.try_into()?)?.try_into()
    }
}

/// Instructions that answer `ENOSYS` for `calls` and for the x32 ABI, whose numbers would slip past a deny-list.
/// They are written out since seccompiler has one action for a filter, and no test for a range of numbers.
fn report_missing(calls: &[c_long]) -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let instruction = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let tests = calls.iter().map(|&call| (BPF_JEQ, call as u32)).chain([(BPF_JGE, X32_BIT)]);
    let mut program = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for (test, number) in tests {
        program.push(instruction(BPF_JMP | test | BPF_K, number, 1));
        program.push(instruction(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32, 0));
    }
    program
}
