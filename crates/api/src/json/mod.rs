//! Tools as a model sees them: JSON Schemas, JSON arguments and JSON output.
//!
//! All three are derived from `tools.proto` by reflection, so a schema cannot drift from what is accepted. Protobuf's
//! own JSON mapping does not fit a model: it has no required fields, quotes 64-bit numbers and omits defaults.

mod arguments;
mod descriptors;
mod dialect;
mod output;
mod schema;
#[cfg(test)]
mod tests;

pub use arguments::parse_call;
pub use output::{change_set, job, output, port, replay, reports, result, session};
pub use schema::definition;
