//! Laying one tree's layer over the real directory, entry by entry, so that each passes the guard.

use std::{
    collections::BTreeSet,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::AT_FDCWD,
    sys::stat::{Mode, mkdirat},
    unistd::{UnlinkatFlags, unlinkat},
};

use super::{
    Layers, Purpose, Tree, TreeReport,
    report::MAX_LISTED,
    transfer::{Mover, have_same_content},
};
use crate::{
    guard::{Protection, Secrets, file_name, names::GIT_CONTROLS},
    limits::is_too_deep,
    modes::{self, Modes},
    sys::{self, Kind, Stat},
    undo::{At, is_opaque, is_whiteout},
};

const OWNER: u32 = 0o700;

/// What no tree in the workspace may change.
pub struct Guards<'a> {
    pub protection: Protection<'a>,
    pub secrets: &'a Secrets<'a>,
    pub secret_links: BTreeSet<&'a PathBuf>,
}

/// A tree is walked twice, so that a conflict is found before anything is changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Count,
    Move { force: bool },
}

pub struct Merger<'a> {
    layers: &'a Layers,
    tree: &'a Tree,
    guards: Option<&'a Guards<'a>>,
    pass: Pass,
    mover: Mover,
    report: TreeReport,
}

impl<'a> Merger<'a> {
    pub fn new(layers: &'a Layers, tree: &'a Tree, guards: Option<&'a Guards<'a>>, pass: Pass) -> Self {
        Self { layers, tree, guards, pass, mover: Mover::default(), report: TreeReport::default() }
    }

    pub fn run(mut self, tmp: Option<BorrowedFd>) -> TreeReport {
        let failure = self.top(tmp).err().map(|error| error.to_string());
        TreeReport { failure, ..self.report }
    }

    fn top(&mut self, tmp: Option<BorrowedFd>) -> io::Result<()> {
        let Tree { path, layer, purpose, is_replaced, inode } = self.tree;
        let (layer, mut modes) = (self.layers.dir.join(layer), Modes::default());
        let above: Vec<_> = layer.ancestors().skip(1).take_while(|dir| *dir != self.layers.dir).collect();
        above.into_iter().rev().for_each(|dir| _ = modes.open_up(dir));
        let layer_parent = sys::descend(AT_FDCWD, layer.parent().unwrap_or(&layer))?;
        let new = At { dir: layer_parent.as_fd(), name: file_name(&layer), path };

        // Until the preview's other changes are applied, the parent may be missing.
        let parent = sys::descend(AT_FDCWD, path.parent().unwrap_or(path));
        let place = match (purpose, &parent) {
            (Purpose::Tmp, _) => Some(At { dir: tmp.ok_or(Errno::ENOENT)?, name: ".".as_ref(), path }),
            (_, Ok(parent)) => Some(At::new(parent, path)),
            (_, Err(_)) if self.pass == Pass::Count => None,
            (_, Err(errno)) => return Err((*errno).into()),
        };
        if purpose.is_in_workspace() {
            if place.and_then(|at| at.stat()).map(|stat| stat.inode.1) != *inode {
                self.report.conflicts.push(path.clone());
            }
            if path.ancestors().any(completes_repository) {
                self.report.refused.push(path.clone());
                return Ok(());
            }
        }
        self.entry(new, place, *is_replaced)
    }

    /// Makes `place` what the layer has at `new`. There is no place while counting in a directory that is yet to be made.
    fn entry(&mut self, new: At, place: Option<At>, is_replaced: bool) -> io::Result<()> {
        let stat = sys::stat_at(new.dir, new.name)?;
        let old = place.and_then(|at| Some((at, at.stat()?)));
        if matches!(stat.kind, Kind::Other | Kind::Socket) {
            // A pipe or a socket is of no use once its command has ended.
            return old.filter(|_| is_whiteout(new)).map_or(Ok(()), |(at, was)| self.remove(at, &was).map(drop));
        }
        if self.refuses(new.path, stat.kind, Some(new), old) {
            return Ok(());
        }
        let mut is_change = true;
        let goes_on = match old {
            Some((at, was)) if (was.kind == Kind::Dir) != (stat.kind == Kind::Dir) => self.remove(at, &was)?,
            Some((at, was)) if was.kind != Kind::Dir => {
                // Opening a file for writing is enough to copy it into the layer, and lock files are opened so.
                is_change = self.tree.is_output(at.path) || !have_same_content((at, &was), (new, &stat));
                (is_change || was.modified != stat.modified) && self.may_replace(at.path, &was, is_change)
            }
            _ => true,
        };
        if !goes_on {
            return Ok(());
        }
        if stat.kind == Kind::Dir {
            return self.directory(new, stat.mode, place, is_replaced);
        }
        match is_change && !self.tree.is_output(new.path) {
            true => self.report.count_written(&self.tree.path, new.path),
            false => self.report.has_outputs = true,
        }
        place.filter(|_| self.pass != Pass::Count).map_or(Ok(()), |place| self.mover.put(new, &stat, place))
    }

    fn directory(&mut self, new: At, mode: u32, place: Option<At>, is_replaced: bool) -> io::Result<()> {
        if is_too_deep(new.path) {
            return Err(Errno::ENAMETOOLONG.into());
        }
        let was = place.and_then(|at| at.stat()).filter(|stat| stat.kind == Kind::Dir);
        self.report.has_outputs |= was.is_none();
        while_open(new, mode, |upper| match (place, self.pass) {
            (Some(at), Pass::Move { .. }) => {
                was.is_none().then(|| mkdirat(at.dir, at.name, Mode::S_IRWXU)).transpose()?;
                // A directory that was there keeps its mode, which is not counted as a change.
                let mode = was.filter(|_| !is_replaced && !is_opaque(upper)).map_or(mode, |was| was.mode);
                while_open(at, mode, |real| self.entries(upper, Some(real), new.path, is_replaced))
            }
            _ => {
                let real = place.filter(|_| was.is_some()).map(|at| sys::open_dir(at.dir, at.name)).transpose()?;
                self.entries(upper, real.as_ref(), new.path, is_replaced)
            }
        })
    }

    fn entries(&mut self, upper: &OwnedFd, real: Option<&OwnedFd>, dir: &Path, is_replaced: bool) -> io::Result<()> {
        let names: BTreeSet<_> = sys::entries(upper)?.into_iter().map(|(name, _)| name).collect();
        let is_replaced = is_replaced || is_opaque(upper);
        if let Some(real) = real.filter(|_| is_replaced) {
            self.empty(real, dir, &names)?;
        }
        names.iter().try_for_each(|name| {
            let path = dir.join(name);
            self.entry(At::new(upper, &path), real.map(|real| At::new(real, &path)), is_replaced)
        })
    }

    /// Removes the entries of a real directory but for `spared`, and says whether all of them went.
    fn empty(&mut self, real: &OwnedFd, dir: &Path, spared: &BTreeSet<std::ffi::OsString>) -> io::Result<bool> {
        let mut is_emptied = true;
        for (name, _) in sys::entries(real)?.into_iter().filter(|(name, _)| !spared.contains(name)) {
            let path = dir.join(name);
            let at = At::new(real, &path);
            is_emptied &= at.stat().map_or(Ok(true), |was| self.remove(at, &was))?;
        }
        Ok(is_emptied)
    }

    /// Removes what is at a real place, and says whether all of it went.
    fn remove(&mut self, at: At, was: &Stat) -> io::Result<bool> {
        if self.refuses(at.path, was.kind, None, Some((at, *was))) {
            return Ok(false);
        }
        let (goes, how) = match (was.kind, self.pass) {
            (Kind::Dir, _) if is_too_deep(at.path) => return Err(Errno::ENAMETOOLONG.into()),
            (Kind::Dir, Pass::Count) => {
                (self.empty(&sys::open_dir(at.dir, at.name)?, at.path, &BTreeSet::new())?, UnlinkatFlags::RemoveDir)
            }
            (Kind::Dir, _) => (
                while_open(at, was.mode, |real| self.empty(real, at.path, &BTreeSet::new()))?,
                UnlinkatFlags::RemoveDir,
            ),
            _ => (self.may_replace(at.path, was, true), UnlinkatFlags::NoRemoveDir),
        };
        match was.kind == Kind::Dir || self.tree.is_output(at.path) {
            true => self.report.has_outputs = true,
            false => self.report.count_removed(&self.tree.path, at.path),
        }
        (goes && self.pass != Pass::Count).then(|| unlinkat(at.dir, at.name, how)).transpose()?;
        Ok(goes)
    }

    /// Whether a real file may go. One that has changed since the command began is someone else's.
    fn may_replace(&mut self, path: &Path, was: &Stat, is_change: bool) -> bool {
        // Files with several names get a new ctime from the moves themselves.
        let changed = if was.linked { was.modified } else { was.changed };
        if changed < self.layers.began {
            return true;
        }
        // A cache can do without an entry, but a build's files depend on each other.
        let is_effect = is_change && !self.tree.is_output(path);
        if (is_effect || self.tree.purpose == Purpose::Build) && self.report.conflicts.len() < MAX_LISTED {
            self.report.conflicts.push(path.to_owned());
        }
        is_effect && self.pass != Pass::Move { force: false }
    }

    /// Whether the guard keeps `path` as it is, where it would become a `kind`.
    fn refuses(&mut self, path: &Path, kind: Kind, new: Option<At>, old: Option<(At, Stat)>) -> bool {
        let Some(Guards { protection, secrets, secret_links }) = self.guards else { return false };
        let holds = |name: &str| {
            let mut sides = new.into_iter().chain(old.map(|(at, _)| at));
            sides.any(|at| sys::stat_at(at.dir, Path::new(at.name).join(name)).is_ok())
        };
        let is_secret = |(at, was): (At, Stat)| {
            secret_links.contains(&path.to_owned()) || secrets.include_at(at.dir, at.name.as_ref(), path, &was)
        };
        // The layer's own mode could hide what it holds.
        let is_repository = || {
            let look = || holds("HEAD") && git_parts().any(holds);
            match new.and_then(|at| Some((at, at.stat()?))) {
                Some((at, stat)) => while_open(at, stat.mode, |_| Ok(look())).unwrap_or(true),
                None => look(),
            }
        };
        let is_refused = protection.objection(path, kind, old.map(|(_, was)| was.inode)).is_some()
            || old.is_some_and(is_secret)
            || kind == Kind::Dir && is_repository();
        if is_refused && self.report.refused.len() < MAX_LISTED {
            self.report.refused.push(path.to_owned());
        }
        is_refused
    }
}

/// With a `HEAD` beside it, one of these may make a bare repository of a directory, whatever that is called.
fn git_parts() -> impl Iterator<Item = &'static str> {
    GIT_CONTROLS.into_iter().chain(["objects", "refs"])
}

fn completes_repository(path: &Path) -> bool {
    git_parts().any(|part| path.ends_with(part)) && sys::kind(&path.with_file_name("HEAD")).is_some()
}

/// Runs `work` on a directory while its owner has every right to it, and then gives it `mode`.
fn while_open<T>(at: At, mode: u32, work: impl FnOnce(&OwnedFd) -> io::Result<T>) -> io::Result<T> {
    modes::set(at.dir, at.name, mode | OWNER)?;
    let outcome = work(&sys::open_dir(at.dir, at.name)?);
    modes::set(at.dir, at.name, mode).and(outcome)
}
