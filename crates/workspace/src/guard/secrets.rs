//! Which files are secrets.

use std::{
    collections::{BTreeSet, HashMap},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use nix::fcntl::AT_FDCWD;

use super::{Guard, NotableEntries, file_name, names};
use crate::{
    limits::MAX_FILE_BYTES,
    sys::{self, HEAD_BYTES, Inode, Kind, Opened, Stat},
    trace::{Trace, trace},
};

/// The secrets as of one call.
pub struct Secrets<'a> {
    guard: &'a Guard,
    notable: &'a NotableEntries,
    /// Where the symlinks with a secret's name lead.
    pub traces: Vec<Trace>,
    /// The names that mark each inode. Few files have two names, so few calls need this.
    marked: OnceLock<HashMap<Inode, Vec<PathBuf>>>,
}

impl<'a> Secrets<'a> {
    pub fn new(guard: &'a Guard, notable: &'a NotableEntries) -> Self {
        let links =
            notable.iter().filter(|(path, kind)| **kind == Kind::Symlink && guard.has_secret_name(path, **kind));
        let traces = links.filter_map(|(link, _)| {
            let trace = trace(link);
            let virtualenv = sys::kind(&trace.end) == Some(Kind::Dir) && !guard.is_listed_secret(link, Kind::Dir);
            (!virtualenv).then_some(trace)
        });
        Self { guard, notable, traces: traces.collect(), marked: OnceLock::new() }
    }

    /// Whether a name marks this file: its own, or that of a symlink to it.
    pub fn is_named(&self, path: &Path) -> bool {
        self.guard.has_secret_name(path, Kind::File) || self.traces.iter().any(|trace| path.starts_with(&trace.end))
    }

    /// Whether the file that was opened at `path` is a secret.
    pub fn include(&self, path: &Path, opened: &Opened) -> bool {
        if self.guard.is_off() {
            return false;
        }
        let Opened { stat, head, .. } = opened;
        let uncommitted = |path: &Path| !self.guard.is_committed(path, || opened.bytes(MAX_FILE_BYTES).ok());
        let own = self.is_named(path) || may_be_key(path, stat) && names::is_private_key(head);
        (own && uncommitted(path) || self.other_names(stat).iter().any(|name| name != path && uncommitted(name)))
            && !self.guard.is_own_secret(stat.mark())
    }

    /// Like [`Self::include`] for a file that is not open. One that looks suspect and cannot be read is a secret.
    pub fn include_at(&self, dir: impl AsFd, name: &Path, path: &Path, stat: &Stat) -> bool {
        stat.kind == Kind::File
            && !self.guard.is_off()
            && (self.is_named(path) || may_be_key(path, stat) || !self.other_names(stat).is_empty())
            && Opened::at(dir, name).map_or(true, |opened| self.include(path, &opened))
    }

    pub fn include_path(&self, path: &Path) -> bool {
        sys::stat(path).map_or_else(|| !sys::is_absent(path), |stat| self.include_at(AT_FDCWD, path, path, &stat))
    }

    /// The symlinks without which a secret would no longer be known as one.
    pub fn links(&self) -> BTreeSet<&PathBuf> {
        let marks = |trace: &&Trace| sys::kind(&trace.end) == Some(Kind::Dir) || self.include_path(&trace.end);
        self.traces.iter().filter(marks).flat_map(|trace| trace.links.keys()).collect()
    }

    fn other_names(&self, stat: &Stat) -> &[PathBuf] {
        if !stat.linked {
            return &[];
        }
        let marked = self.marked.get_or_init(|| {
            let mut marked = HashMap::<_, Vec<_>>::new();
            let named = self.notable.keys().filter(|path| self.guard.has_secret_name(path, Kind::File));
            for path in named.chain(self.traces.iter().map(|trace| &trace.end)) {
                if let Some(stat) = sys::stat(path).filter(|stat| stat.linked) {
                    marked.entry(stat.inode).or_default().push(path.clone());
                }
            }
            marked
        });
        marked.get(&stat.inode).map_or(&[], Vec::as_slice)
    }
}

/// A file with several names is looked into whatever this one is, since another may be `server.key`.
fn may_be_key(path: &Path, stat: &Stat) -> bool {
    (1..=HEAD_BYTES as u64).contains(&stat.size) && (stat.linked || names::may_hold_key(file_name(path)))
}
