//! The monitor: mounts a set of masks, and runs commands under them one at a time, leaving nothing of each behind.

use std::ffi::CString;
use std::io::pipe;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use palier_sandbox::process;
use palier_sandbox::{Access, Ruleset, Step, open_exact};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::cgroup::Cgroup;
use super::command::{Shell, Streams, early_environment};
use super::host::Host;
use super::preview::{self, Decoys};
use super::running::{Bounds, Running, adopt_children, wait};
use super::variables::{Environment, Variables};
use super::{Ending, Order, Preparation, Reach, Report, masks};
use crate::{Error, Result};
use palier_channel::Channel;
use palier_supervisor::{Setup, Supervisor};

/// The whole life of a monitor, which has just been forked from `host`. `links` are its supervisor's socket and lock.
pub fn run(host: Host, preparation: &Preparation, control: &Channel, links: Option<(OwnedFd, OwnedFd)>) -> ! {
    if let Err(error) = Monitor::set_up(host, preparation, links).and_then(|monitor| monitor.serve(control)) {
        // If the daemon has gone, there is nobody to tell.
        let _ = control.send(&Report::Failed(error.to_string()));
    }
    process::exit(0)
}

/// What a monitor's commands have in common.
pub struct Monitor {
    pub host: Host,
    pub confinement: Ruleset,
    environment: Environment,
    /// The same, as a shell is started with it.
    pub early_environment: Vec<CString>,
    pub supervisor: Option<Supervisor>,
    /// The limit that commands get. A supervisor needs a descriptor for each held file.
    pub open_files: Rlimit,
    /// For the first command alone.
    terminal: Option<(OwnedFd, OwnedFd)>,
    /// Present exactly for a preview.
    decoys: Option<Decoys>,
    cgroups: Option<OwnedFd>,
    child_ended: SignalFd,
}

impl Monitor {
    fn set_up(mut host: Host, preparation: &Preparation, links: Option<(OwnedFd, OwnedFd)>) -> Result<Self> {
        let child_ended = adopt_children()?;
        // Commands inherit this. If the machine runs out of memory, they go before the user's own programs.
        let _ = std::fs::write("/proc/self/oom_score_adj", "500");

        // Before entering the root, which has no way to the cgroups or to what was granted.
        let cgroups = host.spec.cgroup.as_deref().map(open_exact).transpose()?;
        let (decoys, extra) = match &preparation.preview {
            Some(layers) => (Some(preview::divert(&mut host, layers, &preparation.extra)?), &[][..]),
            None => (None, &preparation.extra[..]),
        };
        for extra in extra {
            extra.allow(&mut host.rules)?;
        }
        if let Some(root) = &host.root {
            root.enter(extra, &mut host.rules)?;
            let granted = extra.iter().filter(|extra| extra.reach == Reach::Write);
            let writable = root.writable().chain(granted.map(|extra| extra.path.as_path()));
            masks::apply(&preparation.masks, writable, &host.spec.places.support())?;
        }
        let terminal = preparation.terminal.then(|| open_terminal(&mut host)).transpose()?;

        // After the mounts, which the filter forbids. The rules' descriptors close here, so no fork has to copy them.
        let mut rules = std::mem::take(&mut host.rules);
        let confinement = rules.compile(&host.filter)?;
        host.filter.enforce()?;
        let open_files = getrlimit(Resource::Nofile);
        let supervise = |interception| {
            let (daemon, lock) = links.ok_or_else(|| Error::Other("a supervisor needs a socket".to_owned()))?;
            cgroups.iter().try_for_each(|dir| Ok::<_, Error>(rules.allow_open(dir.try_clone()?, Access::Manage)?))?;
            rules.compile(&host.filter)?.enforce()?;
            setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files }).step("raise a limit")?;
            let mut protected = preparation.masks.supervised.clone();
            protected.exempt.push(host.spec.places.home());
            let writable = host.view.exposures.iter().chain(extra).filter(|had| had.reach == Reach::Write);
            let (writable, withheld) = (writable.map(|had| had.path.clone()).collect(), host.spec.cgroup.clone());
            Supervisor::new(Setup {
                interception,
                protected,
                writable,
                withheld,
                lock: lock.into(),
                daemon: daemon.into(),
            })
        };
        let supervisor = preparation.interception.map(supervise).transpose()?;
        let environment = host.environment(preparation);
        let early_environment = early_environment(&environment.all)?;
        Ok(Self {
            host,
            confinement,
            environment,
            early_environment,
            supervisor,
            open_files,
            terminal,
            decoys,
            cgroups,
            child_ended,
        })
    }

    /// Runs commands until the daemon lets go, or one leaves a process that cannot be killed.
    fn serve(mut self, control: &Channel) -> Result<()> {
        loop {
            let ending = self.keep_one(control)?;
            let is_clean = ending.is_clean;
            control.send(&Report::Ended(ending))?;
            if !is_clean || self.decoys.is_some() {
                return Ok(());
            }
        }
    }

    fn keep_one(&mut self, control: &Channel) -> Result<Ending> {
        let limits = &self.host.spec.limits;
        let cgroup = self
            .cgroups
            .as_ref()
            .map(|parent| Cgroup::create(parent.try_clone()?, self.host.monitor_name(), limits))
            .transpose()?;
        let (streams, theirs) = match self.terminal.take() {
            Some((terminal, master)) => (Streams::Terminal(terminal), vec![master]),
            None => pipes()?,
        };
        let mut shell = Shell::spawn(self, cgroup.as_ref(), streams)?;

        // With namespaces the temporary directory is a file system of the right size. Without, it has to be measured.
        let Host { spec, root, .. } = &self.host;
        let tmp = root.is_none().then_some(&*spec.places.tmp);
        let mut running = Running::new(Bounds { limits: &spec.limits, is_alone: root.is_some(), tmp }, shell.pid);
        let mut supervisor = self.supervisor.take();
        let started = self.start(&mut shell, theirs, control, supervisor.as_mut());
        running.supervisor = supervisor;
        let watched =
            started.and_then(|kept| running.watch(control, &self.child_ended, self.decoys.as_mut()).map(|()| kept));
        let leftovers = running.end_all();
        self.supervisor = running.supervisor.take();
        self.supervisor.iter_mut().for_each(Supervisor::finish);
        let (kept, home) = (watched?, self.host.spec.places.home());
        Ok(Ending {
            is_clean: !running.reap(),
            code: running.exit_code(),
            leftovers,
            // `~/project` leads there by a link in the store, whose path must not get into the project's files.
            cwd: shell
                .last_cwd()
                .map(|cwd| if cwd.starts_with(&home) { cwd.canonicalize().unwrap_or(cwd) } else { cwd }),
            variables: kept.map(|kept| self.environment.changes(&kept, &shell.last_note())).unwrap_or_default(),
            exceeded_limit: cgroup.as_ref().and_then(Cgroup::exceeded_limit).or(running.exceeded_limit),
            reached: self.decoys.as_mut().map(Decoys::reached).unwrap_or_default(),
        })
    }

    /// Hands the daemon its ends of the streams, waits for a command, and starts it. Gives its kept variables.
    fn start(
        &self,
        shell: &mut Shell,
        streams: Vec<OwnedFd>,
        control: &Channel,
        mut supervisor: Option<&mut Supervisor>,
    ) -> Result<Option<Variables>> {
        control.send_with(&Report::Waiting, &streams.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
        drop(streams);
        loop {
            let [ordered, ended] = wait(control, &self.child_ended, None, supervisor.as_deref_mut())?;
            // The signal may be left over from the command before.
            if ended && !matches!(waitpid(shell.pid, Some(WaitPidFlag::WNOHANG)), Ok(WaitStatus::StillAlive)) {
                return Err(Error::Other("the waiting shell died".to_owned()));
            }
            match ordered.then(|| control.receive()).transpose()? {
                // A command that was approved for one directory must not run in another.
                Some(Some(Order::Start { cwd, .. })) if !cwd.is_dir() => {
                    return Err(Error::Other(format!(
                        "the working directory {cwd:?} is gone. The next command starts in the workspace"
                    )));
                }
                Some(Some(Order::Start { command, cwd, has_input, variables, context })) => {
                    supervisor.map(|supervisor| supervisor.begin(context)).transpose()?;
                    let prelude = variables.as_ref().map(|kept| self.environment.restore(kept)).unwrap_or_default();
                    return shell.start(&command, &cwd, has_input, &prelude).map(|()| variables);
                }
                Some(None) => return Err(Error::Other("the daemon has let go".to_owned())),
                // It was meant for the command before, which ended first.
                Some(Some(Order::Signal(_) | Order::Resize(_) | Order::Stop)) | None => {}
            }
        }
    }
}

/// The shell's ends, and the daemon's.
fn pipes() -> Result<(Streams, Vec<OwnedFd>)> {
    let ((from_stdout, stdout), (from_stderr, stderr), (stdin, to_stdin)) = (pipe()?, pipe()?, pipe()?);
    let theirs: Vec<OwnedFd> = vec![from_stdout.into(), from_stderr.into(), to_stdin.into()];
    for end in &theirs {
        rustix::io::ioctl_fionbio(end, true).step("make a pipe non-blocking")?;
    }
    Ok((Streams::Pipes { stdout: stdout.into(), stderr: stderr.into(), stdin: stdin.into() }, theirs))
}

/// A new terminal, and its master side.
fn open_terminal(host: &mut Host) -> Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).step("open a terminal")?;
    unlockpt(&master).step("unlock a terminal")?;
    let terminal = ioctl_tiocgptpeer(&master, flags).step("open a terminal")?;
    host.rules.allow_open(terminal.try_clone()?, Access::Device)?;
    rustix::io::ioctl_fionbio(&master, true).step("make a terminal non-blocking")?;
    Ok((terminal, master))
}
