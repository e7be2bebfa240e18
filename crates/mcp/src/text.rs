//! A result as a model reads it best: the output, and then only what is unusual.

use palier_policy::Tool;
use palier_text::output::{change, items, plain, string};
use palier_types::words::count;
use serde_json::Value;

/// Every result is shorter than this, in bytes. Hosts cut a longer one, and its end with it.
const RESULT_BYTES: usize = 40_000;
/// What the daemon is asked to keep of a file's text or a command's output. The rest of a result has room beside it.
pub const OUTPUT_BYTES: u32 = 32_000;
/// The most of a message, and of the list of changed paths.
const MESSAGE_BYTES: usize = 5000;
const CHANGES_BYTES: usize = 1000;
/// How many changed paths are named.
const CHANGES: usize = 10;

/// What the model knows of its session, and need not be told again.
pub struct Told {
    cwd: String,
    gaps: bool,
}

impl Told {
    pub fn nothing(workspace: &str) -> Self {
        Self { cwd: workspace.to_owned(), gaps: false }
    }
}

/// The text for `result`, which is in the JSON form.
pub fn render(tool: &str, result: &Value, told: &mut Told) -> String {
    let (output, message) = (&result["output"], without_middle(string(&result["message"]), MESSAGE_BYTES));
    if let Some(code) = result["error_code"].as_str() {
        return format!("{code}: {message}");
    }
    let gaps = Vec::from_iter(items(&result["gaps"]).iter().map(string)).join(", ");
    let is_news = !gaps.is_empty() && !std::mem::replace(&mut told.gaps, true);
    let mut remarks = Vec::from_iter(is_news.then(|| format!("this host's sandbox has gaps: {gaps}")));
    remarks.extend((!message.is_empty()).then_some(message));
    let is_command = output.get("stdout").is_some();
    let body = match Tool::from_name(tool) {
        _ if is_command => command(output, told, &mut remarks),
        // The model has just written the change, and needs no diff of it.
        Some(Tool::EditFile) => {
            format!("edited, {}", count(output["replacements"].as_u64().unwrap_or(0), "replacement", "replacements"))
        }
        Some(Tool::Grep) if items(&output["matches"]).is_empty() => "no matches".to_owned(),
        tool => tool.and_then(|tool| plain(tool.name(), output, one_line)).unwrap_or_else(|| output.to_string()),
    };
    let remarks = String::from_iter(remarks.iter().map(|remark| format!("[{remark}]\n")));
    let room = RESULT_BYTES - remarks.len() - 200;
    let body = if is_command { without_middle(&body, room) } else { first_lines(body, room) };
    match (body.is_empty(), remarks.trim_end()) {
        (true, "") => "[no output]".to_owned(),
        (true, remarks) => remarks.to_owned(),
        (false, "") => body,
        (false, remarks) => format!("{}\n{remarks}", body.strip_suffix('\n').unwrap_or(&body)),
    }
}

/// Gives what a command printed, and adds to `remarks` what it did and, last of all, how it ended.
fn command(output: &Value, told: &mut Told, remarks: &mut Vec<String>) -> String {
    // Git says itself what it has done, and its files would crowd out the others.
    let is_gits = |change: &&Value| string(&change["path"]).split('/').any(|name| name == ".git");
    let changes = Vec::from_iter(items(&output["changes"]).iter().filter(|change| !is_gits(change)));
    if !changes.is_empty() {
        let more = changes.len().saturating_sub(CHANGES) as u64 + output["more_changes"].as_u64().unwrap_or(0);
        let named = changes.iter().take(CHANGES).map(|it| change(it, one_line));
        let all = Vec::from_iter(named.chain((more > 0).then(|| format!("and {more} more"))));
        remarks.push(without_middle(&all.join(", "), CHANGES_BYTES));
    }
    let (cwd, job) = (string(&output["cwd"]), output["job_id"].as_str());
    if cwd != told.cwd && job.is_none() {
        told.cwd = cwd.to_owned();
        remarks.push(format!("the working directory is now {}", without_middle(&one_line(cwd), CHANGES_BYTES)));
    }
    remarks.extend(match (output["exit_code"].as_i64(), job) {
        (None, Some(job)) => Some(format!("job {job} is running")),
        (Some(0), None) | (None, None) => None,
        (Some(code), _) => Some(format!("exit code {code}")),
    });
    let [stdout, stderr] = ["stdout", "stderr"].map(|stream| as_displayed(string(&output[stream])));
    let gap = if stdout.is_empty() || stdout.ends_with('\n') { "" } else { "\n" };
    if stderr.is_empty() { stdout } else { format!("{stdout}{gap}[stderr]\n{stderr}") }
}

/// What a terminal would be left showing: no colours, and only the last state of a line that was drawn again and again.
fn as_displayed(text: &str) -> String {
    let text = anstream::adapter::strip_str(text).to_string();
    let lines = text.split('\n').map(|line| line.rsplit('\r').find(|drawn| !drawn.is_empty()).unwrap_or_default());
    Vec::from_iter(lines).join("\n")
}

/// A name can hold a line break, which would pass for another entry.
fn one_line(name: &str) -> String {
    name.replace('\n', "\\n")
}

fn without_middle(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(most / 2), text.ceil_char_boundary(text.len() - most / 2));
    format!("{}\n[... {} bytes dropped ...]\n{}", &text[..head], tail - head, &text[tail..])
}

fn first_lines(text: String, most: usize) -> String {
    if text.len() <= most {
        return text;
    }
    let end = text.floor_char_boundary(most);
    let (kept, rest) = text.split_at(text[..end].rfind('\n').map_or(end, |at| at + 1));
    format!("{kept}[{} more lines are left out. Narrow the call to see them.]\n", rest.lines().count())
}
