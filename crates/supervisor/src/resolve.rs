//! Looking a path up as the kernel would have for the caller, so that it is known exactly what it names.
//!
//! No symlink is left to the kernel: `/proc/self` would be the supervisor, and a held symlink exists only here.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::libc;
use nix::sys::stat::Mode;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
pub use palier_workspace::path_walk::Found;
use palier_workspace::path_walk::{Handle, Last, Step, Walk};
use palier_workspace::sys::{self, Kind, Stat};
use rustix::fs::readlinkat_raw;
use rustix::path::DecInt;

use super::caller::Caller;
use super::calls::PathArg;
use super::drafts::Drafts;
use super::emulation::{Masks, Root, Shown};
use super::new_secrets::NewSecrets;
use super::os;

/// What a path names.
pub struct Place {
    /// Absolute, with no symlink above its last name. For something that has no path, such as a pipe, it is relative.
    pub path: PathBuf,
    /// The directory and the name in it, unless it was reached by a descriptor or by [`Resolver::find`]. The name keeps
    /// a final slash.
    entry: Option<(OwnedFd, OsString)>,
    /// What is there, drafts aside.
    pub found: Option<Found>,
    /// Whether a held symlink was on the way.
    pub is_through_draft: bool,
    /// Whether the emulated root shows something else than the kernel would have found.
    pub is_redirected: bool,
    /// Whether it is a secret, or beneath one. What is `found` is then the mask.
    pub is_secret: bool,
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
    /// What mounts would have shown, where the supervisor stands in for them.
    pub emulated: Option<Root>,
    /// Present there, and for a wrapped program.
    pub masks: Option<Masks>,
    /// Present for a wrapped program.
    pub new_secrets: Option<NewSecrets>,
}

impl Resolver {
    pub fn new(
        withheld: Option<PathBuf>,
        emulated: Option<Root>,
        masks: Option<Masks>,
        new_secrets: Option<NewSecrets>,
    ) -> nix::Result<Self> {
        let own = Path::new("/proc").join(readlinkat(AT_FDCWD, "/proc/self")?);
        let (root, own_files) = (sys::open_dir(AT_FDCWD, "/")?, sys::open_dir(AT_FDCWD, own.join("fd"))?);
        Ok(Self {
            root,
            own_files,
            withheld: withheld.into_iter().chain([own]).collect(),
            has_chroot: false,
            emulated,
            masks,
            new_secrets,
        })
    }

    /// Opens a pinned file. The kernel checks this as it would any open.
    pub fn reopen(&self, file: impl AsFd, flags: OFlag) -> nix::Result<OwnedFd> {
        let flags = (flags - OFlag::O_CREAT - OFlag::O_EXCL - OFlag::O_NOFOLLOW) | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        openat(&self.own_files, DecInt::from_fd(&file).as_c_str(), flags, Mode::empty())
    }

    /// Looks up `text`, which is the supervisor's own copy of the path in `argument`. It never gives a handle on a secret.
    pub fn resolve(&self, caller: &Caller, drafts: &Drafts, argument: PathArg, text: &OsStr) -> nix::Result<Place> {
        self.cover(self.walk(caller, drafts, argument, text)?)
    }

    fn cover(&self, place: Place) -> nix::Result<Place> {
        let Some(masks) = &self.masks else { return Ok(place) };
        masks.cover(place).and_then(|place| self.screen(&place).map(|()| place))
    }

    /// The same for a call that only looks, and so needs no entry. Nearly all of those take one system call and no walk.
    pub fn find(&self, caller: &Caller, drafts: &Drafts, argument: PathArg, text: &OsStr) -> nix::Result<Place> {
        match self.find_at_once(caller, drafts, argument, text.as_bytes())? {
            Some(place) => self.cover(place),
            None => self.resolve(caller, drafts, argument, text),
        }
    }

    /// Gives nothing if a walk could end elsewhere. With no symlink and no `..` on the way, a file is where its text says.
    fn find_at_once(
        &self,
        caller: &Caller,
        drafts: &Drafts,
        argument: PathArg,
        text: &[u8],
    ) -> nix::Result<Option<Place>> {
        let names = text.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        let is_simple = !text.is_empty() && !self.has_chroot && names.clone().all(|name| name != b"..");
        if !is_simple || !drafts.is_empty() && drafts.may_lead_to(OsStr::from_bytes(text).as_ref()) {
            return Ok(None);
        }
        let start = (!text.starts_with(b"/")).then(|| self.start(caller, argument)).transpose()?;
        let (dir, mut path) = start.map_or_else(|| (None, PathBuf::from("/")), |(dir, path)| (Some(dir), path));
        path.reserve(text.len() + 1);
        path.extend(names.map(OsStr::from_bytes));
        if self.check(&path).is_err() || self.emulated.iter().any(|root| root.shows(&path, true).is_some()) {
            return Ok(None);
        }
        let last = if argument.follows { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | last;
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let found = match openat2(dir.as_ref().map_or(AT_FDCWD, AsFd::as_fd), text, how) {
            Ok(handle) => Some(Found::new(handle)?),
            Err(Errno::ENOENT) => return Err(Errno::ENOENT),
            Err(_) => return Ok(None),
        };
        Ok(Some(Place { path, entry: None, found, is_through_draft: false, is_redirected: false, is_secret: false }))
    }

    /// Where a relative path starts.
    fn start(&self, caller: &Caller, argument: PathArg) -> nix::Result<(OwnedFd, PathBuf)> {
        match argument.dir {
            libc::AT_FDCWD => self.of_caller(caller, format_args!("cwd")),
            dir => self.of_caller(caller, format_args!("fd/{dir}")).map_err(|_| Errno::EBADF),
        }
    }

    fn walk(&self, caller: &Caller, drafts: &Drafts, argument: PathArg, text: &OsStr) -> nix::Result<Place> {
        let start = || self.start(caller, argument);
        if text.is_empty() {
            let (handle, path) = if argument.may_be_empty { start()? } else { return Err(Errno::ENOENT) };
            return self.open_file(handle, path, false);
        }
        let root = self.has_chroot.then(|| self.of_caller(caller, format_args!("root"))).transpose()?;
        let root = root.as_ref().map_or((self.root.as_fd(), Path::new("/")), |(dir, path)| (dir.as_fd(), path));
        let (text, last) = (Path::new(text), if argument.follows { Last::Target } else { Last::Link });
        let mut walk = match text.is_relative().then(start).transpose()? {
            Some((dir, path)) => Walk::starting_in(path, Some(Handle::Owned(dir)), text, last),
            None => Walk::new(text, last),
        };
        walk.root = root.1;
        let skipped = (!self.has_chroot).then(|| walk.skip_to_last_dir());
        // A search for a library or a header tries many directories that are not there.
        let leads_elsewhere = || self.emulated.as_ref().is_some_and(|root| root.leads_elsewhere(&walk.path, text));
        if skipped == Some(Err(Errno::ENOENT)) && !drafts.may_lead_to(text) && !leads_elsewhere() {
            return Err(Errno::ENOENT);
        }
        if let (Some(root), Some(dir), Some(Ok(()))) = (&self.emulated, &walk.dir, skipped) {
            if text.iter().any(|name| name == "..") {
                walk.path = self.path_of(dir)?;
            }
            if root.shows(&walk.path, false) == Some(Shown::Nothing) {
                return Err(Errno::ENOENT);
            }
        }
        let (resolver, creates) = (self, argument.creates);
        let mut view = CallersView {
            resolver,
            caller,
            drafts,
            root: root.0,
            creates,
            is_through_draft: false,
            is_redirected: false,
            open_file: None,
        };
        let found = walk.run(|walk| view.step(walk))?;
        let CallersView { is_through_draft, is_redirected, open_file, .. } = view;
        if let Some((handle, path)) = open_file {
            return self.open_file(handle, path, is_through_draft);
        }
        if let Some(found) = found.as_ref().filter(|_| walk.name == ".." && self.emulated.is_some()) {
            walk.path = self.path_of(&found.handle)?;
        }
        let dir = match walk.dir.filter(|_| walk.pending.is_empty()).ok_or(Errno::ENOENT)? {
            Handle::Owned(dir) => dir,
            Handle::Borrowed(dir) => sys::open_dir(dir, ".")?,
        };
        walk.name.push(if walk.has_slash { "/" } else { "" });
        Ok(Place {
            path: walk.path,
            entry: Some((dir, walk.name)),
            found,
            is_through_draft,
            is_redirected,
            is_secret: false,
        })
    }

    /// The place of a file that was reached by a descriptor.
    fn open_file(&self, handle: OwnedFd, path: PathBuf, is_through_draft: bool) -> nix::Result<Place> {
        self.check(&path)?;
        let found = Some(Found::new(handle)?);
        Ok(Place { path, entry: None, found, is_through_draft, is_redirected: false, is_secret: false })
    }

    fn check(&self, path: &Path) -> nix::Result<()> {
        if self.withheld.iter().any(|own| path.starts_with(own)) { Err(Errno::EACCES) } else { Ok(()) }
    }

    fn of_caller(&self, caller: &Caller, link: fmt::Arguments<'_>) -> nix::Result<(OwnedFd, PathBuf)> {
        self.follow_magic_link(AT_FDCWD, format!("/proc/{}/{link}", caller.thread()).as_ref())
    }

    /// What one of the links in `/proc/PID` stands for. The path is asked of our own handle, which cannot change.
    fn follow_magic_link(&self, dir: BorrowedFd<'_>, link: &OsStr) -> nix::Result<(OwnedFd, PathBuf)> {
        let handle = openat(dir, link, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
        self.path_of(&handle).map(|path| (handle, path))
    }

    /// Where a file is by now. A directory can be renamed during a walk, and its `..` is then not the name before it.
    fn path_of(&self, handle: impl AsFd) -> nix::Result<PathBuf> {
        let mut buffer = [MaybeUninit::uninit(); libc::PATH_MAX as usize];
        let (path, room) = os(readlinkat_raw(&self.own_files, DecInt::from_fd(&handle), &mut buffer))?;
        if room.is_empty() { Err(Errno::ENAMETOOLONG) } else { Ok(OsStr::from_bytes(path).into()) }
    }
}

/// The ways in which the caller sees another tree than the supervisor does, during one walk.
struct CallersView<'a> {
    resolver: &'a Resolver,
    caller: &'a Caller<'a>,
    drafts: &'a Drafts,
    root: BorrowedFd<'a>,
    /// Whether the call would create the last name.
    creates: bool,
    is_through_draft: bool,
    is_redirected: bool,
    /// What the last name stands for, if it is a link in `/proc/PID`.
    open_file: Option<(OwnedFd, PathBuf)>,
}

impl<'a> CallersView<'a> {
    fn step(&mut self, walk: &Walk<'a>) -> nix::Result<Step<'a>> {
        if walk.name == "/" {
            return Ok(Step::Jump(walk.root.to_owned(), Handle::Borrowed(self.root)));
        }
        // Where a verdict goes by the path, and no lock keeps renames out.
        if walk.name == ".." && !walk.is_last() && self.resolver.emulated.is_some() {
            let parent = sys::open_dir(walk.entry().0, "..")?;
            return Ok(Step::Jump(self.resolver.path_of(&parent)?, Handle::Owned(parent)));
        }
        self.resolver.check(&walk.path)?;
        if let Some(shown) = self.resolver.emulated.as_ref().and_then(|root| root.shows(&walk.path, walk.is_last())) {
            self.is_redirected = true;
            return Ok(if let Shown::Other(path) = shown { Step::Restart(path) } else { Step::Stop(None) });
        }
        if self.creates && walk.has_slash && walk.is_last() {
            return Err(Errno::EISDIR);
        }
        let needs_dir = !walk.is_last() || walk.has_slash && walk.follows_link();
        match self.drafts.get(&walk.path) {
            Some(draft) if draft.is_link && walk.follows_link() => {
                self.is_through_draft = true;
                Ok(Step::Follow(OsString::from_vec(draft.bytes()?).into()))
            }
            Some(_) if needs_dir => Err(Errno::ENOTDIR),
            Some(_) => walk.open().map(Step::Stop),
            None => match walk.look_up()? {
                Step::Follow(text) if fstatfs(walk.entry().0)?.filesystem_type() == PROC_SUPER_MAGIC => {
                    self.follow_in_proc(walk, text)
                }
                step => Ok(step),
            },
        }
    }

    fn follow_in_proc(&mut self, walk: &Walk<'_>, text: PathBuf) -> nix::Result<Step<'a>> {
        let (dir, name) = walk.entry();
        if !walk.path.starts_with("/proc") {
            // In a second mount of procfs, the supervisor's own directory would not be recognised.
            Err(Errno::EACCES)
        } else if name == "self" {
            Ok(Step::Follow(self.caller.process()?.to_string().into()))
        } else if name == "thread-self" {
            Ok(Step::Follow(format!("{}/task/{}", self.caller.process()?, self.caller.thread()).into()))
        } else if walk.path.parent() == Some(Path::new("/proc")) {
            Ok(Step::Follow(text))
        } else if walk.is_last() {
            self.open_file = Some(self.resolver.follow_magic_link(dir, name)?);
            Ok(Step::Stop(None))
        } else {
            let (handle, path) = self.resolver.follow_magic_link(dir, name)?;
            Ok(Step::Jump(path, Handle::Owned(handle)))
        }
    }
}
