//! `palier why`: whether an access is allowed, by which rule, and what would change that.

use std::process::ExitCode;

use anyhow::Result;
use palier_policy::Dirs;
use palier_text::escape;
use serde_json::json;

use crate::daemon::{self, Fault, SessionArgs, SessionHandle};
use crate::out;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The agent: a profile's name, or the path of its file
    #[arg(short, long, value_name = "A")]
    agent: String,
    /// The workspace [default: the current directory]
    #[arg(short = 'C', long = "workspace", value_name = "DIR")]
    dir: Option<std::path::PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// What the agent would do
    action: Action,
    /// A path, a command line, or a host or socket
    target: String,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Action {
    Read,
    Write,
    Exec,
    Connect,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    // Only a real session can tell which tier and which gaps the daemon has.
    let request = SessionArgs::at(args.dir).request(&args.agent)?;
    let handle = SessionHandle::open(daemon::connect().await?, request.clone()).await?;
    let session = handle.session.clone();
    out::warnings(&session.warnings);
    handle.close().await;

    let action = match args.action {
        Action::Read => palier_daemon::Action::Read,
        Action::Write => palier_daemon::Action::Write,
        Action::Exec => palier_daemon::Action::Exec,
        Action::Connect => palier_daemon::Action::Connect,
    };
    let mut answers =
        palier_daemon::explain(&Dirs::from_env()?, request, &session, action, &args.target, palier_parser::parse)
            .map_err(Fault)?;
    let allowed = answers.iter().any(|answer| answer.verdict != "denied");
    if args.json {
        out::json(&json!({ "allowed": allowed, "tools": answers }))?;
        return Ok(ExitCode::SUCCESS);
    }
    // Do not mention a missing shell if a file tool can do the job.
    answers.retain(|answer| !allowed || answer.has_tool);
    for answer in answers {
        out::line(format_args!("{}: {}", answer.tool, answer.verdict))?;
        out::line(format_args!("  rule: {}", escape::line(&answer.rule)))?;
        if let Some(change) = answer.change {
            out::line(format_args!("  to change it: {}", escape::line(&change)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
