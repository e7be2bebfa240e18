//! What the daemon and a monitor say to each other.
//!
//! The daemon begins with an [`Assignment`]. Then, for each command, the monitor says that a shell is [`Waiting`], and the
//! daemon sends [`Order::Start`]. An error in place of either answer means that the command did not run.

use std::path::PathBuf;

use palier_channel::Reply;
use palier_types::path_bytes;
use palier_workspace::ProtectedSpec;
use serde::{Deserialize, Serialize};

use super::{VariableChanges, Variables};
use crate::{CommandContext, Interception};

/// What a monitor must know besides its confinement. Its supervisor's socket and the workspace's lock come with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// What its supervisor intercepts, if it has one.
    pub interception: Option<Interception>,
    /// Whether a supervisor that does the work of namespaces watches the paths that are looked up. Without that, a command
    /// finds its `/tmp` only by `$TMPDIR`, and is refused what is outside where it should not find it at all.
    pub watches_lookups: bool,
    pub protected: ProtectedSpec,
    /// For a wrapped program, the profile's `secrets`. Its supervisor also hides the secrets that appear later.
    pub secrets: Option<Vec<String>>,
    /// The password with which the proxy gives its command more hosts.
    pub proxy_token: Option<String>,
}

/// A shell waits for its command. The pipes of its output, error and input come with this, or else the master side of
/// its terminal.
pub type Waiting = Result<(), String>;

/// How far a preview's command tried to go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reached {
    /// To nothing but its own servers.
    #[default]
    Nothing,
    /// To a port of the loopback on which nothing of its own listened.
    Loopback,
    /// To a host, the proxy or a granted socket.
    Out,
}

/// Everything that the daemon can ask of a monitor. Closing the socket kills the command.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Run a command. The answer comes when it and all that it started have ended.
    Start {
        /// The command line.
        command: String,
        /// The working directory.
        #[serde(with = "path_bytes")]
        cwd: PathBuf,
        /// Whether it reads from the input pipe, rather than from `/dev/null`.
        has_input: bool,
        /// What earlier commands have left, if the session keeps variables.
        variables: Option<Variables>,
        context: CommandContext,
        reply: Reply<Ending>,
    },
    /// Signal the command's process group.
    Signal(i32),
    /// Give its terminal these rows and columns, where the daemon does not hold the master side.
    Resize((u16, u16)),
    /// End the command and all that it started: politely, and soon after by force.
    Stop,
}

/// How a command ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// Whether every process is gone, so that the monitor can take another command.
    pub is_clean: bool,
    /// The exit code, or 128 plus the number of a signal.
    pub code: i32,
    /// The names of the processes that it left behind, which were killed.
    pub leftovers: Vec<String>,
    /// The directory in which the shell ended, by its own account.
    #[serde(with = "path_bytes::option")]
    pub cwd: Option<PathBuf>,
    /// What it did to the kept variables.
    pub variables: VariableChanges,
    /// The limit that it went over.
    pub exceeded_limit: Option<ExceededLimit>,
    /// For a preview, what it reached for.
    pub reached: Reached,
}

/// A limit that a command went over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExceededLimit {
    Memory,
    Processes,
    Cpu,
    Tmp,
}
