//! How a call ends.

use palier_api::v1::Status;
pub use palier_workspace::Done;
use palier_workspace::Failure;

pub type Outcome<T = Done> = Result<T, Stopped>;

/// A call that did not do its work, with what the model is told.
pub struct Stopped {
    pub status: Status,
    pub message: String,
}

impl Stopped {
    pub fn error(message: impl Into<String>) -> Self {
        Self { status: Status::Error, message: message.into() }
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self { status: Status::Denied, message: message.into() }
    }

    pub fn cancelled() -> Self {
        Self::error("The call was cancelled, or its session was closed.")
    }
}

impl From<std::io::Error> for Stopped {
    fn from(error: std::io::Error) -> Self {
        Self::error(format!("The call failed: {error}."))
    }
}

impl From<Failure> for Stopped {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Denied(_) | Failure::NeedsApproval | Failure::Held(_) => Self::denied(failure.to_string()),
            Failure::Error(message) => Self::error(message),
        }
    }
}
