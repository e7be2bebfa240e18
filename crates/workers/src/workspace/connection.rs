//! Answering the requests of one connection, in order.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use palier_channel::{Channel, Reply};
use palier_launcher::layer_of;
use palier_types::{Deltas, Mark, Why};
use palier_workspace::undo::{self, Checkpoint, LayerScan};
use palier_workspace::{Index, SetAside, Workspace, WorkspaceSpec};
use serde::Serialize;

use super::requests::{CheckpointUpdate, LeftOut, MasksQuery, MasksUpdate, Request, Snapshot, View};
use crate::heap::Trimmer;
use crate::store_client::{Message, Remote};

/// What is derived from the tree for one view. The index and the checkpoint read nothing until they are asked for.
pub struct Connection<'a> {
    channel: &'a Channel,
    store: Remote<'a>,
    view: View,
    workspace: Workspace,
    index: Index,
    /// The masks that the daemon has.
    latest: Option<Rc<Snapshot>>,
    /// The masks of each command with no supervisor that has begun and not ended.
    running: Vec<Rc<Snapshot>>,
    checkpoint: Option<Checkpoint>,
    /// What the daemon believes the checkpoint to leave out.
    left_out: BTreeMap<PathBuf, Why>,
}

impl<'a> Connection<'a> {
    pub fn new(channel: &'a Channel, view: View, workspace: Workspace) -> Self {
        let index = Index::in_tree(&workspace.tree, &workspace).for_guarding(view.guarding);
        let (latest, running, checkpoint, left_out) = Default::default();
        Self { channel, store: Remote(channel), view, workspace, index, latest, running, checkpoint, left_out }
    }

    /// Answers requests until the connection closes.
    pub fn serve(&mut self) -> io::Result<()> {
        let mut trimmer = Trimmer::default();
        while let Some(request) = self.channel.receive()? {
            trimmer.answer_and_trim(self.channel, || self.answer(request))?;
        }
        Ok(())
    }

    /// Whether any command with no supervisor has begun and not ended.
    pub fn has_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Makes inert what those have planted.
    pub fn set_aside_for_running(&mut self) {
        self.running.iter().for_each(|before| drop(self.index.set_aside(&before.masks)));
    }

    fn answer(&mut self, request: Request) -> io::Result<()> {
        let Self { channel, store, workspace, index, .. } = self;
        match request {
            Request::Prefetch => _ = index.refresh(),
            Request::Masks(query, to) => {
                let update = self.update_masks(query);
                reply_with(self.channel, to, Ok(update), self.index.signals())?;
            }
            Request::Began => self.running.extend(self.latest.clone()),
            Request::Ended(generation) => {
                if let Some(position) = self.running.iter().position(|masks| masks.generation == generation) {
                    self.running.swap_remove(position);
                }
            }
            Request::Vet(proposal, to) => reply(channel, to, index.vet(store, &proposal))?,
            Request::Retire(proposal, to) => reply(channel, to, index.retire(store, &proposal))?,
            Request::Screen(deltas, approval, to) => reply(channel, to, index.screen(store, deltas, approval))?,
            Request::VetRevived(deltas, own, to) => reply(self.channel, to, self.vet_revived(&deltas, &own))?,
            Request::Notable(to) => {
                let notable = workspace.notable_entries();
                reply(channel, to, Ok(notable.iter().map(|(path, kind)| (path.into(), *kind)).collect()))?
            }
            Request::ForeignDirs(own, to) => {
                reply(channel, to, Ok(index.foreign_dirs(own).into_iter().map(Into::into).collect()))?
            }

            Request::Checkpoint(depth, authors, part, to) => {
                self.update_checkpoint(to, |it, workspace, store| it.update(workspace, store, depth, authors, &part))?
            }
            Request::ReadBacklog(part, to) => {
                self.update_checkpoint(to, |it, workspace, store| it.read_backlog(workspace, store, &part))?
            }
            Request::Replay(order, to) => reply(channel, to, undo::replay(workspace, store, order))?,
            Request::Settle(id, deltas, to) => reply(channel, to, undo::settle(workspace, store, &id, deltas))?,
            Request::ScanLayers(dir, began, to) => reply(self.channel, to, self.scan_layers(&dir, began))?,
            Request::Diff(deltas, most, to) => {
                reply(channel, to, Ok(undo::diff(workspace, store, &deltas.sorted(), most)))?
            }
            Request::Patch(deltas, most, to) => {
                reply(channel, to, undo::patch(workspace, store, &deltas.sorted(), most))?
            }
            Request::Summary(deltas, to) => {
                reply(channel, to, Ok(palier_workspace::summary(workspace, store, &deltas)))?
            }
        }
        Ok(())
    }

    /// No other request refreshes the index once the daemon has masks. So those hold while the signals are quiet.
    fn update_masks(
        &mut self,
        MasksQuery { known, set_aside_since, own_secrets, reads_refs }: MasksQuery,
    ) -> MasksUpdate {
        let index = &mut self.index;
        index.set_own_secrets(&own_secrets);
        let set_aside = set_aside_since.map(|before| index.set_aside(&before)).unwrap_or_default();
        let (generation, masks) = index.refresh();
        let snapshot = (known != Some(generation)).then(|| Snapshot { generation, masks: masks.clone() });
        self.latest = snapshot.clone().map(Rc::new).or(self.latest.take());
        if reads_refs {
            index.read_refs();
        }
        let changed_dirs = index.take_changed_dirs().map(|dirs| dirs.into_iter().map(Into::into).collect());
        let secrets = index.secrets().iter().map(|(path, mark)| (path.into(), *mark)).collect();
        MasksUpdate { snapshot, set_aside, changed_dirs, secrets, tips: index.take_tips() }
    }

    fn vet_revived(&self, deltas: &Deltas, own_secrets: &[Mark]) -> io::Result<Vec<SetAside>> {
        let (tree, spec) = (&self.workspace.tree, WorkspaceSpec { write: Vec::new(), ..self.view.workspace.clone() });
        let workspace = Workspace::open_in(tree, &spec, self.view.repository.clone()).map_err(io::Error::other)?;
        let mut index = Index::in_tree(tree, &workspace).for_guarding(self.view.guarding);
        index.set_own_secrets(own_secrets);
        Ok(index.vet_revived(deltas))
    }

    /// A checkpoint that fails is dropped, and the next one starts from what the store has.
    fn update_checkpoint(
        &mut self,
        to: Reply<CheckpointUpdate>,
        update: impl FnOnce(&mut Checkpoint, &Workspace, &Remote<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let Self { workspace, store, .. } = self;
        let checkpoint = self.checkpoint.take().map_or_else(|| Checkpoint::resume(workspace, store), Ok);
        let checkpoint = match checkpoint.and_then(|mut it| update(&mut it, workspace, store).map(|()| it)) {
            Ok(updated) => self.checkpoint.insert(updated),
            Err(error) => return reply(self.channel, to, Err(error)),
        };
        let left_out = (self.left_out != *checkpoint.left_out()).then(|| {
            self.left_out.clone_from(checkpoint.left_out());
            self.left_out.iter().map(|(path, why)| LeftOut(path.clone(), *why)).collect()
        });
        let (is_watching, has_backlog) = (checkpoint.is_watching(), checkpoint.has_backlog());
        reply_with(self.channel, to, Ok(CheckpointUpdate { left_out, is_watching, has_backlog }), checkpoint.signals())
    }

    fn scan_layers(&self, dir: &Path, began: u64) -> io::Result<LayerScan> {
        let layers = self.workspace.project_roots().into_iter().map(|root| (layer_of(dir, &root), root));
        let layers: Vec<_> = layers.filter(|(layer, _)| layer.exists()).collect();
        undo::scan_layers(&self.workspace, &self.store, &layers, began)
    }
}

fn reply<T: Serialize>(channel: &Channel, to: Reply<T>, answer: io::Result<T>) -> io::Result<()> {
    reply_with(channel, to, answer, None)
}

fn reply_with<T: Serialize>(
    channel: &Channel,
    to: Reply<T>,
    answer: io::Result<T>,
    signals: Option<[OwnedFd; 2]>,
) -> io::Result<()> {
    let files: Vec<_> = signals.iter().flatten().map(AsFd::as_fd).collect();
    channel.send_with(Message::Answer(to.frame(answer)), &files)
}
