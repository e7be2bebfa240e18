//! The text of an elicitation.
//!
//! As on a terminal, Palier's own words stand to the left of a gutter, and anything that an agent could have chosen to
//! the right of it. The rows are indented, so a client that renders Markdown takes them for code and shows them as
//! they are. Some clients show only the first three, so what is asked comes first, and who asks last.

use palier_api::v1::{self, Risk};

use crate::Text;

/// The columns of an agent's text in a row. With the margin that is under 80, so few dialogs will wrap it again.
const WIDTH: usize = 60;
const MAX_DIFF_LINES: usize = 400;

/// The message, and how many of its first rows a person must have seen to know what they allow.
pub fn approval(session: &v1::Session, approval: &v1::Approval, text: Text) -> (String, usize) {
    let mut rows = Rows { message: String::new(), text };
    approval.warnings.iter().for_each(|warning| rows.field("warning", warning));
    let notes = approval.effects.iter().flat_map(|effects| &effects.notes);
    notes.filter(|note| !approval.warnings.contains(note)).for_each(|note| rows.field("note", note));
    rows.field("action", &approval.summary);
    if let Some(bash) = &approval.bash {
        rows.command(bash, if approval.cwd == session.workspace { "" } else { &approval.cwd });
    }
    rows.diff(&approval.diff);
    let essential = rows.message.lines().count();

    scopes(approval).for_each(|scope| rows.field("session", &format!("would allow {scope}")));
    rows.field(
        "always",
        if approval.offers_always { "would allow the same in this workspace, until revoked" } else { "" },
    );
    let closing = match approval.effects {
        Some(_) => "This agent's command has run on a copy of the workspace. Apply its changes?".to_owned(),
        None => format!("This agent asks to use {}.", (text.line)(&approval.tool)),
    };
    (rows.close(session, &closing), essential)
}

/// What "for this session" would cover. Quoting the command again would double a long one.
pub fn scopes(approval: &v1::Approval) -> impl Iterator<Item = &str> {
    let exact = approval.bash.as_ref().map(|bash| format!("exactly `{}`", bash.command));
    let scopes = approval.session_scopes.iter();
    scopes.map(move |scope| if exact.as_ref() == Some(scope) { "exactly this command" } else { scope })
}

pub fn questions(session: &v1::Session, questions: &[v1::Question], text: Text) -> String {
    let mut rows = Rows { message: String::new(), text };
    for (question, number) in questions.iter().zip(1..) {
        rows.field(&format!("question {number}"), &question.question);
        rows.field("topic", question.header());
        for (position, option) in question.options.iter().enumerate() {
            rows.lines(&marks(position, option), &[(text.line)(&option.label)]);
            rows.field("", option.description());
        }
        rows.message.push('\n');
    }
    rows.close(session, "This agent asks for your answer.")
}

/// An option's number and risk. They go before its label, which so cannot claim others.
pub fn marks(position: usize, option: &v1::QuestionOption) -> String {
    let risk = match option.risk() {
        Risk::Unspecified => "",
        Risk::Safe => " safe",
        Risk::Low => " low risk",
        Risk::High => " high risk",
    };
    format!("{}{risk}.", position + 1)
}

struct Rows {
    message: String,
    text: Text,
}

impl Rows {
    fn close(mut self, session: &v1::Session, closing: &str) -> String {
        self.lines("agent", &[(self.text.line)(&session.agent)]);
        self.field("level", &session.level().as_str_name().trim_start_matches("LEVEL_").to_ascii_lowercase());
        self.lines("workspace", &[(self.text.line)(&session.workspace)]);
        self.field("gaps", &Vec::from_iter(session.gaps.iter().map(|gap| gap.name.as_str())).join(", "));
        format!("{}\n{closing}", self.message)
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
                self.message += &format!("    {margin:<12} │ {piece}\n");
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
        let (message, rows) = approval(&v1::Session::default(), &asked, text);
        assert_eq!(rows, 6);
        let parts = ["too large", "a pipe", "deletes 1 file", "make clean", "│ -gone", "Apply its changes?"];
        let places = parts.map(|part| message.find(part).expect(part));
        assert!(places.is_sorted(), "{message}");
    }
}
