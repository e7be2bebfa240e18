//! Keeping secrets from commands. Each refusal has the error that a mount would have given.
//!
//! A secret is known by its inode, whatever path or link leads there, and by its place, since an editor saves a file by
//! putting a new one there.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::libc;
use palier_launcher::{DIR_COVER, Emulated, FILE_COVER, Reach, Spec};
use palier_workspace::sys::{self, Inode, Kind, Stat};

use crate::Supervisor;
use crate::calls::{Change, Guarded, Read};
use crate::resolve::{Found, Place};

#[derive(Default)]
pub struct Masks {
    pub guarded: Guarded,
    /// The secrets, held open so that no other file is given their numbers.
    inodes: HashMap<Inode, Found>,
    /// Their paths, each with the directory that it was in. One that was installed with a package can move with that.
    paths: HashMap<PathBuf, Option<Inode>>,
    /// Their last names. There are few, so comparing is faster than hashing.
    names: BTreeSet<OsString>,
    /// What must stay where it is: the links to secrets, the directories above either, and those above a granted socket.
    pinned: HashSet<PathBuf>,
    pinned_inodes: HashSet<Inode>,
    support: PathBuf,
    /// The granted sockets.
    sockets: Vec<PathBuf>,
    /// What is guarded even if nothing is hidden.
    least: Guarded,
}

impl Masks {
    pub fn new(spec: &Spec, Emulated { masks, exposures, .. }: &Emulated<'_>) -> nix::Result<Self> {
        let sockets = exposures.iter().filter(|it| it.reach == Reach::Socket).map(|it| it.path.clone()).collect();
        let mut this = Self { sockets, ..Self::none(spec.places.support()) };
        this.renew(masks).map(|()| this)
    }

    /// Masks that hide nothing yet. The covers are in `support`.
    pub fn none(support: PathBuf) -> Self {
        Self { support, ..Self::default() }
    }

    /// Has every read of a file guarded, since a secret may appear at any time.
    pub fn guarding_files(self) -> Self {
        Self { guarded: self.guarded.max(Guarded::Files), least: Guarded::Files, ..self }
    }

    /// Hides `masks` in place of what it has hidden so far.
    pub fn renew(&mut self, masks: &palier_launcher::Masks) -> nix::Result<()> {
        let (guarded, sockets) = (self.least, self.sockets.clone());
        let mut this = Self { guarded, least: guarded, sockets, ..Self::none(self.support.clone()) };
        for path in &masks.hidden {
            let found = match pin(path) {
                // If a directory on the way is shut, a command could open it up.
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => None,
                found => Some(found?),
            };
            let guarded = match found.as_ref().map(|found| found.stat().kind) {
                // The supervisor decides each `connect`, and a socket has no content.
                Some(Kind::Socket) => continue,
                Some(Kind::Dir) => Guarded::FilesAndDirectories,
                _ => Guarded::Files,
            };
            this.guarded = this.guarded.max(guarded);
            this.inodes.extend(found.map(|found| (found.stat().inode, found)));
            this.paths.insert(path.clone(), parent_of(path));
            this.names.extend(path.file_name().map(Into::into));
        }
        // What is beneath a hidden directory is known by its path alone, so even one that a package installed stays put.
        let above_dirs =
            masks.hidden.iter().filter(|path| sys::kind(path) == Some(Kind::Dir)).flat_map(|dir| dir.ancestors());
        let pinned = masks.pinned.iter().chain(&masks.read_only).map(PathBuf::as_path).chain(above_dirs);
        this.pinned_inodes = pinned.clone().filter_map(sys::stat).map(|stat| stat.inode).collect();
        // A granted socket is known by its path, so no other may be put there.
        let sockets = self.sockets.iter().flat_map(|path| path.ancestors());
        this.pinned = pinned.chain(sockets).map(Path::to_owned).collect();
        *self = this;
        Ok(())
    }

    /// Whether `read` could give a secret's content if it were left to the kernel.
    pub fn guards(&self, read: Read) -> bool {
        matches!((read, self.guarded.harmless_flags()), (Read::Open { flags }, Some(harmless)) if flags & harmless == 0)
    }

    /// Whether a path, as a command spelled it, has the name of a secret in it.
    pub fn may_name(&self, text: &Path) -> bool {
        let mut names = text.as_os_str().as_bytes().split(|byte| *byte == b'/').map(OsStr::from_bytes);
        !self.names.is_empty() && names.any(|name| self.names.contains(name))
    }

    /// Whether the file at `path` is a secret, or lies beneath one.
    pub fn hides(&self, path: &Path, stat: Option<Stat>) -> bool {
        let is_listed = |path: &Path| {
            self.paths.get(path).is_some_and(|dir| dir.is_none_or(|dir| parent_of(path).is_none_or(|now| now == dir)))
        };
        let is_hidden = |stat: Stat| self.inodes.contains_key(&stat.inode);
        stat.is_some_and(is_hidden)
            || self.may_name(path) && path.ancestors().any(is_listed)
            // A directory has other spellings where case is ignored, or where it is mounted twice.
            || self.guarded == Guarded::FilesAndDirectories && path.ancestors().skip(1).filter_map(sys::stat).any(is_hidden)
    }

    /// Puts a mask in place of a secret. Beneath a hidden directory there is nothing.
    pub fn cover(&self, mut place: Place) -> nix::Result<Place> {
        if self.hides(&place.path, place.stat()) {
            let is_beneath = place.path.parent().is_some_and(|dir| self.hides(dir, sys::stat(dir)));
            let cover = |kind| pin(&self.support.join(if kind == Kind::Dir { DIR_COVER } else { FILE_COVER }));
            place.found = place.kind().filter(|_| !is_beneath).map(cover).transpose()?;
            (place.is_secret, place.is_redirected) = (true, true);
        }
        Ok(place)
    }

    fn is_pinned(&self, place: &Place) -> bool {
        place.is_secret
            || self.pinned.contains(&place.path)
            || place.stat().is_some_and(|stat| self.pinned_inodes.contains(&stat.inode))
    }
}

impl Supervisor {
    /// Refuses a change that a mask or a read-only mount would have refused. `source` is that of a link or a rename.
    pub(crate) fn check_masks(&self, place: &Place, source: Option<&Place>, change: Change) -> nix::Result<()> {
        let Some(masks) = &self.resolver.masks else { return Ok(()) };
        let (exists, is_exclusive) = (place.found.is_some(), libc::O_CREAT | libc::O_EXCL);
        Err(match change {
            Change::Link { .. } if source.is_some_and(|from| from.is_secret || self.is_read_only(&from.path)) => {
                Errno::EXDEV
            }
            Change::Link { .. } if !exists && masks.is_pinned(place) => Errno::EBUSY,
            Change::Rename { .. } if source.into_iter().chain([place]).any(|it| masks.is_pinned(it)) => Errno::EBUSY,
            Change::Remove { .. } if exists && masks.is_pinned(place) => Errno::EBUSY,
            Change::Chmod { .. } | Change::SetAttribute { .. } if self.resolver.emulated.is_some() => {
                return self.check_metadata(place);
            }
            _ if !place.is_secret => return Ok(()),
            Change::Remove { .. } => Errno::ENOENT,
            Change::Open { flags, .. } if exists && flags & is_exclusive == is_exclusive => Errno::EEXIST,
            Change::MakeDir { .. } | Change::MakeNode { .. } | Change::Symlink { .. } | Change::Link { .. }
                if exists =>
            {
                Errno::EEXIST
            }
            _ => Errno::EROFS,
        })
    }
}

/// A handle on what is at `path`, even if that is a symlink.
pub fn pin(path: &Path) -> nix::Result<Found> {
    Found::new(sys::open_file(AT_FDCWD, path, OFlag::O_PATH)?.into())
}

fn parent_of(path: &Path) -> Option<Inode> {
    Some(sys::stat(path.parent()?)?.inode)
}
