//! The full-screen approver: what each key does.
//!
//! A key counts only for a prompt that was on the screen when it was pressed, and a yes only once the prompt's last
//! row has been.

mod draw;

use std::io;
use std::time::Duration;

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::execute;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::dialog::Step;
use super::queue::Queue;
use super::rows::Rows;

/// How long the keyboard must be idle before a prompt appears, so that a key held down or meant for the last prompt
/// cannot answer the next.
const PAUSE: Duration = Duration::from_millis(500);

/// How often the time left is redrawn.
const TICK: Duration = Duration::from_secs(1);

struct Screen {
    queue: Queue,
    /// The prompt in front, once it is shown.
    view: Option<View>,
    /// No prompt appears before this.
    paused_until: Instant,
    /// What became of the last answer, or why it was not taken.
    notice: String,
}

struct View {
    rows: Rows,
    width: u16,
    shown_at: Instant,
    /// The first row in sight, and how many are.
    top: usize,
    page: usize,
    end_seen: bool,
    /// The line being typed: the answer to a question, or the reason for a no.
    typed: Option<String>,
}

/// Asks until the person quits.
pub async fn run(queue: Queue) -> Result<()> {
    let mut terminal = ratatui::try_init()?;
    // Without this, the first "y" in pasted text would be a yes.
    execute!(io::stdout(), event::EnableBracketedPaste)?;
    let screen = Screen { queue, view: None, paused_until: Instant::now() + PAUSE, notice: String::new() };
    let outcome = screen.run(&mut terminal).await;
    let _ = execute!(io::stdout(), event::DisableBracketedPaste);
    let _ = ratatui::try_restore();
    outcome
}

/// The terminal's events, each with the time at which it came.
fn events() -> mpsc::UnboundedReceiver<(Instant, Event)> {
    let (sender, events) = mpsc::unbounded_channel();
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.send((Instant::now(), event)).is_ok()) {});
    events
}

impl Screen {
    async fn run(mut self, terminal: &mut DefaultTerminal) -> Result<()> {
        let mut events = events();
        let mut terminate = signal(SignalKind::terminate())?;
        loop {
            self.lay_out(terminal.size()?.width);
            terminal.draw(|frame| draw::screen(frame, &mut self))?;
            let is_due = self.view.is_none() && !self.queue.dialogs.is_empty();
            tokio::select! {
                biased;
                _ = terminate.recv() => return Ok(()),
                event = events.recv() => match event {
                    Some((at, event)) if !self.quits(&event) => self.handle(at, event).await?,
                    _ => return Ok(()),
                },
                change = self.queue.change() => {
                    if let Some(why) = change? {
                        self.clear(why.to_owned());
                    }
                }
                () = sleep_until(if is_due { self.paused_until } else { Instant::now() + TICK }) => {}
            }
        }
    }

    fn lay_out(&mut self, width: u16) {
        let Some(dialog) = self.queue.dialogs.front() else { return };
        let now = Instant::now();
        match &mut self.view {
            Some(view) if view.width != width => (view.rows, view.width) = (dialog.rows(width.into()), width),
            None if now >= self.paused_until => {
                let (rows, typed) = (dialog.rows(width.into()), (!dialog.is_approval()).then(String::new));
                self.view =
                    Some(View { rows, width, shown_at: Instant::now(), top: 0, page: 0, end_seen: false, typed });
                self.notice.clear();
            }
            _ => {}
        }
    }

    /// Takes the prompt off the screen, and starts a pause.
    fn clear(&mut self, notice: String) {
        (self.view, self.paused_until, self.notice) = (None, Instant::now() + PAUSE, notice);
    }

    fn quits(&self, event: &Event) -> bool {
        let is_typing = self.view.as_ref().is_some_and(|view| view.typed.is_some());
        event.as_key_press_event().is_some_and(|key| match key.code {
            KeyCode::Char('c' | 'd') => key.modifiers == KeyModifiers::CONTROL,
            KeyCode::Char('q') => !is_typing,
            _ => false,
        })
    }

    async fn handle(&mut self, at: Instant, event: Event) -> Result<()> {
        match (event, self.view.as_mut().filter(|view| view.shown_at <= at)) {
            (Event::Key(_) | Event::Paste(_), None) => self.paused_until = at + PAUSE,
            (Event::Paste(text), Some(View { typed: Some(typed), .. })) => typed.push_str(&text),
            (Event::Key(key), Some(view)) if key.kind == KeyEventKind::Press => {
                let is_approval = self.queue.dialogs.front().is_some_and(|dialog| dialog.is_approval());
                match view.press(key, is_approval) {
                    Action::Stay => {}
                    Action::Unread => self.notice = "Read to the end first: PgDn, or End.".to_owned(),
                    Action::Skip => self.skip(),
                    Action::Reply(line) => self.reply(&line).await?,
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn skip(&mut self) {
        if self.queue.dialogs.len() > 1 {
            self.queue.dialogs.rotate_left(1);
            self.view = None;
        }
    }

    async fn reply(&mut self, line: &str) -> Result<()> {
        match self.queue.dialogs.front_mut().map(|dialog| dialog.reply(line)) {
            Some(Step::Again(why)) => self.notice = why.to_owned(),
            Some(Step::Done(answer)) => {
                let outcome = self.queue.answer(answer).await?;
                self.clear(outcome);
            }
            Some(Step::Next) | None => self.view = None,
        }
        Ok(())
    }
}

enum Action {
    Stay,
    /// A yes came before the end was seen.
    Unread,
    /// Show the next prompt, and leave this one pending.
    Skip,
    Reply(String),
}

impl View {
    fn press(&mut self, key: KeyEvent, is_approval: bool) -> Action {
        if key.modifiers.intersects(KeyModifiers::CONTROL | KeyModifiers::ALT) {
            return Action::Stay;
        }
        match (key.code, &mut self.typed) {
            (KeyCode::Tab, _) => return Action::Skip,
            (KeyCode::Up, _) | (KeyCode::Char('k'), None) => self.top = self.top.saturating_sub(1),
            (KeyCode::Down, _) | (KeyCode::Char('j'), None) => self.top += 1,
            (KeyCode::PageUp, _) => self.top = self.top.saturating_sub(self.page),
            (KeyCode::PageDown, _) | (KeyCode::Char(' '), None) => self.top += self.page,
            (KeyCode::Home, _) => self.top = 0,
            (KeyCode::End, _) => self.top = self.rows.diff.len() + self.rows.body.len(),

            (KeyCode::Char('y' | 's' | 'a'), None) if !self.end_seen => return Action::Unread,
            (KeyCode::Char(yes @ ('y' | 's' | 'a')), None) => return Action::Reply(yes.into()),
            (KeyCode::Char('n'), None) => self.typed = Some(String::new()),

            (KeyCode::Char(letter), Some(typed)) => typed.push(letter),
            (KeyCode::Backspace, Some(typed)) => drop(typed.pop()),
            (KeyCode::Esc, Some(_)) => self.typed = (!is_approval).then(String::new),
            (KeyCode::Enter, Some(reason)) if is_approval => return Action::Reply(format!("n {reason}")),
            (KeyCode::Enter, Some(_)) if !self.end_seen => return Action::Unread,
            (KeyCode::Enter, Some(answer)) => return Action::Reply(std::mem::take(answer)),
            _ => {}
        }
        Action::Stay
    }
}
