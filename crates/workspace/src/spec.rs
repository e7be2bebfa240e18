//! What a workspace is opened with.

use std::{io, os::fd::OwnedFd, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{GlobalGit, path_bytes};

/// What the daemon tells a worker about a session's files. Paths are absolute unless a field says otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceSpec {
    /// The workspace, with no symlink in its path.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// The workspace as the client spelled it, which is how the model will spell absolute paths.
    #[serde(with = "path_bytes")]
    pub spelling: PathBuf,
    /// Whether the workspace may be changed.
    pub writable: bool,
    /// More files and directories that may be read. Those that do not exist are left out.
    #[serde(with = "path_bytes::list")]
    pub read: Vec<PathBuf>,
    /// More files and directories that may be read and changed. Those that do not exist are left out.
    #[serde(with = "path_bytes::list")]
    pub write: Vec<PathBuf>,
    /// The sockets that commands are granted, with no symlink in their paths. No file tool can use them.
    #[serde(with = "path_bytes::list")]
    pub sockets: Vec<PathBuf>,
    /// More secrets, as lines of a `.gitignore`.
    pub secrets: Vec<String>,
    /// More protected files, as lines of a `.gitignore`.
    pub protected: Vec<String>,
    /// What the operator has excluded from undo.
    #[serde(with = "path_bytes::list")]
    pub unrecorded: Vec<PathBuf>,
    /// What the user's global git config names, all of which is protected.
    pub global_git: GlobalGit,
    /// What `~` means in git's config. It is never opened.
    #[serde(with = "path_bytes::option")]
    pub home: Option<PathBuf>,
    /// The home and Palier's own directories. A repository outside the workspace that holds one is ignored.
    #[serde(with = "path_bytes::list")]
    pub never_expose: Vec<PathBuf>,
    /// The directories elsewhere that a person, and no agent, has pointed the repository to.
    #[serde(with = "path_bytes::list")]
    pub trusted_git_dirs: Vec<PathBuf>,
}

/// The places of a session's commands, besides the workspace and the grants. Paths are canonical, as commands see them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellFiles {
    /// Their temporary directory.
    #[serde(with = "path_bytes")]
    pub tmp: PathBuf,
    /// The host's directories that stand for `tmp`, but for the names in them that lead to another place.
    #[serde(with = "path_bytes::list")]
    pub aliases: Vec<PathBuf>,
    /// The home that Palier keeps for them.
    #[serde(with = "path_bytes")]
    pub home: PathBuf,
    /// The caches that are mounted in that home.
    #[serde(with = "path_bytes::list")]
    pub caches: Vec<PathBuf>,
    /// What they can only read.
    #[serde(with = "path_bytes::list")]
    pub read: Vec<PathBuf>,
    /// What lies in one of the above, and is no part of it: a directory on the way to a workspace under `/tmp`, for one.
    #[serde(with = "path_bytes::list")]
    pub excluded: Vec<PathBuf>,
    /// The symlinks on the way to any place, such as `/bin`.
    pub links: Vec<Link>,
}

/// A symlink, and its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link(#[serde(with = "path_bytes")] pub PathBuf, #[serde(with = "path_bytes")] pub PathBuf);

/// Handles on [`ShellFiles::tmp`] and [`ShellFiles::home`]. With namespaces, no path of the host leads to what
/// commands have there.
pub struct ShellHandles {
    pub tmp: OwnedFd,
    pub home: OwnedFd,
}

/// Why a workspace could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open {}: {source}", path.display())]
    Root { path: PathBuf, source: io::Error },
    #[error("a pattern in `{list}` is not valid: {reason}")]
    Glob { list: &'static str, reason: String },
}
