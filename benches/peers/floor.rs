//! What the kernel takes for confining a program, which no sandbox of Palier's kind can save.

use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use palier_sandbox::notify::{Listener, NotifyFilter, Reply};
use palier_sandbox::{Abi, Access, Filter, Role, Rules, Table};
use palier_supervisor::calls::{Interception, intercepted};

use crate::Result;
use crate::race::{Runner, race, succeed, timed};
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

/// The recorded working day through unconfined tools, with a supervisor that hears the least that Palier's ever does.
pub fn day(rig: &Rig) -> Result {
    let day = || {
        let mut day = Command::new("/usr/bin/python3");
        day.args([concat!(env!("CARGO_MANIFEST_DIR"), "/benches/day/race.py"), "--once", "--tools"]);
        day.args([&rig.tools, &rig.binary]);
        day
    };
    let seconds = |printed: String| Ok(Duration::from_secs_f64(printed.trim().parse()?));
    let filter = NotifyFilter::new(intercepted(Interception::Files, None));
    let runners: Vec<Runner> = vec![
        ("with an empty supervisor", Box::new(|| seconds(supervise(&filter, &mut day())?))),
        ("unconfined", Box::new(|| seconds(succeed(&mut day())?))),
    ];
    race("the working day, without Palier", 5, 1, runners)
}
