//! Sessions: an agent's rights, its workers, and what people have granted it.

mod ports;
mod registry;
mod saved;
mod state;

pub use registry::Sessions;
pub use saved::{Holder, SavedGrants};
pub use state::{Opening, Reserved, Session};
