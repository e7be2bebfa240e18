//! Letting a command make terminals, and open no other.
//!
//! Only the monitor has a Landlock rule for `/dev/pts`. A terminal's number passes to another once it is closed, so each
//! of the command's own is pinned when it is made.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sys::stat::{Mode, fstat};
use nix::sys::statfs::{DEVPTS_SUPER_MAGIC, fstatfs};

use super::masks::pin;
use crate::os;
use crate::resolve::Found;

/// The device number of `/dev/ptmx`.
const MULTIPLEXER: libc::dev_t = libc::makedev(5, 2);

pub struct Terminals(Vec<Found>);

impl Terminals {
    /// `given` is the command's own from the start.
    pub fn new(given: Option<BorrowedFd<'_>>) -> nix::Result<Self> {
        let pin = |terminal: BorrowedFd<'_>| {
            let link = format!("/proc/self/fd/{}", terminal.as_raw_fd());
            Found::new(open(link.as_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)
        };
        given.into_iter().map(pin).collect::<nix::Result<_>>().map(Self)
    }

    pub fn owns(&self, device: &Found) -> bool {
        self.0.iter().any(|own| own.stat().inode == device.stat().inode && is_open(own))
    }

    /// Refuses a character device that is someone else's terminal.
    pub fn check(&self, device: &Found) -> nix::Result<()> {
        let is_terminal =
            device.raw.st_rdev != MULTIPLEXER && fstatfs(&device.handle)?.filesystem_type() == DEVPTS_SUPER_MAGIC;
        if is_terminal && !self.owns(device) { Err(Errno::EACCES) } else { Ok(()) }
    }

    /// Notes the new terminal, if opening the device at `path` as `file` has made one in `/dev/pts`.
    pub fn note_opened(&mut self, path: &Path, file: &OwnedFd) -> nix::Result<()> {
        if path == "/dev/ptmx" || path == "/dev/pts/ptmx" {
            let name = os(rustix::pty::ptsname(file, Vec::new()))?;
            self.0.retain(is_open);
            self.0.push(pin(OsStr::from_bytes(name.as_bytes()).as_ref())?);
        }
        Ok(())
    }
}

/// A terminal loses its name when its master side is closed.
fn is_open(terminal: &Found) -> bool {
    fstat(&terminal.handle).is_ok_and(|stat| stat.st_nlink > 0)
}
