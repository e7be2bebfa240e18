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

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use host::HostExecutor;
pub use jobs::JobSlot;
use palier_api::v1;
use palier_tools::FileCall;
use palier_workspace::{Clearance, Plan};
pub use request::{CommandSpec, Origin};
pub use start::{Executors, Ready};

use self::container::ContainerExecutor;
use self::jobs::Jobs;
use self::request::FileResult;
use crate::command::{Command, Io};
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
    pub async fn plan(&self, call: &FileCall) -> Outcome<Plan> {
        match &self.form {
            Form::Host(host) => Ok(host.plan(call).await??),
            // The policy never asks about a call in a container. If it did, nobody could be shown the call's effect.
            Form::Container(_) => Err(Stopped::denied("This call needs a person's approval.")),
        }
    }

    /// Runs a file tool that changes nothing. Dropping the future cancels it.
    pub async fn read(&self, call: &FileCall, clearance: Clearance) -> FileResult {
        match &self.form {
            Form::Host(host) => host.read(call, clearance).await,
            Form::Container(container) => Box::pin(container.read(call)).await,
        }
    }

    /// Runs a file tool that changes files, and records the change. The future must not be dropped.
    pub async fn change(&self, call: &FileCall, clearance: Clearance, origin: Origin<'_>) -> FileResult {
        match &self.form {
            Form::Host(host) => Box::pin(host.change(call, clearance, origin)).await,
            Form::Container(container) => Box::pin(container.change(call, origin)).await,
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

    /// Takes a command's new output, and adds how it ended if it has. `cwd` is where it started.
    pub async fn report(&self, command: &Command, cwd: &Path) -> Outcome<(v1::BashOutput, Vec<String>)> {
        match &self.form {
            Form::Host(host) => host.report(command, cwd, &self.cwd()),
            Form::Container(container) => container.report(command, &self.workspace, &self.cwd()).await,
        }
    }

    /// Where the next command starts.
    pub fn cwd(&self) -> PathBuf {
        lock(&self.cwd).clone()
    }

    /// Has later commands start with the directory and the variables that `command` ended with. It started in `cwd`.
    pub fn continue_from(&self, command: &Command, cwd: &Path) {
        let ending = command.ending();
        *lock(&self.cwd) = ending.map_or(&*self.workspace, |ending| ending.cwd.as_deref().unwrap_or(cwd)).to_owned();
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
