//! The kernel's side of Palier: Landlock, seccomp, namespaces and mounts.
//!
//! This crate knows nothing of profiles or tools. It is told what a process may touch, and either enforces exactly
//! that or fails. [`confine`] is the place to start reading. It is also the only crate with `unsafe`.

mod abi;
mod error;
mod file_system;
mod files;
pub mod ipc;
pub mod listeners;
pub mod memory;
pub mod mount;
pub mod namespace;
pub mod notify;
pub mod process;
pub mod signals;
mod syscalls;

pub use abi::Abi;
pub use error::{Error, Result, Step};
pub use file_system::{remote_file_system, remote_file_system_of};
pub use files::{Access, Rules, Ruleset, open_exact};
pub use syscalls::role::{Isolation, Metadata, Network, Role};
pub use syscalls::{Arg, Filter, RENAMEAT, Table, command_denials};

/// Holds the calling process, and all that it starts, to `rules` and `filter` for good.
///
/// Call it before starting any thread: Landlock binds only the calling one.
pub fn confine(rules: &Rules, filter: &Filter) -> Result<()> {
    rules.compile(filter)?.enforce()?;
    // Last, since a worker's allow-list has none of the calls that the steps before it make.
    filter.enforce()
}
