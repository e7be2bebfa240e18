//! Draws the approver's screen. The heading and the keys stay in place, and only the request scrolls between them.

use palier_text::layout::{self, Row, Tone};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Borders};

use super::{Screen, View};
use crate::approve::dialog::Dialog;

/// Below this, rows would be cut off at the edge.
const MIN_WIDTH: u16 = 30;

pub fn screen(frame: &mut Frame<'_>, screen: &mut Screen) {
    let row = Constraint::Length(1);
    let [title, main, notice, keys, entry] =
        Layout::vertical([row, Constraint::Fill(1), row, row, row]).areas(frame.area());
    let waiting = screen.queue.dialogs.len();
    frame.render_widget(Line::from(format!(" palier approve: {waiting} waiting")).reversed(), title);
    frame.render_widget(Line::styled(screen.notice.as_str(), style(Tone::Warning)), notice);

    let (Some(view), Some(dialog)) = (&mut screen.view, screen.queue.dialogs.front()) else {
        if waiting == 0 {
            frame.render_widget(Text::from("\nWaiting for requests. Calls wait for you while this is open."), main);
        }
        return frame.render_widget("q quit", keys);
    };
    frame.render_widget(Line::from(time_left(dialog)).right_aligned(), title);
    request(frame, main, view);
    match &view.typed {
        None => {
            frame.render_widget(
                Line::from(dialog.invitation().replace(" [reason]", "").trim_end_matches(':')).bold(),
                keys,
            );
            frame.render_widget(Line::from("↑ ↓ PgUp PgDn End scroll   Tab next request   q quit").dim(), entry);
        }
        Some(typed) => {
            let reason = "Why not? The agent is told. Enter declines, Esc goes back:";
            frame.render_widget(
                Line::from(if dialog.is_approval() { reason.to_owned() } else { dialog.invitation() }).bold(),
                keys,
            );
            let line = Line::from(format!("> {}", layout::clip(typed, usize::from(entry.width).saturating_sub(3))));
            frame.set_cursor_position((line.width() as u16, entry.y));
            frame.render_widget(line, entry);
        }
    }
}

/// Only here is it known how many rows fit, so this also settles the scrolling and notes when the end is in sight.
fn request(frame: &mut Frame<'_>, area: Rect, view: &mut View) {
    let rows = &view.rows;
    let [heading, rest] =
        Layout::vertical([Constraint::Length(rows.heading.len() as u16), Constraint::Fill(1)]).areas(area);
    let frame_of_body = Block::new().borders(Borders::TOP | Borders::BOTTOM);
    let body = frame_of_body.inner(rest);
    if body.is_empty() || area.width < MIN_WIDTH {
        return frame.render_widget("The window is too small.", area);
    }
    let total = rows.diff.len() + rows.body.len();
    view.page = body.height.into();
    view.top = view.top.min(total.saturating_sub(view.page));
    let bottom = total.min(view.top + view.page);
    view.end_seen |= bottom == total;

    let position = match (view.top, total - bottom) {
        (0, 0) => String::new(),
        (above, below) => format!(" {above} more rows above, {below} below "),
    };
    frame.render_widget(Text::from_iter(rows.heading.iter().map(line)), heading);
    frame.render_widget(frame_of_body.title_bottom(Line::styled(position, style(Tone::Warning))), rest);
    frame.render_widget(
        Text::from_iter(rows.diff.iter().chain(&rows.body).skip(view.top).take(view.page).map(line)),
        body,
    );
}

fn time_left(dialog: &Dialog) -> String {
    let seconds = (dialog.prompt.expires_at_ms - jiff::Timestamp::now().as_millisecond()).max(0) / 1000;
    format!("expires in {}:{:02} ", seconds / 60, seconds % 60)
}

fn line(row: &Row) -> Line<'_> {
    Line::from_iter([Span::raw(&row.margin), Span::styled(&row.text, style(row.tone))])
}

/// crossterm leaves out the colours under `NO_COLOR`.
fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold(),
        Tone::Warning => Style::new().yellow(),
        Tone::Added => Style::new().green(),
        Tone::Removed => Style::new().red(),
        Tone::Hunk => Style::new().cyan(),
    }
}
