//! Comparing a list of changes with what is there. Nothing is changed here.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    io,
    path::{Path, PathBuf},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Delta, Deltas, PathMap, State, Why, select};
use serde::{Deserialize, Serialize};

use super::{
    hazards,
    moves::{self, Found, Move, marks_at, rebase},
    opener::PathOpener,
    repositories,
    state_reader::{Seen, left_out},
};
use crate::sys::{self, Kind, Stat};

/// Changes to carry out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// The id under which they are recorded. Temporary files are named after it.
    pub id: String,
    /// Each goes from what should be there to what is wanted.
    pub deltas: Deltas,
    /// If there are any, only what is at and beneath these, and the moves that touch them.
    #[serde(with = "palier_types::path_bytes::list")]
    pub paths: Vec<PathBuf>,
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
    pub stat: Option<Box<Stat>>,
    pub action: Action,
}

#[derive(PartialEq)]
pub enum Action {
    /// What is there is stored, or holds nothing, and can go.
    Replace,
    /// The file that is there keeps its inode, and so its other names.
    Rewrite,
    /// What is there is renamed, since it could not be had back.
    MoveAside,
    /// What is there goes, with all that it holds.
    Discard,
}

#[derive(Default)]
pub struct Plan {
    /// Sorted by path. They take what `moves` take away as gone, and clear the places for it.
    pub steps: Vec<Step>,
    /// Sorted by where they go.
    pub moves: Vec<Move>,
    /// The steps within what is moved, which come once it is in its place.
    pub after_moves: Vec<Step>,
    pub conflicts: Vec<PathBuf>,
    /// The harm that carrying it out would do, in whole sentences. With any, it must not be.
    pub objections: Vec<(PathBuf, String)>,
    /// What can never be done, with the reason.
    pub skipped: Vec<(PathBuf, String)>,
    /// What cannot be done as things are.
    pub blocked: Vec<(PathBuf, String)>,
}

impl Plan {
    /// Where the step for `path` is, or else where it belongs.
    fn find_step(&self, path: &Path) -> Result<usize, usize> {
        self.steps.binary_search_by(|step| (*step.delta.path).cmp(path))
    }

    pub fn move_to(&self, path: &Path) -> Option<&Move> {
        self.moves.binary_search_by(|it| (*it.to).cmp(path)).ok().map(|at| &self.moves[at])
    }

    /// The innermost move that brings one of the directories above `path`.
    fn move_above(&self, path: &Path) -> Option<&Move> {
        path.ancestors().skip(1).find_map(|dir| self.move_to(dir))
    }
}

/// Chooses what to move, and which of the order's changes to carry out. Those come sorted by path. The rest of the
/// result is the sources of moves that are no longer there.
fn choose(opener: &mut PathOpener, order: &Order, all: Vec<Delta>, plan: &mut Plan) -> (Deltas, Vec<PathBuf>) {
    let Found { mut moves, mut missing } = match order.purpose {
        Purpose::Apply => Found::default(),
        Purpose::Undo | Purpose::Protect => moves::find(opener, &Vec::from_iter(&all)),
    };
    let mut selected = all;
    if !order.paths.is_empty() {
        let is_touched = |end: &Path| order.paths.iter().any(|path| path.starts_with(end) || end.starts_with(path));
        moves.retain(|it| is_touched(&it.from) || is_touched(&it.to));
        missing.retain(|(from, to)| is_touched(from) || is_touched(to));
        let ends = moves.iter().flat_map(|it| [&it.from, &it.to]);
        selected = select(selected, &Vec::from_iter(order.paths.iter().chain(ends)));
    }
    plan.moves = moves;
    let mut deltas = Vec::from_iter(&selected);
    if order.purpose != Purpose::Protect {
        deltas = repositories::keep_whole(opener.state_reader.store, opener.state_reader.workspace, deltas, plan);
    }
    (deltas.into_iter().collect(), missing.into_iter().map(|(from, _)| from).collect())
}

/// Works out the steps, and records each with what it replaces. It takes the changes out of `order`.
pub fn plan(opener: &mut PathOpener, order: &mut Order) -> io::Result<Plan> {
    let mut plan = Plan::default();
    let all = std::mem::take(&mut order.deltas).sorted();
    let (deltas, missing) = choose(opener, order, all, &mut plan);
    let all_paths = || deltas.iter().map(|delta| (delta.path, ())).collect();
    // If something that is not stored is to come back, it may lie anywhere among what is to go. So none of that is deleted.
    let may_discard = deltas.iter().all(|delta| delta.new.left_out().is_none());
    let sources: HashSet<_> = plan.moves.iter().map(|it| it.from.clone()).collect();
    plan.moves.iter().try_for_each(|it| opener.record(it.departure(), None))?;
    let mut planner = Planner { opener, order, paths: LazyCell::new(&all_paths), may_discard, lost: Vec::new(), plan };

    // What lies in a directory that is not stored goes or stays with it.
    let mut whole: Option<PathBuf> = None;
    for mut delta in &deltas {
        if delta.new == State::Absent && whole.as_ref().is_some_and(|dir| delta.path.starts_with(dir)) {
            continue;
        }
        let is_moved = sources.contains(&delta.path);
        if is_moved || order.purpose == Purpose::Undo && delta.old.mark().is_some_and(|mark| mark[0] != 0) {
            whole = whole.filter(|dir| delta.path.starts_with(dir)).or_else(|| Some(delta.path.clone()));
        }
        if planner.plan.move_to(&delta.path).is_some() {
            delta.new = State::Absent;
        }
        let above = planner.plan.move_above(&delta.path).filter(|_| delta.new != State::Absent);
        let present_path = above.map_or_else(|| delta.path.clone(), |it| rebase(&delta.path, &it.to, &it.from));
        match planner.opener.look(&present_path) {
            _ if is_moved => planner.consider(&Delta { old: State::Absent, ..delta }, None, Seen::default())?,
            Ok((stat, seen)) => planner.consider(&delta, stat, seen)?,
            Err(error) => planner.block(&delta.path, error),
        }
    }
    planner.add_moves()?;
    planner.keep_inodes();

    let Planner { opener, mut plan, lost, .. } = planner;
    if order.purpose == Purpose::Undo {
        plan.conflicts.extend(missing);
        plan.objections.extend(hazards::find(&opener.state_reader, &plan, &lost, order.force)?);
    }
    plan.conflicts.sort();
    plan.conflicts.dedup();
    Ok(plan)
}

struct Planner<'a, 'r> {
    opener: &'a mut PathOpener<'r>,
    order: &'a Order,
    /// The paths that it is about. Few plans need them.
    paths: LazyCell<PathMap<()>, &'a dyn Fn() -> PathMap<()>>,
    may_discard: bool,
    /// What is wanted, is not stored, and is nowhere to be found.
    lost: Vec<(PathBuf, Why)>,
    plan: Plan,
}

impl Planner<'_, '_> {
    fn consider(&mut self, delta: &Delta, stat: Option<Stat>, mut seen: Seen) -> io::Result<()> {
        let has_mark = delta.old.mark().or(delta.new.mark()).is_some() && stat.is_some();
        let marks = has_mark.then(|| marks_at(self.opener, &delta.path)).flatten();
        let is_excluded = delta.old.left_out() == Some(Why::Excluded);
        if let Some(stat) = stat.filter(|stat| is_excluded && stat.kind != Kind::Dir) {
            seen = left_out(Why::Excluded, &stat).into();
        }
        let holds = |state: &State| match (state, &marks) {
            // A file tool records a secret before it has written it.
            (State::LeftOut { why, mark: [0, 0, 0] }, _) => seen.state.left_out() == Some(*why),
            (State::LeftOut { mark, .. }, Some((_, marks))) => marks.contains(mark),
            _ => seen.state.is_like(state),
        };
        if holds(&delta.new) || seen.state.is_dir() && delta.new.is_dir() && delta.new.left_out().is_some() {
            return Ok(());
        }
        if let Some(why) = delta.new.left_out() {
            self.lost.extend(seen.state.left_out().is_none().then(|| (delta.path.clone(), why)));
            self.skip(delta, format_args!("it was not stored ({why})"));
            return Ok(());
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
            (Some(why), Purpose::Undo | Purpose::Apply, State::Absent) if self.plan.move_to(&delta.path).is_none() => {
                self.skip(delta, format_args!("it is not stored ({why}), so it stays"));
                return Ok(());
            }
            (Some(_), ..) => Action::MoveAside,
        };
        let is_unread = action != Action::Replace && seen.state.left_out().is_none();
        let old = if is_unread || action == Action::Discard { delta.old.clone() } else { seen.state };
        let step = Step { delta: Delta::new(&delta.path, old, delta.new.clone()), stat: stat.map(Box::new), action };
        if !is_expected || delta.disputed || step.action == Action::Replace && self.would_displace(&step.delta) {
            self.plan.conflicts.push(delta.path.clone());
        }
        if delta.new != State::Absent && self.plan.move_above(&delta.path).is_some() {
            self.opener.record(step.delta.clone(), seen.content)?;
            self.plan.after_moves.push(step);
        } else if delta.new == State::Absent || self.has_parent(&delta.path)? {
            self.add(step, seen.content)?;
        }
        Ok(())
    }

    /// Whether a directory must give way to something else, and holds what someone else has put there.
    fn would_displace(&self, delta: &Delta) -> bool {
        let is_foreign = |path: &PathBuf| self.paths.get(path).is_none();
        hazards::gives_way(&self.plan, delta)
            && sys::walk(&delta.path).is_ok_and(|all| all.iter().any(|(path, _)| is_foreign(path)))
    }

    /// Keeps the moves that will have a directory to go to.
    fn add_moves(&mut self) -> io::Result<()> {
        for each in std::mem::take(&mut self.plan.moves) {
            if self.plan.move_above(&each.to).is_some() || self.has_parent(&each.to)? {
                self.plan.conflicts.extend(each.is_disputed.then(|| each.from.clone()));
                self.opener.record(each.arrival(), None)?;
                self.plan.moves.push(each);
            }
        }
        Ok(())
    }

    /// Decides which files an undo rewrites in place. A write shows under every name of a file, so all its names must be
    /// among the steps, and must want the same. Nothing can be made beside a granted file, so that has no choice.
    fn keep_inodes(&mut self) {
        let mut names = HashMap::<_, Vec<&mut Step>>::new();
        let is_file_to_file = |step: &&mut Step| step.delta.old.blob().and(step.delta.new.blob()).is_some();
        for step in self.plan.steps.iter_mut().filter(is_file_to_file) {
            names.entry(step.stat.as_ref().map(|stat| (stat.inode, stat.names))).or_default().push(step);
        }
        let roots = &self.opener.state_reader.workspace.roots;
        for (file, steps) in names.into_iter().filter(|_| self.order.purpose == Purpose::Undo) {
            let Delta { path, old, new, .. } = &steps[0].delta;
            let has_all = file.is_some_and(|(_, names)| names as usize == steps.len());
            let is_agreed = has_all && steps.iter().all(|step| step.delta.new == *new);
            if is_agreed && (steps.len() > 1 || old.blob() == new.blob()) || roots.iter().any(|root| root.path == *path)
            {
                steps.into_iter().for_each(|step| step.action = Action::Rewrite);
            }
        }
    }

    /// Whether the path will have a directory to be in. Those that are merely missing are made.
    fn has_parent(&mut self, path: &Path) -> io::Result<bool> {
        let mut missing = Vec::new();
        for dir in path.ancestors().skip(1) {
            let is_dir = match self.plan.find_step(dir) {
                Ok(at) => self.plan.steps[at].delta.new.is_dir(),
                Err(_) => match sys::kind(dir) {
                    None => {
                        missing.push(dir);
                        continue;
                    }
                    kind => kind == Some(Kind::Dir) && sys::descend(AT_FDCWD, dir).is_ok(),
                },
            };
            if !is_dir {
                self.block(path, "something other than a directory is above it");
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
        self.opener.record(step.delta.clone(), content)?;
        match self.plan.find_step(&step.delta.path) {
            Ok(at) => self.plan.steps[at] = step,
            Err(at) => self.plan.steps.insert(at, step),
        }
        Ok(())
    }

    fn block(&mut self, path: &Path, why: impl std::fmt::Display) {
        self.plan.conflicts.push(path.to_owned());
        self.plan.blocked.push((path.to_owned(), why.to_string()));
    }

    fn skip(&mut self, delta: &Delta, why: impl std::fmt::Display) {
        self.plan.skipped.push((delta.path.clone(), why.to_string()));
    }
}
