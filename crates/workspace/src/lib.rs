//! A workspace's tree: its secrets, its protected files and its changes. This is synchronous code for confined workers.
//!
//! There is one model of the directories, a [`tree::Tree`], and one classifier of secrets and protected files, the
//! [`guard`]. The rest is derived from those:
//!
//! - A [`Workspace`] resolves the paths of the file tools, and says which entries can mark a file that they open.
//! - An [`Index`] gives the [`Masks`] that a command runs under, and guards the protected files.
//! - [`undo`] reads what is no secret into the store, and writes it back.
//! - [`outputs`] moves what a preview built or installed into place.
//! - [`copy`] reads what is no secret into a container.
//!
//! A protected file is one that programs outside the sandbox obey. [`Protected`] says whether a path is one, even
//! before it exists. What an agent writes there goes live only if the person already had it ([`git::History`]), or if it
//! is of a form that runs nothing ([`git::config`], [`git::pointers`]).

pub mod copy;
mod describe;
pub mod diff;
pub mod git;
pub mod guard;
mod index;
pub mod limits;
mod modes;
pub mod names;
mod outcome;
pub mod outputs;
pub mod path_walk;
mod patterns;
mod protected;
pub mod resolve;
pub mod rewrite;
mod shell_files;
mod spec;
mod survey;
pub mod sys;
pub mod text;
pub mod threads;
mod trace;
pub mod tree;
pub mod undo;
mod vetting;
mod workspace;

pub use describe::summary;
pub use git::{Pointer, Repository, config::GlobalGit};
pub use index::{Approval, Fate, Guarding, Index, Masks, Note, Provenance, Screened, SetAside};
pub use names::GIT_CONTROLS;
pub use outcome::{Clearance, Done, Failure, Plan, Ruling, Seal, code_of};
pub use palier_types::{name, path_bytes};
pub use patterns::Patterns;
pub use protected::{Protected, ProtectedSpec, Role};
pub use spec::{Link, OpenError, ShellFiles, ShellHandles, WorkspaceSpec};
pub use trace::{Trace, trace};
pub use vetting::{Proposal, Verdict, held_over};
pub use workspace::{AgentsFiles, IGNORE_FILES, Workspace};
