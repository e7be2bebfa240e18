//! Undoing and applying: having the recorder carry out a list of changes, and recording that in turn.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use palier_store::undo::{Head, Phase, Request as Ask, Room, SetId};
use palier_types::{Delta, Held, State, select, words};
use palier_workers::index::Snapshot;
use palier_workers::recorder::Request;
use palier_workspace::undo::{Order, Purpose, Remark, Replayed};
use palier_workspace::{GIT_CONTROLS, Guarding, Masks};
use palier_workspace::{names, sys};

use super::workspace::RecorderLock;
use super::{HeldSet, History, Recording, Sharing, StoreAccess};
use crate::shell::{Index, Indexes};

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
    /// What an apply has held instead.
    pub held: Option<HeldSet>,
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
            let is_restored = |path: &Path| replay.outcome.deltas.iter().any(|delta| delta.path == path);
            before.masks.protected.retain(|path| !is_control(path) || is_restored(path));
            let swept = index.sweep(&before).await.map(|sweep| sweep.set_aside).map_err(|error| error.to_string());
            replay.notes.extend(crate::command::set_aside(&swept));
        }
        Ok(replay)
    }

    async fn take_back(&self, head: Head, sets: Vec<SetId>, how: &How) -> io::Result<Replay> {
        let mut recorder_lock = self.lock_recorder().await;
        recorder_lock.look_if_running(None).await?;
        let asked = sets.clone();
        let deltas = self.store.ask(|reply| Ask::Unspent(asked, reply)).await?;
        let order = how.order(&head.id, deltas.into_iter().map(Delta::reversed).collect(), Purpose::Undo);
        let mut store_access = self.store_access().opening(head, Phase::Writing, Room::Overdraft);
        let outcome = recorder_lock.replay(&mut store_access, order).await?;
        let replay = Replay { notes: self.remarks(&outcome), outcome, held: None };
        self.spend(sets, store_access.set(), how, &replay.outcome, BTreeSet::new()).await?;
        if let Some(set) = store_access.set() {
            let (looked, notes) = (recorder_lock.look_if_running(Some(set)).await, replay.notes.clone());
            self.store.ask(|reply| Ask::Finish(set, notes, reply)).await.and(looked)?;
        }
        Ok(replay)
    }

    /// Makes the changes that are pending in `sets`, and records that as `head`.
    ///
    /// They are an agent's, so they are guarded as a command's are: secrets are left alone, and what they bring to
    /// protected files is held. But to apply held files is the very yes that those wait for.
    pub async fn apply(
        self: &Arc<Self>,
        index: Arc<Index>,
        head: Head,
        sets: Vec<SetId>,
        how: &How,
    ) -> io::Result<Replay> {
        let locked = self.lock_tree(Sharing::Exclusive).await?;
        let is_approved = self.store.ask(|reply| Ask::AreHeld(sets.clone(), reply)).await?;
        let deltas = self.store.ask(|reply| Ask::Unspent(sets.clone(), reply)).await?;
        let deltas = if is_approved { self.rebase(deltas).await? } else { deltas };
        let mut order = how.order(&head.id, deltas, Purpose::Apply);
        // Their files are not in the store. `Daemon::apply` moves them into place.
        order.deltas.retain(|delta| delta.installed().is_none());
        let mut recording =
            Recording::begin(index, Some((self, head.clone(), Phase::Command)), Guarding::Supervisor).await?;
        let set = recording.set().unwrap_or_else(|| unreachable!("it has a record"));
        recording.has_claims = true;
        let masks = &recording.snapshot.masks;
        let refused = order.deltas.extract_if(.., |delta| is_guarded(masks, delta, is_approved));
        let why = || "it is a secret or a protected file, or holds one".to_owned();
        let mut refused: Vec<_> = refused.map(|delta| Remark { path: delta.path, why: why() }).collect();

        let applied = async {
            let (held, more) =
                if is_approved { Default::default() } else { self.screen(&recording, &mut order.deltas).await? };
            refused.extend(more);
            let changed = order.deltas.iter().filter(|delta| !delta.old.is_dir() || !delta.new.is_dir());
            let changed: Vec<_> = changed.map(|delta| delta.path.clone()).collect();
            let claimed = changed.iter().map(Into::into).collect();
            self.store.ask(|reply| Ask::Claim(set, claimed, reply)).await?;
            let outcome = self.write_for(set, order).await?;
            // A container's later links are judged by where its applied ones lead, which a held one does not.
            let has_link = |held: &&Held| held.live.iter().chain([&held.content]).any(|it| it.bytes().is_none());
            let unmade =
                refused.iter().map(|remark| &remark.path).chain(held.iter().filter(has_link).map(|it| &it.path));
            let by = Some(set).filter(|_| !outcome.deltas.is_empty());
            self.spend(sets, by, how, &outcome, unmade.cloned().collect()).await?;
            let was_held = self.held().await?;
            let released = was_held.iter().map(|held| held.path.clone()).filter(|path| changed.contains(path));
            let held = if outcome.done { self.hold(&head, None, held, released.collect()).await? } else { None };
            Ok::<_, io::Error>((outcome, held))
        };
        let applied = applied.await;
        let effects = recording.end().await;
        // It may have made more files protected, so every supervisor must ask again.
        locked.set_modified(SystemTime::now())?;
        let (mut outcome, held) = applied?;
        outcome.skipped.extend(refused);
        let mut notes = [self.remarks(&outcome), crate::command::set_aside(&effects.set_aside), effects.notes].concat();
        notes.extend(held.as_ref().map(|held| held.note(self.workspace())));
        let deltas = if outcome.done { effects.deltas } else { outcome.deltas };
        Ok(Replay { outcome: Replayed { deltas, ..outcome }, notes, held })
    }

    /// Carries out `order` in place of the command whose set is `set`.
    async fn write_for(&self, set: SetId, order: Order) -> io::Result<Replayed> {
        let mut recorder_lock = self.lock_recorder().await;
        self.store.ask(|reply| Ask::Advance(set, Phase::Writing, reply)).await?;
        let mut store_access = self.store_access();
        (store_access.to.set, store_access.to.room) = (Some(set), Room::Overdraft);
        let outcome = recorder_lock.replay(&mut store_access, order).await?;
        self.store.ask(|reply| Ask::Advance(set, Phase::Command, reply)).await?;
        recorder_lock.look(Room::IfAny, Some(set)).await?;
        Ok(outcome)
    }

    /// Marks what a replay has dealt with. What failed can be tried again, and what was refused is not on the host.
    async fn spend(
        &self,
        sets: Vec<SetId>,
        by: Option<SetId>,
        how: &How,
        outcome: &Replayed,
        mut unmade: BTreeSet<PathBuf>,
    ) -> io::Result<()> {
        unmade.extend(outcome.failed.iter().map(|remark| remark.path.clone()));
        let (paths, except) = (how.paths.iter().map(Into::into).collect(), unmade.iter().map(Into::into).collect());
        if outcome.done {
            self.store.ask(|reply| Ask::Spend { sets, by, paths, except, reply }).await?;
            self.reload_held();
        }
        Ok(())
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

impl RecorderLock<'_> {
    /// Leaves the store access's set open with just what was done. On an error it has been settled and closed.
    pub async fn replay(&mut self, store_access: &mut StoreAccess, order: Order) -> io::Result<Replayed> {
        let id = order.id.clone();
        let outcome = self.ask::<Replayed>(store_access, &Request::Replay(order)).await;
        match (outcome, store_access.set()) {
            (outcome, None) => outcome,
            (Ok(outcome), Some(set)) => {
                let done = if outcome.done { outcome.deltas.clone() } else { Vec::new() };
                self.history.store.ask(|reply| Ask::Narrow(set, done, reply)).await.map(|()| outcome)
            }
            (Err(error), Some(set)) => {
                let done = words::summary(&self.settle(set, &id).await?);
                Err(io::Error::other(format!("{error}. What was done before that {done}, and is recorded as {id}")))
            }
        }
    }
}

/// The directories that have become repositories again, other than those named `.git`.
///
/// While a part is missing, a command can write the config and the hooks like any file. So they are checked as new.
fn revived_repositories(deltas: &[Delta]) -> BTreeSet<&Path> {
    let is_part = |path: &Path| ["HEAD", "objects", "refs"].iter().any(|part| path.ends_with(part));
    let restored = deltas.iter().filter(|delta| delta.old == State::Absent && is_part(&delta.path));
    let is_revived =
        |dir: &&Path| !dir.file_name().is_some_and(names::is_dot_git) && sys::may_be_file(&dir.join("HEAD"));
    restored.filter_map(|delta| delta.path.parent()).filter(is_revived).collect()
}

/// Whether a command's masks would have stopped this change. A person's yes lifts all but those of secrets.
fn is_guarded(masks: &Masks, delta: &Delta, is_approved: bool) -> bool {
    let is_among = |list: &[PathBuf], path: &Path| list.binary_search_by(|listed| listed.as_path().cmp(path)).is_ok();
    let holds_hidden = || masks.hidden.iter().any(|hidden| hidden.starts_with(&delta.path));
    delta
        .path
        .ancestors()
        .any(|above| is_among(&masks.hidden, above) || !is_approved && is_among(&masks.read_only, above))
        || !matches!(delta.new, State::Dir { .. })
            && (is_among(&masks.pinned, &delta.path) || delta.old.is_dir() && holds_hidden())
}
