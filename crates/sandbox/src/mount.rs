//! Mounts, made and placed by descriptor.
//!
//! Mount points lie in directories that an agent can write, so no function here follows a symbolic link.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, mknodat, openat, openat2, symlinkat};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, FsPickFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
    fsconfig_create, fsconfig_reconfigure, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, fspick, move_mount,
    open_tree, unmount,
};

use crate::{Error, Result, Step, open_exact};

/// Whether a mount can be written. A read-only one also stops `chmod`, `utimensat` and `setxattr`; Landlock does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// It can, if its source could.
    Allowed,
    /// It cannot.
    Refused,
}

/// A mount, which is attached nowhere until it is placed.
#[derive(Debug)]
pub struct Mount(OwnedFd);

impl Mount {
    /// A second view of the file, link or tree at the canonical `path`, with the mounts beneath it.
    pub fn bind(path: &Path, writes: Writes) -> Result<Self> {
        Self::bind_open(locate(path)?.as_fd(), writes)
    }

    /// The same, of a file that is already open.
    pub fn bind_open(file: BorrowedFd<'_>, writes: Writes) -> Result<Self> {
        Self::copy(file, OpenTreeFlags::AT_RECURSIVE, writes)
    }

    /// A second view of this mount, which must be in the caller's namespace, without the mounts in it or over it.
    pub fn bind_alone(&self, writes: Writes) -> Result<Self> {
        Self::copy(self.as_fd(), OpenTreeFlags::empty(), writes)
    }

    fn copy(file: BorrowedFd<'_>, depth: OpenTreeFlags, writes: Writes) -> Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        let mount = Self(open_tree(file, "", flags | depth).step("bind a mount")?);
        let read_only = if writes == Writes::Refused { libc::MOUNT_ATTR_RDONLY } else { 0 };
        set_attributes(mount.0.as_fd(), libc::MOUNT_ATTR_NOSUID | read_only, libc::AT_RECURSIVE)?;
        Ok(mount)
    }

    /// An empty file system in memory, of at most `bytes`.
    pub fn tmpfs(bytes: u64) -> Result<Self> {
        Self::fresh("tmpfs", &[("mode", "0755"), ("size", &bytes.to_string())])
    }

    /// A private set of terminals.
    pub fn devpts() -> Result<Self> {
        Self::fresh("devpts", &[("ptmxmode", "0666"), ("mode", "0600")])
    }

    /// The processes of the caller's pid namespace.
    pub fn proc() -> Result<Self> {
        Self::fresh("proc", &[])
    }

    /// The `lower` directories, topmost first, with every change going to `upper`. `work` is an empty directory on
    /// the same mount as `upper`.
    pub fn overlay(lower: &[PathBuf], upper: &Path, work: &Path) -> Result<Self> {
        // By descriptor, since a colon or a comma in a path would be read as a separator.
        let paths = [upper, work].into_iter().chain(lower.iter().map(PathBuf::as_path));
        let layers = paths.map(open_exact).collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = layers.iter().map(|layer| format!("/proc/self/fd/{}", layer.as_raw_fd())).collect();
        let (upper, work, lower) = (&names[0], &names[1], &names[2..].join(":"));
        // Where a kernel's default is an index, it would refuse a lower layer that another overlay writes to.
        let options =
            [("userxattr", ""), ("index", "off"), ("lowerdir", lower), ("upperdir", upper), ("workdir", work)];
        Self::fresh("overlay", &options)
    }

    /// Has this mount's file system forget every name that is not in use, as if it had been mounted anew.
    ///
    /// An overlay never checks again what it has looked up, not even that a file is still missing.
    pub fn refresh(&self) -> Result<()> {
        // The kernel drops those names whenever a file system is reconfigured, even with no option changed.
        let flags = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
        fspick(&self.0, "", flags).and_then(fsconfig_reconfigure).step("refresh a mount")
    }

    fn fresh(kind: &str, options: &[(&str, &str)]) -> Result<Self> {
        let make = || {
            let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
            for &(key, value) in options {
                if value.is_empty() {
                    fsconfig_set_flag(&context, key)
                } else {
                    fsconfig_set_string(&context, key, value)
                }?;
            }
            fsconfig_create(&context)?;
            let attributes = match kind {
                "devpts" => MountAttrFlags::MOUNT_ATTR_NOEXEC,
                "proc" => MountAttrFlags::MOUNT_ATTR_NOEXEC | MountAttrFlags::MOUNT_ATTR_NODEV,
                _ => MountAttrFlags::MOUNT_ATTR_NODEV,
            };
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes | MountAttrFlags::MOUNT_ATTR_NOSUID)
        };
        make().map(Self).step(&format!("mount {kind}"))
    }

    /// A handle on the mount's top, for a Landlock rule.
    pub fn handle(&self) -> Result<OwnedFd> {
        self.0.try_clone().step("copy a descriptor")
    }

    /// Makes this mount read-only, but not those beneath it.
    pub fn seal(&self) -> Result<()> {
        seal(self.0.as_fd())
    }

    /// Attaches this mount over `target`.
    pub fn cover(&self, target: BorrowedFd<'_>) -> Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(&self.0, "", target, "", flags).step("attach a mount")
    }

    /// Attaches this mount at the absolute `path` beneath `root`, making the mount point if it is missing.
    pub fn place(&self, root: BorrowedFd<'_>, path: &Path) -> Result<()> {
        let (parent, name) = make_parents(root, path)?;
        let made = if is_dir(self.as_fd())? {
            mkdirat(&parent, name, Mode::from(0o755))
        } else {
            mknodat(&parent, name, FileType::RegularFile, Mode::from(0o644), 0)
        };
        unless_exists(made).step_on("make the mount point", path)?;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let target = openat(&parent, name, flags, Mode::empty()).step_on("open the mount point", path)?;
        if FileType::from_raw_mode(fstat(&target).step_on("inspect", path)?.st_mode).is_symlink() {
            return Err(Errno::LOOP).step_on("mount on the link", path);
        }
        self.cover(target.as_fd())
    }

    /// Makes this mount, which covers `/`, the namespace's root, and drops every mount that is not beneath it.
    pub fn become_root(&self) -> Result<()> {
        rustix::process::fchdir(&self.0).step("enter the new root")?;
        // This stacks the old root on the new one, so it needs no directory to wait in.
        rustix::process::pivot_root(".", ".").step("change the root")?;
        unmount(".", UnmountFlags::DETACH).step("drop the old root")?;
        rustix::process::chdir("/").step("enter the new root")
    }
}

impl AsFd for Mount {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Opens a handle on what is at `path`, even if that is a link. No earlier part of the path may be one.
fn locate(path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).step_on("open", path)
}

/// A handle on what is at `path`, even a link, unless it has gone. No earlier part of the path may be a link.
pub fn locate_if_present(path: &Path) -> Result<Option<OwnedFd>> {
    match locate(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        found => found.map(Some),
    }
}

/// Whether `file` is a directory.
pub fn is_dir(file: BorrowedFd<'_>) -> Result<bool> {
    Ok(FileType::from_raw_mode(fstat(file).step("inspect a file")?.st_mode).is_dir())
}

/// Makes the mount whose top is `mount` read-only, but not those beneath it.
pub fn seal(mount: BorrowedFd<'_>) -> Result<()> {
    set_attributes(mount, libc::MOUNT_ATTR_RDONLY, 0)
}

/// Makes a symbolic link at the absolute `path` beneath `root`, unless something is there.
pub fn make_link(root: BorrowedFd<'_>, path: &Path, target: &Path) -> Result<()> {
    let (parent, name) = make_parents(root, path)?;
    unless_exists(symlinkat(target, parent, name)).step_on("make the link", path)
}

/// Makes a directory at the absolute `path` beneath `root`, unless something is there.
pub fn make_dir(root: BorrowedFd<'_>, path: &Path) -> Result<()> {
    let (parent, name) = make_parents(root, path)?;
    unless_exists(mkdirat(parent, name, Mode::from(0o755))).step_on("make the directory", path)
}

fn make_parents<'a>(root: BorrowedFd<'_>, path: &'a Path) -> Result<(OwnedFd, &'a std::ffi::OsStr)> {
    let (Some(parents), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(Error::other("make a mount point", format!("{path:?} has no parent")));
    };
    let mut dir = root.try_clone_to_owned().step("copy a descriptor")?;
    for part in parents.components().filter(|part| *part != Component::RootDir) {
        let Component::Normal(part) = part else {
            return Err(Error::other("make a mount point", format!("{path:?} is not canonical")));
        };
        unless_exists(mkdirat(&dir, part, Mode::from(0o755))).step_on("make the parents of", path)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        dir = openat(&dir, part, flags, Mode::empty()).step_on("open the parents of", path)?;
    }
    Ok((dir, name))
}

fn unless_exists(made: rustix::io::Result<()>) -> rustix::io::Result<()> {
    made.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })
}

/// Sets attributes, and makes the mount private: one that the host adds later would arrive writable.
fn set_attributes(mount: BorrowedFd<'_>, attr_set: u64, flags: libc::c_int) -> Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    // SAFETY: the kernel reads a terminated string and a `mount_attr` of the stated size, both of which outlive the
    // call. No crate in use wraps it.
    let result = unsafe {
        let (fd, flags) = (mount.as_raw_fd(), flags | libc::AT_EMPTY_PATH);
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const attributes, size_of_val(&attributes))
    };
    nix::errno::Errno::result(result).map(drop).step("set a mount's attributes")
}
