//! Timing several ways of doing one thing, in turns, so that drift in the machine hits all alike.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use crate::Result;
use crate::threads::Profile;

/// One way, which does the thing once and says how long that took.
pub type Runner<'a> = (&'a str, Box<dyn FnMut() -> Result<Duration> + 'a>);

/// A way that is timed from here.
pub fn timed<'a>(name: &'a str, mut work: impl FnMut() -> Result + 'a) -> Runner<'a> {
    (name, Box::new(move || time(&mut work)))
}

pub fn time(work: impl FnOnce() -> Result) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

/// A way that runs a program, which must succeed.
pub fn program(name: &str, mut command: Command) -> Runner<'_> {
    timed(name, move || succeed(&mut command).map(drop))
}

pub fn succeed(command: &mut Command) -> Result<String> {
    match command.output().map_err(|error| format!("{command:?}: {error}"))? {
        output if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        output => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into()),
    }
}

pub fn print_heading() {
    println!("| work | by | median | p99 | Palier ÷ this |\n|---|---|---|---|---|");
}

/// Runs each way `turns` times `block` times, after once to warm up, and prints a row for each. The first is Palier.
///
/// Each turn gives a ratio. A row has the median of those and, in brackets, their quartiles.
///
/// Within a block the runs come back to back, so that the work which Palier does between two calls is not hidden.
pub fn race(work: &str, turns: usize, block: usize, mut runners: Vec<Runner>) -> Result {
    let mut times = vec![Vec::new(); runners.len()];
    let mut profiles = vec![std::env::var_os("PROFILE").map(|_| Profile::default()); runners.len()];
    runners.iter_mut().try_for_each(|(_, once)| once().map(drop))?;
    for _ in 0..turns {
        for (((_, once), times), profile) in runners.iter_mut().zip(&mut times).zip(&mut profiles) {
            std::thread::sleep(Duration::from_millis(20));
            let mut run = || (0..block).try_for_each(|_| once().map(|time| times.push(time)));
            match profile {
                Some(profile) => profile.add(run)?,
                None => run()?,
            }
        }
    }
    let median = |times: &[Duration]| percentile(times, 50);
    for (at, ((name, _), own)) in runners.iter().zip(&times).enumerate() {
        let turns = times[0].chunks(block).zip(own.chunks(block));
        let ratios = Vec::from_iter(turns.map(|(first, own)| median(first).div_duration_f64(median(own))));
        let [low, middle, high] = [25, 50, 75].map(|rank| percentile(&ratios, rank));
        let ratio = format!("{middle:.2} ({low:.2} to {high:.2})");
        let (work, ratio) = if at == 0 { (work, "") } else { ("", &*ratio) };
        println!("| {work} | {name} | {} | {} | {ratio} |", show(median(own)), show(percentile(own, 99)));
        for (thread, time) in profiles[at].iter().flat_map(|profile| &profile.0) {
            let each = *time / own.len() as u32;
            if each >= Duration::from_micros(2) {
                println!("| | … on a processor: {thread} | {} | | |", show(each));
            }
        }
    }
    Ok(())
}

pub fn percentile<T: Copy + PartialOrd>(values: &[T], rank: usize) -> T {
    let mut sorted = values.to_vec();
    sorted.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    sorted[sorted.len() * rank / 100]
}

pub fn show(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 0.01.. => format!("{:.0} ms", seconds * 1e3),
        seconds @ 0.001.. => format!("{:.2} ms", seconds * 1e3),
        seconds => format!("{:.0} µs", seconds * 1e6),
    }
}

/// A program that answers each line with one.
pub struct Dialogue(Child, BufReader<ChildStdout>);

impl Dialogue {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or("no output")?);
        Ok(Self(child, answers))
    }

    pub fn say(&mut self, line: impl std::fmt::Display) -> Result {
        Ok(self.0.stdin.as_mut().ok_or("no input")?.write_all(format!("{line}\n").as_bytes())?)
    }

    pub fn ask(&mut self, line: impl std::fmt::Display) -> Result<String> {
        let mut answer = String::new();
        self.say(line)?;
        self.1.read_line(&mut answer)?;
        Ok(answer)
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
