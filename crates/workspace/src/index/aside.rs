//! Making inert the protected files that a command has made.
//!
//! A mount needs something to cover, and placeholders would litter the workspace. So a command can create a
//! protected file that did not exist, and that file is renamed once the command has ended.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::{errno::Errno, fcntl::AT_FDCWD};
use palier_types::{Deltas, State};
use serde::{Deserialize, Serialize};

use super::{Index, Masks};
use crate::{
    git::{self, config},
    guard::{Reason, beneath, file_name, names},
    limits::MAX_TREE_DEPTH,
    modes::Modes,
    path_bytes,
    sys::{self, Kind},
    trace::trace,
};

/// Each level of a tree can take a round to open up, and another to rename. Only a background job that goes on making
/// files needs more, and it gets its own turn when it ends.
const MAX_ROUNDS: usize = 2 * MAX_TREE_DEPTH + 16;

/// A protected path that a command made, and what became of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAside {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub fate: Fate,
}

/// What became of a new protected path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// It now has this path.
    Renamed(#[serde(with = "path_bytes")] PathBuf),
    /// A git config. It now has this path, and a copy with only its harmless settings stands in its place.
    Cleaned(#[serde(with = "path_bytes")] PathBuf),
    /// It was not new, but changed. It was put back, and the change is kept in the undo store under this id.
    PutBack(String),
    /// It is still in place, for this reason, and a person should look at it.
    Stuck(String),
}

impl Index {
    /// Makes inert the protected files that are new since `before`, and reports each. Nothing is discarded.
    ///
    /// An empty `before` says that there was no protected file, so pass exactly what the command ran under.
    pub fn set_aside(&mut self, before: &Masks) -> Vec<SetAside> {
        let (mut report, mut seen, mut modes) = (Vec::new(), BTreeSet::new(), Modes::default());
        self.refresh();
        for _ in 0..MAX_ROUNDS {
            if self.newly_unreadable(before).filter(|dir| modes.open_up(dir)).count() > 0 {
                self.refresh();
                continue;
            }
            let new: Vec<_> = self.newly_protected(before).filter(|(path, _)| !seen.contains(*path)).collect();
            // The most direct go first. With a new symlink or config out of the way, the user's file that it led
            // to is no longer protected, and stays where it is.
            let Some(first) = new.iter().map(|(_, reason)| *reason).min() else { break };
            for (path, _) in new.into_iter().filter(|(_, reason)| *reason == first) {
                seen.insert(path.clone());
                modes.open_up(path.parent().unwrap_or(path));
                if first == Reason::Git {
                    modes.open_up(path);
                    report.extend(self.vet_git_file(path));
                } else {
                    report.push(self.rename(path));
                }
            }
            // The new name may match one of the profile's patterns as well as the old one did.
            seen.extend(report.iter().filter_map(|entry| match &entry.fate {
                Fate::Renamed(to) | Fate::Cleaned(to) => Some(to.clone()),
                Fate::PutBack(_) | Fate::Stuck(_) => None,
            }));
            self.refresh();
        }
        let left = self.newly_protected(before).filter(|(path, _)| !seen.contains(*path));
        report.extend(left.map(|(path, _)| stuck(path, "protected files kept appearing")));
        let unseen = self.newly_unreadable(before);
        report
            .extend(unseen.map(|dir| stuck(dir, "it cannot be read or lies too deep, so it may hold protected files")));
        report
    }

    /// Checks the repositories that an undo with these `deltas` has made whole again, other than those named `.git`.
    ///
    /// While a part was missing, a command could write the config and the hooks like any file. So they count as new.
    pub fn vet_revived(&mut self, deltas: &Deltas) -> Vec<SetAside> {
        let is_part = |path: &Path| ["HEAD", "objects", "refs"].iter().any(|part| path.ends_with(part));
        let restored = Vec::from_iter(deltas.iter().filter(|delta| delta.old == State::Absent && is_part(&delta.path)));
        let is_revived = |dir: &&Path| !names::is_dot_git(file_name(dir)) && sys::may_be_file(&dir.join("HEAD"));
        let revived: BTreeSet<_> = restored.iter().filter_map(|delta| delta.path.parent()).filter(is_revived).collect();
        if revived.is_empty() {
            return Vec::new();
        }
        let is_control = |path: &Path| {
            let mut controls = path.ancestors().filter(|it| names::GIT_CONTROLS.iter().any(|name| it.ends_with(name)));
            controls.any(|control| control.parent().is_some_and(|dir| revived.contains(dir)))
        };
        let mut before = self.refresh().1.clone();
        before.protected.retain(|path| !is_control(path) || deltas.iter().any(|delta| delta.path == *path));
        self.set_aside(&before)
    }

    /// The protected paths that were not so before. Having had a mask is not enough: a command can get its own file
    /// hidden, and have the next one make a git config of it.
    fn newly_protected(&self, before: &Masks) -> impl Iterator<Item = (&PathBuf, Reason)> {
        let was_protected = |path: &Path| path.ancestors().any(|above| is_listed(&before.protected, above));
        self.findings.protected.iter().map(|(path, reason)| (path, *reason)).filter(move |(path, reason)| {
            let dir = path.parent().unwrap_or(path);
            let is_new = match reason {
                // A new directory of hooks is dealt with as a whole.
                Reason::Hook => was_protected(dir) && !is_listed(&before.protected, path),
                _ => !was_protected(path),
            };
            is_new && !was_hidden(before, dir) && !self.writable.contains(path)
        })
    }

    /// The directories that a command may have filled, and that cannot be looked into.
    fn newly_unreadable(&self, before: &Masks) -> impl Iterator<Item = &PathBuf> {
        let can_write = |dir: &Path| self.writable.iter().any(|top| dir.starts_with(top));
        self.survey.unreadable.keys().filter(move |dir| can_write(dir) && !was_hidden(before, dir))
    }

    /// Leaves alone what plain git commands make, as long as it leads only to directories that are vetted too.
    fn vet_git_file(&self, path: &Path) -> Vec<SetAside> {
        let dir = path.parent().unwrap_or(path);
        let vetted = |target: &Path| self.findings.git_dirs.contains(target) && self.survey.dirs.contains_key(target);
        let main_dir = dir.parent().filter(|parent| file_name(parent) == "worktrees").and_then(Path::parent);
        let harmless = match (file_name(path).as_bytes(), sys::kind(path)) {
            (_, None) => true,
            (b"hooks", Some(Kind::Dir)) => return self.vet_hooks(path),
            (b"config" | b"config.worktree", Some(Kind::File)) => return Vec::from_iter(self.vet_config(path, dir)),
            (b"commondir", Some(Kind::File)) => {
                main_dir.is_some_and(|main| vetted(main) && git::pointer(path, "", dir).as_deref() == Some(main))
            }
            (b"gitdir", Some(Kind::File)) => main_dir.is_some(),
            (_, Some(Kind::File)) if names::is_dot_git(file_name(path)) => {
                git::pointer(path, "gitdir: ", dir).is_some_and(|target| vetted(&target))
            }
            // Git can make nothing of a directory where it expects a file. But what lies beneath a protected path
            // is not vetted, and could be a whole repository.
            (_, Some(kind)) => kind == Kind::Dir && beneath(&self.survey.notable, path).next().is_none(),
        };
        if harmless { Vec::new() } else { vec![self.rename(path)] }
    }

    fn vet_config(&self, path: &Path, git_dir: &Path) -> Option<SetAside> {
        let harmless = |setting: &&config::Setting| {
            // A checkout elsewhere would have the user's next `git checkout` write there.
            let inside = || self.survey.dirs.contains_key(&trace(&git_dir.join(setting.path())).end);
            setting.is_harmless() && (!setting.is("core", "worktree") || inside())
        };
        let settings = config::read(path);
        if config::is_plain(path) && settings.as_ref().is_some_and(|all| all.iter().all(|setting| harmless(&setting))) {
            return None;
        }
        let mut outcome = self.rename(path);
        let cleaned = config::render(settings.iter().flatten().filter(harmless));
        if let Fate::Renamed(to) = &outcome.fate
            && create(git_dir, path, &cleaned).is_ok()
        {
            outcome.fate = Fate::Cleaned(to.clone());
        }
        Some(outcome)
    }

    fn vet_hooks(&self, dir: &Path) -> Vec<SetAside> {
        let Ok(mut entries) = sys::entries_of(dir) else { return vec![self.rename(dir)] };
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        // Even an inert symlink would make its target a protected file.
        if entries.iter().any(|(_, kind)| *kind != Kind::File) {
            return vec![self.rename(dir)];
        }
        entries
            .iter()
            .filter(|(name, _)| !names::is_inert_hook(name))
            .map(|(name, _)| self.rename(&dir.join(name)))
            .collect()
    }

    fn rename(&self, path: &Path) -> SetAside {
        let parent = path.parent().unwrap_or(path);
        let may_change = self.changeable.iter().any(|top| parent.starts_with(top));
        let dir = if may_change { sys::descend(AT_FDCWD, parent) } else { Err(Errno::EACCES) };
        let renamed = dir.and_then(|dir| sys::set_aside(dir, file_name(path), file_name(path)));
        match renamed {
            Ok(to) => SetAside { path: path.to_owned(), fate: Fate::Renamed(path.with_file_name(to)) },
            Err(errno) => stuck(path, &format!("it could not be renamed: {}", errno.desc().to_lowercase())),
        }
    }
}

fn is_listed(list: &[PathBuf], path: &Path) -> bool {
    list.binary_search_by(|entry| entry.as_path().cmp(path)).is_ok()
}

fn was_hidden(before: &Masks, dir: &Path) -> bool {
    dir.ancestors().any(|above| is_listed(&before.hidden, above))
}

fn create(dir: &Path, path: &Path, content: &[u8]) -> io::Result<()> {
    sys::create_file(sys::descend(AT_FDCWD, dir)?, file_name(path))?.write_all(content)
}

fn stuck(path: &Path, reason: &str) -> SetAside {
    SetAside { path: path.to_owned(), fate: Fate::Stuck(reason.to_owned()) }
}
