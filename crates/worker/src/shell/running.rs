//! Watching a command run, and ending every process of it.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};
use palier_sandbox::Step;

use super::host::Host;
use super::preview::Decoys;
use super::{Breach, Order, watch};
use crate::Result;
use crate::channel::Channel;

/// How often a running command's use of memory, processes and space is added up.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// Waits until there is an order, or a child has ended, and says which.
pub fn wait(control: &Channel, child_ended: &SignalFd, timeout: PollTimeout) -> Result<[bool; 2]> {
    let mut sources = [control.as_fd(), child_ended.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
    poll(&mut sources, timeout).or_else(|errno| if errno == Errno::EINTR { Ok(0) } else { Err(errno) }).step("wait")?;
    let [ordered, ended] = sources.map(|source| source.any().unwrap_or(true));
    if ended {
        child_ended.read_signal().step("read SIGCHLD")?;
    }
    Ok([ordered, ended])
}

/// A shell, with all that it starts.
pub struct Running<'a> {
    host: &'a Host,
    child: Pid,
    pub code: Option<i32>,
    pub breach: Option<Breach>,
}

impl<'a> Running<'a> {
    pub fn new(host: &'a Host, child: Pid) -> Self {
        Self { host, child, code: None, breach: None }
    }

    /// Returns when the shell has ended, or must be killed.
    pub fn watch(&mut self, control: &Channel, child_ended: &SignalFd, mut decoys: Option<&mut Decoys>) -> Result<()> {
        let mut next_look = Instant::now() + WATCH_INTERVAL;
        let mut kill_at = None;
        let mut tmp = watch::TmpWatch::default();
        loop {
            let wake = kill_at.unwrap_or(next_look).saturating_duration_since(Instant::now());
            let timeout = PollTimeout::try_from(wake + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
            let [ordered, ended] = wait(control, child_ended, timeout)?;
            if ended {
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
                    self.breach = watch::breach(&self.host.spec.limits).or_else(|| self.tmp_breach(&mut tmp));
                }
                if kill_at.is_some() || self.breach.is_some() {
                    return Ok(());
                }
                decoys.iter_mut().for_each(|decoys| decoys.turn_away());
                next_look = Instant::now() + WATCH_INTERVAL;
            }
        }
    }

    /// With namespaces the temporary directory is a file system of the right size. Without, it has to be measured.
    fn tmp_breach(&self, tmp: &mut watch::TmpWatch) -> Option<Breach> {
        let spec = &self.host.spec;
        (self.host.root.is_none() && tmp.is_overfilled_by_us(&spec.places.tmp, spec.limits.tmp)).then_some(Breach::Tmp)
    }

    /// Collects the children that have ended, and says whether any remain.
    pub fn reap(&mut self) -> bool {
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
    pub fn end_all(&mut self) -> Vec<String> {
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
