//! A running command: its streams, its timeout, and its end.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use palier_api::v1::call_event::Kind as Event;
use palier_supervisor::Interception;
use palier_supervisor::monitor::{Ending, Order};
use palier_workers::index::Snapshot;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::launch::Monitor;
use super::network::Loan;
use super::output::Capture;
use super::{Input, Shell, Stdin};
use crate::history::{CommandEffects, Recording, supervision};
use crate::lock;
use crate::redact::{self, Redactor};
use crate::worker::Link;

/// How often new protected files are looked for while a job with no supervisor runs, which may be for hours.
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

/// The daemon's ends of a command's standard streams. A terminal has no separate one for errors.
pub struct Streams {
    pub stdout: Option<Receiver>,
    pub stderr: Option<Receiver>,
    pub stdin: Option<Stdin>,
}

/// What the draining of one command's outputs goes by.
struct Drain<'a> {
    redactor: &'a Redactor,
    ended: &'a CancellationToken,
    /// How long to wait in all, after the end, for output that is still on its way.
    lag: Duration,
}

/// A command that has just been started.
pub struct Process {
    pub(super) monitor: Monitor,
    pub(super) streams: Streams,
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
    /// What its monitor reported, or why there is no report.
    pub ending: Result<Ending, String>,
    pub stop: Option<Stop>,
    /// What it changed and planted.
    pub effects: CommandEffects,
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
        recording: Option<Recording>,
    ) {
        let Process { mut monitor, streams: Streams { stdout, stderr, stdin }, loan, started } = process;
        let (snapshot, questions) = (Arc::clone(&monitor.snapshot), Arc::clone(&monitor.questions));
        let interception = monitor.assignment.interception;
        let ended = CancellationToken::new();
        // The streams are drained beside this, so a client that reads slowly cannot put off the timeout.
        let supervise = async {
            let supervised = self.attend(&mut monitor.control, stdin, input, timeout).await;
            ended.cancel();
            drop(loan);
            // Otherwise it is dropped here, which has it kill whatever is left.
            match supervised.0 {
                Ok(Ending { is_clean: true, .. }) => shell.retain(monitor),
                _ => drop(monitor),
            }
            supervised
        };
        let guard = async {
            let (mut recording, mut questions) = (recording, questions.lock().await);
            let mut is_listening = true;
            loop {
                tokio::select! {
                    biased;
                    () = ended.cancelled() => break,
                    question = questions.receive(), if is_listening => is_listening = match question {
                        Ok(question) => Box::pin(supervision::answer(recording.as_mut(), &mut questions, question)).await.is_ok(),
                        Err(_) => false,
                    },
                    () = tokio::time::sleep(SWEEP_INTERVAL), if self.is_job => if let Some(recording) = &mut recording {
                        recording.sweep().await;
                    },
                }
            }
            drop(questions);
            if let Some(recording) = recording { recording.end().await } else { CommandEffects::default() }
        };
        let drain = Drain { redactor: &shell.redactor, ended: &ended, lag: Duration::ZERO };
        let ((ending, stop), mut effects, (), ()) = tokio::join!(
            supervise,
            guard,
            self.drain_both(&drain, stdout, stderr, events),
            shell.follow_worktrees(&ended)
        );

        let has_failed = ending.as_ref().is_ok_and(|ending| ending.code != 0);
        if has_failed && effects.held.is_some() && interception != Some(Interception::Everything) {
            let note = "This command could not read back the files that were held. If that made it fail, run it again.";
            effects.notes.push(note.to_owned());
        }
        let missing_hosts = shell.gateway.missing_grants(started);
        let _ = self.finish.set(Finish { ending, stop, effects, missing_hosts, snapshot });
        self.done.cancel();
    }

    /// The same for a command in a container. `changes` is awaited once it has ended.
    pub async fn run_far(
        &self,
        (mut control, Streams { stdout, stderr, stdin }): (Link, Streams),
        input: &mut Input,
        timeout: Option<Duration>,
        events: Option<&mpsc::Sender<Event>>,
        changes: impl Future<Output = CommandEffects>,
    ) {
        let ended = CancellationToken::new();
        let supervise = async {
            let supervised = self.attend(&mut control, stdin, input, timeout).await;
            ended.cancel();
            drop(control);
            (supervised, changes.await)
        };
        let drain = Drain { redactor: &Redactor::default(), ended: &ended, lag: Duration::from_secs(5) };
        let (((ending, stop), effects), ()) = tokio::join!(supervise, self.drain_both(&drain, stdout, stderr, events));
        // A monitor there can say anything.
        let ending = ending.map_err(|why| format!("{why:.1000}")).map(|mut ending| {
            ending.cwd.take_if(|cwd| !cwd.is_absolute() || cwd.as_os_str().len() > 4096);
            ending.leftovers = ending.leftovers.iter().take(4096).map(|name| format!("{name:.64}")).collect();
            ending
        });
        let snapshot = Arc::new(Snapshot::default());
        let _ = self.finish.set(Finish { ending, stop, effects, missing_hosts: Vec::new(), snapshot });
        self.done.cancel();
    }

    /// Feeds a command until it has ended, or been ended.
    async fn attend(
        &self,
        control: &mut Link,
        stdin: Option<Stdin>,
        input: &mut Input,
        timeout: Option<Duration>,
    ) -> (Result<Ending, String>, Option<Stop>) {
        let (orders, mut ordered) = mpsc::channel(4);
        tokio::select! {
            supervised = self.supervise(control, timeout, &mut ordered) => supervised,
            never = input.feed(stdin, orders) => match never {},
        }
    }

    async fn supervise(
        &self,
        control: &mut Link,
        timeout: Option<Duration>,
        orders: &mut mpsc::Receiver<Order>,
    ) -> (Result<Ending, String>, Option<Stop>) {
        /// A monitor needs six seconds at worst. On an old kernel with no namespaces, a command can freeze it.
        const PATIENCE: Duration = Duration::from_secs(10);
        const MONITOR_DIED: &str = "The command's monitor died, so how it ended is unknown.";
        const UNSTOPPABLE: &str = "The command could not be ended, and may still be running.";
        let mut stop = None;
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout.unwrap_or(Duration::MAX)));
        loop {
            let order = tokio::select! {
                biased;
                report = control.receive::<Result<Ending, String>>() => return match report {
                    Ok(Ok(ending)) => (Ok(ending), stop),
                    Ok(Err(why)) => (Err(format!("The command did not run: {why}.")), stop),
                    Err(_) => (Err(MONITOR_DIED.to_owned()), stop),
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
                Some(order) = orders.recv() => order,
            };
            if matches!(order, Order::Stop) {
                deadline.as_mut().reset(tokio::time::Instant::now() + PATIENCE);
            }
            // If the monitor has just gone, its report is waiting.
            let _ = control.send(&order, &[]).await;
        }
    }

    async fn drain_both(
        &self,
        drain: &Drain<'_>,
        stdout: Option<Receiver>,
        stderr: Option<Receiver>,
        events: Option<&mpsc::Sender<Event>>,
    ) {
        let each = |stream, capture, event| self.drain(drain, stream, capture, events.map(|events| (events, event)));
        tokio::join!(each(stdout, &self.stdout, Event::Stdout), each(stderr, &self.stderr, Event::Stderr));
    }

    async fn drain(
        &self,
        &Drain { redactor, ended, mut lag }: &Drain<'_>,
        stream: Option<Receiver>,
        capture: &Mutex<Capture>,
        events: Option<Relay<'_>>,
    ) {
        /// More than a pipe can hold. A command can hand its pipe to a job, which must not keep this call alive.
        const AFTER_THE_END: usize = 2 << 20;
        let Some(stream) = stream else { return };
        let (mut pending, mut late) = (Vec::new(), 0);
        loop {
            let read = match ended.is_cancelled() {
                true if lag.is_zero() => read_now(&stream, &mut pending).inspect(|read| late += read),
                true => {
                    let since = Instant::now();
                    let read = tokio::time::timeout(lag, read(&stream, &mut pending)).await;
                    lag = lag.saturating_sub(since.elapsed());
                    read.unwrap_or(Ok(0)).inspect(|read| late += read)
                }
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
            let clean = redactor.drain(&mut pending, state);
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
