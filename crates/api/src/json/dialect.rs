//! The other ways in which models write a call, most of them learnt from Vibe's tools.

use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::{Map, Value};

/// Other names for an argument. One counts only for a tool that has the argument, and none of that name.
const ALIASES: &[(&str, &str)] = &[
    ("file_path", "path"),
    ("timeout", "timeout_seconds"),
    ("old_str", "old_string"),
    ("new_str", "new_string"),
    ("source", "from"),
    ("destination", "to"),
    ("run_in_background", "background"),
    ("workdir", "cwd"),
    ("input", "patch"),
];

/// The field that `key` names, in snake_case or camelCase.
pub(super) fn field(shape: &MessageDescriptor, key: &str) -> Option<FieldDescriptor> {
    let same = |name: &str| name.replace('_', "").eq_ignore_ascii_case(&key.replace('_', ""));
    shape.fields().find(|field| same(field.name())).or_else(|| {
        let (_, name) = ALIASES.iter().find(|(alias, _)| same(alias))?;
        shape.get_field_by_name(name)
    })
}

/// The object that `value` stands for. A plain string is an option's label, or the text of a question.
pub(super) fn object(shape: &MessageDescriptor, value: Value) -> Option<Map<String, Value>> {
    match (shape.name(), value) {
        ("QuestionOption", label @ Value::String(_)) => Some(Map::from_iter([("label".to_owned(), label)])),
        ("Question", text @ Value::String(_)) => Some(Map::from_iter([("question".to_owned(), text)])),
        (_, value) => match unquoted(value) {
            Value::Object(object) => Some(object),
            _ => None,
        },
    }
}

/// Rewrites the arguments that have another shape, not just another name.
pub(super) fn translate(tool: &str, arguments: &mut Map<String, Value>) {
    arguments.retain(|_, value| !value.is_null());
    if tool == "ask_user_question" {
        gather_questions(arguments);
    }
}

fn gather_questions(arguments: &mut Map<String, Value>) {
    // Vibe shows these beside its dialog. Here they join the first question, so that the person still reads them.
    let keys = ["content_preview", "contentPreview", "footer_note", "footerNote"];
    let notes: Vec<_> = keys.into_iter().filter_map(|key| arguments.shift_remove(key)).collect();
    if arguments.contains_key("question") && !arguments.contains_key("questions") {
        let only = Value::Object(std::mem::take(arguments));
        arguments.insert("questions".to_owned(), Value::Array(vec![only]));
    }
    if let Some(Value::String(text)) = arguments.get_mut("questions").and_then(|all| all.pointer_mut("/0/question")) {
        text.extend(
            notes.iter().filter_map(Value::as_str).filter(|note| !note.is_empty()).flat_map(|note| ["\n\n", note]),
        );
    }
}

/// The JSON that a string holds, if it holds any. Models quote it like that, and so does `key=value` on a command line.
pub(super) fn unquoted(value: Value) -> Value {
    value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or(value)
}
