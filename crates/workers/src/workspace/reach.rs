//! What a workspace worker may read and change. Landlock lets it gain nothing later.

use std::path::{Path, PathBuf};

use palier_sandbox::{Access, Filter, Role, Rules, confine};
use palier_workspace::sys::{self, Inode};
use palier_workspace::{Repository, Workspace, WorkspaceSpec};

use super::requests::{Duty, Spec};
use crate::{Error, Result};

/// The kernel's rules. Each is tied to the file that was at its path when it was made.
pub struct Reach(Vec<(PathBuf, Access, Option<Inode>)>);

impl Reach {
    /// Confines the process, and gives the repository that it has found.
    pub fn enter(Spec { abi, workspace: spec, duty }: &Spec) -> Result<(Self, Option<Repository>)> {
        let spec = if matches!(duty, Duty::Shared(_)) { &without_lapsed_grants(spec) } else { spec };
        let workspace = Workspace::open(spec)?;
        let mut needs = needs(&workspace, spec);
        let role = match duty {
            Duty::Shared(layers) => {
                needs.push((layers.clone(), Access::Read));
                Role::Recorder
            }
            Duty::Index(repository) if repository.as_ref() == workspace.repository() => Role::Indexer,
            Duty::Index(_) => {
                return Err(Error::Other("the workspace's repository has changed: open a new session".to_owned()));
            }
        };
        let (mut rules, mut reach) = (Rules::default(), Vec::new());
        for (path, access) in needs {
            // Taken first, so that a file which is replaced in between counts as out of reach.
            let inode = inode(&path);
            rules.allow(&path, access)?;
            reach.push((path, access, inode));
        }
        confine(&rules, &Filter::new(*abi, role)?)?;
        Ok((Self(reach), workspace.repository().cloned()))
    }

    /// Whether the process can do all that `workspace` calls for.
    pub fn covers(&self, workspace: &Workspace, spec: &WorkspaceSpec) -> bool {
        needs(workspace, spec).iter().all(|(path, needed)| {
            self.0.iter().any(|(top, access, was)| {
                path.starts_with(top) && (access == needed || *access == Access::Manage) && *was == inode(top)
            })
        })
    }
}

fn needs(workspace: &Workspace, spec: &WorkspaceSpec) -> Vec<(PathBuf, Access)> {
    let read = workspace.index_roots().into_iter().chain(workspace.outside_reads());
    // Undoing a change and setting a file aside take place wherever a command or a file tool can write.
    let own = [spec.path.clone()].into_iter().chain(workspace.project_roots()).filter(|_| spec.writable);
    let managed = own.chain(spec.write.iter().cloned()).map(|path| (path, Access::Manage));
    read.map(|path| (path, Access::Read)).chain(managed).collect()
}

/// A grant may have gone since it was made, or have been replaced by a link.
pub fn without_lapsed_grants(spec: &WorkspaceSpec) -> WorkspaceSpec {
    let is_as_granted = |grant: &&PathBuf| grant.canonicalize().is_ok_and(|real| real == **grant);
    let [read, write] = [&spec.read, &spec.write].map(|grants| grants.iter().filter(is_as_granted).cloned().collect());
    WorkspaceSpec { read, write, ..spec.clone() }
}

fn inode(path: &Path) -> Option<Inode> {
    sys::stat(path).map(|stat| stat.inode)
}
