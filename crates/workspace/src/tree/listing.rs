//! What one directory held when it was read.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::Arc,
};

use nix::fcntl::AT_FDCWD;
use palier_sandbox::remote_file_system_of;

use crate::sys::{self, Kind, Owner, Stat};

const KINDS: [Kind; 5] = [Kind::File, Kind::Dir, Kind::Symlink, Kind::Socket, Kind::Other];

/// A directory's entries, sorted by name. Each takes the bytes of its name, one for its kind, and a slash.
#[derive(Clone, PartialEq, Eq)]
pub struct Entries(Arc<[u8]>);

impl Entries {
    fn pack(mut entries: Vec<(OsString, Kind)>) -> Self {
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut bytes = Vec::with_capacity(entries.iter().map(|(name, _)| name.len() + 2).sum());
        for (name, kind) in entries {
            bytes.extend(name.as_bytes());
            bytes.extend([KINDS.iter().take_while(|other| **other != kind).count() as u8, b'/']);
        }
        Self(bytes.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, Kind)> {
        let entries = self.packed().filter_map(<[u8]>::split_last);
        entries.map(|(kind, name)| (OsStr::from_bytes(name), KINDS[usize::from(*kind)]))
    }

    /// The names that only one of the two has, or that are of different kinds.
    pub(super) fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a OsStr> {
        if self == other {
            return Vec::new();
        }
        let [ours, theirs] = [self, other].map(|entries| BTreeSet::from_iter(entries.packed()));
        let different = ours.symmetric_difference(&theirs).filter_map(|entry| entry.split_last());
        different.map(|(_, name)| OsStr::from_bytes(name)).collect()
    }

    fn packed(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/')
    }
}

pub struct Listing {
    /// The directory's metadata from just before it was read, if any later change is sure to show in that.
    stamp: Option<Stat>,
    pub entries: nix::Result<Entries>,
    /// These two are nothing if it could not be read.
    pub file_system: Option<FileSystem>,
    pub owner: Option<Owner>,
    /// Whether this very directory was given a watch, and not merely an earlier one at its path.
    pub is_watched: bool,
}

#[derive(Clone, Copy)]
pub struct FileSystem {
    device: u64,
    /// Whether it can change with no event, and with no trace in a ctime that this machine's clock could be compared to.
    pub is_remote: bool,
}

impl Listing {
    /// `above` is the file system of its parent, if that is known. The kernel is asked only where another one begins.
    pub fn read(dir: &Path, above: Option<FileSystem>) -> Self {
        // Stamp and entries come from one descriptor. By path, a rename in between could pair those of two directories.
        let read = sys::open_dir(AT_FDCWD, dir).and_then(|dir| {
            let stat = sys::stat_at(&dir, ".")?;
            let device = stat.inode.0;
            let ask = || FileSystem { device, is_remote: remote_file_system_of(&dir) != Ok(None) };
            let file_system = above.filter(|above| above.device == device).unwrap_or_else(ask);
            let stamp = Some(stat).filter(|stat| stat.is_settled() && !file_system.is_remote);
            Ok(Self {
                stamp,
                entries: Ok(Entries::pack(sys::entries(&dir)?)),
                file_system: Some(file_system),
                owner: Some(stat.owner),
                is_watched: false,
            })
        });
        read.unwrap_or_else(|errno| Self {
            stamp: None,
            entries: Err(errno),
            file_system: None,
            owner: None,
            is_watched: false,
        })
    }

    /// No entry can come or go without changing its directory's ctime, so this takes one `stat`.
    pub fn is_current(&self, dir: &Path) -> bool {
        self.stamp.is_some() && self.stamp == sys::stat(dir)
    }

    /// Its entries, if a directory with this metadata still has just those.
    pub fn entries_as_of(&self, stat: &Stat) -> Option<Entries> {
        self.entries.clone().ok().filter(|_| self.stamp.as_ref() == Some(stat))
    }

    /// Has the directory read again when it is next listed. Some file systems do not keep its ctime.
    pub fn expire(&mut self) {
        self.stamp = None;
    }
}
