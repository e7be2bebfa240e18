//! Connects to the daemon, and starts one if none runs. The `palier` command is built on it.
//!
//! This is `examples/search.rs`:
//!
//! ```no_run
#![doc = include_str!("../../examples/search.rs")]
//! ```

mod socket;
mod start;
mod transfer;

use std::io;
use std::path::{Path, PathBuf};

use palier_policy::Dirs;
use tonic::transport::Channel;

pub use self::transfer::TransferError;
use crate::v1;
use crate::v1::agent_service_client::AgentServiceClient;
use crate::v1::operator_service_client::OperatorServiceClient;

/// A prompt can hold a diff of two files that each filled a request.
const MAX_RESPONSE_BYTES: usize = 4 * crate::MAX_REQUEST_BYTES;

/// Why there is no connection.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing listens on the sockets.
    #[error("no daemon is running: start one with `palier serve`")]
    NotRunning,
    /// A socket cannot be used, or another user's process is behind it.
    #[error("cannot connect to {}: {cause}", socket.display())]
    Connect { socket: PathBuf, cause: io::Error },
    /// The daemon's program cannot be run.
    #[error("cannot start {}: {cause}", program.display())]
    Spawn { program: PathBuf, cause: io::Error },
    /// The daemon's log cannot be opened.
    #[error("cannot open {}: {cause}", log.display())]
    Log { log: PathBuf, cause: io::Error },
    /// The daemon was run, and never listened.
    #[error("the daemon did not start: {last_line} (from {})", log.display())]
    Start { last_line: String, log: PathBuf },
}

/// Both of the daemon's services. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    /// Sessions and their calls.
    pub agent: AgentServiceClient<Channel>,
    /// Prompts, grants, undo and the list of sessions. Never let a model drive it.
    pub operator: OperatorServiceClient<Channel>,
}

impl Client {
    /// Connects to the daemon that is running.
    pub async fn connect(dirs: &Dirs) -> Result<Self, Error> {
        let agent = AgentServiceClient::new(socket::channel(dirs.agent_socket()).await?);
        let operator = OperatorServiceClient::new(socket::channel(dirs.operator_socket()).await?);
        Ok(Self {
            agent: agent.max_decoding_message_size(MAX_RESPONSE_BYTES),
            operator: operator.max_decoding_message_size(MAX_RESPONSE_BYTES),
        })
    }

    /// Connects, after starting `palier` as a daemon if none runs. That daemon exits when it has been idle a while.
    pub async fn connect_or_start(dirs: &Dirs, palier: &Path) -> Result<Self, Error> {
        match Self::connect(dirs).await {
            Err(Error::NotRunning) => start::start(dirs, palier).await,
            connected => connected,
        }
    }

    /// Runs one tool call. A refusal is a result; an error is a fault of the request or of the daemon.
    pub async fn invoke(&mut self, session: &str, tool: v1::tool_call::Tool) -> Result<v1::ToolResult, tonic::Status> {
        let request =
            v1::InvokeRequest { session_id: session.to_owned(), call: Some(v1::ToolCall { tool: Some(tool) }) };
        let response = self.agent.invoke(request).await?.into_inner();
        response.result.ok_or_else(|| tonic::Status::internal("the daemon sent no result"))
    }
}

/// The code for a call that ended in a `fault` of gRPC's, for clients that give it as a result.
pub fn code_of(fault: &tonic::Status) -> v1::ErrorCode {
    use tonic::Code;
    match fault.code() {
        // A status has a source only if it comes from the transport, and not from the daemon.
        _ if std::error::Error::source(fault).is_some() => v1::ErrorCode::Unavailable,
        Code::InvalidArgument => v1::ErrorCode::InvalidArgument,
        Code::NotFound => v1::ErrorCode::NotFound,
        Code::PermissionDenied | Code::FailedPrecondition => v1::ErrorCode::DeniedByRule,
        Code::ResourceExhausted => v1::ErrorCode::LimitReached,
        Code::OutOfRange => v1::ErrorCode::TooLarge,
        Code::Unavailable => v1::ErrorCode::Unavailable,
        _ => v1::ErrorCode::Failed,
    }
}
