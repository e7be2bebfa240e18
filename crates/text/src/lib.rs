//! What people and models read. Nothing here does I/O.
//!
//! [`prompt`] turns a prompt into labelled lines and the answers on offer, and [`layout`] fits lines to a width. The
//! approval screen, plain mode and MCP choose only the order and the colours. Whatever a model, a command or a
//! workspace wrote passes through [`escape`] on its way to a person.

pub mod escape;
pub mod layout;
pub mod output;
pub mod prompt;
#[cfg(test)]
mod tests;
