//! The worker inside a container.
//!
//! ```text
//! daemon ── tunnel ── engine ── porter ─┬─ keeper ── bash
//!                                       ├─ file tool
//!                                       └─ scribe
//! ```
//!
//! The **porter** is the container's first process. Its standard input and output carry a [`tunnel`], and it forks a
//! process for each [`Task`]. It executes nothing but shells, so it goes on when the container's own programs are
//! gone. Nothing here is confined, and the container's root can take any of it over: the daemon believes none of it.

mod files;
mod keeper;
mod porter;
mod scribe;
pub mod tunnel;

use std::collections::BTreeMap;
use std::path::PathBuf;

use palier_changes::{Blob, Entry, path_bytes};
use palier_policy::FileRules;
use palier_tools::copy::Parcel;
use palier_tools::{FileCall, WorkspaceSpec};
pub use porter::main;
use serde::{Deserialize, Serialize};

pub(crate) use self::files::pack;
use crate::shell::Limits;

/// The argument that makes the binary a porter.
pub const ARGUMENT: &str = "__porter";

/// What a process that the porter has forked is to do. It is the first frame on its socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// Look for sockets in what is mounted. The answer is an `Option<String>` that names one.
    Inspect,
    /// Make the workspace, from frames of `Vec<Parcel>` that end with an empty one. The answer, which comes as soon as
    /// anything fails, is a `Result<(), String>`.
    Unpack(WorkspaceSpec),
    /// Follow the workspace. Frames of `Vec<Entry>` that end with an empty one say what the daemon believes is there.
    /// Then each `Depth` is answered with [`News`].
    Scribe(WorkspaceSpec),
    /// Run a file tool. The answer is a `Result<Done, Failure>`.
    File(FileScope, FileCall),
    /// Run a command, and take a keeper's [`Order`](crate::shell::Order)s. The answer is a
    /// [`Report`](crate::shell::Report).
    Command(Launch),
}

/// How far a file tool reaches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileScope {
    pub workspace: WorkspaceSpec,
    /// Present for a subagent below `yolo`, whose tools keep to the workspace as they would on the host.
    pub rules: Option<FileRules>,
}

/// A command to run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub command: String,
    #[serde(with = "path_bytes")]
    pub cwd: PathBuf,
    pub workspace: PathBuf,
    /// Laid over the porter's own, which is the image's.
    pub env: BTreeMap<String, String>,
    /// Whether it reads from the input pipe, rather than from `/dev/null`.
    pub has_input: bool,
    /// Rows and columns, for a command whose lanes are [`tunnel::Shape::Terminal`].
    pub terminal: Option<(u16, u16)>,
    pub limits: Limits,
}

/// What a scribe says.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    /// These paths now hold this. The contents are those of the files among them.
    Changed(Vec<Entry>, Vec<Blob>),
    /// That is all.
    End(Result<(), String>),
}

/// What a packer says, in a [`Message`](crate::vault::Message).
#[derive(Debug, Serialize, Deserialize)]
pub enum Packed {
    Load(Vec<Parcel>),
    /// The answer says whether git's directory lies outside the workspace, and so was not copied.
    End(Result<bool, String>),
}
