//! Getting bytes into a file without losing the ones that were there.
//!
//! The usual way, a temporary file and a rename, is closed: a `neutral` worker may not rename. Writing in place
//! also keeps the file's mode, owner, attributes and hard links.

use std::{
    fs::{File, TryLockError},
    io::{self, Read},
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

const COPY_BYTES: usize = 1 << 20;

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
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, "another process keeps it locked"));
            }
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
        // What holds no NUL holds no hole, so it has its room.
        let has_room = memchr::memchr(0, &self.bytes[same..]).map_or(self.bytes.len(), |at| same + at);
        grow(&self.file, self.bytes.len(), has_room, new.len())?;
        fill(&self.file, same, new).map_err(|error| match fill(&self.file, same, &self.bytes) {
            Ok(()) => outcome(error, "the file is as it was"),
            Err(_) => outcome(error, "its old content could not be put back, so it may be damaged"),
        })
    }
}

/// Replaces the content of a file that has `length` bytes with `size` bytes from `source`, in constant memory.
pub fn overwrite(file: &File, length: usize, source: impl Read, size: usize) -> io::Result<()> {
    grow(file, length, 0, size)?;
    copy(source, size, file).map_err(|error| outcome(error, "it may be damaged"))
}

/// Reserves room from `from` to `to` in a file that has `length` bytes.
fn grow(file: &File, length: usize, from: usize, to: usize) -> io::Result<()> {
    reserve(file, from, to).map_err(|error| {
        // Some file systems keep what they could reserve, and this gives it back.
        _ = file.set_len(length as u64);
        outcome(error, "the file is as it was")
    })
}

/// Adds to an error what has become of the file.
fn outcome(error: io::Error, sequel: &str) -> io::Error {
    let errno = error.raw_os_error().map(|number| Errno::from_raw(number).desc().to_lowercase());
    // A refusal this late is a fault of the disk, and not a rule's.
    let kind = if error.kind() == io::ErrorKind::PermissionDenied { io::ErrorKind::Other } else { error.kind() };
    io::Error::new(kind, format!("{}; {sequel}", errno.unwrap_or_else(|| error.to_string())))
}

/// Creates a file with `size` bytes from `source`, and the directories above it.
pub fn create(place: &mut Place, source: impl Read, size: usize) -> io::Result<()> {
    // A worker that may not delete cannot take a new file back, so it first looks whether the content will fit.
    // File systems that do not count their blocks report none at all.
    if let Ok(disk) = fstatvfs(&place.dir)
        && disk.blocks() > 0
        && disk.blocks_available().saturating_mul(disk.fragment_size()) < size as u64
    {
        return Err(Errno::ENOSPC.into());
    }
    place.make_parents()?;
    let file = sys::create_file(&place.dir, &place.name)?;
    lock(&file).and_then(|()| reserve(&file, 0, size)).and_then(|()| copy(source, size, &file)).map_err(|error| {
        if unlinkat(&place.dir, place.name.as_os_str(), UnlinkatFlags::NoRemoveDir).is_ok() {
            return error;
        }
        _ = file.set_len(0);
        outcome(error, "an empty file is left")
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
    finish(file, bytes.len())
}

/// Makes the file hold `size` bytes from `source`.
fn copy(mut source: impl Read, size: usize, file: &File) -> io::Result<()> {
    let mut buffer = vec![0; size.min(COPY_BYTES)];
    for offset in (0..size).step_by(COPY_BYTES) {
        let piece = &mut buffer[..COPY_BYTES.min(size - offset)];
        source.read_exact(piece).and_then(|()| file.write_all_at(piece, offset as u64))?;
    }
    finish(file, size)
}

fn finish(file: &File, size: usize) -> io::Result<()> {
    // Setting a length, even the same one, gives the sync an inode to write as well.
    if fstat(file)?.st_size != size as i64 {
        file.set_len(size as u64)?;
    }
    file.sync_data()
}
