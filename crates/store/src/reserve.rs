//! Disk space that is set aside, so that Palier can still record the calls that clear a full disk.
//!
//! It is one file, which every process that writes to the state directory shares. It is given back a little at a time,
//! since a command that is still writing takes whatever is free. No file's content is ever stored in that space.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

const FILE: &str = "reserve";
/// Its size, or an eighth of a smaller disk.
pub(crate) const MOST: u64 = 64 << 20;
/// What is given back at a time. It is enough to open a session and to record a call.
pub(crate) const STEP: u64 = 512 << 10;

/// The reserve of one state directory.
pub struct Reserve(File);

/// The space on a file system, in bytes.
pub(crate) struct Disk {
    pub size: u64,
    pub free: u64,
}

impl Disk {
    /// The one that holds `file`. One that does not count its blocks is taken to have no end.
    pub fn of(file: &File) -> Self {
        match fstatvfs(file) {
            Ok(disk) if disk.f_blocks > 0 => {
                let [size, free] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
                Self { size, free }
            }
            _ => Self { size: 0, free: u64::MAX / 2 },
        }
    }

    pub fn reserve_size(&self) -> u64 {
        MOST.min(self.size / 8)
    }
}

impl Reserve {
    /// Opens or makes the reserve, and [adjusts](Self::adjust) it.
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(state_dir.join(FILE))?;
        let reserve = Self(file);
        reserve.adjust();
        Ok(reserve)
    }

    /// Gives some back if the disk is full. Otherwise it fills up again, with at most half of the space that is left.
    pub fn adjust(&self) {
        let (disk, held) = (Disk::of(&self.0), self.held());
        let wanted = disk.reserve_size().min((disk.free + held) / 2);
        if disk.free < STEP {
            self.give_back(STEP - disk.free);
        } else if wanted > held && disk.free >= wanted - held + 2 * STEP {
            // A file system that cannot do this has no reserve.
            let _ = fallocate(&self.0, FallocateFlags::empty(), held, wanted - held);
        }
    }

    /// Whether the disk has little free besides the reserve.
    pub(crate) fn is_needed(&self) -> bool {
        Disk::of(&self.0).free < 2 * STEP
    }

    /// Runs `work` until it does not fail for lack of space, or the reserve is used up. The first retry gets no space,
    /// since `work` may make its own: it is told when it is run again.
    pub(crate) fn retry<T, E>(
        &self,
        is_full: impl Fn(&E) -> bool,
        mut work: impl FnMut(bool) -> Result<T, E>,
    ) -> Result<T, E> {
        let (mut outcome, mut bytes) = (work(false), 0);
        while outcome.as_ref().is_err_and(&is_full) && (bytes == 0 || self.give_back(bytes)) {
            (outcome, bytes) = (work(true), (2 * bytes).max(STEP / 4));
        }
        outcome
    }

    fn held(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }

    /// Says whether there was any to give.
    fn give_back(&self, bytes: u64) -> bool {
        let held = self.held();
        held > 0 && self.0.set_len(held.saturating_sub(bytes)).is_ok()
    }
}
