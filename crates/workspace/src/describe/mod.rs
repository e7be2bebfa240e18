//! Changes to git's own files, in git's words: a commit, a switch, a new tag, a stash.
//!
//! What is said comes from the references and the commits themselves. A reflog, which a command can fill with anything,
//! is only quoted. Whatever is not understood is left to be shown as the file that it is.

mod objects;
mod refs;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use gix_hash::Kind;
use palier_types::{Delta, Deltas, State, UndoStore, compose, escape, name, words};

use self::objects::NewObjects;
use crate::Workspace;

/// The entries of a git directory that are described, with all that they hold.
const DESCRIBED: [&str; 6] = ["HEAD", "index", "logs", "objects", "packed-refs", "refs"];
/// What git notes down beside a change, and which says nothing more.
const NOTES: [&str; 4] = ["AUTO_MERGE", "COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD"];

/// A list of changes, with git's part put into words.
pub struct Description {
    /// What happened in git, each as the rest of a sentence that starts with "it".
    pub actions: Vec<String>,
    /// Lesser changes that come with those actions.
    pub details: Vec<String>,
    /// The changes that the words do not cover.
    pub rest: Vec<Delta>,
}

/// The changes in a few words, such as `modifies 2 files, commits "Count words" on main`.
pub fn summary(workspace: &Workspace, store: &dyn UndoStore, deltas: &Deltas) -> String {
    let is_gits = |delta: &Delta| locate(workspace, delta).is_some();
    let Description { actions, rest, .. } = describe(workspace, store, &compose(deltas.iter().filter(is_gits)));
    let mut rest = deltas.iter().filter(|delta| !is_gits(delta)).chain(rest).peekable();
    let files = (rest.peek().is_some() || actions.is_empty()).then(|| words::summary(rest));
    Vec::from_iter(files.into_iter().chain(words::some_of(actions))).join(", ")
}

pub fn describe(workspace: &Workspace, store: &dyn UndoStore, deltas: &[Delta]) -> Description {
    let (mut git_dirs, mut rest) = (BTreeMap::<_, BTreeMap<_, _>>::new(), Vec::new());
    for delta in deltas {
        match locate(workspace, delta) {
            Some((dir, name)) => drop(git_dirs.entry(dir).or_default().insert(name, delta)),
            None => rest.push(delta.clone()),
        }
    }
    let (mut actions, mut details) = (Vec::new(), Vec::new());
    for (&path, changes) in &git_dirs {
        // A linked worktree's objects are in the git directory above it. A clone's are new to the clone alone.
        let own = path.ancestors().filter_map(|dir| git_dirs.get(dir)).flatten();
        let objects = NewObjects::among(own.map(|(name, delta)| (*name, *delta)), store);
        let mut dir = GitDir { path, changes: changes.clone(), store, objects: &objects, unread: BTreeSet::new() };
        let (said, staged) = dir.describe();
        let place = label(workspace, path).map(|place| format!(" in {place}")).unwrap_or_default();
        let is_unsaid = |name: &str| said.is_empty() || dir.unread.contains(name);
        rest.extend(dir.changes.iter().filter(|(name, _)| is_unsaid(name)).map(|(_, delta)| (*delta).clone()));
        actions.extend(said.iter().map(|action| format!("{action}{place}")));
        details.extend(staged.map(|staged| format!("{staged}{place}")));
    }
    rest.sort_by(|a, b| a.path.cmp(&b.path));
    Description { actions, details, rest }
}

/// The git directory of a change that can be described, and its name there.
fn locate<'d>(workspace: &Workspace, delta: &'d Delta) -> Option<(&'d Path, &'d str)> {
    let is_own = |dir: &Path| workspace.repository().is_some_and(|own| own.common_dir == dir);
    let top = delta.path.ancestors().find(|dir| dir.ends_with(".git") || is_own(dir))?;
    let names: Vec<_> = delta.path.strip_prefix(top).ok()?.to_str()?.split('/').collect();
    let is_known = |name: &&str| DESCRIBED.contains(name) || NOTES.contains(name);
    // Linked worktrees and submodules have git directories of their own in there.
    let skipped = if ["worktrees", "modules"].contains(&names[0]) { 2 } else { 0 };
    let first = skipped + names.get(skipped..)?.iter().position(is_known)?;
    let dir = delta.path.ancestors().nth(names.len() - first)?;
    let is_plain = |state: &State| matches!(state, State::Absent | State::File { .. } | State::Dir { .. });
    (is_plain(&delta.old) && is_plain(&delta.new) && (first == skipped || names[0] == "modules"))
        .then_some((dir, delta.path.strip_prefix(dir).ok()?.to_str()?))
}

/// What to call a git directory, unless it is the workspace's own.
fn label(workspace: &Workspace, dir: &Path) -> Option<String> {
    let checkout = if dir.ends_with(".git") { dir.parent()? } else { dir };
    let is_own = workspace.repository().is_some_and(|own| own.git_dir == dir || own.common_dir == dir);
    (!is_own && checkout != workspace.path()).then(|| words::path(workspace.path(), checkout))
}

/// The changes in one git directory.
struct GitDir<'a> {
    path: &'a Path,
    changes: BTreeMap<&'a str, &'a Delta>,
    store: &'a dyn UndoStore,
    objects: &'a NewObjects<'a>,
    /// The files of which no sense could be made.
    unread: BTreeSet<&'a str>,
}

impl<'a> GitDir<'a> {
    /// The actions, and the change to the index if it is not one of them.
    fn describe(&mut self) -> (Vec<String>, Option<String>) {
        let mut said = [self.head(), self.references(), self.stash(), self.reflogs()].concat();
        let mut staged = self.staged();
        if said.is_empty() {
            said.extend(staged.take());
        }
        let (mut added, mut deleted, mut overwritten) = (0, 0, 0);
        for (name, delta) in self.files("objects/") {
            match (&delta.old, &delta.new) {
                _ if !objects::is_data(name) => drop(self.unread.insert(name)),
                (State::Absent, _) => added += 1,
                (_, State::Absent) => deleted += 1,
                _ => overwritten += 1,
            }
        }
        // New objects need no mention if a changed reference or the index accounts for them.
        let added = if said.is_empty() { added } else { 0 };
        for (verb, number) in [("deletes", deleted), ("overwrites", overwritten), ("adds", added)] {
            said.extend(
                (number > 0).then(|| format!("{verb} {}", words::count(number, "git object file", "git object files"))),
            );
        }
        (said, staged)
    }

    /// The changed files whose names start with `prefix`.
    fn files(&self, prefix: &str) -> Vec<(&'a str, &'a Delta)> {
        let is_file = |delta: &Delta| delta.old.blob().or(delta.new.blob()).is_some();
        let changes = self.changes.iter().map(|(name, delta)| (*name, *delta));
        changes.filter(|(name, delta)| name.starts_with(prefix) && is_file(delta)).collect()
    }

    /// What a changed file held before and after. Nothing is no bytes.
    fn contents(&mut self, name: &'a str) -> Option<[Vec<u8>; 2]> {
        let Delta { old, new, .. } = self.changes.get(name)?;
        let load = |state: &State| state.blob().map_or(Some(Vec::new()), |hash| self.store.load(hash).ok());
        let contents = load(old).zip(load(new)).map(Into::into);
        self.unread.extend(contents.is_none().then_some(name));
        contents
    }

    fn staged(&mut self) -> Option<String> {
        let entries = self.contents("index")?.map(|index| index_entries(&index));
        let [Some(old), Some(new)] = entries else {
            self.unread.insert("index");
            return None;
        };
        let paths: BTreeSet<_> = old.symmetric_difference(&new).map(|(path, ..)| path).collect();
        let paths = words::some_of(paths.into_iter().map(|path| escape::line(&name::escape(path))));
        Some(format!("changes what is staged for {}", paths?))
    }
}

/// Each entry's path, content and mode.
fn index_entries(index: &[u8]) -> Option<BTreeSet<(PathBuf, gix_hash::ObjectId, u32)>> {
    use std::os::unix::ffi::OsStrExt;
    let read = |kind| {
        let options = gix_index::decode::Options {
            thread_limit: Some(1),
            alloc_limit_bytes: Some(index.len() * 4),
            ..Default::default()
        };
        let (state, _) = gix_index::State::from_bytes(index, std::time::UNIX_EPOCH.into(), kind, options).ok()?;
        let entry = |entry: &gix_index::Entry| {
            (std::ffi::OsStr::from_bytes(entry.path(&state)).into(), entry.id, entry.mode.bits())
        };
        // A split index has most of its entries in another file.
        state.link().is_none().then(|| state.entries().iter().map(entry).collect())
    };
    match index {
        [] => Some(BTreeSet::new()),
        _ => [Kind::Sha1, Kind::Sha256].into_iter().find_map(|kind| std::panic::catch_unwind(|| read(kind)).ok()?),
    }
}
