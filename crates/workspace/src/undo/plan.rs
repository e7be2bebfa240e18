//! Comparing a list of changes with what is there. Nothing is changed here.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Delta, State, Why};
use serde::{Deserialize, Serialize};

use super::{
    Saver, StateReader, objects,
    state_reader::{At, Seen},
};
use crate::{
    modes::Modes,
    sys::{self, Kind, Stat},
};

/// Changes to carry out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// The id under which they are recorded. Temporary files are named after it.
    pub id: String,
    /// Sorted by path. Each goes from what should be there to what is wanted.
    pub deltas: Vec<Delta>,
    pub purpose: Purpose,
    /// Whether to go on where something else is there.
    pub force: bool,
    /// Whether only to say what would be done.
    pub dry_run: bool,
}

/// What a replay is for, which decides what becomes of things that are not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Taking changes back. They stay, or are moved aside if they are in the way.
    Undo,
    /// Making a command's changes. They are deleted if the command deleted them.
    Apply,
    /// Putting protected files back. They are always moved aside.
    Protect,
}

/// What is to be done at one path.
pub struct Step {
    /// It starts from what is there now.
    pub delta: Delta,
    pub stat: Option<Stat>,
    pub action: Action,
}

#[derive(PartialEq)]
pub enum Action {
    /// What is there is stored, or holds nothing, and can go.
    Replace,
    /// What is there is renamed, since it could not be had back.
    MoveAside,
    /// What is there goes, with all that it holds.
    Discard,
    /// What is wanted is not stored, but has only moved here.
    Fetch(PathBuf),
    /// Another step moves what is there back to where it was.
    Vacate,
}

#[derive(Default)]
pub struct Plan {
    pub steps: BTreeMap<PathBuf, Step>,
    pub conflicts: Vec<PathBuf>,
    /// What can never be done, with the reason.
    pub skipped: Vec<(PathBuf, String)>,
    /// What cannot be done as things are.
    pub blocked: Vec<(PathBuf, String)>,
}

/// Opens paths, even where a command has taken away the permissions of the directories above them.
pub struct PathOpener<'a> {
    pub state_reader: StateReader<'a>,
    pub modes: Modes,
}

impl PathOpener<'_> {
    /// Opens the parent of a path in a writable root, through no link, and opens up the directories on the way.
    pub fn parent(&mut self, path: &Path) -> io::Result<OwnedFd> {
        let roots = self.state_reader.workspace.roots.iter().filter(|root| root.writable).map(|root| root.path.clone());
        let roots: Vec<_> = roots.chain(self.state_reader.workspace.recorded_roots()).collect();
        let is_inside = |path: &Path| roots.iter().any(|root| path.starts_with(root));
        if !is_inside(path) || path.components().any(|part| part == std::path::Component::ParentDir) {
            return Err(io::Error::other("it lies outside the workspace"));
        }
        let mut dir = sys::open_dir(AT_FDCWD, "/")?;
        for above in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().skip(1) {
            dir = sys::open_dir(dir, above.file_name().unwrap_or_default())?;
            if is_inside(above) && Stat::from(nix::sys::stat::fstat(&dir)?).mode & 0o700 != 0o700 {
                self.modes.open_up(above);
            }
        }
        Ok(dir)
    }

    /// What is at a path, with the mode that it had before it was opened up.
    pub fn look(&mut self, path: &Path) -> io::Result<(Option<Stat>, Seen)> {
        let dir = match self.parent(path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok((None, Seen::default()));
            }
            dir => dir?,
        };
        let at = At::new(&dir, path);
        let stat = at.stat().map(|stat| Stat { mode: self.modes.of(path).unwrap_or(stat.mode), ..stat });
        Ok((stat, stat.map(|stat| self.state_reader.see(at, &stat)).unwrap_or_default()))
    }
}

/// Works out the steps, and stores each with what it replaces, unless `saver` is absent.
pub fn plan(opener: &mut PathOpener, order: &Order, saver: Option<&mut Saver>) -> io::Result<Plan> {
    let departures = order.deltas.iter().filter(|delta| delta.new == State::Absent);
    let moved = departures.filter_map(|delta| Some((delta.old.mark()?, &*delta.path))).collect();
    // If something that is not stored is to come back, it may lie anywhere among what is to go. So none of that is deleted.
    let may_discard = order.deltas.iter().all(|delta| delta.new.left_out().is_none());
    let mut planner = Planner { opener, order, saver, moved, may_discard, plan: Plan::default() };
    let needed = if order.purpose == Purpose::Undo { objects::in_use(&order.deltas) } else { Default::default() };
    let why = || "git may have come to need what is in it".to_owned();
    planner.plan.skipped.extend(needed.iter().map(|objects| (objects.clone(), why())));
    let is_needed =
        |delta: &&Delta| delta.new == State::Absent && delta.path.ancestors().any(|dir| needed.contains(dir));
    // Steps that move something back come last, so that the place it is taken from has been looked at.
    let (fetches, others): (Vec<_>, Vec<_>) =
        order.deltas.iter().filter(|delta| !is_needed(delta)).partition(|delta| delta.new.left_out().is_some());
    for delta in others.into_iter().chain(fetches) {
        match planner.opener.look(&delta.path) {
            Ok((stat, seen)) => planner.consider(delta, stat, seen)?,
            Err(error) => planner.block(delta, error),
        }
    }
    let Planner { mut plan, moved, .. } = planner;
    plan.conflicts.dedup();
    let is_vacated = |path: &PathBuf| plan.steps.get(path).is_some_and(|step| step.action == Action::Vacate);
    plan.skipped.retain(|(path, _)| moved.is_empty() || !is_vacated(path));
    Ok(plan)
}

struct Planner<'a, 'r, 's> {
    opener: &'a mut PathOpener<'r>,
    order: &'a Order,
    saver: Option<&'a mut Saver<'s>>,
    /// Where each thing that is not stored, and is to go, should be.
    moved: HashMap<[u64; 3], &'a Path>,
    may_discard: bool,
    plan: Plan,
}

impl Planner<'_, '_, '_> {
    fn consider(&mut self, delta: &Delta, stat: Option<Stat>, seen: Seen) -> io::Result<()> {
        let holds = |state: &State| match (state, &stat) {
            // A file tool records a secret before it has written it.
            (State::LeftOut { why, mark: [0, 0, 0] }, _) => seen.state.left_out() == Some(*why),
            (State::LeftOut { mark: wanted, .. }, Some(stat)) => *wanted == stat.mark(),
            _ => seen.state.is_like(state),
        };
        if holds(&delta.new) || seen.state.is_dir() && delta.new.is_dir() && delta.new.left_out().is_some() {
            return Ok(());
        }
        if let Some(why) = delta.new.left_out() {
            return self.fetch(delta, stat, why);
        }
        // A directory that is left out is still the same one, whatever has happened in it.
        let is_shunned = seen.state.is_dir() && delta.old.is_dir() && delta.old.left_out().is_some();
        let is_expected = holds(&delta.old) || is_shunned || delta.old.left_out() == Some(Why::Unreadable);
        let unstored =
            seen.state.left_out().or(delta.old.left_out().filter(|why| *why != Why::Unreadable && is_expected));
        let action = match (unstored, self.order.purpose, &delta.new) {
            (None | Some(Why::Special), ..) => Action::Replace,
            (Some(_), _, State::Dir { .. }) if seen.state.is_dir() => Action::Replace,
            (Some(Why::Rebuildable | Why::TooLarge), Purpose::Apply, _) if is_expected && self.may_discard => {
                Action::Discard
            }
            (Some(why), Purpose::Undo | Purpose::Apply, State::Absent) => {
                self.skip(delta, format_args!("it is not stored ({why}), so it stays"));
                return Ok(());
            }
            (Some(_), ..) => Action::MoveAside,
        };
        if !is_expected || delta.disputed {
            self.plan.conflicts.push(delta.path.clone());
        }
        if delta.new == State::Absent || self.has_parent(delta)? {
            let old = if action == Action::Discard { delta.old.clone() } else { seen.state };
            self.add(Step { delta: Delta::new(&delta.path, old, delta.new.clone()), stat, action }, seen.content)?;
        }
        Ok(())
    }

    fn fetch(&mut self, delta: &Delta, stat: Option<Stat>, why: Why) -> io::Result<()> {
        let source = delta.new.mark().and_then(|wanted| {
            let source = *self.moved.get(&wanted)?;
            let found = self.opener.look(source).ok()?.0.filter(|found| found.mark() == wanted)?;
            Some((source, found))
        });
        let Some((source, found)) = source.filter(|_| self.order.purpose != Purpose::Apply) else {
            self.skip(delta, format_args!("it was not stored ({why})"));
            return Ok(());
        };
        if stat.is_some() {
            self.block(delta, "something else is in its place");
        } else if self.has_parent(delta)? {
            let arrival = Delta::new(&delta.path, State::Absent, delta.new.clone());
            let departure = Delta { path: source.to_owned(), ..arrival.clone().reversed() };
            self.add(Step { delta: departure, stat: Some(found), action: Action::Vacate }, None)?;
            self.add(Step { delta: arrival, stat, action: Action::Fetch(source.to_owned()) }, None)?;
        }
        Ok(())
    }

    /// Whether the path will have a directory to be in. Those that are merely missing are made.
    fn has_parent(&mut self, delta: &Delta) -> io::Result<bool> {
        let mut missing = Vec::new();
        for dir in delta.path.ancestors().skip(1) {
            let is_dir = match self.plan.steps.get(dir) {
                Some(step) => step.delta.new.is_dir(),
                None => match sys::kind(dir) {
                    None => {
                        missing.push(dir);
                        continue;
                    }
                    kind => kind == Some(Kind::Dir) && sys::descend(AT_FDCWD, dir).is_ok(),
                },
            };
            if !is_dir {
                self.block(delta, "something other than a directory is above it");
                return Ok(false);
            }
            break;
        }
        for dir in missing {
            let delta = Delta::new(dir, State::Absent, State::Dir { mode: 0o755 });
            self.add(Step { delta, stat: None, action: Action::Replace }, None)?;
        }
        Ok(true)
    }

    fn add(&mut self, step: Step, content: Option<Vec<u8>>) -> io::Result<()> {
        if let Some(saver) = &mut self.saver {
            saver.delta(step.delta.clone(), content, None)?;
        }
        self.plan.steps.insert(step.delta.path.clone(), step);
        Ok(())
    }

    fn block(&mut self, delta: &Delta, why: impl std::fmt::Display) {
        self.plan.conflicts.push(delta.path.clone());
        self.plan.blocked.push((delta.path.clone(), why.to_string()));
    }

    fn skip(&mut self, delta: &Delta, why: impl std::fmt::Display) {
        self.plan.skipped.push((delta.path.clone(), why.to_string()));
    }
}
