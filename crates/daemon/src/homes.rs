//! Collecting the homes and caches that Palier keeps for each workspace's commands.
//!
//! A workspace's lasting directory is only ever emptied. That it is there, with or without [`LINKS_RECORD`], tells later
//! sessions that an agent could once write in the workspace.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use palier_launcher::{LINKS_RECORD, WORKSPACE_RECORD, remove_tree};

use crate::id;

/// A lasting directory that holds more than its records.
pub struct Home {
    pub dir: PathBuf,
    /// Unknown if no session has opened there since Palier began to note it.
    pub workspace: Option<PathBuf>,
    pub last_used: SystemTime,
}

impl Home {
    pub fn all(state: &Path) -> Vec<Self> {
        let dirs = children(&state.join("workspaces")).filter(|dir| contents(dir).next().is_some());
        dirs.map(|dir| {
            let workspace = fs::read(dir.join(WORKSPACE_RECORD)).ok().filter(|path| !path.is_empty());
            Self { workspace: workspace.map(|path| OsString::from_vec(path).into()), last_used: last_used(&dir), dir }
        })
        .collect()
    }

    pub fn is_unused_for(&self, age: Duration) -> bool {
        self.last_used.elapsed().unwrap_or_default() >= age
    }

    /// Keeps sessions from opening there, unless one is open. That of any daemon counts.
    pub fn lock(&self) -> Option<[Option<File>; 2]> {
        let dir = File::open(&self.dir).ok().filter(|dir| dir.try_lock().is_ok())?;
        // A session of an earlier version locks only this.
        let links = File::open(self.dir.join(LINKS_RECORD)).ok();
        links.as_ref().is_none_or(|links| links.try_lock().is_ok()).then_some([Some(dir), links])
    }

    /// Empties it, unless it is in use or has been since it was listed. It gives what could not be removed.
    pub fn empty(&self) -> Option<Vec<PathBuf>> {
        let locked = self.lock().filter(|_| last_used(&self.dir) == self.last_used)?;
        // Renamed first, so that a session need not wait, and never finds half of a cache.
        let set_aside = |path: PathBuf| {
            let aside = self.dir.join(id::new(id::Kind::Scratch));
            fs::rename(&path, &aside).map(|()| aside).map_err(|_| path)
        };
        let renamed = Vec::from_iter(Vec::from_iter(contents(&self.dir)).into_iter().map(set_aside));
        // So that what an interrupted removal leaves is still old.
        let _ = File::open(&self.dir).and_then(|dir| dir.set_modified(self.last_used));
        drop(locked);
        renamed.iter().flatten().for_each(|aside| remove_tree(aside));
        let paths = renamed.into_iter().map(|(Ok(path) | Err(path))| path);
        Some(paths.filter(|path| path.symlink_metadata().is_ok()).collect())
    }
}

/// Empties those that have gone unused for `age`. It waits for the disk.
pub fn expire(state: &Path, age: Duration) {
    for home in Home::all(state).iter().filter(|home| home.is_unused_for(age)) {
        if let Some(left) = home.empty() {
            tracing::info!(workspace = ?home.workspace, dir = ?home.dir, ?left, "emptied an unused home");
        }
    }
}

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn contents(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    children(dir).filter(|path| !path.ends_with(LINKS_RECORD) && !path.ends_with(WORKSPACE_RECORD))
}

fn last_used(dir: &Path) -> SystemTime {
    let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    modified(dir).max(modified(&dir.join(LINKS_RECORD))).unwrap_or_else(SystemTime::now)
}
