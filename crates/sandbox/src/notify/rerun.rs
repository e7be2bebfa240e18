//! Having a thread make its call again with other arguments, for the calls that nobody can make in its place.
//!
//! A supervisor cannot change another process's directory, or execute a program for it. So it traces the thread for the
//! length of that one call, and changes its registers. This protects nothing: the kernel holds the new call to the
//! command's own rules.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::{Listener, Notification};
use crate::signals::interrupting;

/// A call that is made again has this as its sixth argument, and the filter must let it through.
pub const RERUN: libc::c_int = 0x5041_4c49;

/// The kernel's own error for a call that is to be restarted, whatever signal comes first.
const ERESTARTNOINTR: i32 = 513;
const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// The bytes below the stack pointer that a function may use without saying so.
const RED_ZONE: u64 = 128;
/// A command can put other code in place of its call, and must not keep its supervisor waiting with that.
const PATIENCE: Duration = Duration::from_secs(10);

impl Listener {
    /// Has `call` made again, with what `rewrite` makes of its arguments. That is given an address below which the
    /// thread's stack is free. After an error, as for a thread that has a debugger, the call still waits for its reply.
    pub fn rerun(
        &self,
        call: &Notification,
        rewrite: impl FnOnce(u64, &mut [u64; 6]) -> nix::Result<()>,
    ) -> nix::Result<()> {
        ptrace::seize(call.thread, Options::PTRACE_O_TRACESYSGOOD)?;
        let stopped = ptrace::interrupt(call.thread);
        self.respond(call, 0, ERESTARTNOINTR, 0);
        match stopped.and_then(|()| interrupting(PATIENCE, || trace(call, rewrite))) {
            Ok(signal) => detach(call.thread, signal),
            Err(Errno::ESRCH | Errno::ECHILD) => {}
            Err(_) => drop(kill(call.thread, Signal::SIGKILL)),
        }
        Ok(())
    }
}

/// Leaves the thread stopped, and gives the signal that it was about to get, or 0.
fn trace(call: &Notification, rewrite: impl FnOnce(u64, &mut [u64; 6]) -> nix::Result<()>) -> nix::Result<i32> {
    let thread = call.thread;
    let resume = || ptrace::syscall(thread, None).and_then(|()| wait(thread));
    // If a signal comes first, the call is restarted as it was after its handler, and reaches the supervisor again.
    let stop = match wait(thread)? {
        stop if stop == libc::PTRACE_EVENT_STOP << 8 | libc::SIGTRAP => resume()?,
        stop => stop,
    };
    if stop != SYSCALL_STOP {
        return Ok(if stop >> 8 == 0 { stop } else { 0 });
    }
    let mut registers = ptrace::getregs(thread)?;
    let mut arguments = call.arguments;
    if rewrite(stack_pointer(&registers).saturating_sub(RED_ZONE), &mut arguments).is_err() {
        arguments = call.arguments;
    }
    arguments[5] = RERUN as u64;
    set_arguments(&mut registers, arguments);
    ptrace::setregs(thread, registers)?;
    // A program that is executed starts with registers of its own.
    if ![libc::SYS_execve, libc::SYS_execveat].contains(&call.number) && resume()? == SYSCALL_STOP {
        let mut registers = ptrace::getregs(thread)?;
        restore_arguments(&mut registers, call.arguments);
        ptrace::setregs(thread, registers)?;
    }
    Ok(0)
}

/// Waits until the thread stops, and says why. One that has ended is left for the monitor to collect.
fn wait(thread: Pid) -> nix::Result<i32> {
    let thread = rustix::process::Pid::from_raw(thread.as_raw()).ok_or(Errno::ESRCH)?;
    let any_thread = WaitIdOptions::from_bits_retain(libc::__WALL as u32);
    let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | any_thread;
    let status = waitid(WaitId::Pid(thread), options).map_err(|errno| Errno::from_raw(errno.raw_os_error()))?;
    status.and_then(|status| status.trapping_signal()).ok_or(Errno::ESRCH)
}

fn detach(thread: Pid, signal: i32) {
    // SAFETY: this request takes the signal by value, and touches no memory. nix has no names for real-time signals.
    unsafe { libc::ptrace(libc::PTRACE_DETACH, thread.as_raw(), 0_usize, signal as usize) };
}

#[cfg(target_arch = "x86_64")]
mod architecture {
    use libc::user_regs_struct as Registers;

    pub fn stack_pointer(registers: &Registers) -> u64 {
        registers.rsp
    }

    pub fn set_arguments(registers: &mut Registers, arguments: [u64; 6]) {
        [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9] = arguments;
    }

    pub use set_arguments as restore_arguments;
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    use libc::user_regs_struct as Registers;

    pub fn stack_pointer(registers: &Registers) -> u64 {
        registers.sp
    }

    pub fn set_arguments(registers: &mut Registers, arguments: [u64; 6]) {
        registers.regs[..6].copy_from_slice(&arguments);
    }

    /// The first register holds the call's result.
    pub fn restore_arguments(registers: &mut Registers, arguments: [u64; 6]) {
        registers.regs[1..6].copy_from_slice(&arguments[1..]);
    }
}

use architecture::{restore_arguments, set_arguments, stack_pointer};
