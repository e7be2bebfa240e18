//! The process that confines itself and becomes `bash`.

use std::ffi::CString;
use std::fs::File;
use std::io::{PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use palier_sandbox::process::{self, bequeath};
use palier_sandbox::{Step, confine};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::cgroup::Cgroup;
use super::host::Host;
use super::{Order, Preparation};
use crate::channel::Channel;
use crate::{Error, Result};

/// In the support directory: what bash runs before each command.
pub const PRELUDE: &str = "prelude.bash";
/// It has the shell note its last directory on [`CWD_NOTE`], and keeps nested shells from doing the same.
pub const PRELUDE_TEXT: &str = "unset BASH_ENV\ntrap '{ builtin pwd >&200; } 2>/dev/null' EXIT\n";
const CWD_NOTE: i32 = 200;
/// Where bash finds a command that is too long for an argument, of which the kernel takes 128 KiB.
const LONG_COMMAND: i32 = 201;
const MAX_ARGUMENT_BYTES: usize = 100_000;

/// Holds the numbers that bash is given. The host has a descriptor for each rule, so they could otherwise go to one that
/// a keeper still needs.
pub fn reserve_numbers() -> Result<Vec<OwnedFd>> {
    let hold = |number| Ok(rustix::io::fcntl_dupfd_cloexec(std::io::stdin(), number).step("reserve a descriptor")?);
    [CWD_NOTE, LONG_COMMAND].into_iter().map(hold).collect()
}

/// What the keeper has made ready.
pub struct Launch<'a> {
    pub host: &'a mut Host,
    pub preparation: &'a Preparation,
    pub cgroup: Option<&'a Cgroup>,
    pub terminal: Option<OwnedFd>,
    pub cwd_note: &'a File,
}

/// Executes bash, or writes to `failure` why it could not.
pub fn become_bash(launch: Launch<'_>, control: &Channel, mut failure: PipeWriter) -> ! {
    let Err(error) = confine_and_execute(launch, control);
    let _ = failure.write_all(error.to_string().as_bytes());
    process::exit(126)
}

fn confine_and_execute(launch: Launch<'_>, control: &Channel) -> Result<std::convert::Infallible> {
    let Launch { host, preparation, cgroup, terminal, cwd_note } = launch;
    // A session of its own: no terminal to read, and `kill 0` reaches nothing outside.
    rustix::process::setsid().step("start a session")?;
    match &terminal {
        Some(terminal) => {
            rustix::process::ioctl_tiocsctty(terminal).step("take the terminal")?;
            dup2_stdin(terminal).and(dup2_stdout(terminal)).and(dup2_stderr(terminal)).step("attach the terminal")?;
        }
        // Opened here, where it is a read-only mount. The inherited one would let root change the host's own.
        None => dup2_stdin(File::open("/dev/null")?).step("empty standard input")?,
    }
    cgroup.map(Cgroup::join).transpose()?;
    set_limits(host, cgroup.is_some())?;
    process::reset_signals()?;
    let environment = host.environment(preparation)?;

    confine(&host.rules, &host.filter)?;
    // Closing the rules' descriptors now spares `exec` the work.
    host.rules = Default::default();
    host.reserved.clear();
    bequeath(cwd_note, CWD_NOTE)?;

    // Everything above was done ahead of time. From here on a call is waiting.
    let Some((Order::Start { command, cwd }, streams)) = control.receive_with()? else {
        return Err(Error::Other("the command was not started".to_owned()));
    };
    if let [stdout, stderr, stdin @ ..] = &streams[..] {
        dup2_stdout(stdout).and(dup2_stderr(stderr)).step("attach the output")?;
        stdin.first().map(dup2_stdin).transpose().step("attach the input")?;
    }
    enter(&cwd, &host.spec.workspace.path)?;
    let arguments = [c"bash".into(), c"--norc".into(), c"-c".into(), c"--".into(), argument_for(command)?];
    Ok(process::exec(&host.bash, &arguments, &environment)?)
}

/// A command that was approved for one directory must not run in another, so a missing one is an error.
fn enter(cwd: &Path, workspace: &Path) -> Result<()> {
    std::env::set_current_dir(cwd).map_err(|error| {
        Error::Other(format!(
            "cannot enter the working directory {cwd:?}: {error}. The next command starts in {workspace:?}"
        ))
    })
}

fn argument_for(command: String) -> Result<CString> {
    let argument = if command.len() <= MAX_ARGUMENT_BYTES {
        command
    } else {
        let script = File::from(memfd_create("command", MemfdFlags::CLOEXEC).step("store a long command")?);
        std::os::unix::fs::FileExt::write_all_at(&script, command.as_bytes(), 0)?;
        bequeath(&script, LONG_COMMAND)?;
        format!("eval \"$(</dev/fd/{LONG_COMMAND})\"")
    };
    CString::new(argument).map_err(|_| Error::Other("the command holds a NUL character".to_owned()))
}

fn set_limits(host: &Host, in_cgroup: bool) -> Result<()> {
    /// The keeper's watch notices a command that is over its limit. This much more stops a fork bomb until it does.
    const PROCESS_SLACK: u64 = 64;
    let limits = &host.spec.limits;
    let lower = |resource, soft: u64, hard: u64| {
        let ceiling = getrlimit(resource).maximum.unwrap_or(u64::MAX);
        let limit = Rlimit { current: Some(soft.min(ceiling)), maximum: Some(hard.min(ceiling)) };
        setrlimit(resource, limit).step("set a resource limit")
    };
    // A core dump would go to a handler outside the sandbox, or litter the workspace.
    lower(Resource::Core, 0, 0)?;
    if let Some(seconds) = limits.cpu_seconds {
        lower(Resource::Cpu, seconds, seconds.saturating_add(1))?;
    }
    if !in_cgroup {
        let processes = limits.processes.saturating_add(host.other_threads + PROCESS_SLACK);
        lower(Resource::Nproc, processes, processes)?;
        if limits.memory_chosen {
            lower(Resource::Data, limits.memory, limits.memory)?;
        }
    }
    // If the machine runs out of memory, commands go before the daemon and the user's own programs.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    Ok(())
}
