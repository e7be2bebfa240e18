//! Opening up directories for a moment, so that a command cannot keep a planted file in place with `chmod`.

use std::{
    collections::BTreeMap,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    fcntl::AT_FDCWD,
    sys::stat::{FchmodatFlags, Mode, fchmodat, fstat},
};

use crate::sys::{self, Inode, Stat};

/// The directories that were opened up. Dropping it gives each its mode back, unless it has been renamed.
///
/// It keeps paths and not handles, since a command can make more directories than a process can hold open.
#[derive(Default)]
pub struct Modes(BTreeMap<PathBuf, (Inode, Mode)>);

impl Modes {
    /// Gives a directory's owner every right to it, and says whether that changed anything.
    pub fn open_up(&mut self, dir: &Path) -> bool {
        let Some((handle, inode, mode)) = inspect(dir) else { return false };
        let changed = !mode.contains(Mode::S_IRWXU) && set(&handle, mode | Mode::S_IRWXU).is_ok();
        if changed {
            self.0.insert(dir.to_owned(), (inode, mode));
        }
        changed
    }
}

impl Drop for Modes {
    fn drop(&mut self) {
        // Deepest first, while the way there is still open.
        for (dir, (inode, mode)) in self.0.iter().rev() {
            if let Some((handle, ..)) = inspect(dir).filter(|(_, found, _)| found == inode) {
                _ = set(&handle, *mode);
            }
        }
    }
}

/// Landlock does not confine `chmod`, so only the refusal of every symlink on the way keeps it in the workspace.
fn inspect(dir: &Path) -> Option<(OwnedFd, Inode, Mode)> {
    let handle = sys::descend(AT_FDCWD, dir).ok()?;
    let raw = fstat(&handle).ok()?;
    Some((handle, Stat::from(raw).inode, Mode::from_bits_truncate(raw.st_mode) - Mode::S_ISUID))
}

/// An unreadable directory opens only with `O_PATH`, and before Linux 6.6 no `chmod` takes such a handle directly.
fn set(handle: &OwnedFd, mode: Mode) -> nix::Result<()> {
    let link = format!("/proc/self/fd/{}", handle.as_raw_fd());
    fchmodat(AT_FDCWD, link.as_str(), mode, FchmodatFlags::FollowSymlink)
}
