//! Palier's file tools, as plain functions over a [`Workspace`](palier_workspace::Workspace).
//!
//! This is synchronous code for confined workers. The kernel keeps such a worker inside its grants, but Landlock
//! cannot deny a path beneath an allowed one. So the tools, to which a [`Context`] hands each [`FileCall`], ask the
//! workspace whether what they opened is a secret or a protected file.

mod call;
mod files;
mod patch;
mod rules;
mod seen;

pub use call::{Anchors, FileCall, Upload};
pub use files::Context;
pub use patch::{PatchActions, patch_actions};
pub use rules::PathRules;
pub use seen::{Seen, Version};
