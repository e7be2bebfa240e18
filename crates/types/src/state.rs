//! What one path holds.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::path_bytes;

/// The BLAKE3 hash under which bytes are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    /// The hash of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

/// An inode, a size and an mtime: what a rename keeps, and a write does not. For a directory, the inode, a zero, and
/// the time of birth or another zero.
pub type Mark = [u64; 3];

/// What a path holds. Times and owners are no part of it, and a mode never has the setuid bit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Nothing.
    #[default]
    Absent,
    /// A regular file.
    File {
        hash: Hash,
        mode: u32,
        /// For git's index, a hash of what is staged. `git status` rewrites that file and changes nothing by it.
        /// It is rare, and the box makes every state a third smaller.
        gist: Option<Box<Hash>>,
    },
    /// A directory. What it holds has states of its own.
    Dir { mode: u32 },
    /// A symbolic link.
    Link(#[serde(with = "path_bytes")] PathBuf),
    /// Something that is not stored. Its inode, size and mtime tell when it changes, and where it has moved.
    LeftOut { why: Why, mark: Mark },
}

/// Why something is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Why {
    /// It is a secret.
    Secret,
    /// It is larger than [`MAX_STORED_BYTES`](crate::MAX_STORED_BYTES).
    TooLarge,
    /// It is a directory that [can be rebuilt](crate::rebuildable).
    Rebuildable,
    /// The operator has excluded it.
    Excluded,
    /// Its mode shuts its owner out, or it lies too deep.
    Unreadable,
    /// It is a pipe, a socket or a device.
    Special,
    /// The store had no room for it when it was replaced.
    NoRoom,
}

impl State {
    /// The state of a file with these bytes.
    pub fn file(bytes: &[u8], mode: u32) -> Self {
        Self::File { hash: Hash::of(bytes), mode, gist: None }
    }

    /// Whether going from this to `other` is no change.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { gist: Some(ours), .. }, Self::File { gist: Some(theirs), .. }) => ours == theirs,
            _ => self == other,
        }
    }

    /// The hash of a file's content.
    pub fn blob(&self) -> Option<Hash> {
        if let Self::File { hash, .. } = self { Some(*hash) } else { None }
    }

    /// Why it is not stored, if it is not.
    pub fn left_out(&self) -> Option<Why> {
        if let Self::LeftOut { why, .. } = self { Some(*why) } else { None }
    }

    /// What something that is not stored is known by.
    pub fn mark(&self) -> Option<Mark> {
        if let Self::LeftOut { mark, .. } = self { Some(*mark) } else { None }
    }

    /// Whether it is a directory, stored or not.
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. } | Self::LeftOut { why: Why::Rebuildable, mark: [0, ..] | [_, 0, _] })
    }
}

/// What `stat` said of a path when it was read. While that stays the same, it need not be read again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    /// In nanoseconds: a file's ctime, which cannot be set back, or a directory's time of birth.
    pub time: u64,
}
