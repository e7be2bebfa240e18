//! The entries of a tree that can matter for masks, kept up to date through inotify.
//!
//! An event only says where to look. What is there is always read from the file system, so events may come late,
//! merged or out of order.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    errno::Errno,
    fcntl::AT_FDCWD,
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor},
};

use crate::{
    guard::{Guard, Sightings, file_name, names, take_beneath},
    limits::MAX_TREE_DEPTH,
    sys::{self, HEAD_BYTES, Kind, Opened},
};

/// A directory with a longer path is not entered, so that every mask can still be mounted under a prefix.
const MAX_DIR_PATH_BYTES: usize = 3000;

const REPLACING: AddWatchFlags = AddWatchFlags::IN_CREATE.union(AddWatchFlags::IN_DELETE).union(AddWatchFlags::IN_MOVE);
const LOSING: AddWatchFlags = AddWatchFlags::IN_DELETE_SELF.union(AddWatchFlags::IN_MOVE_SELF);
const WATCHED: AddWatchFlags = REPLACING
    .union(LOSING)
    .union(AddWatchFlags::IN_MODIFY)
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_ONLYDIR)
    .union(AddWatchFlags::IN_DONT_FOLLOW);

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
    budget: usize,
    /// Nothing before the first scan, and after one that ran out of watches.
    inotify: Option<Inotify>,
    watches: HashMap<WatchDescriptor, PathBuf>,
    /// Every directory that was read.
    pub dirs: BTreeMap<PathBuf, Option<WatchDescriptor>>,
    /// The guard's notable entries, and also sockets and files that hold a key.
    pub sightings: Sightings,
    /// The directories that could not be read, and so may hold anything.
    pub blind: BTreeMap<PathBuf, ()>,
}

impl Tree {
    pub fn new(guard: Arc<Guard>, roots: Vec<PathBuf>, budget: usize) -> Self {
        let (watches, dirs, sightings, blind) = Default::default();
        Self { guard, roots, budget, inotify: None, watches, dirs, sightings, blind }
    }

    pub fn events(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        self.inotify.as_ref().map(std::os::fd::AsFd::as_fd)
    }

    pub fn is_watching(&self) -> bool {
        self.inotify.is_some()
    }

    pub fn update(&mut self) -> News {
        let Some(touched) = self.drain() else {
            self.rescan();
            return News::Unknown;
        };
        // All that has gone is forgotten first. A directory that has moved keeps its watch, and must not lose it
        // under its old name after taking it up under the new one.
        let mut changes = Vec::new();
        for (path, replaced) in touched {
            // That goes for a directory whose mode has changed too: what was read while it was shut may be incomplete.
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

    /// The paths that events name, and whether each was replaced. Nothing, if the events are not the whole story.
    fn drain(&mut self) -> Option<BTreeMap<PathBuf, bool>> {
        let mut touched = BTreeMap::new();
        // A writer that never pauses must not keep this loop going. The kernel's queue is shorter than this.
        for _ in 0..5000 {
            let events = match self.inotify.as_ref()?.read_events() {
                Err(Errno::EAGAIN) => return Some(touched),
                events => events.ok()?,
            };
            for event in events {
                if event.mask.intersects(AddWatchFlags::IN_Q_OVERFLOW | AddWatchFlags::IN_UNMOUNT) {
                    return None;
                }
                let Some(dir) = self.watches.get(&event.wd) else { continue };
                let path = match event.name {
                    Some(name) => dir.join(name),
                    // No parent reports on a root.
                    None if self.roots.contains(dir) => return None,
                    None => continue,
                };
                *touched.entry(path).or_default() |= event.mask.intersects(REPLACING);
            }
        }
        None
    }

    fn rescan(&mut self) {
        // A tree that was too large a moment ago still is, and watches that it cannot keep only starve others.
        let fits = self.dirs.len() <= self.budget;
        (self.inotify, self.watches, self.dirs, self.sightings, self.blind) = Default::default();
        self.inotify = fits.then(|| Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()).flatten();
        for root in self.roots.clone() {
            self.scan(root, Kind::Dir);
        }
        if !self.roots.iter().all(|root| self.dirs.contains_key(root)) {
            self.inotify = None;
        }
    }

    /// Drops all that is known at and beneath a path, and says whether there was anything.
    fn forget(&mut self, path: &Path) -> bool {
        let dirs = take_beneath(&mut self.dirs, path);
        for (dir, watch) in &dirs {
            if let (Some(inotify), Some(watch)) = (&self.inotify, watch)
                && self.watches.get(watch) == Some(dir)
            {
                self.watches.remove(watch);
                // The kernel has dropped it already if the directory is gone.
                _ = inotify.rm_watch(*watch);
            }
        }
        dirs.len() + take_beneath(&mut self.sightings, path).len() + take_beneath(&mut self.blind, path).len() > 0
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
            if path.as_os_str().len() > MAX_DIR_PATH_BYTES || path.iter().count() > MAX_TREE_DEPTH {
                self.blind.insert(path, ());
                continue;
            }
            // The watch comes first, so that an entry is either listed or reported.
            let watch = self.watch(&path);
            match sys::entries_of(&path) {
                Ok(entries) => {
                    pending.extend(entries.into_iter().map(|(name, kind)| (path.join(name), kind)));
                    self.watches.extend(watch.map(|watch| (watch, path.clone())));
                    self.dirs.insert(path, watch);
                }
                Err(Errno::ENOENT | Errno::ENOTDIR) => {}
                Err(_) => _ = self.blind.insert(path, ()),
            }
        }
    }

    fn watch(&mut self, dir: &Path) -> Option<WatchDescriptor> {
        let inotify = self.inotify.as_ref()?;
        let added = if self.watches.len() < self.budget { inotify.add_watch(dir, WATCHED) } else { Err(Errno::ENOSPC) };
        match added {
            Ok(watch) => return Some(watch),
            // Its parent will report when that changes.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) if !is_readable(dir) => {}
            Err(_) => self.inotify = None,
        }
        None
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

fn is_readable(dir: &Path) -> bool {
    sys::open_file(AT_FDCWD, dir.join("."), nix::fcntl::OFlag::O_DIRECTORY).is_ok()
}

/// A file that cannot be read counts, since its owner's command could make it readable.
fn may_be_key(path: &Path) -> bool {
    sys::stat(path).map_or_else(|| !sys::is_absent(path), |stat| (1..=HEAD_BYTES as u64).contains(&stat.size))
        && Opened::at(AT_FDCWD, path).map_or(true, |opened| names::is_private_key(&opened.head))
}
