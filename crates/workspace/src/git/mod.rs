//! Reading repositories: where they are, what in them is the person's, and what an agent may change.
//!
//! Git itself is never run, since it would obey a config that an agent may have written.

mod commits;
pub mod config;
pub mod connectivity;
pub mod future;
mod history;
mod objects;
pub mod pointers;
mod refs;
mod repository;
mod staged;

pub use commits::Commits;
pub use history::History;
pub use refs::{Refs, is_reference};
pub use repository::{Pointer, Repository, is_git_dir, pointer};
pub use staged::gist;
