//! Telling that nothing has changed in a workspace, without asking its worker.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// The descriptors that come with a worker's answer while it gets an event for every change: its inotify queue, and an
/// eventfd that is readable while it has events that it has taken from there and not yet acted on.
#[derive(Default)]
pub struct Signals(pub Vec<OwnedFd>);

impl Signals {
    /// Whether nothing at all has happened since that answer. This costs far less than a request.
    pub fn are_quiet(&self) -> bool {
        let [queue, pending] = &self.0[..] else { return false };
        // In this order: the worker raises the second before it empties the first.
        rustix::io::ioctl_fionread(queue) == Ok(0)
            && poll(&mut [PollFd::new(pending, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
    }
}
