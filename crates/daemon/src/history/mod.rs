//! What has changed in each workspace: checkpoints around commands, undo, and changes that wait to be applied.
//!
//! A workspace's worker opens the workspace and the store worker opens the store. The daemon carries requests between
//! them, and checks that each is one that the worker's task needs.

mod catalog;
mod command_set;
mod held;
mod index;
mod notes;
mod recorder;
mod recording;
mod recovery;
mod replay;
mod store_access;
pub mod supervision;
mod worker;
mod workspace;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use crate::store::Store;
pub use catalog::{changes_of, describe, list_held};
pub use command_set::CommandSet;
pub use index::Index;
pub use notes::set_aside_notes;
use palier_policy::{Config, Dirs, real};
pub use palier_store::undo::{Chosen, HeldSet, Wanted};
use palier_store::undo::{Lists, Request as Ask};
use palier_workspace::{GlobalGit, WorkspaceSpec};
pub use recording::{CommandEffects, Recording};
pub use replay::{How, Replay};
pub use store_access::StoreAccess;
pub use workspace::{History, Sharing};

use crate::idle_cache::IdleCache;
use crate::sync::lock;
use crate::worker::landlock_abi;

/// How often the store is collected, besides when it is full.
const COLLECTION: Duration = Duration::from_secs(3600);

/// The history of every workspace.
pub struct Histories {
    pub store: Store,
    all: Mutex<IdleCache<History>>,
    indexes: Arc<index::Indexes>,
    next_collection: Mutex<Instant>,
}

impl Histories {
    pub fn new(store: Store) -> Self {
        // Not at once: the first call is probably waiting.
        Self {
            store,
            all: Mutex::default(),
            indexes: Arc::default(),
            next_collection: Mutex::new(Instant::now() + Duration::from_secs(20)),
        }
    }

    /// The history of a session's workspace, which from now on keeps that session's secrets out of the store too.
    pub async fn join(&self, session: &WorkspaceSpec) -> io::Result<Arc<History>> {
        let (secrets, protected) = (session.secrets.clone(), session.protected.clone());
        let (workspace, lists) = (session.path.clone(), Lists { secrets, protected, grants: session.write.clone() });
        let Lists { secrets, protected, grants } =
            self.store.ask(|reply| Ask::Remember(workspace.into(), lists, reply)).await?;
        let workspace = WorkspaceSpec {
            spelling: session.path.clone(),
            writable: true,
            read: Vec::new(),
            write: grants,
            sockets: Vec::new(),
            secrets,
            protected,
            ..session.clone()
        };
        let abi = landlock_abi().map_err(io::Error::other)?;
        let mut all = lock(&self.all);
        if let Some(history) = all.iter().find(|history| history.workspace() == workspace.path) {
            history.set_settings(workspace);
            return Ok(Arc::clone(history));
        }
        Ok(all.add(History::new(self.store.clone(), Arc::clone(&self.indexes), abi, workspace)))
    }

    fn find(&self, workspace: &Path) -> Option<Arc<History>> {
        lock(&self.all).iter().find(|history| history.workspace() == workspace).cloned()
    }

    /// The history of a canonical workspace, for the operator. No session need be open.
    pub async fn of(&self, dirs: &Dirs, config: &Config, workspace: &Path) -> io::Result<Arc<History>> {
        if let Some(history) = self.find(workspace) {
            return Ok(history);
        }
        let home = real(&dirs.home);
        let text = |(name, value): (OsString, OsString)| Some((name.into_string().ok()?, value.into_string().ok()?));
        let spec = WorkspaceSpec {
            path: workspace.to_owned(),
            global_git: GlobalGit::read(&std::env::vars_os().filter_map(text).collect(), Some(&home)),
            never_expose: [&dirs.home, &dirs.config, &dirs.state, &dirs.runtime].map(|dir| real(dir)).to_vec(),
            unrecorded: unrecorded(dirs, config),
            home: Some(home),
            ..WorkspaceSpec::default()
        };
        self.join(&spec).await
    }

    /// Drops the histories and the indexes that nobody has used for a while, and collects the store when that is due.
    pub fn expire(&self) {
        let mut all = lock(&self.all);
        if all.iter().any(|history| history.running.load(Ordering::Relaxed) > 0) {
            self.store.owner.beat();
        }
        all.expire(History::retire);
        lock(&self.indexes).expire(|_| false);
        if all.iter().next().is_none() {
            self.store.rest();
        }

        let mut next = lock(&self.next_collection);
        if Instant::now() >= *next {
            *next = Instant::now() + COLLECTION;
            self.store.tell(Ask::Collect);
        }
    }

    /// Lets undos and applies finish, and records what inotify has missed.
    pub async fn shut_down(&self) {
        let all = std::mem::take(&mut *lock(&self.all));
        for history in all.iter() {
            history.shut_down().await;
        }
    }
}

/// What undo leaves out by the operator's word, and Palier's own directories, where a workspace holds them.
pub fn unrecorded(dirs: &Dirs, config: &Config) -> Vec<PathBuf> {
    config.undo_exclude.iter().chain([&dirs.state, &dirs.runtime]).map(|path| real(path)).collect()
}
