//! Trying what monitors will need. AppArmor, Yama and container runtimes each allow only a part of it.

use std::fs::File;

use palier_channel::Channel;
use palier_sandbox::mount::Mount;
use palier_sandbox::namespace::MountNamespace;
use palier_sandbox::notify::NotifyFilter;
use palier_sandbox::process::{self, Fork, SingleThreaded};
use palier_sandbox::{Isolation, Step, Table};

use crate::{Error, Result, Spec};

/// Fails if a monitor could not have its namespaces. Otherwise says why commands can have no supervisor, if they cannot.
pub fn probe(spec: &Spec, parent: &SingleThreaded) -> Result<Option<String>> {
    let has_namespaces = spec.isolation == Isolation::Namespaces;
    let (ours, theirs) = Channel::pair()?;
    let fork = if has_namespaces { parent.fork_init().map_err(Error::no_namespaces)? } else { parent.fork()? };
    let Fork::Parent(child) = fork else {
        drop(ours);
        let _ = theirs.send(&(!has_namespaces || MountNamespace::branch().and_then(|()| Mount::proc()).is_ok()));
        let listener = NotifyFilter::new(Table::default()).and_then(|filter| filter.install());
        let _ = theirs.send(&listener.err().map(|error| error.to_string()));
        // It must live until the parent has tried its memory.
        let _ = theirs.receive::<()>();
        process::exit(0)
    };
    drop(theirs);
    if ours.receive()? != Some(true) {
        return Err(Error::no_namespaces("cannot mount /proc in a pid namespace"));
    }
    let refusal = ours.receive::<Option<String>>()?.unwrap_or_else(|| Some("cannot get a seccomp listener".to_owned()));
    let memory = File::open(format!("/proc/{child}/mem")).step("read a command's memory");
    Ok(refusal.or(memory.err().map(|error| error.to_string())))
}
