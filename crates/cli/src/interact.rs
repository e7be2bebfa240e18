//! Running a command on this process's terminal, with live input and signals, for `palier run` and `palier wrap`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use palier_api::v1::call_event::Kind as Event;
use palier_api::v1::interact_request::Kind as Input;
use palier_api::v1::{self, Status, tool_result::Output};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_stream::wrappers::{ReceiverStream, SignalStream};
use tokio_stream::{StreamExt, StreamMap};
use tonic::Streaming;

use crate::daemon::{Fault, SessionHandle};
use crate::{approve, call, out, terminal};

// These three are the codes of `timeout` and `docker run`.
const TIMED_OUT: u8 = 124;
const FAILED: u8 = 125;
const REFUSED: u8 = 126;

/// After this many signals that did not end the command, the next one cancels it.
const FORWARDED_SIGNALS: usize = 2;

/// How often the reader of standard input checks whether it should pause.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub enum End {
    Result(Box<v1::ToolResult>),
    /// This signal cancelled the call.
    Cancelled(i32),
}

/// Has `show` print how a command went, and gives the exit code for that.
pub fn conclude(end: Result<End>, show: impl FnOnce(&v1::ToolResult) -> io::Result<()>) -> Result<ExitCode> {
    let result = match end {
        Ok(End::Result(result)) => *result,
        Ok(End::Cancelled(signal)) => return Ok((128 + signal as u8).into()),
        Err(error) if out::is_broken_pipe(&error) => return Err(error),
        Err(error) => call::failure(&error),
    };
    show(&result)?;
    Ok(ExitCode::from(match (result.status(), result.output) {
        (Status::Ok, Some(Output::Bash(ran))) if ran.timed_out => TIMED_OUT,
        (Status::Ok, Some(Output::Bash(ran))) => ran.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(FAILED),
        (Status::Denied | Status::Declined | Status::NoApprover | Status::Expired, _) => REFUSED,
        _ => FAILED,
    }))
}

/// Runs a command. `on_host` is told of each host about which a wrapped program has had a person asked.
pub async fn interact(handle: &SessionHandle, bash: v1::BashArgs, on_host: &dyn Fn(String)) -> Result<End> {
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let mut signals = StreamMap::new();
    for kind in [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate()] {
        signals.insert(kind.as_raw_value(), SignalStream::new(signal(kind)?));
    }
    let mut resizes = signal(SignalKind::window_change())?;

    let mut approver = Some(Box::pin(approve::on_own_terminal(handle).await?));
    let is_wrapped = !handle.session.wrap_home.is_empty();
    let (input, inputs) = mpsc::channel(4);
    let start = v1::InteractStart {
        session_id: handle.session.id.clone(),
        bash: Some(bash),
        terminal: has_terminal.then(size),
    };
    input.send(Input::Start(start)).await?;
    let requests = ReceiverStream::new(inputs).map(|kind| v1::InteractRequest { kind: Some(kind) });
    let mut events = handle.client.agent.clone().interact(requests).await.map_err(Fault)?.into_inner();

    // Where effects are reviewed, a command runs before its prompt, and may run again after it.
    let mut stdin = None;
    loop {
        // Until the command starts, the terminal belongs to the prompt, and a signal cancels the call.
        let step = tokio::select! {
            biased;
            Some((signal, ())) = signals.next() => return Ok(End::Cancelled(signal)),
            step = relay(&mut events, on_host) => step?,
            Some(unanswered) = async { Some(approver.as_mut()?.await) } => Step::Result(unanswered?.into()),
        };
        match step {
            Step::Result(result) => return Ok(End::Result(result)),
            Step::Waiting => continue,
            Step::Started => {}
        }

        // From here on a wrapped program draws on this terminal and reads it, so no prompt may be shown or answered there.
        approver.take_if(|_| is_wrapped);
        let _raw = has_terminal.then(terminal::Raw::enter).transpose()?;
        let is_paused = stdin.get_or_insert_with(|| forward_stdin(input.clone()));
        is_paused.store(false, Ordering::SeqCst);
        let mut output = std::pin::pin!(relay(&mut events, on_host));
        let mut forwarded = 0;
        let step = loop {
            tokio::select! {
                step = &mut output => break step?,
                Some((signal, ())) = signals.next() => {
                    // A signal queues behind input that the command is not reading, so it might never arrive.
                    if forwarded == FORWARDED_SIGNALS || input.try_send(Input::Signal(signal)).is_err() {
                        return Ok(End::Cancelled(signal));
                    }
                    // An agent takes an interrupt to mean its current task, and may get many.
                    forwarded += usize::from(!is_wrapped || signal != SignalKind::interrupt().as_raw_value());
                }
                _ = resizes.recv(), if has_terminal => {
                    let _ = input.try_send(Input::Resize(size()));
                }
            }
        };
        is_paused.store(true, Ordering::SeqCst);
        match step {
            Step::Result(result) => return Ok(End::Result(result)),
            Step::Waiting => {}
            Step::Started => bail!("the command started twice"),
        }
    }
}

enum Step {
    Waiting,
    Started,
    Result(Box<v1::ToolResult>),
}

/// Copies the command's output until the call takes another step.
async fn relay(events: &mut Streaming<v1::InteractResponse>, on_host: &dyn Fn(String)) -> Result<Step> {
    while let Some(response) = events.message().await.map_err(Fault)? {
        match response.event.and_then(|event| event.kind) {
            Some(Event::Stdout(bytes)) => write(tokio::io::stdout(), &bytes).await?,
            Some(Event::Stderr(bytes)) => write(tokio::io::stderr(), &bytes).await?,
            Some(Event::Progress(progress)) => out::progress(progress),
            Some(Event::Waiting(waiting)) if !waiting.host.is_empty() => on_host(waiting.host),
            Some(Event::Waiting(_)) => return Ok(Step::Waiting),
            Some(Event::Started(_)) => return Ok(Step::Started),
            Some(Event::Result(result)) => return Ok(Step::Result(result.into())),
            None => {}
        }
    }
    bail!("the daemon sent no result")
}

async fn write(mut to: impl AsyncWrite + Unpin, bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}

/// Standard input may be a file, which the runtime cannot wait on, so a thread reads it until the process ends. While
/// the flag is set it takes nothing, since what is typed then answers a prompt.
fn forward_stdin(input: mpsc::Sender<Input>) -> Arc<AtomicBool> {
    let flag = Arc::new(AtomicBool::new(false));
    let is_paused = Arc::clone(&flag);
    std::thread::spawn(move || {
        let (stdin, mut buffer) = (io::stdin(), vec![0; 64 << 10]);
        loop {
            let is_ready =
                poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&POLL_INTERVAL)).is_ok_and(|ready| ready > 0);
            if is_paused.load(Ordering::SeqCst) {
                let _ = poll(&mut [], Some(&POLL_INTERVAL));
            } else if is_ready {
                let Ok(size @ 1..) = rustix::io::read(&stdin, &mut buffer[..]) else { break };
                if input.blocking_send(Input::Stdin(buffer[..size].to_vec())).is_err() {
                    return;
                }
            }
        }
        let _ = input.blocking_send(Input::CloseStdin(true));
    });
    flag
}

fn size() -> v1::TerminalSize {
    let (rows, columns) = terminal::size(io::stdout());
    v1::TerminalSize { rows: rows.into(), columns: columns.into() }
}
