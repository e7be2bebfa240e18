//! Held files: what agents have written to protected files, as pending sets.
//!
//! A set never changes but to lose a path. So what a person applies by its id is what they saw under that id.

use std::path::{Path, PathBuf};

use palier_types::{Batch, Content, Delta, Held, State, path_bytes, words};
use rusqlite::{OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::{Destination, Head, Phase, Result, Room, SetId, Undo, encoding};

/// The tool of such a set. Its seal is the id of the call that wrote the files.
pub const HELD: &str = "held";

/// The files that one call has had held.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldSet {
    pub id: String,
    pub set: SetId,
    #[serde(with = "path_bytes::list")]
    pub paths: Vec<PathBuf>,
}

impl HeldSet {
    /// What the agent is told.
    pub fn note(&self, workspace: &Path) -> String {
        let (id, paths) = (&self.id, words::some_of(self.paths.iter().map(|path| words::path(workspace, path))));
        format!(
            "Held for the user's approval: {}. Programs outside the sandbox obey such files, so your version is not \
             live. Later commands and read_file see it, though it cannot be executed. Tell the user that `palier diff \
             {id}` shows it, and `palier apply {id}` makes it live.",
            paths.unwrap_or_default()
        )
    }

    /// What a person is told of their own command.
    pub fn note_for_person(&self, workspace: &Path) -> String {
        let (id, paths) = (&self.id, words::some_of(self.paths.iter().map(|path| words::path(workspace, path))));
        format!(
            "Held for your approval: {}. Programs outside the sandbox obey such files, so the new version is not live. \
             `palier diff {id}` shows it, and `palier apply {id}` makes it live.",
            paths.unwrap_or_default()
        )
    }
}

const SETS: &str = "SELECT number FROM sets WHERE workspace = ?1 AND phase = 'pending' AND tool = 'held'";

impl Undo {
    /// Holds files under `head`, in place of what was held at their paths and at `released`. What is left of the same
    /// call's `earlier` set moves to the new one.
    pub fn hold(
        &self,
        head: Head,
        earlier: Option<SetId>,
        mut held: Vec<Held>,
        released: &[PathBuf],
    ) -> Result<Option<HeldSet>> {
        let mut kept = earlier.map(|set| self.held_in(set)).transpose()?.unwrap_or_default();
        kept.retain(|old| !released.contains(&old.path) && held.iter().all(|new| new.path != old.path));
        held.extend(kept);
        let delta = |it: &Held| {
            Delta::new(&it.path, it.live.as_ref().map(Content::state).unwrap_or_default(), it.content.state())
        };
        let blobs = held.iter().flat_map(|it| it.live.iter().chain([&it.content])).filter_map(Content::bytes);
        let batch =
            Batch { blobs: blobs.cloned().collect(), deltas: held.iter().map(delta).collect(), ..Batch::default() };
        let to = Destination::new(&head.workspace, None, Room::Overdraft);
        let opening = (!held.is_empty()).then(|| (head.clone(), Phase::Drafting));
        let set = self.begin_and_save(opening.as_ref(), &to, &batch)?.set;
        self.write(|db| {
            let mut supersede = db.prepare(&format!("UPDATE deltas SET spent = 1 WHERE path = ?2 AND number IN ({SETS})"))?;
            for path in held.iter().map(|it| &it.path).chain(released) {
                supersede.execute([encoding::bytes(&head.workspace), encoding::bytes(path)])?;
            }
            let sql = format!("DELETE FROM sets WHERE seal = ?2 AND number IN ({SETS})
                               AND NOT EXISTS (SELECT 1 FROM deltas WHERE deltas.number = sets.number AND (NOT spent OR spent_by))");
            db.execute(&sql, params![encoding::bytes(&head.workspace), head.seal])?;
            set.map_or(Ok(0), |set| super::sets::close(db, set, Phase::Pending, &[]))
        })?;
        let mut paths: Vec<_> = held.into_iter().map(|held| held.path).collect();
        paths.sort();
        Ok(set.map(|set| HeldSet { id: head.id, set, paths }))
    }

    /// What is held in a workspace.
    pub fn held(&self, workspace: &Path) -> Result<Vec<Held>> {
        let mut query = self.connection.prepare_cached(SETS)?;
        let sets = query.query_and_then([encoding::bytes(workspace)], |row| row.get(0).map(SetId))?;
        Ok(sets.map(|set| self.held_in(set?)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// What one set still holds.
    pub fn held_in(&self, set: SetId) -> Result<Vec<Held>> {
        let mut held = Vec::new();
        for Delta { path, old, new, .. } in self.unspent(&[set])?.sorted() {
            let live = self.content(&old)?;
            held.extend(self.content(&new)?.map(|content| Held { path, live, content }));
        }
        Ok(held)
    }

    /// Whether a set is one of held files.
    pub fn is_held(&self, set: SetId) -> Result<bool> {
        Ok(self.connection.prepare_cached("SELECT 1 FROM sets WHERE number = ? AND tool = 'held'")?.exists([set.0])?)
    }

    /// Whether a set is one of held files that have all been replaced or dropped, and none applied.
    pub fn is_withdrawn(&self, set: SetId) -> Result<bool> {
        let sql = "SELECT 1 FROM deltas WHERE number = ? AND (NOT spent OR spent_by)";
        Ok(self.is_held(set)? && !self.connection.prepare_cached(sql)?.exists([set.0])?)
    }

    /// The id of the newest set that still holds something in a workspace.
    pub fn newest_held(&self, workspace: &Path) -> Result<Option<String>> {
        let sql = format!(
            "SELECT id FROM sets JOIN deltas USING (number) WHERE number IN ({SETS}) AND NOT spent ORDER BY number DESC"
        );
        Ok(self.connection.query_row(&sql, [encoding::bytes(workspace)], |row| row.get(0)).optional()?)
    }

    /// Drops what the calls of `sets` have written at the paths that `covers`, since those calls are undone.
    pub fn release_held(&self, sets: &[SetId], covers: impl Fn(&Path) -> bool) -> Result<()> {
        let sql = "SELECT held.number FROM sets AS held JOIN sets AS call ON held.seal = call.id
                   WHERE call.number = ? AND held.phase = 'pending' AND held.tool = 'held'";
        let mut query = self.connection.prepare(sql)?;
        for set in sets {
            let held: Result<Vec<_>> = query.query_and_then([set.0], |row| Ok(SetId(row.get(0)?)))?.collect();
            self.spend(&held?, None, &covers)?;
        }
        Ok(())
    }

    /// What a file or a symlink in this state holds.
    pub fn content(&self, state: &State) -> Result<Option<Content>> {
        Ok(match state {
            State::File { hash, mode, .. } => Some(Content::File { bytes: self.load(*hash)?.into(), mode: *mode }),
            State::Link(target) => Some(Content::Link(target.clone())),
            _ => None,
        })
    }
}
