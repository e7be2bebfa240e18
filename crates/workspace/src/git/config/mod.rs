//! Git's config files.
//!
//! All of Palier reads them with [`parse`], which is gix's parser. Where gix and git might read a text differently,
//! that reading alone never lets an agent's text go live: the text must also be spelled as plainly as git writes it
//! (`lines.rs`), and set only keys on an allow-list (`harmless.rs`).

mod files;
mod global;
mod harmless;
mod lines;
mod merge;
mod scripts;
mod syntax;

pub use files::{Named, anchor_of, follow, is_plain, locate, read};
pub use global::GlobalGit;
pub use merge::{Config, Remote, rebase, remotes};
pub use syntax::{Setting, parse, render};
