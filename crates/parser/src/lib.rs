//! Finds the commands in a line of bash, and describes them as a [`palier_policy::script::Script`].
//!
//! An agent writes the line and tree-sitter is C code, so the daemon never calls this crate. It asks a worker that can
//! open nothing. Only `palier why` calls it directly, on a line that a person typed.

mod arguments;
mod heredoc;
mod prefix;
mod syntax;
mod word;
mod wrappers;

pub use syntax::parse;
