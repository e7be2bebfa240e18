//! One user of a tree.

use std::{
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use super::{
    inbox::{ChangedPaths, Inbox, Tracking},
    listing::Entries,
    model::{Id, Tree},
    paths::beneath_mut,
};
use crate::{
    sys::{Owner, Stat},
    threads::share,
};

/// How many ctimes a thread compares at a time.
const SHARE: usize = 128;

/// Lists directories, and is told of the changes in those.
///
/// An update takes the [`changes`](Self::changes). It [forgets](Self::forget) each of those paths, or
/// [restarts](Self::restart) if they are not known, [lists](Self::list) what is there now, and then
/// [finishes](Self::finish).
pub struct Subscriber {
    tree: Tree,
    id: Id,
}

impl Subscriber {
    /// One that will list `roots`, and directories whose parents it has listed.
    pub fn new(tree: &Tree, roots: Vec<PathBuf>, tracking: Tracking) -> Self {
        let mut model = tree.lock();
        let id = model.inboxes.last_key_value().map_or(0, |(last, _)| last + 1);
        model.inboxes.insert(id, Inbox::new(roots, tracking));
        Self { tree: tree.clone(), id }
    }

    /// What has changed since this was last asked. Nothing, if anything may have.
    ///
    /// Unless it [is watching](Self::is_watching), that is only what comparing ctimes has found.
    pub fn changes(&self) -> Option<ChangedPaths> {
        let mut model = self.tree.lock();
        model.read_events();
        model.inbox(self.id).take()
    }

    /// Compares the ctime of each of its directories, and reads those that have changed.
    pub fn compare_all(&self) {
        let mut model = self.tree.lock();
        let dirs: Vec<_> = model.dirs.iter().filter(|(_, dir)| dir.subscribers.contains(&self.id)).collect();
        let changed = share(dirs.chunks(SHARE), dirs.len() > 4 * SHARE, |shares| {
            let stale = shares.flatten().filter(|(path, dir)| !dir.listing.is_current(path));
            stale.map(|(path, _)| (*path).clone()).collect()
        });
        changed.iter().for_each(|path| model.read_again(path));
    }

    /// The same, for only the directories above a path.
    pub fn compare_above(&self, path: &Path) {
        let mut model = self.tree.lock();
        for above in path.ancestors() {
            if model.dirs.get(above).is_some_and(|dir| !dir.listing.is_current(above)) {
                model.read_again(above);
            }
        }
    }

    /// The entries of a directory as they are now. From now on it is told of changes to them.
    pub fn list(&self, dir: &Path) -> nix::Result<Entries> {
        self.tree.lock().list(self.id, dir)
    }

    /// Makes it quicker to [list](Self::list) these directories, which it is about to do.
    pub fn read_ahead(&self, dirs: &[PathBuf]) {
        self.tree.lock().read_ahead(self.id, dirs);
    }

    /// The entries of a directory with this metadata, if another subscriber has read them. It makes no system call.
    pub fn peek(&self, dir: &Path, stat: &Stat) -> Option<Entries> {
        self.tree.lock().dirs.get(dir)?.listing.entries_as_of(stat)
    }

    /// Those of its directories that had another user or another group when they were read.
    pub fn dirs_not_owned_by(&self, own: Owner) -> Vec<PathBuf> {
        let model = self.tree.lock();
        let listed = model.dirs.iter().filter(|(_, dir)| dir.subscribers.contains(&self.id));
        listed.filter(|(_, dir)| dir.listing.owner.is_some_and(|it| it != own)).map(|(path, _)| path.clone()).collect()
    }

    /// Ends its interest in the directories at and beneath a path.
    pub fn forget(&self, top: &Path) {
        let model = &mut *self.tree.lock();
        for (path, dir) in beneath_mut(&mut model.dirs, top) {
            if dir.subscribers.extract_if(.., |id| *id == self.id).count() > 0 {
                dir.listing.expire();
                model.unused.push(path.clone());
            }
        }
    }

    /// Forgets every directory and every change, before a walk from the roots.
    pub fn restart(&self) {
        self.forget("/".as_ref());
        let mut model = self.tree.lock();
        model.read_events();
        model.inbox(self.id).take();
        model.inbox(self.id).has_remote = false;
        model.inbox(self.id).is_watching = model.inbox(self.id).wants_watches() && model.watcher.start();
    }

    /// Frees what it has forgotten and not listed again.
    pub fn finish(&self) {
        self.tree.lock().drop_unused();
    }

    /// Whether it gets an event for every change in its directories.
    pub fn is_watching(&self) -> bool {
        self.tree.lock().inbox(self.id).is_watching
    }

    /// Whether any of its directories is on a remote file system.
    pub fn has_remote(&self) -> bool {
        self.tree.lock().inbox(self.id).has_remote
    }

    /// Gives up its watches until it restarts.
    pub fn stop_watching(&self) {
        self.tree.lock().stop_watching(self.id);
    }

    /// Two descriptors by which another process can tell, without asking, that it has no changes to take: the first is
    /// not readable, and after that the second is not. They are the queue of inotify events and an eventfd.
    pub fn signals(&self) -> Option<[OwnedFd; 2]> {
        let mut model = self.tree.lock();
        let signal = Some(model.inbox(self.id)).filter(|inbox| inbox.is_watching)?.signal()?;
        Some([model.watcher.inotify.as_ref()?.as_fd().try_clone_to_owned().ok()?, signal])
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.forget("/".as_ref());
        let mut model = self.tree.lock();
        // Whoever still holds its signals must not take them to mean that nothing has changed.
        model.inbox(self.id).overflow();
        model.inboxes.remove(&self.id);
        model.drop_unused();
    }
}
