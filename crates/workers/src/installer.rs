//! The installer: moves a preview's build outputs and installs out of its layers and into place, and ends.

use std::os::fd::{AsFd, OwnedFd};

use palier_sandbox::{Abi, Access, Filter, Role, Rules, confine};
use palier_workspace::outputs::{Action, Layers, Purpose, TreeReport};
use palier_workspace::{Workspace, WorkspaceSpec};
use serde::{Deserialize, Serialize};

use crate::Result;
use palier_channel::Channel;

/// What an installer is for. It answers with a `Result<Vec<TreeReport>, String>`, which has one for each tree.
///
/// If a tree is the session's `/tmp`, a handle on that comes with this.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    pub workspace: WorkspaceSpec,
    pub layers: Layers,
    pub action: Action,
}

pub(crate) fn serve(channel: &Channel, spec: &Spec, tmp: Option<&OwnedFd>) -> Result<()> {
    Ok(channel.send(&work(spec, tmp).map_err(|error| error.to_string()))?)
}

fn work(Spec { abi, workspace, layers, action }: &Spec, tmp: Option<&OwnedFd>) -> Result<Vec<TreeReport>> {
    let workspace = Workspace::open(workspace)?;
    let access = if *action == Action::Inspect { Access::Read } else { Access::Manage };
    let mut rules = Rules::default();
    for root in workspace.project_roots().iter().chain([&layers.dir]) {
        rules.allow(root, access)?;
    }
    for home in layers.trees.iter().filter(|tree| tree.purpose == Purpose::Home) {
        rules.allow(&home.path, access)?;
    }
    if let Some(tmp) = tmp {
        rules.allow_open(tmp.try_clone()?, access)?;
    }
    confine(&rules, &Filter::new(*abi, Role::Recorder)?)?;
    Ok(layers.process(&workspace, tmp.map(AsFd::as_fd), *action))
}
