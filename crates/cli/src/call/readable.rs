//! A tool's output for a person. The data goes to standard output, and remarks on it to standard error. The
//! result's own message says when there is more to fetch.

use std::io::{self, IsTerminal, stderr, stdout};

use palier_policy::Tool;
use palier_text::escape;
use serde_json::Value;

use crate::out;

pub fn print(tool: Tool, output: &Value) -> io::Result<()> {
    let data = match tool {
        Tool::ReadFile => string(&output["content"]).to_owned(),
        Tool::Grep => items(&output["matches"]).iter().map(found).collect(),
        Tool::ListDir => items(&output["entries"]).iter().map(entry).collect(),
        Tool::WriteFile if output["created"] == true => format!("created, {} bytes\n", output["bytes_written"]),
        Tool::WriteFile => format!("replaced, {} bytes\n", output["bytes_written"]),
        Tool::EditFile => string(&output["diff"]).to_owned(),
        Tool::DeletePath => format!("deleted {}\n", output["deleted"]),
        Tool::MovePath => "moved\n".to_owned(),
        Tool::Bash | Tool::JobOutput | Tool::JobStop => return command(output),
        Tool::AskUserQuestion => items(&output["answers"]).iter().map(|one| name(&one["answer"]) + "\n").collect(),
        Tool::ReportAmbiguity => "reported\n".to_owned(),
        #[allow(unreachable_patterns, reason = "a new tool needs no arm of its own")]
        _ => return out::json(output),
    };
    out::content(stdout(), &data)
}

/// A match and its context, as `grep -n` prints them.
fn found(found: &Value) -> String {
    let (path, before) = (name(&found["path"]), items(&found["before"]));
    let first = found["line"].as_u64().unwrap_or(0).saturating_sub(before.len() as u64);
    let context = |line| (line, '-');
    let lines =
        before.iter().map(context).chain([(&found["text"], ':')]).chain(items(&found["after"]).iter().map(context));
    lines.zip(first..).map(|((line, mark), number)| format!("{path}{mark}{number}{mark}{}\n", string(line))).collect()
}

/// An entry, as `ls -F` prints it.
fn entry(entry: &Value) -> String {
    let mark = match string(&entry["kind"]) {
        "dir" => "/",
        "symlink" => "@",
        _ => "",
    };
    format!("{}{mark}\n", name(&entry["name"]))
}

fn command(output: &Value) -> io::Result<()> {
    out::content(stdout(), string(&output["stdout"]))?;
    out::content(stderr(), string(&output["stderr"]))?;
    match output["exit_code"].as_i64() {
        _ if output["running"] == true => out::note(format_args!("job {} is running", string(&output["job_id"]))),
        Some(code) if code != 0 => out::note(format_args!("exit code {code}")),
        _ => {}
    }
    Ok(())
}

/// A name can hold a line break, which on a terminal would pass for another entry.
fn name(value: &Value) -> String {
    if stdout().is_terminal() { escape::line(string(value)) } else { string(value).to_owned() }
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
