//! A preview's build outputs and installs, from the end of its command until they are in place or dropped.
//!
//! The store holds only a line for each install. The files wait in the preview's layers, which are moved under
//! `previews` in the state directory for as long as its changes are pending.

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use palier_launcher::remove_tree;
use palier_policy::Dirs;
use palier_store::undo::{Head, Phase, Request as Ask, SetId};
use palier_types::{Delta, words};
use palier_workers::{Assignment, installer};
use palier_workspace::outputs::{Action, Layers, Purpose, Tree, TreeReport};
use palier_workspace::undo::{Remark, Replayed};

use crate::history::{History, How, Index, Replay};
use crate::id;
use crate::store::Store;
use crate::task::spawn_blocking;
use crate::worker::Worker;

/// How many pending previews keep their layers. One can hold a whole build.
const MAX_WAITING: usize = 16;
/// The file in a pending preview's directory that lists its trees.
const MANIFEST: &str = "trees.json";
/// What the commands' home is called, wherever it lies.
const HOME: &str = "~";

/// Trees, each with what the preview did to it.
pub struct Outputs(Vec<(Tree, TreeReport)>);

impl Outputs {
    /// Has an installer do `action` with the trees of `layers`.
    pub async fn process(
        history: &History,
        layers: &Layers,
        tmp: Option<BorrowedFd<'_>>,
        action: Action,
    ) -> io::Result<Self> {
        if layers.trees.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let (abi, workspace) = history.spec();
        let spec = installer::Spec { abi, workspace, layers: layers.clone(), action };
        let mut worker = Worker::spawn(&Assignment::Installer(spec), tmp.as_slice()).await?;
        let reports = worker.link.receive::<Result<Vec<TreeReport>, String>>().await?.map_err(io::Error::other)?;
        Ok(Self(layers.trees.iter().cloned().zip(reports).collect()))
    }

    /// The trees in which anything changes.
    pub fn changed(&self) -> impl Iterator<Item = &Tree> {
        self.0.iter().filter(|(_, report)| report.is_effect() || report.has_outputs).map(|(tree, _)| tree)
    }

    /// The installs, as the store and the lists of changes have them.
    pub fn installs(&self) -> Vec<Delta> {
        let install = |(tree, report): &(Tree, TreeReport)| {
            let existed = tree.inode.is_some() || tree.purpose == Purpose::Home;
            Delta::install(shown(tree), existed, report.written, report.removed)
        };
        self.0.iter().filter(|(_, report)| report.is_effect()).map(install).collect()
    }

    /// A sentence for each install, which names its packages.
    pub fn contents(&self, workspace: &Path) -> Vec<String> {
        let sentence = |(tree, report): &(Tree, TreeReport)| {
            Some(format!("In {} it {}.", words::path(workspace, shown(tree)), report.contents()?))
        };
        self.0.iter().filter_map(sentence).collect()
    }

    /// Says what the guard keeps out.
    pub fn refusals(&self, workspace: &Path) -> Option<String> {
        let refused = self.0.iter().flat_map(|(_, report)| &report.refused).map(|path| words::path(workspace, path));
        words::some_of(refused).map(|list| {
            format!("What it did to {list} stays out: that is protected, a secret or a repository, among its outputs.")
        })
    }

    /// Why a tree could not be read or moved, if one could not.
    pub fn failure(&self, workspace: &Path) -> Option<String> {
        let failure = |(tree, report): &(Tree, TreeReport)| {
            Some(format!("{} ({})", words::path(workspace, shown(tree)), report.failure.as_ref()?))
        };
        words::some_of(self.0.iter().filter_map(failure))
    }

    /// Says which build outputs were to be kept and were not.
    pub fn losses(&self, workspace: &Path) -> Option<String> {
        let lost = self.0.iter().filter(|(_, report)| !report.is_effect()).filter_map(|(tree, report)| {
            Some(format!("{} ({})", words::path(workspace, shown(tree)), why_lost(report)?))
        });
        words::some_of(lost).map(|list| format!("Not all of its outputs were kept in {list}."))
    }

    fn conflicts(&self) -> Vec<PathBuf> {
        self.0
            .iter()
            .filter(|(_, report)| report.is_effect())
            .flat_map(|(_, report)| report.conflicts.clone())
            .collect()
    }
}

fn shown(tree: &Tree) -> &Path {
    if tree.purpose == Purpose::Home { Path::new(HOME) } else { &tree.path }
}

fn why_lost(report: &TreeReport) -> Option<String> {
    report.failure.clone().or_else(|| (!report.is_kept).then(|| "something else has changed it meanwhile".to_owned()))
}

/// The layers of the previews that are pending.
#[derive(Clone)]
pub struct Previews {
    dir: PathBuf,
    store: Store,
}

impl Previews {
    pub fn new(dirs: &Dirs, store: &Store) -> Self {
        Self { dir: palier_policy::real(&dirs.state).join("previews"), store: store.clone() }
    }

    /// Keeps the layers of the pending preview `id` until it is applied or dropped.
    pub async fn store_layers(&self, id: &str, layers: &Layers) -> io::Result<()> {
        let dir = self.dir.join(id);
        fs::write(layers.dir.join(MANIFEST), serde_json::to_vec(&Layers { dir: dir.clone(), ..layers.clone() })?)?;
        fs::create_dir_all(&self.dir)?;
        fs::rename(&layers.dir, dir)?;
        self.collect_layers().await
    }

    /// Removes the layers of previews that are no longer pending, and of all but the newest that are.
    pub async fn collect_layers(&self) -> io::Result<()> {
        let dirs: Vec<_> = self.dir.read_dir().into_iter().flatten().flatten().map(|dir| dir.path()).collect();
        let mut stale = Vec::new();
        for dir in dirs {
            let id = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let sets = self.store.ask(|reply| Ask::Named(id, reply)).await?;
            stale.push((sets.into_iter().find(|set| set.phase == Phase::Pending).map(|set| set.time), dir));
        }
        stale.sort();
        let kept = stale.iter().rev().take(MAX_WAITING).take_while(|(time, _)| time.is_some()).count();
        stale.truncate(stale.len() - kept);
        spawn_blocking(move || stale.iter().for_each(|(_, dir)| remove_tree(dir)));
        Ok(())
    }

    /// Makes the changes that are pending in `sets` under the id `of`, with their installs and build outputs. What
    /// they left in `/tmp` goes to `tmp`, where a session has the call.
    pub async fn apply(
        &self,
        (history, index): (&Arc<History>, Arc<Index>),
        head: Head,
        (of, sets): (&str, Vec<SetId>),
        tmp: Option<BorrowedFd<'_>>,
        how: &How,
    ) -> io::Result<Replay> {
        let is_chosen = |path: &Path| how.paths.is_empty() || how.paths.iter().any(|top| path.starts_with(top));
        let asked = sets.clone();
        let mut installs = self.store.ask(|reply| Ask::Unspent(asked, reply)).await?.sorted();
        installs.retain(|delta| delta.installed().is_some() && is_chosen(&delta.path));
        let manifest = fs::read(self.dir.join(of).join(MANIFEST)).ok();
        let mut layers: Option<Layers> = manifest.map(|bytes| serde_json::from_slice(&bytes)).transpose()?;
        // Outputs that were built from changes which stay out would pass for up to date.
        let is_wanted = |tree: &Tree| how.paths.is_empty() || installs.iter().any(|delta| delta.path == shown(tree));
        let has_place = |tree: &Tree| tree.purpose != Purpose::Tmp || tmp.is_some();
        layers.iter_mut().for_each(|layers| layers.trees.retain(|tree| is_wanted(tree) && has_place(tree)));

        let conflicts = match &layers {
            _ if installs.is_empty() => Vec::new(),
            Some(layers) => Outputs::process(history, layers, tmp, Action::Inspect).await?.conflicts(),
            None => {
                let list = words::some_of(installs.iter().map(|delta| words::path(history.workspace(), &delta.path)));
                return Err(io::Error::other(format!(
                    "nothing was applied, since what it installed in {} is no longer kept. Run the command again, or \
                     name the other paths",
                    list.unwrap_or_default()
                )));
            }
        };
        let dry_run = how.dry_run || !conflicts.is_empty() && !how.force;
        let mut replay = history.apply(index, head, sets, &How { dry_run, ..how.clone() }).await?;
        let Replay { outcome: Replayed { done, deltas, failed, .. }, notes, .. } = &mut replay;
        if let Some(layers) = layers.filter(|layers| *done && !layers.trees.is_empty()) {
            let kept =
                take_and_keep(history, layers, tmp, if how.force { Action::Force } else { Action::Keep }).await?;
            notes.extend(kept.losses(history.workspace()));
            for (tree, report) in kept.0.iter().filter(|(tree, _)| installs.iter().any(|it| it.path == shown(tree))) {
                let Some(why) = why_lost(report) else { continue };
                notes.push(format!("This failed for {} ({why}).", words::path(history.workspace(), shown(tree))));
                failed.push(Remark { path: shown(tree).to_owned(), why });
            }
        }
        *deltas = deltas.iter().chain(installs).collect();
        replay.outcome.conflicts.extend(conflicts);
        Ok(replay)
    }
}

/// Moves the layers out of reach first: once files have left them, applying them again would delete those files.
async fn take_and_keep(
    history: &History,
    waiting: Layers,
    tmp: Option<BorrowedFd<'_>>,
    action: Action,
) -> io::Result<Outputs> {
    let dir = history.layers().join(id::new(id::Kind::Scratch));
    fs::create_dir_all(history.layers())?;
    fs::rename(&waiting.dir, &dir)?;
    let kept = Outputs::process(history, &Layers { dir: dir.clone(), ..waiting }, tmp, action).await;
    spawn_blocking(move || remove_tree(&dir));
    kept
}
