//! The index of a workspace, from which each command gets fresh masks.

mod aside;
mod masks;
mod tree;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use aside::{Fate, SetAside};
use masks::Findings;
pub use masks::Masks;
use tree::{News, Tree};

use crate::{Workspace, guard::Guard};

const MAX_STIRRED: usize = 10_000;

/// What is secret and what is protected in the trees of [`Workspace::index_roots`].
pub struct Index {
    guard: Arc<Guard>,
    /// Where commands can write: the workspace, git's directories and the grants.
    writable: Vec<PathBuf>,
    tree: Tree,
    findings: Findings,
    generation: u64,
    /// Where things have happened since that was last asked. Nothing, if it may be anywhere.
    stirred: Option<BTreeSet<PathBuf>>,
}

impl Index {
    /// An index that takes as many inotify watches as the kernel gives, one for each directory. It reads nothing
    /// until it is first refreshed, so it can be made before confinement.
    pub fn new(workspace: &Workspace) -> Self {
        Self::with_watch_budget(workspace, usize::MAX)
    }

    /// An index that takes at most `budget` watches. With more directories than that, it is as exact, but reads the
    /// whole tree at each refresh.
    pub fn with_watch_budget(workspace: &Workspace, budget: usize) -> Self {
        let guard = workspace.guard.clone();
        // A read-only workspace counts too: a person can grant it for one command.
        let grants = workspace.roots.iter().filter(|root| root.writable).map(|root| root.path.clone());
        let git_dir = workspace.repository().map(|found| found.common_dir.clone());
        Self {
            writable: [workspace.path().to_owned()].into_iter().chain(grants).chain(git_dir).collect(),
            tree: Tree::new(guard.clone(), workspace.index_roots(), budget),
            guard,
            findings: Findings::default(),
            generation: 0,
            stirred: None,
        }
    }

    /// The masks as they are now, and their generation. That number changes when the masks do, and when a masked
    /// path has come to name another file, so mounts that were made for it can be kept as long as it stays.
    ///
    /// When nothing has happened this is one `read`.
    pub fn refresh(&mut self) -> (u64, &Masks) {
        let news = self.tree.update();
        self.stirred = match (self.stirred.take(), &news) {
            (Some(mut stirred), News::Changes(changes)) if stirred.len() + changes.len() <= MAX_STIRRED => {
                stirred.extend(changes.iter().filter_map(|change| change.path.parent()).map(Path::to_owned));
                Some(stirred)
            }
            _ => None,
        };
        let (stale, replaced) = match news {
            News::Unknown => (true, false),
            News::Changes(changes) => (
                changes.iter().any(|change| self.findings.depend_on(change)),
                changes.iter().any(|change| change.replaced && self.findings.masks.lists(&change.path)),
            ),
        };
        if stale {
            let new = Findings::new(&self.guard, &self.tree, &self.writable);
            let differs = new.masks != self.findings.masks || new.identities != self.findings.identities;
            self.generation += u64::from(differs || replaced);
            self.findings = new;
        }
        (self.generation, &self.findings.masks)
    }

    /// The directories in which refreshes have found changes since this was last asked. Nothing, if it may be any.
    pub fn take_stirred(&mut self) -> Option<BTreeSet<PathBuf>> {
        self.stirred.replace(BTreeSet::new())
    }

    /// The queue of events, if every directory is watched. While it is empty, a refresh would find nothing new.
    pub fn events(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        self.tree.watches.events()
    }

    /// Whether the last refresh left every directory watched. If not, the next one reads the whole tree.
    pub fn is_watching(&self) -> bool {
        self.events().is_some()
    }
}
