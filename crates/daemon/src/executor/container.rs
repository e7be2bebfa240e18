//! The executor in a container. Nothing there is confined, and what a call changed is found out afterwards.

use std::collections::BTreeMap;
use std::io::{self, pipe};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use palier_api::v1::{self, ErrorCode};
use palier_channel::Reply;
use palier_launcher::Limits;
use palier_policy::{ContainerNetwork, Engine, Level};
use palier_store::undo::Phase;
use palier_supervisor::monitor::Listener;
use palier_tools::FileCall;
use palier_workers::container::tunnel::Shape;
use palier_workers::container::{FileScope, Launch, Task};
use palier_workspace::{Done, Failure, WorkspaceSpec};
use tokio::net::TcpStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::file_workers::Slots;
use super::request::{CommandSpec, FileJob, FileResult, Origin};
use crate::command::{Command, Finish, Io, Report, Stdin, Streams, rows_and_columns};
use crate::container::{Container, Watch, as_seen_inside};
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::redact::Redactor;
use crate::settings::SessionSettings;
use crate::sync::lock;
use crate::worker::Link;

/// How long a write has to finish once its call is cancelled. A container could otherwise hold it up for ever.
const LAST_WRITE: Duration = Duration::from_secs(10);
/// How long output may take to come through the engine after a command has ended.
const OUTPUT_LAG: Duration = Duration::from_secs(5);
/// How long a container has to list its ports.
const LISTING_TIME: Duration = Duration::from_secs(5);

pub struct ContainerExecutor {
    pub container: Arc<Container>,
    /// Present for a subagent. It keeps the parent from removing the container until the subagent has closed.
    subagent: Mutex<Option<TaskTrackerToken>>,
    scope: FileScope,
    file_slots: Slots,
    limits: Limits,
}

/// A command that is running: the link to its monitor, its streams, and what follows its changes.
pub struct Started(Link, Streams, Watch);

impl ContainerExecutor {
    /// `subagent` is present if the container is a parent's.
    pub fn new(
        container: Arc<Container>,
        subagent: Option<TaskTrackerToken>,
        settings: &SessionSettings,
        workspace: &WorkspaceSpec,
    ) -> Self {
        let (rights, declared) = (&settings.rights, &container.declared);
        let env: BTreeMap<_, _> = match declared.engine {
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
        let scope = FileScope { workspace: as_seen_inside(workspace), rules, env };
        Self { container, subagent: subagent.into(), scope, file_slots: Slots::default(), limits }
    }

    pub async fn read(&self, job: FileJob<'_>) -> FileResult {
        let _slot = self.file_slots.of(job.call).acquire().await;
        match self.ask(job).await {
            Ok(Ok(done)) if !job.call.is_answered_by(&done.output) => {
                Err(Stopped::error(ErrorCode::Failed, "The container answered with the result of another tool."))
            }
            Ok(result) => Ok(result),
            Err(error) => Err(self
                .explain(Stopped::error(ErrorCode::Unavailable, format!("The tool's worker failed: {error}.")))
                .await),
        }
    }

    /// A transfer's stream stands where a command's input or output would.
    async fn ask(&self, job: FileJob<'_>) -> io::Result<Result<Done, Failure>> {
        let task = |reply| Task::File(self.scope.clone(), job.call.clone(), reply);
        let Some(stream) = job.lend_stream()? else { return self.container.init.ask(task).await };
        let (no_input, _) = pipe()?;
        let ends = if job.call.tool().changes_files() { vec![stream] } else { vec![no_input.as_fd(), stream] };
        let mut link = self.container.init.begin_with(task, Shape::Piped, &ends).await?;
        link.receive::<Result<_, String>>().await?.map_err(io::Error::other)
    }

    pub async fn save_output(&self, name: &str, content: String) -> Outcome<String> {
        let path = format!("/tmp/{name}");
        let call = &FileCall::WriteFile(v1::WriteFileArgs { path: path.clone(), content, encoding: None });
        self.read(FileJob { call, stream: None }).await??;
        Ok(path)
    }

    pub async fn listeners(&self) -> io::Result<Vec<Listener>> {
        tokio::time::timeout(LISTING_TIME, self.container.init.ask(Task::Listeners)).await?
    }

    pub fn shares_loopback(&self) -> bool {
        let declared = &self.container.declared;
        declared.engine == Engine::Host || matches!(&declared.network, ContainerNetwork::Named(name) if name == "host")
    }

    pub async fn relay(&self, client: &mut TcpStream, port: u16) -> io::Result<()> {
        let ((input, inward), (outward, output)) = (pipe()?, pipe()?);
        let ends = [input.as_fd(), output.as_fd()];
        let _link = self.container.init.begin_with(|_: Reply<()>| Task::Connect(port), Shape::Piped, &ends).await?;
        drop((input, output));
        let (mut inward, mut outward) =
            (Sender::from_owned_fd(inward.into())?, Receiver::from_owned_fd(outward.into())?);
        let (mut from_client, mut to_client) = client.split();
        // The server sees the end of its input when `inward` is dropped, and may go on answering after that.
        let send = async move { tokio::io::copy(&mut from_client, &mut inward).await };
        tokio::select! {
            Err(error) = send => Err(error),
            received = tokio::io::copy(&mut outward, &mut to_client) => received.map(drop),
        }
    }

    pub async fn change(&self, job: FileJob<'_>, origin: Origin<'_>) -> FileResult {
        let watch = self.container.watch(origin.head, Phase::Command).await;
        let overdue = async {
            origin.cancelled.cancelled().await;
            tokio::time::sleep(LAST_WRITE).await;
        };
        let mut result =
            tokio::select! { result = self.read(job) => result, () = overdue => Err(Stopped::cancelled()) };
        let notes = self.container.changes_since(watch, origin.cancelled).await.notes;
        if let Ok(Ok(done)) = &mut result {
            done.note = [done.note.clone()].into_iter().chain(notes).collect::<Vec<_>>().join("\n").trim_start().into();
        }
        result
    }

    pub async fn start_command(&self, spec: CommandSpec, origin: Origin<'_>) -> Outcome<Started> {
        let watch = self.container.watch(origin.head, spec.phase()).await;
        let stopped = match origin.cancelled.run_until_cancelled(self.launch(spec)).await {
            Some(Ok((control, streams))) => return Ok(Started(control, streams, watch)),
            Some(Err(error)) => error.into(),
            None => Stopped::cancelled(),
        };
        self.container.changes_since(watch, origin.cancelled).await;
        Err(self.explain(stopped).await)
    }

    async fn launch(&self, spec: CommandSpec) -> io::Result<(Link, Streams)> {
        let CommandSpec { command, cwd, has_input, terminal, env, .. } = spec;
        let ((input, stdin), (stdout, output), (stderr, errors)) = (pipe()?, pipe()?, pipe()?);
        let receiver = |end| Receiver::from_owned_fd(OwnedFd::from(end));
        let (stdin, stdout) = (Sender::from_owned_fd(stdin.into())?, Some(receiver(stdout)?));
        let ends = [input.as_fd(), output.as_fd(), errors.as_fd()];
        let (shape, ends, stderr, stdin) = match terminal {
            Some(_) => (Shape::Terminal, &ends[..2], None, Some(Stdin::ContainerTerminal(stdin))),
            None => (Shape::Piped, &ends[..], Some(receiver(stderr)?), has_input.then_some(Stdin::Pipe(stdin))),
        };
        let (workspace, env) =
            (self.scope.workspace.path.clone(), self.scope.env.clone().into_iter().chain(env).collect());
        let (terminal, limits) = (terminal.map(rows_and_columns), self.limits);
        let launch = Launch { command, cwd, workspace, env, has_input, terminal, limits };
        let control = self.container.init.begin_with(|reply| Task::Command(launch, reply), shape, ends).await?;
        Ok((control, Streams { stdout, stderr, stdin }))
    }

    pub async fn run_command(&self, Started(mut control, streams, watch): Started, command: &Command, io: Io<'_>) {
        let (Streams { stdout, stderr, stdin }, events, abandoned) = (streams, io.events, io.abandoned);
        let attend = async {
            let ended = command.attend(&mut control, stdin, io).await;
            drop(control);
            (ended, self.container.changes_since(watch, abandoned).await)
        };
        let redactor = Redactor::default();
        let drain = command.drain([stdout, stderr], &redactor, OUTPUT_LAG, events);
        let (((ending, stop), effects), ()) = tokio::join!(attend, drain);
        // The container's root can take its monitor over, so the report is cut to a sane size.
        let ending = ending.map_err(|why| format!("{why:.1000}")).map(|mut ending| {
            ending.cwd.take_if(|cwd| !cwd.is_absolute() || cwd.as_os_str().len() > 4096);
            ending.leftovers = ending.leftovers.iter().take(4096).map(|name| format!("{name:.64}")).collect();
            ending
        });
        command.set_finish(Finish { ending, stop, effects, missing_hosts: Vec::new(), snapshot: Arc::default() });
    }

    pub async fn report(&self, command: &Command, top: &Path, next: &Path) -> Outcome<Report> {
        let name = &self.container.declared.name;
        let setter = format!("The profile's [palier] table or [containers.{name}] sets that with");
        match command.report(top, next, |finish, _, _| finish.notes(&self.limits, &setter, command.reader)) {
            Err(stopped) => Err(self.explain(stopped).await),
            reported => reported,
        }
    }

    /// If the container is gone, that is the real reason why a call has `stopped`.
    async fn explain(&self, stopped: Stopped) -> Stopped {
        self.container.why_gone().await.map_or(stopped, |why| Stopped::error(ErrorCode::Unavailable, why))
    }

    /// The container goes with the session that it was made for.
    pub async fn shut_down(&self) {
        let subagent = lock(&self.subagent).take();
        if subagent.is_none() {
            self.container.close().await;
        }
    }
}
