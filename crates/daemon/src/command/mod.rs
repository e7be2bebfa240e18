//! A running command: its streams, its timeout, and its end.

mod finish;
mod input;
mod output;
mod reader;
mod transcript;

use std::io;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use palier_api::v1::{self, ErrorCode, call_event::Kind as Event};
use palier_supervisor::monitor::{Ending, Order};
use palier_types::name;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

pub use self::finish::{Finish, Stop};
pub use self::input::{Console, Input, Stdin, rows_and_columns};
use self::output::Capture;
pub use self::output::OutputLimit;
pub use self::reader::Reader;
use self::transcript::{Source, Transcript};
use crate::history::changes_of;
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::redact::{self, Redactor};
use crate::sync::lock;
use crate::worker::Link;

/// Where a streaming client gets a call's events.
pub type Events = mpsc::Sender<v1::CallEvent>;

/// What connects a command to its caller.
pub struct Io<'a> {
    pub input: &'a mut Input,
    pub timeout: Option<Duration>,
    pub events: Option<&'a Events>,
    /// Cancelled once nobody waits to hear what it changed.
    pub abandoned: &'a CancellationToken,
}

/// What a result says of a command.
pub struct Report {
    pub output: v1::BashOutput,
    pub notes: Vec<String>,
    /// The streams that were cut short and are wanted whole, each with its name.
    pub uncut: Vec<(&'static str, String)>,
}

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

/// What calls can see of a command, while it runs and after.
pub struct Command {
    stdout: Mutex<Capture>,
    stderr: Mutex<Capture>,
    limit: OutputLimit,
    /// Empty, unless it is a job.
    pub transcript: watch::Sender<Transcript>,
    is_job: bool,
    /// Cancel this to end it.
    pub stop: CancellationToken,
    /// Cancelled once `finish` is set.
    pub done: CancellationToken,
    pub finish: OnceLock<Finish>,
    /// Cancelled once its processes have ended, which is before its changes are known.
    pub ended: CancellationToken,
    pub reader: Reader,
}

impl Command {
    pub fn new(stop: CancellationToken, reader: Reader, limit: OutputLimit) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| Capture::new(limit).into());
        let (transcript, done, finish, ended) = Default::default();
        Self { stdout, stderr, limit, transcript, is_job: false, stop, done, finish, ended, reader }
    }

    pub fn for_job(stop: CancellationToken, limit: OutputLimit) -> Self {
        Self { is_job: true, ..Self::new(stop, Reader::Model, limit) }
    }

    pub fn set_finish(&self, finish: Finish) {
        let _ = self.finish.set(finish);
        self.done.cancel();
    }

    /// What its monitor reported, if it has.
    pub fn ending(&self) -> Option<&Ending> {
        self.finish.get().and_then(|finish| finish.ending.as_ref().ok())
    }

    /// Takes its new output, and adds how it ended if it has. `remark` is given its end, its output and its errors.
    pub fn report(
        &self,
        workspace: &Path,
        next_cwd: &Path,
        remark: impl FnOnce(&Finish, &str, &str) -> Vec<String>,
    ) -> Outcome<Report> {
        let finish = self.finish.get();
        let running = finish.is_none();
        let printed = [&self.stdout, &self.stderr].map(|capture| lock(capture).take(running));
        let room = self.limit.share(printed.each_ref().map(|printed| printed.bytes.len()));
        let [(stdout, stdout_dropped), (stderr, stderr_dropped)] = [0, 1].map(|at| printed[at].text(room[at]));
        let streams = [("stdout", stdout_dropped), ("stderr", stderr_dropped)].into_iter().zip(&printed);
        let uncut = streams.filter(|((_, dropped), _)| self.limit.is_saved && *dropped > 0);
        let uncut = uncut.map(|((name, _), printed)| (name, printed.text(usize::MAX).0)).collect();
        let held = finish.and_then(|finish| finish.effects.held.as_ref());
        let mut notes = finish.map(|finish| remark(finish, &stdout, &stderr)).unwrap_or_default();
        notes.extend(held.map(|held| self.reader.choose(held.note(workspace), held.note_for_person(workspace))));
        let exit_code = match finish.map(|finish| &finish.ending) {
            Some(Err(why)) => {
                return Err(Stopped::error(ErrorCode::Failed, format!("{why}\n{}", notes.join("\n")).trim_end()));
            }
            Some(Ok(ending)) => Some(ending.code),
            None => None,
        };
        let dropped_bytes = stdout_dropped + stderr_dropped;
        let deltas = finish.map(|finish| finish.effects.deltas.clone()).unwrap_or_default();
        let (changes, more_changes) = changes_of(workspace, &deltas, limits::RESULT_CHANGES);
        let mut output = v1::BashOutput {
            stdout,
            stderr,
            exit_code,
            timed_out: finish.is_some_and(|finish| matches!(finish.stop, Some(Stop::Timeout(_)))),
            truncated: dropped_bytes > 0,
            dropped_bytes,
            changes,
            more_changes,
            running,
            cwd: name::escape(next_cwd),
            ..v1::BashOutput::default()
        };
        held.iter().for_each(|held| crate::history::list_held(held, &mut output, workspace));
        Ok(Report { output, notes, uncut })
    }

    /// Feeds it, and gives its monitor orders over `control`, until it has ended or been ended.
    pub async fn attend(
        &self,
        control: &mut Link,
        stdin: Option<Stdin>,
        io: Io<'_>,
    ) -> (Result<Ending, String>, Option<Stop>) {
        let (orders, mut ordered) = mpsc::channel(4);
        let ended = tokio::select! {
            ended = self.wait(control, io.timeout, &mut ordered) => ended,
            never = io.input.feed(stdin, orders) => match never {},
        };
        self.ended.cancel();
        ended
    }

    async fn wait(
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

    /// Reads its output and its errors until it has ended, and for at most `lag` more.
    pub async fn drain(
        &self,
        [stdout, stderr]: [Option<Receiver>; 2],
        redactor: &Redactor,
        lag: Duration,
        events: Option<&Events>,
    ) {
        let each = |stream, source| self.drain_one(stream, source, redactor, lag, events);
        tokio::join!(each(stdout, Source::Stdout), each(stderr, Source::Stderr));
    }

    async fn drain_one(
        &self,
        stream: Option<Receiver>,
        source: Source,
        redactor: &Redactor,
        mut lag: Duration,
        events: Option<&Events>,
    ) {
        /// More than a pipe can hold. A command can hand its pipe to a job, which must not keep this call alive.
        const AFTER_THE_END: usize = 2 << 20;
        let Some(stream) = stream else { return };
        let (capture, event): (_, fn(_) -> _) = match source {
            Source::Stdout => (&self.stdout, Event::Stdout),
            Source::Stderr => (&self.stderr, Event::Stderr),
        };
        let (mut pending, mut late) = (Vec::new(), 0);
        loop {
            let mut raw = Vec::new();
            let read = match self.ended.is_cancelled() {
                true if lag.is_zero() => read_now(&stream, &mut raw).inspect(|read| late += read),
                true => {
                    let since = Instant::now();
                    let read = tokio::time::timeout(lag, read(&stream, &mut raw)).await;
                    lag = lag.saturating_sub(since.elapsed());
                    read.unwrap_or(Ok(0)).inspect(|read| late += read)
                }
                false => match self.ended.run_until_cancelled(read(&stream, &mut raw)).await {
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
            let redacted = (!redactor.is_empty()).then(|| {
                pending.extend_from_slice(&raw);
                redactor.drain(&mut pending, state)
            });
            let text = redacted.as_ref().unwrap_or(&raw);
            lock(capture).push(text);
            if self.is_job && !text.is_empty() {
                self.transcript.send_modify(|transcript| transcript.push(source, text));
            }
            if let Some(events) = events.filter(|_| !raw.is_empty() || !text.is_empty()) {
                self.stop.run_until_cancelled(events.send(v1::CallEvent { kind: Some(event(raw)), redacted })).await;
            }
            if state == redact::Stream::Ended {
                return;
            }
            // A flood of output must leave room for other sessions.
            tokio::task::yield_now().await;
        }
    }
}
