//! The harm that an undo could do although every path is as expected. All of it comes from what is not stored.

use std::{
    io,
    path::{Path, PathBuf},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Delta, State, Why, words};

use super::{
    StateReader,
    moves::{Move, rebase},
    plan::{Action, Plan},
    state_reader::At,
};
use crate::{
    Protected,
    guard::Protection,
    sys::{self, Kind},
    trace::trace,
};

/// Each hazard of `plan`, with its path and a whole sentence. `lost` is what it wants back and cannot have.
pub fn find(
    reader: &StateReader,
    plan: &Plan,
    lost: &[(PathBuf, Why)],
    force: bool,
) -> io::Result<Vec<(PathBuf, String)>> {
    let workspace = reader.workspace;
    let show = |path: &Path| words::path(workspace.path(), path);
    let mut found = Vec::new();

    let set_aside = plan.steps.iter().filter(|step| step.action == Action::MoveAside || gives_way(plan, &step.delta));
    let renames = set_aside.map(|step| (&step.delta.path, step.delta.path.with_added_extension("set-aside")));
    for (from, to) in renames.chain(plan.moves.iter().map(|it| (&it.from, it.to.clone()))) {
        let stops_being_secret =
            |path: &PathBuf| reader.is_named_secret(path) && !reader.is_named_secret(&rebase(path, from, &to));
        let mut inside = sys::walk(from).unwrap_or_default().into_iter().skip(1).map(|(path, _)| path);
        found.extend(inside.find(stops_being_secret).map(|secret| {
            let why =
                format!("Renaming {} would take {} out of the secrets. Move it yourself.", show(from), show(&secret));
            (secret, why)
        }));
    }

    let links = || plan.steps.iter().filter(|step| matches!(step.delta.new, State::Link(_))).map(|step| &step.delta);
    if !plan.moves.is_empty() || links().next().is_some() {
        let protected = Protection::new(&workspace.guard, &workspace.notable_entries()).spec();
        let protected = Protected::new(protected).map_err(io::Error::other)?;
        for each in &plan.moves {
            found.extend(newly_protected(each, &protected).map(|file| {
                let (from, to, file) = (show(&each.from), show(&each.to), show(&file));
                let why = format!(
                    "Moving {from} back to {to} could make a protected file of {file}, which an agent may have changed. \
                     Look at it, and move it yourself."
                );
                (each.from.clone(), why)
            }));
        }
        for link in links().filter(|it| !force && protected.role(&it.path, Kind::Symlink, &sys::may_be_file).is_some())
        {
            found.extend(unstored_target(reader, link).map(|file| {
                let (name, file) = (show(&link.path), show(&file));
                let why = format!(
                    "Restoring {name} would make a protected file of {file}, whose changes are not recorded. Look at it, \
                     and then force it."
                );
                (link.path.clone(), why)
            }));
        }
    }

    found.extend(only_copy(plan, lost).filter(|_| !force).map(|((lost, why), copy)| {
        let why = format!(
            "{} ({why}) cannot be restored, and this would delete {}, which may be the only copy of it. Name other \
             paths, or force it.",
            show(lost),
            show(copy)
        );
        (copy.clone(), why)
    }));
    Ok(found)
}

/// Whether something else is to take the place of a directory, which is set aside if it is not empty by then.
pub fn gives_way(plan: &Plan, Delta { path, old, new, .. }: &Delta) -> bool {
    old.is_dir() && !new.is_dir() && (*new != State::Absent || plan.move_to(path).is_some())
}

/// A file that a move would make protected. An agent may have changed it while it was not.
fn newly_protected(Move { from, to, .. }: &Move, protected: &Protected) -> Option<PathBuf> {
    let will_be_file = |path: &Path| match path.starts_with(to) {
        true => sys::may_be_file(&rebase(path, to, from)),
        false => sys::may_be_file(path),
    };
    let Ok(entries) = sys::walk(from) else { return Some(to.clone()) };
    entries.into_iter().find_map(|(path, kind)| {
        let later = rebase(&path, from, to);
        let is_new = protected.role(&later, kind, &will_be_file).is_some()
            && protected.role(&path, kind, &sys::may_be_file).is_none();
        is_new.then_some(later)
    })
}

/// What a link would lead to, if that lies where nothing is recorded. An agent could write it while the link was gone.
fn unstored_target(reader: &StateReader, link: &Delta) -> Option<PathBuf> {
    let State::Link(text) = &link.new else { return None };
    let target = trace(&link.path.parent()?.join(text)).end;
    let is_left_out = |path: &Path| {
        let dir = path.parent().and_then(|dir| sys::descend(AT_FDCWD, dir).ok());
        dir.is_some_and(|dir| !matches!(reader.why_left_out(At::new(&dir, path), None), Ok(None)))
    };
    let is_unstored = target.ancestors().take_while(|dir| dir.starts_with(reader.workspace.path())).any(is_left_out);
    is_unstored.then_some(target)
}

/// A call that copied or packed something and then deleted it has left the only copy among what it made.
fn only_copy<'a>(plan: &'a Plan, lost: &'a [(PathBuf, Why)]) -> Option<(&'a (PathBuf, Why), &'a PathBuf)> {
    let removals = || plan.steps.iter().map(|step| &step.delta).filter(|it| it.new == State::Absent && !it.is_in_git());
    let file = removals().find(|delta| delta.old.blob().is_some())?;
    let dir = removals().find(|delta| delta.old.is_dir());
    lost.iter().find_map(|each @ (path, why)| match why {
        Why::Secret | Why::TooLarge | Why::Excluded | Why::NoRoom => Some((each, &dir.unwrap_or(file).path)),
        Why::Rebuildable if !path.ends_with("__pycache__") => Some((each, &dir?.path)),
        Why::Rebuildable | Why::Unreadable | Why::Special => None,
    })
}
