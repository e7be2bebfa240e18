//! `palier mcp`, spoken to in JSON-RPC over its standard streams, and through the official client.

mod elicitation;
mod host;
mod lifetime;
mod official;
mod tools;

pub use host::Host;
