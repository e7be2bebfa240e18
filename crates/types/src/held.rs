//! What an agent has written to a protected file, and what is known of the person's own versions.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Blob, State, path_bytes};

/// What a protected file holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    File { bytes: Blob, mode: u32 },
    Link(#[serde(with = "path_bytes")] PathBuf),
}

impl Content {
    pub fn state(&self) -> State {
        match self {
            Self::File { bytes, mode } => State::file(bytes, *mode),
            Self::Link(target) => State::Link(target.clone()),
        }
    }

    /// The bytes of a file.
    pub fn bytes(&self) -> Option<&Blob> {
        if let Self::File { bytes, .. } = self { Some(bytes) } else { None }
    }

    pub fn is_executable(&self) -> bool {
        matches!(self, Self::File { mode, .. } if mode & 0o111 != 0)
    }
}

/// Content that waits for a person's yes. Agents see it at its path meanwhile, and nothing else does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// What it would replace. Once the path holds something else, agents see that instead.
    pub live: Option<Content>,
    pub content: Content,
}

/// Who first had a reference to a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Author {
    Person,
    Agent,
}

/// A file of a repository's references.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefFile {
    /// The directory that has the repository's objects.
    #[serde(with = "path_bytes")]
    pub repository: PathBuf,
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub inode: u64,
    /// Whether it has other names.
    pub is_linked: bool,
    /// What makes a git directory of the one that it lies in, if that had not been seen before.
    #[serde(with = "path_bytes::list")]
    pub new_parts: Vec<PathBuf>,
    /// The ids in it that had not been seen before.
    pub ids: Vec<Vec<u8>>,
}
