//! Connects to the daemon on this machine, starting it if need be, or to a remote [`Server`]. The `palier` command is built on it.
//!
//! This is `examples/search.rs`:
//!
//! ```no_run
#![doc = include_str!("../../examples/search.rs")]
//! ```

mod call;
mod hold;
mod remote;
mod socket;
mod start;
mod transfer;

use std::io;
use std::path::{Path, PathBuf};

use palier_policy::Dirs;
use tonic::transport::Channel;

pub use self::call::Call;
pub use self::hold::Hold;
pub use self::remote::{RemoteError, Server};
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
        Ok(Self::over(socket::channel(dirs.agent_socket()).await?, socket::channel(dirs.operator_socket()).await?))
    }

    /// Connects to a remote daemon. The operator's service answers only if the certificate is an operator's.
    pub async fn connect_to(server: &Server) -> Result<Self, RemoteError> {
        let channel = server.channel().await?;
        Ok(Self::over(channel.clone(), channel))
    }

    fn over(agent: Channel, operator: Channel) -> Self {
        Self {
            agent: AgentServiceClient::new(agent).max_decoding_message_size(MAX_RESPONSE_BYTES),
            operator: OperatorServiceClient::new(operator).max_decoding_message_size(MAX_RESPONSE_BYTES),
        }
    }

    /// Connects, after starting `palier` as a daemon if none runs. That daemon exits when it has been idle a while.
    pub async fn connect_or_start(dirs: &Dirs, palier: &Path) -> Result<Self, Error> {
        match Self::connect(dirs).await {
            Err(Error::NotRunning) => start::start(dirs, palier).await,
            connected => connected,
        }
    }

    /// Runs one tool call. A refusal is a result; an error is a fault of the request or of the daemon.
    ///
    /// For a call that survives a broken connection to a remote daemon, use [`call`](Self::call).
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
        _ if is_from_transport(fault) => v1::ErrorCode::Unavailable,
        Code::InvalidArgument => v1::ErrorCode::InvalidArgument,
        Code::NotFound => v1::ErrorCode::NotFound,
        Code::PermissionDenied | Code::FailedPrecondition => v1::ErrorCode::DeniedByRule,
        Code::ResourceExhausted => v1::ErrorCode::LimitReached,
        Code::OutOfRange => v1::ErrorCode::TooLarge,
        Code::Unavailable => v1::ErrorCode::Unavailable,
        _ => v1::ErrorCode::Failed,
    }
}

/// A status has a source only if it comes from the transport, and not from the daemon.
pub fn is_from_transport(fault: &tonic::Status) -> bool {
    std::error::Error::source(fault).is_some()
}

/// Whether a request failed because no connection was made for it.
pub fn was_never_sent(fault: &tonic::Status) -> bool {
    causes(fault).any(|cause| cause.is::<tonic::ConnectError>())
}

/// Makes a request, and makes it once more if its connection was closed before it was sent.
///
/// A remote daemon retires a connection when an authority changes or the client's certificate expires. If that still
/// has a stream, tonic learns of it only by failing the next request.
pub async fn resending<T, F>(send: impl Fn() -> F) -> Result<T, tonic::Status>
where
    F: Future<Output = Result<T, tonic::Status>>,
{
    match send().await {
        Err(fault) if causes(&fault).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_canceled)) => {
            send().await
        }
        outcome => outcome,
    }
}

fn causes(fault: &tonic::Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(std::error::Error::source(fault), |&cause| cause.source())
}
