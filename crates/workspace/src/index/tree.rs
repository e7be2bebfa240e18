//! The entries of a tree that can matter for masks, kept up to date through inotify.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{errno::Errno, fcntl::AT_FDCWD};

use crate::{
    guard::{Guard, NotableEntries, file_name, names, take_beneath},
    limits::is_too_deep,
    sys::{self, HEAD_BYTES, Kind, Opened},
    watches::Watches,
};

/// What has happened since the last look.
pub enum News {
    /// Anything may have: the whole tree was read again.
    Unknown,
    Changes(Vec<Change>),
}

pub struct Change {
    pub path: PathBuf,
    /// Whether the name may now stand for another file.
    pub replaced: bool,
    /// Whether it is or was a directory or one of the sightings.
    pub notable: bool,
}

pub struct Tree {
    guard: Arc<Guard>,
    roots: Vec<PathBuf>,
    pub watches: Watches,
    /// Every directory that was read.
    pub dirs: BTreeMap<PathBuf, ()>,
    /// The guard's notable entries, and also sockets and files that hold a key.
    pub sightings: NotableEntries,
    /// The directories that could not be read, and so may hold anything.
    pub blind: BTreeMap<PathBuf, ()>,
}

impl Tree {
    pub fn new(guard: Arc<Guard>, roots: Vec<PathBuf>, budget: usize) -> Self {
        let (dirs, sightings, blind) = Default::default();
        Self { guard, roots, watches: Watches::new(budget), dirs, sightings, blind }
    }

    pub fn update(&mut self) -> News {
        let Some(touched) = self.watches.drain(&self.roots) else {
            self.rescan();
            return News::Unknown;
        };
        let mut changes = Vec::new();
        for (path, replaced) in touched {
            // Even a directory whose mode alone has changed: what was read while it was shut may be incomplete.
            let notable = self.forget(&path);
            changes.push(Change { path, replaced, notable });
        }
        for Change { path, notable, .. } in &mut changes {
            let reachable = path.parent().is_some_and(|dir| self.dirs.contains_key(dir)) || self.roots.contains(path);
            if let Some(kind) = sys::kind(path).filter(|_| reachable && !self.dirs.contains_key(path)) {
                self.scan(path.clone(), kind);
                *notable |= kind == Kind::Dir || self.sightings.contains_key(path);
            }
        }
        News::Changes(changes)
    }

    fn rescan(&mut self) {
        self.watches.restart();
        (self.dirs, self.sightings, self.blind) = Default::default();
        for root in self.roots.clone() {
            self.scan(root, Kind::Dir);
        }
        if !self.roots.iter().all(|root| self.dirs.contains_key(root)) {
            self.watches.give_up();
        }
    }

    /// Drops all that is known at and beneath a path, and says whether there was anything.
    fn forget(&mut self, path: &Path) -> bool {
        self.watches.forget(path);
        let dirs = take_beneath(&mut self.dirs, path).len() + take_beneath(&mut self.blind, path).len();
        dirs + take_beneath(&mut self.sightings, path).len() > 0
    }

    fn scan(&mut self, path: PathBuf, kind: Kind) {
        let mut pending = vec![(path, kind)];
        while let Some((path, kind)) = pending.pop() {
            if self.is_sighting(&path, kind) {
                self.sightings.insert(path.clone(), kind);
            }
            if kind != Kind::Dir || self.is_object_store(&path) {
                continue;
            }
            if is_too_deep(&path) {
                self.blind.insert(path, ());
                continue;
            }
            self.watches.add(&path);
            match sys::entries_of(&path) {
                Ok(entries) => {
                    pending.extend(entries.into_iter().map(|(name, kind)| (path.join(name), kind)));
                    self.dirs.insert(path, ());
                }
                Err(Errno::ENOENT | Errno::ENOTDIR) => {}
                Err(_) => _ = self.blind.insert(path, ()),
            }
        }
    }

    fn is_sighting(&self, path: &Path, kind: Kind) -> bool {
        kind == Kind::Socket
            || self.guard.is_notable(path, kind)
            || kind == Kind::File
                && names::may_hold_key(file_name(path))
                && !self.guard.is_in_git(path)
                && may_be_key(path)
    }

    /// Git's objects are many, change often, and are nothing that a mask could be for.
    fn is_object_store(&self, dir: &Path) -> bool {
        let own = self.guard.repository.as_ref().is_some_and(|found| dir.parent() == Some(&found.common_dir));
        file_name(dir) == "objects" && (own || dir.parent().is_some_and(|parent| file_name(parent) == ".git"))
    }
}

/// A file that cannot be read counts, since its owner's command could make it readable.
fn may_be_key(path: &Path) -> bool {
    sys::stat(path).map_or_else(|| !sys::is_absent(path), |stat| (1..=HEAD_BYTES as u64).contains(&stat.size))
        && Opened::at(AT_FDCWD, path).map_or(true, |opened| names::is_private_key(&opened.head))
}
