//! From what is in a tree to what a shell must mount over it.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::ProtectedSpec;
use palier_types::Mark;
use serde::{Deserialize, Serialize};

use crate::{
    guard::{Guard, Protection, Reason, Secrets, beneath, file_name, names},
    path_bytes,
    survey::{Change, Survey},
    sys::{self, Inode, Kind},
};

/// What keeps commands from changing protected files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guarding {
    /// Read-only mounts, and [`Index::set_aside`](crate::Index::set_aside) for what is new.
    Mounts,
    /// A supervisor, which has [`Index::vet`](crate::Index::vet) decide.
    Supervisor,
}

/// What a command must not see or change. Paths are absolute and sorted, exist, and have no symlink above their
/// last name. None lies beneath a hidden one, and no path gets two mounts. Mount `pinned`, `read_only`, then `hidden`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Masks {
    /// Secrets and their hard links, Unix sockets, and directories that are secret or could not be read.
    #[serde(with = "path_bytes::list")]
    pub hidden: Vec<PathBuf>,
    /// The symlinks that make a secret of their target, and with no supervisor the topmost protected files, directories
    /// and symlinks. A symlink here means the link itself.
    #[serde(with = "path_bytes::list")]
    pub read_only: Vec<PathBuf>,
    /// Directories that must not be renamed, since that would take a mask's path away from under it.
    #[serde(with = "path_bytes::list")]
    pub pinned: Vec<PathBuf>,
    /// Not for mounting: the protected paths and the hooks that exist, by which new ones are told afterwards.
    #[serde(with = "path_bytes::list")]
    pub protected: Vec<PathBuf>,
    /// Not for mounting: the directories that are hidden only because they could not be searched for secrets.
    #[serde(with = "path_bytes::list")]
    pub unsearched: Vec<PathBuf>,
    /// Not for mounting: what a supervisor must know.
    pub supervised: ProtectedSpec,
}

impl Masks {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().chain(&self.read_only).chain(&self.pinned)
    }

    pub(super) fn lists(&self, path: &PathBuf) -> bool {
        [&self.hidden, &self.read_only, &self.pinned].iter().any(|list| list.binary_search(path).is_ok())
    }
}

/// The masks, and what they were derived from.
#[derive(Default)]
pub struct Findings {
    pub masks: Masks,
    /// Which file each mask is for. The time of birth tells a new file from an old one whose inode it was given.
    pub identities: Vec<Option<(u64, Option<SystemTime>)>>,
    /// The protected paths that exist where commands can write.
    pub protected: BTreeMap<PathBuf, Reason>,
    pub git_dirs: BTreeSet<PathBuf>,
    /// The hidden files.
    pub secrets: Vec<(PathBuf, Mark)>,
    /// A change at, above or beneath one of these may change the masks.
    inputs: BTreeMap<PathBuf, ()>,
    /// So may one to these files, by any name.
    inodes: HashSet<Inode>,
}

impl Findings {
    /// `writable` are the trees in which commands can write. Elsewhere, only hiding is of any use.
    pub fn new(guard: &Guard, survey: &Survey, writable: &[PathBuf], guarding: Guarding) -> Self {
        let secrets = Secrets::new(guard, &survey.notable);
        let protection = Protection::new(guard, &survey.notable);
        let covered = |path: &Path| {
            path.parent().is_some_and(|dir| survey.dirs.contains_key(dir)) || survey.dirs.contains_key(path)
        };
        let can_write = |path: &Path| writable.iter().any(|top| path.starts_with(top));

        let mut inodes: HashSet<_> = protection.inodes.keys().copied().collect();
        let mut hidden: BTreeSet<_> = survey.unreadable.keys().cloned().collect();
        let mut linked_secrets = HashSet::new();
        let mut open = BTreeMap::new();
        let (suspects, mut secret_dirs) = suspects(guard, survey, &secrets);
        for path in suspects.into_iter().filter(|path| covered(path)) {
            let Some(stat) = sys::stat(&path) else {
                // A running job can shut a directory just while it is looked into.
                hidden.extend((!sys::is_absent(&path)).then_some(path));
                continue;
            };
            inodes.insert(stat.inode);
            if guard.named.shown.contains(&path) {
                open.insert(path, ());
            } else if stat.kind == Kind::Socket || secrets.include_path(&path) {
                linked_secrets.extend(stat.linked.then_some(stat.inode));
                hidden.insert(path);
            } else if stat.kind == Kind::File {
                open.insert(path, ());
            }
        }
        // One mask does for a directory of secrets, unless git would then miss a file of its own.
        secret_dirs.retain(|dir| covered(dir) && beneath(&open, dir).next().is_none());
        hidden.extend(secret_dirs);

        let mut protected = protection.paths.clone();
        protected.retain(|path, _| can_write(path) && covered(path) && !sys::is_absent(path));
        protected.retain(|path, _| !guard.named.write.contains(path));
        let mut read_only: BTreeSet<_> =
            protected.keys().filter(|_| guarding == Guarding::Mounts).chain(secrets.links()).cloned().collect();
        for dir in protection.hook_dirs.iter().filter(|dir| can_write(dir) && covered(dir)) {
            let hooks = sys::entries_of(dir).unwrap_or_default().into_iter();
            for (name, _) in hooks.filter(|(name, _)| !names::is_inert_hook(name)) {
                protected.entry(dir.join(name)).or_insert(Reason::Hook);
            }
        }
        let mut linked_protected = protection.linked();
        let supervised = protection.spec();
        linked_protected.retain(|_| guarding == Guarding::Mounts);
        if !linked_secrets.is_empty() || !linked_protected.is_empty() {
            for (path, inode) in linked_files(survey) {
                if linked_secrets.contains(&inode) && !guard.named.shown.contains(&path) {
                    hidden.insert(path);
                } else if linked_protected.contains(&inode) {
                    read_only.insert(path);
                }
            }
        }

        let under = |set: &BTreeSet<PathBuf>, path: &Path| path.ancestors().any(|above| set.contains(above));
        let topmost = |set: &BTreeSet<PathBuf>| -> Vec<_> {
            set.iter().filter(|path| path.parent().is_none_or(|dir| !under(set, dir))).cloned().collect()
        };
        read_only.retain(|path| can_write(path) && covered(path));
        // A secret that could move could go where no index looks, or dodge the next command's mask. Package managers
        // rename what they installed, though, and the keys in there are the public ones of test suites.
        let placed = hidden.iter().filter(|path| {
            !guard.is_vendored(path)
                || guard.is_listed_secret(path, Kind::Dir)
                || secrets.traces.iter().any(|trace| path.starts_with(&trace.end))
        });
        let mut pinned: BTreeSet<_> =
            read_only.iter().chain(placed).flat_map(|path| path.ancestors().skip(1)).collect();
        pinned.retain(|dir| dir.parent().is_some_and(can_write) && !under(&hidden, dir) && !under(&read_only, dir));
        let pinned = pinned.into_iter().map(Path::to_owned).collect();
        read_only.retain(|path| !under(&hidden, path));
        let masks = Masks {
            hidden: topmost(&hidden),
            read_only: topmost(&read_only),
            pinned,
            protected: protected.keys().cloned().collect(),
            unsearched: survey.unreadable.keys().cloned().collect(),
            supervised,
        };

        let identify = |path| fs::symlink_metadata(path).ok().map(|found| (found.ino(), found.created().ok()));
        let marked = |path: &PathBuf| Some((path.clone(), sys::stat(path).filter(|it| it.kind == Kind::File)?.mark()));
        let traced = secrets.traces.iter().flat_map(|trace| trace.links.keys().chain([&trace.end]));
        let inputs = traced.chain(protection.paths.keys()).chain(&masks.hidden).chain(&masks.read_only);
        Self {
            identities: masks.paths().map(identify).collect(),
            inputs: inputs.map(|path| (path.clone(), ())).collect(),
            secrets: masks.hidden.iter().filter_map(marked).collect(),
            git_dirs: protection.git_dirs,
            masks,
            protected,
            inodes,
        }
    }

    /// Whether the masks must be derived again after a change.
    pub fn depend_on(&self, Change { path, is_notable, .. }: &Change) -> bool {
        let name = file_name(path);
        // `git status` rewrites the index. What is secret goes by the commit.
        let is_index = name == "index" && path.parent().is_some_and(|dir| self.git_dirs.contains(dir));
        let scratch = is_index || path.extension().is_some_and(|extension| extension == "lock");
        *is_notable
            || ["commondir", "objects", "refs"].iter().any(|marker| name == *marker)
            || path
                .ancestors()
                .any(|above| self.inputs.contains_key(above) || !scratch && self.git_dirs.contains(above))
            || beneath(&self.inputs, path).next().is_some()
            || sys::stat(path).is_some_and(|stat| self.inodes.contains(&stat.inode))
    }
}

/// The files that may have to be hidden, and the directories whose whole content may.
fn suspects(guard: &Guard, survey: &Survey, secrets: &Secrets) -> (BTreeSet<PathBuf>, Vec<PathBuf>) {
    let (mut files, mut dirs) = (BTreeSet::new(), Vec::new());
    for (path, kind) in survey.notable.iter() {
        match kind {
            Kind::File | Kind::Socket => _ = files.insert(path.clone()),
            Kind::Dir if guard.is_listed_secret(path, Kind::Dir) => dirs.push(path.clone()),
            _ => {}
        }
    }
    for trace in &secrets.traces {
        if survey.dirs.contains_key(&trace.end) {
            dirs.push(trace.end.clone());
            files.extend(beneath(&survey.dirs, &trace.end).flat_map(|(dir, _)| files_in(dir)));
        } else {
            files.insert(trace.end.clone());
        }
    }
    (files, dirs)
}

fn files_in(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = sys::entries_of(dir).unwrap_or_default().into_iter();
    entries.filter(|(_, kind)| *kind == Kind::File).map(move |(name, _)| dir.join(name))
}

/// Every file with more than one name. Nothing leads from an inode to its names, so this reads the whole tree.
fn linked_files(survey: &Survey) -> impl Iterator<Item = (PathBuf, Inode)> {
    let files = survey.dirs.keys().flat_map(|dir| files_in(dir));
    files.filter_map(|path| sys::stat(&path).filter(|stat| stat.linked).map(|stat| (path, stat.inode)))
}
