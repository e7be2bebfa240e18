//! Trying what monitors will need. AppArmor, Yama and container runtimes each allow only a part of it.

use std::fs::File;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use palier_channel::Channel;
use palier_sandbox::listeners::{SocketTable, Transport};
use palier_sandbox::mount::Mount;
use palier_sandbox::namespace::MountNamespace;
use palier_sandbox::notify::NotifyFilter;
use palier_sandbox::process::{self, Fork, SingleThreaded};
use palier_sandbox::{Isolation, Step, Table};

use crate::{Error, Result, Spec};

/// Fails if a monitor could not have the spec's isolation. Otherwise says why commands can have no supervisor, if they cannot.
pub fn probe(spec: &Spec, parent: &SingleThreaded) -> Result<Option<String>> {
    let has_namespaces = spec.isolation == Isolation::Namespaces;
    let (ours, theirs) = Channel::pair()?;
    let fork = if has_namespaces { parent.fork_init().map_err(Error::unavailable)? } else { parent.fork()? };
    let Fork::Parent(child) = fork else {
        drop(ours);
        let _ = theirs.send(&(!has_namespaces || MountNamespace::branch().and_then(|()| Mount::proc()).is_ok()));
        let listener = NotifyFilter::new(Table::default()).install();
        let _ = theirs.send(&listener.err().map(|error| error.to_string()));
        // It must live until the parent has tried its memory.
        let _ = theirs.receive::<()>();
        process::exit(0)
    };
    drop(theirs);
    if ours.receive()? != Some(true) {
        return Err(Error::unavailable("cannot mount /proc in a pid namespace"));
    }
    let refusal = ours.receive::<Option<String>>()?.unwrap_or_else(|| Some("cannot get a seccomp listener".to_owned()));
    let memory = File::open(format!("/proc/{child}/mem")).step("read a command's memory");
    match refusal.or(memory.err().map(|error| error.to_string())) {
        why if spec.isolation != Isolation::Supervised => Ok(why),
        Some(why) => Err(Error::Unavailable(why)),
        None => probe_emulation(child).map(|()| None).map_err(Error::unavailable),
    }
}

/// Tries the calls that a supervisor needs only where it stands in for namespaces.
fn probe_emulation(child: Pid) -> palier_sandbox::Result<()> {
    for transport in [Transport::Tcp, Transport::Udp] {
        SocketTable::open().and_then(|table| table.listeners(transport, 1)).step("list sockets by sock_diag")?;
    }
    // The child is not being traced, so where the call is allowed at all it gives this error.
    let traced = ptrace::cont(child, None).or_else(|errno| if errno == Errno::ESRCH { Ok(()) } else { Err(errno) });
    traced.step("trace a command")
}
