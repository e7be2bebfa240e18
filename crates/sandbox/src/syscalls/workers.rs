//! The system calls that workers may make. They run Palier's own code, so this is an allow-list.

use libc::*;

use super::role::Role;
use super::table::{Arg, RENAMEAT, Table};

pub(super) fn worker_allowances(role: Role) -> Table {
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
    if role == Role::Parser {
        return allow;
    }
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

    if !matches!(role, Role::Reader | Role::Proxy) {
        allow.always(&[SYS_pwrite64, SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_fdatasync, SYS_mkdirat]);
    }
    if role == Role::Store {
        // SQLite locks ranges of its files. Landlock lets the store delete only its logs of claims.
        allow.when(SYS_fcntl, &[Arg::Is(1, F_GETLK)]);
        allow.when(SYS_fcntl, &[Arg::Is(1, F_SETLK)]);
        allow.always(&[SYS_unlinkat]);
        #[cfg(target_arch = "x86_64")]
        allow.always(&[SYS_unlink]);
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
