//! The index worker: knows which files of one workspace a command must not see or change.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use palier_sandbox::{Abi, Access, Filter, Role, Rules, confine};
use palier_types::{Mark, RefFile};
use palier_workspace::Proposal;
use palier_workspace::{Guarding, Index, Masks, Note, Repository, SetAside, Tips, Workspace, WorkspaceSpec};
use serde::{Deserialize, Serialize};

use crate::Result;
use palier_channel::Channel;

/// What an index worker is for. Sessions with equal specs share one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    /// The workspace.
    pub workspace: WorkspaceSpec,
    /// Its repository when the session opened. The worker refuses to cover another.
    pub repository: Option<Repository>,
    pub guarding: Guarding,
}

/// Everything that the daemon can ask of an index worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Look again. The answer is a [`Look`], with the queue of inotify events if that tells of every change.
    Look {
        /// The generation that the daemon has.
        known: Option<u64>,
        /// First make inert the protected files that are new since these masks.
        set_aside_since: Option<Box<Masks>>,
        /// The secrets that agents made.
        own_secrets: Vec<Mark>,
        /// Whether a command has just ended, whose changes to references must be found now.
        reads_refs: bool,
    },
    /// Decide what may go live, given the notes on that file. The answer is a [`Vetting`](palier_workspace::Vetting).
    Vet(Proposal, Vec<Note>, Option<Tips>),
    /// Say what to note of content that is about to go, given the notes so far. The answer is more notes.
    Retire(Proposal, Vec<Note>),
    /// A command with no supervisor starts under the masks of the last look. There is no answer.
    Began,
    /// A command that began in this generation has ended, and what it planted is set aside. There is no answer.
    Ended(u64),
}

/// What an index has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct Look {
    /// The masks, unless the daemon has them.
    pub snapshot: Option<Snapshot>,
    /// What was made inert.
    pub set_aside: Vec<SetAside>,
    /// The directories in which anything has changed since the last look. Nothing, if it may be any.
    pub changed_dirs: Option<Vec<OsString>>,
    /// The files that are hidden.
    pub secrets: Vec<(OsString, Mark)>,
    /// What is new among the repositories' references.
    pub tips: Vec<RefFile>,
}

/// The masks at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// It changes whenever a mask does, or a masked file is replaced.
    pub generation: u64,
    /// The masks.
    pub masks: Masks,
}

pub(crate) fn serve(channel: &Channel, spec: &Spec) -> Result<()> {
    let mut index = crate::report_ready(channel, enter(spec))?;
    // The first scan overlaps with the rest of the session's start.
    index.refresh();
    let mut running = Vec::new();
    let served = answer(channel, &mut index, &mut running);
    // The daemon died in mid-command. Monitors kill their commands at once, and what those planted must not be left for
    // the next session to take as the user's. The later sweeps catch a command that was slow to die.
    for pause in [50, 250, 1000].into_iter().filter(|_| !running.is_empty()) {
        std::thread::sleep(Duration::from_millis(pause));
        for before in &running {
            index.set_aside(&before.masks);
        }
    }
    served
}

/// `running` holds the masks of each command that has begun and not ended.
///
/// Only a look reads the events. So while their queue is empty, the daemon knows that its last look still holds.
fn answer(channel: &Channel, index: &mut Index, running: &mut Vec<Rc<Snapshot>>) -> Result<()> {
    let mut last = None;
    while let Some(request) = channel.receive()? {
        match request {
            Request::Look { known, set_aside_since, own_secrets, reads_refs } => {
                index.set_own_secrets(&own_secrets);
                let set_aside = set_aside_since.map(|before| index.set_aside(&before)).unwrap_or_default();
                let (generation, masks) = index.refresh();
                let snapshot = (known != Some(generation)).then(|| Snapshot { generation, masks: masks.clone() });
                last = snapshot.clone().map(Rc::new).or(last);
                if reads_refs {
                    index.read_refs();
                }
                let changed_dirs = index.take_changed_dirs().map(|dirs| dirs.into_iter().map(Into::into).collect());
                let secrets = index.secrets().iter().map(|(path, mark)| (path.into(), *mark)).collect();
                let look = Look { snapshot, set_aside, changed_dirs, secrets, tips: index.take_tips() };
                channel.send_with(&look, &Vec::from_iter(index.signals().iter().flatten().map(AsFd::as_fd)))?;
            }
            Request::Vet(proposal, notes, tips) => channel.send(&index.vet(&proposal, &notes, tips))?,
            Request::Retire(proposal, notes) => channel.send(&index.retire(&proposal, &notes))?,
            Request::Began => running.extend(last.clone()),
            Request::Ended(generation) => {
                if let Some(position) = running.iter().position(|snapshot| snapshot.generation == generation) {
                    running.swap_remove(position);
                }
            }
        }
    }
    Ok(())
}

fn enter(spec: &Spec) -> Result<Index> {
    let workspace = Workspace::open(&spec.workspace)?;
    if workspace.repository() != spec.repository.as_ref() {
        return Err(crate::Error::Other("the workspace's repository has changed: open a new session".to_owned()));
    }
    let index = Index::new(&workspace).for_guarding(spec.guarding);
    let mut rules = Rules::default();
    for root in workspace.index_roots().into_iter().chain(workspace.outside_reads()) {
        rules.allow(&root, Access::Read)?;
    }
    // Setting a file aside renames it, wherever a command could have made it.
    let outer_git_dir = spec.repository.iter().map(|repository| &repository.common_dir);
    let own = outer_git_dir.chain([&spec.workspace.path]).filter(|_| spec.workspace.writable);
    for root in own.chain(&spec.workspace.write) {
        rules.allow(root, Access::Manage)?;
    }
    confine(&rules, &Filter::new(spec.abi, Role::Indexer)?)?;
    Ok(index)
}
