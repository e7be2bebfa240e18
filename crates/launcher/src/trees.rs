//! Removing and measuring the trees that commands leave, which can be of any depth and have any modes.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, chmodat, fstat, open, openat, statat, unlinkat};

/// Removes a directory in which no command is running any more. Go's module cache, for one, has directories that even
/// their owner cannot write.
pub fn remove_tree(top: &Path) {
    let open_up = |dir: &OwnedFd, name: &CStr, stat: &Stat| {
        if is_dir(stat) && !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU) {
            let _ = chmodat(dir, name, Mode::RWXU, AtFlags::empty());
        }
    };
    let remove = |dir: &OwnedFd, name: &CStr, stat: &Stat| {
        let _ = unlinkat(dir, name, if is_dir(stat) { AtFlags::REMOVEDIR } else { AtFlags::empty() });
    };
    walk(top, open_up, remove);
}

/// The bytes that a tree takes on disk, as far as it can be read. A file with several names counts in part for each.
pub fn tree_size(top: &Path) -> u64 {
    let mut bytes = 0;
    let add = |_: &OwnedFd, _: &CStr, stat: &Stat| {
        bytes += stat.st_blocks as u64 * 512 / if is_dir(stat) { 1 } else { (stat.st_nlink as f64).max(1.0) as u64 };
    };
    walk(top, add, |_, _, _| {});
    bytes
}

/// A directory that the walk is in.
struct Level {
    name: CString,
    stat: Stat,
    unvisited: Vec<CString>,
}

/// Shows each entry to `before`, then what it holds, then the entry to `after`. It follows no link and enters no other
/// file system. It holds one directory open and does not recurse, so no depth can use up descriptors or the stack.
fn walk(
    top: &Path,
    mut before: impl FnMut(&OwnedFd, &CStr, &Stat),
    mut after: impl FnMut(&OwnedFd, &CStr, &Stat),
) -> Option<()> {
    const PLACE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
    let mut dir = open(top.parent()?, PLACE, Mode::empty()).ok()?;
    let unvisited = vec![CString::new(top.file_name()?.as_bytes()).ok()?];
    let mut levels = vec![Level { name: CString::default(), stat: fstat(&dir).ok()?, unvisited }];
    loop {
        let Some(name) = levels.last_mut()?.unvisited.pop() else {
            let (left, above) = (levels.pop()?, levels.last()?);
            dir = openat(&dir, "..", PLACE, Mode::empty()).ok()?;
            // If the directory has been moved meanwhile, this leads somewhere else.
            fstat(&dir).ok().filter(|found| (found.st_dev, found.st_ino) == (above.stat.st_dev, above.stat.st_ino))?;
            after(&dir, &left.name, &left.stat);
            continue;
        };
        let Ok(stat) = statat(&dir, &name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
        if is_dir(&stat) && levels.get(1).is_some_and(|top| top.stat.st_dev != stat.st_dev) {
            continue;
        }
        before(&dir, &name, &stat);
        match is_dir(&stat).then(|| enter(&dir, &name)) {
            Some(Ok((inner, unvisited))) => {
                dir = inner;
                levels.push(Level { name, stat, unvisited });
            }
            _ => after(&dir, &name, &stat),
        }
    }
}

fn enter(dir: &OwnedFd, name: &CStr) -> rustix::io::Result<(OwnedFd, Vec<CString>)> {
    let inner = openat(dir, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    let names = Dir::read_from(&inner)?.map_while(Result::ok).map(|entry| entry.file_name().to_owned());
    let names = names.filter(|name| ![c".", c".."].contains(&&**name)).collect();
    Ok((inner, names))
}

fn is_dir(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Directory
}
