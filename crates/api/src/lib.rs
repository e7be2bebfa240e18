//! Palier's gRPC API.

/// The messages and services of `palier.v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("palier.v1");
}
