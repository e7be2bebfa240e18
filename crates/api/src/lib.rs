//! Palier's gRPC API: the generated messages and services, their [`json`] form for models, and a [`client`].

pub mod client;
pub mod json;

/// The messages and services of `palier.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("palier.v1");
}

/// The API as an encoded `FileDescriptorSet`, comments included. gRPC reflection serves it.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest request that the daemon reads.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
