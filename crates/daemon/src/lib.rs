//! The Palier daemon: sessions, approvals, and the two gRPC services.
//!
//! It holds no privilege and opens no workspace path on an agent's behalf; workers do. One call goes one way through
//! [`call`]: parse, decide, ask if needed, record, run in a worker, record, reply.

mod audit;
mod call;
mod container;
mod history;
mod id;
mod idle_cache;
mod lifetime;
mod limits;
mod listen;
mod outputs;
mod parser;
mod probe;
mod prompts;
mod redact;
mod service;
mod session;
mod shell;
mod store;
mod sync;
mod why;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use palier_policy::{Config, Dirs};
use palier_store::{Audit, Retention};

use crate::container::Containers;
use crate::history::{Histories, History};
pub use crate::lifetime::serve;
pub use crate::probe::probe;
use crate::prompts::Prompts;
use crate::session::Sessions;
use crate::shell::Indexes;
use crate::store::Store;
use crate::sync::lock;
pub use crate::why::{Action, Explanation, explain};

/// Why the daemon could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One daemon serves one runtime directory.
    #[error("another daemon is already serving {}", .0.display())]
    AlreadyRunning(PathBuf),
    /// A directory or a socket cannot be used.
    #[error("cannot use {}: {error}", path.display())]
    Path { path: PathBuf, error: std::io::Error },
    /// `config.toml` is wrong.
    #[error(transparent)]
    Config(#[from] palier_policy::FileError),
    /// The audit log cannot be opened.
    #[error(transparent)]
    Audit(#[from] palier_store::Error),
    /// The undo store cannot be opened.
    #[error(transparent)]
    Undo(std::io::Error),
    /// The server failed.
    #[error("cannot serve: {0}")]
    Serve(Box<dyn std::error::Error + Send + Sync>),
    /// The runtime failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// What all sessions share.
struct Daemon {
    dirs: Dirs,
    /// The last config that could be read.
    config: Mutex<Config>,
    audit: Audit,
    sessions: Sessions,
    prompts: Prompts,
    indexes: Indexes,
    histories: Histories,
    containers: Containers,
    /// The cgroup under which commands get their own, if one was delegated.
    cgroup: Option<PathBuf>,
    /// Once namespaces have worked, a failure to make them refuses the session. An agent that uses them all up must
    /// not be able to move the next session to the weaker tier.
    namespaces_worked: AtomicBool,
}

impl Daemon {
    /// Reads the config, opens the store, and finishes off what a daemon that was killed has left. Only the holder of
    /// the runtime directory may.
    async fn open(dirs: Dirs) -> Result<Arc<Self>, Error> {
        let config = Config::load(&dirs)?;
        let audit = Audit::open(&dirs.state, retention(config.audit_retention_days, config.audit_max_size))?;
        let undo = Store::open(&dirs.state, retention(config.undo_retention_days, config.undo_max_size))
            .await
            .map_err(Error::Undo)?;
        let histories = Histories::new(undo);
        histories.recover_at_start(&dirs, &config).await?;
        Ok(Arc::new(Self {
            cgroup: shell::delegated_cgroup(),
            config: Mutex::new(config),
            containers: Containers::new(&dirs, &histories.store.owner),
            dirs,
            audit,
            sessions: Sessions::default(),
            prompts: Prompts::default(),
            indexes: Indexes::new(histories.store.clone()),
            histories,
            namespaces_worked: AtomicBool::new(false),
        }))
    }

    /// Reads the config again. If it is bad, the last good one stays.
    fn reload(&self) -> Result<(), palier_policy::FileError> {
        let config = Config::load(&self.dirs)?;
        self.histories.store.set_retention(retention(config.undo_retention_days, config.undo_max_size));
        *lock(&self.config) = config;
        Ok(())
    }

    /// The history of a canonical workspace, for the operator. Another daemon that shares the store may have died.
    async fn history_of(&self, workspace: &Path) -> std::io::Result<Arc<History>> {
        let config = lock(&self.config).clone();
        self.histories.recover(&self.dirs, &config).await?;
        self.histories.of(&self.dirs, &config, workspace).await
    }

    /// Lets go of what has gone unused.
    fn expire(&self) {
        self.sessions.expire();
        self.indexes.expire();
        self.histories.expire();
    }

    /// Lets writes finish, ends everything else, and leaves the store whole.
    async fn shut_down(&self) -> Result<(), Error> {
        self.sessions.close_all().await;
        self.containers.shut_down().await;
        self.histories.shut_down().await;
        self.histories.store.shut_down().await;
        Ok(self.audit.flush()?)
    }
}

fn retention(days: u32, max_bytes: u64) -> Retention {
    Retention { max_age: Duration::from_secs(u64::from(days) * 24 * 3600), max_bytes }
}
