//! The one classifier of secrets and protected files.
//!
//! Most files can be judged by their own name and content. The rest are marked by something elsewhere: a symlink
//! named `.env`, another hard link, a line in git's config. So the work has two steps. A survey collects
//! [`NotableEntries`], the few entries that can mark anything. [`Secrets`] and [`Protection`] are then derived from those.

mod protection;
mod secrets;

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::{PoisonError, RwLock},
};

pub use crate::names;
pub use crate::tree::{beneath, file_name};
use crate::{Patterns, Protected, ProtectedSpec};
use palier_types::Mark;
pub use protection::{Protection, Reason};
pub use secrets::Secrets;

use crate::{
    OpenError, WorkspaceSpec,
    git::{Commits, Repository, config::GlobalGit},
    sys::{HEAD_BYTES, Kind},
};

/// The entries that decide what is secret or protected, by absolute path: those with a secret or protected name, and
/// the `.git` and `HEAD` that mark a repository.
pub type NotableEntries = BTreeMap<PathBuf, Kind>;

/// The files and sockets outside the checkout that a grant names exactly. That is the operator's explicit choice, so a
/// granted directory around one does not take it back.
#[derive(Default)]
pub struct NamedFiles {
    /// These get no mask that hides them.
    pub shown: Vec<PathBuf>,
    /// Nor do these get one that makes them read-only.
    pub write: Vec<PathBuf>,
}

/// Whether anything counts as secret or protected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    On,
    Off,
}

pub struct Guard {
    checks: Checks,
    pub named: NamedFiles,
    pub repository: Option<Repository>,
    /// What is protected by its path alone.
    pub protected: Protected,
    secrets: Patterns,
    /// The secrets that agents made and that nobody else has changed.
    own_secrets: RwLock<HashSet<Mark>>,
    global_git: GlobalGit,
    home: Option<PathBuf>,
    commits: Commits,
}

impl Guard {
    pub fn new(
        spec: &WorkspaceSpec,
        mut roots: Vec<PathBuf>,
        repository: Option<Repository>,
        named: NamedFiles,
        checks: Checks,
    ) -> Result<Self, OpenError> {
        roots.extend(repository.iter().flat_map(|found| [found.top.clone(), found.common_dir.clone()]));
        let invalid = |list| move |error: ignore::Error| OpenError::Glob { list, reason: error.to_string() };
        let (patterns, exempt) = (spec.protected.clone(), named.write.clone());
        Ok(Self {
            checks,
            named,
            repository,
            secrets: Patterns::new(&spec.secrets).map_err(invalid("secrets"))?,
            protected: Protected::new(ProtectedSpec { roots, patterns, exempt, ..Default::default() })
                .map_err(invalid("protected"))?,
            own_secrets: RwLock::default(),
            global_git: spec.global_git.clone(),
            home: spec.home.clone(),
            commits: Commits::default(),
        })
    }

    /// Whether nothing counts as secret or protected.
    pub fn is_off(&self) -> bool {
        self.checks == Checks::Off
    }

    /// Says which secrets agents made, and whether that has changed.
    pub fn set_own_secrets(&self, marks: &[Mark]) -> bool {
        let marks: HashSet<_> = marks.iter().copied().collect();
        let mut own = self.own_secrets.write().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *own, marks) != *own
    }

    pub fn is_own_secret(&self, mark: Mark) -> bool {
        self.own_secrets.read().unwrap_or_else(PoisonError::into_inner).contains(&mark)
    }

    /// Whether the profile's `secrets` name this path, or a directory above it.
    pub fn is_listed_secret(&self, path: &Path, kind: Kind) -> bool {
        !self.secrets.is_empty() && self.secrets.matches(self.protected.relative(path), kind)
    }

    /// A directory named `.env` is a virtualenv, so the built-in names are for files and symlinks only.
    pub fn has_secret_name(&self, path: &Path, kind: Kind) -> bool {
        !self.is_off() && (kind != Kind::Dir && names::is_secret(file_name(path)) || self.is_listed_secret(path, kind))
    }

    /// Whether a file with these bytes at this path would be a secret by its own name or content.
    pub fn is_secret_when_written(&self, path: &Path, content: &[u8]) -> bool {
        let is_key =
            content.len() <= HEAD_BYTES && names::may_hold_key(file_name(path)) && names::is_private_key(content);
        is_key || self.has_secret_name(path, Kind::File)
    }

    /// Whether this path, or a directory above it, has a protected name other than git's.
    pub fn has_protected_name(&self, path: &Path, kind: Kind) -> bool {
        self.protected.has_name(path, kind)
    }

    /// Whether this lies among installed packages.
    pub fn is_vendored(&self, path: &Path) -> bool {
        self.protected.relative(path).iter().any(names::is_vendored)
    }

    /// Whether this is a `.git`, or lies in one or in the repository's directories elsewhere.
    pub fn is_in_git(&self, path: &Path) -> bool {
        self.protected.relative(path).iter().any(names::is_dot_git)
            || self.repository.as_ref().is_some_and(|found| path.starts_with(&found.common_dir))
    }

    /// Whether an entry belongs in the [`NotableEntries`]. It is asked of every entry, so it looks only at the path.
    pub fn is_notable(&self, path: &Path, kind: Kind) -> bool {
        let name = file_name(path);
        name == "HEAD"
            || names::is_dot_git(name)
            || self.has_secret_name(path, kind)
            || (names::is_protected(path, kind) || self.protected.has_patterns()) && self.has_protected_name(path, kind)
    }

    /// Whether `HEAD` of the nearest repository has these bytes at this path.
    fn is_committed(&self, path: &Path, content: impl FnOnce() -> Option<Vec<u8>>) -> bool {
        let mut tops = path.ancestors().skip(1).take_while(|dir| self.protected.covers(dir));
        let nearest = tops.find_map(|dir| match &self.repository {
            Some(own) if own.top == dir => Some(own.clone()),
            _ => Repository::as_claimed(dir),
        });
        nearest.is_some_and(|repository| self.commits.hold(&repository, path, content))
    }
}
