//! Directories under inotify.
//!
//! An event only says where to look. What is there is always read from the file system, so events may come late,
//! merged or out of order.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{AT_FDCWD, OFlag},
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor},
};

use crate::{guard::take_beneath, sys};

const REPLACING: AddWatchFlags = AddWatchFlags::IN_CREATE.union(AddWatchFlags::IN_DELETE).union(AddWatchFlags::IN_MOVE);
const LOSING: AddWatchFlags = AddWatchFlags::IN_DELETE_SELF.union(AddWatchFlags::IN_MOVE_SELF);
const WATCHED: AddWatchFlags = REPLACING
    .union(LOSING)
    .union(AddWatchFlags::IN_MODIFY)
    // A write through a mapping raises no event, but the end of the mapping does.
    .union(AddWatchFlags::IN_CLOSE_WRITE)
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_ONLYDIR)
    .union(AddWatchFlags::IN_DONT_FOLLOW);

pub struct Watches {
    budget: usize,
    /// Nothing before the first scan, and after one that ran out of watches.
    inotify: Option<Inotify>,
    dirs: HashMap<WatchDescriptor, PathBuf>,
    descriptors: BTreeMap<PathBuf, WatchDescriptor>,
    /// How many watches were asked for since the last restart.
    wanted: usize,
}

impl Watches {
    /// It takes at most `budget` watches, and none before [`Self::restart`].
    pub fn new(budget: usize) -> Self {
        Self { budget, inotify: None, dirs: HashMap::new(), descriptors: BTreeMap::new(), wanted: 0 }
    }

    /// Drops every watch and every event, before a scan of the whole tree.
    pub fn restart(&mut self) {
        // A tree that was too large a moment ago still is, and watches that it cannot keep only starve others.
        let fits = self.inotify.is_some() || self.wanted <= self.budget;
        *self = Self::new(self.budget);
        self.inotify = fits.then(|| Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()).flatten();
    }

    /// Stops watching, so that the next look reads the whole tree.
    pub fn give_up(&mut self) {
        self.inotify = None;
    }

    /// The queue of events, if every directory is watched.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Watches a directory. Do so before listing it, so that an entry is either listed or reported.
    pub fn add(&mut self, dir: &Path) {
        self.wanted += 1;
        let Some(inotify) = &self.inotify else { return };
        match if self.dirs.len() < self.budget { inotify.add_watch(dir, WATCHED) } else { Err(Errno::ENOSPC) } {
            Ok(watch) => {
                self.dirs.insert(watch, dir.to_owned());
                self.descriptors.insert(dir.to_owned(), watch);
            }
            // Its parent will report when that changes.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) if !is_readable(dir) => {}
            Err(_) => self.give_up(),
        }
    }

    /// Drops the watches at and beneath a path.
    ///
    /// Do so for every path that has changed before adding any. A directory that has moved keeps its watch, and must
    /// not lose it under its old name after taking it up under the new one.
    pub fn forget(&mut self, top: &Path) {
        for (dir, watch) in take_beneath(&mut self.descriptors, top) {
            if let Some(inotify) = self.inotify.as_ref().filter(|_| self.dirs.get(&watch) == Some(&dir)) {
                self.dirs.remove(&watch);
                // The kernel has dropped it already if the directory is gone.
                _ = inotify.rm_watch(watch);
            }
        }
    }

    /// The paths that events name, and whether each was replaced. Nothing, if the events are not the whole story.
    pub fn drain(&mut self, roots: &[PathBuf]) -> Option<BTreeMap<PathBuf, bool>> {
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
                let Some(dir) = self.dirs.get(&event.wd) else { continue };
                let path = match event.name {
                    Some(name) => dir.join(name),
                    // No parent reports on a root.
                    None if roots.contains(dir) => return None,
                    None => continue,
                };
                *touched.entry(path).or_default() |= event.mask.intersects(REPLACING);
            }
        }
        None
    }
}

fn is_readable(dir: &Path) -> bool {
    sys::open_file(AT_FDCWD, dir.join("."), OFlag::O_DIRECTORY).is_ok()
}
