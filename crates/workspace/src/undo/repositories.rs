//! Keeping git repositories whole through a replay.
//!
//! Git's files depend on each other in ways that no conflict shows. A person's commit of what an agent had staged needs
//! the agent's objects, and a branch that is restored needs objects that may have been pruned since.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Delta, State, UndoStore, words};

use super::plan::Plan;
use crate::{
    Workspace,
    git::{connectivity::missing_objects, future::Future, is_git_dir},
    guard::file_name,
    sys::{self, Kind},
};

/// Gives the deltas that can be carried out with every repository staying whole, or objects to the plan.
pub fn keep_whole<'d>(
    store: &dyn UndoStore,
    workspace: &Workspace,
    deltas: Vec<&'d Delta>,
    plan: &mut Plan,
) -> Vec<&'d Delta> {
    let (mut kept, mut by_repository) = (Vec::new(), BTreeMap::<&Path, Vec<&Delta>>::new());
    let mut is_repository = HashMap::new();
    for delta in deltas {
        let has_objects = |dir: &Path| is_git_dir(dir) && sys::kind(&dir.join("objects")).is_some();
        match delta.path.ancestors().skip(1).find(|dir| *is_repository.entry(*dir).or_insert_with(|| has_objects(dir)))
        {
            Some(dir) => by_repository.entry(dir).or_default().push(delta),
            None => kept.push(delta),
        }
    }
    for (dir, all) in by_repository {
        let objects = dir.join("objects");
        let missing_now = LazyCell::new(|| missing_objects(&Future::new(store, &[]), dir, true));
        let is_whole = |deltas: &[&Delta], is_exact| {
            let missing = missing_objects(&Future::new(store, deltas), dir, is_exact);
            (missing.is_empty() || missing.is_subset(&missing_now)) && !deepens_after_repack(dir, deltas)
        };
        let future = Future::new(store, &all);
        let additions: Vec<_> = all.iter().copied().filter(|it| is_addition(it, &objects, &future)).collect();
        let is_sound = if future.has(&dir.join("HEAD")) {
            can_restore_exactly(dir, &all) && is_whole(&all, true)
        } else {
            // The repository goes, which it may unless someone has added to it.
            !future.files(&objects).iter().any(|file| is_object(file))
        };
        if is_sound {
            kept.extend(all);
        } else if future.has(&dir.join("HEAD")) && is_whole(&additions, false) {
            if additions.len() < all.len() {
                plan.skipped.push((objects, "git may have come to need what is in it".to_owned()));
            }
            kept.extend(additions);
        } else {
            let why = format!(
                "This would damage the repository in {}: it would lose later commits, or refer to objects that git has \
                 since deleted. Name paths outside it to go on with those.",
                words::path(workspace.path(), dir)
            );
            plan.objections.push((dir.to_owned(), why));
            kept.extend(all);
        }
    }
    kept.sort_by(|a, b| a.path.cmp(&b.path));
    kept
}

/// Whether the objects can be put back just as they were: all are stored, and git has not repacked them since.
fn can_restore_exactly(git_dir: &Path, deltas: &[&Delta]) -> bool {
    let (objects, packs) = (git_dir.join("objects"), git_dir.join("objects/pack"));
    let changes: Vec<_> = deltas.iter().filter(|delta| delta.path.starts_with(&objects)).collect();
    let is_as_left = |delta: &&Delta| {
        delta.old.left_out().or(delta.new.left_out()).is_none()
            && sys::kind(&delta.path).is_some() == (delta.old != State::Absent)
    };
    let made = |path: &Path| sys::born(AT_FDCWD, path).or(sys::stat(path).map(|stat| stat.changed));
    let oldest = changes.iter().filter(|it| it.new == State::Absent).filter_map(|it| made(&it.path)).min();
    // A later pack may need what is to go, and an index of several packs names them.
    let stands_in_the_way = |name: &std::ffi::OsStr| {
        let path = packs.join(name);
        let is_later = oldest.is_some_and(|oldest| made(&path).is_some_and(|made| made >= oldest));
        let names_packs = name.as_bytes().starts_with(b"multi-pack-index")
            && changes.iter().any(|delta| delta.path.starts_with(&packs));
        (is_later || names_packs) && !changes.iter().any(|delta| delta.path == path)
    };
    // The references in a reftable are not read, so it is not known what they need.
    changes.is_empty()
        || changes.iter().copied().all(is_as_left)
            && sys::is_absent(&git_dir.join("reftable"))
            && !sys::entries_of(&packs).unwrap_or_default().iter().any(|(name, _)| stands_in_the_way(name))
}

/// Whether a delta leaves the objects alone, or only brings some back. That can harm nothing.
fn is_addition(delta: &Delta, objects: &Path, future: &Future) -> bool {
    let Ok(inside) = delta.path.strip_prefix(objects) else { return true };
    let is_usable =
        || !inside.starts_with("pack") || ["pack", "idx"].iter().all(|end| future.has(&delta.path.with_extension(end)));
    inside == Path::new("info/alternates")
        || delta.new.is_dir() && delta.new.left_out().is_none()
        || delta.new.blob().is_some() && is_object(&delta.path) && is_usable()
}

/// Whether a file in the directory of objects is a loose one, or a part of one pack.
fn is_object(file: &Path) -> bool {
    match file.parent().map(file_name) {
        Some(dir) if dir == "pack" => {
            ["pack", "idx", "rev", "promisor", "mtimes"].iter().any(|end| file.extension() == Some(end.as_ref()))
        }
        dir => dir.is_some_and(|dir| dir.len() == 2 && dir.as_bytes().iter().all(u8::is_ascii_hexdigit)),
    }
}

/// Whether `deltas` make a repository less shallow after git has repacked it, and so perhaps dropped what lies beyond.
fn deepens_after_repack(git_dir: &Path, deltas: &[&Delta]) -> bool {
    let shallow = git_dir.join("shallow");
    let since = deltas.iter().find(|delta| delta.path == shallow).and_then(|_| sys::stat(&shallow));
    let is_later = |(path, kind): &(PathBuf, Kind)| {
        *kind == Kind::File
            && sys::stat(path).zip(since).is_some_and(|(pack, since)| pack.changed > since.changed)
            && !deltas.iter().any(|delta| delta.path == *path)
    };
    since.is_some() && sys::walk(&git_dir.join("objects/pack")).unwrap_or_default().iter().any(is_later)
}
