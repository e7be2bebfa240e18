//! What a path held before and after a call.
//!
//! Workers read workspaces and the daemon keeps the store, and neither does the other's part. These are the words that
//! they share: a [`State`] of a path, a [`Delta`] between two, and the [`Vault`] through which a worker reaches the
//! store. Nothing here touches a file.

mod claim;
mod delta;
mod held;
pub mod name;
pub mod path_bytes;
pub mod rebuildable;
mod state;
mod vault;
pub mod words;

pub use claim::{Claim, Written};
pub use delta::{Delta, compose, select};
pub use held::{Author, Content, Held, RefFile};
pub use state::{Hash, Mark, Stamp, State, Why};
pub use vault::{Batch, Blob, Entry, NoVault, Vault};

/// The largest file that is stored, in bytes.
pub const MAX_STORED_BYTES: usize = 100 << 20;
