//! Closing the sets that a crash has left open.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use palier_launcher::remove_tree;
use palier_policy::{Config, Dirs};
use palier_store::undo::{Phase, Request as Ask, Set, SetId};
use palier_types::Deltas;
use palier_workers::workspace::Request;

use super::recorder::RecorderLock;
use super::{Histories, History};
use crate::task::{spawn, spawn_blocking};

/// A killed daemon's workers finish the step that they are at, which takes less than this as a rule.
const PATIENCE: Duration = Duration::from_secs(3);

/// A daemon says every second that it is alive, and its commands die with it.
const AFTER_A_BEAT: Duration = Duration::from_millis(1500);

impl Histories {
    /// Closes the sets of daemons that have died. When it returns, each of their files is wholly old or wholly new.
    ///
    /// It gives `false` if another daemon, or a worker of one, still has a set open.
    pub async fn recover(&self, dirs: &Dirs, config: &Config) -> io::Result<bool> {
        let is_alive = |set: &Set| set.owner.as_ref().is_some_and(|name| self.store.owner.is_alive(name));
        let (living, orphans): (Vec<_>, Vec<_>) = self.store.ask(Ask::Foreign).await?.into_iter().partition(is_alive);
        // Writes come first, so that no checkpoint takes half a file for a command's doing.
        let (writes, others): (Vec<_>, Vec<_>) = orphans.into_iter().partition(|set| set.phase == Phase::Writing);
        let mut after_power_cut = HashSet::new();
        for Set { number, head, phase, time, owner, .. } in writes.into_iter().chain(others) {
            tracing::info!(id = head.id, tool = head.tool, "recovering");
            self.store.ask(|reply| Ask::Advance(number, phase, reply)).await?;
            match (phase, self.of(dirs, config, &head.workspace).await) {
                (Phase::Drafting, _) => self.store.ask(|reply| Ask::Discard(number, reply)).await?,
                (Phase::Writing, Ok(history)) => drop(history.settle(number, &head.id).await?),
                (_, Ok(history)) if head.workspace.is_dir() => {
                    let owner = owner.unwrap_or_default();
                    let end = self.store.owner.last_beat(&owner).map_or(time, |beat| beat.max(time)) + AFTER_A_BEAT;
                    // Claims are not synced. What a power cut has left unclaimed must not drop out of the store.
                    let may_lack_claims = !self.store.owner.is_of_this_boot(&owner);
                    if may_lack_claims && after_power_cut.insert(head.workspace.clone()) {
                        let mut recorder_lock = history.lock_recorder().await;
                        // As a job's, since a command with no supervisor then comes first.
                        let rest = recorder_lock.open_for_unclaimed("changes around a power cut", Phase::Job).await?;
                        recorder_lock.state.unfinished.push((rest, end));
                    }
                    if may_lack_claims || self.store.ask(|reply| Ask::HasClaims(number, reply)).await? {
                        // While its claims are there, or the commits that it made would pass for the person's.
                        let look = async { history.own_index().await?.masks().await };
                        if let Err(error) = look.await {
                            tracing::warn!(%error, "the references of an interrupted command could not be read");
                        }
                    }
                    history.lock_recorder().await.state.unfinished.push((number, end));
                    spawn(async move { history.rescan().await });
                }
                _ => self.store.finish_and_release(number, Vec::new()).await?,
            }
        }
        let owner = self.store.owner.clone();
        spawn_blocking(move || owner.abandoned().iter().flatten().for_each(|dir| remove_tree(dir)));
        Ok(living.is_empty())
    }

    /// The same at a start, where it is worth waiting a moment for the last daemon's workers.
    pub async fn recover_at_start(&self, dirs: &Dirs, config: &Config) -> io::Result<()> {
        let start = Instant::now();
        while !self.recover(dirs, config).await? && start.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(())
    }
}

impl History {
    /// Closes the set of a change that was cut off, and gives what had been done.
    pub async fn settle(&self, set: SetId, id: &str) -> io::Result<Deltas> {
        self.lock_recorder().await.settle(set, id).await
    }
}

impl RecorderLock<'_> {
    pub async fn settle(&mut self, set: SetId, id: &str) -> io::Result<Deltas> {
        let store = &self.history.store;
        let deltas = store.ask(|reply| Ask::Deltas(vec![set], reply)).await?;
        let request = |reply| Request::Settle(id.to_owned(), deltas.sorted(), reply);
        let mut settled = self.ask(&mut self.history.store_access(), request).await;
        if settled.is_err() {
            settled = self.ask(&mut self.history.store_access(), request).await;
        }
        // Even so the set is closed, with all that it meant to do: the old contents are there for an undo.
        let note = match &settled {
            Ok(_) => "It was cut off, and this is the part that was done.".to_owned(),
            Err(error) => format!("It was cut off, and how far it had come could not be checked: {error}."),
        };
        if let Ok(done) = settled {
            store.ask(|reply| Ask::Narrow(set, done.iter().collect(), reply)).await?;
        }
        store.ask(|reply| Ask::Finish(set, vec![note], reply)).await?;
        store.ask(|reply| Ask::Deltas(vec![set], reply)).await
    }
}
