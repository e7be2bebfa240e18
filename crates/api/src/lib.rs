//! Palier's gRPC API: the generated messages and services, their [`json`] form for models, and a [`client`].

pub mod client;
pub mod json;
mod socket;

/// The messages and services of `palier.v1`.
pub mod v1 {
    pub use palier_types::v1::*;
    tonic::include_proto!("palier.v1");
}

pub use palier_types::v1::DESCRIPTORS;
pub use socket::Socket;

/// The largest request that the daemon reads.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;

/// The metadata that names a call, so that it can be sent again and still runs only once.
pub const REQUEST_ID: &str = "palier-request-id";
