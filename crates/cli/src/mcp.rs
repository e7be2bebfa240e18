//! `palier mcp`.

use std::process::ExitCode;

use anyhow::Result;
use palier_mcp::{Error, Options, Results};
use palier_policy::Dirs;

use crate::daemon::{SessionArgs, program};
use crate::{out, remote};

#[derive(Debug, clap::Args)]
#[command(after_help = "An MCP host starts this command. `palier setup` prints the configuration for one.")]
pub struct Args {
    /// The agent: a profile's name, or the path of its file
    #[arg(short, long, value_name = "A")]
    agent: String,
    #[command(flatten)]
    place: SessionArgs,
    /// Leave approvals and questions to `palier approve`, even if the client could show them
    #[arg(long)]
    no_elicitation: bool,
    /// The form of results: JSON for a program, or text, which is shorter and which a model reads best
    #[arg(long, value_name = "FORM", value_parser = ["json", "text"], default_value = "json")]
    results: String,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let options = Options {
        dirs: Dirs::from_env()?,
        server: remote::server()?,
        program: program()?,
        session: args.place.request(&args.agent).map_err(|error| format!("{error:#}")),
        elicitation: !args.no_elicitation,
        results: if args.results == "text" { Results::Text } else { Results::Json },
        note: |message| out::note(message),
    };
    match palier_mcp::serve(options).await {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(Error::NoSession) => Ok(ExitCode::FAILURE),
        Err(error) => Err(error.into()),
    }
}
