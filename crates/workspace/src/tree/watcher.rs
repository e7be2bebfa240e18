//! Directories under inotify.
//!
//! An event only says where to look. What is there is always read from the file system, so events may come late,
//! merged or out of order.

use std::{
    collections::HashMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    errno::Errno,
    libc,
    sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor},
};

const REPLACING: AddWatchFlags = AddWatchFlags::IN_CREATE.union(AddWatchFlags::IN_DELETE).union(AddWatchFlags::IN_MOVE);
const WATCHED: AddWatchFlags = REPLACING
    .union(AddWatchFlags::IN_DELETE_SELF)
    .union(AddWatchFlags::IN_MOVE_SELF)
    .union(AddWatchFlags::IN_MODIFY)
    // A write through a mapping raises no event, but the end of the mapping does.
    .union(AddWatchFlags::IN_CLOSE_WRITE)
    .union(AddWatchFlags::IN_ATTRIB)
    .union(AddWatchFlags::IN_ONLYDIR)
    .union(AddWatchFlags::IN_DONT_FOLLOW)
    // Without this, the kernel clears the mask of an existing watch before it sets it again, and can miss an event.
    .union(AddWatchFlags::from_bits_retain(libc::IN_MASK_ADD));

/// A writer that never pauses must not keep the reading going. The kernel's queue takes fewer reads than this.
const MAX_READS: usize = 5000;

/// Something has happened in a directory.
pub struct Event<'a> {
    pub dir: &'a Path,
    /// The entry that it happened to. Nothing, if it was the directory itself.
    pub name: Option<&'a OsStr>,
    /// Whether the name may now stand for another file.
    pub is_replaced: bool,
}

/// Events have been lost, so anything may have changed.
pub struct Overflow;

pub struct Watcher {
    /// The most watches that it takes.
    budget: usize,
    /// Made when first needed, and then kept for good.
    pub inotify: Option<Arc<Inotify>>,
    /// A directory that has moved keeps its watch, which has both paths until every subscriber has forgotten the old one.
    paths: HashMap<WatchDescriptor, Vec<PathBuf>>,
}

impl Watcher {
    pub fn new(budget: usize) -> Self {
        Self { budget, inotify: None, paths: HashMap::new() }
    }

    /// Makes the inotify instance if there is none, and says whether there is one now.
    pub fn start(&mut self) -> bool {
        if self.inotify.is_none() {
            self.inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok().map(Arc::new);
        }
        self.inotify.is_some()
    }

    /// Watches the directory that is now at this path.
    pub fn add(&mut self, dir: &Path) -> nix::Result<WatchDescriptor> {
        let inotify = self.inotify.as_ref().filter(|_| self.paths.len() < self.budget).ok_or(Errno::ENOSPC)?;
        let watch = inotify.add_watch(dir, WATCHED)?;
        let paths = self.paths.entry(watch).or_insert_with(|| Vec::with_capacity(1));
        if !paths.iter().any(|path| path == dir) {
            paths.push(dir.to_owned());
        }
        Ok(watch)
    }

    pub fn remove(&mut self, watch: WatchDescriptor, dir: &Path) {
        let (Some(inotify), Some(paths)) = (&self.inotify, self.paths.get_mut(&watch)) else { return };
        paths.retain(|path| path != dir);
        if paths.is_empty() {
            self.paths.remove(&watch);
            // The kernel has dropped it already if the directory is gone.
            _ = inotify.rm_watch(watch);
        }
    }

    /// Empties the queue.
    pub fn read(&self, mut take: impl FnMut(Event)) -> Result<(), Overflow> {
        let Some(inotify) = &self.inotify else { return Ok(()) };
        let mut outcome = Ok(());
        for _ in 0..MAX_READS {
            let events = match inotify.read_events() {
                Err(Errno::EAGAIN) => return outcome,
                events => events.map_err(|_| Overflow)?,
            };
            for event in events {
                if event.mask.intersects(AddWatchFlags::IN_Q_OVERFLOW | AddWatchFlags::IN_UNMOUNT) {
                    outcome = Err(Overflow);
                }
                for dir in self.paths.get(&event.wd).into_iter().flatten() {
                    take(Event { dir, name: event.name.as_deref(), is_replaced: event.mask.intersects(REPLACING) });
                }
            }
        }
        Err(Overflow)
    }
}
