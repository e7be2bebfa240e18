//! A monitor in a container: runs one command, unconfined, and leaves nothing of it behind.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use palier_sandbox::Step;
use palier_sandbox::process::{self, Fork, SingleThreaded};
use rustix::fs::{MemfdFlags, memfd_create};

use super::Launch;
use crate::{Error, Result};
use palier_channel::Channel;
use palier_supervisor::monitor::{Bounds, Ending, Running, Streams, adopt_children, missing_cwd, noted_cwd, resize};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// An argument holds 128 KiB, so a longer command goes in several.
const ARGUMENT_BYTES: usize = 100 << 10;

type Env = BTreeMap<OsString, OsString>;

pub fn run(single_threaded: &SingleThreaded, control: &Channel, launch: &Launch, streams: Streams) -> Result<Ending> {
    let child_ended = adopt_children()?;
    // A command may have removed it.
    let _ = std::fs::create_dir_all(&launch.workspace);
    std::env::set_current_dir(&launch.cwd).map_err(|_| missing_cwd(&launch.cwd))?;
    let mut env = environment(&launch.env);
    env.insert("PWD".into(), launch.cwd.clone().into());
    let shells = shells(&env);
    if shells.is_empty() {
        let why =
            "the container has neither bash nor sh. The file tools still work, and a new session gets a new container";
        return Err(Error::Other(why.to_owned()));
    }
    let note = File::from(memfd_create("cwd", MemfdFlags::CLOEXEC).step("make a file in memory")?);
    let arguments = arguments(&launch.command, &format!("/proc/{}/fd/{}", std::process::id(), note.as_raw_fd()))?;
    if let (Streams::Terminal(terminal), Some(size)) = (&streams, launch.terminal) {
        resize(terminal.as_fd(), size);
    }

    let Fork::Parent(shell) = single_threaded.fork()? else {
        let Err(error) = become_shell(launch, &streams, &shells, &arguments, &env);
        eprintln!("palier: {error}. The container's shell no longer works, and a new session gets a new container.");
        process::exit(127)
    };
    let terminal = streams.into_terminal();
    let bounds = Bounds { limits: &launch.limits, isolation: None, scratch: &[] };
    let mut running = Running::new(bounds, shell);
    running.terminal = terminal;
    let watched = running.watch(control, &child_ended);
    let ending = running.end();
    Ok(watched.map(|()| Ending { cwd: noted_cwd(&note), ..ending })?)
}

/// The container's variables, with the session's `added`.
pub(super) fn environment(added: &std::collections::BTreeMap<String, String>) -> Env {
    let mut env = Env::from([("PATH".into(), PATH.into()), ("HOME".into(), "/root".into())]);
    env.extend(std::env::vars_os());
    env.extend(added.iter().map(|(name, value)| (name.into(), value.into())));
    env
}

/// Every `bash`, then every `sh`. A relative entry of `PATH` would let the workspace choose.
fn shells(env: &Env) -> Vec<PathBuf> {
    let paths = env.get(std::ffi::OsStr::new("PATH")).cloned().into_iter().chain([PATH.into()]);
    let dirs: Vec<_> = paths.flat_map(|path| Vec::from_iter(std::env::split_paths(&path))).collect();
    let each = ["bash", "sh"].into_iter().flat_map(|name| dirs.iter().map(move |dir| dir.join(name)));
    each.filter(|shell| shell.is_absolute() && shell.is_file()).collect()
}

/// What follows the shell's name. The command is never quoted, and its own lines count from 1.
fn arguments(command: &str, note: &str) -> Result<Vec<CString>> {
    let pieces = command.as_bytes().chunks(ARGUMENT_BYTES);
    let joined: String = (1..=pieces.len()).map(|number| format!("${{{number}}}")).collect();
    let script = format!("trap '{{ command pwd >{note}; }} 2>/dev/null' EXIT; eval \"set --; {joined}\"");
    let all = [b"-c", script.as_bytes(), b"sh"].into_iter().chain(pieces);
    all.map(|argument| Ok(CString::new(argument).map_err(std::io::Error::from)?)).collect()
}

fn become_shell(
    launch: &Launch,
    streams: &Streams,
    shells: &[PathBuf],
    arguments: &[CString],
    env: &Env,
) -> Result<Infallible> {
    streams.attach()?;
    if let (Streams::Pipes { stdin, .. }, true) = (streams, launch.has_input) {
        rustix::stdio::dup2_stdin(stdin).step("attach the input")?;
    }
    // If the container runs out of memory, commands go before the worker.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    process::reset_signals()?;
    let variable =
        |(name, value): (&OsString, &OsString)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat());
    let env: Vec<_> = env.iter().flat_map(variable).collect();
    let mut failure = Error::Other("no shell was found".to_owned());
    for shell in shells {
        let name = if shell.ends_with("bash") { c"bash" } else { c"sh" };
        let mut all: Vec<_> = [name].into_iter().chain(arguments.iter().map(CString::as_c_str)).collect();
        all[3] = name;
        let program = CString::new(shell.clone().into_os_string().into_vec()).map_err(std::io::Error::from)?;
        let Err(error) = process::exec(&program, &all, &env);
        failure = error.into();
    }
    Err(failure)
}
