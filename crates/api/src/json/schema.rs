//! A tool's description and JSON Schema, from its message and the comments on it.

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use serde_json::{Map, Value, json};

use super::descriptors::{self, is_required, short_name};

/// The description and the JSON Schema of the tool with this canonical name.
///
/// The schema is self-contained, because several model providers reject `$ref`.
pub fn definition(tool_name: &str) -> Option<(String, String)> {
    let (_, arguments) = descriptors::tool(tool_name)?;
    Some((comment(&arguments.parent_file(), arguments.path()), object(&arguments).to_string()))
}

fn object(message: &MessageDescriptor) -> Value {
    let properties: Map<_, _> = message.fields().map(|field| (field.name().to_owned(), property(&field))).collect();
    let required: Vec<_> = message.fields().filter(is_required).map(|field| field.name().to_owned()).collect();
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

fn property(field: &FieldDescriptor) -> Value {
    let one = match field.kind() {
        _ if field.is_map() => json!({ "type": "object", "additionalProperties": { "type": "string" } }),
        Kind::Message(message) => object(&message),
        Kind::Enum(choices) => {
            json!({ "type": "string", "enum": Vec::from_iter(choices.values().filter_map(|value| short_name(&value))) })
        }
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Uint32 | Kind::Uint64 => json!({ "type": "integer", "minimum": 0 }),
        _ => json!({ "type": "string" }),
    };
    let mut schema = if field.is_list() { json!({ "type": "array", "items": one }) } else { one };
    schema["description"] = comment(&field.parent_file(), field.path()).into();
    schema
}

/// The comment above a definition, as one paragraph.
fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let locations = file.file_descriptor_proto().source_code_info.iter().flat_map(|info| &info.location);
    let words = locations.filter(|at| at.path == path).flat_map(|at| at.leading_comments().split_whitespace());
    words.collect::<Vec<_>>().join(" ")
}
