//! What a supervisor and the daemon say to each other.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use palier_types::{Held, path_bytes};
use palier_workspace::{Proposal, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use palier_channel::Channel;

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
    /// Whether it may run for hours, during which other files may come to be protected.
    pub is_job: bool,
}

/// Everything that a supervisor can ask. It waits for each answer, a `Result<_, String>`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// For the log of the command's claims, which comes with the answer unless nothing is recorded.
    OpenClaims,
    /// To bring the checkpoint up to date, since the command is about to change what someone else has. The answer is a
    /// new [`CommandContext::since`].
    CatchUp,
    /// What is protected by now. The answer is a [`ProtectedSpec`](palier_workspace::ProtectedSpec), or in a preview none.
    Protected,
    /// What of this may go live. The answer is a [`Verdict`].
    Vet(Proposal),
    /// To remember that the person had this, since it is about to go.
    Retire(Proposal),
    /// To hold these, in place of whatever was held at their paths and at the others.
    Hold(Vec<Held>, #[serde(with = "path_bytes::list")] Vec<PathBuf>),
    /// To tell the agent that a call failed.
    Refused(#[serde(with = "path_bytes")] PathBuf, Refusal),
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

    pub fn ask_with<T: DeserializeOwned>(&self, question: &Question) -> nix::Result<(T, Vec<OwnedFd>)> {
        match self.channel.send(question).and_then(|()| self.channel.receive_with::<Result<T, String>>()) {
            Ok(Some((Ok(answer), files))) => Ok((answer, files)),
            _ => Err(Errno::EIO),
        }
    }

    pub fn ask<T: DeserializeOwned>(&self, question: &Question) -> nix::Result<T> {
        Ok(self.ask_with(question)?.0)
    }

    pub fn vet(&self, proposal: Proposal) -> nix::Result<Verdict> {
        self.ask(&Question::Vet(proposal))
    }

    /// Tells of a refusal, and gives its error.
    pub fn refuse(&mut self, path: &Path, refusal: Refusal) -> Errno {
        if self.refusals.len() < MAX_REFUSALS && self.refusals.insert((path.to_owned(), refusal)) {
            let _ = self.ask::<()>(&Question::Refused(path.to_owned(), refusal));
        }
        if refusal == Refusal::TooMuch { Errno::EDQUOT } else { Errno::EPERM }
    }

    pub fn forget_refusals(&mut self) {
        self.refusals.clear();
    }
}
