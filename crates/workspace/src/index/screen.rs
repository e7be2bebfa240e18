//! Guarding changes that are about to be applied, as a supervisor would have while they were made.

use std::{
    io,
    path::{Path, PathBuf},
};

use palier_types::{Batch, Content, Delta, Held, State};
use serde::{Deserialize, Serialize};

use super::{Index, Masks, Provenance};
use crate::{
    Proposal, Protected, Verdict, held_over, names,
    sys::{self, Kind},
    undo::Remark,
};

/// The most that one apply holds, counting the live contents too. It must fit in one answer to the daemon.
const MAX_HELD_BYTES: usize = 128 << 20;

/// Whether a person has said yes to what some changes bring to protected files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Approval {
    /// They are held files, and applying them is that yes.
    Given,
    Missing,
}

/// What becomes of an agent's changes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Screened {
    /// What may be applied.
    pub deltas: Vec<Delta>,
    /// What is to be held instead.
    pub held: Vec<Held>,
    pub refused: Vec<Remark>,
}

impl Index {
    /// Divides sorted `deltas` by the masks of the last refresh. Secrets are left alone, even with an approval.
    pub fn screen(
        &mut self,
        store: &dyn Provenance,
        mut deltas: Vec<Delta>,
        approval: Approval,
    ) -> io::Result<Screened> {
        let masked = deltas.extract_if(.., |delta| is_masked(&self.findings.masks, delta, approval));
        let why = || "it is a secret or a protected file, or holds one".to_owned();
        let refused = masked.map(|delta| Remark { path: delta.path, why: why() }).collect();
        let mut screened = Screened { refused, ..Screened::default() };
        if approval == Approval::Given {
            deltas.iter_mut().try_for_each(|delta| rebase(store, delta))?;
            return Ok(Screened { deltas, ..screened });
        }

        let protected = Protected::new(self.findings.masks.supervised.clone()).map_err(io::Error::other)?;
        let change_at = |path: &Path| deltas.binary_search_by(|delta| delta.path.as_path().cmp(path)).ok();
        let will_be_file = |path: &Path| {
            change_at(path).map_or_else(|| sys::may_be_file(path), |at| kind_of(&deltas[at].new).is_some())
        };
        let mut held_bytes = 0;
        for mut delta in deltas.iter().cloned() {
            let path = delta.path.clone();
            if completes_repository(&protected, &path, &will_be_file) {
                let why = "git would obey the config or the hooks beside it".to_owned();
                screened.refused.push(Remark { path, why });
                continue;
            }
            let role = |state: &State, exists| protected.role(&path, kind_of(state)?, exists);
            let (old_role, role) = (role(&delta.old, &sys::may_be_file), role(&delta.new, &will_be_file));
            if old_role.or(role).is_none() {
                screened.deltas.push(delta);
                continue;
            }
            let (live, content) = (load(store, &delta.old)?, load(store, &delta.new)?);
            if let (Some(role), Some(content)) = (old_role, live.clone()) {
                self.retire(store, &Proposal { path: path.clone(), role, live: None, content })?;
            }
            let Some((role, content)) = role.zip(content) else {
                screened.deltas.push(delta);
                continue;
            };
            // What was not protected so far may be an agent's too.
            let trusted = live.clone().filter(|_| old_role.is_some());
            let proposal = Proposal { path: path.clone(), role, live: trusted, content: content.clone() };
            let Verdict { live: allowed, targets, .. } = self.vet(store, &proposal)?;
            // Its targets may be among the deltas, or open in a running command.
            let allowed = allowed.filter(|_| targets.is_empty());
            if allowed.as_ref() != Some(&content) {
                let held = Held { path, live: allowed.clone().or(live), content };
                held_bytes += held
                    .live
                    .iter()
                    .chain([&held.content])
                    .filter_map(Content::bytes)
                    .map(|it| it.len())
                    .sum::<usize>();
                if held_bytes > MAX_HELD_BYTES {
                    screened
                        .refused
                        .push(Remark { path: held.path, why: "it is protected, and too much is held".to_owned() });
                    continue;
                }
                screened.held.push(held);
            }
            if let Some(allowed) = allowed.filter(|allowed| allowed.state() != delta.old) {
                delta.new = save(store, &allowed)?;
                screened.deltas.push(delta);
            }
        }
        Ok(screened)
    }
}

/// Moves the delta of a held file onto what the checkpoint has, where that is no conflict.
fn rebase(store: &dyn Provenance, delta: &mut Delta) -> io::Result<()> {
    let now = store.state_at(&delta.path)?.filter(|now| *now != delta.old && now.blob().is_some());
    let Some(now) = now else { return Ok(()) };
    let Some(content) = load(store, &delta.new)? else { return Ok(()) };
    let held = Held { path: delta.path.clone(), live: load(store, &delta.old)?, content };
    if let Some(moved) = held_over(&held, load(store, &now).unwrap_or_default().as_ref()) {
        (delta.old, delta.new) = (now, save(store, &moved)?);
    }
    Ok(())
}

fn load(store: &dyn Provenance, state: &State) -> io::Result<Option<Content>> {
    Ok(match state {
        State::File { hash, mode, .. } => Some(Content::File { bytes: store.load(*hash)?.into(), mode: *mode }),
        State::Link(target) => Some(Content::Link(target.clone())),
        _ => None,
    })
}

fn save(store: &dyn Provenance, content: &Content) -> io::Result<State> {
    store.save(Batch { blobs: Vec::from_iter(content.bytes().cloned()), ..Batch::default() })?;
    Ok(content.state())
}

fn kind_of(state: &State) -> Option<Kind> {
    match state {
        State::File { .. } => Some(Kind::File),
        State::Link(_) => Some(Kind::Symlink),
        _ => None,
    }
}

/// Whether a command's masks would have stopped this change. A person's yes lifts all but those of secrets.
fn is_masked(masks: &Masks, delta: &Delta, approval: Approval) -> bool {
    let is_among = |list: &[PathBuf], path: &Path| list.binary_search_by(|listed| listed.as_path().cmp(path)).is_ok();
    let is_read_only = |path| approval == Approval::Missing && is_among(&masks.read_only, path);
    let holds_hidden = || masks.hidden.iter().any(|hidden| hidden.starts_with(&delta.path));
    delta.path.ancestors().any(|above| is_among(&masks.hidden, above) || is_read_only(above))
        || !matches!(delta.new, State::Dir { .. })
            && (is_among(&masks.pinned, &delta.path) || delta.old.is_dir() && holds_hidden())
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
