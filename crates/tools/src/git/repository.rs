//! Finding a repository's directories.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::config;
use crate::{
    limits::MAX_PATH_BYTES,
    path_bytes,
    sys::{self, Kind},
};

/// A checkout and git's directories for it, as canonical paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    /// The top of the checkout: the workspace, or a directory above it.
    #[serde(with = "path_bytes")]
    pub top: PathBuf,
    /// Where `HEAD` and the index are: `common_dir`, or for a linked worktree a directory beneath it.
    #[serde(with = "path_bytes")]
    pub git_dir: PathBuf,
    /// Where the objects, the branches and the config are.
    #[serde(with = "path_bytes")]
    pub common_dir: PathBuf,
}

impl Repository {
    /// Finds the repository of a canonical `workspace`.
    ///
    /// The answer widens what a session can reach, and an earlier agent may have written the workspace's `.git`. So
    /// a directory elsewhere counts only if it names this checkout in turn, which no agent could have made it do.
    /// Nothing outside the workspace counts if it is `/` or holds one of `never_expose`.
    pub fn discover(workspace: &Path, never_expose: &[PathBuf]) -> Option<Self> {
        let exposes = |dir: &Path| {
            dir.parent().is_none() || never_expose.iter().any(|kept| sys::trace(kept).end.starts_with(dir))
        };
        let (top, kind) = workspace.ancestors().find_map(|dir| Some((dir, sys::kind(&dir.join(".git"))?)))?;
        // Anyone can make `/tmp/.git`. Git distrusts another user's too.
        let is_own = || fs::symlink_metadata(top.join(".git")).is_ok_and(|found| found.uid() == geteuid().as_raw());
        if top != workspace && (exposes(top) || !is_own()) {
            return None;
        }
        match kind {
            Kind::Dir => {
                let git_dir = top.join(".git");
                let found = Self { top: top.to_owned(), common_dir: git_dir.clone(), git_dir };
                is_git_dir(&found.git_dir).then_some(found)
            }
            Kind::File => Self::as_claimed(top).filter(|found| {
                let outside = !found.git_dir.starts_with(workspace) && !top.starts_with(&found.git_dir);
                outside && is_git_dir(&found.common_dir) && !exposes(&found.common_dir) && found.points_back()
            }),
            _ => None,
        }
    }

    /// What git would make of `top/.git`, taken on trust. It must never decide what a session can reach.
    pub(crate) fn as_claimed(top: &Path) -> Option<Self> {
        let dot_git = sys::trace(&top.join(".git")).end;
        let git_dir = match sys::kind(&dot_git)? {
            Kind::Dir => dot_git,
            _ => pointer(&dot_git, "gitdir: ", top)?,
        };
        Some(Self::of_git_dir(top, git_dir))
    }

    pub(crate) fn of_git_dir(top: &Path, git_dir: PathBuf) -> Self {
        let common_dir = pointer(&git_dir.join("commondir"), "", &git_dir).unwrap_or_else(|| git_dir.clone());
        Self { top: top.to_owned(), git_dir, common_dir }
    }

    fn points_back(&self) -> bool {
        if self.git_dir == self.common_dir {
            // A submodule.
            let settings = config::read(&self.git_dir.join("config")).unwrap_or_default();
            let worktree = settings.iter().rfind(|setting| setting.is("core", "worktree"));
            return worktree.is_some_and(|setting| sys::trace(&self.git_dir.join(setting.path())).end == self.top);
        }
        self.git_dir.parent() == Some(&self.common_dir.join("worktrees"))
            && pointer(&self.git_dir.join("gitdir"), "", &self.git_dir) == Some(self.top.join(".git"))
    }
}

/// Where a one-line file such as `.git` or `commondir` leads. A relative path in it starts from `base`.
pub fn pointer(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let bytes = sys::read_small(file, MAX_PATH_BYTES)?;
    let mut path = bytes.strip_prefix(prefix.as_bytes())?;
    // Git strips line endings and nothing else. Stripping spaces too would vet one directory for another.
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    (!path.is_empty() && !path.contains(&0)).then(|| sys::trace(&base.join(OsStr::from_bytes(path))).end)
}

/// Whether git would take a directory for a repository, whatever its name.
pub fn is_git_dir(dir: &Path) -> bool {
    let has = |name| sys::kind(&dir.join(name)).is_some();
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
