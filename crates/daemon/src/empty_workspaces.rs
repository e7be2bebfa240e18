//! Workspaces that begin empty, and are deleted with their history when their sessions have closed.
//!
//! They lie beside the store, where no client can name them. Whoever uses one holds a lock on it, so what a daemon
//! that was killed has left is known by having none.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use palier_launcher::remove_tree;
use palier_policy::{Dirs, real};

use crate::{id, pointers};

pub struct EmptyWorkspaces {
    state: PathBuf,
    /// The directory that holds them.
    pub dir: PathBuf,
    may_have_unused: Arc<AtomicBool>,
}

/// Keeps an empty workspace from being deleted.
pub struct EmptyWorkspace {
    pub path: PathBuf,
    lock: File,
    may_have_unused: Arc<AtomicBool>,
}

impl Drop for EmptyWorkspace {
    fn drop(&mut self) {
        // Closing is not enough: a worker that is just starting may hold a copy until it executes.
        let _ = self.lock.unlock();
        self.may_have_unused.store(true, Ordering::Relaxed);
    }
}

impl EmptyWorkspaces {
    pub fn new(dirs: &Dirs) -> Self {
        let dir = real(&dirs.state.with_file_name("palier-workspaces"));
        Self { state: real(&dirs.state), dir, may_have_unused: Arc::new(true.into()) }
    }

    pub fn create(&self) -> io::Result<EmptyWorkspace> {
        // The lock is on a parent, since commands can lock, and change the mode of, the workspace itself.
        let parent = self.dir.join(id::new(id::Kind::Scratch));
        DirBuilder::new().recursive(true).mode(0o700).create(&parent)?;
        let lock = File::open(&parent)?;
        lock.try_lock()?;
        let path = parent.join("workspace");
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(EmptyWorkspace { path, lock, may_have_unused: Arc::clone(&self.may_have_unused) })
    }

    /// Those that no session of any daemon has any more.
    pub fn unused(&self) -> Vec<PathBuf> {
        if !self.may_have_unused.swap(false, Ordering::Relaxed) {
            return Vec::new();
        }
        let parents = self.dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        // One with no workspace in it yet is being made.
        let workspaces = parents.map(|parent| parent.join("workspace")).filter(|path| path.exists());
        workspaces
            .filter(|path| path.parent().is_some_and(|it| File::open(it).is_ok_and(|it| it.try_lock().is_ok())))
            .collect()
    }

    /// What deletes one, with its commands' home. That waits for the disk.
    pub fn removal(&self, workspace: &Path) -> impl FnOnce() + use<> {
        let (state, workspace) = (self.state.clone(), workspace.to_owned());
        move || {
            pointers::forget_writable(&state, &workspace);
            remove_tree(&palier_toolchains::lasting_dir(&state, &workspace));
            remove_tree(workspace.parent().unwrap_or(&workspace));
        }
    }
}
