//! Held files: what agents have written to protected files, and no person has said yes to.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use palier_store::undo::{Destination, HELD, Head, HeldSet, Request as Ask, Room, SetId};
use palier_types::{Batch, Content, Delta, Held, State};
use palier_workspace::sys::{self, Kind};
use palier_workspace::undo::Remark;
use palier_workspace::{Proposal, Protected, Verdict, held_over, names};

use super::{History, Recording};
use crate::id;
use crate::sync::lock;

impl History {
    /// What is held in the workspace.
    pub async fn held(&self) -> io::Result<Arc<[Held]>> {
        let cell = Arc::clone(&lock(&self.held));
        let workspace = self.workspace().to_owned();
        let load = || async { Ok(self.store.ask(|reply| Ask::Held(workspace.into(), reply)).await?.into()) };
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
        held: Vec<Held>,
        released: Vec<PathBuf>,
    ) -> io::Result<Option<HeldSet>> {
        let head = Head { id: id::new('h'), tool: HELD.to_owned(), seal: call.id.clone(), ..call.clone() };
        let released = released.into_iter().map(Into::into).collect();
        let set = self.store.ask(|reply| Ask::Hold { head, earlier, held, released, reply }).await;
        self.reload_held();
        set
    }

    /// Moves the `deltas` of held files onto what the checkpoint has, where that is no conflict.
    pub(super) async fn rebase(&self, mut deltas: Vec<Delta>) -> io::Result<Vec<Delta>> {
        for delta in &mut deltas {
            let now =
                self.store.ask(|reply| Ask::StateAt(self.workspace().into(), (&delta.path).into(), reply)).await?;
            let Some(now) = now.filter(|now| *now != delta.old && now.blob().is_some()) else { continue };
            let Some(content) = self.content(&delta.new).await? else { continue };
            let held = Held { path: delta.path.clone(), live: self.content(&delta.old).await?, content };
            if let Some(moved) = held_over(&held, self.content(&now).await.unwrap_or_default().as_ref()) {
                self.save_content(&moved).await?;
                (delta.old, delta.new) = (now, moved.state());
            }
        }
        Ok(deltas)
    }

    async fn content(&self, state: &State) -> io::Result<Option<Content>> {
        self.store.ask(|reply| Ask::Content(state.clone(), reply)).await
    }

    async fn save_content(&self, content: &Content) -> io::Result<()> {
        let to = Destination::new(self.workspace(), None, Room::Overdraft);
        let batch = Batch { blobs: Vec::from_iter(content.bytes().cloned()), ..Batch::default() };
        self.store.ask(|reply| Ask::Save(None, to, batch, reply)).await.map(drop)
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
            let (live, content) = (self.content(&delta.old).await?, self.content(&delta.new).await?);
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
                self.save_content(&allowed).await?;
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
