//! `palier serve`: the daemon, in the foreground.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use palier_policy::Dirs;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "PALIER_LOG filters the log on standard error, as in `warn,palier_daemon=debug`. Default: info."
)]
pub struct Args {
    /// Exit after this many seconds with no session and no approver
    #[arg(long, value_name = "SECS")]
    idle_exit: Option<u64>,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let filter = std::env::var("PALIER_LOG").ok().filter(|filter| !filter.is_empty());
    let filter: Targets = filter.as_deref().unwrap_or("info").parse().context("PALIER_LOG is not a valid filter")?;
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(log).with(filter).init();

    palier_daemon::serve(Dirs::from_env()?, args.idle_exit.map(Duration::from_secs))?;
    Ok(ExitCode::SUCCESS)
}
