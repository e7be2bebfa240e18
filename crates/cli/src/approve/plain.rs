//! Prompts line by line: for pipes, for screen readers, and for `call` and `run`.

use std::fs::File;
use std::io::{self, BufRead, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use palier_text::layout::{self, Row, Tone};
use ratatui::crossterm::style::Stylize;
use tokio::sync::mpsc;

use super::dialog::{Dialog, Step};
use super::queue::Queue;
use super::rows::Rows;
use crate::terminal::{self, Keyboard};

/// How long a person has to notice that the prompt they were answering is gone, before another takes its place.
const PAUSE: Duration = Duration::from_millis(700);

/// Asks until the input ends.
pub async fn run(mut queue: Queue, mut console: Console) -> Result<()> {
    if !console.is_shared {
        writeln!(console.output, "Waiting for requests. Ctrl-C quits.")?;
    }
    loop {
        if let Some(dialog) = queue.dialogs.front() {
            console.show(dialog, Diff::Ends)?;
            if !ask_first(&mut queue, &mut console).await? {
                writeln!(console.output, "\nThe input ended: that request was not answered.")?;
                return Ok(());
            }
        } else {
            tokio::select! {
                change = queue.change() => change?,
                () = console.input.ended(), if !console.is_shared => return Ok(()),
            };
        }
    }
}

/// Asks the first prompt until it is answered or settled. Returns false if the input ends first.
async fn ask_first(queue: &mut Queue, console: &mut Console) -> Result<bool> {
    loop {
        let line = tokio::select! {
            biased;
            change = queue.change() => {
                let Some(why) = change? else { continue };
                writeln!(console.output, "\n{why}")?;
                if matches!(console.input, Input::Typed(_)) {
                    tokio::time::sleep(PAUSE).await;
                }
                return Ok(true);
            }
            line = console.input.line() => line,
        };
        let (Some(line), Some(dialog)) = (line, queue.dialogs.front_mut()) else { return Ok(false) };
        if matches!(console.input, Input::Piped { .. }) {
            writeln!(console.output)?;
        }
        if dialog.is_approval() && line.trim() == "v" {
            console.show(dialog, Diff::Whole)?;
            continue;
        }
        match dialog.reply(&line) {
            Step::Again(why) => write!(console.output, "{why}\n{} ", dialog.invitation())?,
            Step::Next => console.show(dialog, Diff::Ends)?,
            Step::Done(answer) => {
                let outcome = queue.answer(answer).await?;
                // The call's own result says as much, and may already be on its way to this terminal.
                if !console.is_shared {
                    writeln!(console.output, "{outcome}")?;
                }
                return Ok(true);
            }
        }
    }
}

#[derive(PartialEq)]
enum Diff {
    Ends,
    Whole,
}

/// Where prompts are shown and answers are read.
pub struct Console {
    input: Input,
    output: File,
    /// Whether the terminal is another command's, and must be left alone between prompts.
    is_shared: bool,
}

impl Console {
    /// Standard input and output.
    pub fn standard() -> io::Result<Self> {
        let input = if io::stdin().is_terminal() { Input::Typed(Keyboard::new(io::stdin())?) } else { Input::piped() };
        Ok(Self { input, output: io::stdout().as_fd().try_clone_to_owned()?.into(), is_shared: false })
    }

    /// The terminal of a `call` or a `run`.
    pub fn shared(terminal: File) -> io::Result<Self> {
        Ok(Self { input: Input::Typed(Keyboard::new(&terminal)?), output: terminal, is_shared: true })
    }

    fn show(&mut self, dialog: &Dialog, extent: Diff) -> io::Result<()> {
        let on_terminal = self.output.is_terminal();
        let (height, width) = terminal::size(&self.output);
        let Rows { heading, diff, body } = dialog.rows(if on_terminal { width.into() } else { usize::MAX });
        let colour = on_terminal && wants_colour();
        let paint = |rows: &[Row]| String::from_iter(rows.iter().map(|row| paint(row, colour)));

        let mut page = format!("\n{}", paint(&heading));
        let ends = layout::ends(&diff).filter(|_| extent == Diff::Ends);
        page += &match ends {
            Some((start, hidden, end)) => format!("{}({hidden} rows are left out here)\n{}", paint(start), paint(end)),
            None => paint(&diff),
        };
        page += &paint(&body);
        let rows = page.lines().count();
        if rows >= height.into() {
            page += &format!("This request takes {rows} rows and starts further up. Read all of it. It comes from:\n");
            page += &paint(&heading);
        }
        if let Some((_, hidden, _)) = ends {
            page += &format!("{hidden} rows of the diff were left out: v shows them all.\n");
        }

        // Whatever was typed before this moment was not an answer to this prompt.
        if let Input::Typed(keyboard) = &mut self.input {
            keyboard.discard()?;
        }
        self.output.write_all(format!("{page}{} ", dialog.invitation()).as_bytes())
    }
}

/// By `NO_COLOR`'s standard, any value but an empty one turns colour off.
fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn paint(row: &Row, colour: bool) -> String {
    let text = row.text.as_str();
    let text = match row.tone {
        Tone::Strong if colour => text.bold(),
        Tone::Warning if colour => text.dark_yellow(),
        Tone::Added if colour => text.dark_green(),
        Tone::Removed if colour => text.dark_red(),
        Tone::Hunk if colour => text.dark_cyan(),
        _ => text.stylize(),
    };
    format!("{}{text}\n", row.margin)
}

enum Input {
    Typed(Keyboard),
    /// A script's answers, which are taken in order however early they come.
    Piped {
        lines: mpsc::Receiver<String>,
        next: Option<String>,
    },
}

impl Input {
    fn piped() -> Self {
        let (sender, lines) = mpsc::channel(1);
        std::thread::spawn(move || {
            let mut lines = io::stdin().lock().split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.blocking_send(String::from_utf8_lossy(&line).into_owned()))
        });
        Self::Piped { lines, next: None }
    }

    async fn line(&mut self) -> Option<String> {
        match self {
            Self::Typed(keyboard) => keyboard.line().await,
            Self::Piped { next: next @ Some(_), .. } => next.take(),
            Self::Piped { lines, .. } => lines.recv().await,
        }
    }

    /// Returns when no answer can come any more. An approver that stayed would keep calls waiting for nothing.
    async fn ended(&mut self) {
        match self {
            Self::Typed(keyboard) => while keyboard.line().await.is_some() {},
            Self::Piped { lines, next } => {
                if next.is_none() {
                    *next = lines.recv().await;
                }
                if next.is_some() {
                    std::future::pending().await
                }
            }
        }
    }
}
