//! Keeping the store's copy of a workspace current. The tree says where to look, and stamps say what to read.
//!
//! When many new files are found while no command runs, most wait in a *backlog*, so that the first command in a large
//! workspace need not wait until all are read. Until it is empty, whoever changes a file must have that one read first.

mod known;
mod scan;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use palier_types::{Entry, PathMap, UndoStore, Why, path_bytes, rebuildable};
use serde::{Deserialize, Serialize};

use self::{
    known::{Known, stamp_of},
    scan::Scan,
};
use super::StateReader;
use crate::{
    Workspace,
    guard::Guard,
    sys::{self, Kind},
    tree::{ChangedPaths, Subscriber, Tracking, file_name},
};

/// How hard to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    /// Where inotify has seen something happen.
    Events,
    /// Everywhere.
    Rescan,
}

/// Who may have made the changes since the last update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Authors {
    Anyone,
    /// A directory that a person or an undo renames to `node_modules` is left out like any other of that name.
    NoCommand,
}

/// How much of the backlog to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BacklogPart {
    /// None of it, but an update still reads the files in it that have changed.
    Nothing,
    /// Its next portion. In an update with [`Authors::NoCommand`], the new files beyond one portion join it.
    Portion,
    /// The files at and beneath this path.
    Beneath(#[serde(with = "path_bytes")] PathBuf),
}

impl BacklogPart {
    /// All of it.
    pub fn all() -> Self {
        Self::Beneath("/".into())
    }
}

/// What the store has of a workspace.
pub struct Checkpoint {
    roots: Vec<PathBuf>,
    /// The roots that are single files. Their directories are out of reach, so no event tells of them.
    lone_files: Vec<PathBuf>,
    subscriber: Subscriber,
    known: PathMap<Known>,
    /// The files with other names, through which they can change unseen. Git's objects never change, so are not here.
    linked: BTreeSet<PathBuf>,
    left_out: BTreeMap<PathBuf, Why>,
    /// No file in the backlog comes before this path. Nothing, if there is no backlog.
    next_unread: Option<PathBuf>,
    /// How many files have been read, and of how many. It starts again once the backlog is empty.
    progress: (u64, u64),
}

impl Checkpoint {
    /// Takes up what the store has. The first update then reads only what has changed since.
    pub fn resume(workspace: &Workspace, store: &dyn UndoStore) -> io::Result<Self> {
        let mut known = PathMap::default();
        let mut page = store.checkpoint("".as_ref())?;
        while let Some(last) = page.last() {
            let next = store.checkpoint(&last.path)?;
            for Entry { path, state, stamp, is_settled } in std::mem::replace(&mut page, next) {
                known.insert(&path, Known::new(&state, stamp, is_settled));
            }
        }
        let (linked, left_out, next_unread, progress) = Default::default();
        let roots = workspace.recorded_roots();
        let (lone_files, dirs) = roots.iter().cloned().partition(|root| sys::kind(root) == Some(Kind::File));
        let subscriber = Subscriber::new(&workspace.tree, dirs, Tracking::Events);
        Ok(Self { roots, lone_files, subscriber, known, linked, left_out, next_unread, progress })
    }

    /// The [signals](Subscriber::signals) that an update would find nothing, if there are any.
    pub fn signals(&self) -> Option<[OwnedFd; 2]> {
        (self.linked.is_empty() && self.lone_files.is_empty()).then(|| self.subscriber.signals()).flatten()
    }

    /// Whether an update can go by events. If not, each is a rescan.
    pub fn is_watching(&self) -> bool {
        self.subscriber.is_watching()
    }

    /// Whether any file has yet to be read for the first time.
    pub fn has_backlog(&self) -> bool {
        self.next_unread.is_some()
    }

    /// What is there and is not stored, other than the backlog.
    pub fn left_out(&self) -> &BTreeMap<PathBuf, Why> {
        &self.left_out
    }

    /// Stores what has changed. After an error this checkpoint is ahead of the store, and must be resumed anew.
    pub fn update(
        &mut self,
        workspace: &Workspace,
        store: &dyn UndoStore,
        depth: Depth,
        authors: Authors,
        part: &BacklogPart,
    ) -> io::Result<()> {
        let touched = self.subscriber.changes().filter(|_| self.is_watching());
        let (tops, mut before) = (touched.as_ref().filter(|_| depth == Depth::Events), PathMap::default());
        let tops = match tops.map(|touched| self.places_to_look(&workspace.guard, touched.keys())) {
            Some(tops) => {
                for top in &tops {
                    self.subscriber.forget(top);
                    self.known.move_beneath(top, &mut before);
                }
                tops
            }
            None => {
                self.subscriber.restart();
                workspace.rescan_names();
                std::mem::swap(&mut self.known, &mut before);
                self.roots.clone()
            }
        };
        if tops.is_empty() && (!self.has_backlog() || *part == BacklogPart::Nothing) {
            return Ok(());
        }
        let notable = workspace.notable_entries();
        let state_reader = StateReader::new(workspace, &notable, store);
        Scan::new(self, state_reader, before, touched, authors, part).run(&tops)
    }

    /// Stores a part of the backlog and looks nowhere else, or each portion would store another version of a file that
    /// keeps changing. An error is as in [`Self::update`].
    pub fn read_backlog(&mut self, workspace: &Workspace, store: &dyn UndoStore, part: &BacklogPart) -> io::Result<()> {
        let notable = workspace.notable_entries();
        let state_reader = StateReader::new(workspace, &notable, store);
        Scan::new(self, state_reader, PathMap::default(), Some(ChangedPaths::new()), Authors::Anyone, part).run(&[])
    }

    fn secrets(&self) -> impl Iterator<Item = &PathBuf> {
        self.left_out.iter().filter(|(_, why)| **why == Why::Secret).map(|(path, _)| path)
    }

    /// The topmost paths that may have changed.
    fn places_to_look<'a>(&self, guard: &Guard, touched: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
        let is_marker = |path: &Path| rebuildable::is_marker(file_name(path));
        let mut paths: BTreeSet<_> =
            touched.map(|path| path.parent().filter(|_| is_marker(path)).unwrap_or(path).to_owned()).collect();
        let has_changed = |path: &&PathBuf| {
            let known = self.known.get(path).filter(|known| known.is_settled);
            known.is_none_or(|known| sys::stat(path).is_none_or(|stat| stamp_of(&stat) != known.stamp))
        };
        paths.extend(self.linked.iter().chain(&self.lone_files).filter(has_changed).cloned());
        // A commit can make an ordinary file of a secret. `git status` rewrites the index, and commits nothing.
        let is_index = |path: &Path| path.ends_with(".git/index") || path.ends_with(".git/index.lock");
        if paths.iter().any(|path| guard.is_in_git(path) && !is_index(path)) {
            paths.extend(self.secrets().cloned());
        }
        let is_reached = |path: &PathBuf| {
            self.roots.contains(path)
                || path.parent().and_then(|dir| self.known.get(dir)).is_some_and(Known::is_stored_dir)
        };
        let mut tops: Vec<_> = paths.into_iter().filter(is_reached).collect();
        tops.dedup_by(|later, kept| later.starts_with(kept));
        tops
    }
}
