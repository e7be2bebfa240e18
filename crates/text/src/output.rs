//! A tool's JSON output as plain text, in the forms that the usual programs print.

use std::collections::BTreeMap;

use serde_json::Value;

/// How a file's name is written.
pub type Name = fn(&str) -> String;

/// The text for the output of the tool with this canonical name. A command's has several parts, and so none here.
pub fn plain(tool: &str, output: &Value, name: Name) -> Option<String> {
    let lines = |key: &str, line: &dyn Fn(&Value) -> String| items(&output[key]).iter().map(line).collect();
    Some(match tool {
        "read_file" => string(&output["content"]).to_owned(),
        "grep" => matches(items(&output["matches"]), name),
        "list_dir" => lines("entries", &|it| entry(it, name)),
        "glob" => lines("paths", &|path| name(string(path)) + "\n"),
        "write_file" if output["created"] == true => format!("created, {} bytes\n", output["bytes_written"]),
        "write_file" => format!("replaced, {} bytes\n", output["bytes_written"]),
        "edit_file" => string(&output["diff"]).to_owned(),
        "apply_patch" => lines("changes", &|it| change(it, name) + "\n"),
        "delete_path" => format!("deleted {}\n", output["deleted"]),
        "move_path" => "moved\n".to_owned(),
        "ask_user_question" => lines("answers", &|it| name(string(&it["answer"])) + "\n"),
        "report_ambiguity" => "reported\n".to_owned(),
        _ => return None,
    })
}

/// A change, such as `deleted old.txt`.
pub fn change(change: &Value, name: Name) -> String {
    format!("{} {}", string(&change["kind"]), name(string(&change["path"])))
}

/// Matches and their context, as `grep -n` prints them. A line that two of them share comes once.
fn matches(matches: &[Value], name: Name) -> String {
    let mut text = String::new();
    for in_file in matches.chunk_by(|a, b| a["path"] == b["path"]) {
        let mut lines = BTreeMap::new();
        for found in in_file {
            let (number, before) = (found["line"].as_u64().unwrap_or(0), items(&found["before"]));
            let around = (number.saturating_sub(before.len() as u64)..).zip(before);
            for (number, line) in around.chain((number.saturating_add(1)..).zip(items(&found["after"]))) {
                lines.entry(number).or_insert(('-', line));
            }
            lines.insert(number, (':', &found["text"]));
        }
        let path = name(string(&in_file[0]["path"]));
        text.extend(
            lines.into_iter().map(|(number, (mark, line))| format!("{path}{mark}{number}{mark}{}\n", string(line))),
        );
    }
    text
}

/// An entry, as `ls -F` prints it.
fn entry(entry: &Value, name: Name) -> String {
    let mark = match string(&entry["kind"]) {
        "dir" => "/",
        "symlink" => "@",
        _ => "",
    };
    format!("{}{mark}\n", name(string(&entry["name"])))
}

/// A string, or nothing for any other value.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of an array, or none for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
