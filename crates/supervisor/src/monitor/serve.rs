//! A monitor's loop: start a shell, wait for its command, watch it, and end what is left.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use palier_channel::{Channel, Reply};
use palier_launcher::{Confined, Env, Error, Exec, Plan, Result, Spec};
use palier_sandbox::Step;
use palier_sandbox::process::SingleThreaded;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::cgroup::Cgroup;
use super::decoys::Decoys;
use super::running::{Bounds, Running, adopt_children, wait};
use super::shell::{Shell, Spawner, Streams, early_environment, missing_cwd};
use super::variables::{Environment, Variables};
use super::{Assignment, Ending, Order, Waiting};
use crate::emulation::Emulation;
use crate::supervisor::{Setup, Supervisor};

/// Runs commands until the daemon lets go, or one leaves a process that cannot be killed. A preview has one command.
pub fn serve(
    confined: Confined<'_>,
    single_threaded: &SingleThreaded,
    control: &Channel,
    exec: Exec<'_>,
) -> Result<()> {
    let Confined { spec, plan, git_env, number, writable, cgroups, mut terminal, decoy, emulated, reserved } = confined;
    let Some((Assignment { interception, watches_lookups, mut protected, secrets, proxy_token }, files)) =
        control.receive_with()?
    else {
        return Ok(());
    };
    // With namespaces the temporary directories are file systems of the right size. Without, they have to be measured.
    let (is_preview, scratch) = (decoy.is_some(), Vec::from_iter(spec.scratch_dirs().cloned()));
    let supervise = |interception| {
        let [daemon, lock] =
            <[OwnedFd; 2]>::try_from(files).map_err(|_| Error::other("a supervisor needs a socket"))?;
        // It needs a descriptor for each held file.
        let open_files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files }).step("raise a limit")?;
        protected.exempt.extend([spec.places.home()].into_iter().chain(spec.places.packages()));
        let (withheld, lock, daemon) = (spec.cgroup.clone(), lock.into(), daemon.into());
        let terminal = terminal.as_ref().map(|(terminal, _)| terminal.as_fd());
        let emulate = |emulated| Emulation::new(spec, plan, emulated, terminal, watches_lookups);
        let (emulation, scratch) = (emulated.map(emulate).transpose()?, scratch.clone());
        Supervisor::new(Setup {
            interception,
            protected,
            secrets,
            support: spec.places.support(),
            is_preview,
            writable,
            scratch,
            emulation,
            withheld,
            lock,
            daemon,
        })
    };
    let mut supervisor = interception.map(supervise).transpose()?;
    let mut decoys = decoy.map(|socket| Decoys::new(socket, spec.proxy())).transpose()?;
    let (environment, child_ended) = (environment(spec, plan, git_env, proxy_token), adopt_children()?);
    let mut spawner = Spawner { single_threaded, exec, environment: early_environment(&environment.all)?, reserved };
    let name = format!("{}-{number}", spec.places.session.file_name().unwrap_or_default().display());
    let home = spec.places.home();

    loop {
        let create_cgroup = |parent: &OwnedFd| Cgroup::create(parent.try_clone()?, name.clone(), &spec.limits);
        let cgroup = cgroups.as_ref().map(create_cgroup).transpose()?;
        let (streams, theirs) = match terminal.take() {
            Some((terminal, master)) => (Streams::Terminal(terminal), vec![master]),
            None => Streams::pipes()?,
        };
        let mut shell = spawner.spawn(streams, cgroup.as_ref(), supervisor.as_mut())?;
        let started = start(&mut shell, theirs, &environment, control, &child_ended, supervisor.as_mut());

        let bounds = Bounds { limits: &spec.limits, isolation: Some(spec.isolation), scratch: &scratch };
        let mut running = Running::new(bounds, shell.pid);
        (running.supervisor, running.decoys) = (supervisor.as_mut(), decoys.take());
        let watched = started.and_then(|started| running.watch(control, &child_ended).map(|()| started));
        // Even after an error, so that no process outlives its monitor.
        let mut ending = running.end();
        let (kept, reply) = watched?;

        // `~/project` is a link in Palier's store, and that spelling must not get into the project's files.
        let resolve = |cwd: PathBuf| if cwd.starts_with(&home) { cwd.canonicalize().unwrap_or(cwd) } else { cwd };
        ending.cwd = shell.last_cwd().map(resolve);
        ending.variables = kept.map(|kept| environment.changes(&kept, &shell.last_note())).unwrap_or_default();
        ending.exceeded_limit = cgroup.and_then(|cgroup| cgroup.exceeded_limit()).or(ending.exceeded_limit);
        let is_last = is_preview || !ending.is_clean;
        control.reply(reply, Ok::<_, Error>(ending))?;
        if is_last {
            return Ok(());
        }
    }
}

/// The whole environment of a monitor's commands.
fn environment(spec: &Spec, plan: &Plan, mut own: Env, proxy_token: Option<String>) -> Environment {
    if let Some((proxy, token)) = spec.proxy().zip(proxy_token) {
        own.extend(palier_toolchains::lease_env(&plan.env, proxy, &token));
    }
    // A kept `PATH` refers to the current one, so it cannot go stale.
    let fixed = own.keys().filter(|name| *name != "PATH").cloned().collect();
    let secrets = plan.secrets.iter().map(|(name, value)| (name.clone(), value.into()));
    Environment { all: plan.env.clone().into_iter().chain(secrets).chain(own).collect(), fixed }
}

/// Hands the daemon its ends of the streams, waits for a command, and starts it. Gives its kept variables.
fn start(
    shell: &mut Shell,
    streams: Vec<OwnedFd>,
    environment: &Environment,
    control: &Channel,
    child_ended: &SignalFd,
    mut supervisor: Option<&mut Supervisor>,
) -> Result<(Option<Variables>, Reply<Ending>)> {
    control.send_with(Waiting::Ok(()), &Vec::from_iter(streams.iter().map(AsFd::as_fd)))?;
    drop(streams);
    loop {
        let [ordered, ended] = wait(control, child_ended, None, supervisor.as_deref_mut())?;
        // The signal may be left over from the command before.
        if ended && !matches!(waitpid(shell.pid, Some(WaitPidFlag::WNOHANG)), Ok(WaitStatus::StillAlive)) {
            return Err(Error::other("the waiting shell died"));
        }
        match ordered.then(|| control.receive()).transpose()? {
            // A command that was approved for one directory must not run in another.
            Some(Some(Order::Start { cwd, .. })) if !cwd.is_dir() => return Err(missing_cwd(&cwd)),
            Some(Some(Order::Start { command, cwd, has_input, variables, context, reply })) => {
                supervisor.map(|supervisor| supervisor.begin(context)).transpose()?;
                let prelude = variables.as_ref().map(|kept| environment.restore(kept)).unwrap_or_default();
                return shell.start(&command, &cwd, has_input, &prelude).map(|()| (variables, reply));
            }
            Some(None) => return Err(Error::other("the daemon has let go")),
            // It was meant for the command before, which ended first.
            Some(Some(Order::Signal(_) | Order::Resize(_) | Order::Stop)) | None => {}
        }
    }
}
