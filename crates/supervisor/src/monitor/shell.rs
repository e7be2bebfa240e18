//! A `bash` that is confined and started ahead of time, and waits for its command.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io::{PipeWriter, Read, Write, pipe};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use palier_channel::Channel;
use palier_launcher::{Env, Error, Exec, Result, SHELL_DESCRIPTORS};
use palier_sandbox::Step;
use palier_sandbox::process::{self, Fork, SingleThreaded, inherit_as};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::cgroup::Cgroup;
use crate::Supervisor;

/// Where the shell notes its last directory and, after a NUL, any variables to keep.
const CWD_NOTE: i32 = SHELL_DESCRIPTORS[0];
/// A pipe, on which a line says "go", and whether there is input.
const GO: i32 = SHELL_DESCRIPTORS[1];
/// A file with the directory, the command and the code that restores kept variables, each ended by a NUL. So none is
/// ever quoted, and the command can be longer than the 128 KiB of an argument.
const ORDER: i32 = SHELL_DESCRIPTORS[2];
/// The input, if there is any.
const INPUT: i32 = SHELL_DESCRIPTORS[3];

/// What the shell runs. It is one line, so that the command's own lines count from 1. It silences errors by closing their
/// stream, since to open `/dev/null` is a call that waits for the supervisor.
const SCRIPT: &std::ffi::CStr = c"read -r -u 201 || exit; [[ $REPLY != input ]] || exec <&203; \
    IFS= read -r -d '' -u 202 && IFS= read -r -d '' -u 202 BASH_EXECUTION_STRING && cd -- \"$REPLY\" || exit 126; \
    for REPLY in ${!PALIER_LATE_@}; do export \"${REPLY#PALIER_LATE_}=${!REPLY}\"; unset \"$REPLY\"; done; \
    trap '{ builtin pwd >&200; } 2>&-' EXIT; IFS= read -r -d '' -u 202; eval \"$REPLY\"; \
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

/// The shell's ends of its standard streams.
pub enum Streams {
    Terminal(OwnedFd),
    Pipes { stdout: OwnedFd, stderr: OwnedFd, stdin: OwnedFd },
}

impl Streams {
    /// New pipes, and the daemon's ends of them.
    pub(super) fn pipes() -> Result<(Self, Vec<OwnedFd>)> {
        let ((from_stdout, stdout), (from_stderr, stderr), (stdin, to_stdin)) = (pipe()?, pipe()?, pipe()?);
        let theirs: Vec<OwnedFd> = vec![from_stdout.into(), from_stderr.into(), to_stdin.into()];
        for end in &theirs {
            rustix::io::ioctl_fionbio(end, true).step("make a pipe non-blocking")?;
        }
        Ok((Self::Pipes { stdout: stdout.into(), stderr: stderr.into(), stdin: stdin.into() }, theirs))
    }

    /// Gives the calling process a new session, with these as its standard streams. With pipes, its input is empty.
    pub fn attach(&self) -> Result<()> {
        // In a session of its own it has no other terminal to read, and `kill 0` reaches nothing outside.
        rustix::process::setsid().step("start a session")?;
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

/// The error for a command whose directory no longer exists.
pub fn missing_cwd(cwd: &Path) -> Error {
    Error::other(format!("the working directory {cwd:?} does not exist"))
}

/// Starts a monitor's shells.
pub struct Spawner<'a> {
    pub single_threaded: &'a SingleThreaded,
    pub exec: Exec<'a>,
    /// See [`early_environment`].
    pub environment: Vec<CString>,
    /// These occupy [`SHELL_DESCRIPTORS`] in the monitor.
    pub reserved: Vec<OwnedFd>,
}

impl Spawner<'_> {
    /// Forks a shell, has the launcher's code finish confining it, and waits until it has become `bash`.
    pub fn spawn(
        &mut self,
        streams: Streams,
        cgroup: Option<&Cgroup>,
        supervisor: Option<&mut Supervisor>,
    ) -> Result<Shell> {
        let note = |name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from).step("make a file in memory");
        let (order, cwd_note, (go_reader, go)) = (note("order")?, note("cwd")?, pipe()?);
        // The child's end of this pipe closes when it executes, or says why it could not.
        let (mut failure, mut failure_writer) = pipe()?;
        let (ours, theirs) = Channel::pair()?;
        let Fork::Parent(pid) = self.single_threaded.fork()? else {
            self.reserved.clear();
            let become_bash = || {
                for (file, number) in [(cwd_note.as_fd(), CWD_NOTE), (go_reader.as_fd(), GO), (order.as_fd(), ORDER)] {
                    inherit_as(file, number)?;
                }
                streams.attach()?;
                if let Streams::Pipes { stdin, .. } = &streams {
                    inherit_as(stdin, INPUT)?;
                }
                (self.exec)(palier_launcher::Shell {
                    cgroup: cgroup.map(Cgroup::members).transpose()?,
                    supervisor: supervisor.as_ref().map(|supervisor| (&supervisor.filter, &theirs)),
                    arguments: &[c"bash", c"--norc", c"-c", SCRIPT],
                    environment: &self.environment,
                })
            };
            let Err(error) = become_bash();
            let _ = failure_writer.write_all(error.to_string().as_bytes());
            process::exit(126)
        };
        drop((failure_writer, theirs));
        let listener = ours.receive_with::<()>()?.and_then(|((), mut files)| files.pop());
        let is_unsupervised = supervisor.is_some() && listener.is_none();
        if let Some((supervisor, listener)) = supervisor.zip(listener) {
            supervisor.attach(listener.into());
            // Executing is a call that may be intercepted.
            supervisor.serve(&[failure.as_fd()], None)?;
        }
        let mut message = String::new();
        failure.read_to_string(&mut message)?;
        if !message.is_empty() {
            return Err(Error::Other(message));
        } else if is_unsupervised {
            return Err(Error::other("the shell died as it started"));
        }
        Ok(Shell { pid, go, order, cwd_note })
    }
}

/// A monitor's end of its shell.
pub struct Shell {
    pub pid: Pid,
    go: PipeWriter,
    order: File,
    cwd_note: File,
}

impl Shell {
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
