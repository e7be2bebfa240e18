//! Serves a Palier session to an MCP client, over standard input and output.
//!
//! It decides nothing. The tools, their results and their prompts are the daemon's: `connection` holds the session, `call`
//! follows one call there, and `server` speaks to the client. `form` and `message` turn a prompt into an elicitation,
//! and `results` and `text` turn a result into what the client gets.

mod backlog;
mod call;
mod connection;
mod elicit;
mod form;
mod message;
mod options;
mod progress;
mod results;
mod server;
mod text;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use rmcp::ServiceExt;
use rmcp::service::ServerInitializeError;
use rmcp::transport::async_rw::AsyncRwTransport;

use crate::backlog::Backlog;
use crate::connection::Connector;
pub use crate::options::{Error, Options, Results};
use crate::server::Server;

/// Serves until the client goes, then closes the session and waits until its commands have ended.
pub async fn serve(options: Options) -> Result<(), Error> {
    let connector = Arc::new(Connector::new(options));
    // A client is told the cause in the reply to each request. A person at a terminal sends no request, so exit.
    if connector.current().await.is_err() && io::stdin().is_terminal() {
        return Err(Error::NoSession);
    }
    let (input, output) = rmcp::transport::io::stdio_pipes();
    let transport = AsyncRwTransport::new_server(input, output).with_max_line_length(palier_api::MAX_REQUEST_BYTES);
    let served = match Server::new(Arc::clone(&connector)).serve(Backlog::new(transport)).await {
        Ok(running) => running.waiting().await.map(drop).map_err(|error| error.to_string()),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    };
    connector.close().await?;
    served.map_err(Error::Handshake)
}
