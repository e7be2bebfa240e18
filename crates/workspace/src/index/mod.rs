//! The index of a workspace, from which each command gets fresh masks, and which guards the protected files.

mod aside;
mod foreign;
mod masks;
mod refresh;
mod screen;
mod vet;

pub use aside::{Fate, SetAside};
pub use masks::{Guarding, Masks};
pub use refresh::Index;
pub use screen::{Approval, Screened};
pub use vet::{Note, Provenance};
