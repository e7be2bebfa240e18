//! A list of changes as a unified diff, for a person to read.

use std::{cell::LazyCell, fmt::Write};

use palier_types::{Delta, State, UndoStore, escape, words};

use crate::{
    Workspace,
    describe::Description,
    diff::unified,
    guard::Protection,
    limits::MAX_FILE_BYTES,
    name,
    sys::Kind,
    text::{Encoding, undecoded},
};

/// The diff of `deltas`. It starts with a line for each thing that happened in git, and ends with those of git's own
/// files that the lines do not cover. It stops growing once it is longer than `most` bytes.
pub fn diff(workspace: &Workspace, store: &dyn UndoStore, deltas: &[Delta], most: usize) -> String {
    let Description { actions, details, rest } = crate::describe::describe(workspace, store, deltas);
    let (in_git, others): (Vec<_>, Vec<_>) = rest.iter().partition(|delta| delta.is_in_git());
    // What is new or changed comes before what is deleted, of which a name says enough.
    let (deleted, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|delta| delta.new == State::Absent);
    let mut text: String = actions.iter().chain(&details).map(|line| format!("git: {line}\n")).collect();
    let protection = LazyCell::new(|| Protection::new(&workspace.guard, &workspace.notable_entries()));
    for delta @ Delta { path, old, new, .. } in others.into_iter().chain(deleted).chain(in_git) {
        if text.len() > most {
            break;
        }
        let shown = words::path(workspace.path(), path);
        if let Some(install) = words::install(delta, &shown) {
            _ = writeln!(text, "{install}");
            continue;
        }
        let decode = |bytes: Vec<u8>| {
            let encoding = Encoding::of(&bytes, None)?;
            let (text, is_lossy) = encoding.decode(&bytes);
            let is_protected = || protection.objection(path, Kind::File, None).is_some();
            Some(if is_lossy || !encoding.is_utf8() && is_protected() { undecoded(&bytes) } else { text }.into_owned())
        };
        let load = |hash| store.load(hash).ok().filter(|bytes| bytes.len() <= MAX_FILE_BYTES);
        let read = |state: &State| state.blob().map(|hash| decode(load(hash)?));
        let (before, after) = if old.blob() == new.blob() { (None, None) } else { (read(old), read(new)) };
        let is_binary = [&before, &after].contains(&&Some(None));
        let is_plain = |state: &State| matches!(state, State::Absent | State::File { mode: 0o644 | 0o664, .. });
        let keeps_mode = matches!((old, new), (State::File { mode: a, .. }, State::File { mode: b, .. }) if a == b);
        let (before, after) = (before.flatten(), after.flatten());
        let has_lines = !is_binary && before.as_deref().unwrap_or_default() != after.as_deref().unwrap_or_default();
        if !(has_lines && (keeps_mode || is_plain(old) && is_plain(new) && (before.is_none() || after.is_none()))) {
            let content = if is_binary { " (binary content differs)" } else { "" };
            _ = writeln!(text, "{shown}: {} -> {}{content}", describe(old), describe(new));
        }
        if has_lines {
            text += &unified(&shown, before.as_deref(), after.as_deref(), most.saturating_sub(text.len()));
        }
    }
    text
}

fn describe(state: &State) -> String {
    match state {
        State::Absent => "nothing".to_owned(),
        State::File { mode, .. } => format!("file {mode:03o}"),
        State::Dir { mode } => format!("directory {mode:03o}"),
        State::Link(target) => format!("link to {}", escape::line(&name::escape(target))),
        State::LeftOut { why, .. } => format!("not stored ({why})"),
    }
}
