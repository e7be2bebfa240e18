//! The state that the subscribers of a tree share.

use std::{
    collections::BTreeMap,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use nix::{errno::Errno, sys::inotify::WatchDescriptor};

use super::{
    inbox::Inbox,
    listing::{Entries, FileSystem, Listing},
    paths::beneath_mut,
    watcher::{Event, Watcher},
};
use crate::{sys, threads::share};

/// Removing a watch raises an event, so the queue is emptied after this many, well before it could overflow.
const REMOVALS_PER_READ: usize = 1000;
/// Reading fewer directories than this is not worth starting threads.
const WORTH_SHARING: usize = 32;

/// A handle on the model. It reads nothing by itself, so it can be made before confinement.
#[derive(Clone)]
pub struct Tree(Arc<Mutex<Model>>);

impl Default for Tree {
    /// One that takes as many inotify watches as the kernel gives.
    fn default() -> Self {
        Self::with_watch_budget(usize::MAX)
    }
}

impl Tree {
    /// One that takes at most `budget` watches.
    pub fn with_watch_budget(budget: usize) -> Self {
        let (dirs, inboxes, unused) = Default::default();
        Self(Arc::new(Mutex::new(Model { dirs, inboxes, watcher: Watcher::new(budget), unused })))
    }

    /// The queue of inotify events, if the kernel gives one.
    pub fn queue(&self) -> Option<impl AsFd + use<>> {
        let mut model = self.lock();
        model.watcher.start();
        model.watcher.inotify.clone()
    }

    /// Moves the queued events to the subscribers. Those do so themselves, but perhaps only after the queue is full.
    pub fn read_events(&self) {
        self.lock().read_events();
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Model> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A subscriber's place in [`Model::inboxes`].
pub type Id = usize;

pub struct Model {
    /// Every directory that a subscriber has listed and not forgotten.
    pub dirs: BTreeMap<PathBuf, Dir>,
    pub inboxes: BTreeMap<Id, Inbox>,
    pub watcher: Watcher,
    /// The directories that have lost a subscriber. Most are listed again at once, so they are not dropped yet.
    pub unused: Vec<PathBuf>,
}

pub struct Dir {
    pub listing: Listing,
    watch: Option<WatchDescriptor>,
    pub subscribers: Vec<Id>,
}

impl Model {
    pub fn inbox(&mut self, id: Id) -> &mut Inbox {
        self.inboxes.get_mut(&id).unwrap_or_else(|| unreachable!("a subscriber has an inbox until it is dropped"))
    }

    pub fn list(&mut self, id: Id, path: &Path) -> nix::Result<Entries> {
        let is_ready = |dir: &Dir| dir.watch.is_some() && dir.listing.is_watched && dir.listing.is_current(path);
        if !self.dirs.get(path).is_some_and(is_ready) {
            self.watch_and_read(id, path);
        }
        let dir = self.dirs.get_mut(path).unwrap_or_else(|| unreachable!("it has been read"));
        if !dir.subscribers.contains(&id) {
            dir.subscribers.push(id);
        }
        let entries = dir.listing.entries.clone();
        // The kernel takes a watch there, but reports only what is done through this mount.
        if dir.listing.file_system.is_some_and(|it| it.is_remote) {
            self.inbox(id).has_remote = true;
            self.inbox(id).back_off();
            self.stop_watching(id);
        }
        entries
    }

    /// Watches those of these directories that are new to the model, and then reads them on every processor.
    pub fn read_ahead(&mut self, id: Id, paths: &[PathBuf]) {
        let new = Vec::from_iter(paths.iter().filter(|path| !self.dirs.contains_key(*path)));
        // A remote directory is read whenever it is listed.
        if new.len() < WORTH_SHARING || self.inbox(id).has_remote {
            return;
        }
        let mut watched = Vec::from_iter(new.into_iter().map(|path| (path, self.watch(id, path))));
        // Running out of watches empties the queue of events. Those for these directories are lost then, since they are not
        // in the model yet, so their watches cannot be trusted.
        if !self.inbox(id).is_watching {
            for (path, watch) in &mut watched {
                watch.take().into_iter().for_each(|watch| self.watcher.remove(watch, path));
            }
        }
        let read = |(path, watch): (&PathBuf, Option<_>)| {
            let mut listing = Listing::read(path, self.file_system_above(path));
            listing.is_watched = watch.is_some();
            (path.clone(), Dir { listing, watch, subscribers: vec![id] })
        };
        let dirs = share(watched.into_iter(), true, |watched| watched.map(read).collect());
        self.dirs.extend(dirs);
    }

    fn watch_and_read(&mut self, id: Id, path: &Path) {
        // The watch comes first, so that each entry is either listed or reported.
        let watch = self.watch(id, path);
        if self.dirs.get(path).is_some_and(|dir| !dir.listing.is_current(path)) {
            self.read_again(path);
        }
        let above = self.file_system_above(path);
        let new = || Dir { listing: Listing::read(path, above), watch: None, subscribers: Vec::new() };
        let dir = self.dirs.entry(path.to_owned()).or_insert_with(new);
        dir.listing.is_watched = watch.is_some();
        if let Some(old) = watch.and_then(|watch| dir.watch.replace(watch).filter(|old| *old != watch)) {
            // Another directory has taken this path, and the events of the old one are about to be dropped.
            self.watcher.remove(old, path);
            inboxes_of(&mut self.inboxes, dir).for_each(|inbox| inbox.add_dir(path));
        }
    }

    fn file_system_above(&self, path: &Path) -> Option<FileSystem> {
        self.dirs.get(path.parent()?)?.listing.file_system
    }

    fn watch(&mut self, id: Id, dir: &Path) -> Option<WatchDescriptor> {
        self.inbox(id).is_watching.then_some(())?;
        match self.watcher.add(dir) {
            Ok(watch) => return Some(watch),
            // Its parent will report when that changes.
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) if sys::entries_of(dir).is_err() => return None,
            Err(Errno::ENOSPC) => self.inbox(id).back_off(),
            Err(_) => {}
        }
        self.stop_watching(id);
        None
    }

    pub fn stop_watching(&mut self, id: Id) {
        if std::mem::take(&mut self.inbox(id).is_watching) {
            self.inbox(id).overflow();
            let own = self.dirs.iter().filter(|(_, dir)| dir.subscribers.contains(&id));
            self.unused.extend(own.map(|(path, _)| path.clone()));
            self.drop_unused();
        }
    }

    /// Reads a directory that may have changed, and tells the subscribers that get no events what differs.
    pub fn read_again(&mut self, path: &Path) {
        let above = self.file_system_above(path);
        let Some(dir) = self.dirs.get_mut(path) else { return };
        let old = std::mem::replace(&mut dir.listing, Listing::read(path, above));
        for inbox in inboxes_of(&mut self.inboxes, dir).filter(|inbox| !inbox.is_watching) {
            match (&old.entries, &dir.listing.entries) {
                (Ok(old), Ok(new)) => old.differences(new).iter().for_each(|name| inbox.add(path.join(name), true)),
                (old, new) if old == new => {}
                _ => inbox.add_dir(path),
            }
        }
    }

    /// Drops the watches and the listings that no subscriber needs.
    pub fn drop_unused(&mut self) {
        for paths in std::mem::take(&mut self.unused).chunks(REMOVALS_PER_READ) {
            for path in paths {
                let Some(dir) = self.dirs.get_mut(path) else { continue };
                let is_needed = inboxes_of(&mut self.inboxes, dir).any(|inbox| inbox.is_watching);
                if let Some(watch) = dir.watch.take_if(|_| !is_needed) {
                    self.watcher.remove(watch, path);
                }
                if dir.subscribers.is_empty() {
                    self.dirs.remove(path);
                }
            }
            self.read_events();
        }
    }

    pub fn read_events(&mut self) {
        // Another process takes an empty queue and a lowered signal to mean that nothing has changed. So each signal is
        // raised before the queue is emptied, and lowered only once the events have proved to be for others.
        self.inboxes.values_mut().for_each(|inbox| inbox.set_signal(true));
        let outcome = self.watcher.read(|Event { dir: path, name, is_replaced }| {
            // A rename above a directory leaves its ctime alone, and may have come between its watch and its listing.
            if let Some(top) = name.filter(|_| is_replaced).map(|name| path.join(name)) {
                beneath_mut(&mut self.dirs, &top).for_each(|(_, dir)| dir.listing.is_watched = false);
            }
            let Some(dir) = self.dirs.get_mut(path) else { return };
            if is_replaced {
                dir.listing.expire();
            }
            for inbox in inboxes_of(&mut self.inboxes, dir).filter(|inbox| inbox.is_watching) {
                match name {
                    Some(name) => inbox.add(path.join(name), is_replaced),
                    None if inbox.is_root(path) => inbox.overflow(),
                    // Its parent reports the same by name.
                    None => {}
                }
            }
        });
        if outcome.is_err() {
            self.dirs.values_mut().for_each(|dir| dir.listing.expire());
            self.inboxes.values_mut().filter(|inbox| inbox.is_watching).for_each(Inbox::overflow);
        }
        self.inboxes.values_mut().for_each(|inbox| inbox.set_signal(!inbox.is_empty()));
    }
}

fn inboxes_of<'a>(inboxes: &'a mut BTreeMap<Id, Inbox>, dir: &'a Dir) -> impl Iterator<Item = &'a mut Inbox> {
    inboxes.iter_mut().filter(|(id, _)| dir.subscribers.contains(id)).map(|(_, inbox)| inbox)
}
