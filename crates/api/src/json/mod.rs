//! Tools as a model sees them: JSON Schemas, JSON arguments and JSON output.
//!
//! All three are derived from `tools.proto` by reflection, so a schema cannot drift from what is accepted. Protobuf's
//! own JSON mapping does not fit a model: it has no required fields, quotes 64-bit numbers and omits defaults.

mod arguments;
mod dialect;
mod output;
mod schema;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, EnumValueDescriptor, FieldDescriptor, MessageDescriptor};

pub use arguments::parse_call;
pub use output::{change_set, output, replay, reports, session};
pub use schema::definition;

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(crate::DESCRIPTORS).expect("the build script wrote valid descriptors"));

fn message(name: &str) -> MessageDescriptor {
    POOL.get_message_by_name(name).expect("the message is part of the API")
}

/// The field of `ToolCall` that holds this tool's arguments, and their type.
fn tool(name: &str) -> Option<(FieldDescriptor, MessageDescriptor)> {
    let field = message("palier.v1.ToolCall").get_field_by_name(name).filter(|_| name != "json")?;
    let arguments = field.kind().as_message()?.clone();
    Some((field, arguments))
}

fn is_required(field: &FieldDescriptor) -> bool {
    !field.is_list() && !field.field_descriptor_proto().proto3_optional()
}

/// `ENTRY_KIND_FILE` is `file`. Every value starts as the zero value does, which has no name here.
fn short_name(value: &EnumValueDescriptor) -> Option<String> {
    let zero = value.parent_enum().default_value();
    let name = value.name().strip_prefix(zero.name().strip_suffix("UNSPECIFIED")?)?;
    (value.number() != 0).then(|| name.to_ascii_lowercase())
}
