//! Entering and keeping namespaces.

use std::fs::{self, File};
use std::os::fd::AsRawFd;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{getegid, geteuid};

use crate::{Result, Step};

/// Moves this process into new user, mount and IPC namespaces.
///
/// The user keeps their ids. The process has every capability over the new namespaces, and none outside them.
pub fn enter() -> Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER).step("make a user namespace")?;
    fs::write("/proc/self/setgroups", "deny").step("freeze the groups")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).step("map the user")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).step("map the group")?;

    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC).step("make mount and IPC namespaces")?;
    // Unmounts on the host still arrive, so a session does not keep an unrelated disk busy.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .step("detach from the host's mounts")
}

/// Moves this process into a network with nothing but a loopback, and away from others' shared memory and queues.
pub fn branch_network() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC).step("make a network namespace")?;
    raise_loopback()
}

fn raise_loopback() -> Result<()> {
    let socket =
        socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None).step("make a socket")?;
    let mut name = [0; libc::IFNAMSIZ];
    (name[0], name[1]) = (b'l' as _, b'o' as _);
    let request =
        libc::ifreq { ifr_name: name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ } };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call, and of its union only the flags set above.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) };
    nix::errno::Errno::result(result).map(drop).step("bring up the loopback")
}

/// A mount namespace, kept alive so that processes can enter it.
#[derive(Debug)]
pub struct MountNamespace(File);

impl MountNamespace {
    /// The one that this process is in.
    pub fn current() -> Result<Self> {
        File::open("/proc/self/ns/mnt").map(Self).step("open the mount namespace")
    }

    /// Moves this process into it, with the root as its working directory.
    pub fn enter(&self) -> Result<()> {
        setns(&self.0, CloneFlags::CLONE_NEWNS).step("enter a mount namespace")
    }

    /// Moves this process into a copy of the one that it is in.
    pub fn branch() -> Result<()> {
        unshare(CloneFlags::CLONE_NEWNS).step("copy the mount namespace")
    }
}
