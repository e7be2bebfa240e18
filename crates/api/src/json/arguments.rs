//! Reads a model's JSON arguments into a typed call.
//!
//! Spelling is forgiven wherever only one meaning is possible. An argument that is not understood is an error, since
//! dropping it would run something other than what the model asked for.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, Value as Field};
use serde_json::{Map, Value};

use super::descriptors::{self, is_required, short_name};
use super::dialect::{self, unquoted};
use crate::v1;

/// The typed call for a tool's canonical name and its JSON arguments.
///
/// An error is written for the model: it names the argument and what was expected, and never repeats a value.
pub fn parse_call(tool_name: &str, arguments: &str) -> Result<v1::tool_call::Tool, String> {
    let (slot, message) =
        descriptors::tool(tool_name).ok_or_else(|| format!("no tool is named {}", quoted(tool_name)))?;
    let text = if arguments.trim().is_empty() { "{}" } else { arguments };
    let mut object = match serde_json::from_str(text) {
        Ok(Value::Object(object)) => object,
        Ok(Value::Null) => Map::new(),
        Ok(other) => return Err(format!("{tool_name}: the arguments must be a JSON object, not {}", kind_of(&other))),
        Err(error) => return Err(format!("{tool_name}: the arguments are not valid JSON: {error}")),
    };
    dialect::translate(tool_name, &mut object);
    let arguments = read_message(&message, object, "").map_err(|error| format!("{tool_name}: {error}"))?;

    let mut call = DynamicMessage::new(slot.parent_message().clone());
    call.set_field(&slot, Field::Message(arguments));
    let call = call.transcode_to::<v1::ToolCall>().ok().and_then(|call| call.tool);
    Ok(call.expect("a ToolCall with one tool set decodes as one"))
}

/// `prefix` leads from the top of the arguments to this object, such as `questions[0].`.
fn read_message(shape: &MessageDescriptor, object: Map<String, Value>, prefix: &str) -> Result<DynamicMessage, String> {
    let valid = || shape.fields().map(|field| field.name().to_owned()).collect::<Vec<_>>().join(", ");
    let mut message = DynamicMessage::new(shape.clone());
    // Kept apart from the message, which cannot tell an empty string from an absent one.
    let mut given = Vec::new();
    for (key, value) in object.into_iter().filter(|(_, value)| !value.is_null()) {
        let Some(field) = dialect::field(shape, &key) else {
            return Err(format!(
                "unknown argument {}. The valid ones are: {}",
                quoted(&format!("{prefix}{key}")),
                valid()
            ));
        };
        let name = format!("{prefix}{}", field.name());
        if given.contains(&field) {
            return Err(format!("`{name}` is given twice, once as {}", quoted(&key)));
        }
        message.set_field(&field, read_field(&field, value, &name)?);
        given.push(field);
    }
    match shape.fields().find(|field| is_required(field) && !given.contains(field)) {
        Some(field) => Err(format!("`{prefix}{}` is missing. The arguments are: {}", field.name(), valid())),
        None => Ok(message),
    }
}

fn read_field(field: &FieldDescriptor, value: Value, name: &str) -> Result<Field, String> {
    let kind = field.kind();
    if field.is_map() {
        return read_map(value, name);
    } else if !field.is_list() {
        return read_value(&kind, value, name);
    }
    match unquoted(value) {
        Value::Array(items) => (items.into_iter().enumerate())
            .map(|(index, item)| read_value(&kind, item, &format!("{name}[{index}]")))
            .collect::<Result<_, _>>()
            .map(Field::List),
        other => Err(format!("`{name}` must be an array, not {}", kind_of(&other))),
    }
}

/// Every map is of strings. A number or a boolean, as in `{"PORT": 3000}`, can only mean its own spelling.
fn read_map(value: Value, name: &str) -> Result<Field, String> {
    let entry = |(key, value): (String, Value)| match value {
        Value::String(text) => Ok((MapKey::String(key), Field::String(text))),
        Value::Number(_) | Value::Bool(_) => Ok((MapKey::String(key), Field::String(value.to_string()))),
        other => Err(format!("{} must be a string, not {}", quoted(&format!("{name}.{key}")), kind_of(&other))),
    };
    match unquoted(value) {
        Value::Object(entries) => entries.into_iter().map(entry).collect::<Result<_, _>>().map(Field::Map),
        other => Err(format!("`{name}` must be an object, not {}", kind_of(&other))),
    }
}

fn read_value(kind: &Kind, value: Value, name: &str) -> Result<Field, String> {
    let found = kind_of(&value);
    let whole = |max: u64| format!("`{name}` must be a whole number from 0 to {max}");
    match (kind, value) {
        (Kind::String, Value::String(text)) => Ok(Field::String(text)),
        (Kind::Bytes, Value::String(text)) => BASE64_STANDARD
            .decode(text)
            .map(|bytes| Field::Bytes(bytes.into()))
            .map_err(|_| format!("`{name}` must be in base64")),
        (Kind::Bool, value) => {
            boolean(&value).map(Field::Bool).ok_or_else(|| format!("`{name}` must be true or false"))
        }
        (Kind::Uint64, value) => number(value).map(Field::U64).ok_or_else(|| whole(u64::MAX)),
        (Kind::Uint32, value) => {
            number(value).and_then(|n| n.try_into().ok()).map(Field::U32).ok_or_else(|| whole(u32::MAX.into()))
        }
        (Kind::Enum(choices), value) => {
            let text = value.as_str().unwrap_or_default().trim().to_ascii_lowercase();
            let chosen = choices.values().find(|choice| short_name(choice).is_some_and(|short| short == text));
            chosen.map(|choice| Field::EnumNumber(choice.number())).ok_or_else(|| {
                let names = Vec::from_iter(choices.values().filter_map(|choice| short_name(&choice)));
                format!("`{name}` must be one of: {}", names.join(", "))
            })
        }
        (Kind::Message(shape), value) => match dialect::object(shape, value) {
            Some(object) => read_message(shape, object, &format!("{name}.")).map(Field::Message),
            None => Err(format!("`{name}` must be an object, not {found}")),
        },
        _ => Err(format!("`{name}` must be a string, not {found}")),
    }
}

fn boolean(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_ascii_lowercase().parse().ok())
}

/// JSON Schema counts `10.0` as an integer.
fn number(value: Value) -> Option<u64> {
    let value = unquoted(value);
    let exact = |float: &f64| float.fract() == 0.0 && (0.0..2f64.powi(53)).contains(float);
    value.as_u64().or_else(|| value.as_f64().filter(exact).map(|float| float as u64))
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

/// Quotes a name that the model chose, cut short and escaped.
fn quoted(name: &str) -> String {
    format!("`{}`", palier_types::escape::line(&String::from_iter(name.chars().take(80))))
}
