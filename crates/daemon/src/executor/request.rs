//! What an executor is asked to do, and for whom.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use palier_api::v1::TerminalSize;
use palier_policy::Access;
use palier_store::undo::{Head, Phase};
use palier_supervisor::monitor::Variables;
use palier_tools::FileCall;
use palier_workspace::{Done, Failure};
use tokio_util::sync::CancellationToken;

use crate::command::Events;
use crate::outcome::Outcome;

/// What came of a file tool. The outer error is for a worker that failed, and the inner one is the tool's own.
pub type FileResult = Outcome<Result<Done, Failure>>;

/// A call of a file tool, for a worker.
#[derive(Clone, Copy)]
pub struct FileJob<'a> {
    pub call: &'a FileCall,
    /// The file that an upload comes from, or the pipe that a download goes to.
    pub stream: Option<&'a File>,
}

impl<'a> FileJob<'a> {
    /// The stream, for a worker. An upload is read from its start each time: to plan it, and to carry it out.
    pub fn lend_stream(self) -> io::Result<Option<BorrowedFd<'a>>> {
        if let (FileCall::Upload(_), Some(mut file)) = (self.call, self.stream) {
            file.rewind()?;
        }
        Ok(self.stream.map(AsFd::as_fd))
    }
}

/// The call on whose behalf something is changed.
pub struct Origin<'a> {
    /// What the undo store is told of it.
    pub head: Head,
    pub cancelled: &'a CancellationToken,
    /// Where its progress goes, if a client follows it.
    pub events: Option<&'a Events>,
}

/// A command to start.
#[derive(Clone)]
pub struct CommandSpec {
    pub command: String,
    pub cwd: PathBuf,
    /// Whether its call chose `cwd`, which then has no bearing on later commands.
    pub has_own_cwd: bool,
    /// Whether anything will be written to its standard input.
    pub has_input: bool,
    pub terminal: Option<TerminalSize>,
    /// Whether it runs on after its call has returned.
    pub is_job: bool,
    /// Whether it is a whole agent, which runs for as long as a job and on a person's terminal.
    pub is_wrapped: bool,
    /// What its call adds to the environment.
    pub env: BTreeMap<String, String>,
    /// The same, over what earlier commands have left if the session keeps variables. A container does not.
    pub variables: Option<Variables>,
    /// What people have granted it beyond the profile. A container has no such grants.
    pub extra: Vec<Access>,
}

impl CommandSpec {
    /// The phase of the set that records its changes.
    pub fn phase(&self) -> Phase {
        if self.is_job { Phase::Job } else { Phase::Command }
    }
}
