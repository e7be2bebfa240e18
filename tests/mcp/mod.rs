//! `palier mcp`, spoken to in JSON-RPC over its standard streams, and through the official client.

mod backlog;
mod elicitation;
mod host;
mod layouts;
mod lifetime;
mod official;
mod text;
mod tools;

pub use host::Host;
