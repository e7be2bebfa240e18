//! The Palier daemon: sessions, approvals, and the two gRPC services.
//!
//! It holds no privilege and opens no workspace path on an agent's behalf; workers do. One call goes one way through
//! [`call`]: parse, decide, ask if needed, record, run in a worker, record, reply.

mod call;
mod id;
mod limits;
mod listen;
mod probe;
mod prompts;
mod redact;
mod service;
mod session;
mod shell;
mod why;
mod worker;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use palier_policy::{Config, Dirs};
use palier_store::{Audit, Retention};
use tokio::signal::unix::{SignalKind, signal};

use crate::listen::Listeners;
pub use crate::probe::probe;
use crate::prompts::Prompts;
use crate::session::Sessions;
use crate::shell::Indexes;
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
    audit: Audit,
    sessions: Sessions,
    prompts: Prompts,
    indexes: Indexes,
    /// The cgroup under which commands get their own, if one was delegated.
    cgroup: Option<PathBuf>,
    /// Once namespaces have worked, a failure to make them refuses the session. An agent that uses them all up must
    /// not be able to move the next session to the weaker tier.
    namespaces_worked: AtomicBool,
}

/// Serves until SIGTERM or SIGINT, or until there has been no session and no approver for `idle_exit`.
///
/// It takes over the process: call it before opening any file.
pub fn serve(dirs: Dirs, idle_exit: Option<Duration>) -> Result<(), Error> {
    if idle_exit.is_some() {
        // Started on demand, the daemon must outlive its starter's terminal. This fails only for a process group
        // leader, such as a job that a person started from their shell.
        let _ = rustix::process::setsid();
        // Nor may it hold its starter's pipes open, which would keep their readers waiting.
        palier_sandbox::process::close_inherited().map_err(std::io::Error::other)?;
    }
    limits::raise_open_files();
    // One thread: calls are short waits on workers, and waking a second thread would cost more than most of them.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(run(dirs, idle_exit));
    runtime.shutdown_timeout(Duration::from_secs(1));
    served
}

async fn run(dirs: Dirs, idle_exit: Option<Duration>) -> Result<(), Error> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let claim = listen::Claim::take(&dirs)?;
    let config = Config::load(&dirs)?;
    let max_age = Duration::from_secs(u64::from(config.audit_retention_days) * 24 * 3600);
    let retention = Retention { max_age, max_bytes: config.audit_max_size };
    let audit = Audit::open(&dirs.state, retention)?;
    let Listeners { agent, operator } = claim.listen()?;
    let daemon = Arc::new(Daemon {
        cgroup: shell::delegated_cgroup(),
        dirs,
        audit,
        sessions: Sessions::default(),
        prompts: Prompts::default(),
        indexes: Indexes::default(),
        namespaces_worked: AtomicBool::new(false),
    });
    tracing::info!(sockets = %daemon.dirs.runtime.display(), version = env!("CARGO_PKG_VERSION"), "serving");

    // The services go on answering while sessions close, so that running calls still get their results out.
    let mut services = tokio::spawn(service::serve(Arc::clone(&daemon), agent, operator));
    let reason = tokio::select! {
        stopped = &mut services => Err(Error::Serve(stopped.unwrap_or_else(Box::from))),
        _ = terminate.recv() => Ok("SIGTERM"),
        _ = interrupt.recv() => Ok("SIGINT"),
        reason = tend(&daemon, &claim, idle_exit) => Ok(reason),
    };
    claim.stop_listening();
    daemon.sessions.close_all().await;
    daemon.audit.flush()?;
    tracing::info!(reason = reason?, "stopped");
    Ok(())
}

/// Expires what is unused, and returns when the daemon should stop.
async fn tend(daemon: &Daemon, claim: &listen::Claim, idle_exit: Option<Duration>) -> &'static str {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        daemon.sessions.expire();
        daemon.indexes.expire();
        if !claim.is_reachable() {
            return "its socket was removed";
        }
        if idle_exit.is_some_and(|idle| daemon.sessions.empty_for(idle)) && !daemon.prompts.has_watchers() {
            return "idle";
        }
    }
}

/// Locks a mutex. Every critical section here leaves its data whole, so one call's panic need not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
