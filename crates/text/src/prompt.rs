//! What a prompt shows, and which answers it offers.

use palier_types::v1::{self, Risk, Verdict, prompt::Kind};

use crate::escape;
use crate::layout::{Line, Tone, clip};

/// The most columns for the agent's name and the workspace's path. A screen keeps them in view above the request.
const AGENT_COLUMNS: usize = 60;
const WORKSPACE_COLUMNS: usize = 200;
/// How many changed paths are named.
const MAX_PATHS: usize = 12;

/// An approval, or one question. A layout chooses the order of the parts, and must show all of them.
#[derive(Debug, Default)]
pub struct Page {
    /// Who asks: the agent, its level, its workspace and its gaps.
    pub session: Vec<Line>,
    /// What the agent asks, such as "to use bash". None of it is the agent's text.
    pub asks: String,
    /// The action, the command or the question, in full.
    pub request: Vec<Line>,
    /// A change to files, which alone can run to megabytes.
    pub diff: Vec<Line>,
    /// What a command gets beyond the usual: more access, more time, or a place in the background.
    pub extras: Vec<Line>,
    /// What the answers "for this session" and "always" would cover.
    pub scopes: Vec<Line>,
    /// What to know before saying yes.
    pub warnings: Vec<Line>,
}

/// One page for an approval, or one for each question. There is none for a kind of prompt that this version does not
/// know, and which so must not be answered.
pub fn pages(prompt: &v1::Prompt) -> Vec<Page> {
    let unknown = v1::Session::default();
    let session = prompt.session.as_ref().unwrap_or(&unknown);
    match &prompt.kind {
        Some(Kind::Approval(approval)) => vec![approval_page(session, approval)],
        Some(Kind::Questions(asked)) => {
            (0..asked.questions.len()).map(|index| question_page(session, &asked.questions, index)).collect()
        }
        None => Vec::new(),
    }
}

/// An answer to an approval.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub verdict: Verdict,
    /// What is typed at a terminal. Its first letter is enough.
    pub word: &'static str,
    /// How a terminal lists it.
    pub hint: &'static str,
    /// How a form lists it.
    pub name: &'static str,
}

/// Every answer, from the narrowest yes to the widest, and then no.
#[rustfmt::skip]
pub const ANSWERS: [Answer; 4] = [
    Answer { verdict: Verdict::Once,    word: "yes",     hint: "y = once",             name: "yes" },
    Answer { verdict: Verdict::Session, word: "session", hint: "s = for this session", name: "yes, for this session" },
    Answer { verdict: Verdict::Always,  word: "always",  hint: "a = always",           name: "always, in this workspace" },
    Answer { verdict: Verdict::Decline, word: "no",      hint: "n [reason] = no",      name: "no" },
];

/// The answers that an approval offers.
pub fn answers(approval: &v1::Approval) -> impl Iterator<Item = Answer> {
    ANSWERS.into_iter().filter(|answer| match answer.verdict {
        Verdict::Session => !approval.session_scopes.is_empty(),
        Verdict::Always => approval.offers_always,
        _ => true,
    })
}

/// What a yes to an approval does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It lets a call run.
    Run,
    /// It applies what a command has done on a copy of the workspace.
    ApplyEffects,
    /// It makes live the protected files that were held when a command wrote them.
    ReleaseHeld,
    /// It lets a wrapped program reach a host.
    Connect,
}

impl Purpose {
    pub fn of(approval: &v1::Approval) -> Self {
        if approval.effects.is_some() {
            Self::ApplyEffects
        } else if !approval.host.is_empty() {
            Self::Connect
        } else if approval.tool == "bash" && !approval.summary.is_empty() {
            // A summary tells of changes to files, which are not known for a command that has yet to run.
            Self::ReleaseHeld
        } else {
            Self::Run
        }
    }
}

/// What "for this session" would cover, not yet escaped. The command is not quoted again, which would double a long one.
pub fn scopes(approval: &v1::Approval) -> impl Iterator<Item = &str> {
    let exact = approval.bash.as_ref().map(|bash| format!("exactly `{}`", bash.command));
    let scopes = approval.session_scopes.iter();
    scopes.map(move |scope| if exact.as_ref() == Some(scope) { "exactly this command" } else { scope })
}

/// An option's risk, with a space before it. It is empty if the risk is not stated.
pub fn risk(option: &v1::QuestionOption) -> &'static str {
    match option.risk() {
        Risk::Unspecified => "",
        Risk::Safe => " safe",
        Risk::Low => " low risk",
        Risk::High => " high risk",
    }
}

fn session_lines(session: &v1::Session) -> Vec<Line> {
    let gaps: Vec<_> = session.gaps.iter().map(|gap| gap.name.as_str()).collect();
    // The level has a line of its own because a profile in the workspace chooses the agent's name.
    let mut lines = vec![
        line("agent", &clip(&session.agent, AGENT_COLUMNS), Tone::Strong),
        line("level", &format!("{}, in session {}", session.level().name(), session.id), Tone::Plain),
        line("workspace", &clip(&session.workspace, WORKSPACE_COLUMNS), Tone::Plain),
    ];
    if !session.client.is_empty() {
        lines.push(line("client", &clip(&session.client, WORKSPACE_COLUMNS), Tone::Plain));
    }
    lines.extend(block("gaps", &gaps.join(", "), Tone::Warning));
    lines
}

fn approval_page(session: &v1::Session, approval: &v1::Approval) -> Page {
    let mut page = Page {
        session: session_lines(session),
        asks: match Purpose::of(approval) {
            Purpose::Run => format!("to use {}", escape::line(&approval.tool)),
            Purpose::Connect => "to reach a host that is not granted".to_owned(),
            Purpose::ApplyEffects => "to apply what a command did on a copy of the workspace".to_owned(),
            Purpose::ReleaseHeld => "to make live what a command has written to protected files".to_owned(),
        },
        request: block("action", &approval.summary, Tone::Strong),
        diff: diff_lines(&approval.diff),
        ..Page::default()
    };
    page.warnings.extend(approval.warnings.iter().flat_map(|warning| block("warning", warning, Tone::Warning)));
    if let Some(effects) = &approval.effects {
        page.request.extend(path_lines(effects));
        let notes = effects.notes.iter().filter(|note| !approval.warnings.contains(note));
        page.warnings.extend(notes.flat_map(|note| block("note", note, Tone::Warning)));
    }
    if let Some(bash) = &approval.bash {
        add_command(&mut page, bash, if approval.cwd == session.workspace { "" } else { &approval.cwd });
    }
    page.scopes
        .extend(scopes(approval).flat_map(|scope| block("session", &format!("would allow {scope}"), Tone::Plain)));
    if approval.offers_always {
        let covers = "would allow the same for this agent in this workspace, until revoked";
        page.scopes.push(line("always", covers, Tone::Plain));
    }
    page
}

fn add_command(page: &mut Page, bash: &v1::BashArgs, directory: &str) {
    page.request.extend(block("directory", directory, Tone::Plain));
    page.request.extend(block("command", &bash.command, Tone::Strong));
    page.request.extend(block("stdin", &String::from_utf8_lossy(bash.input().unwrap_or_default()), Tone::Plain));
    if let Some(access) = &bash.access {
        page.request.extend(block("reason", &access.reason, Tone::Plain));
        page.extras.extend(block("+ read", access.read(), Tone::Warning));
        page.extras.extend(block("+ write", access.write(), Tone::Warning));
        page.extras.extend(block("+ host", access.host(), Tone::Warning));
        page.extras.extend(block("+ socket", access.socket(), Tone::Warning));
    }
    page.extras.extend(bash.tty().then(|| line("terminal", "it has one, and reads its input as keys", Tone::Plain)));
    if bash.background() {
        page.extras.push(line("runs", "in the background, until it is stopped or the session ends", Tone::Plain));
    }
    page.extras.extend(bash.timeout_seconds.map(|seconds| line("timeout", &format!("{seconds} s"), Tone::Plain)));
}

fn diff_lines(diff: &str) -> Vec<Line> {
    let mut lines = block("diff", diff, Tone::Plain);
    for line in &mut lines {
        line.tone = match line.text.chars().next() {
            Some('+') => Tone::Added,
            Some('-') => Tone::Removed,
            Some('@') => Tone::Hunk,
            _ => Tone::Plain,
        };
    }
    lines
}

/// A path is easy to miss in a long diff, so the paths are listed as well: deletions first, and git's own files last.
fn path_lines(effects: &v1::ChangeSet) -> Vec<Line> {
    /// The summary already describes these, as commits and branches.
    const SUMMARISED: [&str; 6] = ["objects/", "logs/", "refs/", "index", "COMMIT_EDITMSG", "ORIG_HEAD"];
    let is_summarised =
        |path: &str| path.strip_prefix(".git/").is_some_and(|rest| SUMMARISED.iter().any(|it| rest.starts_with(it)));
    let mut changes: Vec<_> = effects.changes.iter().filter(|change| !is_summarised(&change.path)).collect();
    changes.sort_by_key(|change| (change.path.starts_with(".git/"), std::cmp::Reverse(change.kind)));
    changes.truncate(MAX_PATHS);
    let mut lines: Vec<_> =
        changes.iter().map(|change| line(&change.kind().name(), &change.path, Tone::Plain)).collect();
    let more = effects.changes.len() - changes.len() + effects.more_changes as usize;
    if more > 0 {
        lines.push(line("and", &format!("{more} more: `palier diff {}` shows all", effects.id), Tone::Plain));
    }
    lines
}

fn question_page(session: &v1::Session, questions: &[v1::Question], index: usize) -> Page {
    let question = &questions[index];
    let (asks, label) = match questions.len() {
        1 => ("a question".to_owned(), "question".to_owned()),
        count => (format!("{count} questions"), format!("question {}", index + 1)),
    };
    let mut request = block(&label, &question.question, Tone::Strong);
    request.extend(block("topic", question.header(), Tone::Plain));
    for (option, number) in question.options.iter().zip(1..) {
        // The number, the risk and the default are in the margin, where an option's own text cannot imitate them.
        let default = if number == 1 && !question.multi_select() { " (default)" } else { "" };
        let tone = if option.risk() == Risk::High { Tone::Warning } else { Tone::Strong };
        request.push(line(&format!("{number}.{}{default}", risk(option)), &option.label, tone));
        request.extend(block("", option.description(), Tone::Plain));
    }
    if !question.options.is_empty() && !question.hide_other() {
        request.push(line(&format!("{}.", question.options.len() + 1), "Other (your own words)", Tone::Plain));
    }
    Page { session: session_lines(session), asks, request, ..Page::default() }
}

/// Text as one line, with its line breaks spelt out.
fn line(label: &str, text: &str, tone: Tone) -> Line {
    Line { label: label.to_owned(), text: escape::line(text), tone }
}

/// Text as the lines that it has, of which the first gets the label. Empty text gives none.
fn block(mut label: &str, text: &str, tone: Tone) -> Vec<Line> {
    let lines = if text.is_empty() { Vec::new() } else { escape::block(text) };
    lines.into_iter().map(|text| Line { label: std::mem::take(&mut label).to_owned(), text, tone }).collect()
}
