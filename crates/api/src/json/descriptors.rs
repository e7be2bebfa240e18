//! Looks things up in the API's descriptors.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, EnumValueDescriptor, FieldDescriptor, MessageDescriptor};

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(crate::DESCRIPTORS).expect("the build script wrote valid descriptors"));

pub(super) fn message(name: &str) -> MessageDescriptor {
    POOL.get_message_by_name(name).expect("the message is part of the API")
}

/// The field of `ToolCall` that holds this tool's arguments, and their type.
pub(super) fn tool(name: &str) -> Option<(FieldDescriptor, MessageDescriptor)> {
    let field = message("palier.v1.ToolCall").get_field_by_name(name).filter(|_| name != "json")?;
    let arguments = field.kind().as_message()?.clone();
    Some((field, arguments))
}

pub(super) fn is_required(field: &FieldDescriptor) -> bool {
    !field.is_list() && !field.is_map() && !field.field_descriptor_proto().proto3_optional()
}

/// An enum value without its prefix, in lower case: `ENTRY_KIND_FILE` is `file`. The `_UNSPECIFIED` value has no name.
pub(super) fn short_name(value: &EnumValueDescriptor) -> Option<String> {
    let zero = value.parent_enum().default_value();
    let name = value.name().strip_prefix(zero.name().strip_suffix("UNSPECIFIED")?)?;
    (value.number() != 0).then(|| name.to_ascii_lowercase())
}
