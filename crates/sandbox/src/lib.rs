//! The kernel's side of Palier: Landlock, seccomp, namespaces and mounts.
//!
//! This crate knows nothing of profiles or tools. It is told what a process may touch, and either enforces exactly
//! that or fails. [`confine`] is the place to start reading. It is also the only crate with `unsafe`.

mod error;
mod files;
pub mod mount;
pub mod namespace;
pub mod process;
mod syscalls;

pub use error::{Error, Result, Step};
pub use files::{Abi, Access, Rules, open_exact};
pub use syscalls::{Filter, Isolation, Metadata, Network, Role};

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

/// Holds the calling process, and all that it starts, to `rules` and `filter` for good.
///
/// Call it before starting any thread: Landlock binds only the calling one.
pub fn confine(rules: &Rules, filter: &Filter) -> Result<()> {
    // First, since Landlock and seccomp both require it. It also stops exec from giving root its capabilities back.
    set_no_new_privs(true).step("forbid new privileges")?;

    // Root, and the owner of a user namespace, could otherwise override file permissions and undo mounts.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .step("drop capabilities")?;

    rules.enforce(filter.abi(), filter.role())?;

    // Last, since a worker's allow-list has none of the calls above.
    filter.enforce()
}
