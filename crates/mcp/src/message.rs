//! The text of an elicitation.
//!
//! As on a terminal, Palier's own words stand to the left of a gutter, and anything that an agent could have chosen to
//! the right of it. The rows are indented, so a client that renders Markdown takes them for code and shows them as
//! they are.

use palier_api::v1::{self, Risk};

use crate::Text;

/// The columns of an agent's text in a row. With the margin that is under 80, so few dialogs will wrap it again.
const WIDTH: usize = 60;
const MAX_DIFF_LINES: usize = 400;

pub fn approval(session: &v1::Session, approval: &v1::Approval, text: Text) -> String {
    let title = match approval.effects {
        Some(_) => "An agent's command has run on a copy of the workspace. Apply its changes?".to_owned(),
        None => format!("An agent asks to use {}. Allow it?", (text.line)(&approval.tool)),
    };
    let mut rows = Rows::new(title, session, text);
    // What must be weighed comes before what can be long, since a dialog may show only the start.
    approval.warnings.iter().for_each(|warning| rows.field("warning", warning));
    approval.effects.iter().flat_map(|effects| &effects.notes).for_each(|note| {
        rows.field("note", if approval.warnings.contains(note) { "" } else { note });
    });
    rows.field("action", &approval.summary);
    if let Some(bash) = &approval.bash {
        rows.command(bash, if approval.cwd == session.workspace { "" } else { &approval.cwd });
    }
    for scope in &approval.session_scopes {
        let is_command = approval.bash.as_ref().is_some_and(|bash| *scope == format!("exactly `{}`", bash.command));
        rows.field("session", &format!("would allow {}", if is_command { "exactly this command" } else { scope }));
    }
    rows.diff(&approval.diff);
    rows.message
}

pub fn questions(session: &v1::Session, questions: &[v1::Question], text: Text) -> String {
    let title = match questions.len() {
        1 => "An agent has a question.".to_owned(),
        count => format!("An agent has {count} questions."),
    };
    let mut rows = Rows::new(title, session, text);
    for (question, number) in questions.iter().zip(1..) {
        rows.message.push('\n');
        rows.field("topic", question.header());
        rows.field(&format!("question {number}"), &question.question);
        for (option, position) in question.options.iter().zip(1..) {
            let risk = match option.risk() {
                Risk::Unspecified => "",
                Risk::Safe => " safe",
                Risk::Low => " low risk",
                Risk::High => " high risk",
            };
            rows.lines(&format!("{position}.{risk}"), &[(text.line)(&option.label)]);
            rows.field("", option.description());
        }
    }
    rows.message
}

struct Rows {
    message: String,
    text: Text,
}

impl Rows {
    fn new(title: String, session: &v1::Session, text: Text) -> Self {
        let mut rows = Self { message: title + "\n", text };
        rows.lines("agent", &[(text.line)(&session.agent)]);
        rows.field("level", &session.level().as_str_name().trim_start_matches("LEVEL_").to_ascii_lowercase());
        rows.lines("workspace", &[(text.line)(&session.workspace)]);
        rows.field("gaps", &Vec::from_iter(session.gaps.iter().map(|gap| gap.name.as_str())).join(", "));
        rows
    }

    fn command(&mut self, bash: &v1::BashArgs, cwd: &str) {
        if let Some(access) = &bash.access {
            self.field("+ read", access.read());
            self.field("+ write", access.write());
            self.field("+ host", access.host());
            self.field("+ socket", access.socket());
        }
        self.field("runs", if bash.background() { "in the background, until it is stopped" } else { "" });
        self.field("timeout", &bash.timeout_seconds.map(|seconds| format!("{seconds} s")).unwrap_or_default());
        self.field("directory", cwd);
        self.field("command", &bash.command);
        self.field("stdin", bash.stdin());
        self.field("reason", bash.access.as_ref().map_or("", |access| &access.reason));
    }

    fn diff(&mut self, diff: &str) {
        let lines = if diff.is_empty() { Vec::new() } else { (self.text.block)(diff) };
        if lines.len() <= MAX_DIFF_LINES {
            return self.lines("diff", &lines);
        }
        let half = MAX_DIFF_LINES / 2;
        self.lines("diff", &lines[..half]);
        self.field("left out", &format!("{} lines, which `palier approve` shows", lines.len() - 2 * half));
        self.lines("diff", &lines[lines.len() - half..]);
    }

    /// Adds an agent's text, unless there is none.
    fn field(&mut self, label: &str, text: &str) {
        if !text.is_empty() {
            self.lines(label, &(self.text.block)(text));
        }
    }

    /// Adds lines that are already safe. A row that only continues one is marked, since to a shell a real line break
    /// means something.
    fn lines(&mut self, mut label: &str, lines: &[String]) {
        for line in lines {
            for (index, piece) in (self.text.wrap)(line, WIDTH).into_iter().enumerate() {
                let margin = if index == 0 { std::mem::take(&mut label) } else { "…" };
                self.message += &format!("\n    {margin:<12} │ {piece}");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preview_is_asked_about_by_its_effects() {
        let text = Text {
            line: str::to_owned,
            block: |text| text.lines().map(str::to_owned).collect(),
            wrap: |line, _| vec![line],
        };
        let asked = v1::Approval {
            tool: "bash".to_owned(),
            summary: "deletes 1 file".to_owned(),
            diff: "--- a/old\n-gone\n".to_owned(),
            bash: Some(v1::BashArgs { command: "make clean".to_owned(), ..Default::default() }),
            warnings: vec!["old is too large to undo".to_owned()],
            effects: Some(v1::ChangeSet { notes: vec!["a pipe is left out".to_owned()], ..Default::default() }),
            ..Default::default()
        };
        let message = approval(&v1::Session::default(), &asked, text);
        let parts = ["Apply its changes?", "too large", "a pipe", "deletes 1 file", "make clean", "│ -gone"];
        let places = parts.map(|part| message.find(part).expect(part));
        assert!(places.is_sorted(), "{message}");
    }
}
