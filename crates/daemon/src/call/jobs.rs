//! Background jobs, and the tools that tend them.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use palier_api::v1;
use palier_api::v1::tool_result::Output;
use palier_store::{Event, Kind};
use palier_workspace::name;
use serde_json::json;

use super::bash::{record_guarded, report, shell_of};
use super::{Call, Done, Outcome, Stopped};
use crate::session::Session;
use crate::shell::{Command, Jobs};
use crate::{id, limits, lock};

impl Call {
    /// Lets a command run on after its call has returned, until it ends, is stopped, or its session closes.
    pub(super) fn start_job<F: Future<Output = ()> + Send + 'static>(
        &self,
        jobs: &Jobs,
        cwd: &Path,
        run: impl FnOnce(Arc<Session>, Arc<Command>) -> F,
    ) -> Done {
        let (job_id, command) = (id::new('j'), Arc::new(Command::job(self.session.closing.child_token())));
        lock(jobs).push((job_id.clone(), Arc::clone(&command)));
        let (session, event) = (Arc::clone(&self.session), self.event(Kind::Result));
        let run = run(Arc::clone(&session), Arc::clone(&command));
        self.session.tasks.spawn(async move {
            run.await;
            let code = command.finish.get().and_then(|finish| finish.ending.as_ref().ok()).map(|ending| ending.code);
            let event = Event { time: SystemTime::now(), ..event };
            record_guarded(&session, &command, &event);
            session.journal().audit.record(Event {
                outcome: "ok".into(),
                detail: json!({ "job_ended": true, "exit_code": code }),
                ..event
            });
        });
        let cwd = name::escape(cwd);
        let output = v1::BashOutput { job_id: Some(job_id), running: true, cwd, ..v1::BashOutput::default() };
        Done {
            output: Output::Bash(output),
            note: "The job is running. Read it with job_output, and end it with job_stop.".to_owned(),
        }
    }

    pub(super) async fn job_output(&self, arguments: v1::JobOutputArgs) -> Outcome {
        let job = find_job(&self.session, &arguments.job_id)?;
        let wait = Duration::from_secs(arguments.wait_seconds().min(limits::TIMEOUT_SECONDS).into());
        let _ = self.unless_cancelled(tokio::time::timeout(wait, job.done.cancelled())).await?;
        self.news(&job, arguments.job_id).await
    }

    pub(super) async fn job_stop(&self, arguments: v1::JobStopArgs) -> Outcome {
        let job = find_job(&self.session, &arguments.job_id)?;
        job.stop.cancel();
        self.unless_cancelled(job.done.cancelled()).await?;
        self.news(&job, arguments.job_id).await
    }

    async fn news(&self, job: &Command, job_id: String) -> Outcome {
        let (output, notes) = match self.session.executor.guest() {
            Some(guest) => self.report_from(guest, job).await?,
            None => report(shell_of(&self.session)?, job, &self.session.rights.workspace)?,
        };
        Ok(Done { output: Output::Bash(v1::BashOutput { job_id: Some(job_id), ..output }), note: notes.join("\n") })
    }
}

pub(super) fn make_room_for_job(jobs: &Jobs) -> Outcome<()> {
    let mut jobs = lock(jobs);
    if jobs.len() >= limits::JOBS {
        let oldest_ended = jobs.iter().position(|(_, job)| job.done.is_cancelled());
        let full =
            || Stopped::error(format!("{} jobs are running, which is the limit. End one with job_stop.", limits::JOBS));
        jobs.remove(oldest_ended.ok_or_else(full)?);
    }
    Ok(())
}

fn find_job(session: &Session, job_id: &str) -> Outcome<Arc<Command>> {
    let find = |jobs: &Jobs| lock(jobs).iter().find(|(id, _)| id == job_id).map(|(_, job)| Arc::clone(job));
    let job = session.executor.jobs().and_then(find);
    job.ok_or_else(|| Stopped::error("`job_id` names no job of this session. A job ends with its session."))
}
