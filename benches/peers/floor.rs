//! What the kernel takes for confining a program, which no sandbox of Palier's kind can save.

use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use palier_daemon::interception;
use palier_sandbox::notify::{Listener, NotifyFilter, Reply};
use palier_sandbox::{Abi, Access, Filter, Role, Rules, Table};
use palier_supervisor::calls::{Interception, intercepted};
use palier_workspace::Masks;

use crate::Result;
use crate::race::{Runner, percentile, show, succeed, timed};
use crate::rig::Rig;

/// Runs a program unconfined, with a supervisor that hears the calls in `table` and lets each go on unread.
pub fn with_empty_supervisor(table: Table, mut command: Command) -> Runner<'static> {
    let filter = NotifyFilter::new(table);
    timed("with an empty supervisor", move || supervise(&filter, &mut command).map(drop))
}

/// Gives the program's output.
fn supervise(filter: &NotifyFilter, command: &mut Command) -> Result<String> {
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        // A filter binds one thread, and what that starts.
        let parent = scope.spawn(move || {
            let _ = sender.send(filter.install());
            succeed(command).map_err(|error| error.to_string())
        });
        let listener = Listener::from(receiver.recv()??);
        let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        while poll(&mut waiting, PollTimeout::NONE)? > 0 && waiting[0].revents() == Some(PollFlags::POLLIN) {
            listener.receive().iter().for_each(|call| listener.reply(call, Reply::Continue));
        }
        Ok(parent.join().or(Err("the thread panicked"))??)
    })
}

/// Runs a program that Landlock lets read only the system and `dirs`.
pub fn under_landlock(dirs: &[&Path], mut command: Command) -> Result<Runner<'static>> {
    let mut rules = Rules::default();
    for dir in ["/usr", "/etc", "/dev"].map(Path::new).iter().chain(dirs) {
        rules.allow(&dir.canonicalize()?, Access::Run)?;
    }
    let ruleset = rules.compile(&Filter::new(Abi::detect()?, Role::Reader)?)?;
    Ok(timed("the same under Landlock", move || {
        let run = || {
            (ruleset.enforce().map_err(Into::into).and_then(|()| succeed(&mut command))).map_err(|it| it.to_string())
        };
        Ok(std::thread::scope(|scope| scope.spawn(run).join()).or(Err("the thread panicked"))?.map(drop)?)
    }))
}

/// The recorded working day through unconfined tools, with an empty supervisor that hears what Palier's would.
///
/// A filter lasts for a whole day. So there is a day for each, and each command is taken from that of its own filter.
pub fn day(rig: &Rig) -> Result {
    const HEARD: [Interception; 3] = [Interception::Files, Interception::Changes, Interception::Everything];
    let mut day = Command::new("/usr/bin/python3");
    day.args([concat!(env!("CARGO_MANIFEST_DIR"), "/benches/day/race.py"), "--once", "--tools"]);
    day.args([&rig.tools, &rig.binary]);
    let parse = |printed: String| serde_json::from_str::<Vec<(Option<String>, f64)>>(&printed);
    let (mut plain, mut least, mut chosen) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..5 {
        let calls = parse(succeed(&mut day)?)?;
        let mut heard = Vec::new();
        for interception in HEARD {
            heard.push(parse(supervise(&NotifyFilter::new(intercepted(interception, None)), &mut day)?)?);
        }
        let time_with = |choose: &dyn Fn(&str) -> Interception| {
            let time = |(at, (command, seconds)): (usize, &(Option<String>, f64))| {
                let day = HEARD.iter().position(|it| Some(*it) == command.as_deref().map(choose));
                day.map_or(*seconds, |day| heard[day][at].1)
            };
            Vec::from_iter(calls.iter().enumerate().map(time))
        };
        least.push(time_with(&|_| Interception::Files));
        chosen.push(time_with(&|command| interception(command, "/".as_ref(), false, &Masks::default())));
        plain.push(Vec::from_iter(calls.iter().map(|(_, seconds)| *seconds)));
    }
    let unconfined = sum_of_medians(&plain);
    println!("| the working day, without Palier | unconfined | {} | | |", show(unconfined));
    for (name, days) in [("with an empty supervisor", chosen), ("the same, hearing only changes to files", least)] {
        let time = sum_of_medians(&days);
        println!("| | {name} | {} | | {:.2} |", show(time), time.div_duration_f64(unconfined));
    }
    Ok(())
}

/// Each call's median over the days, which is steadier than the median day.
fn sum_of_medians(days: &[Vec<f64>]) -> Duration {
    let median = |at| percentile(&Vec::from_iter(days.iter().map(|day| day[at])), 50);
    Duration::from_secs_f64((0..days[0].len()).map(median).sum())
}
