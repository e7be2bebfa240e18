//! Standard output and standard error. Unlike `println!`, these do not panic when the reader has gone.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use palier_api::v1::CallProgress;
use palier_text::escape;
use unicode_width::UnicodeWidthStr;

/// Prints a line that is already safe.
pub fn line(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// Prints JSON on one line. Characters that could disguise it on a terminal are written as JSON's own escapes.
pub fn json(value: &serde_json::Value) -> io::Result<()> {
    line(escape::json(&value.to_string()))
}

/// Writes a tool's output: exactly for a program, and made safe for a terminal.
pub fn content(mut to: impl Write + IsTerminal, content: &str) -> io::Result<()> {
    if to.is_terminal() && !content.is_empty() {
        let safe = escape::lines(content);
        writeln!(to, "{}", safe.strip_suffix('\n').unwrap_or(&safe))
    } else {
        to.write_all(content.as_bytes()).and_then(|()| to.flush())
    }
}

/// Prints a message on standard error. It may quote an agent, so its later lines are indented.
pub fn note(message: impl Display) {
    let safe = escape::lines(message.to_string().trim_end()).replace('\n', "\n  ");
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "palier: {safe}");
}

/// Prints each as a [`note`].
pub fn warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

/// Says how far a first checkpoint has come, at most once a second.
pub fn progress(CallProgress { done, total }: CallProgress) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if last.is_none_or(|last| last.elapsed().as_secs() > 0) {
        *last = Some(Instant::now());
        note(format_args!("storing the workspace for undo: {done} of {total} files"));
    }
}

/// Prints aligned columns.
pub fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let safe = rows.into_iter().map(|row| row.map(|cell| escape::line(&cell)));
    let rows: Vec<_> = std::iter::once(titles.map(str::to_owned)).chain(safe).collect();
    let widths: [usize; N] = std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width() + 2));
        line(cells.collect::<String>().trim_end())
    })
}

/// A moment, given in milliseconds since 1970, in local time.
pub fn time(milliseconds: i64) -> String {
    let moment = jiff::Timestamp::from_millisecond(milliseconds).unwrap_or_default();
    jiff::tz::TimeZone::system().to_datetime(moment).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Whether the error is that the reader of the output has gone.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
