//! The changes that one subscriber has yet to take.

use std::{
    collections::BTreeMap,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::event::{EventfdFlags, eventfd};

/// With more changed paths than this, a subscriber starts again from its roots.
const MAX_PATHS: usize = 20_000;
/// How long a subscriber for which the watches ran out does without. Watches that it cannot keep only starve others.
const RETRY: Duration = Duration::from_secs(10);

/// The paths to look at again, each with whether it may now stand for another file.
pub type ChangedPaths = BTreeMap<PathBuf, bool>;

/// How a subscriber learns of changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracking {
    /// By inotify as far as there are watches. That also tells of writes to files.
    Events,
    /// By each directory's ctime. That tells only of entries that come or go.
    Ctimes,
}

pub struct Inbox {
    roots: Vec<PathBuf>,
    tracking: Tracking,
    /// Whether each of its directories has a watch.
    pub is_watching: bool,
    /// Whether it has listed a directory on a remote file system since it last restarted.
    pub has_remote: bool,
    retry_at: Option<Instant>,
    /// Nothing, if anything may have changed.
    changed: Option<ChangedPaths>,
    /// An eventfd that is readable while there may be something to take, and whether it is.
    signal: Option<(OwnedFd, bool)>,
}

impl Inbox {
    pub fn new(roots: Vec<PathBuf>, tracking: Tracking) -> Self {
        Self { roots, tracking, is_watching: false, has_remote: false, retry_at: None, changed: None, signal: None }
    }

    pub fn wants_watches(&self) -> bool {
        self.tracking == Tracking::Events && self.retry_at.is_none_or(|time| Instant::now() >= time)
    }

    /// Notes that the watches have run out, or would not tell of every change.
    pub fn back_off(&mut self) {
        self.retry_at = Some(Instant::now() + RETRY);
    }

    pub fn add(&mut self, path: PathBuf, is_replaced: bool) {
        self.changed.take_if(|changed| changed.len() >= MAX_PATHS);
        if let Some(changed) = &mut self.changed {
            *changed.entry(path).or_default() |= is_replaced;
        }
        self.set_signal(true);
    }

    /// Notes that a directory itself has changed. A root has no parent through which it could be looked at again.
    pub fn add_dir(&mut self, dir: &Path) {
        if self.is_root(dir) { self.overflow() } else { self.add(dir.to_owned(), true) }
    }

    pub fn is_root(&self, dir: &Path) -> bool {
        self.roots.iter().any(|root| root == dir)
    }

    /// Notes that anything may have changed.
    pub fn overflow(&mut self) {
        self.changed = None;
        self.set_signal(true);
    }

    pub fn take(&mut self) -> Option<ChangedPaths> {
        self.set_signal(false);
        self.changed.replace(ChangedPaths::new())
    }

    pub fn is_empty(&self) -> bool {
        self.changed.as_ref().is_some_and(ChangedPaths::is_empty)
    }

    /// A copy of the eventfd, which is made when it is first asked for.
    pub fn signal(&mut self) -> Option<OwnedFd> {
        if self.signal.is_none() {
            self.signal = Some((eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC).ok()?, false));
            self.set_signal(!self.is_empty());
        }
        self.signal.as_ref()?.0.try_clone().ok()
    }

    pub fn set_signal(&mut self, raised: bool) {
        let Some((eventfd, is_raised)) = self.signal.as_mut().filter(|(_, is_raised)| *is_raised != raised) else {
            return;
        };
        // Neither can fail on a counter that is only ever 0 or 1.
        _ = match raised {
            true => rustix::io::write(eventfd, &1_u64.to_ne_bytes()),
            false => rustix::io::read(eventfd, &mut [0; 8]),
        };
        *is_raised = raised;
    }
}
