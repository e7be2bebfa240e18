//! Getting bytes into a file without losing the ones that were there.
//!
//! The usual way, a temporary file and a rename, is closed: a `neutral` worker may not rename. Writing in place
//! also keeps the file's mode, owner, attributes and hard links.

use std::{
    fs::{File, TryLockError},
    io,
    os::unix::fs::FileExt,
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    fcntl::{FallocateFlags, fallocate},
    sys::{stat::fstat, statvfs::fstatvfs},
    unistd::{UnlinkatFlags, unlinkat},
};

use crate::{
    limits::LOCK_WAIT,
    resolve::Place,
    sys::{self, Opened},
};

/// A file that the guard has let through, locked against other writers until it is dropped.
pub struct Existing {
    pub file: File,
    pub bytes: Vec<u8>,
}

/// Any process that can read a file can lock it for ever, so the wait has an end.
pub fn lock(file: &File) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_WAIT => thread::sleep(Duration::from_millis(1)),
            Err(TryLockError::WouldBlock) => return Err(io::Error::other("another process keeps it locked")),
            Err(TryLockError::Error(error)) if error.kind() != io::ErrorKind::Unsupported => return Err(error),
            _ => return Ok(()),
        }
    }
}

impl Existing {
    /// Locks a file of at most `most` bytes, and reads it.
    pub fn lock(file: File, most: usize) -> io::Result<Self> {
        lock(&file)?;
        let opened = Opened::new(file)?;
        Ok(Self { bytes: opened.bytes(most)?, file: opened.file })
    }

    /// Replaces the content, or leaves the old one.
    pub fn rewrite(&self, new: &[u8]) -> io::Result<()> {
        let same = self.bytes.iter().zip(new).take_while(|(old, new)| old == new).count();
        if same == new.len() && same == self.bytes.len() {
            return Ok(());
        }
        let outcome = |error: io::Error, sequel: &str| match error.raw_os_error().map(Errno::from_raw) {
            Some(errno) => io::Error::other(format!("{}; {sequel}", errno.desc().to_lowercase())),
            None => io::Error::other(format!("{error}; {sequel}")),
        };
        // What holds no NUL holds no hole, so it has its room.
        let has_room = memchr::memchr(0, &self.bytes[same..]).map_or(self.bytes.len(), |at| same + at);
        if let Err(error) = reserve(&self.file, has_room, new.len()) {
            // Some file systems keep what they could reserve, and this gives it back.
            _ = self.file.set_len(self.bytes.len() as u64);
            return Err(outcome(error, "the file is as it was"));
        }
        fill(&self.file, same, new).map_err(|error| match fill(&self.file, same, &self.bytes) {
            Ok(()) => outcome(error, "the file is as it was"),
            Err(_) => outcome(error, "its old content could not be put back, so it may be damaged"),
        })
    }
}

/// Creates a file, and the directories above it.
pub fn create(place: &mut Place, bytes: &[u8]) -> io::Result<()> {
    // A worker that may not delete cannot take a new file back, so it first looks whether the content will fit.
    // File systems that do not count their blocks report none at all.
    if let Ok(disk) = fstatvfs(&place.dir)
        && disk.blocks() > 0
        && disk.blocks_available().saturating_mul(disk.fragment_size()) < bytes.len() as u64
    {
        return Err(Errno::ENOSPC.into());
    }
    place.make_parents()?;
    let file = sys::create_file(&place.dir, &place.name)?;
    lock(&file).and_then(|()| reserve(&file, 0, bytes.len())).and_then(|()| fill(&file, 0, bytes)).map_err(|error| {
        if unlinkat(&place.dir, place.name.as_os_str(), UnlinkatFlags::NoRemoveDir).is_ok() {
            return error;
        }
        _ = file.set_len(0);
        io::Error::other(format!("{error}; an empty file is left"))
    })
}

fn reserve(file: &File, from: usize, to: usize) -> io::Result<()> {
    if from >= to {
        return Ok(());
    }
    match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, from as i64, (to - from) as i64) {
        Ok(()) | Err(Errno::EOPNOTSUPP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Makes the file hold `bytes`, of which it has the first `same` already.
fn fill(file: &File, same: usize, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(&bytes[same..], same as u64)?;
    // Setting a length, even the same one, gives the sync an inode to write as well.
    if fstat(file)?.st_size != bytes.len() as i64 {
        file.set_len(bytes.len() as u64)?;
    }
    file.sync_data()
}
