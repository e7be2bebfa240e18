//! One session's use of a container: its file tools and its commands.

use std::collections::BTreeMap;
use std::io::{self, pipe};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use palier_api::v1::TerminalSize;
use palier_launcher::Limits;
use palier_policy::{Engine, Level};
use palier_tools::FileCall;
use palier_workers::container::tunnel::Shape;
use palier_workers::container::{FileScope, Launch, Task};
use palier_workspace::{Done, Failure, WorkspaceSpec};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::Semaphore;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Container;
use crate::session::SessionSettings;
use crate::shell::{Jobs, Stdin, Streams, rows_and_columns};
use crate::worker::Link;
use crate::{Daemon, limits, lock};

pub struct Guest {
    pub container: Arc<Container>,
    /// A subagent's, which keeps the container until it has closed.
    stay: Mutex<Option<TaskTrackerToken>>,
    scope: FileScope,
    file_slots: Semaphore,
    env: BTreeMap<String, String>,
    pub limits: Limits,
    /// Where the next command starts.
    pub cwd: Mutex<PathBuf>,
    pub jobs: Jobs,
}

impl Guest {
    /// Starts a container, or joins that of a parent.
    pub async fn enter(
        daemon: &Daemon,
        settings: &SessionSettings,
        declared: &palier_policy::Container,
        workspace: &WorkspaceSpec,
        session_id: &str,
        parent: Option<&Self>,
    ) -> io::Result<Self> {
        let (container, stay) = match parent {
            Some(Self { container, .. }) => (Arc::clone(container), Some(container.subagents.token())),
            None => (Container::start(daemon, settings, declared, workspace, session_id).await?, None),
        };
        let rights = &settings.rights;
        let env = match declared.engine {
            Engine::Host => settings.env.clone(),
            _ => {
                let terminal = settings.env.iter().filter(|(name, _)| ["TERM", "COLORTERM"].contains(&name.as_str()));
                let granted = rights.grants.env.iter().filter(|(name, _)| *name != "SSH_AUTH_SOCK");
                terminal.chain(granted).map(|(name, value)| (name.clone(), value.clone())).collect()
            }
        };
        let chosen = rights.limits_within(declared.limits);
        let limits = Limits {
            memory: chosen.max_memory.unwrap_or(u64::MAX),
            memory_chosen: chosen.max_memory.is_some(),
            processes: chosen.max_processes.unwrap_or(limits::DEFAULT_PROCESSES),
            cpu_seconds: chosen.max_cpu_seconds,
            tmp: u64::MAX,
        };
        let rules = (rights.level < Level::Yolo).then(|| rights.file_rules().clone());
        Ok(Self {
            container,
            stay: stay.into(),
            scope: FileScope { workspace: as_seen_inside(workspace), rules, env: env.clone() },
            file_slots: Semaphore::new(limits::FILE_WORKERS),
            env,
            limits,
            cwd: workspace.path.clone().into(),
            jobs: Jobs::default(),
        })
    }

    pub async fn run_file_tool(&self, call: FileCall) -> io::Result<Result<Done, Failure>> {
        let _slot = self.file_slots.acquire().await.map_err(io::Error::other)?;
        self.container.container_init.begin(&Task::File(self.scope.clone(), call)).await?.receive().await
    }

    /// Starts a command, and gives the link to its monitor.
    pub async fn launch(
        &self,
        command: String,
        cwd: PathBuf,
        has_input: bool,
        terminal: Option<TerminalSize>,
    ) -> io::Result<(Link, Streams)> {
        let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        let (stdin, receiver) =
            (Sender::from_owned_fd(stdin.into())?, |end| Receiver::from_owned_fd(OwnedFd::from(end)));
        let stdout = Some(receiver(stdout)?);
        let ends = [input.as_fd(), output.as_fd(), errors.as_fd()];
        let (shape, ends, streams) = match terminal {
            Some(_) => {
                (Shape::Terminal, &ends[..2], Streams { stdout, stderr: None, stdin: Some(Stdin::FarTerminal(stdin)) })
            }
            None => {
                let stdin = has_input.then_some(Stdin::Pipe(stdin));
                (Shape::Piped, &ends[..], Streams { stdout, stderr: Some(receiver(stderr)?), stdin })
            }
        };
        let launch = Launch {
            command,
            cwd,
            workspace: self.container.workspace.clone(),
            env: self.env.clone(),
            has_input,
            terminal: terminal.map(rows_and_columns),
            limits: self.limits,
        };
        Ok((self.container.container_init.begin_with(&Task::Command(launch), shape, ends).await?, streams))
    }

    /// Every call and job must have ended. The container goes with the session that it was made for.
    pub async fn leave(&self) {
        let stay = lock(&self.stay).take();
        if stay.is_none() {
            self.container.close().await;
        }
    }
}

/// What a container is told of the workspace: nothing of the host around it.
pub(super) fn as_seen_inside(workspace: &WorkspaceSpec) -> WorkspaceSpec {
    let WorkspaceSpec { path, spelling, writable, secrets, protected, mut unrecorded, .. } = workspace.clone();
    unrecorded.retain(|excluded| excluded.starts_with(&path));
    WorkspaceSpec { path, spelling, writable, secrets, protected, unrecorded, ..WorkspaceSpec::default() }
}
