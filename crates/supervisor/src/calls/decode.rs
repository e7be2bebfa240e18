//! From a call's number and registers to what it means.

use nix::libc::*;
use palier_sandbox::RENAMEAT;
use palier_sandbox::ipc::IpcKind::{self, Memory, Queue, Semaphores};

use super::{
    Address, Buffer, Change, Incidental, IpcCall, Message, PathArg, Read, SocketCall, Syscall, Target, TimeFormat,
};

pub type Decode = fn([u64; 6]) -> Syscall;

/// The flags of an open that can change something, each of which suffices.
pub const WRITING: [c_int; 4] = [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC];
// The libc crate has no names for these. Their numbers are the same on every architecture.
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
const CWD: u64 = AT_FDCWD as u64;
const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;

pub const CHANGES: &[(c_long, Decode)] = &[
    (SYS_mkdirat, |[dir, path, mode, ..]| change(at(dir, path, NOFOLLOW), Change::MakeDir { mode: mode as u32 })),
    (SYS_mknodat, |[dir, path, mode, ..]| change(at(dir, path, NOFOLLOW), Change::MakeNode { mode: mode as u32 })),
    (SYS_symlinkat, |[target, dir, path, ..]| change(at(dir, path, NOFOLLOW), Change::Symlink { target })),
    (SYS_linkat, |[from_dir, from, dir, path, flags, _]| {
        link(at(from_dir, from, flags), at(dir, path, NOFOLLOW), flags)
    }),
    (RENAMEAT, |[from_dir, from, dir, path, ..]| rename([from_dir, from, dir, path], 0)),
    (SYS_renameat2, |[from_dir, from, dir, path, flags, _]| rename([from_dir, from, dir, path], flags)),
    (SYS_unlinkat, |[dir, path, flags, ..]| change(at(dir, path, NOFOLLOW), Change::Remove { flags: flags as c_int })),
    (SYS_truncate, |[path, length, ..]| change(at(CWD, path, 0), Change::Truncate { length: length as i64 })),
    (SYS_fchmod, |[file, mode, ..]| chmod(open_file(file), mode)),
    (SYS_fchmodat, |[dir, path, mode, ..]| chmod(at(dir, path, 0), mode)),
    (SYS_fchmodat2, |[dir, path, mode, flags, ..]| chmod(at(dir, path, flags), mode)),
    // An access control list is an attribute, and sets the mode.
    (SYS_setxattr, |all| set_attribute(at(CWD, all[0], 0), all)),
    (SYS_lsetxattr, |all| set_attribute(at(CWD, all[0], NOFOLLOW), all)),
    (SYS_fsetxattr, |all| set_attribute(open_file(all[0]), all)),
    (SYS_umask, |_| Syscall::Umask),
    (SYS_chroot, |_| Syscall::Chroot),
    // These keep their flags in memory. Programs fall back to the older calls.
    (SYS_openat2, |_| Syscall::Skipped(ENOSYS)),
    (SETXATTRAT, |_| Syscall::Skipped(ENOSYS)),
    #[cfg(target_arch = "x86_64")]
    (SYS_creat, |[path, mode, ..]| open(CWD, path, (O_WRONLY | O_CREAT | O_TRUNC) as u64, mode)),
    #[cfg(target_arch = "x86_64")]
    (SYS_mkdir, |[path, mode, ..]| change(at(CWD, path, NOFOLLOW), Change::MakeDir { mode: mode as u32 })),
    #[cfg(target_arch = "x86_64")]
    (SYS_mknod, |[path, mode, ..]| change(at(CWD, path, NOFOLLOW), Change::MakeNode { mode: mode as u32 })),
    #[cfg(target_arch = "x86_64")]
    (SYS_symlink, |[target, path, ..]| change(at(CWD, path, NOFOLLOW), Change::Symlink { target })),
    #[cfg(target_arch = "x86_64")]
    (SYS_link, |[from, path, ..]| link(at(CWD, from, 0), at(CWD, path, NOFOLLOW), 0)),
    #[cfg(target_arch = "x86_64")]
    (SYS_rename, |[from, path, ..]| rename([CWD, from, CWD, path], 0)),
    #[cfg(target_arch = "x86_64")]
    (SYS_unlink, |[path, ..]| change(at(CWD, path, NOFOLLOW), Change::Remove { flags: 0 })),
    #[cfg(target_arch = "x86_64")]
    (SYS_rmdir, |[path, ..]| change(at(CWD, path, NOFOLLOW), Change::Remove { flags: AT_REMOVEDIR })),
    #[cfg(target_arch = "x86_64")]
    (SYS_chmod, |[path, mode, ..]| chmod(at(CWD, path, 0), mode)),
];

pub const READS: &[(c_long, Decode)] = &[
    (SYS_faccessat, |[dir, path, mode, ..]| Syscall::Read(at(dir, path, 0), Read::Access { mode: mode as c_int })),
    (SYS_faccessat2, |[dir, path, mode, flags, ..]| {
        Syscall::Read(at(dir, path, flags), Read::Access { mode: mode as c_int })
    }),
    (SYS_readlinkat, |[dir, path, into, size, ..]| Syscall::Read(at(dir, path, NOFOLLOW), Read::Link { into, size })),
    (SYS_getdents64, |[dir, into, size, ..]| Syscall::Read(open_file(dir), Read::Entries { into, size })),
    (SYS_getxattr, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Attribute)),
    (SYS_lgetxattr, |[path, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Attribute)),
    (SYS_listxattr, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Attributes)),
    (SYS_llistxattr, |[path, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Attributes)),
    #[cfg(target_arch = "x86_64")]
    (SYS_stat, |[path, into, ..]| Syscall::Read(at(CWD, path, 0), Read::Stat { into })),
    #[cfg(target_arch = "x86_64")]
    (SYS_access, |[path, mode, ..]| Syscall::Read(at(CWD, path, 0), Read::Access { mode: mode as c_int })),
    #[cfg(target_arch = "x86_64")]
    (SYS_readlink, |[path, into, size, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Link { into, size })),
];

/// The other calls that look a path up.
pub const LOOKUPS: &[(c_long, Decode)] = &[
    (SYS_execve, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Execute)),
    (SYS_chdir, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Other)),
    (SYS_statfs, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Other)),
    (SYS_inotify_add_watch, |[_, path, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Other)),
];

pub const INCIDENTAL: &[(c_long, Decode)] = &[
    (SYS_utimensat, |[dir, path, times, flags, ..]| set_times([dir, path, times, flags], TimeFormat::Nanoseconds)),
    (SYS_fchown, |[file, user, group, ..]| chown(open_file(file), user, group)),
    (SYS_fchownat, |[dir, path, user, group, flags, _]| chown(at(dir, path, flags), user, group)),
    (SYS_removexattr, |[path, name, ..]| remove_attribute(at(CWD, path, 0), name)),
    (SYS_lremovexattr, |[path, name, ..]| remove_attribute(at(CWD, path, NOFOLLOW), name)),
    (SYS_fremovexattr, |[file, name, ..]| remove_attribute(open_file(file), name)),
    (REMOVEXATTRAT, |_| Syscall::Skipped(ENOSYS)),
    #[cfg(target_arch = "x86_64")]
    (SYS_chown, |[path, user, group, ..]| chown(at(CWD, path, 0), user, group)),
    #[cfg(target_arch = "x86_64")]
    (SYS_lchown, |[path, user, group, ..]| chown(at(CWD, path, NOFOLLOW), user, group)),
    #[cfg(target_arch = "x86_64")]
    (SYS_utime, |[path, times, ..]| set_times([CWD, path, times, 0], TimeFormat::Seconds)),
    #[cfg(target_arch = "x86_64")]
    (SYS_utimes, |[path, times, ..]| set_times([CWD, path, times, 0], TimeFormat::Microseconds)),
    #[cfg(target_arch = "x86_64")]
    (SYS_futimesat, |[dir, path, times, ..]| set_times([dir, path, times, 0], TimeFormat::Microseconds)),
];

pub const SOCKETS: &[(c_long, Decode)] = &[
    (SYS_socket, |[family, kind, protocol, ..]| {
        Syscall::Socket(SocketCall::Make { family: family as c_int, kind: kind as c_int, protocol: protocol as c_int })
    }),
    (SYS_bind, |[socket, at, length, ..]| {
        Syscall::Socket(SocketCall::Bind { socket: socket as c_int, address: Buffer { at, length } })
    }),
    (SYS_connect, |[socket, at, length, ..]| {
        Syscall::Socket(SocketCall::Connect { socket: socket as c_int, address: Buffer { at, length } })
    }),
    (SYS_listen, |[socket, ..]| Syscall::Socket(SocketCall::Listen { socket: socket as c_int })),
];

/// These are intercepted only for the descriptors of UDP sockets.
pub const SENDS: &[(c_long, Decode)] = &[
    (SYS_write, |[socket, at, length, ..]| {
        send(socket, Message::Bytes { bytes: Buffer { at, length }, to: Buffer::default() })
    }),
    (SYS_writev, |[socket, at, length, ..]| send(socket, Message::Parts(Buffer { at, length }))),
    (SYS_sendto, |[socket, at, length, _, to, to_length]| {
        send(socket, Message::Bytes { bytes: Buffer { at, length }, to: Buffer { at: to, length: to_length } })
    }),
    (SYS_sendmsg, |[socket, header, ..]| send(socket, Message::Header(header))),
    (SYS_sendmmsg, |[socket, headers, count, ..]| match count as u32 {
        0 => Syscall::Skipped(0),
        _ => send(socket, Message::Headers(headers)),
    }),
];

pub const IPC: &[(c_long, Decode)] = &[
    (SYS_shmget, |[key, size, flags, ..]| ipc_get(Memory, key, size, flags)),
    (SYS_shmat, |[id, ..]| ipc_use(Memory, id)),
    (SYS_shmctl, |[id, request, ..]| ipc_control(Memory, id, request)),
    (SYS_semget, |[key, count, flags, ..]| ipc_get(Semaphores, key, (count as u32).into(), flags)),
    (SYS_semop, |[id, ..]| ipc_use(Semaphores, id)),
    (SYS_semtimedop, |[id, ..]| ipc_use(Semaphores, id)),
    (SYS_semctl, |[id, _, request, ..]| ipc_control(Semaphores, id, request)),
    (SYS_msgget, |[key, flags, ..]| ipc_get(Queue, key, 0, flags)),
    (SYS_msgsnd, |[id, ..]| ipc_use(Queue, id)),
    (SYS_msgrcv, |[id, ..]| ipc_use(Queue, id)),
    (SYS_msgctl, |[id, request, ..]| ipc_control(Queue, id, request)),
];

pub const SIGNALS: &[(c_long, Decode)] = &[
    (SYS_kill, |[id, number, ..]| match id as c_int {
        0 => signal(Target::OwnGroup, number, 0),
        -1 => signal(Target::All, number, 0),
        group @ ..0 => signal(Target::Group(group.wrapping_neg()), number, 0),
        process => signal(Target::Process(process), number, 0),
    }),
    (SYS_rt_sigqueueinfo, |[process, number, info, ..]| signal(Target::Process(process as c_int), number, info)),
    (SYS_tkill, |[id, number, ..]| signal(thread(None, id), number, 0)),
    (SYS_tgkill, |[process, id, number, ..]| signal(thread(Some(process), id), number, 0)),
    (SYS_rt_tgsigqueueinfo, |[process, id, number, info, ..]| signal(thread(Some(process), id), number, info)),
    (SYS_pidfd_send_signal, |[file, number, info, flags, ..]| match flags as c_int {
        0 => signal(Target::Descriptor(file as c_int), number, info),
        _ => Syscall::Skipped(EINVAL),
    }),
];

/// The calls that are intercepted only with certain arguments, which the filter names.
const CONDITIONAL: &[(c_long, Decode)] = &[
    (SYS_openat, |[dir, path, flags, mode, ..]| open(dir, path, flags, mode)),
    (SYS_fstat, |[file, into, ..]| Syscall::Read(open_file(file), Read::Stat { into })),
    (SYS_newfstatat, |[dir, path, into, flags, ..]| Syscall::Read(at(dir, path, flags), Read::Stat { into })),
    (SYS_statx, |[dir, path, flags, _, into, _]| Syscall::Read(at(dir, path, flags), Read::Statx { into })),
    (SYS_fcntl, |[_, _, owner, ..]| Syscall::SetOwner(owner as c_int)),
    // A listener of the command's own would outrank ours, once ours had gone.
    (SYS_seccomp, |_| Syscall::Skipped(EBUSY)),
    // The memory of a process that cannot dump core is closed to the supervisor. Commands dump none in any case.
    (SYS_prctl, |_| Syscall::Skipped(0)),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, |[path, flags, mode, ..]| open(CWD, path, flags, mode)),
    #[cfg(target_arch = "x86_64")]
    (SYS_lstat, |[path, into, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Stat { into })),
];

/// The call that has this number and these registers.
pub fn decode(number: c_long, arguments: [u64; 6]) -> Syscall {
    let row = [CONDITIONAL, READS, CHANGES, LOOKUPS, INCIDENTAL, SOCKETS, SENDS, IPC, SIGNALS]
        .into_iter()
        .flatten()
        .find(|(known, _)| *known == number);
    row.map_or(Syscall::Skipped(ENOSYS), |(_, decode)| decode(arguments))
}

fn at(dir: u64, path: Address, flags: u64) -> PathArg {
    let has = |flag: c_int| flags as c_int & flag != 0;
    PathArg {
        dir: dir as c_int,
        path: Some(path),
        follows: !has(AT_SYMLINK_NOFOLLOW),
        may_be_empty: has(AT_EMPTY_PATH),
        creates: false,
    }
}

fn open_file(file: u64) -> PathArg {
    // No descriptor has a negative number, not even the one that stands for the working directory.
    PathArg { dir: (file as c_int).max(-1), path: None, follows: true, may_be_empty: true, creates: false }
}

fn change(path: PathArg, change: Change) -> Syscall {
    Syscall::Change(path, change)
}

fn open(dir: u64, path: Address, flags: u64, mode: u64) -> Syscall {
    let flags = flags as c_int;
    if flags & O_PATH != 0 {
        // The kernel ignores the other flags, and cannot hand such a descriptor from a supervisor to its command.
        let path = PathArg { follows: flags & O_NOFOLLOW == 0, ..at(dir, path, 0) };
        return Syscall::Read(path, Read::Handle { closes_on_exec: flags & O_CLOEXEC != 0 });
    }
    let follows = flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL;
    let path = PathArg { follows, creates: flags & O_CREAT != 0, ..at(dir, path, 0) };
    match WRITING.iter().any(|flag| flags & flag != 0) {
        true => change(path, Change::Open { flags, mode: mode as u32 }),
        false => Syscall::Read(path, Read::Open { flags }),
    }
}

fn link(from: PathArg, to: PathArg, flags: u64) -> Syscall {
    change(to, Change::Link { from: PathArg { follows: flags as c_int & AT_SYMLINK_FOLLOW != 0, ..from } })
}

fn rename([from_dir, from, dir, path]: [u64; 4], flags: u64) -> Syscall {
    change(at(dir, path, NOFOLLOW), Change::Rename { from: at(from_dir, from, NOFOLLOW), flags: flags as u32 })
}

fn chmod(path: PathArg, mode: u64) -> Syscall {
    change(path, Change::Chmod { mode: mode as u32 })
}

fn set_attribute(path: PathArg, [_, name, value, size, flags, _]: [u64; 6]) -> Syscall {
    change(path, Change::SetAttribute { name, value, size, flags: flags as c_int })
}

fn chown(path: PathArg, user: u64, group: u64) -> Syscall {
    Syscall::Incidental(path, Incidental::Owner { user: user as u32, group: group as u32 })
}

fn set_times([dir, path, times, flags]: [u64; 4], format: TimeFormat) -> Syscall {
    let path = if path == 0 { open_file(dir) } else { at(dir, path, flags) };
    Syscall::Incidental(path, Incidental::Times { times: Some(times).filter(|times| *times != 0), format })
}

fn remove_attribute(path: PathArg, name: Address) -> Syscall {
    Syscall::Incidental(path, Incidental::RemoveAttribute { name })
}

fn send(socket: u64, message: Message) -> Syscall {
    Syscall::Socket(SocketCall::Send { socket: socket as c_int, message })
}

fn ipc_get(kind: IpcKind, key: u64, size: u64, flags: u64) -> Syscall {
    Syscall::Ipc(kind, IpcCall::Get { key: key as key_t, size: size as usize, flags: flags as c_int })
}

fn ipc_use(kind: IpcKind, id: u64) -> Syscall {
    Syscall::Ipc(kind, IpcCall::Use { id: id as c_int })
}

fn ipc_control(kind: IpcKind, id: u64, request: u64) -> Syscall {
    Syscall::Ipc(kind, IpcCall::Control { id: id as c_int, request: request as c_int })
}

fn signal(target: Target, number: u64, info: Address) -> Syscall {
    Syscall::Signal { target, signal: number as c_int, info: Some(info).filter(|info| *info != 0) }
}

fn thread(process: Option<u64>, thread: u64) -> Target {
    Target::Thread { process: process.map(|id| id as c_int), thread: thread as c_int }
}
