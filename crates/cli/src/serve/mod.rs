//! `palier serve`: the daemon, in the foreground.

mod log;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use palier_daemon::Error;
use palier_policy::Dirs;

use self::log::{Format, Journal, logs_to_journal};

/// The exit code for a fault that a restart would not cure. systemd then waits for the next client to start the daemon.
const EX_CONFIG: u8 = 78;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "PALIER_LOG filters the log on standard error, as in `warn,palier_daemon=debug`. Default: info."
)]
pub struct Args {
    /// Exit after this many seconds with no session and no approver
    #[arg(long, value_name = "SECS")]
    idle_exit: Option<u64>,
    /// The form of the log: lines for a person, or one JSON object a line
    #[arg(long, value_name = "FORM", env = "PALIER_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

pub fn main(args: Args) -> Result<ExitCode> {
    log::start(args.log_format)?;
    let Err(error) = palier_daemon::serve(Dirs::from_env()?, args.idle_exit.map(Duration::from_secs)) else {
        return Ok(ExitCode::SUCCESS);
    };
    match args.log_format {
        Format::Json => tracing::error!("{error}"),
        Format::Text if logs_to_journal() => Journal.write_all(format!("ERROR {error}").as_bytes())?,
        Format::Text => return Err(error.into()),
    }
    let is_permanent = matches!(error, Error::Config(_) | Error::Audit(_) | Error::Undo(_) | Error::Traces(_));
    Ok(if is_permanent { EX_CONFIG.into() } else { ExitCode::FAILURE })
}
