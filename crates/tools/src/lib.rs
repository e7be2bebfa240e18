//! Palier's file tools, and the index of what a shell must not see or change.
//!
//! This is synchronous code for confined workers. The kernel keeps such a worker inside its grants, but Landlock
//! cannot deny a path beneath an allowed one, so secrets and protected files are kept here, by one classifier:
//!
//! - [`run`] and [`plan`] carry out a [`FileCall`] in a [`Workspace`], and ask the classifier about what they opened.
//! - [`Index`] asks it about the whole tree, and gives the [`Masks`] that a shell mounts.
//! - [`undo`] reads what is no secret into the store, and writes it back.
//! - [`outputs`] moves what a preview built or installed into place, and asks it about each file.
//! - [`copy`] reads what is no secret into a container.

mod call;
pub mod copy;
mod describe;
mod files;
mod git;
mod guard;
mod index;
pub mod limits;
mod modes;
mod outcome;
pub mod outputs;
mod resolve;
mod shell_files;
mod text;
mod threads;
pub mod undo;
mod watches;
mod workspace;

use palier_workspace::sys;

pub use call::{Anchors, FileCall, InvalidArgument};
pub use describe::summary;
pub use files::{plan, run};
pub use git::{GlobalGit, Pointer, Repository};
pub use guard::names::{GIT_CONTROLS, is_protected as is_protected_name};
pub use index::{Fate, Guarding, Index, Masks, Note, SetAside, Tips, Vetting};
pub use outcome::{Clearance, Done, Failure, PathRules, Plan, Ruling, Seal};
pub use palier_types::{name, path_bytes};
pub use shell_files::{Link, ShellFiles, ShellHandles};
pub use workspace::{AgentsFiles, OpenError, Workspace, WorkspaceSpec};
