//! The workspace's side of undo: reading files into the store, and writing them back.
//!
//! - A [`Checkpoint`] keeps the store's copy of a workspace current. What differs after a command is what it changed.
//! - [`scan_layers`] reads what a preview left in its layer.
//! - [`replay`] carries out a list of changes, for an undo or an apply.
//! - [`settle`] tidies up after one that was cut off.
//! - [`diff`] shows such a list to a person, and [`patch`] writes it for `git apply`.

mod checkpoint;
mod contents;
mod diff;
mod hazards;
mod layer;
mod moves;
mod opener;
mod patch;
mod plan;
mod replay;
mod repositories;
mod saver;
mod settle;
mod state_reader;

pub use checkpoint::{Authors, BacklogPart, Checkpoint, Depth};
pub use diff::diff;
pub use layer::{LayerScan, MAX_LAYER_BYTES, scan_layers};
pub(crate) use layer::{is_opaque, is_whiteout};
pub use patch::{Patch, patch};
pub use plan::{Order, Purpose};
pub use replay::{Remark, Replayed, replay};
pub use saver::BATCH_ROWS;
pub use saver::Saver;
pub use settle::settle;
pub use state_reader::{At, StateReader};
