//! The keeper: prepares one command's surroundings, watches it run, and leaves nothing of it behind.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};
use palier_sandbox::process::{self, Fork, Reaping};
use palier_sandbox::{Access, Step};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::cgroup::Cgroup;
use super::command::{self, Launch};
use super::host::Host;
use super::{Breach, Ending, Order, Preparation, Report, masks, watch};
use crate::Result;
use crate::channel::Channel;

/// How often a running command's use of memory, processes and space is added up.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// The whole life of a keeper, which has just been forked from `host`.
pub fn run(mut host: Host, preparation: &Preparation, control: &Channel) -> ! {
    let report =
        keep(&mut host, preparation, control).map_or_else(|error| Report::Failed(error.to_string()), Report::Ended);
    // If the daemon has gone, there is nobody to tell.
    let _ = control.send(&report);
    process::exit(0)
}

fn keep(host: &mut Host, preparation: &Preparation, control: &Channel) -> Result<Ending> {
    // Orphans come to this process, as they do anyway where it is process 1.
    nix::sys::prctl::set_child_subreaper(true).step("adopt orphans")?;
    process::set_reaping(Reaping::ByWaiting)?;
    let child_ended = SigSet::from(Signal::SIGCHLD);
    child_ended.thread_block().step("block SIGCHLD")?;
    let child_ended = SignalFd::with_flags(&child_ended, SfdFlags::SFD_CLOEXEC).step("watch for SIGCHLD")?;

    // Before entering the root, which has no way to the cgroups or to what was granted.
    let limits = host.spec.limits;
    let cgroup =
        host.spec.cgroup.as_ref().map(|parent| Cgroup::create(parent, host.command_name(), &limits)).transpose()?;
    for extra in &preparation.extra {
        extra.allow(&mut host.rules)?;
    }
    if let Some(root) = &host.root {
        root.enter(&preparation.extra, &mut host.rules)?;
        let granted = preparation.extra.iter().filter(|extra| extra.reach == super::Reach::Write);
        let writable = root.writable().chain(granted.map(|extra| extra.path.as_path()));
        masks::apply(&preparation.masks, writable, &host.spec.places.support())?;
    }
    let terminal = preparation.terminal.then(|| open_terminal(host, control)).transpose()?;
    let cwd_note = File::from(memfd_create("cwd", MemfdFlags::CLOEXEC).step("make a note for the working directory")?);

    // The child reads the first order itself. Its end of this pipe closes when it executes, or says why it could not.
    let (mut failure, failure_writer) = std::io::pipe()?;
    let child = match host.single_threaded.fork()? {
        Fork::Parent(child) => child,
        Fork::Child => {
            let launch = Launch { host, preparation, cgroup: cgroup.as_ref(), terminal, cwd_note: &cwd_note };
            command::become_bash(launch, control, failure_writer)
        }
    };
    drop((failure_writer, terminal));
    let mut message = String::new();
    failure.read_to_string(&mut message)?;

    let mut running = Running { host, child, code: None, breach: None };
    let watched =
        if message.is_empty() { running.watch(control, &child_ended) } else { Err(crate::Error::Other(message)) };
    let leftovers = running.end_all();
    watched?;
    Ok(Ending {
        code: running.code.unwrap_or(128 + Signal::SIGKILL as i32),
        leftovers,
        cwd: read_cwd(&cwd_note),
        breach: cgroup.as_ref().and_then(Cgroup::breach).or(running.breach),
    })
}

/// Makes a terminal, gives its master side to the daemon, and returns the other.
fn open_terminal(host: &mut Host, control: &Channel) -> Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).step("open a terminal")?;
    unlockpt(&master).step("unlock a terminal")?;
    let terminal = ioctl_tiocgptpeer(&master, flags).step("open a terminal")?;
    host.rules.allow_open(terminal.try_clone()?, Access::Device)?;
    control.send_with(&Report::Terminal, &[master.as_fd()])?;
    Ok(terminal)
}

fn read_cwd(note: &File) -> Option<PathBuf> {
    let mut bytes = vec![0; 4096];
    let length = note.read_at(&mut bytes, 0).ok()?;
    bytes.truncate(length);
    let complete = bytes.pop() == Some(b'\n') && bytes.starts_with(b"/") && !bytes.contains(&0);
    complete.then(|| std::ffi::OsString::from_vec(bytes).into())
}

struct Running<'a> {
    host: &'a Host,
    child: Pid,
    code: Option<i32>,
    breach: Option<Breach>,
}

impl Running<'_> {
    /// Returns when the shell has ended, or must be killed.
    fn watch(&mut self, control: &Channel, child_ended: &SignalFd) -> Result<()> {
        let mut next_look = Instant::now() + WATCH_INTERVAL;
        let mut kill_at = None;
        // A command may start with the temporary directory over its limit, and must be able to clear it.
        let mut tmp_allowance = None;
        loop {
            let wake = kill_at.unwrap_or(next_look).saturating_duration_since(Instant::now());
            let mut sources =
                [control.as_fd(), child_ended.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
            match poll(&mut sources, PollTimeout::try_from(wake + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX))
            {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Ok(Err(errno).step("wait for the command")?),
            }
            let [ordered, ended] = sources.map(|source| source.any().unwrap_or(true));
            if ended {
                child_ended.read_signal().step("read SIGCHLD")?;
                let others_remain = self.reap();
                // While stopping, the shell's children get the rest of their time to clean up.
                if self.code.is_some() && !(others_remain && kill_at.is_some()) {
                    return Ok(());
                }
            }
            if ordered {
                match control.receive()? {
                    Some(Order::Signal(number)) => {
                        let _ = Signal::try_from(number).and_then(|signal| killpg(self.child, signal));
                    }
                    Some(Order::Stop) => {
                        self.signal_all(Signal::SIGTERM);
                        kill_at.get_or_insert(Instant::now() + GRACE);
                    }
                    Some(Order::Start { .. }) | None => return Ok(()),
                }
            }
            if Instant::now() >= kill_at.unwrap_or(next_look) {
                if kill_at.is_none() {
                    self.breach = watch::breach(&self.host.spec.limits).or_else(|| self.tmp_breach(&mut tmp_allowance));
                }
                if kill_at.is_some() || self.breach.is_some() {
                    return Ok(());
                }
                next_look = Instant::now() + WATCH_INTERVAL;
            }
        }
    }

    /// With namespaces the temporary directory is a file system of the right size. Without, it has to be measured.
    fn tmp_breach(&self, allowance: &mut Option<u64>) -> Option<Breach> {
        let used = self.host.root.is_none().then(|| watch::disk_usage(&self.host.spec.places.tmp))?;
        (used > *allowance.get_or_insert(used.max(self.host.spec.limits.tmp))).then_some(Breach::Tmp)
    }

    /// Collects the children that have ended, and says whether any remain.
    fn reap(&mut self) -> bool {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) {
                Ok(WaitStatus::StillAlive) => return true,
                Ok(WaitStatus::Exited(pid, code)) if pid == self.child => self.code = Some(code),
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.child => self.code = Some(128 + signal as i32),
                Err(Errno::ECHILD) => return false,
                // That includes a child killed by a real-time signal, for which nix has no name.
                Ok(_) | Err(_) => {}
            }
        }
    }

    fn signal_all(&self, signal: Signal) {
        // To process 1 of a namespace, -1 means all others in it, at once. To any other process it means far more.
        if self.host.root.is_some() && getpid() == Pid::from_raw(1) {
            let _ = kill(Pid::from_raw(-1), signal);
        } else {
            for process in watch::descendants() {
                let _ = kill(process.pid, signal);
            }
        }
    }

    /// Kills every descendant, waits until none is left, and names those that had outlived the shell.
    fn end_all(&mut self) -> Vec<String> {
        /// A process that is stuck in the kernel is already dying, and must not hold up the result for ever.
        const PATIENCE: Duration = Duration::from_secs(5);
        /// A process substitution, as in `> >(tee log)`, ends by itself a moment after the shell.
        const MOMENT: Duration = Duration::from_millis(50);
        let since = Instant::now();
        while self.code.is_some() && self.reap() && since.elapsed() < MOMENT {
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut leftovers = Vec::new();
        if self.code.is_some() && self.reap() {
            leftovers.extend(watch::descendants().into_iter().filter(|left| !left.is_zombie).map(|left| left.name));
        }
        while self.reap() && since.elapsed() < PATIENCE {
            self.signal_all(Signal::SIGKILL);
            std::thread::sleep(Duration::from_millis(1));
        }
        leftovers
    }
}
