//! Watching over a workspace while a command runs: what it changes is recorded. If it has no supervisor, what it
//! plants is made inert afterwards.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palier_store::undo::{Head, Phase, Request as Ask, Room, SET_ASIDE, SetId, Shortage, Unlisted};
use palier_types::{Delta, Deltas, State, Why, compose, select};
use palier_workers::workspace::{LeftOut, Snapshot};
use palier_workspace::undo::{Order, Purpose};
use palier_workspace::{Fate, Guarding, Patterns, SetAside};

use super::command_set::{Claims, CommandSet};
use super::index::{Index, Sweep};
use super::{HeldSet, History};
use crate::id;

/// How many protected files a job remembers for its result.
const MAX_SET_ASIDE: usize = 1000;

/// It must be given to [`Recording::end`].
pub struct Recording {
    pub(super) index: Arc<Index>,
    /// The masks for the command.
    pub snapshot: Arc<Snapshot>,
    /// Absent if the command cannot change the workspace.
    pub(super) command_set: Option<CommandSet>,
    /// Whether changes are told from others' by claims, and protected files are guarded as they are written.
    is_supervised: bool,
    pub(super) held: Option<HeldSet>,
    /// What the supervisor has refused.
    pub(super) notes: Vec<String>,
    /// Whether no mount guards the protected files, so that changes to them must be taken back.
    pub puts_back: bool,
    /// The protected files for which nothing is held.
    pub discarded: Option<Patterns>,
    /// How many steps of a wrapped program have changed something, and their net effect.
    steps: (usize, Vec<Delta>),
    set_aside: Vec<SetAside>,
    /// The directories in which things have happened. Nothing, if it may be any.
    changed_dirs: Option<BTreeSet<PathBuf>>,
}

/// What a command has left.
#[derive(Debug)]
pub struct CommandEffects {
    /// The protected files that it made or changed, or why they could not be looked for.
    pub set_aside: Result<Vec<SetAside>, String>,
    pub held: Option<HeldSet>,
    pub deltas: Deltas,
    /// In how many sets those are.
    pub steps: usize,
    /// What was refused, and what cannot be undone.
    pub notes: Vec<String>,
}

impl Default for CommandEffects {
    fn default() -> Self {
        Self { set_aside: Ok(Vec::new()), held: None, deltas: Deltas::default(), steps: 0, notes: Vec::new() }
    }
}

impl Recording {
    /// Checkpoints the workspace, then takes the masks, which must be the fresher of the two.
    pub async fn begin(
        index: Arc<Index>,
        command_set: Option<(&Arc<History>, Head, Phase)>,
        guarding: Guarding,
    ) -> io::Result<Self> {
        let is_supervised = guarding == Guarding::Supervisor;
        let command_set = match command_set {
            Some((history, head, phase)) => {
                Some(CommandSet::open(history, head, phase, is_supervised, Room::Required).await?)
            }
            None => None,
        };
        Self::around(index, command_set, is_supervised).await
    }

    /// The same when the checkpoint has no room. The command's supervisor must be told so.
    pub async fn begin_without_room(
        index: Arc<Index>,
        (history, head, phase): (&Arc<History>, Head, Phase),
        Shortage { message, can_list }: Shortage,
    ) -> io::Result<Self> {
        let command_set =
            if can_list { CommandSet::open(history, head, phase, true, Room::IfAny).await.ok() } else { None };
        let removable = match command_set {
            Some(_) => "what is stored, what commands have made, and what undo always leaves out",
            None => "what undo always leaves out",
        };
        let notes =
            vec![format!("In the workspace this command could only read, and remove {removable}, since {message}.")];
        Ok(Self { notes, ..Self::around(index, command_set, true).await? })
    }

    async fn around(index: Arc<Index>, command_set: Option<CommandSet>, is_supervised: bool) -> io::Result<Self> {
        match (if is_supervised { index.masks().await } else { index.begin().await }, command_set) {
            (Ok(snapshot), command_set) => {
                let (held, notes, puts_back, discarded, steps, set_aside) = Default::default();
                let changed_dirs = Some(BTreeSet::new());
                Ok(Self {
                    index,
                    snapshot,
                    command_set,
                    is_supervised,
                    held,
                    notes,
                    puts_back,
                    discarded,
                    steps,
                    set_aside,
                    changed_dirs,
                })
            }
            (Err(error), Some(command_set)) => command_set.end().await.and(Err(error)),
            (Err(error), None) => Err(error),
        }
    }

    /// The set that takes the command's changes, if it can make any. Call it before the first.
    pub async fn set(&mut self) -> io::Result<Option<SetId>> {
        let Some(command_set) = &mut self.command_set else { return Ok(None) };
        command_set.set().await.map(Some)
    }

    /// Says in the result why a change has failed, since the command learns only an error number.
    pub(super) fn note_refusal(&mut self, error: io::Error) -> io::Error {
        add_new(&mut self.notes, [format!("A change was refused, since it could not be undone: {error}.")]);
        error
    }

    fn has_set(&self) -> bool {
        self.command_set.as_ref().is_some_and(CommandSet::has_set)
    }

    /// Whether the command's supervisor must have each file stored before it changes it.
    pub fn has_backlog(&self) -> bool {
        self.command_set.as_ref().is_some_and(|command_set| command_set.has_backlog)
    }

    /// Makes inert what has been planted so far. If this fails, so will the last one, which is reported.
    pub async fn sweep(&mut self) {
        if self.is_supervised {
            return;
        }
        let _ = self.put_back().await;
        if let Ok(sweep) = self.index.sweep(&self.snapshot).await {
            let _ = self.take_up(sweep).await;
        }
    }

    /// The masks as they are by now.
    pub(super) async fn look(&mut self) -> io::Result<Arc<Snapshot>> {
        let (snapshot, sweep) = self.index.look(false).await?;
        self.take_up(sweep).await.map(|()| snapshot)
    }

    /// Closes the set of a wrapped program's latest step, so that the next has its own.
    pub(super) async fn next_step(&mut self) -> io::Result<()> {
        let (_, sweep) = self.index.look(self.has_set()).await?;
        self.take_up(sweep).await?;
        let (unseen, (count, so_far)) = (self.unseen(), &mut self.steps);
        let Some(command_set) = &mut self.command_set else { return Ok(()) };
        let (deltas, notes) = command_set.renew(unseen).await?;
        *count += usize::from(!deltas.is_empty());
        *so_far = compose(std::mem::take(so_far).into_iter().chain(&deltas));
        add_new(&mut self.notes, notes);
        self.changed_dirs = Some(BTreeSet::new());
        Ok(())
    }

    /// The command has ended.
    pub async fn end(mut self) -> CommandEffects {
        // First, or a changed git config would make protected files of whatever it names.
        let put_back = self.put_back().await;
        let sweep = match self.is_supervised {
            true => self.index.look(self.has_set()).await.map(|(_, sweep)| sweep),
            false => self.index.end(&self.snapshot).await,
        };
        let claims = if sweep.is_ok() { Claims::Release } else { Claims::Keep };
        let swept = match sweep {
            Ok(sweep) => self.take_up(sweep).await,
            Err(error) => Err(error),
        };
        let unseen = self.unseen();
        let set_aside = put_back.and(swept).map(|()| self.set_aside).map_err(|error| error.to_string());
        let (deltas, notes) = match self.command_set {
            Some(command_set) => command_set.close(unseen, claims).await.unwrap_or_else(|error| {
                (
                    Deltas::default(),
                    vec![format!("Warning: what the command changed could not be recorded yet: {error}.")],
                )
            }),
            None => (Deltas::default(), unseen.notes(self.index.workspace(), &[])),
        };
        let (count, earlier) = self.steps;
        let steps = count + usize::from(!deltas.is_empty());
        let deltas = if count == 0 { deltas } else { compose(earlier.into_iter().chain(&deltas)).iter().collect() };
        add_new(&mut self.notes, notes);
        CommandEffects { set_aside, held: self.held, deltas, steps, notes: self.notes }
    }

    async fn take_up(&mut self, Sweep { set_aside, changed_dirs }: Sweep) -> io::Result<()> {
        self.changed_dirs = self.changed_dirs.take().zip(changed_dirs).map(|(mut all, more)| {
            all.extend(more);
            all
        });
        let planted: Vec<_> = set_aside.iter().map(|each| each.path.clone()).collect();
        self.set_aside.extend(set_aside.into_iter().take(MAX_SET_ASIDE.saturating_sub(self.set_aside.len())));
        let Some(command_set) = self.command_set.as_ref().filter(|_| !planted.is_empty()) else { return Ok(()) };
        let mut recorder_lock = command_set.history.lock_recorder().await;
        recorder_lock.look(Room::IfAny, None).await?;
        command_set.expunge(None, planted).await
    }

    /// Takes back what any running command has done to the protected files.
    async fn put_back(&mut self) -> io::Result<()> {
        let Some(command_set) = self.command_set.as_ref().filter(|_| self.puts_back) else { return Ok(()) };
        let CommandSet { history, head, .. } = command_set;
        let mut recorder_lock = history.lock_recorder().await;
        command_set.recorded.check().await?;
        recorder_lock.look(Room::IfAny, None).await?;
        // Of all that are running, since one that began after a file was changed knows it only as changed.
        let workspace = head.workspace.clone();
        let deltas = history.store.ask(|reply| Ask::RunningDeltas(workspace.into(), reply)).await?.sorted();
        let is_new = |path: &Path| deltas.iter().any(|delta| delta.path == path && delta.old == State::Absent);
        let is_changed = |top: &Path| deltas.iter().any(|delta| delta.path.starts_with(top));
        let masks = &self.snapshot.masks;
        let changed = masks.protected.iter().chain(&masks.read_only).filter(|top| is_changed(top) && !is_new(top));
        let changed: Vec<_> = changed.cloned().collect();
        if changed.is_empty() {
            return Ok(());
        }

        let id = id::new(id::Kind::Undo);
        let deltas = select(deltas.into_iter().map(Delta::reversed).collect(), &changed).iter().collect();
        let order =
            Order { id: id.clone(), deltas, paths: Vec::new(), purpose: Purpose::Protect, force: true, dry_run: false };
        let head = Head {
            id: id.clone(),
            tool: SET_ASIDE.to_owned(),
            subject: head.id.clone(),
            sessions: Vec::new(),
            ..head.clone()
        };
        let mut store_access = history.store_access().opening(head, Phase::Writing, Room::Overdraft);
        let outcome = recorder_lock.replay(&mut store_access, order).await?;
        if let Some(set) = store_access.set() {
            let looked = recorder_lock.look(Room::IfAny, Some(set)).await;
            let expunged = command_set.expunge(Some(set), changed).await;
            history.store.ask(|reply| Ask::Finish(set, Vec::new(), reply)).await.and(looked).and(expunged)?;
        }
        let stuck =
            outcome.failed.into_iter().chain(outcome.skipped).map(|remark| (remark.path, Fate::Stuck(remark.why)));
        let restored = outcome.deltas.iter().filter(|delta| !delta.new.is_dir() || !delta.old.is_like(&State::Absent));
        let restored = restored.map(|delta| (delta.path.clone(), Fate::PutBack(id.clone())));
        let room = MAX_SET_ASIDE.saturating_sub(self.set_aside.len());
        self.set_aside.extend(stuck.chain(restored).map(|(path, fate)| SetAside { path, fate }).take(room));
        Ok(())
    }

    /// The places that no checkpoint covers, and in which things have happened.
    fn unseen(&self) -> Unlisted {
        let has_changed = |top: &&PathBuf| {
            let has_any = |all: &BTreeSet<PathBuf>| {
                all.range::<PathBuf, _>(*top..).next().is_some_and(|dir| dir.starts_with(top))
            };
            self.changed_dirs.as_ref().is_none_or(has_any)
        };
        let left_out = self.command_set.as_ref().map(|command_set| command_set.history.left_out()).unwrap_or_default();
        let unstored = left_out.iter().filter(|LeftOut(_, why)| matches!(why, Why::Rebuildable | Why::Excluded));
        let places = unstored.map(|LeftOut(dir, _)| dir).filter(has_changed).cloned().collect();
        Unlisted { places, is_certain: self.changed_dirs.is_some() }
    }
}

/// Adds those of `more` that `notes` lacks.
fn add_new(notes: &mut Vec<String>, more: impl IntoIterator<Item = String>) {
    for note in more {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}
