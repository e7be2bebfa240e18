//! What a supervisor and the daemon say to each other.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use palier_channel::{Channel, Reply};
use palier_types::{Held, path_bytes};
use palier_workspace::{Proposal, ProtectedSpec, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// How many refusals are told of one command.
const MAX_REFUSALS: usize = 8;

/// What a supervisor is told with each command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommandContext {
    /// What earlier calls have written to protected files.
    pub held: Vec<Held>,
    /// When the workspace's checkpoint was last current, in nanoseconds since 1970 by the file systems' clock.
    pub since: u64,
    /// The directories that undo leaves out, whose files need not be claimed one by one.
    #[serde(with = "path_bytes::list")]
    pub unlisted: Vec<PathBuf>,
    /// Those of them that cannot be rebuilt.
    #[serde(with = "path_bytes::list")]
    pub excluded: Vec<PathBuf>,
    /// Whether it may run for hours, during which other files may come to be protected.
    pub is_job: bool,
    /// Whether it is a wrapped program, whose changes are recorded in steps.
    pub is_wrapped: bool,
    /// Whether the undo store has no room for the workspace, so that each change needs the daemon's leave.
    pub lacks_room: bool,
    /// Whether the checkpoint has yet to read some files, so that a change must begin with [`Question::Store`].
    pub has_backlog: bool,
}

/// Everything that a supervisor can ask of the daemon. It waits for each answer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// Open the log of the command's claims. It comes with the answer, unless nothing is recorded.
    OpenClaims(Reply<()>),
    /// Bring the checkpoint up to date, since the command is about to overwrite someone else's change. The answer is a
    /// new [`CommandContext::since`].
    CatchUp(Reply<u64>),
    /// Store the files at and beneath this path that the checkpoint has yet to read.
    Store(#[serde(with = "path_bytes")] PathBuf, Reply<Stored>),
    /// Record what the command has changed as one step, and begin another, which has a log of its own. The answer is a
    /// new [`CommandContext::since`].
    NextStep(Reply<u64>),
    /// May this be done, though the undo store has no room?
    Permit(#[serde(with = "path_bytes")] PathBuf, Intent, Reply<bool>),
    /// What is protected by now? A preview is told nothing.
    Protected(Reply<Option<ProtectedSpec>>),
    /// What is hidden by now?
    Masks(Reply<palier_launcher::Masks>),
    /// What of this may go live?
    Vet(Proposal, Reply<Verdict>),
    /// Remember that the person had this, since it is about to go.
    Retire(Proposal, Reply<()>),
    /// Hold these, in place of whatever was held at their paths and at the other paths.
    Hold(Vec<Held>, #[serde(with = "path_bytes::list")] Vec<PathBuf>, Reply<()>),
    /// Tell the agent that a call failed.
    Refused(#[serde(with = "path_bytes")] PathBuf, Refusal, Reply<()>),
}

/// What has come of [`Question::Store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stored {
    /// Those files are stored, and others are not yet.
    Part,
    /// Every file is stored.
    All,
    /// The store is full. From now on it is as with [`CommandContext::lacks_room`].
    NoRoom,
}

/// What a command is about to do to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    Change,
    Remove,
}

/// Why the supervisor failed a call that the kernel would have allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Refusal {
    /// It would have given a protected file another name, or written to one by such a name.
    HardLink,
    /// It would have made a repository of a directory whose config or hooks an agent chose.
    Repository,
    /// It would have moved a directory that cannot be searched for protected files.
    Unsearchable,
    /// It would have made more drafts, or a larger one, than can be held.
    TooMuch,
    /// Git would have taken a held file, which this command cannot see, for deleted or unchanged.
    Unseen,
}

/// The supervisor's end of its socket. If the daemon cannot answer, the call that needed it fails with `EIO`.
pub struct Daemon {
    channel: Channel,
    refusals: HashSet<(PathBuf, Refusal)>,
}

impl Daemon {
    pub fn new(channel: Channel) -> Self {
        Self { channel, refusals: HashSet::new() }
    }

    pub fn ask<T: DeserializeOwned>(&self, question: impl FnOnce(Reply<T>) -> Question) -> nix::Result<T> {
        self.channel.ask(question).map_err(|_| Errno::EIO)
    }

    pub fn open_claims(&self) -> nix::Result<Option<OwnedFd>> {
        Ok(self.channel.ask_with(Question::OpenClaims, &[]).map_err(|_| Errno::EIO)?.1.pop())
    }

    pub fn vet(&self, proposal: Proposal) -> nix::Result<Verdict> {
        self.ask(|reply| Question::Vet(proposal, reply))
    }

    /// Tells of a refusal, and gives its error.
    pub fn refuse(&mut self, path: &Path, refusal: Refusal) -> Errno {
        if self.refusals.len() < MAX_REFUSALS && self.refusals.insert((path.to_owned(), refusal)) {
            let _ = self.ask(|reply| Question::Refused(path.to_owned(), refusal, reply));
        }
        if refusal == Refusal::TooMuch { Errno::EDQUOT } else { Errno::EPERM }
    }

    pub fn forget_refusals(&mut self) {
        self.refusals.clear();
    }
}
