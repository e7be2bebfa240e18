//! The plain types that Palier's processes share. Nothing here touches a file.
//!
//! They are the API's messages ([`v1`]), the [`State`] of a path, a [`Delta`] between two states, and the
//! [`UndoStore`] trait through which a worker reaches the store.

mod claim;
mod delta;
mod deltas;
pub mod escape;
mod held;
pub mod name;
pub mod path_bytes;
mod path_map;
pub mod rebuildable;
mod state;
mod store;
pub mod v1;
pub mod words;

pub use claim::{Claim, Written};
pub use delta::{Delta, compose, compose_grouped, select};
pub use deltas::Deltas;
pub use held::{Author, Content, Held, RefFile};
pub use path_map::PathMap;
pub use state::{Hash, Mark, Stamp, State, Why};
pub use store::{Batch, Blob, Entry, Expected, NoStore, UndoStore};

/// The largest file that is stored, in bytes.
pub const MAX_STORED_BYTES: usize = 100 << 20;
