//! Looking a path up as the kernel would have for the caller, so that it is known exactly what it names.
//!
//! No symlink is left to the kernel: `/proc/self` would be the supervisor, and a held symlink exists only here.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::libc;
use nix::sys::stat::{FileStat, Mode, fstat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use palier_workspace::sys::{self, Kind, MAX_LINKS, Stat};

use super::caller::Caller;
use super::calls::PathArg;
use super::drafts::Drafts;

const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

/// What a path names.
pub struct Place {
    /// Absolute, with no symlink above its last name. For something that has no path, such as a pipe, it is relative.
    pub path: PathBuf,
    /// The directory and the name in it, unless it was reached by a descriptor. The name keeps a final slash.
    entry: Option<(OwnedFd, OsString)>,
    /// What is there, drafts aside.
    pub found: Option<Found>,
    /// Whether a held symlink was on the way.
    pub is_through_draft: bool,
}

/// A handle that pins a file, whatever becomes of its name.
pub struct Found {
    pub handle: OwnedFd,
    pub raw: FileStat,
}

impl Found {
    pub fn new(handle: OwnedFd) -> nix::Result<Self> {
        Ok(Self { raw: fstat(&handle)?, handle })
    }

    pub fn stat(&self) -> Stat {
        self.raw.into()
    }

    /// A path that leads to this very file, for calls that take no handle.
    pub fn link(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

impl Place {
    pub fn entry(&self) -> nix::Result<(BorrowedFd<'_>, &OsStr)> {
        self.entry.as_ref().map(|(dir, name)| (dir.as_fd(), &**name)).ok_or(Errno::ENOENT)
    }

    pub fn stat(&self) -> Option<Stat> {
        self.found.as_ref().map(Found::stat)
    }

    pub fn kind(&self) -> Option<Kind> {
        self.stat().map(|stat| stat.kind)
    }

    pub fn has_slash(&self) -> bool {
        self.entry.as_ref().is_some_and(|(_, name)| name.as_bytes().ends_with(b"/"))
    }

    /// Whether it was reached by a descriptor.
    pub fn is_open_file(&self) -> bool {
        self.entry.is_none()
    }
}

pub struct Resolver {
    root: OwnedFd,
    /// This process's descriptors, in `/proc`.
    own_files: OwnedFd,
    /// What this process can reach and a command must not.
    withheld: Vec<PathBuf>,
    /// Whether any process of the command may have a root of its own.
    pub has_chroot: bool,
}

impl Resolver {
    pub fn new(withheld: Option<PathBuf>) -> nix::Result<Self> {
        let own = Path::new("/proc").join(readlinkat(AT_FDCWD, "/proc/self")?);
        let (root, own_files) = (sys::open_dir(AT_FDCWD, "/")?, sys::open_dir(AT_FDCWD, own.join("fd"))?);
        Ok(Self { root, own_files, withheld: withheld.into_iter().chain([own]).collect(), has_chroot: false })
    }

    /// Opens a pinned file. The kernel checks this as it would any open.
    pub fn reopen(&self, file: impl AsFd, flags: OFlag) -> nix::Result<OwnedFd> {
        let flags = (flags - OFlag::O_CREAT - OFlag::O_EXCL - OFlag::O_NOFOLLOW) | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        openat(&self.own_files, &*file.as_fd().as_raw_fd().to_string(), flags, Mode::empty())
    }

    /// Looks up `text`, which is the supervisor's own copy of the path in `argument`.
    pub fn resolve(&self, caller: &Caller, drafts: &Drafts, argument: PathArg, text: &OsStr) -> nix::Result<Place> {
        let start = || match argument.dir {
            libc::AT_FDCWD => self.of_caller(caller, "cwd"),
            dir => self.of_caller(caller, &format!("fd/{dir}")).map_err(|_| Errno::EBADF),
        };
        let text = text.as_bytes();
        if text.is_empty() {
            let (handle, path) = if argument.may_be_empty { start()? } else { return Err(Errno::ENOENT) };
            return self.arrive(Place { path, entry: None, found: Some(Found::new(handle)?), is_through_draft: false });
        }
        let root = self.has_chroot.then(|| self.of_caller(caller, "root")).transpose()?;
        let root = root.as_ref().map_or((self.root.as_fd(), Path::new("/")), |(dir, path)| (dir.as_fd(), path));
        let start = (!text.starts_with(b"/")).then(start).transpose()?;
        let (dir, path) = start.map_or_else(|| (None, root.1.to_owned()), |(dir, path)| (Some(dir), path));
        let mut walk = Walk { resolver: self, caller, drafts, root, dir, path, pending: Vec::new(), has_slash: false };
        walk.queue(text);
        if !self.has_chroot {
            walk.leap();
        }
        self.arrive(walk.finish(argument)?)
    }

    fn arrive(&self, place: Place) -> nix::Result<Place> {
        self.check(&place.path).map(|()| place)
    }

    fn check(&self, path: &Path) -> nix::Result<()> {
        if self.withheld.iter().any(|own| path.starts_with(own)) { Err(Errno::EACCES) } else { Ok(()) }
    }

    fn of_caller(&self, caller: &Caller, link: &str) -> nix::Result<(OwnedFd, PathBuf)> {
        self.through(AT_FDCWD, format!("/proc/{}/{link}", caller.thread()).as_ref())
    }

    /// What one of the links in `/proc/PID` stands for. The path is asked of our own handle, which cannot change.
    fn through(&self, dir: BorrowedFd<'_>, link: &OsStr) -> nix::Result<(OwnedFd, PathBuf)> {
        let handle = openat(dir, link, HANDLE, Mode::empty())?;
        let path = readlinkat(&self.own_files, &*handle.as_raw_fd().to_string())?;
        Ok((handle, path.into()))
    }
}

struct Walk<'a> {
    resolver: &'a Resolver,
    caller: &'a Caller<'a>,
    drafts: &'a Drafts,
    root: (BorrowedFd<'a>, &'a Path),
    /// A handle on `path`. Nothing stands for the root.
    dir: Option<OwnedFd>,
    path: PathBuf,
    /// The names still to take, the next one last.
    pending: Vec<OsString>,
    /// Whether a slash follows the last name.
    has_slash: bool,
}

impl Walk<'_> {
    fn dir(&self) -> BorrowedFd<'_> {
        self.dir.as_ref().map_or(self.root.0, AsFd::as_fd)
    }

    fn queue(&mut self, text: &[u8]) {
        if text.starts_with(b"/") {
            (self.dir, self.path) = (None, self.root.1.to_owned());
        }
        self.has_slash |= self.pending.is_empty() && text.ends_with(b"/");
        let names = text.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
        self.pending.extend(names.map(|name| OsStr::from_bytes(name).to_owned()));
    }

    fn step(&mut self, name: &OsStr) {
        match name.as_bytes() {
            b"." => {}
            b".." => drop(self.path.pop()),
            _ => self.path.push(name),
        }
    }

    /// Goes to the last directory in one call, if no symlink is on the way.
    fn leap(&mut self) {
        let parents: PathBuf = self.pending.iter().skip(1).rev().collect();
        let how = OpenHow::new().flags(HANDLE | OFlag::O_DIRECTORY).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        if self.pending.len() > 1
            && let Ok(dir) = openat2(self.dir(), &parents, how)
        {
            self.dir = Some(dir);
            self.pending.split_off(1).iter().rev().for_each(|name| self.step(name));
        }
    }

    fn finish(mut self, PathArg { follows, creates, .. }: PathArg) -> nix::Result<Place> {
        let (mut links, mut is_through_draft) = (0, false);
        loop {
            let name = self.pending.pop().filter(|name| name != ".." || self.path != self.root.1);
            let mut name = name.unwrap_or_else(|| ".".into());
            self.step(&name);
            self.resolver.check(&self.path)?;
            if creates && self.has_slash && self.pending.is_empty() {
                return Err(Errno::EISDIR);
            }
            let found = match openat(self.dir(), &*name, HANDLE | OFlag::O_NOFOLLOW, Mode::empty()) {
                Err(Errno::ENOENT) => None,
                handle => Some(Found::new(handle?)?),
            };
            let (is_last, draft) = (self.pending.is_empty(), self.drafts.get(&self.path));
            let is_link =
                draft.map_or(found.as_ref().is_some_and(|it| it.stat().kind == Kind::Symlink), |it| it.is_link);
            if is_link && (follows || !is_last) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::ELOOP);
                }
                is_through_draft |= draft.is_some();
                let is_in_proc = draft.is_none() && fstatfs(self.dir())?.filesystem_type() == PROC_SUPER_MAGIC;
                self.path.pop();
                match (draft, is_in_proc) {
                    (Some(draft), _) => self.queue(&draft.bytes()?),
                    (None, false) => self.queue(readlinkat(self.dir(), &*name)?.as_bytes()),
                    // In a second mount of it, the supervisor's own directory would not be recognised.
                    (None, true) if !self.path.starts_with("/proc") => return Err(Errno::EACCES),
                    (None, true) if name == "self" || name == "thread-self" => {
                        self.queue(self.caller.thread().to_string().as_bytes());
                    }
                    (None, true) if self.path == Path::new("/proc") => {
                        self.queue(readlinkat(self.dir(), &*name)?.as_bytes());
                    }
                    (None, true) => {
                        let (handle, path) = self.resolver.through(self.dir(), &name)?;
                        if is_last {
                            return Ok(Place { path, entry: None, found: Some(Found::new(handle)?), is_through_draft });
                        }
                        (self.dir, self.path) = (Some(handle), path);
                    }
                }
            } else if !is_last {
                self.dir = Some(found.ok_or(if draft.is_some() { Errno::ENOTDIR } else { Errno::ENOENT })?.handle);
            } else {
                let is_other = draft.is_some() || found.as_ref().is_some_and(|it| it.stat().kind != Kind::Dir);
                if self.has_slash && follows && is_other {
                    return Err(Errno::ENOTDIR);
                }
                name.push(if self.has_slash { "/" } else { "" });
                let dir = self.dir.take().map_or_else(|| sys::open_dir(self.root.0, "."), Ok)?;
                return Ok(Place { path: self.path, entry: Some((dir, name)), found, is_through_draft });
            }
        }
    }
}
