//! The one way out of a sandbox's network.
//!
//! Commands live in a network namespace that has only a loopback. The listeners given to [`Proxy::serve`] and
//! [`Proxy::forward`] are bound in there, while the connections that they lead to are made out here, and only to
//! granted hosts. Everything that a command sends is hostile.
//!
//! A request goes one way: `http` parses it, `route` judges the name and then its addresses, `relay` carries the bytes.

mod connection;
mod http;
mod lease;
mod relay;
mod route;
#[cfg(test)]
mod tests;
mod upstream;

use std::io;
use std::sync::Arc;

use palier_policy::Hosts;
use tokio::net::TcpListener;

pub use connection::{Connection, Reason};
pub use lease::Lease;
pub use upstream::Upstream;

/// Told of every attempt to connect, before any byte is carried. It runs on the runtime and must not block.
pub type Observer = Arc<dyn Fn(Connection) + Send + Sync>;

/// One session's proxy. Clones share their leases.
#[derive(Clone)]
pub struct Proxy(Arc<route::Router>);

impl Proxy {
    /// A proxy to `hosts`.
    pub fn new(hosts: Hosts, upstream: Upstream, observer: Observer) -> Self {
        Self(Arc::new(route::Router::new(hosts, upstream, observer)))
    }

    /// Serves `CONNECT` and plain HTTP. It never returns; dropping the future ends all its connections.
    pub async fn serve(&self, listener: TcpListener) {
        relay::accept(listener, |client| http::serve(Arc::clone(&self.0), client)).await;
    }

    /// Carries each connection to `port` of the host's loopback, while the proxy's hosts or a lease grant that port.
    /// Plain TCP has no place for a token, so a lent port is open to all of the session's commands.
    ///
    /// It never returns; dropping the future ends all its connections.
    pub async fn forward(&self, listener: TcpListener, port: u16) {
        relay::accept(listener, |client| {
            let router = Arc::clone(&self.0);
            async move {
                if let Ok((server, term)) = router.forward(port).await {
                    term.limit(relay::splice(client, server)).await;
                }
            }
        })
        .await;
    }

    /// Adds `extra` for requests whose proxy password is the lease's token. Fails only if the system has no randomness.
    pub fn lend(&self, extra: Hosts) -> io::Result<Lease> {
        self.0.leases.lend(extra)
    }
}
