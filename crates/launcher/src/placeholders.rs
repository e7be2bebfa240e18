//! Empty files in the commands' root, for paths that must be seen to exist and must not be read.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Component, Path};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, mkdirat, mknodat, openat, unlinkat};

/// Makes an empty file at the absolute `path` beneath `root`, or else removes it. No link is followed, since commands
/// can write the root's `/tmp`.
pub fn set(root: BorrowedFd<'_>, path: &Path, is_present: bool) -> rustix::io::Result<()> {
    let (Some(parents), Some(name)) = (path.parent(), path.file_name()) else { return Err(rustix::io::Errno::INVAL) };
    let mut dir = rustix::io::fcntl_dupfd_cloexec(root, 0)?;
    for part in parents.components().filter(|part| *part != Component::RootDir) {
        let Component::Normal(part) = part else { return Err(rustix::io::Errno::INVAL) };
        if is_present {
            let _ = mkdirat(&dir, part, Mode::from(0o755));
        }
        dir = openat(&dir, part, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    }
    match is_present {
        true => mknodat(dir.as_fd(), name, FileType::RegularFile, Mode::from(0o444), 0),
        false => unlinkat(dir.as_fd(), name, AtFlags::empty()),
    }
}
