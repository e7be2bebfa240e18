//! What a call is allowed by, and what comes of it.

use std::io;

use nix::errno::Errno;
use palier_types::Held;
use palier_types::v1::{ErrorCode, tool_result::Output};
use serde::{Deserialize, Serialize};

/// What the rules say of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ruling {
    Allow,
    /// A person must say yes.
    Ask,
    /// Refused, with a message for the model.
    Deny(String),
}

/// Who has said yes to a call. No clearance lifts a [`Ruling::Deny`], reaches a secret, or changes a protected file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clearance {
    /// Nobody yet: [`Ruling::Ask`] ends the call with [`Failure::NeedsApproval`].
    Rule,
    /// A standing yes.
    Session,
    /// A person, who was shown the [`Plan`] with this seal.
    Approved(Seal),
}

/// A hash of the state that a [`Plan`] describes: resolved paths, old bytes, the listing of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal(pub [u8; 32]);

/// What a call would do, for a person to approve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// One line, with the resolved path; for a delete or a move, also the count and size of what it covers.
    pub summary: String,
    /// The complete unified diff of a write or an edit, else empty. It holds the agent's text as it came.
    pub diff: String,
    /// What of it could not be undone, if anything.
    pub warning: Option<String>,
    /// Whether it is for a protected file, which only the yes of a person who has seen it may change.
    pub is_protected: bool,
    /// To be handed back in [`Clearance::Approved`].
    pub seal: Seal,
}

/// A call that succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Done {
    pub output: Output,
    /// What the model should know besides, such as how to get the next page. Often empty.
    pub note: String,
}

/// A call that did not succeed. The messages are written for a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// Refused by a rule, the guard or the kernel.
    #[error("{1}")]
    Denied(ErrorCode, String),
    /// A rule wants a person's yes. Nothing was changed or revealed.
    #[error("This call needs a person's approval.")]
    NeedsApproval,
    /// It writes to a protected file, and has not. This is what it would write, and what it would then give.
    #[error("{} is protected: programs outside the sandbox obey it. Nothing was changed.", .0.0.path.display())]
    Held(Box<(Held, Done)>),
    /// Allowed, but not possible.
    #[error("{1}")]
    Error(ErrorCode, String),
}

impl Failure {
    /// Explains a failed system call. `action` completes "Cannot …", such as "read src/main.rs".
    pub fn os(action: &str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let code = code_of(&error);
        match error.raw_os_error().map(Errno::from_raw) {
            Some(errno @ (Errno::EACCES | Errno::EPERM | Errno::EROFS)) => Self::Denied(
                code,
                format!(
                    "Cannot {action}: {}. The file's own permissions or the agent's safety level forbid it.",
                    errno.desc().to_lowercase()
                ),
            ),
            Some(Errno::ENOENT) => Self::Error(code, format!("Cannot {action}: it does not exist.")),
            Some(errno) => Self::Error(code, format!("Cannot {action}: {}.", errno.desc().to_lowercase())),
            None => Self::Error(code, format!("Cannot {action}: {error}.")),
        }
    }
}

/// The code that a client gets for a failed system call.
pub fn code_of(error: &io::Error) -> ErrorCode {
    use io::ErrorKind::*;
    match error.kind() {
        NotFound => ErrorCode::NotFound,
        AlreadyExists => ErrorCode::AlreadyExists,
        IsADirectory => ErrorCode::IsDirectory,
        NotADirectory => ErrorCode::NotDirectory,
        DirectoryNotEmpty => ErrorCode::NotEmpty,
        PermissionDenied => ErrorCode::PermissionDenied,
        ReadOnlyFilesystem => ErrorCode::ReadOnly,
        StorageFull | QuotaExceeded => ErrorCode::NoSpace,
        FileTooLarge => ErrorCode::TooLarge,
        InvalidFilename => ErrorCode::InvalidArgument,
        StaleNetworkFileHandle | ResourceBusy => ErrorCode::Conflict,
        TimedOut => ErrorCode::TimedOut,
        _ => ErrorCode::Failed,
    }
}
