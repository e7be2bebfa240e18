//! Serves a Palier session to an MCP client, over standard input and output.
//!
//! It decides nothing. The tools, their results and their prompts are the daemon's: `link` holds the session, `call`
//! follows one call there, and `server` speaks to the client. `form` and `message` turn a prompt into an elicitation.

mod call;
mod elicit;
mod form;
mod link;
mod message;
mod progress;
mod server;

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use palier_api::v1;
use palier_policy::Dirs;
use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;

use crate::link::Links;
use crate::server::Server;

/// What to serve, and how.
pub struct Options {
    /// Where the daemon listens.
    pub dirs: Dirs,
    /// The program to start as the daemon, if none runs.
    pub program: PathBuf,
    /// The session to open. If that fails, its text is what the client is told.
    pub session: Result<v1::OpenSessionRequest, String>,
    /// Whether a client that has elicitation is asked. `palier approve` is asked either way.
    pub elicitation: bool,
    /// Tells the operator something, other than on standard output.
    pub note: fn(&str),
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

/// Serves until the client goes, then closes the session and waits until its commands have ended.
pub async fn serve(options: Options) -> Result<(), Error> {
    let links = Arc::new(Links::new(options));
    // A client reads the cause in the answers to its requests. A person at a terminal will send none.
    if links.current().await.is_err() && io::stdin().is_terminal() {
        return Err(Error::NoSession);
    }
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let transport = AsyncRwTransport::new_server(input, output).with_max_line_length(palier_api::MAX_REQUEST_BYTES);
    let served = match Server::new(Arc::clone(&links)).serve(transport).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    links.close().await?;
    served.map_err(Error::Handshake)
}

/// Nothing here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
