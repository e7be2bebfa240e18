//! Undoing and applying: having the recorder carry out a list of changes, and recording that in turn.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use palier_store::undo::{Head, Phase, Request as Ask, Room, SetId};
use palier_types::{Delta, Deltas, Held, select, words};
use palier_workers::workspace::Request;
use palier_workspace::undo::{BacklogPart, Order, Purpose, Replayed};
use palier_workspace::{Approval, Guarding, Screened};

use super::notes::{replay_notes, set_aside_notes};
use super::recorder::RecorderLock;
use super::{HeldSet, History, Index, Recording, Sharing, StoreAccess};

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
    fn order(&self, id: &str, deltas: Deltas, purpose: Purpose) -> Order {
        // An undo selects for itself, since only the worker can tell which deltas are the two halves of a move.
        let paths = if purpose == Purpose::Apply { Vec::new() } else { self.paths.clone() };
        Order { id: id.to_owned(), deltas, paths, purpose, force: self.force, dry_run: self.dry_run }
    }
}

impl History {
    /// Takes back what `sets` changed, and records that as `head`.
    pub async fn undo(&self, head: Head, sets: Vec<SetId>, how: &How) -> io::Result<Replay> {
        let mut recorder_lock = self.lock_recorder().await;
        recorder_lock.look_if_running(None).await?;
        let made = self.store.ask(|reply| Ask::Unspent(sets.clone(), reply)).await?;
        let order = how.order(&head.id, made.iter().map(Delta::reversed).collect(), Purpose::Undo);
        drop(made);
        let mut store_access = self.store_access().opening(head, Phase::Writing, Room::Overdraft);
        let outcome = recorder_lock.replay(&mut store_access, order).await?;
        let mut replay = Replay { notes: replay_notes(self.workspace(), &outcome), outcome, held: None };
        self.spend(sets, store_access.set(), how, &replay.outcome, BTreeSet::new()).await?;
        if let Some(set) = store_access.set() {
            let (looked, notes) = (recorder_lock.look_if_running(Some(set)).await, replay.notes.clone());
            self.store.ask(|reply| Ask::Finish(set, notes, reply)).await.and(looked)?;
        }
        if replay.outcome.done {
            let (deltas, own) = (replay.outcome.deltas.clone(), self.store.own_secrets().keys().copied().collect());
            let mut store_access = self.store_access().within(Vec::new());
            let found = recorder_lock.ask(&mut store_access, |reply| Request::VetRevived(deltas, own, reply)).await;
            replay.notes.extend(set_aside_notes(&found.map_err(|error| error.to_string())));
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
        let are_held = self.store.ask(|reply| Ask::AreHeld(sets.clone(), reply)).await?;
        let all = self.store.ask(|reply| Ask::Unspent(sets.clone(), reply)).await?.sorted();
        let approval = if are_held { Approval::Given } else { Approval::Missing };
        let mut offered = if how.paths.is_empty() { all } else { select(all, &how.paths) };
        // Their files are not in the store. `Daemon::apply` moves them into place.
        offered.retain(|delta| delta.installed().is_none());
        let mut recording =
            Recording::begin(index, Some((self, head.clone(), Phase::Command)), Guarding::Supervisor).await?;

        let applied = async {
            let set = recording.set().await?.unwrap_or_else(|| unreachable!("it has a record"));
            self.lock_recorder().await.catch_up(BacklogPart::all()).await?;
            let Screened { deltas, held, refused } = recording.index.screen(offered, approval).await?;
            let order = how.order(&head.id, deltas.iter().collect(), Purpose::Apply);
            let changed = deltas.iter().filter(|delta| !delta.old.is_dir() || !delta.new.is_dir());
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
            Ok::<_, io::Error>((outcome, held, refused))
        };
        let applied = applied.await;
        let effects = recording.end().await;
        // It may have made more files protected, so every supervisor must ask again.
        locked.set_modified(SystemTime::now())?;
        let (mut outcome, held, refused) = applied?;
        outcome.skipped.extend(refused);
        let mut notes =
            [replay_notes(self.workspace(), &outcome), set_aside_notes(&effects.set_aside), effects.notes].concat();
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
}

impl RecorderLock<'_> {
    /// Leaves the store access's set open with just what was done. On an error it has been settled and closed.
    pub async fn replay(&mut self, store_access: &mut StoreAccess, order: Order) -> io::Result<Replayed> {
        let id = order.id.clone();
        let outcome = self.ask(store_access, |reply| Request::Replay(order, reply)).await;
        match (outcome, store_access.set()) {
            (outcome, None) => outcome,
            (Ok(outcome), Some(set)) => {
                let done = if outcome.done { outcome.deltas.clone() } else { Deltas::default() };
                self.history.store.ask(|reply| Ask::Narrow(set, done, reply)).await.map(|()| outcome)
            }
            (Err(error), Some(set)) => {
                let done = words::summary(&self.settle(set, &id).await?);
                Err(io::Error::other(format!("{error}. What was done before that {done}, and is recorded as {id}")))
            }
        }
    }
}
