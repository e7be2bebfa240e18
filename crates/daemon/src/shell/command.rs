//! A running command: its streams, its timeout, and its end.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use palier_api::v1::call_event::Kind as Event;
use palier_worker::index::Snapshot;
use palier_worker::shell::{Ending, Order, Report};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::launch::Keeper;
use super::network::Loan;
use super::output::Capture;
use super::{Input, Shell};
use crate::history::{Aftermath, Vigil};
use crate::worker::Link;
use crate::{lock, redact};

/// How often new protected files are looked for while a job runs, which may be for hours.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// Where a stream's bytes go as they come, and the event that carries them.
type Relay<'a> = (&'a mpsc::Sender<Event>, fn(Vec<u8>) -> Event);

/// Appends what is in `stream`, without waiting. Gives 0 at the end.
fn read_now(stream: &Receiver, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.reserve(64 << 10);
    Ok(rustix::io::read(stream, rustix::buffer::spare_capacity(buffer))?)
}

async fn read(stream: &Receiver, buffer: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        stream.readable().await?;
        match stream.try_io(|| read_now(stream, buffer)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read,
        }
    }
}

/// A command that has just been started.
pub struct Process {
    pub(super) keeper: Keeper,
    pub(super) stdout: Option<Receiver>,
    pub(super) stderr: Option<Receiver>,
    pub(super) stdin: Option<Sender>,
    pub(super) loan: Option<Loan>,
    pub(super) started: Instant,
}

/// Why Palier ended a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It ran for this long.
    Timeout(Duration),
    /// Its call was cancelled, its job was stopped, or its session closed.
    Asked,
}

/// How a command ended.
pub struct Finish {
    /// What its keeper reported, or why there is no report.
    pub ending: Result<Ending, String>,
    pub stop: Option<Stop>,
    /// What it changed and planted.
    pub aftermath: Aftermath,
    /// The hosts that the proxy refused while it ran.
    pub missing_hosts: Vec<String>,
    /// The masks that it ran under.
    pub snapshot: Arc<Snapshot>,
}

/// What calls can see of a command, while it runs and after.
pub struct Command {
    pub stdout: Mutex<Capture>,
    pub stderr: Mutex<Capture>,
    /// Cancel this to end it.
    pub stop: CancellationToken,
    /// Cancelled once `finish` is set.
    pub done: CancellationToken,
    pub finish: OnceLock<Finish>,
    is_job: bool,
}

impl Command {
    pub fn new(stop: CancellationToken) -> Self {
        Self {
            stdout: Mutex::default(),
            stderr: Mutex::default(),
            stop,
            done: CancellationToken::new(),
            finish: OnceLock::new(),
            is_job: false,
        }
    }

    /// A command that runs on after its call has returned.
    pub fn job(stop: CancellationToken) -> Self {
        Self { is_job: true, ..Self::new(stop) }
    }

    /// Sees `process` through to its end. It must not be dropped midway; cancel `stop` instead.
    pub async fn run(
        &self,
        shell: &Shell,
        process: Process,
        input: &mut Input,
        timeout: Option<Duration>,
        events: Option<&mpsc::Sender<Event>>,
        vigil: Option<Vigil>,
    ) {
        let Process { mut keeper, stdout, stderr, stdin, loan, started } = process;
        let snapshot = Arc::clone(&keeper.snapshot);
        let ended = CancellationToken::new();
        let (signals, mut signalled) = mpsc::channel(4);
        // The streams are drained beside this, so a client that reads slowly cannot put off the timeout.
        let supervise = async {
            let supervised = tokio::select! {
                supervised = self.supervise(&mut keeper.control, timeout, &mut signalled) => supervised,
                never = input.feed(stdin, signals) => match never {},
            };
            ended.cancel();
            drop(loan);
            // Otherwise it is dropped here, which has it kill whatever is left.
            match supervised.0 {
                Ok(Ending { is_clean: true, .. }) => shell.retain(keeper),
                _ => drop(keeper),
            }
            supervised
        };
        let guard = async {
            let Some(mut vigil) = vigil else { return Aftermath::default() };
            while self.is_job && tokio::time::timeout(SWEEP_INTERVAL, ended.cancelled()).await.is_err() {
                vigil.sweep().await;
            }
            ended.cancelled().await;
            vigil.end().await
        };
        let drain =
            |stream, capture, event| self.drain(shell, stream, capture, &ended, events.map(|events| (events, event)));
        let ((ending, stop), aftermath, (), ()) = tokio::join!(
            supervise,
            guard,
            drain(stdout, &self.stdout, Event::Stdout),
            drain(stderr, &self.stderr, Event::Stderr)
        );

        let missing_hosts = shell.gateway.missing_grants(started);
        let _ = self.finish.set(Finish { ending, stop, aftermath, missing_hosts, snapshot });
        self.done.cancel();
    }

    async fn supervise(
        &self,
        control: &mut Link,
        timeout: Option<Duration>,
        signals: &mut mpsc::Receiver<i32>,
    ) -> (Result<Ending, String>, Option<Stop>) {
        /// A keeper needs six seconds at worst. On an old kernel with no namespaces, a command can freeze it.
        const PATIENCE: Duration = Duration::from_secs(10);
        const KEEPER_DIED: &str = "The command's keeper died, so how it ended is unknown.";
        const UNSTOPPABLE: &str = "The command could not be ended, and may still be running.";
        let mut stop = None;
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout.unwrap_or(Duration::MAX)));
        loop {
            let order = tokio::select! {
                biased;
                report = control.receive() => return match report {
                    Ok(Report::Ended(ending)) => (Ok(ending), stop),
                    Ok(Report::Failed(why)) => (Err(format!("The command did not run: {why}.")), stop),
                    Ok(Report::Waiting) | Err(_) => (Err(KEEPER_DIED.to_owned()), stop),
                },
                () = &mut deadline => match stop {
                    Some(_) => return (Err(UNSTOPPABLE.to_owned()), stop),
                    None => {
                        stop = timeout.map(Stop::Timeout);
                        Order::Stop
                    }
                },
                () = self.stop.cancelled(), if stop.is_none() => {
                    stop = Some(Stop::Asked);
                    Order::Stop
                }
                Some(signal) = signals.recv() => Order::Signal(signal),
            };
            if matches!(order, Order::Stop) {
                deadline.as_mut().reset(tokio::time::Instant::now() + PATIENCE);
            }
            // If the keeper has just gone, its report is waiting.
            let _ = control.send(&order, &[]).await;
        }
    }

    async fn drain(
        &self,
        shell: &Shell,
        stream: Option<Receiver>,
        capture: &Mutex<Capture>,
        ended: &CancellationToken,
        events: Option<Relay<'_>>,
    ) {
        /// More than a pipe can hold. A command can hand its pipe to a job, which must not keep this call alive.
        const AFTER_THE_END: usize = 2 << 20;
        let Some(stream) = stream else { return };
        let (mut pending, mut late) = (Vec::new(), 0);
        loop {
            let read = match ended.is_cancelled() {
                true => read_now(&stream, &mut pending).inspect(|read| late += read),
                false => match ended.run_until_cancelled(read(&stream, &mut pending)).await {
                    Some(read) => read,
                    None => continue,
                },
            };
            // A terminal ends with EIO, and after the end an empty pipe gives EAGAIN.
            let state = if matches!(read, Ok(1..)) && late < AFTER_THE_END {
                redact::Stream::Open
            } else {
                redact::Stream::Ended
            };
            let clean = shell.redactor.drain(&mut pending, state);
            lock(capture).push(&clean);
            if let Some((events, event)) = events.filter(|_| !clean.is_empty()) {
                self.stop.run_until_cancelled(events.send(event(clean))).await;
            }
            if state == redact::Stream::Ended {
                return;
            }
            // A flood of output must leave room for other sessions.
            tokio::task::yield_now().await;
        }
    }
}
