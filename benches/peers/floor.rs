//! What the kernel takes for bringing a command's calls to a supervisor, which no supervisor can save.

use std::os::fd::AsFd;
use std::process::Command;
use std::sync::mpsc;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use palier_sandbox::Table;
use palier_sandbox::notify::{Listener, NotifyFilter, Reply};

use crate::race::{Runner, succeed, timed};

/// Runs a program unconfined, with a supervisor that hears the calls in `table` and lets each go on unread.
pub fn with_empty_supervisor(table: Table, mut command: Command) -> Runner<'static> {
    let filter = NotifyFilter::new(table);
    timed("with an empty supervisor", move || {
        std::thread::scope(|scope| {
            let ((sender, receiver), filter, command) = (mpsc::channel(), &filter, &mut command);
            // A filter binds one thread, and what that starts.
            let parent = scope.spawn(move || {
                let _ = sender.send(filter.install());
                succeed(command).map(drop).map_err(|error| error.to_string())
            });
            let listener = Listener::from(receiver.recv()??);
            let mut waiting = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            while poll(&mut waiting, PollTimeout::NONE)? > 0 && waiting[0].revents() == Some(PollFlags::POLLIN) {
                listener.receive().iter().for_each(|call| listener.reply(call, Reply::Continue));
            }
            Ok(parent.join().or(Err("the thread panicked"))??)
        })
    })
}
