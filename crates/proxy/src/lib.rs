//! The one way out of a sandbox's network.
//!
//! Commands live in a network namespace that has only a loopback. The listeners given to [`Proxy::serve`] and
//! [`Proxy::forward`] are bound in there, while the connections that they lead to are made outside, and only to granted
//! hosts. Everything that a command or a server sends is hostile, so the work is split between two processes:
//!
//! | files | process | job |
//! |---|---|---|
//! | `daemon/` | the daemon | Accepts, judges, resolves, connects and records. It reads no byte from a TCP socket. |
//! | `confined/` | a worker for each session | Parses HTTP, relays bytes, and puts credentials into requests. It can neither make nor connect a socket. |
//! | `protocol.rs`, `wire.rs`, `connection.rs` | both | What they say to each other. |
//!
//! A worker that has been taken over sees its session's traffic and credentials, and can ask for what the session's commands
//! can. If the user has an upstream proxy, it can do more: it is handed connections to that proxy and the credentials for it,
//! and so can reach whatever that proxy allows.

pub mod confined;
mod connection;
mod daemon;
mod protocol;
#[cfg(test)]
mod tests;
mod wire;

pub use connection::{Connection, Reason, Use};
pub use daemon::{Answer, Asker, Authority, Lease, Observer, Process, Proxy, Secret, Spawner, Upstream, UseObserver};
