//! Watching a command run, and ending every process of it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::WaitPidFlag;
use nix::unistd::{Pid, getpid};
use palier_channel::Channel;
use palier_launcher::{Limits, Result};
use palier_sandbox::process::{self, Reaping};
use palier_sandbox::{Isolation, Step};
use rustix::process::WaitOptions;

use super::decoys::Decoys;
use super::{Ending, ExceededLimit, Order, usage};
use crate::{Supervisor, wait_for};

/// How often a running command's use of memory, processes and space is added up.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_millis(500);

/// Makes the calling process a monitor, and gives what tells it that a child has ended.
pub fn adopt_children() -> Result<SignalFd> {
    // Orphans come to this process, as they do anyway where it is process 1.
    nix::sys::prctl::set_child_subreaper(true).step("adopt orphans")?;
    process::set_reaping(Reaping::ByWaiting)?;
    let child_ended = SigSet::from(Signal::SIGCHLD);
    child_ended.thread_block().step("block SIGCHLD")?;
    Ok(SignalFd::with_flags(&child_ended, SfdFlags::SFD_CLOEXEC).step("watch for SIGCHLD")?)
}

/// Sets a terminal's size.
pub fn resize(terminal: BorrowedFd<'_>, (ws_row, ws_col): (u16, u16)) {
    let _ = rustix::termios::tcsetwinsize(
        terminal,
        rustix::termios::Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 },
    );
}

/// Waits until there is an order, or a child has ended, and says which. A supervisor goes on serving meanwhile.
pub(super) fn wait(
    control: &Channel,
    child_ended: &SignalFd,
    deadline: Option<Instant>,
    supervisor: Option<&mut Supervisor>,
) -> Result<[bool; 2]> {
    let sources = [control.as_fd(), child_ended.as_fd()];
    let events = match supervisor {
        Some(supervisor) => supervisor.serve(&sources, deadline)?,
        None => wait_for(sources.into_iter(), deadline)?,
    };
    let [ordered, ended] = [0, 1].map(|source| !events[source].is_empty());
    if ended {
        child_ended.read_signal().step("read SIGCHLD")?;
    }
    Ok([ordered, ended])
}

/// What a command is held to.
pub struct Bounds<'a> {
    pub limits: &'a Limits,
    /// What sets it apart from the host's processes. Absent in a container.
    pub isolation: Option<Isolation>,
    /// Its temporary directories, if those have to be measured.
    pub scratch: &'a [PathBuf],
}

/// A shell, with all that it starts.
pub struct Running<'a> {
    bounds: Bounds<'a>,
    child: Pid,
    /// What [`Order::Resize`] acts on.
    pub terminal: Option<OwnedFd>,
    pub(super) supervisor: Option<&'a mut Supervisor>,
    pub(super) decoys: Option<Decoys>,
    code: Option<i32>,
    exceeded_limit: Option<ExceededLimit>,
}

impl<'a> Running<'a> {
    pub fn new(bounds: Bounds<'a>, child: Pid) -> Self {
        Self { bounds, child, terminal: None, supervisor: None, decoys: None, code: None, exceeded_limit: None }
    }

    /// Returns when the shell has ended, or must be killed.
    pub fn watch(&mut self, control: &Channel, child_ended: &SignalFd) -> Result<()> {
        let mut next_check = Instant::now() + WATCH_INTERVAL;
        let mut kill_at = None;
        let mut tmp = Vec::from_iter(self.bounds.scratch.iter().map(|_| usage::TmpWatch::default()));
        loop {
            let wake = Some(kill_at.unwrap_or(next_check));
            let [ordered, ended] = wait(control, child_ended, wake, self.supervisor.as_deref_mut())?;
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
                    Some(Order::Resize(size)) => {
                        self.terminal.iter().for_each(|terminal| resize(terminal.as_fd(), size))
                    }
                    Some(Order::Stop) => {
                        self.signal_all(Signal::SIGTERM);
                        kill_at.get_or_insert(Instant::now() + GRACE);
                    }
                    Some(Order::Start { .. }) | None => return Ok(()),
                }
            }
            if Instant::now() >= kill_at.unwrap_or(next_check) {
                if kill_at.is_none() {
                    self.exceeded_limit = self.check_limits(&mut tmp);
                }
                if kill_at.is_some() || self.exceeded_limit.is_some() {
                    return Ok(());
                }
                self.decoys.iter_mut().for_each(Decoys::hang_up);
                next_check = Instant::now() + WATCH_INTERVAL;
            }
        }
    }

    fn check_limits(&self, watches: &mut [usage::TmpWatch]) -> Option<ExceededLimit> {
        let Bounds { limits, scratch, isolation } = self.bounds;
        let is_on_host = isolation.is_some_and(Isolation::is_on_host);
        let tree = if is_on_host { usage::confined_descendants() } else { usage::descendants() };
        let is_tmp_full = watches.iter_mut().zip(scratch).any(|(it, dir)| it.is_overfilled_by(&tree, dir, limits.tmp));
        usage::exceeded_limit(&tree, limits).or(is_tmp_full.then_some(ExceededLimit::Tmp))
    }

    /// Collects the children that have ended, and says whether any remain.
    fn reap(&mut self) -> bool {
        // Not with nix, which has no names for the real-time signals, and loses a child that one has killed.
        let any_kind = WaitOptions::from_bits_retain(WaitPidFlag::__WALL.bits().cast_unsigned());
        let is_wrapped = self.supervisor.as_ref().is_some_and(|supervisor| supervisor.claims.steps.is_some());
        let stops = if is_wrapped { WaitOptions::UNTRACED } else { WaitOptions::empty() };
        loop {
            match rustix::process::wait(WaitOptions::NOHANG | any_kind | stops) {
                Ok(None) => return true,
                // An agent stops itself on Ctrl-Z, and its terminal has no shell that could bring it back.
                Ok(Some((pid, status))) if status.stopped() && is_wrapped => {
                    let _ = (pid.as_raw_pid() == self.child.as_raw()).then(|| killpg(self.child, Signal::SIGCONT));
                }
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.child.as_raw() => {
                    self.code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                }
                Err(rustix::io::Errno::CHILD) => return false,
                Ok(_) | Err(_) => {}
            }
        }
    }

    fn signal_all(&self, signal: Signal) {
        // To process 1 of a namespace, -1 means all others in it, at once. To any other process it means far more.
        if self.bounds.isolation == Some(Isolation::Namespaces) && getpid() == Pid::from_raw(1) {
            let _ = kill(Pid::from_raw(-1), signal);
        } else {
            for process in usage::descendants() {
                let _ = kill(process.pid, signal);
            }
        }
    }

    /// Kills every descendant, and waits until none is left. The result lacks what the shell noted.
    pub fn end(mut self) -> Ending {
        /// A process that is stuck in the kernel is already dying, and must not hold up the result for ever.
        const PATIENCE: Duration = Duration::from_secs(5);
        /// A process substitution, as in `> >(tee log)`, ends by itself a moment after the shell.
        const MOMENT: Duration = Duration::from_millis(200);
        let since = Instant::now();
        while self.code.is_some() && self.reap() && since.elapsed() < MOMENT {
            let served = self.supervisor.as_mut().map(|supervisor| supervisor.serve(&[], Some(Instant::now())));
            if served.is_none_or(|served| served.is_err()) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let mut leftovers = Vec::new();
        if self.code.is_some() && self.reap() {
            leftovers.extend(usage::descendants().into_iter().filter(|left| !left.is_zombie).map(|left| left.name));
        }
        while self.reap() && since.elapsed() < PATIENCE {
            self.signal_all(Signal::SIGKILL);
            std::thread::sleep(Duration::from_millis(1));
        }
        self.supervisor.take().into_iter().for_each(Supervisor::finish);
        Ending {
            is_clean: !self.reap(),
            // A shell that has not been collected was killed.
            code: self.code.unwrap_or(128 + Signal::SIGKILL as i32),
            leftovers,
            cwd: None,
            variables: Default::default(),
            exceeded_limit: self.exceeded_limit,
            reached: self.decoys.as_mut().map(Decoys::reached).unwrap_or_default(),
        }
    }
}
