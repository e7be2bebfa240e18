//! Why the daemon could not start, or had to stop.

use std::path::PathBuf;

/// Why the daemon could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One daemon serves one runtime directory.
    #[error("another daemon is already serving {}", .0.display())]
    AlreadyRunning(PathBuf),
    /// A directory or a socket cannot be used.
    #[error("cannot use {}: {error}", path.display())]
    Path { path: PathBuf, error: std::io::Error },
    /// `config.toml` is wrong.
    #[error(transparent)]
    Config(#[from] palier_policy::FileError),
    /// The audit log cannot be opened.
    #[error(transparent)]
    Audit(#[from] palier_store::Error),
    /// The undo store cannot be opened.
    #[error(transparent)]
    Undo(std::io::Error),
    /// `[listen]` or `[metrics]` cannot be served.
    #[error("cannot serve [{table}]: {cause}")]
    Port { table: &'static str, cause: std::io::Error },
    /// The variables that set up traces are wrong.
    #[error("cannot export traces: {0}")]
    Traces(Box<dyn std::error::Error + Send + Sync>),
    /// The server failed.
    #[error("cannot serve: {0}")]
    Serve(Box<dyn std::error::Error + Send + Sync>),
    /// The runtime failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}
