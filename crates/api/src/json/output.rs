//! Writes messages as JSON, with every field present so that a reader needs no defaults.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::{DynamicMessage, Kind, ReflectMessage, Value as Field};
use serde_json::{Value, json};

use super::descriptors::{self, short_name};
use crate::v1;
use crate::v1::tool_result::Output;

/// A tool's output as a JSON object.
pub fn output(output: &Output) -> String {
    if let Output::Json(json) = output {
        return json.clone();
    }
    // A oneof's encoding is that of a message with only that field set.
    let mut bytes = Vec::with_capacity(output.encoded_len());
    output.encode(&mut bytes);
    let result = reflect("palier.v1.ToolResult", &bytes);
    let (field, value) = result.fields().next().expect("the output is the one field that is set");
    write(&field.kind(), value).to_string()
}

/// A session's description, in the same style.
pub fn session(session: &v1::Session) -> Value {
    object(&reflect("palier.v1.Session", &session.encode_to_vec()))
}

/// What subagents reported, in the same style. Each `question` can be passed to `ask_user_question` as it is.
pub fn reports(reports: &v1::Reports) -> Value {
    object(&reflect("palier.v1.Reports", &reports.encode_to_vec()))
}

/// A change set, in the same style.
pub fn change_set(changes: &v1::ChangeSet) -> Value {
    object(&reflect("palier.v1.ChangeSet", &changes.encode_to_vec()))
}

/// How an undo or an apply turned out, in the same style.
pub fn replay(replay: &v1::Replay) -> Value {
    object(&reflect("palier.v1.Replay", &replay.encode_to_vec()))
}

/// A job, in the same style.
pub fn job(job: &v1::Job) -> Value {
    object(&reflect("palier.v1.Job", &job.encode_to_vec()))
}

/// A port, in the same style.
pub fn port(port: &v1::Port) -> Value {
    object(&reflect("palier.v1.Port", &port.encode_to_vec()))
}

/// A whole result, as `palier call --json` and MCP give it.
pub fn result(result: &v1::ToolResult) -> serde_json::Result<Value> {
    let mut whole = json!({
        "status": result.status().name(),
        "call_id": result.call_id,
        "message": result.message,
        "gaps": result.gaps,
    });
    // Inside `json!` it would be copied once more.
    whole["output"] = result.output.as_ref().map_or(Ok(json!({})), |it| serde_json::from_str(&output(it)))?;
    if let Some(code) = result.error_code().name() {
        whole["error_code"] = code.into();
    }
    Ok(whole)
}

fn reflect(name: &str, bytes: &[u8]) -> DynamicMessage {
    DynamicMessage::decode(descriptors::message(name), bytes)
        .expect("the code and the descriptors come from one source")
}

fn object(message: &DynamicMessage) -> Value {
    let shape = message.descriptor();
    let members = shape.fields().map(|field| {
        let absent = field.supports_presence() && !message.has_field(&field);
        let value = if absent { Value::Null } else { write(&field.kind(), &message.get_field(&field)) };
        (field.name().to_owned(), value)
    });
    members.collect()
}

fn write(kind: &Kind, value: &Field) -> Value {
    match value {
        Field::Bool(flag) => (*flag).into(),
        Field::I32(number) => (*number).into(),
        Field::I64(number) => (*number).into(),
        Field::U32(number) => (*number).into(),
        Field::U64(number) => (*number).into(),
        Field::F32(number) => (*number).into(),
        Field::F64(number) => (*number).into(),
        Field::String(text) => text.as_str().into(),
        Field::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Field::EnumNumber(number) => kind.as_enum().and_then(|all| short_name(&all.get_value(*number)?)).into(),
        Field::Message(message) => object(message),
        Field::List(items) => items.iter().map(|item| write(kind, item)).collect(),
        Field::Map(entries) => {
            entries.iter().map(|(key, value)| (key.as_str().unwrap_or_default(), write(kind, value))).collect()
        }
    }
}
