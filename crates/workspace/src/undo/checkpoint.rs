//! Keeping the store's copy of a workspace current. The tree says where to look, and stamps say what to read.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Entry, Stamp, State, UndoStore, Why, rebuildable};
use serde::{Deserialize, Serialize};

use super::{
    Saver, StateReader,
    state_reader::{At, Seen, left_out},
};
use crate::{
    Workspace,
    limits::is_too_deep,
    survey::Survey,
    sys::{self, Kind, Stat},
    tree::{ChangedPaths, Subscriber, Tracking, beneath, file_name, take_beneath},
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

/// What the store has of a workspace.
pub struct Checkpoint {
    roots: Vec<PathBuf>,
    /// The roots that are single files. Their directories are out of reach, so no event tells of them.
    lone_files: Vec<PathBuf>,
    subscriber: Subscriber,
    /// What tells which files are secrets.
    survey: Survey,
    known: BTreeMap<PathBuf, Known>,
    /// The files with other names, through which they can change unseen. Git's objects never change, so are not here.
    linked: BTreeSet<PathBuf>,
    left_out: BTreeMap<PathBuf, Why>,
}

#[derive(PartialEq)]
struct Known {
    state: State,
    stamp: Stamp,
    is_settled: bool,
}

impl Checkpoint {
    /// Takes up what the store has. The first update then reads only what has changed since.
    pub fn resume(workspace: &Workspace, store: &dyn UndoStore) -> io::Result<Self> {
        let mut known = BTreeMap::new();
        let mut page = store.checkpoint("".as_ref())?;
        while let Some(last) = page.last() {
            let next = store.checkpoint(&last.path)?;
            let split = |Entry { path, state, stamp, is_settled }| (path, Known { state, stamp, is_settled });
            known.extend(std::mem::replace(&mut page, next).into_iter().map(split));
        }
        let (linked, left_out) = Default::default();
        let roots = workspace.recorded_roots();
        let (lone_files, dirs) = roots.iter().cloned().partition(|root| sys::kind(root) == Some(Kind::File));
        let subscriber = Subscriber::new(&workspace.tree, dirs, Tracking::Events);
        let survey = Survey::of_names(&workspace.tree, &workspace.guard, Tracking::Events);
        Ok(Self { roots, lone_files, subscriber, survey, known, linked, left_out })
    }

    /// The [signals](Subscriber::signals) that an update would find nothing, if there are any.
    pub fn signals(&self) -> Option<[OwnedFd; 2]> {
        (self.linked.is_empty() && self.lone_files.is_empty()).then(|| self.subscriber.signals()).flatten()
    }

    /// Whether an update can go by events. If not, each is a rescan.
    pub fn is_watching(&self) -> bool {
        self.subscriber.is_watching()
    }

    /// What is there and is not stored.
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
    ) -> io::Result<()> {
        let touched = self.subscriber.changes().filter(|_| depth == Depth::Events && self.is_watching());
        let tops = match &touched {
            Some(touched) => self.places_to_look(touched.keys()),
            None => self.roots.clone(),
        };
        if tops.is_empty() {
            return Ok(());
        }
        let before = match touched {
            Some(_) => tops.iter().flat_map(|top| self.forget(top)).collect(),
            None => {
                self.subscriber.restart();
                self.survey.rescan();
                std::mem::take(&mut self.known)
            }
        };
        let notable = self.survey.all();
        let mut scan = Scan {
            state_reader: StateReader::new(workspace, &notable, store),
            saver: Saver::new(store),
            stored_dirs: before
                .values()
                .filter(|was| authors == Authors::Anyone && is_stored_dir(was))
                .map(|was| identity(was.stamp))
                .collect(),
            secrets: before
                .values()
                .filter(|was| was.state.left_out() == Some(Why::Secret))
                .filter_map(|was| was.state.mark())
                .collect(),
            before,
            touched: touched.unwrap_or_default(),
            unread: Vec::new(),
            newly_linked: HashSet::new(),
            checkpoint: self,
        };
        scan.run(&tops)
    }

    /// The topmost paths that may have changed.
    fn places_to_look<'a>(&self, touched: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
        let is_marker = |path: &Path| rebuildable::is_marker(file_name(path));
        let mut paths: BTreeSet<_> =
            touched.map(|path| path.parent().filter(|_| is_marker(path)).unwrap_or(path).to_owned()).collect();
        let has_changed = |path: &&PathBuf| {
            let known = self.known.get(*path).filter(|known| known.is_settled);
            known.is_none_or(|known| sys::stat(path).is_none_or(|stat| stamp_of(&stat) != known.stamp))
        };
        paths.extend(self.linked.iter().chain(&self.lone_files).filter(has_changed).cloned());
        if !paths.is_empty() {
            // A commit can make an ordinary file of a secret.
            paths.extend(self.left_out.iter().filter(|(_, why)| **why == Why::Secret).map(|(path, _)| path.clone()));
        }
        let is_reached = |path: &PathBuf| {
            self.roots.contains(path) || path.parent().and_then(|dir| self.known.get(dir)).is_some_and(is_stored_dir)
        };
        let mut tops: Vec<_> = paths.into_iter().filter(is_reached).collect();
        tops.dedup_by(|later, kept| later.starts_with(kept));
        tops
    }

    fn forget(&mut self, top: &Path) -> Vec<(PathBuf, Known)> {
        self.subscriber.forget(top);
        take_beneath(&mut self.known, top)
    }
}

/// One update.
struct Scan<'a> {
    checkpoint: &'a mut Checkpoint,
    state_reader: StateReader<'a>,
    saver: Saver<'a>,
    /// What was known of the paths that have not been come to yet. What is left at the end is gone.
    before: BTreeMap<PathBuf, Known>,
    /// The directories in `before` whose entries are stored. Under any name that a command gives them, they still are.
    stored_dirs: HashSet<(u64, u64)>,
    /// The marks of the secrets in `before`. Under any new name, they still are.
    secrets: HashSet<[u64; 3]>,
    /// These are read whatever their stamps say.
    touched: ChangedPaths,
    /// Reading waits until the walk is over, so that progress can be told.
    unread: Vec<PathBuf>,
    newly_linked: HashSet<u64>,
}

impl Scan<'_> {
    fn run(&mut self, tops: &[PathBuf]) -> io::Result<()> {
        for top in tops {
            if let Ok(dir) = sys::descend(AT_FDCWD, top.parent().unwrap_or(top)) {
                self.visit(At::new(&dir, top))?;
            }
        }
        // A write through one name raises no event for the others.
        if !self.newly_linked.is_empty() {
            let is_twin =
                |known: &Known| known.state.blob().is_some() && self.newly_linked.contains(&known.stamp.inode);
            for (path, known) in self.checkpoint.known.extract_if(.., |_, known| is_twin(known)) {
                self.unread.push(path.clone());
                self.before.insert(path, known);
            }
        }
        self.read_files()?;

        for path in self.before.keys().cloned().collect::<Vec<_>>() {
            self.record(&path, Seen::default(), None)?;
        }
        let Checkpoint { roots, lone_files, known, subscriber, .. } = &mut *self.checkpoint;
        let is_open = |root: &PathBuf| sys::entries_of(root).is_ok() || self.state_reader.is_excluded(root);
        if tops.iter().any(|top| roots.contains(top))
            && !roots.iter().all(|root| lone_files.contains(root) || known.contains_key(root) && is_open(root))
        {
            subscriber.stop_watching();
        }
        subscriber.finish();
        self.saver.flush()
    }

    fn visit(&mut self, at: At) -> io::Result<()> {
        let Some(stat) = at.stat() else { return Ok(()) };
        if stat.kind == Kind::Dir {
            return self.visit_dir(at, &stat);
        }
        let is_current = |known: &Known| {
            known.is_settled
                && known.stamp == stamp_of(&stat)
                && known.state.left_out().is_none()
                && !self.touched.contains_key(at.path)
                && !self.state_reader.is_named_secret(at.path)
                && !self.state_reader.is_excluded(at.path)
        };
        if self.before.get(at.path).is_some_and(is_current) {
            self.note_links(at.path, Some(&stat));
            self.checkpoint.known.extend(self.before.remove_entry(at.path));
        } else {
            self.newly_linked.extend(can_change_unseen(at.path, &stat).then_some(stat.inode.1));
            self.unread.push(at.path.to_owned());
            if !self.state_reader.is_excluded(at.path) {
                self.saver.expect(self.state_reader.workspace.path(), at.path, stat.size);
            }
        }
        Ok(())
    }

    fn visit_dir(&mut self, at: At, stat: &Stat) -> io::Result<()> {
        let mark = at.mark(stat);
        let stamp = Stamp { inode: stat.inode.1, size: 0, time: mark[2] };
        let was_stored = match self.before.get(at.path).filter(|was| is_stored_dir(was)) {
            Some(_) => beneath(&self.before, at.path).nth(1).is_some(),
            None => self.stored_dirs.contains(&identity(stamp)),
        };
        let is_looked_into = was_stored && !self.state_reader.is_excluded(at.path);
        if let Some(why) = if is_looked_into { None } else { self.state_reader.why_left_out(at)? } {
            return self.keep(at.path, State::LeftOut { why, mark }.into(), stamp, true);
        }

        self.keep(at.path, self.state_reader.see(at, stat), stamp, true)?;
        if !is_too_deep(at.path)
            && let (Ok(entries), Ok(dir)) = (self.checkpoint.subscriber.list(at.path), sys::open_dir(at.dir, at.name))
        {
            return entries.iter().try_for_each(|(name, _)| self.visit(At::new(&dir, &at.path.join(name))));
        }
        // What it held may have been changed before it was shut.
        for path in beneath(&self.before, at.path).map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.keep(&path, State::LeftOut { why: Why::Unreadable, mark: [0; 3] }.into(), Stamp::default(), false)?;
        }
        Ok(())
    }

    fn read_files(&mut self) -> io::Result<()> {
        let unread = std::mem::take(&mut self.unread);
        self.saver.progress = (0, unread.len() as u64);
        for siblings in unread.chunk_by(|a, b| a.parent() == b.parent()) {
            let Ok(dir) = sys::descend(AT_FDCWD, siblings[0].parent().unwrap_or(&siblings[0])) else { continue };
            for at in siblings.iter().map(|path| At::new(&dir, path)) {
                self.saver.progress.0 += 1;
                // If it has become a directory since the walk, an event says so.
                if let Some(stat) = at.stat().filter(|stat| stat.kind != Kind::Dir) {
                    // Asked before the file is read, since it is a write during the read that must show.
                    let is_settled = stat.is_settled();
                    self.note_links(at.path, Some(&stat));
                    let is_renamed_secret =
                        self.secrets.contains(&stat.mark()) && !self.state_reader.is_named_secret(at.path);
                    let seen = if is_renamed_secret {
                        left_out(Why::Secret, &stat).into()
                    } else {
                        self.state_reader.see(at, &stat)
                    };
                    self.keep(at.path, seen, stamp_of(&stat), is_settled)?;
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, path: &Path, seen: Seen, stamp: Stamp, is_settled: bool) -> io::Result<()> {
        let now = (seen.state != State::Absent).then_some((stamp, is_settled));
        self.record(path, seen, now)
    }

    /// Notes what is at a path, and tells the store if that has changed.
    fn record(&mut self, path: &Path, Seen { state, content }: Seen, now: Option<(Stamp, bool)>) -> io::Result<()> {
        match state.left_out() {
            Some(why) => drop(self.checkpoint.left_out.insert(path.to_owned(), why)),
            None => drop(self.checkpoint.left_out.remove(path)),
        }
        let (stamp, is_settled) = now.unwrap_or_default();
        let known = Known { state: state.clone(), stamp, is_settled };
        if self.before.remove(path).as_ref() != Some(&known) {
            self.saver.entry(Entry { path: path.to_owned(), state, stamp, is_settled }, content)?;
        }
        match now {
            Some(_) => drop(self.checkpoint.known.insert(path.to_owned(), known)),
            None => self.note_links(path, None),
        }
        Ok(())
    }

    fn note_links(&mut self, path: &Path, stat: Option<&Stat>) {
        match stat.is_some_and(|stat| can_change_unseen(path, stat)) {
            true => self.checkpoint.linked.insert(path.to_owned()),
            false => self.checkpoint.linked.remove(path),
        };
    }
}

fn is_stored_dir(known: &Known) -> bool {
    matches!(known.state, State::Dir { .. })
}

fn identity(stamp: Stamp) -> (u64, u64) {
    (stamp.inode, stamp.time)
}

fn stamp_of(stat: &Stat) -> Stamp {
    Stamp { inode: stat.inode.1, size: stat.size, time: stat.changed }
}

fn can_change_unseen(path: &Path, stat: &Stat) -> bool {
    stat.linked && !path.ancestors().any(|dir| dir.ends_with(".git/objects"))
}
