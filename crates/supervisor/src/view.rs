//! Showing a command its drafts, as if they were live. Without this, git would record a held file as deleted.
//!
//! Nothing here protects anything. A read that is not answered here, for whatever reason, goes to the kernel, or to
//! the emulation.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, readlinkat};
use nix::libc;
use palier_sandbox::notify::Reply;
use palier_sandbox::notify::files::{Disguise, stat_bytes, statx_bytes};
use palier_types::Hash;
use palier_workspace::Role;
use palier_workspace::sys::{self, Kind};

use super::Supervisor;
use super::caller::Caller;
use super::calls::{Address, INTERCEPTED_FILES, PathArg, Read};
use super::drafts::{Draft, live_at};
use super::resolve::{Found, Place};

impl Supervisor {
    pub(super) fn view(
        &mut self,
        caller: &Caller,
        path: PathArg,
        text: &OsStr,
        read: Read,
    ) -> Option<nix::Result<Reply>> {
        if self.drafts.is_empty() {
            return None;
        }
        let opens_dir = matches!(read, Read::Open { flags } if flags & libc::O_DIRECTORY != 0);
        if !text.is_empty() && !self.drafts.may_lead_to(text.as_ref()) && (!opens_dir || self.listings.is_empty()) {
            return None;
        }
        let place = self.resolver.resolve(caller, &self.drafts, path, text).ok()?;
        if let Read::Entries { into, size } = read {
            return self.list(caller, &place.path, path.dir, into, size as u32 as usize).map(Ok);
        }
        if place.is_open_file() {
            let is_stat = matches!(read, Read::Stat { .. } | Read::Statx { .. });
            let draft = self.drafts.find(place.stat()?.inode).filter(|_| is_stat)?.clone();
            return self.stat_open_draft(caller, draft, read).map(Ok);
        }
        if opens_dir {
            // A listing that was given up must not be taken for this new one.
            let process = caller.process().ok()?;
            self.listings.retain(|(dir, lister, _), _| *dir != place.path || *lister != process);
        }
        let draft = self.drafts.get(&place.path);
        if draft.is_none() && !place.is_through_draft {
            return None;
        }
        if let (Read::Open { flags }, None) = (read, draft) {
            return Some(self.open_for_reading(caller, &place, flags));
        }
        Some(self.read(caller, &place.path, draft, place.found.as_ref(), read))
    }

    /// Git keeps in its index what `fstat` says of a file that it has just made, and will not overwrite one that no
    /// longer matches. So a new file that may go live does so now, and the answer is about that.
    fn stat_open_draft(&mut self, caller: &Caller, path: PathBuf, read: Read) -> Option<Reply> {
        let content = self.drafts.get(&path)?.content().ok()?;
        let is_new = self.drafts.unsettled.contains(&path) && sys::is_absent(&path);
        if is_new && self.role(&path, Kind::File) == Some(Role::Other) {
            let _ = self.locked(|this| this.promote(&path, None, &content));
        }
        let is_live = live_at(&path) == Ok(Some(content));
        let live = is_live.then(|| sys::open_file(AT_FDCWD, &path, OFlag::O_PATH).ok()).flatten();
        let found = live.and_then(|file| Found::new(file.into()).ok());
        self.read(caller, &path, self.drafts.get(&path).filter(|_| found.is_none()), found.as_ref(), read).ok()
    }

    pub(super) fn open_for_reading(&mut self, caller: &Caller, place: &Place, flags: i32) -> nix::Result<Reply> {
        let (found, flags) = (place.found.as_ref().ok_or(Errno::ENOENT)?, OFlag::from_bits_retain(flags));
        caller.check()?;
        let file = self.open_found(caller, place, found, flags)?;
        Ok(Reply::File { file, number: None, closes_on_exec: flags.contains(OFlag::O_CLOEXEC), is_sole: false })
    }

    pub(super) fn read(
        &self,
        caller: &Caller,
        path: &Path,
        draft: Option<&Draft>,
        found: Option<&Found>,
        read: Read,
    ) -> nix::Result<Reply> {
        let disguise = |kind| draft.map(|draft| disguise(path, draft, kind)).transpose();
        let (file, kind) = match (draft, found) {
            (Some(draft), _) => (draft.file.as_fd(), if draft.is_link { libc::S_IFLNK } else { libc::S_IFREG }),
            (None, Some(found)) => (found.handle.as_fd(), found.raw.st_mode & libc::S_IFMT),
            (None, None) => return Err(Errno::ENOENT),
        };
        match read {
            Read::Open { .. } if kind == libc::S_IFLNK => Err(Errno::ELOOP),
            Read::Open { flags } => {
                let flags = OFlag::from_bits_retain(flags);
                let file = self.resolver.reopen(file, flags | OFlag::O_NONBLOCK)?;
                let number = draft.and_then(|_| caller.free_number(INTERCEPTED_FILES));
                Ok(Reply::File { file, number, closes_on_exec: flags.contains(OFlag::O_CLOEXEC), is_sole: false })
            }
            Read::Stat { into } => caller.write(into, &stat_bytes(file, disguise(kind)?)?).map(|()| Reply::Value(0)),
            Read::Statx { into } => caller.write(into, &statx_bytes(file, disguise(kind)?)?).map(|()| Reply::Value(0)),
            // The kernel can execute only what is live, and git must not try a hook that is not.
            Read::Access { mode } if mode & libc::X_OK != 0 => Ok(Reply::Continue),
            Read::Execute | Read::Handle { .. } | Read::Other => Ok(Reply::Continue),
            Read::Access { .. } | Read::Attributes => Ok(Reply::Value(0)),
            Read::Link { .. } if kind != libc::S_IFLNK => Err(Errno::EINVAL),
            Read::Link { into, size } => {
                let mut target = draft.map_or_else(|| readlinkat(file, "").map(OsStringExt::into_vec), Draft::bytes)?;
                target.truncate(size as u32 as usize);
                caller.write(into, &target).map(|()| Reply::Value(target.len() as i64))
            }
            Read::Attribute => Err(Errno::ENODATA),
            Read::Entries { .. } => Err(Errno::ENOTDIR),
        }
    }

    /// Gives the drafts that only exist here at the start of a listing. The kernel then gives the rest.
    fn list(&mut self, caller: &Caller, dir: &Path, file: i32, into: Address, size: usize) -> Option<Reply> {
        let drafts = self.drafts.beneath(dir).filter(|(path, _)| path.parent() == Some(dir) && sys::is_absent(path));
        let entry = |(path, draft): (&PathBuf, &Draft)| {
            Some(directory_entry(path.file_name()?, if draft.is_link { libc::DT_LNK } else { libc::DT_REG }))
        };
        let entries: Vec<_> = drafts.filter_map(entry).collect();
        if entries.is_empty() || caller.field(&format!("fdinfo/{file}"), "pos:").ok()? != "0" {
            return None;
        }
        let listing = (dir.to_owned(), caller.process().ok()?, file);
        let (mut given, mut bytes) = (self.listings.remove(&listing).unwrap_or(0), Vec::new());
        while let Some(entry) = entries.get(given).filter(|entry| bytes.len() + entry.len() <= size) {
            bytes.extend(entry);
            given += 1;
        }
        caller.write(into, Some(&bytes).filter(|bytes| !bytes.is_empty())?).ok()?;
        self.listings.insert(listing, given);
        Some(Reply::Value(bytes.len() as i64))
    }
}

/// Each command has a new file in memory for a held one, which git must take for the same. So its inode follows from
/// its path, and its time, somewhere in the years after 2000, from its content.
fn disguise(path: &Path, draft: &Draft, kind: u32) -> nix::Result<Disguise> {
    const YEAR_2000: i64 = 946_684_800;
    let number = |bytes: &[u8]| Hash::of(bytes).0.first_chunk().copied().map_or(0, u32::from_le_bytes);
    let (inode, time) =
        (number(path.as_os_str().as_bytes()).into(), YEAR_2000 + i64::from(number(&draft.bytes()?) >> 3));
    Ok(Disguise { kind, inode, time })
}

/// A `struct linux_dirent64`: an inode, an offset, its own length, a type and a name.
fn directory_entry(name: &OsStr, kind: u8) -> Vec<u8> {
    let length = (19 + name.len() + 1).next_multiple_of(8);
    let parts = [&1_u64.to_ne_bytes()[..], &[0; 8], &(length as u16).to_ne_bytes(), &[kind], name.as_bytes()];
    let mut entry = parts.concat();
    entry.resize(length, 0);
    entry
}
