//! Seeing a command on the host through to its end.

use std::sync::Arc;
use std::time::Duration;

use palier_supervisor::Interception;
use palier_supervisor::monitor::Ending;

use super::Shell;
use super::launch::Process;
use crate::command::{Command, Finish, Io, Stop, Streams};
use crate::history::{CommandEffects, Recording, supervision};
use crate::worker::Link;

/// How often new protected files are looked for while a job with no supervisor runs, which may be for hours.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

impl Shell {
    /// The future must not be dropped: cancel `command.stop` instead. A preview has no `recording`.
    pub async fn run(&self, process: Process, recording: Option<Recording>, command: &Command, io: Io<'_>) {
        let Process { mut monitor, streams: Streams { stdout, stderr, stdin }, loan, started, is_job, directories } =
            process;
        let (snapshot, questions) = (Arc::clone(&monitor.snapshot), Arc::clone(&monitor.questions));
        let (interception, events) = (monitor.assignment.interception, io.events);
        let attend = async {
            let ended = command.attend(&mut monitor.control, stdin, io).await;
            drop(loan);
            match ended.0 {
                Ok(Ending { is_clean: true, .. }) => self.retain(monitor),
                // A monitor that loses its link kills whatever is left of the command.
                _ => drop(monitor),
            }
            self.refresh_overlays().await;
            ended
        };
        let end_if_moved = command.ended.run_until_cancelled(async {
            let why = directories.moved().await;
            command.stop.cancel();
            why
        });
        // These run side by side, so a client that reads its output slowly cannot put off the timeout.
        let ((ending, mut stop), mut effects, (), (), moved) = tokio::join!(
            attend,
            record(command, recording, &questions, is_job),
            command.drain([stdout, stderr], &self.redactor, Duration::ZERO, events),
            self.follow_worktrees(&command.ended),
            end_if_moved
        );
        if let Some(why) = moved.filter(|_| stop == Some(Stop::Asked)) {
            stop = Some(Stop::Moved);
            effects.notes.insert(0, format!("The command was ended, since {why}."));
        }
        let has_failed = ending.as_ref().is_ok_and(|ending| ending.code != 0);
        if has_failed && effects.held.is_some() && interception != Some(Interception::Everything) {
            let note = "This command could not read back the files that were held. If that made it fail, run it again.";
            effects.notes.push(note.to_owned());
        }
        let (mut missing_hosts, refused_uses) = self.gateway.refusals_since(started);
        missing_hosts.retain(|host| !self.wrap.iter().any(|wrap| wrap.refused.allows(host, 443)));
        effects.notes.extend(refused_uses);
        command.set_finish(Finish { ending, stop, effects, missing_hosts, snapshot });
    }
}

/// Answers the supervisor's `questions` until the command has ended, and then closes its recording.
async fn record(
    command: &Command,
    mut recording: Option<Recording>,
    questions: &tokio::sync::Mutex<Link>,
    is_job: bool,
) -> CommandEffects {
    let (mut questions, mut is_listening) = (questions.lock().await, true);
    loop {
        tokio::select! {
            biased;
            () = command.ended.cancelled() => break,
            question = questions.receive(), if is_listening => is_listening = match question {
                Ok(question) => Box::pin(supervision::answer(recording.as_mut(), &mut questions, question)).await.is_ok(),
                Err(_) => false,
            },
            () = tokio::time::sleep(SWEEP_INTERVAL), if is_job => if let Some(recording) = &mut recording {
                recording.sweep().await;
            },
        }
    }
    // The monitor may already have another command.
    drop(questions);
    if let Some(recording) = recording { recording.end().await } else { CommandEffects::default() }
}
