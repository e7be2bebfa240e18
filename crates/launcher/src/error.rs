//! Why a launcher or a monitor stops.

/// A failure after which no command may run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sandbox(#[from] palier_sandbox::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// This host does not give the namespaces that the tier needs.
    #[error("{0}")]
    NoNamespaces(String),
    #[error("{0}")]
    Other(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn other(why: impl ToString) -> Self {
        Self::Other(why.to_string())
    }

    pub(crate) fn no_namespaces(why: impl ToString) -> Self {
        Self::NoNamespaces(why.to_string())
    }
}
