//! Seccomp user notification: how a supervisor intercepts a command's system calls, and answers them.
//!
//! The caller's other threads can rewrite its memory while it waits. So [`Reply::Continue`] is only for a call that
//! would be harmless with any arguments. For every other, the supervisor copies them once and acts on the copy.

mod bpf;
pub mod files;
mod rerun;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::Pid;
use seccompiler::BpfProgram;

pub use self::rerun::RERUN;
use crate::{Result, Step, Table};

/// A signal that comes before the supervisor has taken a call restarts it, and does not fail it. Since Linux 7.4.
const RESTART_BEFORE_RECV: libc::c_ulong = 1 << 6;

/// A compiled filter that sends calls to a supervisor. Once the supervisor has gone, they fail with `ENOSYS`.
#[derive(Debug)]
pub struct NotifyFilter(BpfProgram);

impl NotifyFilter {
    /// The filter that intercepts the calls in `table`.
    pub fn new(table: Table) -> Self {
        Self(bpf::compile(table))
    }

    /// Puts the calling process under the filter, and gives the descriptor for a [`Listener`].
    pub fn install(&self) -> Result<OwnedFd> {
        rustix::thread::set_no_new_privs(true).step("forbid new privileges")?;
        // Without the second flag, a signal could restart a call that the supervisor has already carried out.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut().cast() };
        let install = |flags: libc::c_ulong| {
            // SAFETY: the kernel copies the instructions, which outlive the call and have the layout of its own.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
            })
        };
        let listener =
            install(flags | RESTART_BEFORE_RECV).or_else(|_| install(flags)).step("get a seccomp listener")?;
        // SAFETY: the call has just made this descriptor, so it has no other owner.
        Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
    }
}

/// A call that waits for its reply.
#[derive(Clone, Copy, Debug)]
pub struct Notification {
    id: u64,
    /// The thread that made it.
    pub thread: Pid,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

/// What a call comes to.
#[derive(Debug)]
pub enum Reply {
    /// The kernel carries it out, with whatever its arguments point to by then.
    Continue,
    /// It has had its reply, from [`Listener::rerun`].
    Sent,
    /// It returns this number.
    Value(i64),
    /// It fails.
    Error(Errno),
    /// It returns a descriptor.
    File {
        file: OwnedFd,
        /// The number that it should have, in place of the lowest that is free. Whatever has it is closed.
        number: Option<i32>,
        closes_on_exec: bool,
        /// Whether the caller must not run on before the supervisor's copy is closed, which takes twice as long. A
        /// file cannot be executed while anyone has it open for writing.
        is_sole: bool,
    },
}

/// The supervisor's end of a [`NotifyFilter`]. It is readable while a call waits.
#[derive(Debug)]
pub struct Listener(OwnedFd);

impl From<OwnedFd> for Listener {
    fn from(listener: OwnedFd) -> Self {
        /// Caller and supervisor take turns on one processor, which halves the cost of a call. Since Linux 6.6.
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this request takes its argument by value, and touches no memory.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(listener)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    /// The next call, unless its thread has been interrupted since the listener became readable.
    pub fn receive(&self) -> Option<Notification> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut raw = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request names the size of a `seccomp_notif`, which is all that the kernel writes.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut raw) }).ok()?;
        let (number, arguments) = (raw.data.nr.into(), raw.data.args);
        Some(Notification { id: raw.id, thread: Pid::from_raw(raw.pid as i32), number, arguments })
    }

    /// Whether the call still waits. If so, what was read under its thread's id since it came was that thread's.
    pub fn is_waiting(&self, call: &Notification) -> bool {
        // SAFETY: the kernel reads one `u64`, which outlives the call.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const call.id) == 0 }
    }

    /// Ends a call. If its thread has been killed, nothing happens.
    pub fn reply(&self, call: &Notification, reply: Reply) {
        let (val, errno, flags) = match reply {
            Reply::Sent => return,
            Reply::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Value(value) => (value, 0, 0),
            Reply::Error(errno) => (0, errno as i32, 0),
            Reply::File { file, number, closes_on_exec, is_sole } => {
                let add = |number| self.add_file(call, file.as_fd(), number, closes_on_exec, !is_sole);
                // The number may be beyond the caller's limit.
                match add(number).or_else(|errno| if errno == Errno::EBADF { add(None) } else { Err(errno) }) {
                    Ok(_) if !is_sole => return,
                    Ok(number) => (number.into(), 0, 0),
                    Err(errno) => (0, errno as i32, 0),
                }
            }
        };
        self.respond(call, val, errno, flags);
    }

    /// Puts `file` in place of the caller's descriptor `number`. The call goes on waiting.
    pub fn replace_file(
        &self,
        call: &Notification,
        number: i32,
        file: BorrowedFd<'_>,
        closes_on_exec: bool,
    ) -> nix::Result<()> {
        self.add_file(call, file, Some(number), closes_on_exec, false).map(drop)
    }

    fn respond(&self, call: &Notification, val: i64, errno: i32, flags: u32) {
        let response = libc::seccomp_notif_resp { id: call.id, val, error: -errno, flags };
        // SAFETY: the kernel reads one `seccomp_notif_resp`, which outlives the call.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }

    fn add_file(
        &self,
        call: &Notification,
        file: BorrowedFd<'_>,
        number: Option<i32>,
        closes_on_exec: bool,
        ends_call: bool,
    ) -> nix::Result<i32> {
        let ends = if ends_call { libc::SECCOMP_ADDFD_FLAG_SEND } else { 0 };
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: (ends | number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD)) as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the kernel reads one `seccomp_notif_addfd`, which outlives the call, and makes no descriptor here.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request) })
    }
}
