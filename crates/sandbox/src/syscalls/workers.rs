//! The system calls that workers may make. They run Palier's own code, so this is an allow-list.
//!
//! No worker can start a process, signal one, make memory executable, or make, connect or accept a socket.

use libc::*;

use super::role::Role;
use super::table::{Arg, RENAMEAT, Table};

pub(super) fn worker_allowances(role: Role) -> Table {
    let sections: &[fn(&mut Table)] = match role {
        Role::Parser => &[],
        Role::Proxy => &[relay_sockets],
        Role::Planner => &[read_files, follow_paths],
        Role::Tunnel => &[relay_sockets, take_over_pipes],
        Role::Reader => &[start_threads, read_files],
        Role::Editor => &[start_threads, read_files, write_files],
        Role::Manager => &[start_threads, read_files, write_files, delete_and_rename],
        Role::Indexer => &[start_threads, read_files, write_files, delete_and_rename, change_modes, watch_tree],
        Role::Recorder => {
            &[start_threads, read_files, write_files, delete_and_rename, change_modes, restore_files, watch_tree]
        }
        Role::Store => &[start_threads, read_files, write_files, keep_database],
        // Commands get a deny-list instead.
        Role::Command(..) => return Table::default(),
    };
    let mut allow = Table::default();
    compute_and_answer(&mut allow);
    sections.iter().for_each(|section| section(&mut allow));
    allow
}

/// What every worker needs. The parser gets no more, so it cannot even learn whether a path exists.
fn compute_and_answer(allow: &mut Table) {
    // Memory, never executable.
    allow.always(&[SYS_brk, SYS_munmap, SYS_mremap, SYS_madvise]);
    allow.when(SYS_mmap, &[Arg::Masked(2, PROT_EXEC, 0)]);
    allow.when(SYS_mprotect, &[Arg::Masked(2, PROT_EXEC, 0)]);
    // What the Rust and C runtimes use for locks, stack overflows, hash seeds, time and exit.
    allow.always(&[SYS_futex, SYS_sched_yield]);
    allow.always(&[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall]);
    allow.always(&[SYS_exit, SYS_exit_group, SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getrandom]);
    allow.always(&[SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep]);
    // The descriptors that it was given. With MSG_FASTOPEN, sending would connect a closed TCP socket to any address.
    allow.always(&[SYS_recvfrom, SYS_recvmsg, SYS_write, SYS_writev, SYS_ppoll]);
    allow.when(SYS_sendto, &[Arg::Masked(3, MSG_FASTOPEN, 0)]);
    allow.when(SYS_sendmsg, &[Arg::Masked(2, MSG_FASTOPEN, 0)]);
}

/// The proxy's event loop, on sockets that the daemon has accepted or connected. It can set no option on them.
fn relay_sockets(allow: &mut Table) {
    allow.always(&[SYS_epoll_ctl, SYS_epoll_pwait, SYS_read, SYS_shutdown, SYS_close]);
    #[cfg(target_arch = "x86_64")]
    allow.always(&[SYS_epoll_wait]);
    // Debug builds check that a socket is open and does not block.
    allow.when(SYS_fcntl, &[Arg::Is(1, F_GETFD)]);
    allow.when(SYS_fcntl, &[Arg::Is(1, F_GETFL)]);
}

/// The tunnel copies the descriptors that it is given, and makes them non-blocking.
fn take_over_pipes(allow: &mut Table) {
    allow.when(SYS_fcntl, &[Arg::Is(1, F_DUPFD_CLOEXEC)]);
    allow.when(SYS_ioctl, &[Arg::Is(1, FIONBIO as c_int)]);
}

/// Threads, but no processes.
fn start_threads(allow: &mut Table) {
    allow.when(SYS_clone, &[Arg::Masked(0, CLONE_THREAD, CLONE_THREAD)]);
    allow.always(&[SYS_set_robust_list, SYS_rseq, SYS_sched_getaffinity]);
}

fn read_files(allow: &mut Table) {
    // Landlock judges each open, except that before ABI 3 it does not see O_TRUNC.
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
}

/// `openat2` follows a whole path at once. Where Landlock would not see its O_TRUNC, the filter still reports it missing.
fn follow_paths(allow: &mut Table) {
    allow.always(&[SYS_openat2]);
}

/// Landlock decides where a file can be opened for writing, or a directory made.
fn write_files(allow: &mut Table) {
    allow.always(&[SYS_pwrite64, SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_fdatasync, SYS_mkdirat]);
}

fn delete_and_rename(allow: &mut Table) {
    allow.always(&[SYS_unlinkat, RENAMEAT, SYS_renameat2]);
}

/// Landlock does not confine `chmod`, so this is only for workers that take no path from an agent. Never set-user-ID.
fn change_modes(allow: &mut Table) {
    allow.when(SYS_fchmodat, &[Arg::Masked(2, S_ISUID as c_int, 0)]);
}

/// Putting files back as they were.
fn restore_files(allow: &mut Table) {
    allow.always(&[SYS_symlinkat, SYS_fgetxattr, SYS_syncfs]);
    allow.when(SYS_fchmod, &[Arg::Masked(1, S_ISUID as c_int, 0)]);
    // With no path, for an open file: a copy of a build output keeps its time.
    allow.when(SYS_utimensat, &[Arg::Is(1, 0)]);
}

/// The undo store.
fn keep_database(allow: &mut Table) {
    // SQLite locks ranges of its files. Landlock lets the store delete only its logs of claims.
    allow.when(SYS_fcntl, &[Arg::Is(1, F_GETLK)]);
    allow.when(SYS_fcntl, &[Arg::Is(1, F_SETLK)]);
    allow.always(&[SYS_unlinkat]);
    // Before version 2.33, glibc makes the older calls for `stat` too.
    #[cfg(target_arch = "x86_64")]
    allow.always(&[SYS_unlink, SYS_stat, SYS_lstat]);
}

/// The workspace worker tells the daemon through an eventfd that the tree has changed.
fn watch_tree(allow: &mut Table) {
    allow.always(&[SYS_eventfd2]);
}
