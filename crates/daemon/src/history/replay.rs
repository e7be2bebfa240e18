//! Undoing and applying: having the recorder carry out a list of changes, and recording that in turn.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palier_changes::{Delta, State, select, words};
use palier_store::undo::{Head, Phase, Room, SetId};
use palier_tools::undo::{Order, Purpose, Remark, Replayed};
use palier_tools::{GIT_CONTROLS, Masks};
use palier_worker::index::Snapshot;
use palier_worker::recorder::Request;

use super::workspace::Turn;
use super::{Clerk, History, Vigil};
use crate::shell::{Index, Indexes, hints};

/// How much of some changes to carry out, and how.
#[derive(Clone, Default)]
pub struct How {
    /// Only at and beneath these. Empty means everywhere.
    pub paths: Vec<PathBuf>,
    pub force: bool,
    pub dry_run: bool,
}

/// How an undo or an apply went.
pub struct Replay {
    pub outcome: Replayed,
    /// What else a person should know.
    pub notes: Vec<String>,
}

impl How {
    fn order(&self, id: &str, deltas: Vec<Delta>, purpose: Purpose) -> Order {
        let deltas = if self.paths.is_empty() { deltas } else { select(deltas, &self.paths) };
        Order { id: id.to_owned(), deltas, purpose, force: self.force, dry_run: self.dry_run }
    }
}

impl History {
    /// Takes back what `sets` changed, and records that as `head`.
    pub async fn undo(&self, indexes: &Indexes, head: Head, sets: Vec<SetId>, how: &How) -> io::Result<Replay> {
        let mut replay = self.take_back(head, sets, how).await?;
        let revived = revived_repositories(&replay.outcome.deltas);
        if replay.outcome.done && !revived.is_empty() {
            let index = indexes.get(self.index_spec().await?)?;
            let mut before = Snapshot::clone(&*index.masks().await?);
            let is_control = |path: &Path| {
                let mut controls = path.ancestors().filter(|path| GIT_CONTROLS.iter().any(|name| path.ends_with(name)));
                controls.any(|control| control.parent().is_some_and(|dir| revived.contains(dir)))
            };
            before.masks.protected.retain(|path| !is_control(path));
            let swept = index.sweep(&before).await.map(|sweep| sweep.set_aside).map_err(|error| error.to_string());
            replay.notes.extend(hints::set_aside(&swept));
        }
        Ok(replay)
    }

    async fn take_back(&self, head: Head, sets: Vec<SetId>, how: &How) -> io::Result<Replay> {
        let mut turn = self.turn().await;
        turn.look_if_running(None).await?;
        let asked = sets.clone();
        let deltas = self.store.run(move |undo| undo.unspent(&asked)).await?;
        let order = how.order(&head.id, deltas.into_iter().map(Delta::reversed).collect(), Purpose::Undo);
        let mut clerk = self.clerk().opening(head, Phase::Writing, Room::Overdraft);
        let outcome = turn.replay(&mut clerk, order).await?;
        let replay = Replay { notes: self.remarks(&outcome), outcome };
        self.spend(sets, clerk.set(), how, &replay.outcome, &[]).await?;
        if let Some(set) = clerk.set() {
            let (looked, notes) = (turn.look_if_running(Some(set)).await, replay.notes.clone());
            self.store.run(move |undo| undo.finish(set, Phase::Done, &notes)).await.and(looked)?;
        }
        Ok(replay)
    }

    /// Makes the changes that are pending in `sets`, and records that as `head`.
    ///
    /// They are an agent's, so they are guarded as a command's are: what is hidden or protected is left alone, and new
    /// protected files are set aside.
    pub async fn apply(
        self: &Arc<Self>,
        index: Arc<Index>,
        head: Head,
        sets: Vec<SetId>,
        how: &How,
    ) -> io::Result<Replay> {
        let asked = sets.clone();
        let deltas = self.store.run(move |undo| undo.unspent(&asked)).await?;
        let mut order = how.order(&head.id, deltas, Purpose::Apply);
        // Their files are not in the store. `Daemon::apply` moves them into place.
        order.deltas.retain(|delta| delta.installed().is_none());
        let vigil = Vigil::begin(index, Some((self, head, Phase::Command))).await?;
        let refused = order.deltas.extract_if(.., |delta| is_guarded(&vigil.snapshot.masks, delta));
        let why = || "it is a secret or a protected file, or holds one".to_owned();
        let refused: Vec<_> = refused.map(|delta| Remark { path: delta.path, why: why() }).collect();

        let outcome = self.write_for(vigil.set().unwrap_or_else(|| unreachable!("it has a record")), order).await;
        let spent = match &outcome {
            Ok(outcome) => {
                let by = vigil.set().filter(|_| !outcome.deltas.is_empty());
                self.spend(sets, by, how, outcome, &refused).await
            }
            Err(_) => Ok(()),
        };
        let aftermath = vigil.end().await;
        let mut outcome = spent.and(outcome)?;
        outcome.skipped.extend(refused);
        let notes = [self.remarks(&outcome), hints::set_aside(&aftermath.set_aside), aftermath.notes].concat();
        let deltas = if outcome.done { aftermath.deltas } else { outcome.deltas };
        Ok(Replay { outcome: Replayed { deltas, ..outcome }, notes })
    }

    /// Carries out `order` in place of the command whose set is `set`.
    async fn write_for(&self, set: SetId, order: Order) -> io::Result<Replayed> {
        let mut turn = self.turn().await;
        self.store.run(move |undo| undo.advance(set, Phase::Writing)).await?;
        let mut clerk = self.clerk();
        (clerk.to.set, clerk.to.room) = (Some(set), Room::Overdraft);
        let outcome = turn.replay(&mut clerk, order).await?;
        self.store.run(move |undo| undo.advance(set, Phase::Command)).await?;
        // Before anything is set aside, so that the checkpoint sees that as a change.
        turn.look(Room::IfAny, Some(set)).await?;
        Ok(outcome)
    }

    /// Marks what a replay has dealt with. What failed can be tried again, and what was refused is not on the host.
    async fn spend(
        &self,
        sets: Vec<SetId>,
        by: Option<SetId>,
        how: &How,
        outcome: &Replayed,
        refused: &[Remark],
    ) -> io::Result<()> {
        let failed: BTreeSet<_> = outcome.failed.iter().chain(refused).map(|remark| remark.path.clone()).collect();
        let paths = how.paths.clone();
        let covers = move |path: &Path| {
            !failed.contains(path) && (paths.is_empty() || paths.iter().any(|top| path.starts_with(top)))
        };
        if outcome.done { self.store.run(move |undo| undo.spend(&sets, by, covers)).await } else { Ok(()) }
    }

    fn remarks(&self, outcome: &Replayed) -> Vec<String> {
        let path = |path: &Path| words::path(self.workspace(), path);
        let list =
            |remarks: &[Remark]| words::some_of(remarks.iter().map(|it| format!("{} ({})", path(&it.path), it.why)));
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
}

impl Turn<'_> {
    /// Leaves the clerk's set open with just what was done. On an error it has been settled and closed.
    pub async fn replay(&mut self, clerk: &mut Clerk, order: Order) -> io::Result<Replayed> {
        let id = order.id.clone();
        let outcome = self.ask::<Replayed>(clerk, &Request::Replay(order)).await;
        match (outcome, clerk.set()) {
            (outcome, None) => outcome,
            (Ok(outcome), Some(set)) => {
                let done = if outcome.done { outcome.deltas.clone() } else { Vec::new() };
                self.history.store.run(move |undo| undo.narrow(set, &done)).await.map(|()| outcome)
            }
            (Err(error), Some(set)) => {
                let done = words::summary(&self.settle(set, &id).await?);
                Err(io::Error::other(format!("{error}. What was done before that {done}, and is recorded as {id}")))
            }
        }
    }
}

/// The directories that got back a part of a bare repository, but not all of one.
///
/// While a part is missing, a command can write its config and hooks like any file. So they are checked as new.
fn revived_repositories(deltas: &[Delta]) -> BTreeSet<&Path> {
    const PARTS: [&str; 4] = ["HEAD", "config", "objects", "refs"];
    let restored = deltas.iter().filter(|delta| delta.old == State::Absent && !delta.is_in_git());
    let restored: BTreeSet<_> = restored.map(|delta| &*delta.path).collect();
    let is_part = |path: &Path| PARTS.iter().chain(&GIT_CONTROLS).any(|part| path.ends_with(part));
    let is_whole = |dir: &Path| PARTS.iter().all(|part| restored.contains(&*dir.join(part)));
    let dirs = restored.iter().filter_map(|path| path.parent().filter(|_| is_part(path)));
    dirs.filter(|dir| !is_whole(dir)).collect()
}

/// Whether a command's masks would have stopped this change.
fn is_guarded(masks: &Masks, delta: &Delta) -> bool {
    let is_among = |list: &[PathBuf], path: &Path| list.binary_search_by(|listed| listed.as_path().cmp(path)).is_ok();
    let holds_hidden = || masks.hidden.iter().any(|hidden| hidden.starts_with(&delta.path));
    delta.path.ancestors().any(|above| is_among(&masks.hidden, above) || is_among(&masks.read_only, above))
        || !matches!(delta.new, State::Dir { .. })
            && (is_among(&masks.pinned, &delta.path) || delta.old.is_dir() && holds_hidden())
}
