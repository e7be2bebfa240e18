//! Carrying out a change for a command: on the file itself, or on a draft if it is protected.

use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::libc;
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, fchmod, fchmodat, mkdirat, mknodat};
use nix::unistd::{AccessFlags, UnlinkatFlags, faccessat, ftruncate, linkat, symlinkat, unlinkat};
use palier_sandbox::notify::Reply;
use palier_types::Content;
use palier_workspace::sys::{self, Kind, Stat};

use super::caller::Caller;
use super::calls::{Change, Interception, PathArg};
use super::drafts::{Draft, live_at};
use super::protocol::{Intent, Refusal};
use super::resolve::{Found, Place};
use super::{Supervisor, os};

/// The kernel's limit on an extended attribute.
const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;

impl Supervisor {
    pub(super) fn change(&mut self, caller: &Caller, path: PathArg, change: Change) -> nix::Result<Reply> {
        // In the kernel's order, so that of two errors the same one is given.
        let source = match change {
            Change::Link { from } => Some(self.resolve_existing(caller, from)?),
            Change::Rename { from, .. } => Some(self.resolve(caller, from)?),
            _ => None,
        };
        let place = self.resolve(caller, path)?;
        self.check_masks(&place, source.as_ref(), change)?;
        let source = source.ok_or(Errno::EINVAL);
        match change {
            Change::Open { flags, mode } => return self.open(caller, &place, OFlag::from_bits_retain(flags), mode),
            Change::MakeDir { mode } => {
                self.umasks.adopt(caller)?;
                self.create(&place, Kind::Dir, |dir, name| mkdirat(dir, name, Mode::from_bits_truncate(mode)))
            }
            Change::MakeNode { mode } => {
                self.umasks.adopt(caller)?;
                let (kind, mode) = (SFlag::from_bits_truncate(mode), Mode::from_bits_truncate(mode));
                self.create(&place, Kind::Other, |dir, name| mknodat(dir, name, kind, mode, 0))
            }
            Change::Symlink { target } => {
                let target = Some(caller.string(target)?).filter(|text| !text.is_empty()).ok_or(Errno::ENOENT)?;
                let target = self.link_text(target);
                match self.role(&place.path, Kind::Symlink) {
                    Some(_) => self.create_draft(&place, &Content::Link(target.into())),
                    None => self.create(&place, Kind::Symlink, |dir, name| symlinkat(&*target, dir, name)),
                }
            }
            Change::Link { .. } => self.link(&source?, &place),
            Change::Rename { flags, .. } => self.rename(&source?, &place, flags),
            Change::Remove { flags: 0 } => self.unlink(&place),
            Change::Remove { flags: libc::AT_REMOVEDIR } => self.remove_dir(&place),
            Change::Remove { .. } => Err(Errno::EINVAL),
            Change::Truncate { length } => match self.open(caller, &place, OFlag::O_WRONLY, 0)? {
                Reply::File { file, .. } => ftruncate(file, length),
                _ => Err(Errno::EINVAL),
            },
            Change::Chmod { mode } => self.chmod(&place, Mode::from_bits_truncate(mode)),
            Change::SetAttribute { size, .. } if size > MAX_ATTRIBUTE_BYTES => Err(Errno::E2BIG),
            // Programs take this for a file system that has no attributes, and set the mode instead.
            Change::SetAttribute { .. } if self.is_protected(&place) => Err(Errno::EOPNOTSUPP),
            Change::SetAttribute { name, value, size, flags } => {
                let (name, value) = (caller.string(name)?, caller.read(value, size as usize)?);
                let flags = rustix::fs::XattrFlags::from_bits_retain(flags.cast_unsigned());
                os(rustix::fs::setxattr(self.modify(&place)?.link(), name, &value, flags))
            }
        }
        .map(|()| Reply::Value(0))
    }

    /// Copies a path out of the caller's memory, once, and looks it up.
    pub(super) fn resolve(&self, caller: &Caller, path: PathArg) -> nix::Result<Place> {
        let text = path.path.map(|address| caller.string(address)).transpose()?.unwrap_or_default();
        let place = self.resolver.resolve(caller, &self.drafts, path, &text)?;
        caller.check().map(|()| place)
    }

    /// The same for a path that must exist. In such a path a final slash follows a symlink, whatever the call's flags.
    fn resolve_existing(&self, caller: &Caller, path: PathArg) -> nix::Result<Place> {
        let place = self.resolve(caller, path)?;
        let place = if place.has_slash() { self.resolve(caller, PathArg { follows: true, ..path })? } else { place };
        self.seen(&place).map(|_| place).ok_or(Errno::ENOENT)
    }

    /// What the command sees at a place.
    pub(super) fn seen(&self, place: &Place) -> Option<Kind> {
        self.drafts.get(&place.path).map(Draft::kind).or(place.kind())
    }

    /// Whether what the command sees at a place is a protected file or a draft of one.
    pub(super) fn is_protected(&self, place: &Place) -> bool {
        let is_live = |found: &Found| found.raw.st_nlink > 0 && self.role(&place.path, found.stat().kind).is_some();
        self.drafts.get(&place.path).is_some() || place.found.as_ref().is_some_and(is_live)
    }

    pub(super) fn claim(&mut self, path: &Path, before: Option<Stat>) -> nix::Result<()> {
        self.claims.check_room(&self.daemon, &self.protected, path, Intent::Change)?;
        self.log_claim(path, before)
    }

    fn claim_removal(&mut self, place: &Place) -> nix::Result<()> {
        // First, since it brings the checkpoint up to date, by which the daemon answers.
        self.log_claim(&place.path, place.stat())?;
        self.claims.check_room(&self.daemon, &self.protected, &place.path, Intent::Remove)
    }

    fn log_claim(&mut self, path: &Path, before: Option<Stat>) -> nix::Result<()> {
        if self.has_moved(path) {
            return Err(Errno::ESTALE);
        }
        if self.is_read_only(path) {
            return Err(Errno::EROFS);
        }
        if self.interception == Interception::Files {
            self.claims.begin_new_parents(&self.daemon, &self.protected, path)?;
        }
        self.claims.begin(&self.daemon, &self.protected, path, before)
    }

    /// Lets the command change the file at a place that is not protected, unless another of its names is.
    pub(super) fn modify<'p>(&mut self, place: &'p Place) -> nix::Result<&'p Found> {
        let found = place.found.as_ref().ok_or(Errno::ENOENT)?;
        let stat = found.stat();
        if stat.linked && self.protected.spec.linked.contains(&stat.inode) {
            return Err(self.daemon.refuse(&place.path, Refusal::HardLink));
        }
        if stat.linked || stat.kind == Kind::File && self.has_lost_its_name(place) {
            self.claims.begin_inode(&self.daemon, stat.inode.1)?;
        }
        if found.raw.st_nlink > 0 && matches!(stat.kind, Kind::File | Kind::Dir) {
            self.claim(&place.path, Some(stat))?;
        }
        Ok(found)
    }

    /// Whether an open file is no longer at its path but has another name, which is unknown and so may be protected.
    pub(super) fn has_lost_its_name(&self, place: &Place) -> bool {
        let is_lost = |found: &Found| sys::stat(&place.path).is_none_or(|named| named.inode != found.stat().inode);
        place.is_open_file() && place.found.as_ref().is_some_and(|found| found.raw.st_nlink > 0 && is_lost(found))
    }

    /// Makes something new that is not protected, by `make`.
    pub(super) fn create<T>(
        &mut self,
        place: &Place,
        kind: Kind,
        make: impl FnOnce(std::os::fd::BorrowedFd<'_>, &std::ffi::OsStr) -> nix::Result<T>,
    ) -> nix::Result<T> {
        if self.seen(place).is_some() {
            return Err(Errno::EEXIST);
        }
        if kind == Kind::Other && self.role(&place.path, kind).is_some() {
            return Err(Errno::EPERM);
        }
        self.check_new_name(&place.path)?;
        self.claim(&place.path, None)?;
        let (dir, name) = place.entry()?;
        make(dir, name).inspect(|_| self.claims.note_made(&place.path))
    }

    /// Fails as the kernel would if the command could not change what is at a place.
    pub(super) fn check_draftable(&mut self, place: &Place, access: Access) -> nix::Result<()> {
        match (&place.found, access) {
            (Some(found), Access::File) => faccessat(AT_FDCWD, &found.link(), AccessFlags::W_OK, AtFlags::empty())?,
            (_, Access::Owner) => {}
            _ => faccessat(place.entry()?.0, ".", AccessFlags::W_OK, AtFlags::empty())?,
        }
        if !self.writable.iter().any(|top| place.path.starts_with(top)) {
            return Err(Errno::EACCES);
        }
        if !self.drafts.has_room_for(&place.path) {
            return Err(self.daemon.refuse(&place.path, Refusal::TooMuch));
        }
        Ok(())
    }

    fn create_draft(&mut self, place: &Place, content: &Content) -> nix::Result<()> {
        if self.seen(place).is_some() {
            return Err(Errno::EEXIST);
        }
        self.check_draftable(place, Access::Dir)?;
        self.check_new_name(&place.path)?;
        self.drafts.insert(&place.path, Draft::new(content, OFlag::O_RDONLY)?.0);
        self.settle(&place.path)
    }

    /// What the command sees in the file or the symlink at a place.
    pub(super) fn content(&self, place: &Place) -> nix::Result<Content> {
        match (self.drafts.get(&place.path), &place.found) {
            (Some(draft), _) => draft.content(),
            (None, Some(found)) if found.stat().kind == Kind::File => {
                let opened = sys::Opened::new(self.resolver.reopen(&found.handle, OFlag::O_RDONLY)?.into());
                let bytes = opened.and_then(|opened| opened.bytes(sys::MAX_CONTENT_BYTES)).or(Err(Errno::EFBIG))?;
                Ok(Content::File { bytes: bytes.into(), mode: found.stat().mode })
            }
            _ => live_at(&place.path)?.ok_or(Errno::ENOENT),
        }
    }

    /// A protected file shares its inode with no other, so a link to or from one is a copy.
    fn link(&mut self, from: &Place, to: &Place) -> nix::Result<()> {
        let kind = self.seen(from).ok_or(Errno::ENOENT)?;
        if self.role(&to.path, kind).is_some() {
            return self.create_draft(to, &self.content(from)?);
        }
        if self.is_protected(from) {
            let content = self.content(from)?;
            self.create(to, kind, |_, _| Ok(()))?;
            return self.write_live(&to.path, &content);
        }
        let found = from.found.as_ref().ok_or(Errno::ENOENT)?;
        if found.stat().linked && self.protected.spec.linked.contains(&found.stat().inode)
            || self.has_lost_its_name(from)
        {
            return Err(self.daemon.refuse(&from.path, Refusal::HardLink));
        }
        if self.seen(to).is_some() {
            return Err(Errno::EEXIST);
        }
        self.check_new_name(&to.path)?;
        self.claim(&to.path, None)?;
        // A write by the new name also changes the file at the old one, so that is claimed too.
        if found.raw.st_nlink > 0 {
            self.claim(&from.path, from.stat())?;
        }
        let (dir, name) = to.entry()?;
        linkat(AT_FDCWD, &found.link(), dir, name, AtFlags::AT_SYMLINK_FOLLOW)
    }

    pub(super) fn unlink(&mut self, place: &Place) -> nix::Result<()> {
        if place.found.is_some() {
            self.retire(&place.path)?;
            self.claim_removal(place)?;
            let (dir, name) = place.entry()?;
            unlinkat(dir, name, UnlinkatFlags::NoRemoveDir)?;
        } else if self.drafts.get(&place.path).is_none() {
            return Err(Errno::ENOENT);
        } else {
            self.check_draftable(place, Access::Dir)?;
        }
        self.drafts.remove(&place.path);
        Ok(())
    }

    fn remove_dir(&mut self, place: &Place) -> nix::Result<()> {
        // A command that cannot see its drafts cannot have deleted them first.
        let drafts: Vec<_> = self.drafts.beneath(&place.path).map(|(path, _)| path.clone()).collect();
        if !drafts.is_empty() && self.interception == Interception::Everything {
            return Err(Errno::ENOTEMPTY);
        }
        match self.seen(place).ok_or(Errno::ENOENT)? {
            Kind::Dir => self.claim_removal(place)?,
            _ => return Err(Errno::ENOTDIR),
        }
        let (dir, name) = place.entry()?;
        unlinkat(dir, name, UnlinkatFlags::RemoveDir)?;
        drafts.iter().for_each(|path| drop(self.drafts.remove(path)));
        Ok(())
    }

    fn chmod(&mut self, place: &Place, mode: Mode) -> nix::Result<()> {
        if self.seen(place) == Some(Kind::Symlink) {
            return Err(Errno::EOPNOTSUPP);
        }
        if !self.is_protected(place) {
            return fchmodat(AT_FDCWD, &self.modify(place)?.link(), mode, FchmodatFlags::FollowSymlink);
        }
        self.check_draftable(place, Access::Owner)?;
        if self.drafts.get(&place.path).is_none() {
            self.drafts.insert(&place.path, Draft::new(&self.content(place)?, OFlag::O_RDONLY)?.0);
        }
        self.drafts.touch(&place.path);
        self.drafts.get(&place.path).map_or(Ok(()), |draft| fchmod(draft.file.as_fd(), mode))
    }
}

/// The permission that the kernel would require for a change.
#[derive(Clone, Copy)]
pub enum Access {
    /// To write to the file, or to its directory if it is new.
    File,
    /// To write to the directory.
    Dir,
    Owner,
}
