//! The directories that stay in a preview's layer, and what each is for.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    path_bytes,
    sys::{self, Kind},
    tree::file_name,
    undo::At,
};

/// What tools write into a `node_modules` when they merely run.
const NODE_CACHES: [&str; 5] = [".cache", ".tmp", ".vite", ".vite-temp", ".vitest"];

/// What tools write into the home when they merely run. Anything else there may be a program or a setting.
const HOME_CACHES: [&str; 15] = [
    ".cache",
    ".cargo/.global-cache",
    ".cargo/.package-cache",
    ".cargo/.package-cache-mutate",
    ".cargo/git",
    ".cargo/registry",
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
    pub(super) fn is_output(&self, path: &Path) -> bool {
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
