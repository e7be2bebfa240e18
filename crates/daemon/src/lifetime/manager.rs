//! The service manager, if one started the daemon: what it handed over, and what it is told.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use palier_sandbox::process::{self, SingleThreaded};
use sd_notify::NotifyState;

/// With no manager, this does nothing.
pub struct Manager {
    address: Option<OsString>,
    watchdog: Option<Duration>,
}

impl Manager {
    /// Takes the manager's sockets, closes every other inherited descriptor, and removes its variables from the
    /// environment. Podman would act on those: it mounts `NOTIFY_SOCKET` into its containers.
    pub fn take_over() -> palier_sandbox::Result<(Self, Vec<OwnedFd>)> {
        let watchdog = sd_notify::watchdog_enabled();
        if watchdog.is_some() {
            // The units' `WatchdogSignal`. It goes to every process, and the workers must live to clean up.
            process::exit_on_urgent_signal()?;
        }
        let alone = SingleThreaded::check()?;
        let [address, pid, count, ..] =
            ["NOTIFY_SOCKET", "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES", "WATCHDOG_PID", "WATCHDOG_USEC"]
                .map(|name| alone.take_variable(name));
        // They may have been meant for an ancestor, such as a socket-activated program that runs a client.
        let count = count.filter(|_| pid == Some(std::process::id().to_string().into()));
        let count = count.and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
        Ok((Self { address, watchdog }, process::take_inherited(count)?))
    }

    /// Reports a change of state.
    pub fn tell(&self, states: &[NotifyState<'_>]) {
        let Some(address) = &self.address else { return };
        let message: String = states.iter().map(|state| state.to_string().replace('\n', " ") + "\n").collect();
        if let Err(error) = send(address, &message) {
            tracing::warn!(%error, "cannot notify the service manager");
        }
    }

    /// Shows the manager that the event loop turns, for as long as this is polled.
    pub async fn feed_watchdog(&self) -> std::convert::Infallible {
        let Some(deadline) = self.watchdog.filter(|deadline| !deadline.is_zero()) else {
            return std::future::pending().await;
        };
        loop {
            self.tell(&[NotifyState::Watchdog]);
            tokio::time::sleep(deadline / 4).await;
        }
    }
}

/// `sd_notify::notify` reads the address from the environment each time, so it cannot be used.
fn send(address: &OsStr, message: &str) -> io::Result<()> {
    let address = match address.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(address),
    }?;
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.send_to_addr(message.as_bytes(), &address).map(drop)
}
