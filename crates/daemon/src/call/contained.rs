//! The tools of a session that has a container. Nobody is asked, and what a call changed is found out afterwards.

use std::sync::Arc;

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, call_event};
use palier_policy::{BashCall, Decision, Tool};
use palier_store::undo::Phase;
use palier_tools::FileCall;

use super::bash::{output_of, timeout_of, validate};
use super::jobs::make_room_for_job;
use super::{Call, Console, Done, Outcome, Stopped, files};
use crate::container::Guest;
use crate::lock;
use crate::shell::{Command, Input, hints};

impl Call {
    pub(super) async fn run_file_tool_in(&self, guest: &Guest, tool: Tool, call: FileCall) -> Outcome {
        call.validate().map_err(|invalid| Stopped::error(invalid.to_string()))?;
        let by = self.allowance(self.decide_on_paths(tool, &call, &[]))?;
        let (done, notes) = if tool.changes_files() {
            self.commit(&by).await?;
            let watch = guest.container.watch(self.head(), Phase::Command).await;
            let done = self.let_finish(guest.run_file_tool(call)).await;
            (done, guest.container.changes_since(watch, &self.cancelled).await.notes)
        } else {
            self.record(self.decision("allowed", &by));
            (self.unless_cancelled(guest.run_file_tool(call)).await, Vec::new())
        };
        let palier_workspace::Done { output, note } = match done? {
            Ok(done) => done.map_err(files::stopped)?,
            Err(error) => return Err(failure(guest, format!("The tool's worker failed: {error}.")).await),
        };
        if !is_output_of(tool, &output) {
            return Err(Stopped::error("The container answered with the result of another tool."));
        }
        let notes: Vec<_> = [note].into_iter().chain(notes).filter(|note| !note.is_empty()).collect();
        Ok(Done { output, note: notes.join("\n") })
    }

    pub(super) async fn run_bash_in(
        &self,
        guest: &Guest,
        arguments: v1::BashArgs,
        console: Option<Console>,
    ) -> Outcome {
        validate(&arguments, console.is_some()).map_err(Stopped::error)?;
        if arguments.preview() || arguments.apply.is_some() || arguments.access.is_some() {
            return Err(Stopped::error(
                "Nothing was run: in a container there is no `preview`, `apply` or `access`. Commands run as they are, \
                 and reach all that the container does.",
            ));
        }
        if arguments.background() {
            make_room_for_job(&guest.jobs)?;
        }
        let (session, command) = (Arc::clone(&self.session), arguments.command.clone());
        let script = if session.rights.needs_script(&[]) { session.parse(&command).await } else { None };
        let decide = move || {
            let call = BashCall { command: &command, script: script.as_ref(), ..BashCall::default() };
            session.rights.decide_bash(call, &[])
        };
        self.commit(&self.allowance(tokio::task::spawn_blocking(decide).await.map_err(std::io::Error::from)?)?).await?;

        let (live, terminal) = console.map_or((None, None), |console| (Some(console.input), console.terminal));
        let mut input = Input::new(arguments.stdin().to_owned(), live);
        let (timeout, has_input) = (timeout_of(&arguments, &input), input.is_live() || arguments.stdin.is_some());
        let (container, cwd) = (Arc::clone(&guest.container), lock(&guest.cwd).clone());
        let watch =
            container.watch(self.head(), if arguments.background() { Phase::Job } else { Phase::Command }).await;
        let launch = guest.launch(arguments.command.clone(), cwd.clone(), has_input, terminal);
        let far = match self.unless_cancelled(launch).await.and_then(|launched| Ok(launched?)) {
            Ok(far) => far,
            Err(stopped) => {
                container.changes_since(watch, &self.cancelled).await;
                return Err(failure(guest, stopped.message).await);
            }
        };
        self.announce(call_event::Kind::Started(v1::CallStarted {})).await;
        if arguments.background() {
            return Ok(self.start_job(&guest.jobs, &cwd, move |session, job| async move {
                job.run_far(far, &mut input, timeout, None, container.changes_since(watch, &session.closing)).await;
            }));
        }
        let command = Command::new(self.cancelled.clone());
        let changes = container.changes_since(watch, &self.cancelled);
        command.run_far(far, &mut input, timeout, self.events.as_ref(), changes).await;
        *lock(&guest.cwd) = match command.finish.get().map(|finish| &finish.ending) {
            Some(Ok(ending)) => ending.cwd.clone().unwrap_or(cwd),
            _ => self.session.rights.workspace.clone(),
        };
        let (output, notes) = self.report_from(guest, &command).await?;
        Ok(Done { output: Output::Bash(output), note: notes.join("\n") })
    }

    /// Takes a command's new output, and adds how it ended if it has.
    pub(super) async fn report_from(&self, guest: &Guest, command: &Command) -> Outcome<(v1::BashOutput, Vec<String>)> {
        let (workspace, cwd) = (&self.session.rights.workspace, lock(&guest.cwd).clone());
        let setter =
            format!("The profile's [palier] table or [containers.{}] sets that with", guest.container.declared.name);
        match output_of(command, workspace, &cwd, |finish, _, _| hints::facts(&guest.limits, &setter, finish)) {
            Err(stopped) => Err(failure(guest, stopped.message).await),
            reported => reported,
        }
    }

    /// The rule that allows a call. In a container the policy never asks, and if it did, nobody has said yes.
    fn allowance(&self, decision: Decision) -> Outcome<String> {
        self.check(decision)?.ok_or_else(|| Stopped::denied("This call needs a person's approval."))
    }

    /// Gives a write time to finish when its call is cancelled. A container can hold it up, so that time is short.
    async fn let_finish<T>(&self, write: impl Future<Output = T>) -> Outcome<T> {
        let overdue = async {
            self.cancelled.cancelled().await;
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        };
        tokio::select! { done = write => Ok(done), () = overdue => Err(Stopped::cancelled()) }
    }
}

/// That the container is gone matters more than how a call found out.
async fn failure(guest: &Guest, otherwise: String) -> Stopped {
    Stopped::error(guest.container.why_gone().await.unwrap_or(otherwise))
}

fn is_output_of(tool: Tool, output: &Output) -> bool {
    matches!(
        (tool, output),
        (Tool::ReadFile, Output::ReadFile(_))
            | (Tool::Grep, Output::Grep(_))
            | (Tool::ListDir, Output::ListDir(_))
            | (Tool::WriteFile, Output::WriteFile(_))
            | (Tool::EditFile, Output::EditFile(_))
            | (Tool::DeletePath, Output::DeletePath(_))
            | (Tool::MovePath, Output::MovePath(_))
    )
}
