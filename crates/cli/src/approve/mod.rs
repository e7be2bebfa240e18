//! `palier approve`, and the prompts that `call` and `run` show on their own terminal.
//!
//! [`queue`] follows the daemon's prompts, [`rows`] lays out what `palier-text` renders of one, and [`dialog`] turns what
//! is typed into an answer. [`plain`] and [`screen`] both use those three, so they show and accept the same.

mod choice;
mod dialog;
mod plain;
mod queue;
mod rows;
mod screen;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use palier_api::v1;

use self::plain::Console;
use self::queue::Queue;
use crate::daemon::{self, Fault, SessionHandle};
use crate::terminal;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Ask line by line, for pipes and screen readers [default when there is no terminal]
    #[arg(long)]
    plain: bool,
    /// Answer only for this session and its subagents
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let has_screen = io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb;
    let queue = Queue::attach(&daemon::connect().await?, args.session.unwrap_or_default(), "palier approve").await?;
    if has_screen && !args.plain {
        screen::run(queue).await?;
    } else {
        plain::run(queue, Console::standard()?).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Attaches this process's terminal, if it has one, as an approver for the session. Calls made from now on wait for it.
///
/// The future asks for as long as it is polled. It ends only if the input does while a prompt is up, with the result
/// to report for the call, which the caller then cancels.
pub async fn on_own_terminal(handle: &SessionHandle) -> Result<impl Future<Output = Result<v1::ToolResult>> + use<>> {
    let attached = match terminal::interactive() {
        Some(terminal) => {
            match Queue::attach(&handle.client, handle.session.id.clone(), "the caller's terminal").await {
                // An agent's certificate cannot approve, so the prompts are left to an operator.
                Err(error) if Fault::is_refusal(&error) => None,
                queue => Some((queue?, Console::shared(terminal)?)),
            }
        }
        None => None,
    };
    Ok(async move {
        let Some((queue, console)) = attached else { return std::future::pending().await };
        plain::run(queue, console).await?;
        let message = "The terminal's input ended with no answer, so the call was withdrawn.".to_owned();
        Ok(v1::ToolResult { status: v1::Status::NoApprover.into(), message, ..Default::default() })
    })
}
