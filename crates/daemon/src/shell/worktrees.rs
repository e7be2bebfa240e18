//! Git's other worktrees, as commands see them.
//!
//! Git takes a worktree for stale if its `.git` file does not exist, and `git worktree prune` and `git gc` then delete
//! its index and its `HEAD`. With namespaces nothing outside exists, so each such file gets an empty placeholder.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use palier_launcher::Reach;
use palier_sandbox::Isolation;
use palier_workspace::Repository;
use tokio_util::sync::CancellationToken;

use super::Shell;
use super::launch::set_placeholders;
use crate::sync::lock;

/// How soon a command that is already running learns of a worktree that the user has added.
const INTERVAL: Duration = Duration::from_millis(200);

impl Shell {
    /// Brings the placeholders up to date, for running commands too.
    pub(super) async fn show_worktrees(&self) -> io::Result<()> {
        if self.spec.isolation.is_on_host() {
            return Ok(());
        }
        // Held throughout, so that no command starts while another's change is under way.
        let mut slot = self.launcher.lock().await;
        let found = self.hidden_worktrees();
        if found != *lock(&self.worktrees) {
            lock(&self.worktrees).clone_from(&found);
            // A launcher that has died, or dies now, is told when it is replaced.
            if let Some(launcher) = slot.as_mut() {
                let _ = set_placeholders(launcher, found).await;
            }
        }
        Ok(())
    }

    /// Keeps doing that until a command has `ended`.
    pub(super) async fn follow_worktrees(&self, ended: &CancellationToken) {
        let is_needed = self.spec.isolation == Isolation::Namespaces;
        while is_needed && tokio::time::timeout(INTERVAL, ended.cancelled()).await.is_err() {
            let _ = self.show_worktrees().await;
        }
    }

    fn hidden_worktrees(&self) -> Vec<PathBuf> {
        let granted = self.spec.grants.iter().filter(|grant| grant.reach == Reach::Write);
        let mut git_dirs = Vec::from_iter(granted.map(|grant| grant.path.join(".git")));
        match &self.ready.found.repository {
            Some(repository) => git_dirs.push(repository.common_dir.clone()),
            None => git_dirs.extend(Repository::git_dirs_near(&self.spec.workspace.path)),
        }
        let mut found = Repository::worktree_files(git_dirs);
        found.retain(|file| !self.exposed().iter().any(|had| file.starts_with(&had.path)));
        found
    }
}
