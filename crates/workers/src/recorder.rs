//! The recorder: reads one workspace into the undo store, and writes changes from the store back into it.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use palier_sandbox::{Abi, Access, Filter, Role, Rules, Step, confine, open_exact};
use palier_types::{Delta, Why, path_bytes};
use palier_workspace::undo::{self, Checkpoint, Depth, Order};
use palier_workspace::{Repository, Workspace, WorkspaceSpec};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::store_client::{Message, Remote};
use palier_channel::Channel;
use palier_launcher::layer_of;

/// What a recorder is for. It answers with a `Result<Option<Repository>, String>`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    /// The workspace. Its write grants are not checkpointed, but what file tools did there can be undone.
    pub workspace: WorkspaceSpec,
    /// The directory that holds the layers of its previews.
    pub layers: PathBuf,
}

/// Everything that the daemon can ask of a recorder. Each answer is a `Result<_, String>`, in a [`Message`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Bring the checkpoint up to date. The answer is a [`Look`], with the queue of events if that tells of every
    /// change.
    Look(Depth),
    /// Carry out changes. The answer is an [`undo::Replayed`].
    Replay(Order),
    /// Tidy up after the change with this id, which was cut off. The answer is the deltas that were carried out.
    Settle(String, Vec<Delta>),
    /// Store the changes in a preview's layers, given when it began. The answer is an [`undo::Harvest`].
    Harvest(PathBuf, u64),
    /// Show changes, in about so many bytes at most. The answer is the diff.
    Diff(Vec<Delta>, usize),
    /// Put changes in a few words, which are the answer.
    Summary(Vec<Delta>),
}

/// What a checkpoint has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Look {
    /// What is not stored, unless that is as it was.
    pub left_out: Option<Vec<LeftOut>>,
    /// Whether the next look can go by events.
    pub is_watching: bool,
}

/// Something that is not stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftOut(#[serde(with = "path_bytes")] pub PathBuf, pub Why);

pub(crate) fn serve(channel: &Channel, spec: &Spec) -> Result<()> {
    nix::sys::prctl::set_name(c"palier-recorder").step("name the process")?;
    let entered = enter(spec);
    let ready: std::result::Result<Option<&Repository>, _> = entered.as_ref().map(Workspace::repository);
    channel.send(&ready.map_err(ToString::to_string))?;
    let (workspace, store) = (entered?, Remote(channel));
    let (mut checkpoint, mut told) = (None, BTreeMap::new());
    while let Some(request) = channel.receive()? {
        match request {
            Request::Look(depth) => {
                let look = update(&mut checkpoint, &workspace, &store, depth).map(|checkpoint| {
                    let is_news = told != *checkpoint.left_out();
                    let left_out = is_news.then(|| {
                        told.clone_from(checkpoint.left_out());
                        told.iter().map(|(path, why)| LeftOut(path.clone(), *why)).collect()
                    });
                    Look { left_out, is_watching: checkpoint.is_watching() }
                });
                let signals = checkpoint.as_ref().and_then(Checkpoint::signals);
                channel.send_with(
                    &Message::Answer(said(look)),
                    &Vec::from_iter(signals.iter().flatten().map(AsFd::as_fd)),
                )?;
            }
            Request::Replay(order) => store.answer(said(undo::replay(&workspace, &store, &order)))?,
            Request::Settle(id, deltas) => store.answer(said(undo::settle(&workspace, &store, &id, deltas)))?,
            Request::Harvest(dir, began) => {
                let layers = workspace.recorded_roots().into_iter().map(|root| (layer_of(&dir, &root), root));
                let layers: Vec<_> = layers.filter(|(layer, _)| layer.exists()).collect();
                store.answer(said(undo::harvest(&workspace, &store, &layers, began)))?;
            }
            Request::Diff(deltas, most) => store.answer(said(Ok(undo::diff(&workspace, &store, &deltas, most))))?,
            Request::Summary(deltas) => {
                store.answer(said(Ok(palier_workspace::summary(&workspace, &store, &deltas))))?
            }
        }
    }
    Ok(())
}

/// A checkpoint that has failed is not put back.
fn update<'a>(
    slot: &'a mut Option<Checkpoint>,
    workspace: &Workspace,
    store: &Remote,
    depth: Depth,
) -> io::Result<&'a Checkpoint> {
    let mut checkpoint = slot.take().map_or_else(|| Checkpoint::resume(workspace, store), Ok)?;
    checkpoint.update(workspace, store, depth)?;
    Ok(slot.insert(checkpoint))
}

fn said<T>(result: io::Result<T>) -> std::result::Result<T, String> {
    result.map_err(|error| error.to_string())
}

fn enter(spec: &Spec) -> Result<Workspace> {
    // A grant may have gone since it was used, or have been replaced by a link.
    let is_as_granted = |grant: &Path| open_exact(grant).is_ok();
    let write: Vec<_> = spec.workspace.write.iter().filter(|grant| is_as_granted(grant)).cloned().collect();
    let mut rules = Rules::default();
    rules.allow(&spec.workspace.path, Access::Manage)?;
    let workspace = Workspace::open(&WorkspaceSpec { write: write.clone(), ..spec.workspace.clone() })?;
    for root in workspace.recorded_roots().iter().chain(&write) {
        rules.allow(root, Access::Manage)?;
    }
    rules.allow(&spec.layers, Access::Read)?;
    confine(&rules, &Filter::new(spec.abi, Role::Recorder)?)?;
    Ok(workspace)
}
