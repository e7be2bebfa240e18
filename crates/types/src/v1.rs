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

impl ToolResult {
    /// The result of a call that has failed before it reached a tool.
    pub fn failure(code: ErrorCode, message: String) -> Self {
        Self { status: Status::Error.into(), error_code: code.into(), message, ..Self::default() }
    }
}

impl ErrorCode {
    /// The code as JSON spells it, such as `not_found`. A result that is ok has none.
    pub fn name(self) -> Option<String> {
        let name = self.as_str_name().trim_start_matches("ERROR_CODE_").to_ascii_lowercase();
        (self != Self::Unspecified).then_some(name)
    }
}

impl BashArgs {
    /// The command's input, in whichever form it was given.
    pub fn input(&self) -> Option<&[u8]> {
        self.stdin.as_deref().map(str::as_bytes).or(self.stdin_bytes.as_deref())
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
