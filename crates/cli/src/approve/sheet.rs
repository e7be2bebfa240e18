//! Lays out a prompt as rows of safe text.
//!
//! Palier's own words stand to the left of a gutter, and anything that an agent could have chosen to the right of it,
//! on every row. What a person must weigh comes last, next to where they answer, however long the rest is.

use palier_api::v1::{self, Risk};
use unicode_width::UnicodeWidthStr;

use crate::changes::kind_name;
use crate::daemon::{gap_names, level_name};
use crate::text;

const GUTTER: &str = " │ ";
/// The width of the labels to the left of the gutter.
const MARGIN: usize = 9;

/// What a row is, which each face turns into a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Warning,
    Added,
    Removed,
    Hunk,
}

#[derive(Clone, Debug)]
pub struct Row {
    /// Palier's label, and the gutter.
    pub margin: String,
    pub text: String,
    pub tone: Tone,
}

pub struct Sheet {
    /// Who asks, where, and with which gaps. It takes a few rows at most.
    pub heading: Vec<Row>,
    /// A change to a file, which alone can run to megabytes.
    pub diff: Vec<Row>,
    /// The rest of what is asked, in full.
    pub body: Vec<Row>,
}

impl Sheet {
    pub fn approval(session: &v1::Session, approval: &v1::Approval, width: usize) -> Self {
        let mut diff = Rows::new(width);
        if !approval.diff.is_empty() {
            for (index, line) in text::block(&approval.diff).iter().enumerate() {
                let tone = match line.chars().next() {
                    Some('+') => Tone::Added,
                    Some('-') => Tone::Removed,
                    Some('@') => Tone::Hunk,
                    _ => Tone::Plain,
                };
                diff.line(if index == 0 { "diff" } else { "" }, line, tone);
            }
        }

        let mut body = Rows::new(width);
        body.field("action", &approval.summary, Tone::Strong);
        approval.effects.iter().for_each(|effects| body.paths(effects));
        if let Some(bash) = &approval.bash {
            body.command(bash, if approval.cwd == session.workspace { "" } else { &approval.cwd });
        }
        for scope in &approval.session_scopes {
            // Quoting the command again would double a long one.
            let is_command = approval.bash.as_ref().is_some_and(|bash| *scope == format!("exactly `{}`", bash.command));
            body.field("s allows", if is_command { "exactly this command" } else { scope }, Tone::Plain);
        }
        if approval.offers_always {
            body.line("a allows", "the same always, in this workspace, for this agent", Tone::Plain);
        }
        approval.warnings.iter().for_each(|warning| body.field("warning", warning, Tone::Warning));
        let asks = match approval.effects {
            Some(_) => "to apply what a command did on a copy".to_owned(),
            None => format!("to use {}", approval.tool),
        };
        Self { heading: heading(session, &asks, width), diff: diff.rows, body: body.rows }
    }

    /// `number` is this question's, from 1, and how many there are.
    pub fn question(session: &v1::Session, question: &v1::Question, number: (usize, usize), width: usize) -> Self {
        let marks: Vec<_> = question.options.iter().enumerate().map(|(at, option)| marks(at, option.risk())).collect();
        let mut body = Rows::new(width);
        body.margin = marks.iter().map(String::len).fold(MARGIN, usize::max);
        body.field("topic", question.header(), Tone::Plain);
        body.field("question", &question.question, Tone::Strong);
        for (option, marks) in question.options.iter().zip(&marks) {
            let tone = if option.risk() == Risk::High { Tone::Warning } else { Tone::Strong };
            body.line(marks, &text::line(&option.label), tone);
            body.field("", option.description(), Tone::Plain);
        }
        if !question.options.is_empty() && !question.hide_other() {
            body.line(&format!("{}.", question.options.len() + 1), "Other (your own words)", Tone::Plain);
        }
        let what = match number {
            (_, 1) => "a question".to_owned(),
            (number, count) => format!("question {number} of {count}"),
        };
        Self { heading: heading(session, &what, width), diff: Vec::new(), body: body.rows }
    }
}

/// An option's number, its risk and whether it is the default. They are in the margin, where no label can claim them.
fn marks(position: usize, risk: Risk) -> String {
    let risk = match risk {
        Risk::Unspecified => "",
        Risk::Safe => " safe",
        Risk::Low => " low risk",
        Risk::High => " high risk",
    };
    format!("{}.{risk}{}", position + 1, if position == 0 { " (default)" } else { "" })
}

fn heading(session: &v1::Session, what: &str, width: usize) -> Vec<Row> {
    let mut heading = Rows::new(width);
    let room = heading.room();
    // The level has a row of its own because a workspace's profile chooses its name.
    heading.line("agent", &text::clip(&session.agent, room), Tone::Strong);
    heading.line(
        "level",
        &format!("{}, in session {}", level_name(session.level()), text::line(&session.id)),
        Tone::Plain,
    );
    heading.line("workspace", &text::clip(&session.workspace, room.saturating_mul(2)), Tone::Plain);
    heading.field("gaps", &gap_names(session).join(", "), Tone::Warning);
    heading.field("asks", what, Tone::Plain);
    heading.rows
}

struct Rows {
    rows: Vec<Row>,
    width: usize,
    margin: usize,
}

impl Rows {
    fn new(width: usize) -> Self {
        Self { rows: Vec::new(), width, margin: MARGIN }
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(self.margin + GUTTER.width())
    }

    /// A long diff can bury a path, so the paths are named as well: losses first, and git's own last.
    fn paths(&mut self, effects: &v1::ChangeSet) {
        const SHOWN: usize = 12;
        /// The summary tells of these in git's words.
        const TOLD: [&str; 6] = ["objects/", "logs/", "refs/", "index", "COMMIT_EDITMSG", "ORIG_HEAD"];
        let is_told =
            |path: &str| path.strip_prefix(".git/").is_some_and(|rest| TOLD.iter().any(|it| rest.starts_with(it)));
        let mut changes: Vec<_> = effects.changes.iter().filter(|change| !is_told(&change.path)).collect();
        changes.sort_by_key(|change| (change.path.starts_with(".git/"), std::cmp::Reverse(change.kind)));
        for change in changes.iter().take(SHOWN) {
            self.line(&kind_name(change.kind()), &text::line(&change.path), Tone::Plain);
        }
        let more = effects.changes.len() - changes.len().min(SHOWN) + effects.more_changes as usize;
        if more > 0 {
            self.field("and", &format!("{more} more: `palier diff {}` shows all", effects.id), Tone::Plain);
        }
    }

    fn command(&mut self, bash: &v1::BashArgs, cwd: &str) {
        self.field("directory", cwd, Tone::Plain);
        self.field("command", &bash.command, Tone::Strong);
        self.field("stdin", bash.stdin(), Tone::Plain);
        if bash.background() {
            self.field("runs", "in the background, until it is stopped or the session ends", Tone::Plain);
        }
        if let Some(seconds) = bash.timeout_seconds {
            self.field("timeout", &format!("{seconds} s"), Tone::Plain);
        }
        if let Some(access) = &bash.access {
            self.field("reason", &access.reason, Tone::Plain);
            let wanted = [
                ("+ read", access.read()),
                ("+ write", access.write()),
                ("+ host", access.host()),
                ("+ socket", access.socket()),
            ];
            wanted.into_iter().for_each(|(label, target)| self.field(label, target, Tone::Warning));
        }
    }

    /// Adds an agent's text, unless there is none.
    fn field(&mut self, label: &str, text: &str, tone: Tone) {
        if !text.is_empty() {
            for (index, line) in text::block(text).iter().enumerate() {
                self.line(if index == 0 { label } else { "" }, line, tone);
            }
        }
    }

    /// Adds a line that is already safe. A row that only continues it is marked, since to a shell a real line break
    /// means something.
    fn line(&mut self, label: &str, safe: &str, tone: Tone) {
        for (index, piece) in text::wrap(safe, self.room()).into_iter().enumerate() {
            let margin = match index {
                0 => format!("{label:<0$}{GUTTER}", self.margin),
                _ => format!("{:>1$}{GUTTER}", "…", self.margin),
            };
            self.rows.push(Row { margin, text: piece.to_owned(), tone });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use unicode_width::UnicodeWidthChar;

    use super::*;
    use crate::text::tests::{hostile, is_inert};

    /// Both kinds of sheet, with `text` wherever an agent has a say.
    fn sheets(text: &str, width: usize) -> [Sheet; 2] {
        let own = || format!("x{text}");
        let session = v1::Session { agent: own(), workspace: own(), ..Default::default() };
        let access = Some(v1::AccessRequest { reason: own(), host: Some(own()), ..Default::default() });
        let approval = v1::Approval {
            tool: "bash".to_owned(),
            summary: own(),
            diff: own(),
            bash: Some(v1::BashArgs { command: own(), stdin: Some(own()), access, ..Default::default() }),
            cwd: own() + "/sub",
            warnings: vec![own()],
            session_scopes: vec![own()],
            offers_always: true,
            effects: Some(v1::ChangeSet {
                id: own(),
                changes: vec![v1::Change { path: own(), kind: v1::ChangeKind::Deleted.into() }],
                more_changes: 1,
                ..Default::default()
            }),
        };
        let option = v1::QuestionOption { label: own(), description: Some(own()), risk: Some(Risk::High.into()) };
        let question =
            v1::Question { question: own(), header: Some(own()), options: vec![option; 2], ..Default::default() };
        [Sheet::approval(&session, &approval, width), Sheet::question(&session, &question, (1, 1), width)]
    }

    fn rows(sheets: [Sheet; 2]) -> Vec<Row> {
        sheets.into_iter().flat_map(|sheet| [sheet.heading, sheet.diff, sheet.body]).flatten().collect()
    }

    fn labels(rows: &[Row]) -> Vec<&str> {
        rows.iter().map(|row| row.margin.trim_matches([' ', '│', '…'])).filter(|label| !label.is_empty()).collect()
    }

    proptest! {
        #[test]
        fn an_agent_cannot_write_in_the_margin_or_past_the_edge(text in hostile(), width in 30..120usize) {
            let (shown, harmless) = (rows(sheets(&text, width)), rows(sheets("", width)));
            prop_assert_eq!(labels(&shown), labels(&harmless));
            for Row { margin, text, .. } in shown {
                prop_assert!(margin.ends_with(GUTTER) && is_inert(&text));
                prop_assert!(margin.chars().chain(text.chars()).flat_map(char::width).sum::<usize>() <= width);
            }
        }
    }

    #[test]
    fn length_neither_swells_the_heading_nor_hides_the_tail() {
        let [sheet, _] = sheets(&("long ".repeat(5000) + "; rm -r tail"), 80);
        assert!(sheet.heading.len() <= 6);
        assert_eq!(
            String::from_iter(sheet.body.iter().map(|row| row.text.as_str())).matches("; rm -r tail").count(),
            10
        );
    }
}
