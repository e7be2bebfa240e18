//! Background jobs, and the tools that tend them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use palier_api::v1;
use palier_api::v1::tool_result::Output;
use palier_store::{Event, EventOutcome, Kind};
use palier_workspace::name;
use serde_json::json;

use super::bash::Request;
use super::context::Call;
use super::held::record_guarded;
use crate::command::{Command, Io};
use crate::executor::{JobSlot, Started};
use crate::outcome::{Done, Outcome};
use crate::{id, limits};

impl Call {
    /// Lets a command run on after its call has returned, until it ends, is stopped, or its session closes.
    pub fn start_job(&self, slot: JobSlot, started: Started, request: Request) -> Done {
        let (job_id, job) =
            (id::new(id::Kind::Job), Arc::new(Command::new(self.session.closing.child_token(), request.reader())));
        self.executor().jobs.add(job_id.clone(), Arc::clone(&job));
        let (session, event) = (Arc::clone(&self.session), self.event(Kind::Result));
        let (cwd, timeout, mut input) = (name::escape(&request.spec.cwd), request.timeout(), request.input);
        self.session.tasks.spawn(async move {
            let io = Io { input: &mut input, timeout, events: None, abandoned: &session.closing };
            session.executor.run_command(started, &job, io).await;
            drop(slot);
            let event = Event { time: SystemTime::now(), ..event };
            record_guarded(&session.journal, &job, &event);
            let detail = json!({ "job_ended": true, "exit_code": job.ending().map(|ending| ending.code) });
            session.journal.record(Event { outcome: EventOutcome::Ok.into(), detail, ..event });
        });
        let output = v1::BashOutput { job_id: Some(job_id), running: true, cwd, ..v1::BashOutput::default() };
        let note = "The job is running. Read it with job_output, and end it with job_stop.".to_owned();
        Done { output: Output::Bash(output), note }
    }

    pub async fn job_output(&self, arguments: v1::JobOutputArgs) -> Outcome {
        let job = self.executor().jobs.find(&arguments.job_id)?;
        let wait = Duration::from_secs(arguments.wait_seconds().min(limits::TIMEOUT_SECONDS).into());
        let _ = self.unless_cancelled(tokio::time::timeout(wait, job.done.cancelled())).await?;
        self.report_job(&job, arguments.job_id).await
    }

    pub async fn job_stop(&self, arguments: v1::JobStopArgs) -> Outcome {
        let job = self.executor().jobs.find(&arguments.job_id)?;
        job.stop.cancel();
        self.unless_cancelled(job.done.cancelled()).await?;
        self.report_job(&job, arguments.job_id).await
    }

    async fn report_job(&self, job: &Command, job_id: String) -> Outcome {
        let (output, notes) = self.executor().report(job, &self.session.rights.workspace).await?;
        Ok(Done { output: Output::Bash(v1::BashOutput { job_id: Some(job_id), ..output }), note: notes.join("\n") })
    }
}
