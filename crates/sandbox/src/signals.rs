//! Signals that a supervisor sends, to a command or to itself. The crates in use have no names for real-time ones.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::Pid;

/// The bytes of a `siginfo_t`.
pub type SignalInfo = [u8; size_of::<libc::siginfo_t>()];

/// Signals the process of a pidfd.
pub fn send(process: BorrowedFd<'_>, signal: i32, info: Option<&SignalInfo>) -> nix::Result<()> {
    let info = info.map_or(std::ptr::null(), |info| info.as_ptr());
    // SAFETY: the kernel reads one `siginfo_t` if there is one, which outlives the call and needs no alignment.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, process.as_raw_fd(), signal, info, 0) }).map(drop)
}

/// Signals a thread, if it is one of that process's.
pub fn send_to_thread(process: Pid, thread: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: the arguments are integers, and the call touches no memory.
    Errno::result(unsafe { libc::syscall(libc::SYS_tgkill, process.as_raw(), thread.as_raw(), signal) }).map(drop)
}

/// Runs `work`, in which a system call that blocks fails with `EINTR` after at most `patience`. It is for a process
/// that has one thread, and no other use for SIGALRM.
pub fn interrupting<T>(patience: Duration, work: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
    extern "C" fn do_nothing(_: libc::c_int) {}
    let time = |it: Duration| libc::timeval { tv_sec: it.as_secs() as _, tv_usec: it.subsec_micros().into() };
    let set_timer = |first: Duration| {
        // It repeats, since the first signal may come before the call that it is meant for.
        let timer = libc::itimerval { it_value: time(first), it_interval: time(Duration::from_millis(2)) };
        // SAFETY: the kernel reads one `itimerval`, which outlives the call, and is given nowhere to write the old one.
        Errno::result(unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &raw const timer, 0_usize) })
    };
    let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing.
    unsafe { sigaction(Signal::SIGALRM, &action) }?;
    set_timer(patience)?;
    let outcome = work();
    set_timer(Duration::ZERO).and(outcome)
}
