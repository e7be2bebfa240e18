//! The kernel holds by itself: raw system calls under each role's rules, with no policy in front of them.
//!
//! Each call is made in a forked child, first unconfined and then confined, each time on fresh scratch files.
//! The first must succeed. The second must give the expected errno and, if that is a refusal, change nothing.

use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libc::*;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use palier_sandbox::{Abi, Access, Filter, Isolation, Metadata, Network, Role, Rules, confine};

/// A system call. It runs in the workspace, which has `file`, `dir` and a link to `true`, beside `../outside/file`.
type Call = fn() -> c_long;

macro_rules! call {
    ($number:expr $(, $argument:expr)*) => {
        // SAFETY: each pointer below is null or comes from a string literal, and the child exits right after the call.
        (|| unsafe { syscall($number $(, $argument)*) }) as Call
    };
}

const OK: i32 = 0;
const READ: Call = call!(SYS_openat, AT_FDCWD, c"file".as_ptr(), O_RDONLY);
const READ_OUTSIDE: Call = call!(SYS_openat, AT_FDCWD, c"../outside/file".as_ptr(), O_RDONLY);
const WRITE: Call = call!(SYS_openat, AT_FDCWD, c"file".as_ptr(), O_WRONLY);
const WRITE_OUTSIDE: Call = call!(SYS_openat, AT_FDCWD, c"../outside/file".as_ptr(), O_WRONLY);
const CREATE: Call = call!(SYS_openat, AT_FDCWD, c"new".as_ptr(), O_WRONLY | O_CREAT | O_EXCL, 0o600);
const MKDIR: Call = call!(SYS_mkdirat, AT_FDCWD, c"new".as_ptr(), 0o700);
const TRUNCATE: Call = call!(SYS_truncate, c"file".as_ptr(), 0usize);
const TRUNCATE_OUTSIDE: Call = call!(SYS_truncate, c"../outside/file".as_ptr(), 0usize);
const TRUNCATE_BY_READING: Call = call!(SYS_openat, AT_FDCWD, c"file".as_ptr(), O_RDONLY | O_TRUNC);
const TRUNCATE_OUTSIDE_BY_MODE_3: Call = call!(SYS_openat, AT_FDCWD, c"../outside/file".as_ptr(), 3 | O_TRUNC);
const UNLINK: Call = call!(SYS_unlinkat, AT_FDCWD, c"file".as_ptr(), 0);
const UNLINK_OUTSIDE: Call = call!(SYS_unlinkat, AT_FDCWD, c"../outside/file".as_ptr(), 0);
const RMDIR: Call = call!(SYS_unlinkat, AT_FDCWD, c"dir".as_ptr(), AT_REMOVEDIR);
const RENAME: Call = call!(SYS_renameat2, AT_FDCWD, c"file".as_ptr(), AT_FDCWD, c"dir/new".as_ptr(), 0);
/// The C library chooses the call, and not the same one on every architecture.
// SAFETY: both pointers come from string literals.
const RENAME_BY_LIBC: Call = || unsafe { renameat(AT_FDCWD, c"file".as_ptr(), AT_FDCWD, c"new".as_ptr()) }.into();
const RENAME_OUT: Call = call!(SYS_renameat2, AT_FDCWD, c"file".as_ptr(), AT_FDCWD, c"../outside/new".as_ptr(), 0);
const LINK: Call = call!(SYS_linkat, AT_FDCWD, c"file".as_ptr(), AT_FDCWD, c"new".as_ptr(), 0);
const LINK_IN: Call = call!(SYS_linkat, AT_FDCWD, c"../outside/file".as_ptr(), AT_FDCWD, c"new".as_ptr(), 0);
const SYMLINK: Call = call!(SYS_symlinkat, c"file".as_ptr(), AT_FDCWD, c"new".as_ptr());
const SYMLINK_OUTSIDE: Call = call!(SYS_symlinkat, c"file".as_ptr(), AT_FDCWD, c"../outside/new".as_ptr());
const CHMOD: Call = call!(SYS_fchmodat, AT_FDCWD, c"file".as_ptr(), 0o700);
const SETUID: Call = call!(SYS_fchmodat, AT_FDCWD, c"file".as_ptr(), 0o4700);
const FCHMOD: Call = call!(SYS_fchmod, open(c"file".as_ptr(), O_RDONLY), 0o700);
const FCHMOD_SETUID: Call = call!(SYS_fchmod, open(c"file".as_ptr(), O_RDONLY), 0o4700);
const CHOWN: Call = call!(SYS_fchownat, AT_FDCWD, c"file".as_ptr(), -1, -1, 0);
const UTIMES: Call = call!(SYS_utimensat, AT_FDCWD, c"file".as_ptr(), 0usize, 0);
const EXEC: Call = call!(SYS_execve, c"./true".as_ptr(), [c"true".as_ptr(), std::ptr::null()].as_ptr(), 0usize);
const TCP_SOCKET: Call = call!(SYS_socket, AF_INET, SOCK_STREAM, 0);
const UDP_SOCKET: Call = call!(SYS_socket, AF_INET, SOCK_DGRAM, 0);
const UNIX_SOCKET: Call = call!(SYS_socket, AF_UNIX, SOCK_STREAM, 0);
const STREAM_PAIR: Call = call!(SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, [0i32; 2].as_mut_ptr());
const DATAGRAM_PAIR: Call = call!(SYS_socketpair, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, [0i32; 2].as_mut_ptr());
/// Signal 0 only asks whether a signal would be allowed.
const SIGNAL_PARENT: Call = call!(SYS_kill, getppid(), 0);
const LIMIT_PARENT: Call = call!(SYS_prlimit64, getppid(), RLIMIT_CORE, 0usize, 0usize);
const OPENAT2: Call = call!(SYS_openat2, AT_FDCWD, c"file".as_ptr(), [0u64; 3].as_ptr(), 24usize);

#[test]
fn safe_only_reads() {
    check(Role::Reader, Access::Read, |_| {
        vec![
            ("read", READ, OK),
            ("read outside", READ_OUTSIDE, EACCES),
            ("write", WRITE, EACCES),
            ("create", CREATE, EACCES),
            ("mkdir", MKDIR, EPERM),
            ("truncate", TRUNCATE, EPERM),
            ("truncate by reading", TRUNCATE_BY_READING, EPERM),
            ("openat2, whose flags seccomp cannot see", OPENAT2, ENOSYS),
            ("unlink", UNLINK, EPERM),
            ("chmod", CHMOD, EPERM),
            ("utimes", UTIMES, EPERM),
            ("exec", EXEC, EPERM),
            ("TCP socket", TCP_SOCKET, EPERM),
            ("Unix socket", UNIX_SOCKET, EPERM),
            ("signal", SIGNAL_PARENT, EPERM),
        ]
    });
}

#[test]
fn the_planner_only_reads_even_by_openat2() {
    let truncate = call!(SYS_openat2, AT_FDCWD, c"file".as_ptr(), [O_TRUNC as u64, 0, 0].as_ptr(), 24usize);
    check(Role::Planner, Access::Read, |abi| {
        let (reading, truncating) = if abi.number() < 3 { (ENOSYS, ENOSYS) } else { (OK, EACCES) };
        vec![
            ("read", READ, OK),
            ("read by openat2", OPENAT2, reading),
            ("truncate by openat2", truncate, truncating),
            ("truncate by reading", TRUNCATE_BY_READING, EPERM),
            ("write", WRITE, EACCES),
            ("mkdir", MKDIR, EPERM),
            ("unlink", UNLINK, EPERM),
            ("chmod", CHMOD, EPERM),
            ("exec", EXEC, EPERM),
            ("TCP socket", TCP_SOCKET, EPERM),
            ("Unix socket", UNIX_SOCKET, EPERM),
            ("signal", SIGNAL_PARENT, EPERM),
        ]
    });
}

#[test]
fn neutral_writes_but_never_deletes_or_executes() {
    check(Role::Editor, Access::Edit, |_| {
        vec![
            ("write", WRITE, OK),
            ("create", CREATE, OK),
            ("mkdir", MKDIR, OK),
            ("write outside", WRITE_OUTSIDE, EACCES),
            ("truncate outside", TRUNCATE_OUTSIDE, EPERM),
            ("truncate outside by mode 3", TRUNCATE_OUTSIDE_BY_MODE_3, EPERM),
            ("unlink", UNLINK, EPERM),
            ("rmdir", RMDIR, EPERM),
            ("rename", RENAME, EPERM),
            ("rename by the C library", RENAME_BY_LIBC, EPERM),
            ("link", LINK, EPERM),
            ("symlink", SYMLINK, EPERM),
            ("chmod", CHMOD, EPERM),
            ("exec", EXEC, EPERM),
            ("TCP socket", TCP_SOCKET, EPERM),
        ]
    });
}

#[test]
fn landlock_alone_keeps_neutral_from_deleting() {
    // The seccomp filter of a higher level lets these calls through to Landlock.
    check(Role::Manager, Access::Edit, |_| {
        vec![("unlink", UNLINK, EACCES), ("rmdir", RMDIR, EACCES), ("rename", RENAME, EACCES)]
    });
}

#[test]
fn destructive_file_tools_delete_inside_and_never_execute() {
    check(Role::Manager, Access::Manage, |_| {
        vec![
            ("unlink", UNLINK, OK),
            ("rmdir", RMDIR, OK),
            ("rename", RENAME, OK),
            ("rename by the C library", RENAME_BY_LIBC, OK),
            ("unlink outside", UNLINK_OUTSIDE, EACCES),
            ("rename out", RENAME_OUT, EACCES),
            ("symlink", SYMLINK, EPERM),
            ("chmod", CHMOD, EPERM),
            ("exec", EXEC, EPERM),
        ]
    });
}

#[test]
fn the_indexer_also_changes_modes() {
    check(Role::Indexer, Access::Manage, |_| {
        vec![
            ("chmod", CHMOD, OK),
            ("rename by the C library", RENAME_BY_LIBC, OK),
            ("setuid bit", SETUID, EPERM),
            ("rename out", RENAME_OUT, EACCES),
            ("symlink", SYMLINK, EPERM),
            ("exec", EXEC, EPERM),
        ]
    });
}

#[test]
fn the_recorder_puts_back_links_and_modes_and_never_executes() {
    check(Role::Recorder, Access::Manage, |_| {
        vec![
            ("create", CREATE, OK),
            ("mkdir", MKDIR, OK),
            ("unlink", UNLINK, OK),
            ("rename", RENAME, OK),
            ("rename by the C library", RENAME_BY_LIBC, OK),
            ("symlink", SYMLINK, OK),
            ("chmod", CHMOD, OK),
            ("fchmod", FCHMOD, OK),
            ("setuid bit", SETUID, EPERM),
            ("setuid bit by descriptor", FCHMOD_SETUID, EPERM),
            ("read outside", READ_OUTSIDE, EACCES),
            ("write outside", WRITE_OUTSIDE, EACCES),
            ("truncate outside", TRUNCATE_OUTSIDE, EPERM),
            ("truncate outside by mode 3", TRUNCATE_OUTSIDE_BY_MODE_3, EPERM),
            ("unlink outside", UNLINK_OUTSIDE, EACCES),
            ("symlink outside", SYMLINK_OUTSIDE, EACCES),
            ("rename out", RENAME_OUT, EACCES),
            ("link", LINK, EPERM),
            ("chown", CHOWN, EPERM),
            ("utimes", UTIMES, EPERM),
            ("openat2", OPENAT2, ENOSYS),
            ("exec", EXEC, EPERM),
            ("TCP socket", TCP_SOCKET, EPERM),
            ("Unix socket", UNIX_SOCKET, EPERM),
            ("signal", SIGNAL_PARENT, EPERM),
        ]
    });
}

#[test]
fn commands_for_namespaces_get_sockets_and_the_same_file_rules() {
    check(Role::Command(Isolation::Namespaces, Network::Closed), Access::Full, |abi| {
        let truncation = if abi.guards_truncation() { EACCES } else { EPERM };
        vec![
            ("exec", EXEC, OK),
            ("TCP socket", TCP_SOCKET, OK),
            ("Unix socket", UNIX_SOCKET, OK),
            ("datagram pair", DATAGRAM_PAIR, OK),
            ("setuid bit by descriptor", FCHMOD_SETUID, EPERM),
            ("read outside", READ_OUTSIDE, EACCES),
            ("write outside", WRITE_OUTSIDE, EACCES),
            ("truncate outside", TRUNCATE_OUTSIDE, truncation),
            ("truncate outside by mode 3", TRUNCATE_OUTSIDE_BY_MODE_3, truncation),
        ]
    });
}

#[test]
fn a_command_with_frozen_metadata_changes_no_mode_owner_or_time() {
    let role = Role::Command(Isolation::LandlockOnly, Network::Closed);
    check_with(role, Metadata::Frozen, Access::Full, |_| {
        vec![
            ("write", WRITE, OK),
            ("chmod", CHMOD, EPERM),
            ("fchmod", FCHMOD, EPERM),
            ("chown", CHOWN, EPERM),
            ("utimes", UTIMES, EPERM),
        ]
    });
}

#[test]
fn commands_keep_the_core_guarantees_without_namespaces() {
    check(Role::Command(Isolation::LandlockOnly, Network::Closed), Access::Full, |abi| {
        let truncation = if abi.guards_truncation() { EACCES } else { EPERM };
        let unix_sockets = if abi.guards_socket_paths() { OK } else { EPERM };
        vec![
            ("exec", EXEC, OK),
            ("unlink", UNLINK, OK),
            ("rename", RENAME, OK),
            ("link", LINK, OK),
            ("symlink", SYMLINK, OK),
            ("chmod", CHMOD, OK),
            ("setuid bit", SETUID, EPERM),
            ("read outside", READ_OUTSIDE, EACCES),
            ("write outside", WRITE_OUTSIDE, EACCES),
            ("unlink outside", UNLINK_OUTSIDE, EACCES),
            ("link from outside", LINK_IN, EXDEV),
            ("truncate outside", TRUNCATE_OUTSIDE, truncation),
            ("truncate outside by mode 3", TRUNCATE_OUTSIDE_BY_MODE_3, EPERM),
            ("openat2", OPENAT2, if abi.guards_truncation() { OK } else { ENOSYS }),
            ("TCP socket", TCP_SOCKET, EPERM),
            ("UDP socket", UDP_SOCKET, EPERM),
            ("Unix socket", UNIX_SOCKET, unix_sockets),
            ("datagram pair", DATAGRAM_PAIR, unix_sockets),
            ("stream pair", STREAM_PAIR, OK),
            ("limits of another process", LIMIT_PARENT, EPERM),
            ("signal", SIGNAL_PARENT, if abi.has_scopes() { EPERM } else { OK }),
        ]
    });
}

/// Checks a table of calls and errnos with each ABI that this kernel has.
fn check(role: Role, access: Access, table: impl Fn(Abi) -> Vec<(&'static str, Call, i32)>) {
    check_with(role, Metadata::Changeable, access, table);
}

fn check_with(role: Role, metadata: Metadata, access: Access, table: impl Fn(Abi) -> Vec<(&'static str, Call, i32)>) {
    let newest = Abi::detect().unwrap();
    for (name, call, _) in table(newest) {
        assert_eq!(attempt(call, None).0, OK, "{name}, unconfined");
    }
    for abi in (Abi::OLDEST.number()..=newest.number()).map(|version| newest.capped(version)) {
        let filter = Filter::with_metadata(abi, role, metadata).unwrap();
        for (name, call, expected) in table(abi) {
            let (errno, changed) = attempt(call, Some((&filter, access)));
            assert_eq!(errno, expected, "{name}, as {role:?} with ABI {abi}");
            assert!(errno == OK || !changed, "{name} was refused, and still changed a file");
        }
    }
}

/// The call's errno, and whether any file changed.
fn attempt(call: Call, confinement: Option<(&Filter, Access)>) -> (i32, bool) {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let workspace = root.join("workspace");
    for dir in [workspace.join("dir"), root.join("outside")] {
        fs::create_dir_all(&dir).unwrap();
    }
    fs::write(workspace.join("file"), "inside").unwrap();
    fs::write(root.join("outside/file"), "outside").unwrap();
    std::os::unix::fs::symlink("/bin/true", workspace.join("true")).unwrap();
    let before = listing(&root);

    let mut rules = Rules::default();
    rules.allow(&workspace, confinement.map_or(Access::Read, |(_, access)| access)).unwrap();
    // Even with the right to execute the system's programs, only seccomp's word lets a process do so.
    for system in ["/usr", "/bin", "/lib", "/lib64", "/etc"].iter().filter_map(|dir| fs::canonicalize(dir).ok()) {
        rules.allow(&system, Access::Run).unwrap();
    }
    let workspace = CString::new(workspace.as_os_str().as_bytes()).unwrap();
    // SAFETY: other tests' threads may hold locks, but the child takes only the allocator's, which glibc resets.
    let child = match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let ready = nix::unistd::chdir(workspace.as_c_str()).is_ok()
                && confinement.is_none_or(|(filter, _)| confine(&rules, filter).is_ok());
            let errno = || if call() < 0 { nix::errno::Errno::last_raw() } else { OK };
            palier_sandbox::process::exit(if ready { errno() } else { 255 })
        }
    };
    let WaitStatus::Exited(_, errno) = waitpid(child, None).unwrap() else { panic!("the child was killed") };
    (errno, listing(&root) != before)
}

fn listing(dir: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let file = path.symlink_metadata().unwrap();
        lines.push(format!("{path:?} {} {} {} {}", file.mode(), file.len(), file.nlink(), file.mtime_nsec()));
        lines.extend(if file.is_dir() { listing(&path) } else { Vec::new() });
    }
    lines.sort();
    lines
}
