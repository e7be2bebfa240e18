//! Doing the work of namespaces, on a host that refuses them.
//!
//! | in place of | module | protects |
//! |---|---|---|
//! | the mounts that hide secrets | `masks` | yes |
//! | read-only mounts, which also stop `chmod` | `metadata` | yes |
//! | a private `/dev/pts` | `terminals` | yes |
//! | a network namespace | `sockets` | yes |
//! | an IPC namespace | `ipc` | yes |
//! | a pid namespace, for signals | `signals` | yes |
//! | a root with only the exposed paths and a private `/tmp` | `root`, `lookups` | no: Landlock does |
//!
//! What protects follows one rule. The supervisor copies the arguments once, pins what they name, judges that, and acts
//! on it. It leaves a call to the kernel only if the call would be harmless with any memory and any descriptors.

mod ipc;
mod lookups;
mod masks;
mod metadata;
mod root;
mod signals;
mod sockets;
mod terminals;

use std::os::fd::BorrowedFd;

use palier_launcher::{Emulated, Plan, Result, Spec};
use palier_sandbox::Step;

pub use self::ipc::Ipc;
pub use self::masks::Masks;
pub use self::root::{Root, Shown};
pub use self::signals::{send_signal, set_owner};
pub use self::sockets::Sockets;
pub use self::terminals::Terminals;
use crate::calls::Emulating;

pub struct Emulation {
    pub intercepts: Emulating,
    pub root: Root,
    pub masks: Masks,
    pub terminals: Terminals,
    pub sockets: Sockets,
    pub ipc: Ipc,
}

impl Emulation {
    /// `terminal` is the one that the first command gets.
    pub fn new(
        spec: &Spec,
        plan: &Plan,
        emulated: Emulated<'_>,
        terminal: Option<BorrowedFd<'_>>,
        lookups: bool,
    ) -> Result<Self> {
        let masks = Masks::new(spec, &emulated).step("hide the secrets")?;
        Ok(Self {
            intercepts: Emulating {
                lookups,
                guarded: masks.guarded,
                signals: !spec.abi.has_scopes(),
                udp: spec.role().has_proxy(),
            },
            root: Root::new(spec, plan, &emulated.exposures),
            terminals: Terminals::new(terminal).step("note the terminal")?,
            sockets: Sockets::new(spec, emulated),
            ipc: Ipc::new(spec.limits.tmp),
            masks,
        })
    }
}
