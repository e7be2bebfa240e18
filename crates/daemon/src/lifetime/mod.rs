//! The daemon's process, from its start to its stop.

mod manager;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use palier_policy::Dirs;
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::manager::Manager;
use crate::daemon::Daemon;
use crate::error::Error;
use crate::listen::Claim;
use crate::service::{Ports, Servers};
use crate::task::spawn;
use crate::{limits, traces};

/// Serves until SIGTERM or SIGINT, or until there has been no session and no approver for `idle_exit`. SIGHUP reloads
/// the config.
///
/// It takes over the process: call it before opening any file or starting any thread.
pub fn serve(dirs: Dirs, idle_exit: Option<Duration>) -> Result<(), Error> {
    // This also lets go of a starter's pipes, which would keep their readers waiting.
    let (manager, sockets) = Manager::take_over().map_err(std::io::Error::other)?;
    if idle_exit.is_some() && sockets.is_empty() {
        // Started on demand, the daemon must outlive its starter's terminal. This fails only for a process group
        // leader, such as a job that a person started from their shell.
        let _ = rustix::process::setsid();
    }
    limits::raise_open_files();
    // One thread: calls are short waits on workers, and waking a second thread would cost more than most of them.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        tokio::select! {
            served = run(dirs, idle_exit, &manager, sockets) => served,
            never = manager.feed_watchdog() => match never {},
        }
    });
    runtime.shutdown_timeout(Duration::from_secs(1));
    served
}

async fn run(dirs: Dirs, idle_exit: Option<Duration>, manager: &Manager, sockets: Vec<OwnedFd>) -> Result<(), Error> {
    palier_sandbox::memory::release_large_blocks();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let mut claim = Claim::take(&dirs, sockets).await?;
    let on_demand = idle_exit.is_some() && !claim.is_inherited();
    let (daemon, ports) = match start(dirs, on_demand).await {
        Ok(started) => started,
        Err(error) => return give_up(&mut claim, error).await,
    };
    // A remote client cannot start a daemon that has exited.
    let is_remote = ports.serves_remote_clients();
    let idle_exit = idle_exit.filter(|_| !is_remote);
    let mut servers = Servers::start(&daemon, claim.listen()?, ports);
    spawn(tidy_up(Arc::clone(&daemon)));
    tracing::info!(sockets = %daemon.dirs.runtime.display(), version = env!("CARGO_PKG_VERSION"), "serving");
    manager.tell(&[NotifyState::Ready, NotifyState::Status("Serving")]);

    let reason = tokio::select! {
        failure = servers.failure() => Err(Error::Serve(failure)),
        _ = terminate.recv() => Ok("SIGTERM"),
        _ = interrupt.recv() => Ok("SIGINT"),
        reason = expire_until_stopped(&daemon, &claim, idle_exit) => Ok(reason),
        never = reload_on(hangup, &daemon, manager) => match never {},
    };
    manager.tell(&[NotifyState::Stopping, NotifyState::Status("Closing sessions")]);
    if let Some(listen) = daemon.listen().filter(|_| is_remote) {
        // Clients stay connected meanwhile, so prompts can be answered and results fetched. A second signal ends it.
        tokio::select! {
            _ = tokio::time::timeout(listen.drain_timeout, daemon.sessions.drain()) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
    // From here on a client waits for the next daemon, or starts it. Running calls still get their results out.
    claim.stop_listening();
    servers.stop_accepting();
    let shut_down = daemon.shut_down().await;
    servers.drain().await;
    traces::stop().await;
    shut_down?;
    tracing::info!(reason = reason?, "stopped");
    Ok(())
}

/// A daemon that a command has started `on_demand` opens no port and exports no trace: it is there for that command, and soon exits.
async fn start(dirs: Dirs, on_demand: bool) -> Result<(Arc<Daemon>, Ports), Error> {
    let daemon = Daemon::open(dirs, on_demand).await?;
    if on_demand {
        return Ok((daemon, Ports::default()));
    }
    traces::start().map_err(Error::Traces)?;
    let ports = Ports::open(&daemon).await?;
    Ok((daemon, ports))
}

/// The upkeep that has to wait for the store.
async fn tidy_up(daemon: Arc<Daemon>) {
    while !daemon.sessions.is_stopping() {
        daemon.remove_empty_workspaces().await;
        daemon.clients.measure(daemon.store()).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Tells the clients that wait on a manager's sockets why there will be no daemon. Left waiting, they would have it
/// started again and again, until the manager closed the sockets.
async fn give_up(claim: &mut Claim, error: Error) -> Result<(), Error> {
    if claim.is_inherited() {
        let status = tonic::Status::unavailable(format!("the daemon cannot start: {error}"));
        let servers = Servers::refusing(status, claim.listen()?);
        // The units' start limit counts on this much time between two attempts.
        tokio::time::sleep(Duration::from_secs(1)).await;
        servers.drain().await;
    }
    Err(error)
}

async fn reload_on(mut hangup: Signal, daemon: &Daemon, manager: &Manager) -> std::convert::Infallible {
    while hangup.recv().await.is_some() {
        let now = NotifyState::monotonic_usec_now();
        manager.tell(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(now)));
        let status = match daemon.reload().await {
            Ok(()) => {
                tracing::info!("reloaded the config");
                "Serving".to_owned()
            }
            Err(error) => {
                tracing::error!("kept the last good config: {error}");
                format!("Serving with the last good config: {error}")
            }
        };
        manager.tell(&[NotifyState::Ready, NotifyState::Status(&status)]);
    }
    std::future::pending().await
}

/// Expires what is unused, and returns when the daemon should stop.
async fn expire_until_stopped(daemon: &Daemon, claim: &Claim, idle_exit: Option<Duration>) -> &'static str {
    /// Pages that are given back and soon needed again cost a fault each.
    const TRIM: Duration = Duration::from_secs(10);
    let mut trimmed = Instant::now();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        daemon.expire();
        if trimmed.elapsed() > TRIM {
            palier_sandbox::memory::give_back();
            trimmed = Instant::now();
        }
        if !claim.is_reachable() {
            return "its socket was removed or replaced";
        }
        if idle_exit.is_some_and(|idle| daemon.sessions.empty_for(idle)) && !daemon.prompts.has_watchers() {
            return "idle";
        }
    }
}
