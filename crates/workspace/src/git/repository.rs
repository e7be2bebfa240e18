//! Finding a repository's directories.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::config;
use crate::{
    limits::MAX_PATH_BYTES,
    path_bytes,
    sys::{self, Kind},
    trace::trace,
};

/// The most object directories that are followed.
const MAX_ALTERNATES: usize = 16;
/// The most entries of one directory that are looked at for worktrees, and the most that are found.
const MAX_LISTED: usize = 1024;

/// A checkout and git's directories for it, as canonical paths.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repository {
    /// The top of the checkout: the workspace, or a directory above it.
    #[serde(with = "path_bytes")]
    pub top: PathBuf,
    /// Where `HEAD` and the index are: `common_dir`, or for a linked worktree a directory beneath it.
    #[serde(with = "path_bytes")]
    pub git_dir: PathBuf,
    /// Where the objects, the branches and the config are.
    #[serde(with = "path_bytes")]
    pub common_dir: PathBuf,
    /// The other repositories' object directories that this one borrows from, outside the workspace.
    #[serde(with = "path_bytes::list")]
    pub alternates: Vec<PathBuf>,
}

/// A file or link that sends git to a directory elsewhere, which does not point back. An agent may have written it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// The checkout, or the object directory, that it belongs to.
    pub owner: PathBuf,
    /// The file or link itself, and then each link on the way. Whoever can write one chooses the target.
    pub files: Vec<PathBuf>,
    /// The path that git follows.
    pub spelling: PathBuf,
    /// The canonical git directory or object directory.
    pub target: PathBuf,
    /// Whether git only reads the target.
    pub is_alternate: bool,
    /// Whether the target is evidently another checkout's, or a bare repository.
    pub is_foreign: bool,
}

impl Pointer {
    /// The pointer that `file` makes by holding `text`, where a relative path starts from `base`.
    fn new(owner: &Path, file: &Path, base: &Path, text: &Path) -> Self {
        let (spelling, source) = (base.join(text), trace(file));
        let way = trace(&spelling);
        let files = [source.end].into_iter().chain(source.links.into_keys()).chain(way.links.into_keys()).collect();
        Self { owner: owner.into(), files, spelling, target: way.end, is_alternate: false, is_foreign: false }
    }
}

impl Repository {
    /// Finds the repository of a canonical `workspace`, following a [`Pointer`] only to one of `trusted`.
    pub fn discover(workspace: &Path, never_expose: &[PathBuf], trusted: &[PathBuf]) -> Option<Self> {
        Self::discover_asking(workspace, never_expose, &mut |pointer| trusted.contains(&pointer.target))
    }

    /// Finds the repository of a canonical `workspace`.
    ///
    /// The answer widens what a session can reach, and an earlier agent may have written the workspace's `.git`. So
    /// a directory elsewhere counts only if it names this checkout in turn, which no agent could have made it do, or
    /// if the caller has other reason to `trust` the pointer to it. Nothing outside the workspace counts if it is `/`
    /// or holds one of `never_expose`.
    pub fn discover_asking(
        workspace: &Path,
        never_expose: &[PathBuf],
        trust: &mut dyn FnMut(&Pointer) -> bool,
    ) -> Option<Self> {
        let exposes =
            |dir: &Path| dir.parent().is_none() || never_expose.iter().any(|kept| trace(kept).end.starts_with(dir));
        let (top, kind) = workspace.ancestors().find_map(|dir| Some((dir, sys::kind(&dir.join(".git"))?)))?;
        // Anyone can make `/tmp/.git`. Git distrusts another user's too.
        let is_own = || fs::symlink_metadata(top.join(".git")).is_ok_and(|found| found.uid() == geteuid().as_raw());
        if top != workspace && (exposes(top) || !is_own()) {
            return None;
        }
        let mut found = match kind {
            Kind::Dir => {
                let git_dir = top.join(".git");
                Some(Self { top: top.to_owned(), common_dir: git_dir.clone(), git_dir, alternates: Vec::new() })
                    .filter(|found| is_git_dir(&found.git_dir))
            }
            Kind::File | Kind::Symlink => Self::as_claimed(top).filter(|found| {
                let outside = !found.git_dir.starts_with(workspace) && !top.starts_with(&found.git_dir);
                let is_usable = outside && is_git_dir(&found.common_dir) && !exposes(&found.common_dir);
                is_usable
                    && (found.points_back() || found.separate_dir().is_some_and(|to| trust(&to) && !to.is_foreign))
            }),
            _ => None,
        }?;
        found.find_alternates(workspace, &mut |pointer| !exposes(&pointer.target) && trust(pointer));
        Some(found)
    }

    /// The pointer that `git init --separate-git-dir` leaves, or a link in its place.
    fn separate_dir(&self) -> Option<Pointer> {
        let dot_git = self.top.join(".git");
        let text = line(&trace(&dot_git).end, "gitdir: ").unwrap_or_else(|| ".git".into());
        let mut pointer = Pointer::new(&self.top, &dot_git, &self.top, &text);
        // If `.git` is a link to the directory, only the link chooses the target.
        pointer.files.retain(|file| *file != pointer.target);
        let settings = config::read(&self.git_dir.join("config"))?;
        let is_bare = |setting: &config::Setting| setting.is("core", "bare") && setting.path() != "false";
        pointer.is_foreign = self.git_dir.ends_with(".git")
            || settings.iter().any(|setting| setting.is("core", "worktree") || is_bare(setting));
        (self.git_dir == self.common_dir && self.git_dir == pointer.target).then_some(pointer)
    }

    fn find_alternates(&mut self, workspace: &Path, trust: &mut dyn FnMut(&Pointer) -> bool) {
        let mut dirs = vec![self.common_dir.join("objects")];
        for index in 0..MAX_ALTERNATES {
            let Some(objects) = dirs.get(index).cloned() else { break };
            let file = objects.join("info/alternates");
            let list = sys::read_small(&trace(&file).end, MAX_ALTERNATES * MAX_PATH_BYTES).unwrap_or_default();
            let entries = list.split(|byte| *byte == b'\n').filter(|line| !line.is_empty() && line[0] != b'#');
            for entry in entries.take(MAX_ALTERNATES).map(|entry| Path::new(OsStr::from_bytes(entry))) {
                let pointer = Pointer { is_alternate: true, ..Pointer::new(&objects, &file, &objects, entry) };
                let Pointer { target, .. } = &pointer;
                if dirs.contains(target) || !target.ends_with("objects") || !target.parent().is_some_and(is_git_dir) {
                    continue;
                }
                if target.starts_with(workspace) {
                    dirs.push(pointer.target);
                } else if sys::kind(target) == Some(Kind::Dir) && trust(&pointer) {
                    dirs.push(target.clone());
                    self.alternates.push(pointer.target);
                }
            }
        }
    }

    /// Where git's directories are in a `workspace` that is in no repository: perhaps in it, or one level down.
    pub fn git_dirs_near(workspace: &Path) -> Vec<PathBuf> {
        subdirs(workspace).chain([workspace.to_owned()]).map(|dir| dir.join(".git")).collect()
    }

    /// The `.git` files by which git tells that the linked worktrees of `git_dirs`, and of their submodules, still
    /// exist. Each is given both as git spells it and resolved. An agent can choose any path that ends in `.git`.
    pub fn worktree_files(mut git_dirs: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for _ in 0..MAX_LISTED {
            let Some(git_dir) = git_dirs.pop() else { break };
            for module in subdirs(&git_dir.join("modules")) {
                // A submodule's name may hold a slash.
                git_dirs.extend(if is_git_dir(&module) { vec![module] } else { subdirs(&module).collect() });
            }
            for state in subdirs(&git_dir.join("worktrees")) {
                let Some(file) = line(&state.join("gitdir"), "").map(|text| state.join(text)) else { continue };
                if let Some(dir) = file.parent().filter(|_| file.ends_with(".git") && sys::kind(&file).is_some()) {
                    files.extend([trace(dir).end.join(".git"), file]);
                }
            }
        }
        files.retain(|file| file.iter().all(|part| part != ".."));
        files.sort();
        files.dedup();
        files.truncate(MAX_LISTED);
        files
    }

    /// What git would make of `top/.git`, taken on trust. It must never decide what a session can reach.
    pub fn as_claimed(top: &Path) -> Option<Self> {
        let dot_git = trace(&top.join(".git")).end;
        let git_dir = match sys::kind(&dot_git)? {
            Kind::Dir => dot_git,
            _ => pointer(&dot_git, "gitdir: ", top)?,
        };
        Some(Self::of_git_dir(top, git_dir))
    }

    pub(crate) fn of_git_dir(top: &Path, git_dir: PathBuf) -> Self {
        let common_dir = pointer(&git_dir.join("commondir"), "", &git_dir).unwrap_or_else(|| git_dir.clone());
        Self { top: top.to_owned(), git_dir, common_dir, alternates: Vec::new() }
    }

    /// Whether the git directory names this checkout as its own.
    fn points_back(&self) -> bool {
        if self.git_dir == self.common_dir {
            // A submodule.
            let settings = config::read(&self.git_dir.join("config")).unwrap_or_default();
            let worktree = settings.iter().rfind(|setting| setting.is("core", "worktree"));
            return worktree.is_some_and(|setting| trace(&self.git_dir.join(setting.path())).end == self.top);
        }
        self.git_dir.parent() == Some(&self.common_dir.join("worktrees"))
            && pointer(&self.git_dir.join("gitdir"), "", &self.git_dir) == Some(self.top.join(".git"))
    }
}

/// Where a one-line file such as `.git` or `commondir` leads. A relative path in it starts from `base`.
pub fn pointer(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    line(file, prefix).map(|path| trace(&base.join(path)).end)
}

fn line(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = sys::read_small(file, MAX_PATH_BYTES)?;
    let mut path = bytes.strip_prefix(prefix.as_bytes())?;
    // Git strips line endings and nothing else. Stripping spaces too would vet one directory for another.
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    (!path.is_empty() && !path.contains(&0)).then(|| OsStr::from_bytes(path).into())
}

fn subdirs(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_LISTED);
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// Whether git would take a directory for a repository, whatever its name.
pub fn is_git_dir(dir: &Path) -> bool {
    let has = |name| sys::kind(&dir.join(name)).is_some();
    has("HEAD") && sys::may_be_file(&dir.join("HEAD")) && (has("commondir") || has("objects") && has("refs"))
}
