//! Finding the sets that the operator means, and describing them.

use std::path::{Path, PathBuf};

use palier_api::v1::{self, ChangeKind};
use palier_policy::normalize;
use palier_store::undo::{self, Head, JOB, Phase, Set, SetId, Undo};
use palier_types::{Delta, State, name, words};
use tonic::Status;

use super::recording::SET_ASIDE;
use super::workspace::RESCAN;
use super::{Histories, How};
use crate::id;

/// What a request can act on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Any,
    /// Changes that were made.
    Made,
    /// Changes that wait to be applied.
    Pending,
}

/// The sets that a selection names.
pub struct Chosen {
    /// Stands for them all.
    pub set: Set,
    pub sets: Vec<SetId>,
    /// Absolute. Empty means all.
    pub paths: Vec<PathBuf>,
}

impl Wanted {
    fn takes(self, set: &Set) -> bool {
        match set.phase {
            Phase::Writing | Phase::Drafting => false,
            Phase::Pending => self != Self::Made,
            Phase::Command | Phase::Job | Phase::Done => self != Self::Pending,
        }
    }
}

impl Chosen {
    pub fn how(&self, force: bool, dry_run: bool) -> How {
        How { paths: self.paths.clone(), force, dry_run }
    }
}

impl Histories {
    /// The nearest workspace at or above `dir` that has a history or a checkpoint, or else `dir`.
    pub async fn workspace_at(&self, dir: &str) -> Result<PathBuf, Status> {
        let dir = canonical(dir)?;
        let find = move |undo: &Undo| {
            for workspace in dir.ancestors() {
                if undo.knows(workspace)? {
                    return Ok(workspace.to_owned());
                }
            }
            Ok(dir)
        };
        Ok(self.store.run(find).await?)
    }

    /// The workspace that a selection is about.
    pub async fn workspace_of(&self, selection: &v1::Selection) -> Result<PathBuf, Status> {
        let id = selection.id.clone();
        let named = if id.is_empty() { None } else { self.store.run(move |undo| undo.named(&id)).await?.pop() };
        match named {
            Some(set) => Ok(set.head.workspace),
            None if selection.workspace.is_empty() && !selection.id.is_empty() => Err(unknown(&selection.id)),
            None => self.workspace_at(&selection.workspace).await,
        }
    }

    pub async fn choose(&self, workspace: &Path, selection: &v1::Selection, wanted: Wanted) -> Result<Chosen, Status> {
        let base = if selection.workspace.is_empty() { workspace.to_owned() } else { canonical(&selection.workspace)? };
        let paths: Vec<_> = selection.paths.iter().map(|path| locate(&base, path)).collect();
        let (id, at, within) = (selection.id.clone(), workspace.to_owned(), paths.clone());
        let find = move |undo: &Undo| if id.is_empty() { latest(undo, &at, wanted, &within) } else { undo.named(&id) };
        let mut sets = self.store.run(find).await?;

        let at = workspace.to_owned();
        let newest = self.store.run(move |undo| undo.history(&at, 1)).await?.pop();
        let unreported = newest.filter(|set| set.head.tool == RESCAN && set.head.id != selection.id).map(|set| {
            format!(
                "Some files have also changed with no event, perhaps by a command: see `palier diff {}`.",
                set.head.id
            )
        });
        let (id, is_known) = (&selection.id, !sets.is_empty());
        sets.retain(|set| wanted.takes(set));
        // A session's id stands for what it has changed. Its previews have ids of their own.
        if sets.iter().any(|set| set.head.id == *id) {
            sets.retain(|set| set.head.id == *id);
        } else if !id.is_empty() {
            sets.retain(|set| set.phase != Phase::Pending);
        }
        let Some(last) = sets.last().cloned() else {
            let place = if paths.is_empty() { format!("{workspace:?}") } else { "those paths".to_owned() };
            return Err(match (id.is_empty(), is_known, wanted) {
                (true, _, Wanted::Pending) => Status::not_found(format!("no changes wait to be applied to {place}")),
                (true, ..) => Status::not_found(
                    format!("no recorded change is in effect in {place}. {}", unreported.unwrap_or_default())
                        .trim_end(),
                ),
                (_, true, Wanted::Pending) => Status::not_found(format!("{id} has no changes that wait to be applied")),
                (_, true, _) => Status::not_found(format!("{id} has changed nothing: it was only a preview or a copy")),
                _ => unknown(id),
            });
        };
        let mut set = match id.is_empty() || last.head.id == *id {
            true => last,
            false => {
                let notes: std::collections::BTreeSet<_> = sets.iter().flat_map(|set| set.notes.clone()).collect();
                let (sessions, workspace) = (vec![id.clone()], last.head.workspace.clone());
                let head = Head { id: id.clone(), workspace, sessions, tool: "session".to_owned(), ..Head::default() };
                Set { head, notes: notes.into_iter().collect(), ..last }
            }
        };
        set.notes.extend(unreported);
        let at = workspace.to_owned();
        let held = self.store.run(move |undo| undo.newest_held(&at)).await?;
        let unseen = held.filter(|held| id.is_empty() && wanted != Wanted::Pending && *held != set.head.id);
        set.notes.extend(unseen.map(|held| format!("Protected files wait for your yes: see `palier diff {held}`.")));
        Ok(Chosen { set, sets: sets.iter().map(|set| set.number).collect(), paths })
    }
}

/// The newest set that still has something to undo or to apply. Undos are passed over, so each goes further back.
fn latest(undo: &Undo, workspace: &Path, wanted: Wanted, paths: &[PathBuf]) -> undo::Result<Vec<Set>> {
    let is_candidate = |set: &Set| wanted.takes(set) && !["undo", SET_ASIDE, RESCAN].contains(&set.head.tool.as_str());
    let counts = |delta: &Delta| paths.is_empty() || paths.iter().any(|path| delta.path.starts_with(path));
    let first_of = |sets: &[Set]| -> undo::Result<_> {
        for set in sets {
            if undo.unspent(&[set.number])?.iter().any(counts) {
                return Ok(vec![set.clone()]);
            }
        }
        Ok(Vec::new())
    };
    let mut sets: Vec<_> = undo.history(workspace, u32::MAX)?.into_iter().filter(is_candidate).collect();
    let last_ended: Vec<Set> = first_of(&sets)?;
    let Some(job) = last_ended.first().filter(|set| set.head.seal == JOB) else { return Ok(last_ended) };
    // A server that outlasts the agent's last edit does not come after it.
    sets.retain(|set| set.number > job.number && set.phase != Phase::Pending);
    first_of(&sets).map(|later| if later.is_empty() { last_ended } else { later })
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

fn unknown(id: &str) -> Status {
    Status::not_found(format!(
        "no changes are recorded under {id:.80?}: it changed nothing, or they have been collected"
    ))
}

/// At most `most` of the paths, with git's own the first to be left out, and how many are.
pub fn changes_of(workspace: &Path, deltas: &[Delta], most: usize) -> (Vec<v1::Change>, u64) {
    let mut shown: Vec<_> = deltas.iter().collect();
    shown.sort_by_key(|delta| delta.is_in_git());
    // Stock gRPC clients take messages of 4 MiB.
    let mut bytes = 0;
    let fits = |delta: &&Delta| {
        bytes += delta.path.as_os_str().len();
        bytes < most * 100
    };
    let mut shown: Vec<_> = shown.into_iter().take(most).take_while(fits).collect();
    shown.sort_by_key(|delta| &delta.path);
    let change = |delta: &&Delta| {
        let kind = match (&delta.old, &delta.new) {
            (State::Absent, _) => ChangeKind::Created,
            (_, State::Absent) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        v1::Change { path: name::relative(workspace, &delta.path), kind: kind.into() }
    };
    (shown.iter().map(change).collect(), (deltas.len() - shown.len()) as u64)
}

/// A set as the API has it, with at most `most` of its paths and no diff.
pub fn describe(set: &Set, deltas: &[Delta], most: usize) -> v1::ChangeSet {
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
