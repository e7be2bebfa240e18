//! Held files: what agents have written to protected files, and no person has said yes to.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palier_api::v1;
use palier_store::undo::{Destination, HELD, Head, Room, SetId, Undo};
use palier_types::{Batch, Delta, Held, State, name, words};
use palier_workspace::sys::{self, Kind};
use palier_workspace::undo::Remark;
use palier_workspace::{Proposal, Protected, Verdict, held_over, names};

use super::{History, Recording};
use crate::{id, limits, lock};

/// The files that one call has had held.
#[derive(Clone, Debug)]
pub struct HeldSet {
    pub id: String,
    pub set: SetId,
    pub paths: Vec<PathBuf>,
}

impl HeldSet {
    pub fn list_in(&self, output: &mut v1::BashOutput, workspace: &Path) {
        output.held =
            self.paths.iter().take(limits::RESULT_CHANGES).map(|path| name::relative(workspace, path)).collect();
        output.held_id = Some(self.id.clone());
    }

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
}

impl History {
    /// What is held in the workspace.
    pub async fn held(&self) -> io::Result<Arc<[Held]>> {
        let cell = Arc::clone(&lock(&self.held));
        let workspace = self.workspace().to_owned();
        let load = || self.store.quick(move |undo| Ok(undo.held(&workspace)?.into()));
        cell.get_or_try_init(load).await.cloned()
    }

    /// Call it after anything that may have changed what is held.
    pub fn reload_held(&self) {
        *lock(&self.held) = Arc::default();
    }

    /// Holds files for `call`, in place of what was held at their paths and at `released`. What is left of the call's
    /// `earlier` set moves to the new one.
    pub async fn hold(
        &self,
        call: &Head,
        earlier: Option<SetId>,
        mut held: Vec<Held>,
        released: Vec<PathBuf>,
    ) -> io::Result<Option<HeldSet>> {
        let head = Head { id: id::new('h'), tool: HELD.to_owned(), seal: call.id.clone(), ..call.clone() };
        let hold = move |undo: &Undo| {
            let mut kept = earlier.map(|set| undo.held_in(set)).transpose()?.unwrap_or_default();
            kept.retain(|old| !released.contains(&old.path) && held.iter().all(|new| new.path != old.path));
            held.extend(kept);
            let mut paths: Vec<_> = held.iter().map(|held| held.path.clone()).collect();
            paths.sort();
            Ok(undo.hold(&head, &held, &released)?.map(|set| HeldSet { id: head.id, set, paths }))
        };
        let set = self.store.run(hold).await;
        self.reload_held();
        set
    }

    /// Moves the `deltas` of held files onto what the checkpoint has, where that is no conflict.
    pub(super) async fn rebase(&self, mut deltas: Vec<Delta>) -> io::Result<Vec<Delta>> {
        let workspace = self.workspace().to_owned();
        let to = Destination { workspace, checkpoint: None, set: None, room: Room::Overdraft };
        let rebase = move |undo: &Undo| {
            for delta in &mut deltas {
                let Some(now) =
                    undo.state_at(&to.workspace, &delta.path)?.filter(|now| *now != delta.old && now.blob().is_some())
                else {
                    continue;
                };
                let Some(content) = undo.content(&delta.new)? else { continue };
                let held = Held { path: delta.path.clone(), live: undo.content(&delta.old)?, content };
                if let Some(moved) = held_over(&held, undo.content(&now).unwrap_or_default().as_ref()) {
                    undo.save(&to, &Batch { blobs: Vec::from_iter(moved.bytes().cloned()), ..Batch::default() })?;
                    (delta.old, delta.new) = (now, moved.state());
                }
            }
            Ok(deltas)
        };
        self.store.run(rebase).await
    }

    /// Takes out of an agent's `deltas` what may not go live, as a supervisor would have. Gives what is to be held
    /// instead, and what is refused.
    pub(super) async fn screen(
        &self,
        recording: &Recording,
        deltas: &mut Vec<Delta>,
    ) -> io::Result<(Vec<Held>, Vec<Remark>)> {
        let protected = Protected::new(recording.snapshot.masks.supervised.clone()).map_err(io::Error::other)?;
        let all = std::mem::take(deltas);
        let change_at = |path: &Path| all.binary_search_by(|delta| delta.path.as_path().cmp(path)).ok();
        let will_be_file =
            |path: &Path| change_at(path).map_or_else(|| sys::may_be_file(path), |at| kind_of(&all[at].new).is_some());
        let (mut held, mut refused) = (Vec::new(), Vec::new());
        for mut delta in all.iter().cloned() {
            let path = delta.path.clone();
            if completes_repository(&protected, &path, &will_be_file) {
                refused.push(Remark { path, why: "git would obey the config or the hooks beside it".to_owned() });
                continue;
            }
            let role = |state: &State, exists| protected.role(&path, kind_of(state)?, exists);
            let (old_role, role) = (role(&delta.old, &sys::may_be_file), role(&delta.new, &will_be_file));
            if old_role.or(role).is_none() {
                deltas.push(delta);
                continue;
            }
            let states = (delta.old.clone(), delta.new.clone());
            let (live, content) =
                self.store.run(move |undo| Ok((undo.content(&states.0)?, undo.content(&states.1)?))).await?;
            if let (Some(role), Some(content)) = (old_role, live.clone()) {
                recording.index.retire(Proposal { path: path.clone(), role, live: None, content }).await?;
            }
            let Some((role, content)) = role.zip(content) else {
                deltas.push(delta);
                continue;
            };
            // What was not protected so far may be an agent's too.
            let trusted = live.clone().filter(|_| old_role.is_some());
            let proposal = Proposal { path: path.clone(), role, live: trusted, content: content.clone() };
            let Verdict { live: allowed, targets, .. } = recording.index.vet(proposal).await?;
            // Its targets may be among the deltas, or open in a running command.
            let allowed = allowed.filter(|_| targets.is_empty());
            if allowed.as_ref() != Some(&content) {
                held.push(Held { path, live: allowed.clone().or(live), content });
            }
            if let Some(allowed) = allowed.filter(|allowed| allowed.state() != delta.old) {
                delta.new = allowed.state();
                let to = Destination {
                    workspace: self.workspace().to_owned(),
                    checkpoint: None,
                    set: None,
                    room: Room::Overdraft,
                };
                let batch = Batch { blobs: Vec::from_iter(allowed.bytes().cloned()), ..Batch::default() };
                self.store.run(move |undo| undo.save(&to, &batch)).await?;
                deltas.push(delta);
            }
        }
        Ok((held, refused))
    }
}

fn kind_of(state: &State) -> Option<Kind> {
    match state {
        State::File { .. } => Some(Kind::File),
        State::Link(_) => Some(Kind::Symlink),
        _ => None,
    }
}

/// Whether a new entry would make a repository of a directory that has a config or hooks already.
fn completes_repository(protected: &Protected, path: &Path, will_be_file: &dyn Fn(&Path) -> bool) -> bool {
    let Some(dir) = path.parent().filter(|_| path.file_name().is_some_and(names::is_head)) else {
        return false;
    };
    !protected.is_git_dir(dir, &sys::may_be_file)
        && protected.is_git_dir(dir, will_be_file)
        && names::GIT_CONTROLS.iter().any(|control| !sys::is_absent(&dir.join(control)))
}
