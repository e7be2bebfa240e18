//! Git's other worktrees, as commands see them.
//!
//! Git takes a worktree for stale if its `.git` file does not exist, and `git worktree prune` and `git gc` then delete
//! its index and its `HEAD`. With namespaces nothing outside exists, so each such file gets an empty placeholder.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use palier_launcher::{Reach, Request};
use palier_sandbox::Isolation;
use palier_workspace::Repository;
use tokio_util::sync::CancellationToken;

use super::Shell;
use crate::lock;
use crate::worker::Link;

/// How soon a command that is already running learns of a worktree that the user has added.
const INTERVAL: Duration = Duration::from_millis(200);

impl Shell {
    /// Brings the placeholders up to date, for running commands too.
    pub(super) async fn show_worktrees(&self) -> io::Result<()> {
        if self.spec.isolation == Isolation::LandlockOnly {
            return Ok(());
        }
        // Held throughout, so that no command starts while another's change is under way.
        let mut slot = self.host.lock().await;
        let found = self.hidden_worktrees();
        if found != *lock(&self.worktrees) {
            let (mut done, theirs) = Link::pair()?;
            // A host that has died, or dies now, is told when it is replaced.
            lock(&self.worktrees).clone_from(&found);
            let Some(host) = slot.as_mut() else { return Ok(()) };
            let _ = host.link.send(&Request::Placeholders(found), &[theirs.as_fd()]).await;
            drop(theirs);
            let _ = done.receive::<()>().await;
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
        match &self.ready.repository {
            Some(repository) => git_dirs.push(repository.common_dir.clone()),
            None => git_dirs.extend(Repository::git_dirs_near(&self.spec.workspace.path)),
        }
        let mut found = Repository::worktree_files(git_dirs);
        found.retain(|file| !self.exposed().iter().any(|had| file.starts_with(&had.path)));
        found
    }
}
