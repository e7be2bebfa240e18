//! Palier's file tools, as plain functions over a [`Workspace`](palier_workspace::Workspace).
//!
//! This is synchronous code for confined workers. The kernel keeps such a worker inside its grants, but Landlock
//! cannot deny a path beneath an allowed one. So [`run`] and [`plan`], which carry out a [`FileCall`], ask the
//! workspace whether what they opened is a secret or a protected file.

mod call;
mod files;
mod seen;

pub use call::{Anchors, FileCall, InvalidArgument};
pub use files::{plan, run, run_with_version};
pub use seen::{Seen, Version};
