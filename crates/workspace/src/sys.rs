//! The few ways in which Palier touches an untrusted tree. No open waits, and none follows a final symlink.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::{
    dir::Dir,
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag, RenameFlags, openat, readlinkat, renameat, renameat2},
    libc,
    sys::stat::{FileStat, Mode},
};
use palier_types::{Content, Mark};
use rustix::fs::{AtFlags, FileType, RawDir, StatxFlags, makedev, statx};

/// The largest protected file that an agent can change.
pub const MAX_CONTENT_BYTES: usize = 32 << 20;
/// How much of a file is read on opening it. Most files fit, and then one read serves the guard and the tool.
pub const HEAD_BYTES: usize = 64 << 10;

/// A directory with a longer path is not entered, so that every mask can still be mounted under a prefix.
pub const MAX_DIR_PATH_BYTES: usize = 3000;

const WARY: OFlag = OFlag::O_NOFOLLOW.union(OFlag::O_NONBLOCK).union(OFlag::O_NOCTTY).union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    File,
    Dir,
    Symlink,
    Socket,
    /// A pipe or a device.
    Other,
}

/// A device and an inode number: what hard links share.
pub type Inode = (u64, u64);

/// A user and a group.
pub type Owner = (u32, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    pub size: u64,
    pub inode: Inode,
    /// Whether this is a file with more than one name.
    pub linked: bool,
    /// Its count of hard links.
    pub names: u32,
    /// The permissions, less the setuid bit, which no worker can set.
    pub mode: u32,
    pub owner: Owner,
    /// The mtime, in nanoseconds since 1970.
    pub modified: u64,
    /// The ctime, likewise. Unlike the mtime, it cannot be set back.
    pub changed: u64,
}

impl Stat {
    /// What a rename keeps, and a write does not. A directory is the same one whatever happens in it.
    pub fn mark(&self) -> Mark {
        if self.kind == Kind::Dir { [self.inode.1, 0, 0] } else { [self.inode.1, self.size, self.modified] }
    }

    /// Whether any later change will show in the ctime. Within a tick of the file system's clock, it may not.
    pub fn is_settled(&self) -> bool {
        let changed = Duration::from_nanos(self.changed);
        let tick = if changed.subsec_nanos() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.abs_diff(changed) > tick)
    }
}

impl From<FileStat> for Stat {
    fn from(raw: FileStat) -> Self {
        let times = [(raw.st_mtime, raw.st_mtime_nsec), (raw.st_ctime, raw.st_ctime_nsec)];
        let (inode, owner) = ((raw.st_dev, raw.st_ino), (raw.st_uid, raw.st_gid));
        Self::new(raw.st_mode, raw.st_size as u64, inode, raw.st_nlink as u32, owner, times)
    }
}

impl Stat {
    /// `times` are the mtime and the ctime, each in seconds and nanoseconds.
    fn new(mode: u32, size: u64, inode: Inode, names: u32, owner: Owner, times: [(i64, i64); 2]) -> Self {
        let kind = match mode & libc::S_IFMT {
            libc::S_IFREG => Kind::File,
            libc::S_IFDIR => Kind::Dir,
            libc::S_IFLNK => Kind::Symlink,
            libc::S_IFSOCK => Kind::Socket,
            _ => Kind::Other,
        };
        let [modified, changed] =
            times.map(|(seconds, rest)| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest) as u64);
        Self {
            kind,
            size,
            inode,
            linked: kind == Kind::File && names > 1,
            names,
            mode: mode & 0o3777,
            owner,
            modified,
            changed,
        }
    }
}

pub fn stat_at(dir: impl AsFd, name: impl AsRef<OsStr>) -> nix::Result<Stat> {
    fresh_stat(dir, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)
}

/// NFS and FUSE answer a plain `stat` from a cache, for up to a minute after someone else has written the file. This asks
/// the server, and on a local file system costs nothing more.
fn fresh_stat(dir: impl AsFd, name: &OsStr, flags: AtFlags) -> nix::Result<Stat> {
    let flags = flags | AtFlags::STATX_FORCE_SYNC | AtFlags::NO_AUTOMOUNT;
    let raw =
        statx(dir, name, flags, StatxFlags::BASIC_STATS).map_err(|errno| Errno::from_raw(errno.raw_os_error()))?;
    let inode = (makedev(raw.stx_dev_major, raw.stx_dev_minor), raw.stx_ino);
    let times = [raw.stx_mtime, raw.stx_ctime].map(|time| (time.tv_sec, time.tv_nsec.into()));
    Ok(Stat::new(raw.stx_mode.into(), raw.stx_size, inode, raw.stx_nlink, (raw.stx_uid, raw.stx_gid), times))
}

pub fn stat(path: &Path) -> Option<Stat> {
    stat_at(AT_FDCWD, path).ok()
}

/// When something was made, in nanoseconds since 1970, if its file system keeps that. It tells a new directory from an
/// old one whose inode it was given.
pub fn born(dir: impl AsFd, name: impl AsRef<OsStr>) -> Option<u64> {
    let found = statx(dir, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME).ok()?;
    let (seconds, rest) = (u64::try_from(found.stx_btime.tv_sec).ok()?, u64::from(found.stx_btime.tv_nsec));
    (found.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest))
}

/// The mark under which something is recorded. A directory's has its time of birth.
pub fn lasting_mark(dir: impl AsFd, name: &OsStr, stat: &Stat) -> Mark {
    if stat.kind == Kind::Dir { [stat.inode.1, 0, born(dir, name).unwrap_or(0)] } else { stat.mark() }
}

pub fn kind(path: &Path) -> Option<Kind> {
    stat(path).map(|stat| stat.kind)
}

/// Whether nothing is there for certain. A path that cannot be searched may be reachable again in a moment.
pub fn is_absent(path: &Path) -> bool {
    stat_at(AT_FDCWD, path).is_err_and(|errno| errno != Errno::EACCES)
}

/// Whether something may be there that can be read as a file, as a pipe can. What has too long a path to look up can
/// still be reached by a descriptor.
pub fn may_be_file(path: &Path) -> bool {
    let unseen = || !is_absent(path) || path.as_os_str().len() >= libc::PATH_MAX as usize;
    kind(path).map_or_else(unseen, |kind| !matches!(kind, Kind::Dir | Kind::Socket))
}

/// What a protected file holds, or nothing if there is none.
pub fn content_at(dir: impl AsFd, name: &OsStr) -> io::Result<Option<Content>> {
    match stat_at(&dir, name) {
        Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(None),
        Ok(Stat { kind: Kind::Symlink, .. }) => Ok(Some(Content::Link(readlinkat(dir, name)?.into()))),
        Ok(Stat { kind: Kind::File, size, .. }) if size > MAX_CONTENT_BYTES as u64 => Err(Errno::EFBIG.into()),
        Ok(Stat { kind: Kind::File, .. }) => {
            let opened = Opened::at(dir, name)?;
            Ok(Some(Content::File { bytes: opened.bytes(MAX_CONTENT_BYTES)?.into(), mode: opened.stat.mode }))
        }
        Ok(Stat { kind: Kind::Dir, .. }) => Err(Errno::EISDIR.into()),
        found => Err(found.err().unwrap_or(Errno::EPERM).into()),
    }
}

/// A handle on a directory, good only as the base of other calls.
pub fn open_dir(dir: impl AsFd, name: impl AsRef<OsStr>) -> nix::Result<OwnedFd> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    openat(dir, name.as_ref(), flags, Mode::empty())
}

/// Like [`open_dir`], with no symlink anywhere in `path`.
pub fn descend(dir: impl AsFd, path: &Path) -> nix::Result<OwnedFd> {
    let mut names = path.iter();
    let first = open_dir(dir, names.next().unwrap_or(".".as_ref()))?;
    names.try_fold(first, open_dir)
}

/// The entries of a directory, in no order. It fails unless the directory can be both listed and searched.
pub fn entries(dir: impl AsFd) -> nix::Result<Vec<(OsString, Kind)>> {
    let listing = openat(&dir, ".", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
    let (mut found, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 16 << 10]);
    let mut listing = RawDir::new(listing, &mut buffer);
    while let Some(entry) = listing.next() {
        let entry = match entry {
            // The directory has been removed.
            Err(rustix::io::Errno::NOENT) => break,
            entry => entry.map_err(|errno| Errno::from_raw(errno.raw_os_error()))?,
        };
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            _ if name == "." || name == ".." => continue,
            FileType::RegularFile => Kind::File,
            FileType::Directory => Kind::Dir,
            FileType::Symlink => Kind::Symlink,
            FileType::Socket => Kind::Socket,
            FileType::Unknown => match stat_at(&dir, name) {
                Err(Errno::ENOENT) => continue,
                stat => stat?.kind,
            },
            _ => Kind::Other,
        };
        found.push((name.to_owned(), kind));
    }
    Ok(found)
}

pub fn entries_of(path: &Path) -> nix::Result<Vec<(OsString, Kind)>> {
    entries(open_dir(AT_FDCWD, path)?)
}

/// What is at and beneath a path, each directory before its entries.
pub fn walk(top: &Path) -> nix::Result<Vec<(PathBuf, Kind)>> {
    let mut found = match stat_at(AT_FDCWD, top) {
        Err(Errno::ENOENT) => Vec::new(),
        stat => vec![(top.to_owned(), stat?.kind)],
    };
    let mut next = 0;
    while let Some((dir, kind)) = found.get(next).cloned() {
        if kind == Kind::Dir {
            found.extend(entries_of(&dir)?.into_iter().map(|(name, kind)| (dir.join(name), kind)));
        }
        next += 1;
    }
    Ok(found)
}

/// The entries of a directory that are names of this inode.
pub fn names_in(dir: &Path, inode: Inode) -> Vec<PathBuf> {
    let listing = Dir::openat(AT_FDCWD, dir, OFlag::O_DIRECTORY | WARY, Mode::empty());
    let entries = listing.into_iter().flatten().map_while(Result::ok).filter(|entry| entry.ino() == inode.1);
    let paths = entries.map(|entry| dir.join(OsStr::from_bytes(entry.file_name().to_bytes())));
    paths.filter(|path| stat(path).is_some_and(|stat| stat.inode == inode)).collect()
}

pub fn open_file(dir: impl AsFd, name: impl AsRef<OsStr>, access: OFlag) -> nix::Result<File> {
    openat(dir, name.as_ref(), access | WARY, Mode::from_bits_truncate(0o666)).map(File::from)
}

pub fn create_file(dir: impl AsFd, name: impl AsRef<OsStr>) -> nix::Result<File> {
    open_file(dir, name, OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL)
}

/// Renames without replacing anything.
pub fn rename_new(from_dir: impl AsFd, from: &OsStr, to_dir: impl AsFd, to: &OsStr) -> nix::Result<()> {
    match renameat2(&from_dir, from, &to_dir, to, RenameFlags::RENAME_NOREPLACE) {
        // Network file systems lack the flag. The kernel has looked for the new name before it finds that out.
        Err(Errno::EINVAL) if stat_at(&to_dir, to) == Err(Errno::ENOENT) => renameat(from_dir, from, to_dir, to),
        result => result,
    }
}

/// Renames `name` to a free name that starts with `stem` and says that it was set aside, and gives that name.
pub fn set_aside(dir: impl AsFd, name: &OsStr, stem: &OsStr) -> nix::Result<OsString> {
    let mut number = 1_u64;
    loop {
        let mut aside = stem.to_owned();
        aside.push(crate::names::SET_ASIDE);
        aside.extend((number > 1).then(|| OsString::from(format!("-{number}"))));
        match rename_new(&dir, name, &dir, &aside) {
            Err(Errno::EEXIST) => number += 1,
            result => return result.map(|()| aside),
        }
    }
}

/// An open regular file, with its first bytes.
pub struct Opened {
    pub file: File,
    pub stat: Stat,
    pub head: Vec<u8>,
}

impl Opened {
    pub fn at(dir: impl AsFd, name: impl AsRef<OsStr>) -> io::Result<Self> {
        Self::new(open_file(dir, name, OFlag::O_RDONLY)?)
    }

    pub fn new(file: File) -> io::Result<Self> {
        let stat = fresh_stat(&file, "".as_ref(), AtFlags::EMPTY_PATH)?;
        if stat.kind != Kind::File {
            return Err(io::Error::other("it is not a regular file"));
        }
        let head = read_start(&file, stat.size.min(HEAD_BYTES as u64) as usize)?;
        Ok(Self { file, stat, head })
    }

    pub fn is_whole(&self) -> bool {
        self.head.len() as u64 == self.stat.size
    }

    /// All the bytes, unless there are more than `most`.
    pub fn bytes(&self, most: usize) -> io::Result<Vec<u8>> {
        match self.stat.size {
            size if size > most as u64 => {
                Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {most} bytes")))
            }
            _ if self.is_whole() => Ok(self.head.clone()),
            size => read_start(&self.file, size as usize),
        }
    }
}

pub(crate) fn read_start(file: &File, length: usize) -> io::Result<Vec<u8>> {
    // Not zeroed first: a search reads every file of a tree this way.
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        let filled = bytes.len() as u64;
        if rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), filled)? == 0 {
            break;
        }
    }
    bytes.truncate(length);
    Ok(bytes)
}

/// The bytes of a regular file of at most `most` bytes.
pub fn read_small(path: &Path, most: usize) -> Option<Vec<u8>> {
    // Looking first spares a device the side effects of being opened.
    (kind(path)? == Kind::File).then(|| Opened::at(AT_FDCWD, path).ok()?.bytes(most).ok())?
}
