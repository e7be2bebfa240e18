//! The kernel's side of Palier: Landlock, seccomp, namespaces and mounts.
//!
//! This crate knows nothing of profiles or tools. It is told what a process may touch, and either enforces exactly
//! that or fails. [`confine`] is the place to start reading. It is also the only crate with `unsafe`.

mod error;
mod files;
pub mod memory;
pub mod mount;
pub mod namespace;
pub mod notify;
pub mod process;
mod syscalls;

pub use error::{Error, Result, Step};
pub use files::{Abi, Access, Rules, open_exact};
pub use syscalls::{Filter, Isolation, Metadata, Network, Role};

use files::Ruleset;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

/// Holds the calling process, and all that it starts, to `rules` and `filter` for good.
///
/// Call it before starting any thread: Landlock binds only the calling one.
pub fn confine(rules: &Rules, filter: &Filter) -> Result<()> {
    Confinement::prepare(rules, filter)?.restrict_files()?;
    // Last, since a worker's allow-list has none of the calls that the steps before it make.
    filter.enforce()
}

/// Confinement in two halves, for a process that starts many commands and does the costly half once.
#[derive(Debug)]
pub struct Confinement(Ruleset);

impl Confinement {
    /// Puts the calling process under `filter`, which its children inherit, and compiles `rules` for them.
    pub fn for_children(rules: &Rules, filter: &Filter) -> Result<Self> {
        let confinement = Self::prepare(rules, filter)?;
        filter.enforce()?;
        Ok(confinement)
    }

    fn prepare(rules: &Rules, filter: &Filter) -> Result<Self> {
        // First, since Landlock and seccomp both require it. It also stops exec from giving root its capabilities back.
        set_no_new_privs(true).step("forbid new privileges")?;
        rules.compile(filter.abi(), filter.role()).map(Self)
    }

    /// Holds the calling process to `rules` too, since it is to act for its children.
    pub fn restrict_parent(rules: &Rules, filter: &Filter) -> Result<()> {
        Self::prepare(rules, filter)?.restrict_files()
    }

    /// The other half, for each child. It gets a Landlock domain of its own, from which its parent is out of reach.
    pub fn restrict_files(&self) -> Result<()> {
        // Root, and the owner of a user namespace, could otherwise override file permissions and undo mounts.
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
            .step("drop capabilities")?;
        self.0.enforce()
    }
}
