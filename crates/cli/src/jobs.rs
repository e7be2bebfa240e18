//! `palier jobs`: lists a session's background jobs, and follows one.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use palier_api::client::Client;
use palier_api::json;
use palier_api::v1::{self, follow_job_response::Kind};
use palier_text::escape;

use crate::daemon::{self, Fault};
use crate::out;

#[derive(Debug, clap::Args)]
#[command(after_help = "With --follow, the exit code is the job's. Ctrl-C leaves the job running.")]
pub struct Args {
    /// The session, as `palier sessions` lists it
    #[arg(long, value_name = "ID")]
    session: String,
    /// Print this job's output, as far back as it is kept, until it ends
    #[arg(long, value_name = "JOB", conflicts_with = "json")]
    follow: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(Args { session: session_id, follow: job_id, json }: Args) -> Result<ExitCode> {
    let mut client = daemon::connect().await?;
    if let Some(job_id) = job_id {
        return follow(client, v1::FollowJobRequest { session_id, job_id, offset: 0 }).await;
    }
    let jobs = client.agent.list_jobs(v1::ListJobsRequest { session_id }).await.map_err(Fault)?.into_inner().jobs;
    if json {
        out::json(&jobs.iter().map(json::job).collect())?;
    } else {
        let rows = jobs.into_iter().map(|job| {
            let ended = job.exit_code.map_or("lost".to_owned(), |code| format!("exit {code}"));
            [job.id, out::time(job.started_at_ms), if job.running { "running".to_owned() } else { ended }, job.command]
        });
        out::table(["ID", "STARTED", "STATE", "COMMAND"], rows)?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn follow(mut client: Client, request: v1::FollowJobRequest) -> Result<ExitCode> {
    let (mut steps, mut expected) = (client.agent.follow_job(request).await.map_err(Fault)?.into_inner(), 0);
    while let Some(v1::FollowJobResponse { kind, offset }) = steps.message().await.map_err(Fault)? {
        if offset > expected {
            out::note(format_args!("{} bytes of output are no longer kept", offset - expected));
        }
        let written = match kind {
            Some(Kind::Stdout(bytes)) => print(io::stdout(), &bytes)?,
            Some(Kind::Stderr(bytes)) => print(io::stderr(), &bytes)?,
            Some(Kind::Ended(job)) => return Ok(job.exit_code.map_or(ExitCode::FAILURE, |code| (code as u8).into())),
            None => 0,
        };
        expected = offset + written;
    }
    bail!("the daemon stopped before the job had ended")
}

/// An agent chose these bytes, so a terminal gets them as text.
fn print(mut to: impl Write + IsTerminal, bytes: &[u8]) -> io::Result<u64> {
    let safe = to.is_terminal().then(|| escape::lines(&String::from_utf8_lossy(bytes)));
    to.write_all(safe.as_ref().map_or(bytes, String::as_bytes)).and(to.flush()).map(|()| bytes.len() as u64)
}
