//! The one place that reads a path's state, and so the one that keeps secrets out of the store.

use std::{
    ffi::OsStr,
    io,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use nix::{errno::Errno, fcntl::readlinkat};
use palier_types::{Hash, MAX_STORED_BYTES, Mark, State, UndoStore, Why, rebuildable};

use crate::{
    Workspace, git,
    guard::{NotableEntries, Secrets, file_name},
    limits::is_too_deep,
    modes,
    sys::{self, Kind, Opened, Stat},
    tree::Entries,
};

/// A state, with the content of a file.
#[derive(Default)]
pub struct Seen {
    pub state: State,
    pub content: Option<Vec<u8>>,
}

impl From<State> for Seen {
    fn from(state: State) -> Self {
        Self { state, content: None }
    }
}

/// Where something is, and the path by which it is judged. The two differ in a preview's layer.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub dir: BorrowedFd<'a>,
    pub name: &'a OsStr,
    pub path: &'a Path,
}

impl<'a> At<'a> {
    /// The place of `path`, whose parent is `dir`.
    pub fn new(dir: &'a impl AsFd, path: &'a Path) -> Self {
        Self { dir: dir.as_fd(), name: file_name(path), path }
    }

    pub fn stat(&self) -> Option<Stat> {
        sys::stat_at(self.dir, self.name).ok()
    }

    pub fn mark(&self, stat: &Stat) -> Mark {
        sys::lasting_mark(self.dir, self.name, stat)
    }
}

pub struct StateReader<'a> {
    pub workspace: &'a Workspace,
    pub store: &'a dyn UndoStore,
    secrets: Secrets<'a>,
    /// Whether a file whose mode shuts its owner out is opened up for a moment.
    opens_shut_files: bool,
    reads_excluded: bool,
}

impl<'a> StateReader<'a> {
    pub fn new(workspace: &'a Workspace, notable: &'a NotableEntries, store: &'a dyn UndoStore) -> Self {
        let secrets = Secrets::new(&workspace.guard, notable);
        Self { workspace, store, secrets, opens_shut_files: false, reads_excluded: false }
    }

    /// One that also reads files whose mode shuts their owner out. A checkpoint must not: each change of mode would
    /// raise an event, and have it look again.
    pub fn opening_shut_files(self) -> Self {
        Self { opens_shut_files: true, ..self }
    }

    /// One that also reads excluded files, since a file tool's change to one is recorded like any other.
    pub fn for_replay(self) -> Self {
        Self { reads_excluded: true, ..self.opening_shut_files() }
    }

    /// What is at a place. Any directory is a [`State::Dir`] here; see [`Self::why_left_out`].
    pub fn see(&self, at: At, stat: &Stat) -> Seen {
        match stat.kind {
            Kind::Dir => State::Dir { mode: stat.mode }.into(),
            _ if !self.reads_excluded && self.is_excluded(at.path) => left_out(Why::Excluded, stat).into(),
            Kind::File => self.read(at, stat).unwrap_or_else(|error| match error.kind() {
                io::ErrorKind::NotFound => Seen::default(),
                _ => left_out(Why::Unreadable, stat).into(),
            }),
            Kind::Symlink => readlinkat(at.dir, at.name).map_or(State::Absent, |to| State::Link(to.into())).into(),
            Kind::Socket | Kind::Other => left_out(Why::Special, stat).into(),
        }
    }

    fn read(&self, at: At, stat: &Stat) -> io::Result<Seen> {
        let open = || Opened::at(at.dir, at.name);
        let opened = match open() {
            Err(error) if self.opens_shut_files && error.kind() == io::ErrorKind::PermissionDenied => {
                modes::while_open(at.dir, at.name, open)?
            }
            opened => opened?,
        };
        if opened.stat.size > MAX_STORED_BYTES as u64 {
            return Ok(left_out(if self.is_named_secret(at.path) { Why::Secret } else { Why::TooLarge }, stat).into());
        }
        if self.secrets.include(at.path, &opened) {
            return Ok(left_out(Why::Secret, stat).into());
        }
        let content = opened.bytes(MAX_STORED_BYTES)?;
        let is_index = file_name(at.path) == "index" && self.workspace.guard.is_in_git(at.path);
        let gist = is_index.then(|| git::gist(&content)).flatten().map(Box::new);
        Ok(Seen { state: State::File { hash: Hash::of(&content), mode: stat.mode, gist }, content: Some(content) })
    }

    pub fn is_named_secret(&self, path: &Path) -> bool {
        self.secrets.is_named(path)
    }

    pub fn is_excluded(&self, path: &Path) -> bool {
        self.workspace.unrecorded.iter().any(|excluded| path.starts_with(excluded))
    }

    /// Why a directory is left out with all that it holds, if it is. Its `entries` save looking for markers.
    pub fn why_left_out(&self, at: At, entries: Option<Entries>) -> io::Result<Option<Why>> {
        if self.is_excluded(at.path) {
            return Ok(Some(Why::Excluded));
        }
        let may_have = |marker: &str| entries.as_ref().is_none_or(|all| all.iter().any(|(name, _)| name == marker));
        let is_marked = |(marker, start): &(&str, &[u8])| {
            let marker = Path::new(at.name).join(marker);
            let is_file = sys::stat_at(at.dir, &marker).is_ok_and(|stat| stat.kind == Kind::File);
            is_file && Opened::at(at.dir, &marker).is_ok_and(|opened| opened.head.starts_with(start))
        };
        let mut markers = rebuildable::MARKERS.iter().filter(|(marker, _)| may_have(marker));
        let is_rebuildable = (rebuildable::is_named(at.name) || markers.any(is_marked))
            && !self.workspace.path().starts_with(at.path)
            && !self.workspace.guard.is_in_git(at.path)
            && !self.store.is_disguised(at.path)?;
        Ok(is_rebuildable.then_some(Why::Rebuildable))
    }

    /// Shows `visit` what is at a place and beneath it, each directory before its entries.
    pub fn walk(&self, at: At, visit: &mut dyn FnMut(&Path, &Stat, Seen) -> io::Result<()>) -> io::Result<()> {
        let Some(stat) = at.stat() else { return Ok(()) };
        if stat.kind != Kind::Dir {
            return visit(at.path, &stat, self.see(at, &stat));
        }
        match (self.why_left_out(at, None)?, list(at)) {
            (None, Ok((dir, names))) => {
                visit(at.path, &stat, self.see(at, &stat))?;
                names.iter().try_for_each(|name| self.walk(At::new(&dir, &at.path.join(name)), visit))
            }
            (why, _) => visit(
                at.path,
                &stat,
                State::LeftOut { why: why.unwrap_or(Why::Unreadable), mark: at.mark(&stat) }.into(),
            ),
        }
    }
}

/// Opens a directory, and gives the names in it, sorted.
pub fn list(at: At) -> nix::Result<(std::os::fd::OwnedFd, Vec<std::ffi::OsString>)> {
    if is_too_deep(at.path) {
        return Err(Errno::ENAMETOOLONG);
    }
    let dir = sys::open_dir(at.dir, at.name)?;
    let mut names: Vec<_> = sys::entries(&dir)?.into_iter().map(|(name, _)| name).collect();
    names.sort();
    Ok((dir, names))
}

pub fn left_out(why: Why, stat: &Stat) -> State {
    State::LeftOut { why, mark: stat.mark() }
}
