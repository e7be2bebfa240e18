//! What [`serve`](crate::serve) takes, and how it fails.

use std::path::PathBuf;

use palier_api::client::Server;
use palier_api::v1;
use palier_policy::Dirs;

/// What to serve, and how.
pub struct Options {
    /// Where the daemon listens.
    pub dirs: Dirs,
    /// A remote daemon to use instead.
    pub server: Option<Server>,
    /// The program to start as the daemon, if none runs.
    pub program: PathBuf,
    /// The session to open. If that fails, its text is what the client is told.
    pub session: Result<v1::OpenSessionRequest, String>,
    /// Whether a client that has elicitation is asked. `palier approve` is asked either way.
    pub elicitation: bool,
    /// The form of its results.
    pub results: Results,
    /// Tells the operator something, other than on standard output.
    pub note: fn(&str),
}

/// The form in which a client gets results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    /// One object with every field, as structured content and as text.
    Json,
    /// The output, and then only what is unusual.
    Text,
}

/// Why serving ended badly.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No session ever opened. The cause has gone to [`Options::note`], and to the client if it asked.
    #[error("no session was opened")]
    NoSession,
    /// The client does not speak MCP.
    #[error("the MCP handshake failed: {0}")]
    Handshake(String),
}
