//! What a confined monitor is handed, and what it hands back for each shell.

use std::convert::Infallible;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use palier_channel::Channel;
use palier_sandbox::notify::NotifyFilter;
use palier_sandbox::process::SingleThreaded;
use palier_sandbox::{Access, Rules, Step};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::{Emulated, Env, Limits, Plan, Result, Spec};

/// The rest of a monitor's life. The channel leads to the daemon.
pub type Monitor = fn(Confined<'_>, &SingleThreaded, &Channel, Exec<'_>) -> Result<()>;

/// The last steps of confinement, which a monitor calls in each process that it forks for a command.
pub type Exec<'a> = &'a dyn Fn(Shell<'_>) -> Result<Infallible>;

/// The numbers at which a shell finds the descriptors that its monitor gives it.
pub const SHELL_DESCRIPTORS: [i32; 4] = [200, 201, 202, 203];

/// What a monitor has once it is confined.
pub struct Confined<'a> {
    pub spec: &'a Spec,
    pub plan: &'a Plan,
    /// The variables that tell git of the masks.
    pub git_env: Env,
    /// A number that no other monitor of the session has.
    pub number: u64,
    /// Where commands can write.
    pub writable: Vec<PathBuf>,
    /// The open [`Spec::cgroup`].
    pub cgroups: Option<OwnedFd>,
    /// A terminal for the first command, and its master side.
    pub terminal: Option<(OwnedFd, OwnedFd)>,
    /// For a preview, the socket that is mounted in place of each granted one.
    pub decoy: Option<UnixListener>,
    /// What its supervisor must do in place of namespaces, under `Isolation::Supervised`.
    pub emulated: Option<Emulated<'a>>,
    /// These keep [`SHELL_DESCRIPTORS`] from being used for anything else.
    pub reserved: Vec<OwnedFd>,
}

/// How a shell is to be executed.
pub struct Shell<'a> {
    /// The open `cgroup.procs` of its cgroup.
    pub cgroup: Option<File>,
    /// The calls that its supervisor intercepts, and where to send the listener for them.
    pub supervisor: Option<(&'a NotifyFilter, &'a Channel)>,
    pub arguments: &'a [&'a CStr],
    pub environment: &'a [CString],
}

/// Occupies the numbers in [`SHELL_DESCRIPTORS`].
pub fn reserve_descriptors() -> Result<Vec<OwnedFd>> {
    let hold = |number| Ok(rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), number).step("reserve a descriptor")?);
    SHELL_DESCRIPTORS.into_iter().map(hold).collect()
}

/// A new terminal, for which a rule is added, and its master side.
pub fn open_terminal(rules: &mut Rules) -> Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).step("open a terminal")?;
    unlockpt(&master).step("unlock a terminal")?;
    let terminal = ioctl_tiocgptpeer(&master, flags).step("open a terminal")?;
    rules.allow_open(terminal.try_clone()?, Access::Device)?;
    rustix::io::ioctl_fionbio(&master, true).step("make a terminal non-blocking")?;
    Ok((terminal, master))
}

/// Holds the calling process to `limits`: by its `cgroup` if it has one, and otherwise by resource limits.
pub fn apply_limits(limits: &Limits, other_threads: u64, open_files: Rlimit, cgroup: Option<File>) -> Result<()> {
    /// The monitor notices a command that is over its limit. This much more stops a fork bomb until it does.
    const PROCESS_SLACK: u64 = 64;
    let lower = |resource, soft: u64, hard: u64| {
        let ceiling = getrlimit(resource).maximum.unwrap_or(u64::MAX);
        let limit = Rlimit { current: Some(soft.min(ceiling)), maximum: Some(hard.min(ceiling)) };
        setrlimit(resource, limit).step("set a resource limit")
    };
    // The monitor may have raised its own.
    setrlimit(Resource::Nofile, open_files).step("set a resource limit")?;
    // A core dump would go to a handler outside the sandbox, or litter the workspace.
    lower(Resource::Core, 0, 0)?;
    if let Some(seconds) = limits.cpu_seconds {
        lower(Resource::Cpu, seconds, seconds.saturating_add(1))?;
    }
    if let Some(mut members) = cgroup {
        return Ok(members.write_all(b"0").step("join a cgroup")?);
    }
    let processes = limits.processes.saturating_add(other_threads).saturating_add(PROCESS_SLACK);
    lower(Resource::Nproc, processes, processes)?;
    if limits.memory_chosen {
        lower(Resource::Data, limits.memory, limits.memory)?;
    }
    Ok(())
}
