//! The confined side of Palier: the processes that touch a workspace.
//!
//! A worker is the `palier` binary executed again, with an empty environment and a socket to the daemon as its
//! standard input. Its first frame, an [`Assignment`], says what it is. It is synchronous, and it ends when the socket
//! closes. Whatever it sends back is untrusted.

mod confinement;
pub mod container;
pub mod files;
mod heap;
pub mod installer;
mod listener;
pub mod mounts;
pub mod parser;
pub mod probe;
mod proxy;
pub mod store;
pub mod store_client;
pub mod workspace;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use palier_sandbox::{Step, process};
use serde::{Deserialize, Serialize};

use palier_channel::Channel;

/// The argument that makes the binary a worker.
pub const ARGUMENT: &str = "__worker";

/// What a new worker is to be. Its first answer, a `Result`, says whether it is ready.
#[derive(Debug, Serialize, Deserialize)]
pub enum Assignment {
    /// Runs the file tools of one session. If that has a shell, the two handles of its host follow the lock.
    Files(files::Spec, Option<Box<palier_workspace::ShellFiles>>),
    /// Keeps the masks and the checkpoint of one workspace, and carries out its undos and applies.
    Workspace(workspace::Spec),
    /// Moves one preview's build outputs and installs into place.
    Installer(installer::Spec),
    /// Starts the commands of one session.
    Shell(Box<palier_launcher::Spec>),
    /// Reads a workspace for a container. Its answers are [`container::Packed`].
    Packer(files::Spec),
    /// Parses the command lines of one session.
    Parser(Option<palier_sandbox::Abi>),
    /// Keeps the undo store.
    Store(store::Spec),
    /// Speaks HTTP to the commands of one session. It gets the certificates to trust, in PEM, and the socket for its jobs.
    Proxy(palier_sandbox::Abi, Vec<u8>),
    /// Speaks to whoever connects to one of the daemon's TCP ports.
    Listener(Option<palier_sandbox::Abi>, palier_listener::Duty),
    /// Carries one container's tunnel. The socket on which the daemon begins tasks comes with this, and then the
    /// engine's.
    Tunnel(Option<palier_sandbox::Abi>),
    /// Tries forbidden system calls, for `palier doctor`.
    Probe(probe::Spec),
}

/// Why a worker stops.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Sandbox(#[from] palier_sandbox::Error),
    #[error(transparent)]
    Workspace(#[from] palier_workspace::OpenError),
    #[error(transparent)]
    Launcher(#[from] palier_launcher::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Other(String),
}

type Result<T> = std::result::Result<T, Error>;

/// The whole life of a worker process.
pub fn main() -> ExitCode {
    exit_code(work())
}

fn exit_code(outcome: Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("palier worker: {error}");
            ExitCode::FAILURE
        }
    }
}

fn work() -> Result<()> {
    process::close_inherited()?;
    palier_sandbox::memory::release_large_blocks();
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?).step("replace standard input")?;
    // It would otherwise show as `exe`, after the link through which it was executed.
    nix::sys::prctl::set_name(c"palier-worker").step("name the process")?;
    // Out of the daemon's session, a worker has no terminal, and outlives a signal to the daemon's process group for
    // long enough to clean up.
    rustix::process::setsid().step("start a session")?;

    // What comes with the assignment is a lock, which tells the next daemon that this process may still be writing,
    // or the handles that its spec speaks of.
    let (assignment, files) = channel.receive_with()?.unzip();
    let files = files.unwrap_or_default();
    match assignment {
        Some(Assignment::Files(spec, shell)) => {
            files::serve(&channel, &spec, shell.as_deref().map(|shell| (shell, &files[..])))
        }
        Some(Assignment::Workspace(spec)) => workspace::serve(&channel, &spec),
        Some(Assignment::Installer(spec)) => installer::serve(&channel, &spec, files.first()),
        Some(Assignment::Shell(spec)) => {
            Ok(palier_launcher::serve::<palier_planner::Planner>(channel, &spec, palier_supervisor::monitor::serve)?)
        }
        Some(Assignment::Packer(spec)) => container::pack(&channel, &spec),
        Some(Assignment::Parser(abi)) => parser::serve(&channel, abi),
        Some(Assignment::Store(spec)) => store::serve(&channel, &spec),
        Some(Assignment::Proxy(abi, trusted)) => proxy::serve(&channel, abi, trusted, files.into_iter().next()),
        Some(Assignment::Listener(abi, duty)) => listener::serve(&channel, abi, duty),
        Some(Assignment::Tunnel(abi)) => container::carry_tunnel(&channel, abi, files),
        Some(Assignment::Probe(spec)) => probe::serve(&channel, &spec),
        None => Ok(()),
    }
}

/// Tells the daemon whether setting up worked, and goes on only if it did.
fn report_ready<T>(channel: &Channel, setup: Result<T>) -> Result<T> {
    channel.send(&setup.as_ref().map(drop).map_err(Error::to_string))?;
    setup
}
