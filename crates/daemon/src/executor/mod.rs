//! Where a session's tools run: on the host under the kernel's rules, or in a container.
//!
//! A call has been decided, approved and logged by the time it comes here. Each method is one step that both forms have.

mod container;
mod enforcement;
mod file_workers;
mod host;
mod jobs;
mod request;
mod seen_files;
mod start;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use host::HostExecutor;
pub use jobs::{Job, JobSlot, Keyboard};
use palier_api::v1::ErrorCode;
use palier_supervisor::monitor::{Listener, missing_cwd};
use palier_tools::FileCall;
use palier_workspace::{Clearance, Plan, name};
pub use request::{CommandSpec, FileJob, Origin};
pub use start::{Executors, Ready};
use tokio::net::TcpStream;

use self::container::ContainerExecutor;
use self::jobs::Jobs;
use self::request::FileResult;
use crate::command::{Command, Io, Report};
use crate::outcome::{Outcome, Stopped};
use crate::redact::Redactor;
use crate::sync::lock;

pub struct Executor {
    form: Form,
    workspace: PathBuf,
    /// Where the next command starts.
    cwd: Mutex<PathBuf>,
    pub jobs: Jobs,
    /// Hides the values that commands are given through `env_from`.
    pub redactor: Arc<Redactor>,
}

enum Form {
    Host(Box<HostExecutor>),
    /// For `yolo`, and every subagent of it.
    Container(Box<ContainerExecutor>),
}

/// A command that has been started. It must be given to [`Executor::run_command`].
pub enum Started {
    Host(Box<host::Started>),
    Container(Box<container::Started>),
}

impl Executor {
    fn new(form: Form, workspace: &Path, redactor: Arc<Redactor>) -> Self {
        Self { form, workspace: workspace.into(), cwd: Mutex::new(workspace.into()), jobs: Jobs::default(), redactor }
    }

    /// The host form, for what only it has: previews, grants for one command, and held files.
    pub fn host(&self) -> Outcome<&HostExecutor> {
        match &self.form {
            Form::Host(host) => Ok(host),
            Form::Container(_) => Err(Stopped::error(
                ErrorCode::Unsupported,
                "Nothing was run: in a container there is no `preview`, `apply` or `access`. Commands run as they are, \
                 and reach all that the container does.",
            )),
        }
    }

    /// Spells out `~` and `$TMPDIR` in a call's paths. Only a container knows its own, so it does this itself.
    pub fn expand(&self, call: FileCall) -> Outcome<FileCall> {
        match &self.form {
            Form::Host(host) => Ok(call.expand(host.anchors())?),
            Form::Container(_) => Ok(call),
        }
    }

    /// Stops a call if the workspace or a grant has been moved. A container has a copy, which stays where it is.
    pub async fn check_directories(&self) -> Outcome<()> {
        match &self.form {
            Form::Host(host) => host.check_directories().await,
            Form::Container(_) => Ok(()),
        }
    }

    /// Says what a file tool would do, for a person to approve.
    pub async fn plan(&self, job: FileJob<'_>) -> Outcome<Plan> {
        match &self.form {
            Form::Host(host) => Ok(host.plan(job).await??),
            // The policy never asks about a call in a container. If it did, nobody could be shown the call's effect.
            Form::Container(_) => Err(Stopped::denied(ErrorCode::NoApprover, "This call needs a person's approval.")),
        }
    }

    /// Runs a file tool that changes nothing. Dropping the future cancels it.
    pub async fn read(&self, job: FileJob<'_>, clearance: Clearance) -> FileResult {
        match &self.form {
            Form::Host(host) => host.read(job, clearance).await,
            Form::Container(container) => Box::pin(container.read(job)).await,
        }
    }

    /// Runs a file tool that changes files, and records the change. The future must not be dropped.
    pub async fn change(&self, job: FileJob<'_>, clearance: Clearance, origin: Origin<'_>) -> FileResult {
        match &self.form {
            Form::Host(host) => Box::pin(host.change(job, clearance, origin)).await,
            Form::Container(container) => Box::pin(container.change(job, origin)).await,
        }
    }

    /// Begins to record changes, and starts a command.
    pub async fn start_command(&self, spec: CommandSpec, origin: Origin<'_>) -> Outcome<Started> {
        Ok(match &self.form {
            Form::Host(host) => Started::Host(host.start_command(spec, origin).await?.into()),
            Form::Container(container) => Started::Container(container.start_command(spec, origin).await?.into()),
        })
    }

    /// Sees a command through to its end. The future must not be dropped: cancel `command.stop` instead.
    pub async fn run_command(&self, started: Started, command: &Command, io: Io<'_>) {
        match (&self.form, started) {
            (Form::Host(host), Started::Host(started)) => host.run_command(*started, command, io).await,
            (Form::Container(container), Started::Container(it)) => container.run_command(*it, command, io).await,
            _ => unreachable!("this executor started the command"),
        }
    }

    /// Takes a command's new output, and adds how it ended if it has.
    pub async fn report(&self, command: &Command, spec: &CommandSpec) -> Outcome<Report> {
        let reported = match &self.form {
            Form::Host(host) => host.report(command, &spec.cwd, &self.cwd()),
            Form::Container(container) => container.report(command, &self.workspace, &self.cwd()).await,
        };
        reported.map_err(|stopped| self.explain_cwd(stopped, spec))
    }

    /// Gives a command that did not start, because its directory is missing, the code for that.
    fn explain_cwd(&self, stopped: Stopped, spec: &CommandSpec) -> Stopped {
        if !stopped.message.contains(&missing_cwd(&spec.cwd).to_string()) {
            return stopped;
        }
        let sequel = if spec.has_own_cwd { "" } else { " The next command starts in the workspace." };
        Stopped::error(ErrorCode::NotFound, stopped.message + sequel)
    }

    /// Puts a command's output in a new file in the session's temporary directory, and gives its path.
    pub async fn save_output(&self, name: &str, text: String) -> Outcome<String> {
        match &self.form {
            Form::Host(host) => Ok(host.shell()?.save_output(name, text).await?),
            Form::Container(container) => container.save_output(name, text).await,
        }
    }

    /// The directory that a command's `cwd` spells.
    pub fn locate(&self, cwd: &str) -> PathBuf {
        let path = match &self.form {
            Form::Host(host) => host.shell().map_or_else(|_| name::unescape(cwd), |shell| shell.locate(cwd)),
            Form::Container(_) => name::unescape(cwd),
        };
        self.workspace.join(path).components().collect()
    }

    /// The ports on which its commands listen. In a container, a subagent's are its parent's.
    pub async fn listeners(&self) -> io::Result<Vec<Listener>> {
        match &self.form {
            Form::Host(host) if let Ok(shell) = host.shell() => Ok(shell.listeners().await),
            Form::Host(_) => Ok(Vec::new()),
            Form::Container(container) => container.listeners().await,
        }
    }

    /// Whether its commands' loopback is the daemon's own.
    pub fn shares_loopback(&self) -> bool {
        match &self.form {
            Form::Host(host) => host.shell().is_ok_and(|shell| shell.shares_loopback()),
            Form::Container(container) => container.shares_loopback(),
        }
    }

    /// Carries a connection from the host to the command that listens on `port`, until it ends.
    pub async fn relay(&self, client: &mut TcpStream, port: u16) -> io::Result<()> {
        match &self.form {
            Form::Host(host) if let Ok(shell) = host.shell() => shell.relay(client, port).await,
            Form::Host(_) => Err(io::ErrorKind::ConnectionRefused.into()),
            Form::Container(container) => container.relay(client, port).await,
        }
    }

    /// Where the next command starts.
    pub fn cwd(&self) -> PathBuf {
        lock(&self.cwd).clone()
    }

    /// Has later commands start with the directory and the variables that `command` ended with.
    pub fn continue_from(&self, command: &Command, spec: &CommandSpec) {
        let ending = command.ending();
        if !spec.has_own_cwd {
            *lock(&self.cwd) =
                ending.map_or(&self.workspace, |ending| ending.cwd.as_ref().unwrap_or(&spec.cwd)).clone();
        }
        if let (Some(ending), Some(shell)) = (ending, self.host().ok().and_then(|host| host.shell().ok())) {
            shell.keep_variables(&ending.variables);
        }
    }

    /// Lets go of processes that have been idle for long.
    pub fn expire(&self) {
        if let Form::Host(host) = &self.form {
            host.expire();
        }
    }

    /// Ends the workers. Every call and job must have ended.
    pub async fn shut_down(&self) {
        match &self.form {
            Form::Host(host) => host.shut_down().await,
            Form::Container(container) => container.shut_down().await,
        }
    }
}
