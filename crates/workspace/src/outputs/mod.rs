//! The trees that undo leaves out, as a preview wrote them: build outputs, installs, the home and `/tmp`.
//!
//! They are too large for the store, and a build needs their times. So their files stay in the preview's layer, and are
//! moved from there into place once the preview's changes are accepted.

mod merge;
mod tally;
mod transfer;

use std::{
    ffi::OsStr,
    os::fd::BorrowedFd,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
pub use tally::Tally;

use self::merge::{Guards, Merger, Pass};
use crate::{
    Workspace,
    guard::{Protection, Secrets, file_name},
    path_bytes,
    sys::{self, Kind},
    undo::At,
};

/// What tools write into a `node_modules` when they merely run.
const NODE_CACHES: [&str; 5] = [".cache", ".tmp", ".vite", ".vite-temp", ".vitest"];

/// What tools write into the home when they merely run. Anything else there may be a program or a setting.
const HOME_CACHES: [&str; 15] = [
    ".cache",
    ".payload/.global-cache",
    ".payload/.package-cache",
    ".payload/.package-cache-mutate",
    ".payload/git",
    ".payload/registry",
    ".config/go/telemetry",
    ".gradle/.tmp",
    ".gradle/caches",
    ".gradle/daemon",
    ".gradle/native",
    ".local/state",
    ".m2/repository",
    ".npm",
    "go/pkg",
];

/// What a tree is for, which decides whether a person is asked about a change to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Build outputs in the workspace. Nobody is asked.
    Build,
    /// Packages in the workspace. A person is asked, but not about the caches among them.
    Install,
    /// The commands' own home, likewise.
    Home,
    /// The session's `/tmp`. Nobody is asked.
    Tmp,
}

/// A directory, and what a preview wrote over it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tree {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// Its upper layer, relative to the preview's directory.
    #[serde(with = "path_bytes")]
    pub layer: PathBuf,
    pub purpose: Purpose,
    /// Whether a directory above it was made anew, so that what the layer lacks was deleted.
    pub is_replaced: bool,
    /// The inode of the directory in the workspace, if there was one.
    pub inode: Option<u64>,
}

/// What to do with some trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// Change nothing.
    Inspect,
    /// Move their files into place, unless someone has changed what they would replace.
    Keep,
    /// The same, and an install even so.
    Force,
}

/// One preview's trees.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layers {
    /// The preview's directory.
    #[serde(with = "path_bytes")]
    pub dir: PathBuf,
    /// When its command began, in nanoseconds since 1970.
    pub began: u64,
    pub trees: Vec<Tree>,
}

impl Layers {
    /// Does `action` with each tree, and says how each went. `tmp` is a handle on the session's `/tmp`.
    pub fn process(&self, workspace: &Workspace, tmp: Option<BorrowedFd>, action: Action) -> Vec<Tally> {
        let in_workspace = self.trees.iter().any(|tree| tree.purpose.is_in_workspace());
        let sightings = if in_workspace { workspace.sightings() } else { Default::default() };
        let guard = &workspace.guard;
        let (protection, secrets) = (Protection::new(guard, &sightings), Secrets::new(guard, &sightings));
        let guards = Guards { protection, secret_links: secrets.links(), secrets: &secrets };
        let process = |tree: &Tree| {
            let guards = Some(&guards).filter(|_| tree.purpose.is_in_workspace());
            let walk = |pass| Merger::new(self, tree, guards, pass).run(tmp);
            let found = walk(Pass::Count);
            let is_clear = found.conflicts.is_empty() || action == Action::Force && found.is_effect();
            match action != Action::Inspect && is_clear && found.failure.is_none() {
                true => Tally { is_kept: true, ..walk(Pass::Move { force: action == Action::Force }) },
                false => found,
            }
        };
        self.trees.iter().map(process).collect()
    }
}

impl Purpose {
    pub fn is_in_workspace(self) -> bool {
        matches!(self, Self::Build | Self::Install)
    }

    /// The purpose of a directory that undo leaves out, given its layer, and the real one if that holds anything.
    pub(crate) fn of(layer: At, real: Option<At>) -> Self {
        let is_virtualenv = |at: &At| {
            sys::stat_at(at.dir, Path::new(at.name).join("pyvenv.cfg")).is_ok_and(|stat| stat.kind == Kind::File)
        };
        // A command can mark any new directory as a cache, `.github` included. So only the usual names go unasked.
        let name = layer.name.to_string_lossy();
        let is_usual = name == "target" || name == "__pycache__" || name.starts_with('.') && name.ends_with("cache");
        let has_packages = name == "node_modules" || real.iter().chain([&layer]).any(is_virtualenv);
        if has_packages || real.is_none() && !is_usual { Self::Install } else { Self::Build }
    }
}

impl Tree {
    /// Whether a change at `path`, in this tree, is one that nobody is asked about.
    fn is_output(&self, path: &Path) -> bool {
        let within = path.strip_prefix(&self.path).unwrap_or(path);
        let is_cache = |dir: &Path| {
            let in_packages = dir.parent().is_some_and(|parent| parent.ends_with("node_modules"));
            file_name(dir) == "__pycache__" || in_packages && NODE_CACHES.map(OsStr::new).contains(&file_name(dir))
        };
        match self.purpose {
            Purpose::Build | Purpose::Tmp => true,
            Purpose::Home if HOME_CACHES.iter().any(|cache| within.starts_with(cache)) => true,
            Purpose::Install | Purpose::Home => path.ancestors().take(within.iter().count()).any(is_cache),
        }
    }
}
