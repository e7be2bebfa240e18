//! The workspace worker: keeps the one model of a workspace's tree, and derives masks and checkpoints from it.
//!
//! The daemon opens a connection for undo, and one for each [`View`] that sessions have of the workspace. Each has a
//! thread, so a long checkpoint or undo holds up no command that does not depend on it.

mod connection;
mod reach;
mod requests;

use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, thread};

use nix::poll::{PollFd, PollFlags, ppoll};
use palier_channel::Channel;
use palier_sandbox::Step;
use palier_workspace::tree::Tree;
use palier_workspace::{Repository, Workspace};

use self::connection::Connection;
use self::reach::{Reach, without_lapsed_grants};
pub use self::requests::*;
use crate::Result;

/// How long events are left to gather. The kernel's queue holds 16,384 by default.
const GATHERING: Duration = Duration::from_millis(50);
/// As for a main thread. A checkpoint recurses once for each level of the tree.
const STACK_BYTES: usize = 8 << 20;

struct Worker {
    reach: Reach,
    tree: Tree,
    is_daemon_gone: AtomicBool,
}

pub(crate) fn serve(daemon: &Channel, spec: &Spec) -> Result<()> {
    nix::sys::prctl::set_name(c"palier-tree").step("name the process")?;
    let entered = Reach::enter(spec);
    let ready: std::result::Result<&Option<Repository>, _> = entered.as_ref().map(|(_, repository)| repository);
    daemon.send(&ready.map_err(ToString::to_string))?;
    let worker = &Worker { reach: entered?.0, tree: Tree::default(), is_daemon_gone: AtomicBool::new(false) };
    thread::scope(|scope| {
        while let Ok(Some(((), files))) = worker.next_frame(daemon) {
            // A panic may have left the model half changed, so no other thread must go on with it.
            let serve = move || {
                if catch_unwind(AssertUnwindSafe(|| worker.serve_connection(files.into_iter()))).is_err() {
                    std::process::exit(1);
                }
            };
            // If there is no thread to be had, the socket closes, which tells the daemon.
            _ = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, serve);
        }
        worker.is_daemon_gone.store(true, Ordering::Relaxed);
    });
    Ok(())
}

impl Worker {
    /// Waits for a frame, and meanwhile keeps the queue of events short. Otherwise a build could fill it from
    /// directories that undo leaves out, and the next checkpoint would have to read the whole workspace.
    fn next_frame(&self, daemon: &Channel) -> io::Result<Option<((), Vec<OwnedFd>)>> {
        while let Some(queue) = self.tree.queue() {
            _ = ppoll(&mut [daemon.as_fd(), queue.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN)), None, None);
            if daemon.is_readable_within(GATHERING) {
                break;
            }
            self.tree.read_events();
        }
        daemon.receive_with()
    }

    /// `files` are the socket and, for undo, a lock which tells the next daemon that this process may still be writing.
    fn serve_connection(&self, mut files: impl Iterator<Item = OwnedFd>) -> io::Result<()> {
        let channel = Channel::from(files.next().ok_or(io::ErrorKind::InvalidData)?);
        let (view, reply) = match channel.receive()? {
            Some(Open::Index(view, reply)) => (view, reply),
            Some(Open::Recorder(view, reply)) => {
                (View { workspace: without_lapsed_grants(&view.workspace), ..view }, reply)
            }
            None => return Ok(()),
        };
        let workspace = match Workspace::open_in(&self.tree, &view.workspace, view.repository.clone()) {
            Ok(workspace) if self.reach.covers(&workspace, &view.workspace) => workspace,
            opened => return channel.reply(reply, opened.map(|_| Coverage::Incomplete)),
        };
        channel.reply(reply, io::Result::Ok(Coverage::Complete))?;
        let mut connection = Connection::new(&channel, view, workspace);
        let served = connection.serve();
        // If the daemon has died in mid-command, monitors kill their commands at once. What those planted must not be left
        // for the next session to take as the user's. The later sweeps catch a command that was slow to die.
        for pause in [50, 250, 1000].map(Duration::from_millis) {
            if connection.has_running() {
                thread::sleep(pause);
                if self.is_daemon_gone.load(Ordering::Relaxed) {
                    connection.set_aside_for_running();
                }
            }
        }
        served
    }
}
