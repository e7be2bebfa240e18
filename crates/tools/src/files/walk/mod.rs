//! The files of a tree in the order of their paths, a batch at a time.

mod ignores;

use std::{
    ffi::OsString,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use palier_types::v1::ErrorCode;

use self::ignores::Ignores;
pub use self::ignores::below;
use palier_workspace::{
    Failure, Workspace,
    guard::names,
    limits::MAX_TREE_DEPTH,
    sys::{self, Kind},
};

const BATCH_FILES: usize = 32;

type Entry = (OsString, Kind);

/// A glob that selects files.
pub struct Glob {
    pattern: Gitignore,
    excludes: bool,
    /// People write a glob from the searched directory as often as from the workspace, so it is tried from both.
    bases: Vec<PathBuf>,
}

impl Glob {
    /// `argument` is the name under which the glob was given.
    pub fn new(argument: &str, glob: &str, workspace: &Path, searched: &Path) -> Result<Self, Failure> {
        let line = glob.strip_prefix('!').unwrap_or(glob);
        let line = match line.strip_prefix("./") {
            Some(anchored) => format!("/{anchored}"),
            None if line.starts_with(['#', '!']) => format!("\\{line}"),
            None => line.to_owned(),
        };
        let pattern =
            GitignoreBuilder::new(".").allow_unclosed_class(false).add_line(None, &line).and_then(|it| it.build());
        let pattern = pattern.map_err(|error| {
            Failure::Error(ErrorCode::InvalidArgument, format!("`{argument}` is not valid: {error}."))
        })?;
        let mut bases = vec![searched.to_owned()];
        bases.extend((searched != workspace && searched.starts_with(workspace)).then(|| workspace.to_owned()));
        Ok(Self { pattern, excludes: glob.starts_with('!'), bases })
    }

    pub fn admits(&self, path: &Path, kind: Kind) -> bool {
        if self.pattern.is_empty() || kind == Kind::Dir && !self.excludes {
            return true;
        }
        let matches = |base: &PathBuf| self.pattern.matched(below(path, base), kind == Kind::Dir).is_ignore();
        self.bases.iter().any(matches) != self.excludes
    }
}

pub struct Directory {
    pub handle: OwnedFd,
    pub path: PathBuf,
    pub ignores: Ignores,
}

/// Regular files that follow each other in one directory. Ignore rules are left to whoever takes the batch.
pub struct Batch {
    pub dir: Arc<Directory>,
    pub names: Vec<OsString>,
}

pub struct Walk<'a> {
    workspace: &'a Workspace,
    glob: &'a Glob,
    /// The directories that have been entered, each with its remaining entries, the next one last.
    stack: Vec<(Arc<Directory>, Vec<Entry>)>,
    /// The directories that could not be read, or lie too deep.
    pub skipped: usize,
}

impl<'a> Walk<'a> {
    pub fn new(workspace: &'a Workspace, glob: &'a Glob, handle: OwnedFd, path: &Path) -> nix::Result<Self> {
        let mut walk = Self { workspace, glob, stack: Vec::new(), skipped: 0 };
        walk.enter(handle, path.to_owned(), &Ignores::above(workspace, path))?;
        Ok(walk)
    }

    fn enter(&mut self, handle: OwnedFd, path: PathBuf, outer: &Ignores) -> nix::Result<()> {
        let mut entries = sys::entries(&handle)?;
        let ignores = outer.inside(self.workspace, &handle, &path, &entries);
        entries.retain(|(name, kind)| matches!(kind, Kind::File | Kind::Dir) && !names::is_dot_git(name));
        entries.sort_unstable_by(|a, b| path_order(b, a));
        self.stack.push((Arc::new(Directory { handle, path, ignores }), entries));
        Ok(())
    }
}

impl Iterator for Walk<'_> {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        loop {
            let (dir, entries) = self.stack.last_mut()?;
            let dir = dir.clone();
            let files = std::iter::from_fn(|| entries.pop_if(|(_, kind)| *kind == Kind::File));
            let names: Vec<_> = files.take(BATCH_FILES).map(|(name, _)| name).collect();
            if !names.is_empty() {
                return Some(Batch { dir, names });
            }
            let Some((name, _)) = entries.pop() else {
                self.stack.pop();
                continue;
            };
            let path = dir.path.join(&name);
            if self.glob.admits(&path, Kind::Dir)
                && !dir.ignores.exclude(&path, Kind::Dir)
                && !self.workspace.is_excluded(&path)
            {
                let entered = self.stack.len() < MAX_TREE_DEPTH
                    && sys::open_dir(&dir.handle, &name)
                        .and_then(|handle| self.enter(handle, path, &dir.ignores))
                        .is_ok();
                self.skipped += usize::from(!entered);
            }
        }
    }
}

/// Orders siblings as their files' paths sort: a directory's name goes on with a slash.
fn path_order(a: &Entry, b: &Entry) -> std::cmp::Ordering {
    let shared = a.0.len().min(b.0.len());
    let next = |(name, kind): &Entry| name.as_bytes().get(shared).copied().or((*kind == Kind::Dir).then_some(b'/'));
    a.0.as_bytes()[..shared].cmp(&b.0.as_bytes()[..shared]).then_with(|| next(a).cmp(&next(b)))
}
