//! What a result says of protected files, undos and applies.

use std::path::Path;

use palier_types::words;
use palier_workspace::undo::{Remark, Replayed};
use palier_workspace::{Fate, SetAside};

/// What was done about the protected files that a command made or changed.
pub fn set_aside_notes(found: &Result<Vec<SetAside>, String>) -> Vec<String> {
    const SHOWN: usize = 20;
    let all = match found {
        Ok(all) => all,
        Err(why) => {
            return vec![format!("Warning: the workspace could not be checked for new protected files: {why}.")];
        }
    };
    // What is still in place comes first, so that decoys cannot push it out of sight.
    let (stuck, inert): (Vec<_>, Vec<_>) = all.iter().partition(|each| matches!(each.fate, Fate::Stuck(_)));
    let more = (all.len() > SHOWN).then(|| format!("The log lists {} more.", all.len() - SHOWN));
    stuck.into_iter().chain(inert).take(SHOWN).map(describe_set_aside).chain(more).collect()
}

fn describe_set_aside(SetAside { path, fate }: &SetAside) -> String {
    let what = match fate {
        Fate::Renamed(to) => format!("it was set aside as {to:?}"),
        Fate::Cleaned(to) => format!("only its harmless settings were kept, and the whole was set aside as {to:?}"),
        Fate::PutBack(id) => {
            format!("it was put back, and the change was set aside, where `palier diff {id}` shows it")
        }
        Fate::Stuck(why) => format!("WARNING: it could not be set aside ({why}). Tell the user to inspect it"),
    };
    let is = if matches!(fate, Fate::PutBack(_)) { "was changed" } else { "is new" };
    format!("{path:?} {is}, and is a protected file, which could run code outside the sandbox: {what}.")
}

/// What an undo or an apply did not do as asked.
pub fn replay_notes(workspace: &Path, outcome: &Replayed) -> Vec<String> {
    let path = |path: &Path| words::path(workspace, path);
    let list = |remarks: &[Remark]| words::some_of(remarks.iter().map(|it| format!("{} ({})", path(&it.path), it.why)));
    let moved = words::some_of(outcome.moved_aside.iter().map(|aside| path(aside)));
    [
        list(&outcome.failed).map(|list| format!("This failed for {list}.")),
        list(&outcome.skipped).map(|list| format!("Left alone: {list}.")),
        moved.map(|list| format!("What was in the way and is not stored is kept as {list}.")),
    ]
    .into_iter()
    .flatten()
    .collect()
}
