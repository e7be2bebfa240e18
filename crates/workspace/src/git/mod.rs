//! What of a repository is the person's, and what an agent may change in it. Git itself is never run.

pub mod config;
mod history;
pub mod pointers;
mod refs;

pub use history::History;
pub use refs::{Refs, is_reference};
