use palier_policy::Tool;
use serde_json::{Value, json};

use super::*;
use crate::v1::tool_call::Tool as Call;
use crate::v1::tool_result::Output;
use crate::v1::{self, Risk};

fn parse(tool: &str, arguments: Value) -> Result<Call, String> {
    parse_call(tool, &arguments.to_string())
}

/// A value with every property of `schema`, each of which must be described.
fn example(schema: &Value) -> Value {
    match schema["type"].as_str().unwrap() {
        "object" if schema["additionalProperties"].is_object() => {
            json!({ "key": example(&schema["additionalProperties"]) })
        }
        "object" => (schema["properties"].as_object().unwrap().iter())
            .inspect(|(name, property)| assert_ne!(property["description"], "", "{name}"))
            .map(|(name, property)| (name.clone(), example(property)))
            .collect(),
        "array" => json!([example(&schema["items"])]),
        "integer" => json!(1),
        "boolean" => json!(true),
        _ => schema.pointer("/enum/0").cloned().unwrap_or(json!("text")),
    }
}

#[test]
fn every_tool_accepts_what_its_schema_describes() {
    for tool in Tool::all() {
        let (description, schema) = definition(tool.name()).unwrap();
        assert!(description.len() > 20 && !description.contains('\n'), "{description}");
        assert!(!schema.contains("$ref"));
        parse(tool.name(), example(&serde_json::from_str(&schema).unwrap())).unwrap();
    }
    assert_eq!(definition("json"), None);
}

#[test]
fn only_plain_fields_are_required() {
    let schema: Value = serde_json::from_str(&definition("edit_file").unwrap().1).unwrap();
    assert_eq!(schema["required"], json!(["path", "old_string", "new_string"]));
}

#[test]
fn other_spellings_mean_the_same() {
    let cases = [
        (
            "edit_file",
            json!({"path": "a", "old_string": "1", "new_string": "", "replace_all": true}),
            json!({"filePath": "a", "old_str": "1", "newString": "", "replaceAll": "True"}),
        ),
        ("read_file", json!({"path": "a", "limit": 3}), json!({"file_path": "a", "limit": "3", "offset": null})),
        (
            "bash",
            json!({"command": "", "timeout_seconds": 5, "preview": false}),
            json!({"command": "", "timeout": 5.0, "preview": "false"}),
        ),
        ("list_dir", json!({}), json!(null)),
        (
            "ask_user_question",
            json!({"questions": [{"question": "?", "options": [{"label": "1"}], "multi_select": true}]}),
            json!({"question": "?", "options": "[\"1\"]", "multiSelect": true}),
        ),
        (
            "ask_user_question",
            json!({"questions": [{"question": "?\n\nnote"}]}),
            json!({"questions": [{"question": "?"}], "footerNote": "note"}),
        ),
    ];
    for (tool, plain, other) in cases {
        assert_eq!(parse(tool, plain).unwrap(), parse(tool, other).unwrap());
    }
}

#[test]
fn enums_go_by_short_name() {
    let call = parse("ask_user_question", json!({"question": "?", "options": [{"label": "a", "risk": "High"}]}));
    let Ok(Call::AskUserQuestion(asked)) = call else { panic!("{call:?}") };
    assert_eq!(asked.questions[0].options[0].risk(), Risk::High);
}

#[test]
fn an_error_names_the_argument_and_what_was_expected() {
    let cases = [
        ("write_file", json!({"path": "a"}), "`content` is missing"),
        ("read_file", json!({"path": 7}), "`path` must be a string, not a number"),
        ("read_file", json!({"path": "a", "limit": -1}), "`limit` must be a whole number"),
        ("read_file", json!({"path": "a", "file_path": "b"}), "`path` is given twice"),
        ("read_file", json!({"p\u{1b}": "a"}), "unknown argument `p\\u{1b}`. The valid ones are: path, offset, limit"),
        ("read_file", json!([]), "must be a JSON object, not an array"),
        ("list_dir", json!({"depth": 1u64 << 32}), "`depth` must be a whole number from 0 to 4294967295"),
        ("delete_path", json!({"path": "a", "recursive": "maybe"}), "`recursive` must be true or false"),
        ("bash", json!({"command": "ls", "preview": "perhaps"}), "`preview` must be true or false"),
        ("bash", json!({"command": "ls", "access": {"read": "/"}}), "`access.reason` is missing"),
        (
            "ask_user_question",
            json!({"question": "?", "options": [{"label": "a", "risk": "huge"}]}),
            "`questions[0].options[0].risk` must be one of: safe, low, high",
        ),
    ];
    for (tool, arguments, expected) in cases {
        let error = parse(tool, arguments).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert!(parse_call("grep", "{").unwrap_err().contains("not valid JSON"));
}

#[test]
fn output_has_every_field() {
    let page = Output::ReadFile(v1::ReadFileOutput::default());
    assert_eq!(
        output(&page),
        r#"{"content":"","truncated":false,"next_offset":null,"encoding":"","image":null,"pages":null}"#
    );
    let entries = vec![v1::Entry { name: "a".into(), kind: v1::EntryKind::Dir.into(), size: 7 }];
    let listing = Output::ListDir(v1::ListDirOutput { entries, truncated: false });
    assert_eq!(output(&listing), r#"{"entries":[{"name":"a","kind":"dir","size":7}],"truncated":false}"#);
    assert_eq!(output(&Output::MovePath(v1::MovePathOutput {})), "{}");
}
