//! Everything that the daemon can ask of a workspace worker.

use std::ffi::OsString;
use std::path::PathBuf;

use palier_channel::Reply;
use palier_sandbox::Abi;
use palier_types::{Delta, Deltas, Mark, RefFile, Why, path_bytes};
use palier_workspace::undo::{Authors, BacklogPart, Depth, LayerScan, Order, Patch, Replayed};
use palier_workspace::{Approval, Guarding, Masks, Proposal, Repository, Screened, SetAside, Verdict, WorkspaceSpec};
use serde::{Deserialize, Serialize};

/// What a workspace worker is confined to. Once it is, it answers with a `Result<Option<Repository>, String>`.
///
/// Each further frame is empty, and brings the socket of a new connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    /// The workspace and the grants.
    pub workspace: WorkspaceSpec,
    pub duty: Duty,
}

/// Which of the two kinds of workspace worker it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    /// It serves undo and every session. It can also read the layers of previews, which are in this directory.
    Shared(PathBuf),
    /// It serves one index that reaches further than the shared worker can, as for one command's `access` grant. It
    /// refuses to start unless the repository is still this one.
    Index(Option<Repository>),
}

/// The workspace as one connection sees it. Sessions with equal views share a connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub workspace: WorkspaceSpec,
    /// Its repository when the session opened.
    pub repository: Option<Repository>,
    pub guarding: Guarding,
}

/// A connection's first frame.
#[derive(Debug, Serialize, Deserialize)]
pub enum Open {
    /// For a session's commands, which may still reach a grant that has moved. So none is left out.
    Index(View, Reply<Coverage>),
    /// For undo, which does without the grants that have gone since they were used.
    Recorder(View, Reply<Coverage>),
}

/// Whether a worker's confinement lets it serve a view.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    Complete,
    /// It has closed the connection.
    Incomplete,
}

/// Each answer comes in a [`Message`](crate::store_client::Message), after any questions for the store.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    // Secrets and protected files.
    /// Start on the masks, which will be asked for soon. There is no answer.
    Prefetch,
    /// Bring the masks up to date. [Signals](palier_workspace::tree::Subscriber::signals) come with the answer.
    Masks(MasksQuery, Reply<MasksUpdate>),
    /// A command with no supervisor starts under the latest masks. There is no answer.
    Began,
    /// A command that began in this generation has ended, and what it planted is set aside. There is no answer.
    Ended(u64),
    /// Decide what may go live in a protected file.
    Vet(Proposal, Reply<Verdict>),
    /// Note that the person had this content in a protected file, so that it may come back.
    Retire(Proposal, Reply<()>),
    /// Divide an agent's changes into what may be applied, what is to be held and what is refused.
    Screen(Vec<Delta>, Approval, Reply<Screened>),
    /// Check as new the config and the hooks of the repositories that an undo has made whole again. The marks are those
    /// of the secrets that agents made.
    VetRevived(Deltas, Vec<Mark>, Reply<Vec<SetAside>>),
    /// List the entries that make other files secret or protected, for a file worker.
    Notable(Reply<Notable>),
    /// List the directories that commands can change and that have another owner than this.
    ForeignDirs(palier_workspace::sys::Owner, Reply<Vec<std::ffi::OsString>>),

    // Undo.
    /// Bring the checkpoint up to date. Signals come with the answer.
    Checkpoint(Depth, Authors, BacklogPart, Reply<CheckpointUpdate>),
    /// Store files that the checkpoint has put off reading. Signals come with the answer.
    ReadBacklog(BacklogPart, Reply<CheckpointUpdate>),
    /// Carry out changes.
    Replay(Order, Reply<Replayed>),
    /// Tidy up after the change with this id, which was cut off. The answer is the deltas that were carried out.
    Settle(String, Vec<Delta>, Reply<Vec<Delta>>),
    /// Store the changes in a preview's layers, given when it began.
    ScanLayers(PathBuf, u64, Reply<LayerScan>),
    /// Show changes as a diff of about so many bytes at most.
    Diff(Deltas, usize, Reply<String>),
    /// Write changes as a patch of so many bytes at most.
    Patch(Deltas, usize, Reply<Patch>),
    /// Put changes in a few words.
    Summary(Deltas, Reply<String>),
}

impl Request {
    /// Whether it writes files from the store, which it must not go on with once nobody waits for it.
    pub fn restores_files(&self) -> bool {
        matches!(self, Self::Replay(..) | Self::Settle(..))
    }
}

/// The [notable entries](palier_workspace::guard::NotableEntries) of a workspace.
pub type Notable = Vec<(OsString, palier_workspace::sys::Kind)>;

#[derive(Debug, Serialize, Deserialize)]
pub struct MasksQuery {
    /// The generation that the daemon has.
    pub known: Option<u64>,
    /// First make inert the protected files that are new since these masks.
    pub set_aside_since: Option<Box<Masks>>,
    /// The secrets that agents made.
    pub own_secrets: Vec<Mark>,
    /// Whether a command has just ended, whose changes to references must be found now.
    pub reads_refs: bool,
}

/// What an index has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct MasksUpdate {
    /// The masks, unless the daemon has them.
    pub snapshot: Option<Snapshot>,
    /// What was made inert.
    pub set_aside: Vec<SetAside>,
    /// The directories in which anything has changed since the last update. Nothing, if it may be any.
    pub changed_dirs: Option<Vec<OsString>>,
    /// The files that are hidden.
    pub secrets: Vec<(OsString, Mark)>,
    /// What is new among the repositories' references.
    pub tips: Vec<RefFile>,
}

/// The masks at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// It changes whenever a mask does, or a masked file is replaced.
    pub generation: u64,
    pub masks: Masks,
}

/// What a checkpoint has found.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckpointUpdate {
    /// What is not stored, unless that is as it was.
    pub left_out: Option<Vec<LeftOut>>,
    /// Whether the next update can go by events.
    pub is_watching: bool,
    /// Whether some new files have yet to be read.
    pub has_backlog: bool,
}

/// Something that is not stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeftOut(#[serde(with = "path_bytes")] pub PathBuf, pub Why);
