//! `palier run`: a person's command in an agent's sandbox, with live input, signals and a terminal.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use palier_api::v1::{self, tool_result::Output};

use crate::changes::print_paths;
use crate::daemon::Target;
use crate::interact::{End, conclude, interact};
use crate::{call, out};

#[derive(Debug, clap::Args)]
#[command(after_help = "The exit code is the command's, 124 on a timeout, 125 if Palier failed, or 126 if refused.")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// End the command after this many seconds
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Run it on a copy of the workspace, with no network, and list what it would change. `palier apply` takes that
    #[arg(long)]
    preview: bool,
    /// A line for the shell, or a program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    conclude(run(&args).await, show)
}

fn show(result: &v1::ToolResult) -> io::Result<()> {
    match &result.output {
        Some(Output::Bash(ran @ v1::BashOutput { preview_id: Some(id), .. })) => {
            print_paths(&ran.changes, ran.more_changes, |line| writeln!(io::stderr(), "{line}"))?;
            // Leave out the message's last line, which tells a model how to apply the changes.
            result.message.lines().rev().skip(1).for_each(out::note);
            out::note(format_args!(
                "that ran on a copy. See `palier diff {id}`, then `palier apply {id}`, or add --drop"
            ));
        }
        _ => call::print_message(result),
    }
    Ok(())
}

async fn run(args: &Args) -> Result<End> {
    let (command, preview) = (shell_line(&args.command)?, args.preview.then_some(true));
    let bash = v1::BashArgs { command, timeout_seconds: args.timeout, preview, ..Default::default() };
    let handle = args.target.open().await?;
    let end = interact(&handle, bash, &drop).await;
    handle.close().await;
    end
}

fn shell_line(words: &[String]) -> Result<String> {
    match words {
        [line] => Ok(line.clone()),
        words => shlex::try_join(words.iter().map(String::as_str)).context("cannot quote the command"),
    }
}
