//! The worker inside a container.
//!
//! ```text
//! daemon ── tunnel ── engine ── container init ─┬─ monitor ── bash
//!                                       ├─ file tool
//!                                       └─ change reporter
//! ```
//!
//! The **container init** is the container's first process. Its standard input and output carry a [`tunnel`], and it forks a
//! process for each [`Task`]. It executes nothing but shells, so it goes on when the container's own programs are
//! gone. Nothing here is confined, and the container's root can take any of it over: the daemon believes none of it.

mod change_reporter;
mod files;
mod init;
mod monitor;
pub mod tunnel;
mod tunnel_worker;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

pub use init::main;
use palier_channel::Reply;
use palier_policy::FileRules;
use palier_tools::FileCall;
use palier_types::{Blob, Entry, path_bytes};
use palier_workspace::WorkspaceSpec;
use palier_workspace::copy::CopyEntry;
use palier_workspace::undo::BATCH_ROWS;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

pub(crate) use self::files::pack;
pub(crate) use self::tunnel_worker::carry_tunnel;
use palier_launcher::Limits;

/// The argument that makes the binary a container init.
pub const ARGUMENT: &str = "__container-init";

/// What a process that the container init has forked is to do. It is the first frame on its socket.
#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    /// Name a socket in what is mounted, if there is one.
    Inspect(Reply<Option<String>>),
    /// Make the workspace, from frames of `Vec<CopyEntry>` that end with an empty one. If anything fails, the answer
    /// comes at once.
    Unpack(WorkspaceSpec, Reply<()>),
    /// Follow the workspace. Frames of `Vec<Entry>` that end with an empty one say what the daemon believes is there.
    /// Then each `Depth` is answered with [`Report`].
    ChangeReporter(WorkspaceSpec),
    /// Run a file tool.
    File(FileScope, FileCall, Reply<Result<palier_workspace::Done, palier_workspace::Failure>>),
    /// List the ports on which commands listen.
    Listeners(Reply<Vec<palier_supervisor::monitor::Listener>>),
    /// Connect the task's input and output to the command that listens on this port.
    Connect(u16),
    /// Run a command, and take a monitor's [`Order`](palier_supervisor::monitor::Order)s until it ends.
    Command(Launch, Reply<palier_supervisor::monitor::Ending>),
}

/// How far a file tool reaches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileScope {
    pub workspace: WorkspaceSpec,
    /// Present for a subagent below `yolo`, whose tools keep to the workspace as they would on the host.
    pub rules: Option<FileRules>,
    /// What the session adds to its commands' variables, among which are the meanings of `~` and `$TMPDIR`.
    pub env: BTreeMap<String, String>,
}

/// A command to run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub command: String,
    #[serde(with = "path_bytes")]
    pub cwd: PathBuf,
    pub workspace: PathBuf,
    /// Laid over the container init's own, which is the image's.
    pub env: BTreeMap<String, String>,
    /// Whether it reads from the input pipe, rather than from `/dev/null`.
    pub has_input: bool,
    /// Rows and columns, for a command whose lanes are [`tunnel::Shape::Terminal`].
    pub terminal: Option<(u16, u16)>,
    pub limits: Limits,
}

/// What a change reporter says.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// These paths now hold this. The contents are those of the files among them.
    Changed(#[serde(deserialize_with = "one_batch")] Vec<Entry>, #[serde(deserialize_with = "one_batch")] Vec<Blob>),
    /// That is all.
    End(Result<(), String>),
}

/// Reads a list that is no longer than an honest batch. An empty item is a byte in a frame, and dozens in memory.
fn one_batch<'de, D: Deserializer<'de>, T: Deserialize<'de>>(source: D) -> Result<Vec<T>, D::Error> {
    struct Items<T>(Vec<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "at most {BATCH_ROWS} items")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Vec<T>, A::Error> {
            while let Some(item) = items.next_element()? {
                if self.0.len() == BATCH_ROWS {
                    return Err(serde::de::Error::invalid_length(BATCH_ROWS + 1, &self));
                }
                self.0.push(item);
            }
            Ok(self.0)
        }
    }
    source.deserialize_seq(Items(Vec::new()))
}

/// What a packer says, in a [`Message`](crate::store_client::Message).
#[derive(Debug, Serialize, Deserialize)]
pub enum Packed {
    Load(Vec<CopyEntry>),
    /// The answer says whether git's directory lies outside the workspace, and so was not copied.
    End(Result<bool, String>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_of_more_than_one_batch_is_refused() {
        let is_read = |count| {
            let frame =
                postcard::to_extend(&Report::Changed(Vec::new(), vec![Blob::new(); count]), Vec::new()).unwrap();
            postcard::from_bytes::<Report>(&frame).is_ok()
        };
        assert!(is_read(BATCH_ROWS) && !is_read(BATCH_ROWS + 1));
    }
}
