//! Letting a preview change a file that is another user's or another group's.
//!
//! An overlay copies a file to its upper layer before the first change, with its owner and its group. A user namespace has
//! only the user's own, so that fails with EOVERFLOW. The overlay does let such a file be replaced.

use std::fs::File;
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{OFlag, readlinkat, renameat};
use nix::sys::stat::{Mode, fchmod};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use palier_sandbox::notify::Reply;
use palier_workspace::sys::{self, Kind};

use super::caller::Caller;
use super::calls::{Change, PathArg};
use super::drafts::parent_of;
use super::resolve::Place;
use super::{Supervisor, errno_of};

impl Supervisor {
    /// Makes a change. The kernel has checked the permissions by the time that it gives EOVERFLOW.
    pub(super) fn change_copying_up(&mut self, caller: &Caller, path: PathArg, change: Change) -> nix::Result<Reply> {
        match self.change(caller, path, change) {
            Err(Errno::EOVERFLOW) if self.is_preview => {
                let file = if let Change::Link { from } | Change::Rename { from, .. } = change { from } else { path };
                self.replace_with_copy(&self.resolve(caller, file)?).or(Err(Errno::EOVERFLOW))?;
                self.change(caller, path, change)
            }
            done => done,
        }
    }

    /// The copy has the same content, mode and time, so it does not count as a change.
    fn replace_with_copy(&self, place: &Place) -> nix::Result<()> {
        const FIRST_NAME: &str = ".palier-copy.tmp";
        let (found, (dir, name)) = (place.found.as_ref().ok_or(Errno::ENOENT)?, parent_of(&place.path)?);
        let stat = found.stat();
        let made = match stat.kind {
            Kind::Symlink => symlinkat(&*readlinkat(&dir, name)?, &dir, FIRST_NAME),
            Kind::File => sys::create_file(&dir, FIRST_NAME).and_then(|mut copy| {
                let mut original = File::from(self.resolver.reopen(&found.handle, OFlag::O_RDONLY)?);
                std::io::copy(&mut original, &mut copy).map_err(errno_of)?;
                copy.set_modified(SystemTime::UNIX_EPOCH + Duration::from_nanos(stat.modified)).map_err(errno_of)?;
                fchmod(&copy, Mode::from_bits_truncate(stat.mode))
            }),
            _ => return Err(Errno::EINVAL),
        };
        let remove = |_: &Errno| _ = unlinkat(&dir, FIRST_NAME, UnlinkatFlags::NoRemoveDir);
        made.and_then(|()| renameat(&dir, FIRST_NAME, &dir, name)).inspect_err(remove)
    }
}
