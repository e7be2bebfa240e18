//! The listener: a worker that reads what strangers send to the daemon's TCP ports, so that the daemon does not.
//!
//! The daemon accepts each connection, and hands it over with one end of a Unix socket. What the listener sends there
//! depends on its [`Duty`]. It can open no file and connect nowhere.

mod metrics;
mod tls;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use palier_channel::{Incoming, Outgoing};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};

/// How long a connection has for its handshake, or for its request for metrics.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// What a listener does with its connections.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Duty {
    /// Opens mutual TLS. It sends a frame with a `Result<Peer, String>`, and then relays the connection in the clear.
    Tls(Certificates),
    /// Answers one HTTP request. It sends a frame with a [`Page`], and the daemon writes that page's text. A daemon that
    /// is stopping has no text for its health.
    Metrics,
}

/// What a client of the metrics port asks for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Page {
    Metrics,
    Health,
}

/// The contents of the files that `[listen]` names, in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificates {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    pub client_ca: Vec<u8>,
    pub operator_ca: Option<Vec<u8>>,
}

/// Leaves out the key.
impl std::fmt::Debug for Certificates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificates").finish_non_exhaustive()
    }
}

/// A client whose certificate has been verified.
#[derive(Debug, Serialize, Deserialize)]
pub struct Peer {
    /// Its first URI, or else its common name, or else its first DNS name.
    pub name: Option<String>,
    /// Whether it comes from `operator_ca`, and not from `client_ca`.
    pub is_operator: bool,
    /// When its certificate expires.
    pub expires: SystemTime,
}

/// A listener that is ready for its duty.
pub struct Listener(Option<Arc<tls::Acceptor>>);

impl Listener {
    /// An error names the key of `[listen]` whose file is wrong.
    pub fn new(duty: Duty) -> Result<Self, String> {
        Ok(Self(match duty {
            Duty::Tls(certificates) => Some(tls::Acceptor::new(&certificates)?.into()),
            Duty::Metrics => None,
        }))
    }

    /// Serves the connections that come on `jobs`, which must not block, until the daemon closes it.
    pub async fn serve(self, jobs: OwnedFd) -> io::Result<()> {
        let (jobs, mut incoming) = (UnixStream::from_std(jobs.into())?, Incoming::default());
        while let Some(((), files)) = jobs.async_io(Interest::READABLE, || incoming.receive(jobs.as_fd())).await? {
            // With no descriptors left, some do not arrive. Dropping the others ends the connection.
            let Ok([client, daemon]) = <[OwnedFd; 2]>::try_from(files) else { continue };
            let (client, daemon) = (TcpStream::from_std(client.into())?, UnixStream::from_std(daemon.into())?);
            match self.0.clone() {
                Some(acceptor) => drop(tokio::spawn(async move { acceptor.serve(client, daemon).await })),
                None => drop(tokio::spawn(metrics::serve(client, daemon))),
            }
        }
        Ok(())
    }
}

/// Sends the first frame on a connection's socket.
async fn greet(daemon: &UnixStream, greeting: &impl Serialize) -> io::Result<()> {
    let mut frame = Outgoing::new(greeting, &[])?;
    daemon.async_io(Interest::WRITABLE, || frame.send(daemon.as_fd())).await
}
