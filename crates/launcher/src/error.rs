//! Why a launcher or a monitor stops.

/// A failure after which no command may run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sandbox(#[from] palier_sandbox::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// This host does not give what the spec's isolation needs.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Other(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn other(why: impl ToString) -> Self {
        Self::Other(why.to_string())
    }

    pub(crate) fn unavailable(why: impl ToString) -> Self {
        Self::Unavailable(why.to_string())
    }
}
