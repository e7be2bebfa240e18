//! Which files are protected.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    path::{Path, PathBuf},
};

use crate::{GlobalGit, ProtectedSpec};

use super::{Guard, NotableEntries, beneath, file_name, names};
use crate::{
    git::{Repository, config, is_git_dir},
    sys::{self, Inode, Kind},
    trace::trace,
};

/// How many entries of one protected directory are searched for links, from the top down.
const MAX_SEARCHED: usize = 5000;

/// Why a path is protected, from the most direct reason to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// It has a protected name.
    Name,
    /// It is a `.git` file, or one of the controls of a git directory.
    Git,
    /// It lies in a directory of hooks, which is protected as a whole.
    Hook,
    /// It is a symlink on the way to a protected file.
    Link,
    /// Git's config names it, or a protected symlink leads to it.
    Target,
}

/// The protected files as of one call.
pub struct Protection<'a> {
    guard: &'a Guard,
    /// Each covers what lies beneath it. Many do not exist, and must not come to.
    pub paths: BTreeMap<PathBuf, Reason>,
    pub git_dirs: BTreeSet<PathBuf>,
    /// Where git looks for hooks, with symlinks followed.
    pub hook_dirs: BTreeSet<PathBuf>,
    hooks_paths: BTreeSet<PathBuf>,
    /// The protected files, by inode, and whether each has other names.
    pub inodes: BTreeMap<Inode, bool>,
}

impl<'a> Protection<'a> {
    pub fn new(guard: &'a Guard, notable: &NotableEntries) -> Self {
        let (paths, git_dirs, hook_dirs, hooks_paths, inodes) = Default::default();
        let mut this = Self { guard, paths, git_dirs, hook_dirs, hooks_paths, inodes };
        let mut pending = Vec::new();
        let mut repositories = Vec::from_iter(guard.repository.clone());
        for (path, &kind) in notable {
            let Some(parent) = path.parent() else { continue };
            if names::is_dot_git(file_name(path)) {
                repositories.extend(Repository::as_claimed(parent).filter(|found| is_git_dir(&found.git_dir)));
                if kind == Kind::Dir {
                    repositories.push(Repository::of_git_dir(parent, path.clone()));
                } else {
                    pending.push((path.clone(), Reason::Git));
                }
            } else if file_name(path) == "HEAD" && is_git_dir(parent) {
                // Hooks run in the git directory of a bare repository, and in any during a push.
                repositories.push(Repository::of_git_dir(parent, parent.to_owned()));
            }
            if guard.has_protected_name(path, kind) {
                pending.push((path.clone(), Reason::Name));
            }
        }
        this.add_global_config(&mut pending);
        // Most are found in several ways.
        let mut seen = HashSet::new();
        for repository in repositories.iter().filter(|it| seen.insert((&it.top, &it.git_dir, &it.common_dir))) {
            this.add_repository(repository, &mut pending);
        }
        // Sorted, a directory comes before its content, which then needs no search of its own.
        pending.sort();
        let mut pending = VecDeque::from(pending);
        while let Some((path, reason)) = pending.pop_front() {
            this.add(path, reason, &mut pending);
        }
        this
    }

    /// This counts where there is no repository too: git obeys it in the user's others.
    fn add_global_config(&mut self, pending: &mut Vec<(PathBuf, Reason)>) {
        let guard = self.guard;
        let scripts = guard.global_git.scripts.iter().filter(|file| file.is_absolute());
        let files = guard.global_git.files.iter().chain(scripts).flat_map(|file| destination(file));
        pending.extend(files.filter(|(path, _)| !guard.named.write.contains(path)));
        for dir in guard.global_git.hooks.iter().filter(|dir| dir.is_absolute()) {
            self.add_hooks(dir, pending);
        }
    }

    fn add_hooks(&mut self, dir: &Path, pending: &mut Vec<(PathBuf, Reason)>) {
        pending.extend(destination(dir));
        self.hook_dirs.insert(trace(dir).end);
    }

    fn add_repository(&mut self, repository: &Repository, pending: &mut Vec<(PathBuf, Reason)>) {
        for dir in [&repository.git_dir, &repository.common_dir] {
            // A `commondir` may name any directory. One that is no repository is nothing to git.
            if (names::is_dot_git(file_name(dir)) || is_git_dir(dir)) && self.git_dirs.insert(dir.clone()) {
                pending.extend(names::GIT_CONTROLS.map(|name| (dir.join(name), Reason::Git)));
                self.hook_dirs.insert(trace(&dir.join("hooks")).end);
            }
        }
        let guard = self.guard;
        let home = guard.home.as_deref();
        let files = vec![repository.common_dir.join("config"), repository.git_dir.join("config.worktree")];
        let named = config::follow(files, |value, dir| config::locate(value, dir, home));
        pending.extend(named.includes.iter().flat_map(|file| destination(file)));
        pending.extend(named.worktrees.iter().map(|dir| (config::anchor_of(&repository.git_dir, dir), Reason::Target)));
        let is_relative = |dir: &&PathBuf| dir.is_relative() && !dir.starts_with("~");
        let plain = |dir: &PathBuf| dir.iter().filter(|name| *name != ".").collect::<PathBuf>();
        self.hooks_paths.extend(named.hooks.iter().chain(&named.scripts).filter(is_relative).map(plain));
        let hooks = named.hooks.iter().chain(guard.global_git.hooks.iter().filter(|dir| dir.is_relative()));
        for dir in hooks.filter_map(|value| config::locate(value, &repository.top, home)) {
            self.add_hooks(&dir, pending);
        }
        let scripts = named.scripts.iter().chain(guard.global_git.scripts.iter().filter(|file| file.is_relative()));
        let scripts = scripts.filter_map(|value| config::locate(value, &repository.top, home));
        pending.extend(scripts.flat_map(|file| destination(&file)));
    }

    /// Protects a path, and finds what it and its content are linked to: `hooks/pre-commit` is often a symlink to
    /// a script in the checkout.
    fn add(&mut self, path: PathBuf, reason: Reason, pending: &mut VecDeque<(PathBuf, Reason)>) {
        // A supervisor leaves git's sample hooks alone, unless one is a target.
        let is_sample = names::is_sample_hook(file_name(&path)) && !self.paths.contains_key(&path);
        if !self.guard.protected.covers(&path) || self.reason(&path).is_some() && !is_sample {
            return;
        }
        self.paths.insert(path.clone(), reason);
        let mut queue = VecDeque::from([path]);
        for _ in 0..MAX_SEARCHED {
            let Some(path) = queue.pop_front() else { break };
            match sys::stat(&path) {
                Some(stat) if stat.kind == Kind::File => drop(self.inodes.insert(stat.inode, stat.linked)),
                // A link on the way leads to a parent of what is protected, and a `.git` to what git must write.
                Some(stat) if stat.kind == Kind::Symlink && reason != Reason::Link => {
                    let dot_git = names::is_dot_git(file_name(&path));
                    let written = |end: &Path| dot_git && sys::kind(end) == Some(Kind::Dir);
                    pending.extend(destination(&path).filter(|(end, _)| !written(end)));
                }
                Some(stat) if stat.kind == Kind::Dir && queue.len() < MAX_SEARCHED => {
                    let mut entries = sys::entries_of(&path).unwrap_or_default();
                    // Nothing follows a link that was set aside, so it must not make a protected file of its target.
                    entries.retain(|(name, kind)| *kind != Kind::Symlink || !names::is_set_aside(name));
                    entries.sort_by(|a, b| a.0.cmp(&b.0));
                    queue.extend(entries.into_iter().map(|(name, _)| path.join(name)));
                }
                _ => {}
            }
        }
    }

    fn reason(&self, path: &Path) -> Option<Reason> {
        path.ancestors().find_map(|above| self.paths.get(above).copied())
    }

    /// Why no file tool may change what is at `path`, or put a `kind` there, as the end of a sentence.
    pub fn objection(&self, path: &Path, kind: Kind, inode: Option<Inode>) -> Option<&'static str> {
        if self.guard.is_off() {
            None
        } else if self.guard.is_in_git(path) || path.ancestors().any(|above| self.git_dirs.contains(above)) {
            Some("it is one of git's own files, which only git may change")
        } else if self.guard.has_protected_name(path, kind) {
            Some("it is on the list of files that programs outside the sandbox obey")
        } else if self.reason(path).is_some() || kind == Kind::Symlink && beneath(&self.paths, path).next().is_some() {
            Some("git's config or a protected symlink leads to it, so programs outside the sandbox obey it")
        } else if inode.is_some_and(|inode| self.inodes.contains_key(&inode)) {
            Some("it is a hard link to a file that programs outside the sandbox obey")
        } else if kind != Kind::Dir && completes_repository(path) {
            Some("git would take its directory for a repository, and obey the config there")
        } else {
            None
        }
    }

    /// All this, as a supervisor needs it.
    pub fn spec(&self) -> ProtectedSpec {
        let targets = self.paths.iter().filter(|(_, reason)| matches!(reason, Reason::Link | Reason::Target));
        let mut spec = ProtectedSpec {
            targets: targets.map(|(path, _)| path.clone()).collect(),
            hooks_paths: self.hooks_paths.iter().cloned().collect(),
            git_dirs: self.git_dirs.iter().cloned().collect(),
            linked: self.inodes.iter().filter(|(_, linked)| **linked).map(|(inode, _)| *inode).collect(),
            ..self.guard.protected.spec.clone()
        };
        // A relative path in the global config also counts in repositories that are yet to be made.
        let GlobalGit { hooks, scripts, .. } = &self.guard.global_git;
        let named = hooks.iter().map(|dir| (dir, "/")).chain(scripts.iter().map(|file| (file, "")));
        spec.patterns.extend(named.filter(|(path, _)| path.is_relative()).filter_map(|(path, end)| {
            let names =
                path.iter().filter(|name| *name != ".").map(|name| name.to_str().filter(|name| is_literal(name)));
            Some(format!("**/{}{end}", names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())?.join("/")))
        }));
        spec
    }

    /// The protected files that have other names.
    pub fn linked(&self) -> HashSet<Inode> {
        self.inodes.iter().filter(|(_, linked)| **linked).map(|(inode, _)| *inode).collect()
    }
}

fn is_literal(name: &str) -> bool {
    name != ".." && !name.contains(['*', '?', '[', '{', '\\'])
}

/// Where a path leads, and the symlinks on the way.
fn destination(path: &Path) -> impl Iterator<Item = (PathBuf, Reason)> + use<> {
    let trace = trace(path);
    trace.links.into_keys().map(|link| (link, Reason::Link)).chain([(trace.end, Reason::Target)])
}

/// A bare repository needs no `.git`, so it could be built a file at a time. It cannot do without `HEAD`, nor do
/// harm without one of git's controls beside that.
fn completes_repository(path: &Path) -> bool {
    let has = |name: &str| sys::kind(&path.with_file_name(name)).is_some();
    match file_name(path).to_str() {
        Some("HEAD") => names::GIT_CONTROLS.into_iter().any(has),
        Some(name) => names::GIT_CONTROLS.contains(&name) && has("HEAD"),
        None => false,
    }
}
