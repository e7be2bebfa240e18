//! The index worker: knows which files of one workspace a command must not see or change.

use std::time::Duration;

use palier_sandbox::{Abi, Access, Filter, Role, Rules, confine};
use palier_tools::{Index, Masks, Repository, Workspace, WorkspaceSpec};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::channel::Channel;

/// What an index worker is for. Sessions with equal specs share one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    /// The workspace.
    pub workspace: WorkspaceSpec,
    /// Its repository when the session opened. The worker refuses to cover another.
    pub repository: Option<Repository>,
}

/// Everything that the daemon can ask of an index worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// A command is about to start. The answer is an `Option<Snapshot>`: `None` if the generation is still `known`.
    Begin { known: Option<u64> },
    /// Make inert the protected files that are new since a running command's masks. The answer is a `Vec<SetAside>`.
    Sweep(Masks),
    /// The same, for a command that has ended.
    End(Masks),
}

/// The masks at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    // The daemon died in mid-command. Keepers kill their commands at once, and what those planted must not be left for
    // the next session to take as the user's. The later sweeps catch a command that was slow to die.
    for pause in [50, 250, 1000].into_iter().filter(|_| !running.is_empty()) {
        std::thread::sleep(Duration::from_millis(pause));
        for before in &running {
            index.set_aside(before);
        }
    }
    served
}

/// `running` holds the masks of each command that has begun and not ended.
fn answer(channel: &Channel, index: &mut Index, running: &mut Vec<Masks>) -> Result<()> {
    while let Some(request) = channel.receive()? {
        match request {
            Request::Begin { known } => {
                let (generation, masks) = index.refresh();
                channel.send(&(known != Some(generation)).then(|| Snapshot { generation, masks: masks.clone() }))?;
                running.push(masks.clone());
            }
            Request::Sweep(before) => channel.send(&index.set_aside(&before))?,
            Request::End(before) => {
                channel.send(&index.set_aside(&before))?;
                if let Some(position) = running.iter().position(|masks| *masks == before) {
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
    let index = Index::new(&workspace);
    let mut rules = Rules::default();
    for root in workspace.index_roots() {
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
