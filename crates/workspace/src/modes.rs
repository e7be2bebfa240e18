//! Changing modes, and opening things up for a moment, so that a command cannot keep a file in place with `chmod`.
//!
//! Landlock does not confine `chmod`, so only the refusal of every symlink on the way keeps it in the workspace.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, openat},
    sys::stat::{FchmodatFlags, Mode, fchmodat, fstat},
};

use crate::sys::{self, Inode, Kind, Stat};

pub const OWNER: u32 = 0o700;

/// The directories that were opened up. Dropping it gives each its mode back, unless it has been renamed.
///
/// It keeps paths and not handles, since a command can make more directories than a process can hold open.
#[derive(Default)]
pub struct Modes(BTreeMap<PathBuf, (Inode, u32)>);

impl Modes {
    /// Gives a directory's owner every right to it, and says whether that changed anything.
    pub fn open_up(&mut self, dir: &Path) -> bool {
        let Ok((handle, stat)) = inspect(dir) else { return false };
        let changed = stat.mode & OWNER != OWNER && chmod(&handle, stat.mode | OWNER).is_ok();
        if changed {
            self.0.insert(dir.to_owned(), (stat.inode, stat.mode));
        }
        changed
    }

    /// The mode that a directory will have back.
    pub fn of(&self, dir: &Path) -> Option<u32> {
        self.0.get(dir).map(|(_, mode)| *mode)
    }

    /// Gives a directory a mode, but keeps it open to its owner for now.
    pub fn set_at_last(&mut self, dir: &Path, mode: u32) -> io::Result<()> {
        let (handle, stat) = inspect(dir)?;
        chmod(&handle, mode | OWNER)?;
        self.0.remove(dir);
        self.0.extend((mode & OWNER != OWNER).then(|| (dir.to_owned(), (stat.inode, mode))));
        Ok(())
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        // Deepest first, while the way there is still open.
        for (dir, (inode, mode)) in self.0.iter().rev() {
            if let Some((handle, _)) = inspect(dir).ok().filter(|(_, found)| found.inode == *inode) {
                _ = chmod(&handle, *mode);
            }
        }
    }
}

/// Sets the mode of a file or a directory.
pub fn set(dir: impl AsFd, name: &OsStr, mode: u32) -> io::Result<()> {
    let (handle, stat) = locate(dir, name)?;
    if stat.mode == mode { Ok(()) } else { Ok(chmod(&handle, mode)?) }
}

/// Runs `open` while a file's owner may read and write it.
pub fn while_open<T>(dir: impl AsFd, name: &OsStr, open: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let (handle, stat) = locate(dir, name)?;
    let is_pried = stat.mode & 0o600 != 0o600 && chmod(&handle, stat.mode | 0o600).is_ok();
    let opened = open();
    is_pried.then(|| chmod(&handle, stat.mode)).transpose()?;
    opened
}

fn locate(dir: impl AsFd, name: &OsStr) -> nix::Result<(OwnedFd, Stat)> {
    let handle = openat(dir, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    let stat = Stat::from(fstat(&handle)?);
    if stat.kind == Kind::Symlink { Err(Errno::ELOOP) } else { Ok((handle, stat)) }
}

fn inspect(dir: &Path) -> nix::Result<(OwnedFd, Stat)> {
    let handle = sys::descend(AT_FDCWD, dir)?;
    let stat = fstat(&handle)?.into();
    Ok((handle, stat))
}

/// An unreadable file opens only with `O_PATH`, and before Linux 6.6 no `chmod` takes such a handle directly.
fn chmod(handle: &OwnedFd, mode: u32) -> nix::Result<()> {
    let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
    fchmodat(AT_FDCWD, link.as_str(), Mode::from_bits_truncate(mode) - Mode::S_ISUID, FchmodatFlags::FollowSymlink)
}
