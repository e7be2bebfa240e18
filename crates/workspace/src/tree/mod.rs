//! The one model of a tree: its directories, their entries, and what has changed in them.
//!
//! Whatever is derived from the tree holds a [`Subscriber`], lists the directories that it cares about through that,
//! and is from then on told which of their entries to look at again. A directory is read and watched once, however many
//! subscribers it has. Changes are found by one inotify instance or, for a subscriber that has no watches, by comparing
//! each directory's ctime. On a remote file system neither can be trusted: a subscriber that lists a directory there
//! gives up its watches, and that directory is read again each time.
//!
//! The model is locked for a few directories at a time, so a subscriber's long walk does not hold up the others.

mod inbox;
mod listing;
mod model;
mod paths;
mod subscriber;
mod watcher;

pub use inbox::{ChangedPaths, Tracking};
pub use listing::Entries;
pub use model::Tree;
pub use paths::{beneath, file_name, take_beneath};
pub use subscriber::Subscriber;
