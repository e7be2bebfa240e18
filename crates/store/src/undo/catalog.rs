//! Finding the sets that the operator means.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

use super::{Head, JOB, Phase, Result, Set, SetId, Undo};

/// The tool of a set that put protected files back. Undoing it makes the command's change after all.
pub const SET_ASIDE: &str = "set_aside";
/// The tool of a set that holds what raised no event, or lost its claim in a power cut. It may be anybody's doing, so
/// it is undone only by name.
pub const RESCAN: &str = "rescan";

/// What a request can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wanted {
    Any,
    /// Changes that were made.
    Made,
    /// Changes that wait to be applied.
    Pending,
}

/// The sets that a selection names.
#[derive(Debug, Serialize, Deserialize)]
pub struct Chosen {
    /// Stands for them all.
    pub set: Set,
    pub sets: Vec<SetId>,
    /// Absolute. Empty means all.
    #[serde(with = "path_bytes::list")]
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

/// What the operator is told of an id that no set has.
pub fn unknown(id: &str) -> String {
    format!("no changes are recorded under {id:.80?}: it changed nothing, or they have been collected")
}

impl Undo {
    /// The nearest workspace at or above `dir` that has a set or a checkpoint, or else `dir`.
    pub(super) fn nearest_workspace<'a>(&self, dir: &'a Path) -> Result<&'a Path> {
        for workspace in dir.ancestors() {
            if self.knows(workspace)? {
                return Ok(workspace);
            }
        }
        Ok(dir)
    }

    /// A workspace's sets as the operator sees them, newest first, each with whether it is wholly undone or applied.
    pub(super) fn list(&self, workspace: &Path, limit: u32) -> Result<Vec<(Set, bool)>> {
        let mut listed = Vec::new();
        for mut set in self.history(workspace, limit)?.into_iter().filter(|set| set.phase != Phase::Drafting) {
            if !self.is_withdrawn(set.number)? {
                set.head.subject.truncate(set.head.subject.floor_char_boundary(256));
                set.notes.clear();
                let is_spent = !self.has_unspent(set.number, |_| true)?;
                listed.push((set, is_spent));
            }
        }
        Ok(listed)
    }

    /// The sets of a call or a session, or with an empty `id` the latest. If there are none, it gives the reason.
    pub(super) fn choose(
        &self,
        workspace: &Path,
        id: &str,
        paths: Vec<PathBuf>,
        wanted: Wanted,
    ) -> Result<std::result::Result<Chosen, String>> {
        let mut sets = if id.is_empty() { self.latest(workspace, wanted, &paths)? } else { self.named(id)? };
        let rescan = self.history(workspace, 1)?.pop().filter(|set| set.head.tool == RESCAN && set.head.id != id);
        let unreported = rescan.map(|Set { head, .. }| {
            format!("Some other files have changed, perhaps by a command: see `palier diff {}`.", head.id)
        });
        let is_known = !sets.is_empty();
        sets.retain(|set| wanted.takes(set));
        // A session's id stands for what it has changed. Its previews have ids of their own.
        if sets.iter().any(|set| set.head.id == id) {
            sets.retain(|set| set.head.id == id);
        } else if !id.is_empty() {
            sets.retain(|set| set.phase != Phase::Pending);
        }
        let Some(mut set) = sets.last().cloned() else {
            let place = if paths.is_empty() { format!("{workspace:?}") } else { "those paths".to_owned() };
            return Ok(Err(match (id.is_empty(), is_known, wanted) {
                (true, _, Wanted::Pending) => format!("no changes wait to be applied to {place}"),
                (true, ..) => format!("no recorded change is in effect in {place}. {}", unreported.unwrap_or_default())
                    .trim_end()
                    .to_owned(),
                (_, true, Wanted::Pending) => format!("{id} has no changes that wait to be applied"),
                (_, true, _) => format!("{id} has changed nothing: it was only a preview or a copy"),
                _ => unknown(id),
            }));
        };
        if !id.is_empty() && set.head.id != id {
            set.notes = BTreeSet::from_iter(sets.iter().flat_map(|set| set.notes.clone())).into_iter().collect();
            let (sessions, workspace) = (vec![id.to_owned()], set.head.workspace);
            set.head = Head { id: id.to_owned(), workspace, sessions, tool: "session".to_owned(), ..Head::default() };
        }
        set.notes.extend(unreported);
        let held = self.newest_held(workspace)?;
        let unseen = held.filter(|held| id.is_empty() && wanted != Wanted::Pending && *held != set.head.id);
        set.notes.extend(unseen.map(|held| format!("Protected files wait for your yes: see `palier diff {held}`.")));
        Ok(Ok(Chosen { set, sets: sets.iter().map(|set| set.number).collect(), paths }))
    }

    /// The newest set that still has something to undo or to apply. Undos are passed over, so each goes further back.
    fn latest(&self, workspace: &Path, wanted: Wanted, paths: &[PathBuf]) -> Result<Vec<Set>> {
        let is_candidate = |set: &Set| wanted.takes(set) && !["undo", SET_ASIDE, RESCAN].contains(&&*set.head.tool);
        let counts = |path: &Path| paths.is_empty() || paths.iter().any(|top| path.starts_with(top));
        let first_of = |sets: &[Set]| -> Result<_> {
            for set in sets {
                if self.has_unspent(set.number, counts)? {
                    return Ok(vec![set.clone()]);
                }
            }
            Ok(Vec::new())
        };
        let mut sets: Vec<_> = self.history(workspace, u32::MAX)?.into_iter().filter(is_candidate).collect();
        let last_ended: Vec<Set> = first_of(&sets)?;
        let Some(job) = last_ended.first().filter(|set| set.head.seal == JOB) else { return Ok(last_ended) };
        // A server that was started before the agent's last edit counts as older, though it ended later.
        sets.retain(|set| set.number > job.number && set.phase != Phase::Pending);
        first_of(&sets).map(|later| if later.is_empty() { last_ended } else { later })
    }
}
