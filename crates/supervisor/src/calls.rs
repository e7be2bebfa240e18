//! The system calls that a supervisor intercepts. One table makes the filter and decodes what comes through it.

use nix::libc::*;
use palier_sandbox::{Arg, RENAMEAT, Table};

/// Where something lies in the caller's memory.
pub type Address = u64;

/// A path in the caller's memory, and how the call would look it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathArg {
    /// The descriptor from which a relative path starts, or `AT_FDCWD`.
    pub dir: c_int,
    /// Nothing for a call that takes a descriptor alone.
    pub path: Option<Address>,
    /// Whether a symbolic link at the end stands for its target.
    pub follows: bool,
    /// Whether an empty path stands for `dir`.
    pub may_be_empty: bool,
    /// Whether it is opened with `O_CREAT`.
    pub creates: bool,
}

/// A call, with the variants that differ only in spelling taken together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syscall {
    /// It changes a file or a directory.
    Change(PathArg, Change),
    /// It only looks, or changes what nothing obeys.
    Read(PathArg, Read),
    /// `umask`, which later calls depend on.
    Umask,
    /// `chroot`, likewise.
    Chroot,
    /// It would get around the supervisor. It is not carried out, and gives this error, or 0 for success.
    Skipped(c_int),
}

/// What a call changes at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Open { flags: c_int, mode: u32 },
    MakeDir { mode: u32 },
    MakeNode { mode: u32 },
    Symlink { target: Address },
    Link { from: PathArg },
    Rename { from: PathArg, flags: u32 },
    Remove { flags: c_int },
    Truncate { length: i64 },
    Chmod { mode: u32 },
    SetAttribute { name: Address, value: Address, size: u64, flags: c_int },
}

/// What a call asks about its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    Open {
        flags: c_int,
    },
    Stat {
        into: Address,
    },
    Statx {
        into: Address,
    },
    Access {
        mode: c_int,
    },
    Link {
        into: Address,
        size: u64,
    },
    Entries {
        into: Address,
        size: u64,
    },
    /// An extended attribute.
    Attribute,
    /// The names of the extended attributes, or a new owner or new times.
    Incidental,
}

/// How much a supervisor intercepts. Each intercepted call takes some microseconds longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Interception {
    /// Every change but a new directory, which nothing obeys.
    Files,
    /// Every change, and what git and copiers do next with a new file: `lstat`, and setting its times by path.
    #[default]
    Changes,
    /// Every read too.
    Everything,
}

/// The descriptors whose `fstat` is intercepted. Programs seldom get this far, so a supervisor can put its drafts here at no
/// cost to other files.
pub const INTERCEPTED_FILES: std::ops::Range<c_int> = 1008..1024;

type Decode = fn([u64; 6]) -> Syscall;

/// The flags of an open that can change something, each of which suffices.
const WRITING: [c_int; 4] = [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC];
/// `setxattrat`, which has this number on every architecture.
const SETXATTRAT: c_long = 463;
const CWD: u64 = AT_FDCWD as u64;
const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;

const CHANGES: &[(c_long, Decode)] = &[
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

const READS: &[(c_long, Decode)] = &[
    (SYS_faccessat, |[dir, path, mode, ..]| Syscall::Read(at(dir, path, 0), Read::Access { mode: mode as c_int })),
    (SYS_faccessat2, |[dir, path, mode, flags, ..]| {
        Syscall::Read(at(dir, path, flags), Read::Access { mode: mode as c_int })
    }),
    (SYS_readlinkat, |[dir, path, into, size, ..]| Syscall::Read(at(dir, path, NOFOLLOW), Read::Link { into, size })),
    (SYS_getdents64, |[dir, into, size, ..]| Syscall::Read(open_file(dir), Read::Entries { into, size })),
    (SYS_getxattr, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Attribute)),
    (SYS_lgetxattr, |[path, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Attribute)),
    (SYS_listxattr, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Incidental)),
    (SYS_llistxattr, |[path, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Incidental)),
    (SYS_utimensat, |[dir, path, _, flags, ..]| Syscall::Read(at(dir, path, flags), Read::Incidental)),
    (SYS_fchownat, |[dir, path, _, _, flags, _]| Syscall::Read(at(dir, path, flags), Read::Incidental)),
    #[cfg(target_arch = "x86_64")]
    (SYS_chown, |[path, ..]| Syscall::Read(at(CWD, path, 0), Read::Incidental)),
    #[cfg(target_arch = "x86_64")]
    (SYS_lchown, |[path, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Incidental)),
    #[cfg(target_arch = "x86_64")]
    (SYS_stat, |[path, into, ..]| Syscall::Read(at(CWD, path, 0), Read::Stat { into })),
    #[cfg(target_arch = "x86_64")]
    (SYS_access, |[path, mode, ..]| Syscall::Read(at(CWD, path, 0), Read::Access { mode: mode as c_int })),
    #[cfg(target_arch = "x86_64")]
    (SYS_readlink, |[path, into, size, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Link { into, size })),
];

/// The calls that are intercepted only with certain arguments, which [`intercepted`] names.
const CONDITIONAL: &[(c_long, Decode)] = &[
    (SYS_openat, |[dir, path, flags, mode, ..]| open(dir, path, flags, mode)),
    (SYS_fstat, |[file, into, ..]| Syscall::Read(open_file(file), Read::Stat { into })),
    (SYS_newfstatat, |[dir, path, into, flags, ..]| Syscall::Read(at(dir, path, flags), Read::Stat { into })),
    (SYS_statx, |[dir, path, flags, _, into, _]| Syscall::Read(at(dir, path, flags), Read::Statx { into })),
    // A listener of the command's own would outrank ours, once ours had gone.
    (SYS_seccomp, |_| Syscall::Skipped(EBUSY)),
    // The memory of a process that cannot dump core is closed to the supervisor. Commands dump none in any case.
    (SYS_prctl, |_| Syscall::Skipped(0)),
    #[cfg(target_arch = "x86_64")]
    (SYS_open, |[path, flags, mode, ..]| open(CWD, path, flags, mode)),
    #[cfg(target_arch = "x86_64")]
    (SYS_lstat, |[path, into, ..]| Syscall::Read(at(CWD, path, NOFOLLOW), Read::Stat { into })),
];

/// The calls that go to the supervisor.
pub fn intercepted(interception: Interception) -> Table {
    let numbers = |rows: &[(c_long, Decode)]| rows.iter().map(|(number, _)| *number).collect::<Vec<_>>();
    let listens = SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int;
    let mut intercepted = Table::default();
    intercepted.always(&numbers(CHANGES));
    intercepted.when(SYS_seccomp, &[Arg::Masked(1, listens, listens)]);
    intercepted.when(SYS_prctl, &[Arg::Is(0, PR_SET_DUMPABLE), Arg::Is(1, 0)]);
    for stat in [SYS_fstat, SYS_newfstatat, SYS_statx] {
        intercepted
            .when(stat, &[Arg::Masked(0, INTERCEPTED_FILES.start - INTERCEPTED_FILES.end, INTERCEPTED_FILES.start)]);
    }
    if interception != Interception::Files {
        intercepted.when(SYS_newfstatat, &[Arg::Is(0, AT_FDCWD), Arg::Is(3, AT_SYMLINK_NOFOLLOW)]);
        #[cfg(target_arch = "x86_64")]
        intercepted.always(&[SYS_lstat]);
    }
    let mut opens_with = |flag| {
        // O_PATH makes the kernel ignore the other flags.
        intercepted.when(SYS_openat, &[Arg::Masked(2, O_PATH | flag, flag)]);
        #[cfg(target_arch = "x86_64")]
        intercepted.when(SYS_open, &[Arg::Masked(1, O_PATH | flag, flag)]);
    };
    match interception {
        Interception::Files | Interception::Changes => {
            WRITING.into_iter().for_each(opens_with);
            intercepted.when(SYS_utimensat, &[Arg::IsNot(1, 0)]);
        }
        Interception::Everything => {
            opens_with(0);
            intercepted.always(&numbers(READS));
            // With AT_EMPTY_PATH these are `fstat`.
            intercepted.when(SYS_newfstatat, &[Arg::Masked(3, AT_EMPTY_PATH, 0)]);
            intercepted.when(SYS_statx, &[Arg::Masked(2, AT_EMPTY_PATH, 0)]);
        }
    }
    if interception == Interception::Files {
        intercepted
            .0
            .retain(|number, _| !matches!(decode(*number, [0; 6]), Syscall::Change(_, Change::MakeDir { .. })));
    }
    intercepted
}

/// The call that has this number and these registers.
pub fn decode(number: c_long, arguments: [u64; 6]) -> Syscall {
    let row = CONDITIONAL.iter().chain(CHANGES).chain(READS).find(|(known, _)| *known == number);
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

#[cfg(test)]
mod tests {
    use palier_sandbox::notify::NotifyFilter;

    use super::*;

    #[test]
    fn every_filter_compiles_and_intercepts_changes_whatever_their_arguments() {
        for interception in [Interception::Files, Interception::Changes, Interception::Everything] {
            NotifyFilter::new(intercepted(interception)).unwrap();
            let Table(table) = intercepted(interception);
            for (number, decode) in CHANGES {
                let makes_dir = matches!(decode([0; 6]), Syscall::Change(_, Change::MakeDir { .. }));
                let is_always = table.get(number).is_some_and(|rules| rules.iter().any(Vec::is_empty));
                assert_eq!(is_always, !makes_dir || interception != Interception::Files, "call {number}");
            }
        }
    }
}
