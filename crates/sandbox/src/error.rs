//! Errors, named for the step that failed.

use std::io;
use std::path::Path;

/// A step of confinement that failed. The process must not go on to do any work.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct Error {
    step: String,
    cause: io::Error,
}

/// The result of a step.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// A failure that is not a system call's.
    pub fn other(step: &str, cause: impl ToString) -> Self {
        Self { step: step.to_owned(), cause: io::Error::other(cause.to_string()) }
    }

    /// The kind of the underlying error.
    pub fn kind(&self) -> io::ErrorKind {
        self.cause.kind()
    }
}

/// Names the step that a result belongs to.
pub trait Step<T> {
    /// `step` completes the sentence "cannot ...".
    fn step(self, step: &str) -> Result<T>;
    /// The same, for a step that acts on a path.
    fn step_on(self, step: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for std::result::Result<T, E> {
    fn step(self, step: &str) -> Result<T> {
        self.map_err(|cause| Error { step: step.to_owned(), cause: cause.into() })
    }

    fn step_on(self, step: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error { step: format!("{step} {path:?}"), cause: cause.into() })
    }
}
