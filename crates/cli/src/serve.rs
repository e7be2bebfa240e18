//! `palier serve`: the daemon, in the foreground.

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use palier_daemon::Error;
use palier_policy::Dirs;
use palier_text::escape;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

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
}

pub fn main(args: Args) -> Result<ExitCode> {
    let filter = std::env::var("PALIER_LOG").ok().filter(|filter| !filter.is_empty());
    let filter: Targets = filter.as_deref().unwrap_or("info").parse().context("PALIER_LOG is not a valid filter")?;
    let log = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    let log = if logs_to_journal() {
        log.without_time().with_target(false).with_writer(|| Journal).boxed()
    } else {
        log.boxed()
    };
    tracing_subscriber::registry().with(log).with(filter).init();

    match palier_daemon::serve(Dirs::from_env()?, args.idle_exit.map(Duration::from_secs)) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if logs_to_journal() => {
            Journal.write_all(format!("ERROR {error}").as_bytes())?;
            let is_permanent = matches!(error, Error::Config(_) | Error::Audit(_) | Error::Undo(_));
            Ok(if is_permanent { EX_CONFIG.into() } else { ExitCode::FAILURE })
        }
        Err(error) => Err(error.into()),
    }
}

/// Whether standard error is the stream that systemd named. Any descendant of a service has the variable.
fn logs_to_journal() -> bool {
    let stream = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Takes one event with each write, and gives it to the journal as one line, with a priority in place of its level.
struct Journal;

impl Write for Journal {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event);
        let (level, message) = line.trim().split_once(' ').unwrap_or_default();
        let priority = match level {
            "ERROR" => 3,
            "WARN" => 4,
            "INFO" => 6,
            _ => 7,
        };
        // A line break in a quoted name would start an entry of its own, with a priority of its choosing.
        io::stderr().write_all(format!("<{priority}>{}\n", escape::line(message)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
