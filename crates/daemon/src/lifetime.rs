//! The daemon's process, from its start to its stop.

use std::sync::Arc;
use std::time::Duration;

use palier_policy::Dirs;
use tokio::signal::unix::{SignalKind, signal};

use crate::listen::{self, Listeners};
use crate::{Daemon, Error, limits, service};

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
    let daemon = Daemon::open(dirs)?;
    let Listeners { agent, operator } = claim.listen()?;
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
    daemon.shut_down().await?;
    tracing::info!(reason = reason?, "stopped");
    Ok(())
}

/// Expires what is unused, and returns when the daemon should stop.
async fn tend(daemon: &Daemon, claim: &listen::Claim, idle_exit: Option<Duration>) -> &'static str {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        daemon.expire();
        if !claim.is_reachable() {
            return "its socket was removed";
        }
        if idle_exit.is_some_and(|idle| daemon.sessions.empty_for(idle)) && !daemon.prompts.has_watchers() {
            return "idle";
        }
    }
}
