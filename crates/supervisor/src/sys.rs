//! Small wrappers of system calls.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use palier_launcher::Result;
use palier_sandbox::Step;

/// Waits until one of `sources` is readable or `deadline` has come, and gives the events of each.
pub fn wait_for<'a>(
    sources: impl Iterator<Item = BorrowedFd<'a>>,
    deadline: Option<Instant>,
) -> Result<Vec<PollFlags>> {
    let mut sources: Vec<_> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
    let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
    let timeout = deadline.map_or(PollTimeout::NONE, |at| PollTimeout::try_from(left(at)).unwrap_or(PollTimeout::MAX));
    poll(&mut sources, timeout).or_else(|errno| if errno == Errno::EINTR { Ok(0) } else { Err(errno) }).step("wait")?;
    Ok(sources.iter().map(|source| source.revents().unwrap_or(PollFlags::POLLERR)).collect())
}

pub fn errno_of(error: std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
}

/// The outcome of one of rustix's calls, with the error as nix has it.
pub fn os<T>(outcome: rustix::io::Result<T>) -> nix::Result<T> {
    outcome.map_err(|errno| Errno::from_raw(errno.raw_os_error()))
}
