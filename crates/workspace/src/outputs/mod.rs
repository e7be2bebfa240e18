//! The trees that undo leaves out, as a preview wrote them: build outputs, installs, the home and `/tmp`.
//!
//! They are too large for the store, and a build needs their times. So their files stay in the preview's layer, and are
//! moved from there into place once the preview's changes are accepted.

mod merge;
mod report;
mod transfer;
mod trees;

use std::os::fd::BorrowedFd;

pub use report::TreeReport;
pub use trees::{Action, Layers, Purpose, Tree};

use self::merge::{Guards, Merger, Pass};
use crate::{
    Workspace,
    guard::{Protection, Secrets},
};

impl Layers {
    /// Does `action` with each tree, and says how each went. `tmp` is a handle on the session's `/tmp`.
    pub fn process(&self, workspace: &Workspace, tmp: Option<BorrowedFd>, action: Action) -> Vec<TreeReport> {
        let in_workspace = self.trees.iter().any(|tree| tree.purpose.is_in_workspace());
        let notable = if in_workspace { workspace.notable_entries() } else { Default::default() };
        let guard = &workspace.guard;
        let (protection, secrets) = (Protection::new(guard, &notable), Secrets::new(guard, &notable));
        let guards = Guards { protection, secret_links: secrets.links(), secrets: &secrets };
        let process = |tree: &Tree| {
            let guards = Some(&guards).filter(|_| tree.purpose.is_in_workspace());
            let walk = |pass| Merger::new(self, tree, guards, pass).run(tmp);
            let found = walk(Pass::Count);
            let is_clear = found.conflicts.is_empty() || action == Action::Force && found.is_effect();
            match action != Action::Inspect && is_clear && found.failure.is_none() {
                true => TreeReport { is_kept: true, ..walk(Pass::Move { force: action == Action::Force }) },
                false => found,
            }
        };
        self.trees.iter().map(process).collect()
    }
}
