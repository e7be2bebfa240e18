//! Finding the sets that the operator means, and describing them.

use std::path::{Path, PathBuf};

use palier_api::v1::{self, ChangeKind};
use palier_policy::normalize;
use palier_store::undo::{At, Chosen, Head, HeldSet, Phase, Request as Ask, Set, Wanted, unknown};
use palier_types::{Delta, Deltas, State, name, words};
use tonic::Status;

use super::Histories;
use crate::{id, limits};

impl Histories {
    /// The nearest workspace at or above `dir` that has a history or a checkpoint, or else `dir`.
    pub async fn workspace_at(&self, dir: &str) -> Result<PathBuf, Status> {
        let dir = canonical(dir)?;
        Ok(self.store.ask(|reply| Ask::NearestWorkspace(dir.into(), reply)).await?.0)
    }

    /// The workspace that a selection is about.
    pub async fn workspace_of(&self, selection: &v1::Selection) -> Result<PathBuf, Status> {
        let id = selection.id.clone();
        let named = if id.is_empty() { None } else { self.store.ask(|reply| Ask::Named(id, reply)).await?.pop() };
        match named {
            Some(set) => Ok(set.head.workspace),
            None if selection.workspace.is_empty() && !selection.id.is_empty() => {
                Err(Status::not_found(unknown(&selection.id)))
            }
            None => self.workspace_at(&selection.workspace).await,
        }
    }

    pub async fn choose(&self, workspace: &Path, selection: &v1::Selection, wanted: Wanted) -> Result<Chosen, Status> {
        let base = if selection.workspace.is_empty() { workspace.to_owned() } else { canonical(&selection.workspace)? };
        let paths = selection.paths.iter().map(|path| At(locate(&base, path))).collect();
        let (workspace, id) = (workspace.into(), selection.id.clone());
        self.store.ask(|reply| Ask::Choose { workspace, id, paths, wanted, reply }).await?.map_err(Status::not_found)
    }
}

fn canonical(dir: &str) -> Result<PathBuf, Status> {
    match Path::new(dir) {
        dir if dir.is_absolute() => Ok(palier_policy::real(dir)),
        _ => Err(Status::invalid_argument("`workspace` must be an absolute path")),
    }
}

/// A path as the store has it: with links resolved above its last name.
fn locate(base: &Path, path: &str) -> PathBuf {
    let path = normalize(&base.join(name::unescape(path)));
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.strip_prefix(base).is_err() => palier_policy::real(parent).join(name),
        _ => path,
    }
}

/// Adds held files to a command's result.
pub fn list_held(held: &HeldSet, output: &mut v1::BashOutput, workspace: &Path) {
    output.held = held.paths.iter().take(limits::RESULT_CHANGES).map(|path| name::relative(workspace, path)).collect();
    output.held_id = Some(held.id.clone());
}

/// At most `most` of the paths, with git's own the first to be left out, and how many are.
pub fn changes_of(workspace: &Path, deltas: &Deltas, most: usize) -> (Vec<v1::Change>, u64) {
    let shown = deltas.iter().filter(|delta| !delta.is_in_git()).chain(deltas.iter().filter(Delta::is_in_git));
    // Stock gRPC clients take messages of 4 MiB.
    let mut bytes = 0;
    let fits = |delta: &Delta| {
        bytes += delta.path.as_os_str().len();
        bytes < most * 100
    };
    let mut shown: Vec<_> = shown.take(most).take_while(fits).collect();
    shown.sort_by(|a, b| a.path.cmp(&b.path));
    let change = |delta: &Delta| {
        let kind = match (&delta.old, &delta.new) {
            (State::Absent, _) => ChangeKind::Created,
            (_, State::Absent) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        v1::Change { path: name::relative(workspace, &delta.path), kind: kind.into() }
    };
    (shown.iter().map(change).collect(), (deltas.iter().count() - shown.len()) as u64)
}

/// A set as the API has it, with at most `most` of its paths and no diff.
pub fn describe(set: &Set, deltas: &Deltas, most: usize) -> v1::ChangeSet {
    let Head { id, workspace, sessions, tool, subject, .. } = set.head.clone();
    let (changes, more_changes) = changes_of(&workspace, deltas, most);
    v1::ChangeSet {
        id,
        session_id: sessions.into_iter().next().unwrap_or_default(),
        workspace: workspace.display().to_string(),
        tool,
        subject,
        time_ms: id::epoch_ms(set.time),
        pending: set.phase == Phase::Pending,
        summary: words::summary(deltas),
        changes,
        more_changes,
        spent: false,
        diff: String::new(),
        notes: set.notes.clone(),
    }
}
