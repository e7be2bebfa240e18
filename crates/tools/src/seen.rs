//! The versions of a file that a call has met, by which the daemon tells that a write replaced someone else's work.

use std::path::PathBuf;

use palier_types::{Hash, Mark, path_bytes};
use palier_workspace::sys::Opened;
use serde::{Deserialize, Serialize};

/// What a version of a file is known by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    Content(Hash),
    /// For a file so large that to hash it would slow down the read of one page.
    Stat(Mark),
}

impl Version {
    pub(crate) fn of(opened: &Opened) -> Self {
        if opened.is_whole() { Self::Content(Hash::of(&opened.head)) } else { Self::Stat(opened.stat.mark()) }
    }
}

/// A file that the agent has just read, or written whole.
#[derive(Debug, Serialize, Deserialize)]
pub struct Seen {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub version: Version,
    /// The different content that a write has replaced.
    pub replaced: Option<(Hash, Mark)>,
}
