//! How a call ends.

use palier_api::v1::{ErrorCode, Status};
pub use palier_workspace::Done;
use palier_workspace::{Failure, code_of};

pub type Outcome<T = Done> = Result<T, Stopped>;

/// A call that did not do its work, with what the model is told.
pub struct Stopped {
    pub status: Status,
    pub code: ErrorCode,
    pub message: String,
}

impl Stopped {
    pub fn error(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { status: Status::Error, code, message: message.into() }
    }

    pub fn denied(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { status: Status::Denied, code, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::error(ErrorCode::InvalidArgument, message)
    }

    pub fn cancelled() -> Self {
        Self::error(ErrorCode::Cancelled, "The call was cancelled, or its session was closed.")
    }
}

impl From<std::io::Error> for Stopped {
    fn from(error: std::io::Error) -> Self {
        // A path that is missing here is one of Palier's own, and not the caller's.
        let code = Some(code_of(&error)).filter(|code| *code == ErrorCode::NoSpace).unwrap_or(ErrorCode::Failed);
        Self::error(code, format!("The call failed: {error}."))
    }
}

impl From<Failure> for Stopped {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Denied(code, message) => Self::denied(code, message),
            Failure::Error(code, message) => Self::error(code, message),
            Failure::NeedsApproval => Self::denied(ErrorCode::NoApprover, failure.to_string()),
            Failure::Held(_) => Self::denied(ErrorCode::Protected, failure.to_string()),
        }
    }
}
