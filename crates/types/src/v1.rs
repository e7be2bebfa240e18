//! The messages of `palier.v1`, generated from `proto/`.

#![allow(clippy::large_enum_variant)]

include!(concat!(env!("OUT_DIR"), "/palier.v1.rs"));

/// The API as an encoded `FileDescriptorSet`, comments included. gRPC reflection serves it.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

impl Status {
    /// The status as JSON and the audit log spell it, such as `no_approver`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("STATUS_").to_ascii_lowercase()
    }
}

impl Level {
    /// The level as a profile spells it, such as `neutral`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("LEVEL_").to_ascii_lowercase()
    }
}

impl ChangeKind {
    /// The kind in one word, such as `deleted`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("CHANGE_KIND_").to_ascii_lowercase()
    }
}

impl From<call_event::Kind> for CallEvent {
    fn from(kind: call_event::Kind) -> Self {
        Self { kind: Some(kind), redacted: None }
    }
}
