//! The messages between the daemon and the proxy's worker.
//!
//! The daemon sends a [`Job`] for each connection that it accepts. With it comes a socket for that connection alone, on
//! which the worker makes its [`Request`]s. So a slow lookup holds up no other connection, and the worker cannot have
//! more requests under way than the daemon has accepted connections. Closing that socket says that the job is done.

use std::time::Duration;

use palier_channel::Reply;
use palier_policy::RequestFilter;
use serde::{Deserialize, Serialize};

use crate::connection::{Connection, Use};

/// What the worker is to do with a connection. Its descriptors are the socket for requests, then the command's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Job {
    /// Serve it as an HTTP proxy.
    Http,
    /// Relay it to the server whose socket is the third descriptor.
    Relay,
    /// Serve it as this port of the host's loopback, for which there is a credential.
    Localhost(u16),
}

/// Everything that the worker can ask of the daemon.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Connect to a host. This ends the connection that the previous `Open` made.
    Open(Target, Reply<Opened>),
    /// The upstream proxy did not give a tunnel on the latest connection, for this reason. The answer is what was
    /// recorded.
    UpstreamFailed(String, Reply<Connection>),
    /// A request on the latest connection named a credential. There is no answer.
    Used(Use),
}

/// The most bytes in a host, a password or a reason. It is more than any valid host or token has, so cutting one to this
/// length cannot make it valid.
pub(crate) const MAX_TEXT_BYTES: usize = 300;

/// Where a client wants to go.
#[derive(Serialize, Deserialize)]
pub(crate) struct Target {
    pub host: String,
    pub port: u16,
    pub purpose: Purpose,
    /// The client's proxy password, which may be the token of a lease.
    pub token: Option<Vec<u8>>,
}

/// What a client wants of a host.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// `CONNECT`.
    Tunnel,
    /// One plain HTTP request.
    Request,
}

/// The answer to [`Request::Open`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Opened {
    /// The socket that comes with this reaches the host, or else the upstream proxy that is described.
    Connected(Option<Via>, Option<Interception>),
    Failed(Connection),
}

/// What the worker needs to put credentials into the requests to one host.
#[derive(Serialize, Deserialize)]
pub(crate) struct Interception {
    pub tokens: Vec<Token>,
    /// A certificate for that host alone, and its key, in DER. The authority's own key stays in the daemon.
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// A credential with its value.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Token {
    pub name: String,
    pub placeholder: String,
    pub value: String,
    pub filters: Vec<RequestFilter>,
}

/// How to speak to the user's upstream proxy.
#[derive(Serialize, Deserialize)]
pub(crate) struct Via {
    /// The value of `Proxy-Authorization`.
    pub credentials: Option<Vec<u8>>,
    /// How long it has to answer a `CONNECT`.
    pub time_left: Duration,
}
