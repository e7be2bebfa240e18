//! What all sessions share.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use palier_policy::{Config, Dirs, FileError, Listen};
use palier_store::{Audit, Retention};

use crate::clients::Clients;
use crate::empty_workspaces::EmptyWorkspaces;
use crate::error::Error;
use crate::executor::Executors;
use crate::history::{Histories, History};
use crate::homes;
use crate::prompts::Prompts;
use crate::session::Sessions;
use crate::store::Store;
use crate::sync::lock;
use crate::task::{spawn_blocking, unblock};

/// How often unused homes are looked for.
const HOME_EXPIRY: Duration = Duration::from_secs(3600);

pub struct Daemon {
    pub dirs: Dirs,
    /// Whether the config is an earlier daemon's. It then serves for undo, but no session may open under it.
    config_is_inherited: AtomicBool,
    pub audit: Audit,
    pub sessions: Arc<Sessions>,
    pub prompts: Arc<Prompts>,
    pub executors: Executors,
    pub clients: Clients,
    pub empty_workspaces: EmptyWorkspaces,
    next_home_expiry: Mutex<Instant>,
}

impl Daemon {
    /// Reads the config, opens the stores, and finishes off what a daemon that was killed has left. Only the holder of
    /// the runtime directory may call it.
    ///
    /// A daemon that a command has started `on_demand` outlives a mistake in the config, so that undo still works.
    pub async fn open(dirs: Dirs, on_demand: bool) -> Result<Arc<Self>, Error> {
        let loaded = Config::load_and_keep(&dirs);
        let config_is_inherited = loaded.is_err().into();
        let config = loaded.or_else(|error| Config::last_good(&dirs).filter(|_| on_demand).ok_or(error))?;
        // Before any worker starts, since the daemon takes only a cgroup in which it is alone.
        let cgroup = crate::shell::delegated_cgroup();
        let audit = Audit::open(&dirs.state, retention(config.audit_retention_days, config.audit_max_size))?;
        let store = Store::open(&dirs.state, retention(config.undo_retention_days, config.undo_max_size)).await;
        let histories = Histories::new(store.map_err(Error::Undo)?);
        histories.recover_at_start(&dirs, &config).await?;
        let executors = Executors::new(&dirs, histories, cgroup);
        let sessions = Arc::new(Sessions::new(dirs.clone(), config));
        Ok(Arc::new(Self {
            config_is_inherited,
            clients: Clients::default(),
            empty_workspaces: EmptyWorkspaces::new(&dirs),
            dirs,
            audit,
            sessions,
            prompts: Arc::default(),
            executors,
            next_home_expiry: Instant::now().into(),
        }))
    }

    pub fn config(&self) -> Config {
        lock(&self.sessions.config).clone()
    }

    pub fn listen(&self) -> Option<Listen> {
        lock(&self.sessions.config).listen.clone()
    }

    /// The refusal of a remote client, once `[listen]` has been taken out of the config.
    pub fn no_longer_listens() -> tonic::Status {
        tonic::Status::unavailable("the daemon no longer serves remote clients")
    }

    /// The config for a session that opens while the file has a mistake, if there is one.
    pub fn fallback_config(&self) -> Option<Config> {
        (!self.config_is_inherited.load(Ordering::Relaxed)).then(|| self.config())
    }

    pub fn store(&self) -> &Store {
        &self.executors.histories.store
    }

    /// Reads the config again. If it is bad, the last good one stays.
    pub async fn reload(&self) -> Result<(), FileError> {
        let dirs = self.dirs.clone();
        self.take_config(unblock(move || Config::load_and_keep(&dirs)).await?);
        Ok(())
    }

    pub fn take_config(&self, new: Config) {
        let undo_retention = |config: &Config| retention(config.undo_retention_days, config.undo_max_size);
        let mut config = lock(&self.sessions.config);
        if undo_retention(&config) != undo_retention(&new) {
            self.store().set_retention(undo_retention(&new));
        }
        *config = new;
        self.config_is_inherited.store(false, Ordering::Relaxed);
    }

    /// The history of a canonical workspace, for the operator. Another daemon that shares the store may have died.
    pub async fn history_of(&self, workspace: &Path) -> std::io::Result<Arc<History>> {
        let (histories, config) = (&self.executors.histories, self.config());
        histories.recover(&self.dirs, &config).await?;
        histories.of(&self.dirs, &config, workspace).await
    }

    /// Lets go of what has gone unused.
    pub fn expire(&self) {
        self.sessions.expire();
        self.executors.expire();
        let mut next = lock(&self.next_home_expiry);
        if Instant::now() >= *next {
            *next = Instant::now() + HOME_EXPIRY;
            let (state, age) = (self.dirs.state.clone(), self.home_retention());
            spawn_blocking(move || homes::expire(&state, age));
        }
    }

    /// Deletes the empty workspaces whose sessions have closed, with their history.
    pub async fn remove_empty_workspaces(&self) {
        for workspace in self.empty_workspaces.unused() {
            let forgotten = async { self.history_of(&workspace).await?.forget().await };
            if let Err(error) = forgotten.await {
                tracing::warn!(?workspace, %error, "cannot forget the history of an empty workspace");
            }
            unblock(self.empty_workspaces.removal(&workspace)).await;
            self.clients.forget(&workspace);
        }
    }

    pub fn home_retention(&self) -> Duration {
        days(lock(&self.sessions.config).home_retention_days)
    }

    /// Lets writes finish, ends everything else, and leaves the stores whole.
    pub async fn shut_down(&self) -> Result<(), Error> {
        self.sessions.close_all().await;
        self.remove_empty_workspaces().await;
        self.executors.shut_down().await;
        let audit = self.audit.clone();
        Ok(unblock(move || audit.flush()).await?)
    }
}

fn retention(max_days: u32, max_bytes: u64) -> Retention {
    Retention { max_age: days(max_days), max_bytes }
}

fn days(number: u32) -> Duration {
    Duration::from_secs(u64::from(number) * 24 * 3600)
}
