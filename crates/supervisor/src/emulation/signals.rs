//! Keeping a command's signals among its own processes, where Landlock is too old to.
//!
//! An id can pass to another process between a check and a signal. So the kernel is left only the signals that a process
//! sends to itself or to its own group. The supervisor sends the others, through a pidfd that it opened before the check.

use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::unistd::{Pid, getpgid};
use palier_sandbox::notify::Reply;
use palier_sandbox::signals::{self, SignalInfo};
use procfs_core::FromRead;
use procfs_core::process::Status;
use rustix::process::{PidfdFlags, pidfd_open};

use crate::caller::Caller;
use crate::calls::{Address, Target};
use crate::monitor::{descendants, is_descendant};

pub fn send_signal(caller: &Caller, target: Target, signal: i32, info: Option<Address>) -> nix::Result<Reply> {
    let own = caller.process()?;
    let process = match target {
        // A group lies within a session, and the command has a session of its own.
        Target::OwnGroup => return Ok(Reply::Continue),
        Target::Process(process) | Target::Thread { process: Some(process), .. } if process == own.as_raw() => {
            return Ok(Reply::Continue);
        }
        Target::Thread { thread, .. } if thread == caller.thread().as_raw() => return Ok(Reply::Continue),
        Target::Process(process) => process,
        Target::Descriptor(file) => {
            caller.field(&format!("fdinfo/{file}"), "Pid:").ok().and_then(|id| id.parse().ok()).ok_or(Errno::EBADF)?
        }
        Target::Thread { process, thread } => {
            let listed = || Status::from_file(format!("/proc/{thread}/status")).map(|status| status.tgid);
            process.map_or_else(listed, Ok).or(Err(Errno::ESRCH))?
        }
        Target::Group(_) | Target::All => return caller.check().and_then(|()| send_to_many(target, own, signal)),
    };
    let info = info.map(|address| caller.read(address, size_of::<SignalInfo>())).transpose()?;
    caller.check()?;
    let pidfd = open_own(Pid::from_raw(process))?;
    match target {
        // For this to go astray, a process outside would have to be given the one id, and its thread the other.
        Target::Thread { thread, .. } if thread != process => {
            signals::send_to_thread(Pid::from_raw(process), Pid::from_raw(thread), signal)
        }
        _ => signals::send(pidfd.as_fd(), signal, info.as_deref().and_then(<[u8]>::first_chunk)),
    }
    .map(|()| Reply::Value(0))
}

/// A descriptor may send SIGIO only to the caller, or to its group.
pub fn set_owner(caller: &Caller, owner: i32) -> nix::Result<Reply> {
    let own = [caller.thread().as_raw(), caller.process()?.as_raw(), -getpgid(Some(caller.thread()))?.as_raw()];
    if own.contains(&owner) { Ok(Reply::Continue) } else { Err(Errno::EPERM) }
}

fn send_to_many(target: Target, sender: Pid, signal: i32) -> nix::Result<Reply> {
    let members = descendants().into_iter().filter(|process| match target {
        Target::Group(group) => process.group.as_raw() == group,
        _ => process.pid != sender,
    });
    let sent = Vec::from_iter(members.map(|process| signals::send(open_own(process.pid)?.as_fd(), signal, None)));
    match (sent.into_iter().reduce(Result::or), target) {
        (Some(sent), _) => sent.map(|()| Reply::Value(0)),
        (None, Target::Group(group)) if killpg(Pid::from_raw(group), None) != Err(Errno::ESRCH) => Err(Errno::EPERM),
        (None, _) => Err(Errno::ESRCH),
    }
}

/// A pidfd of one of the command's processes.
fn open_own(process: Pid) -> nix::Result<std::os::fd::OwnedFd> {
    let id = rustix::process::Pid::from_raw(process.as_raw().max(0)).ok_or(Errno::ESRCH)?;
    let pidfd = pidfd_open(id, PidfdFlags::empty()).or(Err(Errno::ESRCH))?;
    if is_descendant(process) {
        return Ok(pidfd);
    }
    // It may have been the command's, and have ended just now.
    signals::send(pidfd.as_fd(), 0, None).and(Err(Errno::EPERM))
}
