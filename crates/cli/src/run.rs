//! `palier run`: a person's command in an agent's sandbox, with live input, signals and a terminal.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use palier_api::v1::call_event::Kind as Event;
use palier_api::v1::interact_request::Kind as Input;
use palier_api::v1::{self, Status, tool_result::Output};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, SignalStream};
use tokio_stream::{StreamExt, StreamMap};
use tonic::Streaming;

use crate::daemon::{Fault, Target, Visit};
use crate::{approve, call, terminal};

// These three are the codes of `timeout` and `docker run`.
const TIMED_OUT: u8 = 124;
const FAILED: u8 = 125;
const REFUSED: u8 = 126;

/// After this many signals that did not end the command, the next one cancels it.
const FORWARDED_SIGNALS: usize = 2;

#[derive(Debug, clap::Args)]
#[command(after_help = "The exit code is the command's, 124 on a timeout, 125 if Palier failed, or 126 if refused.")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// End the command after this many seconds
    #[arg(long, value_name = "SECS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// A line for the shell, or a program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

enum End {
    Result(Box<v1::ToolResult>),
    /// This signal cancelled the call.
    Cancelled(i32),
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let result = match run(&args).await {
        Ok(End::Result(result)) => *result,
        Ok(End::Cancelled(signal)) => return Ok((128 + signal as u8).into()),
        Err(error) if crate::is_broken_pipe(&error) => return Err(error),
        Err(error) => call::failure(&error),
    };
    call::print_message(&result);
    Ok(ExitCode::from(match (result.status(), result.output) {
        (Status::Ok, Some(Output::Bash(ran))) if ran.timed_out => TIMED_OUT,
        (Status::Ok, Some(Output::Bash(ran))) => ran.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(FAILED),
        (Status::Denied | Status::Declined | Status::NoApprover | Status::Expired, _) => REFUSED,
        _ => FAILED,
    }))
}

async fn run(args: &Args) -> Result<End> {
    let bash =
        v1::BashArgs { command: shell_line(&args.command)?, timeout_seconds: args.timeout, ..Default::default() };
    let visit = args.target.enter().await?;
    let end = interact(&visit, bash).await;
    visit.leave().await;
    end
}

fn shell_line(words: &[String]) -> Result<String> {
    match words {
        [line] => Ok(line.clone()),
        words => shlex::try_join(words.iter().map(String::as_str)).context("cannot quote the command"),
    }
}

async fn interact(visit: &Visit, bash: v1::BashArgs) -> Result<End> {
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut signals = StreamMap::new();
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate()] {
        signals.insert(kind.as_raw_value(), SignalStream::new(signal(kind)?));
    }
    let mut resizes = signal(SignalKind::window_change())?;

    let approver = approve::on_own_terminal(visit).await?;
    let (input, inputs) = mpsc::channel(4);
    let start =
        v1::InteractStart { session_id: visit.session.id.clone(), bash: Some(bash), terminal: has_terminal.then(size) };
    input.send(Input::Start(start)).await?;
    let requests = ReceiverStream::new(inputs).map(|kind| v1::InteractRequest { kind: Some(kind) });
    let mut events = visit.client.agent.clone().interact(requests).await.map_err(Fault)?.into_inner();

    // Until the command starts, the terminal belongs to the prompt, and a signal has nobody to go to.
    let not_started = tokio::select! {
        biased;
        Some((signal, ())) = signals.next() => return Ok(End::Cancelled(signal)),
        result = relay(&mut events) => result?,
        unanswered = approver => Some(unanswered?),
    };
    if let Some(result) = not_started {
        return Ok(End::Result(result.into()));
    }

    let _raw = has_terminal.then(terminal::Raw::enter).transpose()?;
    forward_stdin(input.clone());
    let mut output = std::pin::pin!(relay(&mut events));
    let mut forwarded = 0;
    loop {
        tokio::select! {
            result = &mut output => return Ok(End::Result(result?.context("the command started twice")?.into())),
            Some((signal, ())) = signals.next() => {
                // A signal queues behind input that the command is not reading, so it might never arrive.
                if forwarded == FORWARDED_SIGNALS || input.try_send(Input::Signal(signal)).is_err() {
                    return Ok(End::Cancelled(signal));
                }
                forwarded += 1;
            }
            _ = resizes.recv(), if has_terminal => {
                let _ = input.try_send(Input::Resize(size()));
            }
        }
    }
}

/// Copies the command's output until it starts, which gives `None`, or until its result comes.
async fn relay(events: &mut Streaming<v1::InteractResponse>) -> Result<Option<v1::ToolResult>> {
    while let Some(response) = events.message().await.map_err(Fault)? {
        match response.event.and_then(|event| event.kind) {
            Some(Event::Stdout(bytes)) => write(tokio::io::stdout(), &bytes).await?,
            Some(Event::Stderr(bytes)) => write(tokio::io::stderr(), &bytes).await?,
            Some(Event::Started(_)) => return Ok(None),
            Some(Event::Result(result)) => return Ok(Some(result)),
            Some(Event::Waiting(_) | Event::Progress(_)) | None => {}
        }
    }
    bail!("the daemon sent no result")
}

async fn write(mut to: impl AsyncWrite + Unpin, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

/// Standard input may be a file, which cannot be polled, so a thread reads it. The thread ends with the process.
fn forward_stdin(input: mpsc::Sender<Input>) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(size @ 1..) = io::stdin().read(&mut buffer) {
            if input.blocking_send(Input::Stdin(buffer[..size].to_vec())).is_err() {
                return;
            }
        }
        let _ = input.blocking_send(Input::CloseStdin(true));
    });
}

fn size() -> v1::TerminalSize {
    let (rows, columns) = terminal::size(io::stdout());
    v1::TerminalSize { rows: rows.into(), columns: columns.into() }
}
