//! The daemon's log: lines for a person or for systemd's journal, or JSON. Much of its text is an agent's.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use palier_text::escape;
use tracing::field::{Field, Visit};
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(format: Format) -> Result<()> {
    let filter = std::env::var("PALIER_LOG").ok().filter(|filter| !filter.is_empty());
    let filter: Targets = filter.as_deref().unwrap_or("info").parse().context("PALIER_LOG is not a valid filter")?;
    let text = tracing_subscriber::fmt::layer().fmt_fields(Quoted).with_ansi(io::stderr().is_terminal());
    let log = match format {
        Format::Json => {
            let json = tracing_subscriber::fmt::layer().json().flatten_event(true);
            json.with_current_span(false).with_span_list(false).with_writer(|| Json).boxed()
        }
        Format::Text if logs_to_journal() => text.without_time().with_target(false).with_writer(|| Journal).boxed(),
        Format::Text => text.with_writer(io::stderr).boxed(),
    };
    tracing_subscriber::registry().with(log).with(filter).init();
    Ok(())
}

/// Quotes and escapes each text, so that it cannot pass for another field.
struct Quoted;

impl<'a> FormatFields<'a> for Quoted {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'a>, fields: R) -> fmt::Result {
        let mut visitor = Quoting(DefaultVisitor::new(writer, true));
        fields.record(&mut visitor);
        visitor.0.finish()
    }
}

struct Quoting<'a>(DefaultVisitor<'a>);

impl Visit for Quoting<'_> {
    fn record_str(&mut self, field: &Field, text: &str) {
        // Nearly every field is plain, and each call has two dozen.
        match text.bytes().all(|byte| matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte)) {
            true => self.0.record_debug(field, &format_args!("\"{text}\"")),
            false => self.0.record_debug(field, &format_args!("{}", escape::quoted(text))),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.0.record_debug(field, value);
    }
}

/// Takes one event with each write, and makes every character of it visible.
struct Json;

impl Write for Json {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = escape::json(String::from_utf8_lossy(event).trim_end()) + "\n";
        io::stderr().write_all(line.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether standard error is the stream that systemd named. Any descendant of a service has the variable.
pub fn logs_to_journal() -> bool {
    let stream = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Takes one event with each write, and gives it to the journal as one line, with a priority in place of its level.
pub struct Journal;

impl Write for Journal {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(event);
        let (level, message) = line.trim().split_once(' ').unwrap_or_default();
        let priority = match level {
            "ERROR" => 3,
            "WARN" => 4,
            "INFO" => 6,
            _ => 7,
        };
        // A line break in a quoted name would start an entry of its own, with a priority of its choosing.
        io::stderr().write_all(format!("<{priority}>{}\n", escape::line(message)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
