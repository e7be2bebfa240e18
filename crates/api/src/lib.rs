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

impl v1::Status {
    /// The status as JSON and the audit log spell it, such as `no_approver`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("STATUS_").to_ascii_lowercase()
    }
}
