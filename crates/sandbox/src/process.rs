//! Forking and executing, for single-threaded supervisors.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsString};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{ForkResult, Pid};

use crate::{Error, Result, Step};

/// Which side of a fork this is.
#[derive(Debug, PartialEq, Eq)]
pub enum Fork {
    /// The original process, with the id of the new one.
    Parent(Pid),
    /// The new process. It should end with [`exit`] or [`exec`].
    Child,
}

/// Proof that the process has one thread. A child may then do anything, since no lock can be held in it.
#[derive(Debug)]
pub struct SingleThreaded(());

impl SingleThreaded {
    /// Checks with the kernel. Whoever holds the proof must start no thread.
    pub fn check() -> Result<Self> {
        match std::fs::read_dir("/proc/self/task").step("count threads")?.count() {
            1 => Ok(Self(())),
            threads => Err(Error::other("fork safely", format!("the process has {threads} threads"))),
        }
    }

    /// Removes a variable from the environment, so that no program started later sees it. Returns its value.
    pub fn take_variable(&self, name: &str) -> Option<OsString> {
        let value = std::env::var_os(name)?;
        // SAFETY: with one thread, nothing reads the environment meanwhile.
        unsafe { std::env::remove_var(name) };
        Some(value)
    }

    /// Forks.
    pub fn fork(&self) -> Result<Fork> {
        // SAFETY: with one thread, no lock is held and no structure is half-updated in the child.
        match unsafe { nix::unistd::fork() }.step("fork")? {
            ForkResult::Parent { child } => Ok(Fork::Parent(child)),
            ForkResult::Child => Ok(Fork::Child),
        }
    }

    /// Runs `work` in a child, in which every descriptor is closed but the standard streams and those that are `kept`.
    /// `work` must use no other that it has captured.
    pub fn spawn(&self, kept: &[BorrowedFd<'_>], work: impl FnOnce()) -> Result<Pid> {
        if let Fork::Parent(child) = self.fork()? {
            return Ok(child);
        }
        let mut ends = Vec::from_iter(kept.iter().map(|file| file.as_raw_fd() as u32).chain([2, u32::MAX]));
        ends.sort_unstable();
        let close_between = |pair: &[u32]| {
            // SAFETY: the child ends below, even after a panic, so the owners of these descriptors never run again.
            pair[1] - pair[0] < 2 || unsafe { libc::syscall(libc::SYS_close_range, pair[0] + 1, pair[1] - 1, 0) } == 0
        };
        let has_worked = ends.windows(2).all(close_between) && catch_unwind(AssertUnwindSafe(work)).is_ok();
        exit((!has_worked).into())
    }

    /// Forks a child that is process 1 of a new pid namespace: when it ends, so does all that it started.
    pub fn fork_init(&self) -> Result<Fork> {
        // SAFETY: with no stack and no sharing flags, clone is fork, which is sound with one thread. It bypasses the C
        // library, whose cached thread id goes stale. Only threads use that, and the holder of `self` starts none.
        let pid = unsafe {
            libc::syscall(libc::SYS_clone, libc::CLONE_NEWPID | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize)
        };
        match nix::errno::Errno::result(pid).step("make a pid namespace")? {
            0 => Ok(Fork::Child),
            pid => Ok(Fork::Parent(Pid::from_raw(pid as i32))),
        }
    }
}

/// Who collects a process's children when they end.
#[derive(Clone, Copy, Debug)]
pub enum Reaping {
    /// The kernel, at once.
    Automatic,
    /// The process, by waiting for them.
    ByWaiting,
}

/// Chooses how this process's children are collected.
pub fn set_reaping(reaping: Reaping) -> Result<()> {
    let handler = match reaping {
        Reaping::Automatic => SigHandler::SigIgn,
        Reaping::ByWaiting => SigHandler::SigDfl,
    };
    // SAFETY: neither disposition runs any code of ours in a signal handler.
    unsafe { signal(Signal::SIGCHLD, handler) }.map(drop).step("set how children are reaped")
}

/// Has every descriptor above standard error closed. It must be the first thing that the process does.
pub fn close_inherited() -> Result<()> {
    take_inherited(0).map(drop)
}

/// Takes the `count` descriptors that follow standard error, and closes all later ones. No program that is executed
/// will inherit them. It stands in for [`close_inherited`], and must come as early.
pub fn take_inherited(count: u16) -> Result<Vec<OwnedFd>> {
    let end = 3 + i32::from(count);
    // SAFETY: nothing in a process that has just been executed owns a descriptor above 2.
    let result = unsafe { libc::syscall(libc::SYS_close_range, end, u32::MAX, 0) };
    nix::errno::Errno::result(result).step("close inherited descriptors")?;
    let take = |number| {
        // SAFETY: this touches no memory, and fails if the number names nothing.
        let result = unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        nix::errno::Errno::result(result).step(&format!("take over descriptor {number}"))?;
        // SAFETY: it is open, as `fcntl` has shown, and was inherited, so it has no other owner.
        Ok(unsafe { OwnedFd::from_raw_fd(number) })
    };
    (3..end).map(take).collect()
}

/// Lets the next program that is executed find `file` as descriptor `number`, which must be free.
pub fn inherit_as(file: impl std::os::fd::AsFd, number: i32) -> Result<()> {
    let copy = rustix::io::fcntl_dupfd_cloexec(file, number).step("pass on a descriptor")?;
    if copy.as_raw_fd() != number {
        return Err(Error::other("pass on a descriptor", format!("number {number} is taken")));
    }
    rustix::io::fcntl_setfd(&copy, rustix::io::FdFlags::empty()).step("pass on a descriptor")?;
    let _ = copy.into_raw_fd();
    Ok(())
}

/// Unblocks every signal and restores its default. Both would be inherited, and Rust ignores SIGPIPE.
pub fn reset_signals() -> Result<()> {
    for each in Signal::iterator().filter(|each| !matches!(each, Signal::SIGKILL | Signal::SIGSTOP)) {
        // SAFETY: the default disposition runs no code of ours in a signal handler.
        unsafe { signal(each, SigHandler::SigDfl) }.step("reset a signal")?;
    }
    SigSet::empty().thread_set_mask().step("unblock signals")
}

/// Has SIGURG, which other programs ignore, end this process at once, however stuck its threads are.
pub fn exit_on_urgent_signal() -> Result<()> {
    extern "C" fn end(number: libc::c_int) {
        exit(128 + number);
    }
    // SAFETY: the handler calls only `_exit`, which is async-signal-safe.
    unsafe { signal(Signal::SIGURG, SigHandler::Handler(end)) }.map(drop).step("handle SIGURG")
}

/// Becomes `program`.
pub fn exec(program: &CStr, arguments: &[&CStr], environment: &[CString]) -> Result<Infallible> {
    nix::unistd::execve(program, arguments, environment).step(&format!("execute {program:?}"))
}

/// Ends a forked child at once, without the clean-up that belongs to its parent.
pub fn exit(code: i32) -> ! {
    // SAFETY: `_exit` touches no memory of the process.
    unsafe { libc::_exit(code) }
}
