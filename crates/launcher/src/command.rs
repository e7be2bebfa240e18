//! A `bash` that is confined and started ahead of time, and waits for its command.

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use palier_sandbox::Step;
use palier_sandbox::process::{self, Fork, inherit_as};
use palier_toolchains::Env;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::cgroup::Cgroup;
use super::host::Host;
use super::monitor::Monitor;
use crate::{Error, Result};
use palier_channel::Channel;

/// Where the shell notes its last directory and, after a NUL, any variables to keep.
const CWD_NOTE: i32 = 200;
/// A pipe, on which a line says "go", and whether there is input.
const GO: i32 = 201;
/// A file with the directory, the command and the code that restores kept variables, each ended by a NUL. So none is
/// ever quoted, and the command can be longer than the 128 KiB of an argument.
const ORDER: i32 = 202;
/// The input, if there is any.
const INPUT: i32 = 203;

/// What the shell runs. It is one line, so that the command's own lines count from 1.
const SCRIPT: &std::ffi::CStr = c"read -r -u 201 || exit; [[ $REPLY != input ]] || exec <&203; \
    IFS= read -r -d '' -u 202 && IFS= read -r -d '' -u 202 BASH_EXECUTION_STRING && cd -- \"$REPLY\" || exit 126; \
    for REPLY in ${!PALIER_LATE_@}; do export \"${REPLY#PALIER_LATE_}=${!REPLY}\"; unset \"$REPLY\"; done; \
    trap '{ builtin pwd >&200; } 2>/dev/null' EXIT; IFS= read -r -d '' -u 202; eval \"$REPLY\"; \
    exec 201<&- 202<&- 203<&-; unset REPLY OLDPWD; SECONDS=0; \
    eval -- \"$BASH_EXECUTION_STRING\"";

/// The name under which the shell is given a variable.
///
/// Some variables make a program load code as it starts, and may name places that commands can write. A waiting shell
/// must run nothing that was not approved, so [`SCRIPT`] gives those their real names only when the command comes.
fn early_name(name: &str) -> String {
    let loads_code = name.starts_with("LD_") || ["BASH_ENV", "GCONV_PATH", "LOCPATH"].contains(&name);
    if loads_code { format!("PALIER_LATE_{name}") } else { name.to_owned() }
}

/// The environment with which a shell is started.
pub fn early_environment(env: &Env) -> Result<Vec<CString>> {
    let entry = |(name, value): (&String, &OsString)| {
        CString::new([early_name(name).as_bytes(), b"=", value.as_bytes()].concat())
            .map_err(|_| Error::Other(format!("the variable {name} holds a NUL character")))
    };
    env.iter().map(entry).collect()
}

/// Holds the numbers that bash is given. The host has a descriptor for each rule, so they could otherwise go to one
/// that a monitor still needs.
pub fn reserve_numbers() -> Result<Vec<OwnedFd>> {
    let hold = |number| Ok(rustix::io::fcntl_dupfd_cloexec(io::stdin(), number).step("reserve a descriptor")?);
    [CWD_NOTE, GO, ORDER, INPUT].into_iter().map(hold).collect()
}

/// The shell's ends of its standard streams.
pub enum Streams {
    Terminal(OwnedFd),
    Pipes { stdout: OwnedFd, stderr: OwnedFd, stdin: OwnedFd },
}

impl Streams {
    /// Makes them the standard streams of the calling process, which leads a session. A pipe's input is left aside.
    pub fn attach(&self) -> Result<()> {
        match self {
            Self::Terminal(terminal) => {
                rustix::process::ioctl_tiocsctty(terminal).step("take the terminal")?;
                dup2_stdin(terminal)
                    .and(dup2_stdout(terminal))
                    .and(dup2_stderr(terminal))
                    .step("attach the terminal")?;
            }
            Self::Pipes { stdout, stderr, .. } => {
                // Opened here, where it is a read-only mount. The inherited one would let root change the host's own.
                let empty = File::open("/dev/null")?;
                dup2_stdin(empty).and(dup2_stdout(stdout)).and(dup2_stderr(stderr)).step("attach the pipes")?;
            }
        }
        Ok(())
    }

    /// Lets go of all but a terminal.
    pub fn into_terminal(self) -> Option<OwnedFd> {
        if let Self::Terminal(terminal) = self { Some(terminal) } else { None }
    }
}

/// The directory that a shell has written to `note`.
pub fn noted_cwd(note: &File) -> Option<PathBuf> {
    let mut bytes = vec![0; 4096];
    let length = note.read_at(&mut bytes, 0).ok()?;
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(length));
    let complete = bytes.pop() == Some(b'\n') && bytes.starts_with(b"/");
    complete.then(|| OsString::from_vec(bytes).into())
}

/// A monitor's hold on its shell.
pub struct Shell {
    pub pid: Pid,
    go: PipeWriter,
    order: File,
    cwd_note: File,
}

impl Shell {
    /// Forks, confines and executes the shell.
    pub fn spawn(monitor: &mut Monitor, cgroup: Option<&Cgroup>, streams: Streams) -> Result<Self> {
        let note = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from).step("make a file in memory");
        let (order, cwd_note, (go_reader, go)) = (note("order")?, note("cwd")?, io::pipe()?);
        // The child's end of this pipe closes when it executes, or says why it could not.
        let (mut failure, mut failure_writer) = io::pipe()?;
        let (ours, theirs) = Channel::pair()?;
        let Fork::Parent(pid) = monitor.host.single_threaded.fork()? else {
            let inherited = [(cwd_note.as_fd(), CWD_NOTE), (go_reader.as_fd(), GO), (order.as_fd(), ORDER)];
            let Err(error) = become_bash(monitor, cgroup, &streams, &inherited, &theirs);
            let _ = failure_writer.write_all(error.to_string().as_bytes());
            process::exit(126)
        };
        drop((failure_writer, theirs));
        let mut message = String::new();
        failure.read_to_string(&mut message)?;
        if !message.is_empty() {
            return Err(Error::Other(message));
        }
        if let Some(supervisor) = &mut monitor.supervisor {
            let listener = ours.receive_with::<()>()?.and_then(|((), mut files)| files.pop());
            supervisor.attach(listener.ok_or_else(|| Error::Other("the shell died as it started".to_owned()))?.into());
        }
        Ok(Self { pid, go, order, cwd_note })
    }

    /// Gives the shell its command, and the code to run just before it.
    pub fn start(&mut self, command: &str, cwd: &Path, has_input: bool, prelude: &[u8]) -> Result<()> {
        self.order.write_all_at(&[cwd.as_os_str().as_bytes(), command.as_bytes(), prelude, b""].join(&0), 0)?;
        Ok(self.go.write_all(if has_input { b"input\n" } else { b"\n" })?)
    }

    /// The directory in which the shell ended, by its own account.
    pub fn last_cwd(&self) -> Option<PathBuf> {
        noted_cwd(&self.cwd_note)
    }

    /// What the shell noted as it ended, up to a size that no real environment has.
    pub fn last_note(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.cwd_note.metadata().map_or(0, |note| note.len().min(2 << 20) as usize)];
        let length = self.cwd_note.read_at(&mut bytes, 0).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }
}

fn become_bash(
    monitor: &mut Monitor,
    cgroup: Option<&Cgroup>,
    streams: &Streams,
    inherited: &[(std::os::fd::BorrowedFd<'_>, i32)],
    to_monitor: &Channel,
) -> Result<Infallible> {
    let Monitor { host, confinement, early_environment, supervisor, open_files, .. } = monitor;
    // A session of its own: no terminal to read, and `kill 0` reaches nothing outside.
    rustix::process::setsid().step("start a session")?;
    host.reserved.clear();
    for (file, number) in inherited {
        inherit_as(file, *number)?;
    }
    streams.attach()?;
    if let Streams::Pipes { stdin, .. } = streams {
        inherit_as(stdin, INPUT)?;
    }
    cgroup.map(Cgroup::join).transpose()?;
    set_limits(host, cgroup.is_some())?;
    setrlimit(Resource::Nofile, *open_files).step("set a resource limit")?;
    process::reset_signals()?;

    confinement.enforce()?;
    if let Some(supervisor) = supervisor {
        to_monitor.send_with(&(), &[supervisor.filter.install()?.as_fd()])?;
    }
    Ok(process::exec(&host.bash, &[c"bash", c"--norc", c"-c", SCRIPT], early_environment)?)
}

fn set_limits(host: &Host, in_cgroup: bool) -> Result<()> {
    /// The monitor's watch notices a command that is over its limit. This much more stops a fork bomb until it does.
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
    Ok(())
}
