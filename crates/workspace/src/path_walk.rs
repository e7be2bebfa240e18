//! The one resolver of paths.
//!
//! A [`Walk`] takes a path one name at a time, and looks each up in a descriptor of the directory before it. The kernel
//! never follows a symlink: the walk reads its text and goes on with the names in that. So the walk knows exactly
//! which path it has reached, and a symlink that is swapped in behind it leads nowhere.
//!
//! The caller's hook decides each [`Step`]. The hook [`Walk::look_up`] resolves a path as the kernel does, and the
//! other hooks add their own rules to that one:
//!
//! | hook | what it adds |
//! |---|---|
//! | the file tools', in `resolve.rs` | Nothing outside the roots is looked up. |
//! | the supervisor's | `/` and `/proc/self` are those of the calling process, and drafts hide what is on disk. |
//! | the one in `trace.rs` | The walk goes on past a name that is missing. |
//! | the toolchains' | The walk fails at a name that an agent could have written. |

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::sys::stat::{FileStat, Mode, fstat};

use crate::sys::{self, Kind, Stat};

/// The most symlinks in one path, as in the kernel.
const MAX_LINKS: usize = 40;

/// What a symlink at the end of a path stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Last {
    /// The file that it leads to.
    Target,
    /// The symlink itself.
    Link,
}

/// A descriptor of a directory.
pub enum Handle<'a> {
    Borrowed(BorrowedFd<'a>),
    Owned(OwnedFd),
}

impl AsFd for Handle<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Borrowed(fd) => *fd,
            Self::Owned(fd) => fd.as_fd(),
        }
    }
}

/// A descriptor that pins a file, whatever becomes of its name.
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

    /// A path that leads to this very file, for calls that take no descriptor.
    pub fn link(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

/// What a hook makes of the current name.
pub enum Step<'a> {
    /// It is this directory.
    Enter(OwnedFd),
    /// It is taken for a directory, which is not opened.
    Pass,
    /// It is a symlink with this text.
    Follow(PathBuf),
    /// It stands for the open directory at this path.
    Jump(PathBuf, Handle<'a>),
    /// It stands for this absolute path, which is walked next. Only the hook limits how often this happens.
    Restart(PathBuf),
    /// The walk ends here, at this file or at a name that is missing.
    Stop(Option<Found>),
}

/// A path that is being resolved. Hooks read these fields, and when the walk has ended they hold its result.
pub struct Walk<'a> {
    /// The directory that holds `name`, unless it was passed without being opened.
    pub dir: Option<Handle<'a>>,
    /// The current name. It is `/` at the start of an absolute path, and may be `.` or `..`.
    pub name: OsString,
    /// Where `name` leads. No symlink lies above its last name.
    pub path: PathBuf,
    /// The names that are left, the next one last.
    pub pending: Vec<OsString>,
    /// Whether a slash follows the last name.
    pub has_slash: bool,
    /// The symlinks that have been followed, and their texts.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The directory above which `..` does not lead. It is `/`, but for a process that has called `chroot`.
    pub root: &'a Path,
    last: Last,
}

impl<'a> Walk<'a> {
    /// A walk along an absolute path.
    pub fn new(text: &Path, last: Last) -> Self {
        Self::starting_in(PathBuf::new(), None, text, last)
    }

    /// A walk along `text`. If that is relative, it starts in `dir`, which is at `path`.
    pub fn starting_in(path: PathBuf, dir: Option<Handle<'a>>, text: &Path, last: Last) -> Self {
        let (name, pending, links) = Default::default();
        let mut walk = Self { dir, name, path, pending, has_slash: false, links, root: Path::new("/"), last };
        walk.queue(text);
        walk
    }

    /// Asks `hook` about each name until it says to stop, and gives the file at which it did.
    pub fn run<E: From<Errno>>(
        &mut self,
        mut hook: impl FnMut(&Self) -> Result<Step<'a>, E>,
    ) -> Result<Option<Found>, E> {
        let mut followed = 0;
        loop {
            let name = self.pending.pop().filter(|name| name != ".." || self.path != self.root);
            self.advance(name.unwrap_or_else(|| ".".into()));
            match hook(self)? {
                Step::Enter(dir) => self.dir = Some(Handle::Owned(dir)),
                Step::Pass => self.dir = None,
                Step::Follow(_) if followed == MAX_LINKS => return Err(Errno::ELOOP.into()),
                Step::Follow(text) => {
                    followed += 1;
                    self.queue(&text);
                    self.links.insert(self.path.clone(), text);
                    self.path.pop();
                }
                Step::Jump(path, dir) => (self.path, self.dir) = (path, Some(dir)),
                Step::Restart(path) => self.queue(&path),
                Step::Stop(found) => return Ok(found),
            }
        }
    }

    /// The step that the kernel would take at the current name.
    pub fn look_up(&self) -> nix::Result<Step<'static>> {
        if !self.is_last() {
            // Asking for a directory also mounts one that is mounted on demand, as homes often are.
            let (dir, name) = self.entry();
            return match sys::open_dir(dir, name) {
                Err(Errno::ENOENT) => Ok(Step::Stop(None)),
                Err(Errno::ENOTDIR) => self.read_link().map(Step::Follow).or(Err(Errno::ENOTDIR)),
                opened => opened.map(Step::Enter),
            };
        }
        let found = self.open()?;
        match found.as_ref().map(|found| found.stat().kind).filter(|_| self.follows_link()) {
            Some(Kind::Symlink) => self.read_link().map(Step::Follow),
            Some(kind) if kind != Kind::Dir && self.has_slash => Err(Errno::ENOTDIR),
            _ => Ok(Step::Stop(found)),
        }
    }

    /// Before [`Self::run`], goes to the last directory in one system call, if no symlink is on the way there. The hook
    /// is not asked about the names that this skips. After an error the walk is unchanged, and `ENOENT` says that a
    /// directory is missing before any symlink.
    pub fn skip_to_last_dir(&mut self) -> nix::Result<()> {
        let Some((_, parents @ [_, ..])) = self.pending.split_first() else { return Ok(()) };
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let start = self.dir.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
        let parents = PathBuf::from_iter(parents.iter().rev());
        let dir = match openat2(start, &parents, how) {
            // Most workers may not call it. But if the kernel's name for a directory is the path by which it was opened,
            // no symlink was on the way.
            Err(Errno::ENOSYS) if parents.is_absolute() => {
                let name_of =
                    |dir: &OwnedFd| readlinkat(AT_FDCWD, format!("/proc/self/fd/{}", dir.as_raw_fd()).as_str());
                let dir = openat(AT_FDCWD, &parents, flags, Mode::empty()).ok();
                dir.filter(|dir| name_of(dir).is_ok_and(|name| name == parents.as_os_str())).ok_or(Errno::ENOSYS)?
            }
            opened => opened?,
        };
        self.dir = Some(Handle::Owned(dir));
        self.pending.split_off(1).into_iter().rev().for_each(|name| self.advance(name));
        Ok(())
    }

    pub fn is_last(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether a symlink at the current name is to be followed.
    pub fn follows_link(&self) -> bool {
        !self.is_last() || self.last == Last::Target
    }

    /// The arguments that name the current file in a system call. If its directory is not open, it takes the whole path.
    pub fn entry(&self) -> (BorrowedFd<'_>, &OsStr) {
        self.dir.as_ref().map_or((AT_FDCWD, self.path.as_os_str()), |dir| (dir.as_fd(), &self.name))
    }

    /// Pins what has the current name, even if that is a symlink.
    pub fn open(&self) -> nix::Result<Option<Found>> {
        let (dir, name) = self.entry();
        match openat(dir, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty()) {
            Err(Errno::ENOENT) => Ok(None),
            handle => Found::new(handle?).map(Some),
        }
    }

    /// Looks at it without pinning it.
    pub fn stat(&self) -> nix::Result<Option<Stat>> {
        let (dir, name) = self.entry();
        match sys::stat_at(dir, name) {
            Err(Errno::ENOENT) => Ok(None),
            stat => stat.map(Some),
        }
    }

    pub fn read_link(&self) -> nix::Result<PathBuf> {
        let (dir, name) = self.entry();
        readlinkat(dir, name).map(PathBuf::from)
    }

    /// Puts the names in `text` before those that are left.
    fn queue(&mut self, text: &Path) {
        let bytes = text.as_os_str().as_bytes();
        self.has_slash |= self.is_last() && bytes.ends_with(b"/");
        let names = bytes.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
        self.pending.extend(names.map(|name| OsStr::from_bytes(name).to_owned()));
        self.pending.extend(text.is_absolute().then(|| "/".into()));
    }

    fn advance(&mut self, name: OsString) {
        match name.as_bytes() {
            b"." => {}
            b".." => drop(self.path.pop()),
            _ => self.path.push(&name),
        }
        self.name = name;
    }
}
