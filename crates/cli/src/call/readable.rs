//! A tool's output for a person. The data goes to standard output, and remarks on it to standard error. The
//! result's own message says when there is more to fetch.

use std::io::{self, IsTerminal, stderr, stdout};

use palier_policy::Tool;
use palier_text::escape;
use palier_text::output::{Name, plain, string};
use serde_json::Value;

use crate::out;

pub fn print(tool: Tool, output: &Value) -> io::Result<()> {
    // A name can hold a line break, which on a terminal would pass for another entry.
    let name: Name = if stdout().is_terminal() { escape::line } else { str::to_owned };
    match plain(tool.name(), output, name) {
        Some(text) => out::content(stdout(), &text),
        None if output.get("stdout").is_some() => command(output),
        None => out::json(output),
    }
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
