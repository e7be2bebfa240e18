//! Changes, as people and models are told of them.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use crate::{Delta, MAX_STORED_BYTES, State, Why, escape, name};

/// How many paths a sentence names.
pub const NAMED: usize = 8;

/// "1 file", "2 files".
pub fn count(number: impl TryInto<u64>, one: &str, many: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {}", if number == 1 { one } else { many })
}

/// "512 B", "3.2 MiB", "120 GiB".
pub fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = bytes as f64 / (1u64 << (10 * power)) as f64;
    let decimals = usize::from(power > 0 && number < 10.0);
    format!("{number:.decimals$} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
}

/// The first few of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(NAMED).collect();
    match items.count() {
        0 => (!named.is_empty()).then(|| named.join(", ")),
        more => Some(format!("{} and {more} more", named.join(", "))),
    }
}

/// A path within a sentence.
pub fn path(workspace: &Path, path: &Path) -> String {
    escape::line(&name::relative(workspace, path))
}

/// Such as "deletes 14 files, modifies 2". Directories count only where no file changes in that way.
pub fn summary(deltas: impl IntoIterator<Item = impl Borrow<Delta>>) -> String {
    let mut kinds = ["deletes", "modifies", "creates"].map(|verb| (verb, 0, 0));
    let (mut installs, mut in_git) = (Vec::new(), 0);
    for delta in deltas {
        let delta @ Delta { path, old, new, .. } = delta.borrow();
        let name = || escape::line(&name::escape(path.file_name().unwrap_or_default().as_ref()));
        if delta.is_in_git() {
            in_git += 1;
        } else if delta.installed().is_some() {
            installs.extend(install(delta, &name()));
        } else {
            let (_, files, dirs) = match (old, new) {
                (_, State::Absent) => &mut kinds[0],
                (State::Absent, _) => &mut kinds[2],
                _ => &mut kinds[1],
            };
            *if [old, new].iter().all(|state| state.is_dir() || **state == State::Absent) { dirs } else { files } += 1;
        }
    }
    let (mut parts, mut said_files) = (Vec::new(), false);
    for (verb, files, dirs) in kinds {
        parts.push(match (files, dirs) {
            (0, 0) => continue,
            (0, dirs) => format!("{verb} {}", count(dirs, "directory", "directories")),
            (files, _) if said_files => format!("{verb} {files}"),
            (files, _) => format!("{verb} {}", count(files, "file", "files")),
        });
        said_files = files > 0;
    }
    parts.extend(some_of(installs));
    parts.extend((in_git > 0).then(|| format!("changes {} in .git", count(in_git, "path", "paths"))));
    if parts.is_empty() { "changes nothing".to_owned() } else { parts.join(", ") }
}

/// Such as "installs 812 files in .venv", if `delta` is an install.
pub fn install(delta: &Delta, place: &str) -> Option<String> {
    let files = |number| count(number, "file", "files");
    Some(match delta.installed()? {
        (written, 0) => format!("installs {} in {place}", files(written)),
        (0, removed) => format!("removes {} from {place}", files(removed)),
        (written, removed) => format!("installs {} in {place} and removes {removed}", files(written)),
    })
}

/// Names things that are not stored, each with the reason.
pub fn left_out<'a>(workspace: &Path, things: impl IntoIterator<Item = (&'a Path, Why)>) -> Option<String> {
    some_of(things.into_iter().map(|(thing, why)| format!("{} ({why})", path(workspace, thing))))
}

/// Says which of `deltas` cannot be taken back. What has only moved can be moved back.
pub fn lasting(workspace: &Path, deltas: impl IntoIterator<Item = impl Borrow<Delta>>) -> Option<String> {
    let unstored = |delta: &Delta| delta.old.mark().or(delta.new.mark()).map(|_| delta.clone());
    let deltas = Vec::from_iter(deltas.into_iter().filter_map(|delta| unstored(delta.borrow())));
    let departures: HashSet<_> = deltas.iter().filter_map(|it| it.old.mark()).collect();
    let arrivals: HashSet<_> = deltas.iter().filter_map(|delta| delta.new.mark()).collect();
    // What lies in a directory that has moved goes back with it.
    let has_moved = |delta: &&Delta| delta.new.mark().is_some_and(|mark| mark[0] != 0 && departures.contains(&mark));
    let moved_dirs: HashSet<_> = deltas.iter().filter(has_moved).map(|delta| &*delta.path).collect();
    let is_carried = |delta: &Delta| {
        delta.old == State::Absent
            && delta.new.mark().is_some()
            && delta.path.ancestors().any(|dir| moved_dirs.contains(dir))
    };
    let list = |side: fn(&Delta) -> Option<&State>, moved: &HashSet<_>| {
        let things =
            deltas.iter().filter(|delta| delta.installed().is_none() && !is_carried(delta)).filter_map(|delta| {
                let state = side(delta).filter(|state| state.mark().is_some_and(|mark| !moved.contains(&mark)))?;
                Some((&*delta.path, state.left_out().filter(|why| *why != Why::Special)?))
            });
        left_out(workspace, things)
    };
    let lost = list(|delta| Some(&delta.old), &arrivals).map(|list| format!("This cannot be undone for {list}."));
    let made = list(|delta| (delta.old == State::Absent).then_some(&delta.new), &departures);
    let made = made.map(|list| format!("An undo would leave {list}."));
    let installs = deltas.iter().any(|delta| delta.installed().is_some());
    let sentences =
        Vec::from_iter([lost, made, installs.then(|| "An install cannot be undone.".to_owned())].into_iter().flatten());
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

impl fmt::Display for Why {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret => out.write_str("a secret"),
            Self::TooLarge => write!(out, "over {} MiB", MAX_STORED_BYTES >> 20),
            Self::Rebuildable => out.write_str("can be rebuilt"),
            Self::Excluded => out.write_str("in undo_exclude"),
            Self::Unreadable => out.write_str("unreadable"),
            Self::Special => out.write_str("a pipe, a socket or a device"),
            Self::NoRoom => out.write_str("the undo store had no room for it"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_puts_losses_first() {
        let (file, dir) = (|| State::file(b"", 0o644), || State::Dir { mode: 0o755 });
        let mut deltas: Vec<_> = (0..14).map(|n| Delta::new(format!("/w/d/{n}"), file(), State::Absent)).collect();
        deltas.extend(["/w/a", "/w/b"].map(|path| Delta::new(path, file(), State::file(b"x", 0o644))));
        deltas.push(Delta::new("/w/d", dir(), State::Absent));
        assert_eq!(summary(&deltas), "deletes 14 files, modifies 2");
        let others = [Delta::new("/w/e", State::Absent, dir()), Delta::new("/w/.git/HEAD", file(), State::Absent)];
        assert_eq!(summary(&others), "creates 1 directory, changes 1 path in .git");
    }
}
