//! The few entries of a tree that can make something a secret or a protected file, kept up to date.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use nix::{errno::Errno, fcntl::AT_FDCWD};

use crate::{
    guard::{Guard, NotableEntries},
    limits::is_too_deep,
    names,
    sys::{self, HEAD_BYTES, Kind, Opened},
    tree::{Subscriber, Tracking, Tree, beneath, file_name, take_beneath},
};

/// With no more directories than this, every read of a file checks them all.
const SMALL_TREE: usize = 12;
/// Otherwise reads do so this often, or less if that would take more than a hundredth of the time.
const INTERVAL: Duration = Duration::from_secs(1);
/// How many directories a walk reads at a time.
const BATCH: usize = 256;

/// What a survey is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// Judging a file that has been opened. That file's own name and content are at hand, so the survey needs only what
    /// marks other files. It leaves out `.git` and installed packages, which hold most directories.
    Names,
    /// Masking, for which each secret must be found beforehand: also sockets, and files that hold a key.
    Masks,
}

/// A path that an update has looked at again.
pub struct Change {
    pub path: PathBuf,
    /// Whether the name may now stand for another file.
    pub is_replaced: bool,
    /// Whether it is or was a directory or a notable entry.
    pub is_notable: bool,
}

pub struct Survey {
    guard: Arc<Guard>,
    scope: Scope,
    roots: Vec<PathBuf>,
    pub subscriber: Subscriber,
    /// Every directory that was read.
    pub dirs: BTreeMap<PathBuf, ()>,
    /// The directories that could not be read, and so may hold anything.
    pub unreadable: BTreeMap<PathBuf, ()>,
    pub notable: Arc<NotableEntries>,
    /// When a read of a file must next check every directory.
    due: Option<Instant>,
}

impl Survey {
    /// A survey of the workspace, for judging the files that are opened in it.
    pub fn of_names(tree: &Tree, guard: &Arc<Guard>, tracking: Tracking) -> Self {
        let roots = guard.protected.spec.roots.iter().take(usize::from(!guard.is_off())).cloned().collect();
        Self::new(tree, guard, Scope::Names, roots, tracking)
    }

    /// A survey of all that a command must not see or change in `roots`.
    pub fn for_masks(tree: &Tree, guard: &Arc<Guard>, roots: Vec<PathBuf>) -> Self {
        Self::new(tree, guard, Scope::Masks, roots, Tracking::Events)
    }

    fn new(tree: &Tree, guard: &Arc<Guard>, scope: Scope, roots: Vec<PathBuf>, tracking: Tracking) -> Self {
        let (dirs, unreadable, notable) = Default::default();
        let subscriber = Subscriber::new(tree, roots.clone(), tracking);
        Self { guard: guard.clone(), scope, roots, subscriber, dirs, unreadable, notable, due: None }
    }

    /// Brings it up to date, and gives what has changed. Nothing, if the whole tree was read again.
    pub fn update(&mut self) -> Option<Vec<Change>> {
        match (self.subscriber.is_watching(), self.scope) {
            (true, _) => {}
            (false, Scope::Names) => self.subscriber.compare_all(),
            // No ctime of a directory tells that a key has been written into a file.
            (false, Scope::Masks) => return self.rescan(),
        }
        self.take_changes()
    }

    /// The notable entries as they are now.
    pub fn all(&mut self) -> Arc<NotableEntries> {
        let start = Instant::now();
        self.update();
        self.due = Some(Instant::now() + INTERVAL.max(start.elapsed() * 100));
        self.notable.clone()
    }

    /// Notable entries that are up to date at least for the directories above `file`. A `stat` of every directory is
    /// cheap beside a search or a synced write, but not beside a small read.
    pub fn above(&mut self, file: &Path) -> Arc<NotableEntries> {
        if self.dirs.len() <= SMALL_TREE || self.due.is_none_or(|due| Instant::now() >= due) {
            return self.all();
        }
        self.subscriber.compare_above(file);
        self.take_changes();
        self.notable.clone()
    }

    /// Reads the whole tree again. Like [`Self::update`] in that case, it gives nothing.
    pub fn rescan(&mut self) -> Option<Vec<Change>> {
        self.subscriber.restart();
        (self.dirs, self.unreadable, self.notable) = Default::default();
        self.roots.clone().into_iter().for_each(|root| self.walk(root, Kind::Dir));
        if !self.roots.iter().all(|root| self.dirs.contains_key(root)) {
            self.subscriber.stop_watching();
        }
        self.subscriber.finish();
        None
    }

    fn take_changes(&mut self) -> Option<Vec<Change>> {
        let Some(changed) = self.subscriber.changes() else { return self.rescan() };
        // Even a directory whose mode alone has changed is forgotten: what was read while it was shut may be incomplete.
        let forget = |(path, is_replaced): (PathBuf, _)| Change { is_notable: self.forget(&path), path, is_replaced };
        let mut changes: Vec<_> = changed.into_iter().map(forget).collect();
        for Change { path, is_notable, .. } in &mut changes {
            let is_reached = path.parent().is_some_and(|dir| self.dirs.contains_key(dir));
            if let Some(kind) = sys::kind(path).filter(|_| is_reached && !self.dirs.contains_key(path)) {
                self.walk(path.clone(), kind);
                *is_notable |= kind == Kind::Dir || self.notable.contains_key(path);
            }
        }
        self.subscriber.finish();
        Some(changes)
    }

    /// Drops all that is known at and beneath a path, and says whether there was anything.
    fn forget(&mut self, path: &Path) -> bool {
        self.subscriber.forget(path);
        let dirs = take_beneath(&mut self.dirs, path).len() + take_beneath(&mut self.unreadable, path).len();
        let was_notable = beneath(&self.notable, path).next().is_some();
        if was_notable {
            take_beneath(Arc::make_mut(&mut self.notable), path);
        }
        dirs > 0 || was_notable
    }

    fn walk(&mut self, mut path: PathBuf, kind: Kind) {
        let mut pending = Vec::from_iter(self.note(&path, kind));
        while !pending.is_empty() {
            let mut batch = pending.split_off(pending.len().saturating_sub(BATCH));
            let too_deep = batch.extract_if(.., |dir| self.scope == Scope::Masks && is_too_deep(dir));
            self.unreadable.extend(too_deep.map(|dir| (dir, ())));
            self.subscriber.read_ahead(&batch);
            for dir in batch {
                match self.subscriber.list(&dir) {
                    Ok(entries) => {
                        for (name, kind) in entries.iter() {
                            path.clone_from(&dir);
                            path.push(name);
                            pending.extend(self.note(&path, kind));
                        }
                        self.dirs.insert(dir, ());
                    }
                    Err(Errno::ENOENT | Errno::ENOTDIR) => {}
                    Err(_) => _ = self.unreadable.insert(dir, ()),
                }
            }
        }
    }

    /// Keeps an entry if it is notable, and gives its path if it is a directory to enter.
    fn note(&mut self, path: &Path, kind: Kind) -> Option<PathBuf> {
        if self.is_notable(path, kind) {
            Arc::make_mut(&mut self.notable).insert(path.to_owned(), kind);
        }
        (kind == Kind::Dir && self.enters(path)).then(|| path.to_owned())
    }

    fn is_notable(&self, path: &Path, kind: Kind) -> bool {
        let holds_key = || names::may_hold_key(file_name(path)) && !self.guard.is_in_git(path) && may_be_key(path);
        match self.scope {
            Scope::Names => self.guard.is_notable(path, kind) && !self.roots.iter().any(|root| root == path),
            Scope::Masks => {
                kind == Kind::Socket || self.guard.is_notable(path, kind) || kind == Kind::File && holds_key()
            }
        }
    }

    fn enters(&self, dir: &Path) -> bool {
        let name = file_name(dir);
        let is_git_dir = |dir: &Path| {
            file_name(dir) == ".git" || self.guard.repository.as_ref().is_some_and(|found| dir == found.common_dir)
        };
        let is_left_out = match self.scope {
            Scope::Names => names::is_dot_git(name) || names::is_vendored(name),
            // Git's objects are many, change often, and are nothing that a mask could be for.
            Scope::Masks => name == "objects" && dir.parent().is_some_and(is_git_dir),
        };
        !is_left_out || self.roots.iter().any(|root| root == dir)
    }
}

/// A file that cannot be read counts, since its owner's command could make it readable.
fn may_be_key(path: &Path) -> bool {
    sys::stat(path).map_or_else(|| !sys::is_absent(path), |stat| (1..=HEAD_BYTES as u64).contains(&stat.size))
        && Opened::at(AT_FDCWD, path).map_or(true, |opened| names::is_private_key(&opened.head))
}
