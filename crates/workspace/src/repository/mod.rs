//! Reading repositories. Git itself is never run: it would obey a config that the agent may have written.

mod commits;
pub mod config;
mod global;
#[allow(clippy::module_inception)]
mod repository;
mod staged;

pub use commits::Commits;
pub use global::GlobalGit;
pub use repository::{Pointer, Repository, is_git_dir, pointer};
pub use staged::gist;
