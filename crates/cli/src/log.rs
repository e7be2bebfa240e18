//! `palier log`: reads the audit log from the store, so it works with no daemon, or from a remote daemon.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use jiff::{Span, Timestamp, ZonedDateTime, civil, tz::TimeZone};
use palier_api::v1;
use palier_policy::Dirs;
use palier_store::{Cursor, Event, Reader, Record};
use palier_text::{escape, layout};

use crate::daemon::{self, Fault};
use crate::{out, remote, terminal};

/// The length of a session's id.
const SESSION_WIDTH: usize = 17;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this session. The start of its id is enough
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// The same as --session
    #[arg(conflicts_with = "session")]
    id: Option<String>,
    /// Only this call
    #[arg(long, value_name = "ID")]
    call: Option<String>,
    /// Only this workspace
    #[arg(short = 'C', long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Only this agent
    #[arg(short, long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this outcome, such as ok, denied, declined, no_approver, expired or error
    #[arg(long)]
    outcome: Option<String>,
    /// From this time on: an age such as 10m or 2d, a date, or a date and time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<SystemTime>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<SystemTime>,
    /// Only the newest N events
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<u32>,
    /// Only events after the one with this id
    #[arg(long, value_name = "ID")]
    after: Option<i64>,
    /// Go on printing events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args) -> Result<ExitCode> {
    // A workspace that has been deleted still has its history.
    let locate = |dir: PathBuf| daemon::workspace_at_daemon(Some(&dir)).or_else(|_| std::path::absolute(dir));
    let workspace = args.workspace.map(locate).transpose()?.unwrap_or_default();
    let micros = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |it| it.as_micros() as i64);
    let request = v1::ReadLogRequest {
        after_id: args.after.unwrap_or(0),
        follow: args.follow,
        last: args.last,
        session_id: args.session.or(args.id).unwrap_or_default(),
        call_id: args.call.unwrap_or_default(),
        workspace: daemon::utf8(workspace.components().as_path())?,
        agent: args.agent.unwrap_or_default(),
        outcome: args.outcome.unwrap_or_default(),
        since_us: args.since.map(micros),
        until_us: args.until.map(micros),
    };
    if remote::is_chosen() { read_remote(request, args.json).await } else { read_store(&request, args.json) }?;
    Ok(ExitCode::SUCCESS)
}

fn read_store(request: &v1::ReadLogRequest, as_json: bool) -> Result<()> {
    let reader = Reader::open(&Dirs::from_env()?.state)?;
    if !reader.is_complete {
        out::note("warning: a daemon has not written its latest events yet. It may be stopped");
    }
    let mut cursor = Cursor::new(reader, request)?;
    loop {
        match cursor.next_page()?.as_slice() {
            [] if request.follow => std::thread::sleep(Cursor::INTERVAL),
            [] => return Ok(()),
            page => print(page, as_json)?,
        }
    }
}

async fn read_remote(request: v1::ReadLogRequest, as_json: bool) -> Result<()> {
    let mut pages = daemon::connect().await?.operator.read_log(request).await.map_err(Fault)?.into_inner();
    while let Some(page) = pages.message().await.map_err(Fault)? {
        let records: Result<Vec<_>, _> = page.events.into_iter().map(Record::try_from).collect();
        print(
            &records.map_err(|kind| anyhow!("the log has a {kind:?} event, which needs a later `palier`"))?,
            as_json,
        )?;
    }
    Ok(())
}

fn print(records: &[Record], as_json: bool) -> Result<()> {
    let width = if io::stdout().is_terminal() { terminal::size(io::stdout()).1.into() } else { usize::MAX };
    let mut output = BufWriter::new(io::stdout().lock());
    for record in records {
        let line = if as_json { record.to_json()? } else { fold(&describe(&record.event), width) };
        writeln!(output, "{line}")?;
    }
    Ok(output.flush()?)
}

/// Palier's words come first. What an agent chose is quoted, so that it cannot pass for another field.
fn describe(event: &Event) -> String {
    let word = |text: &str| match text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        true => text.to_owned(),
        false => escape::quoted(text),
    };
    let time = out::time(Timestamp::try_from(event.time).map_or(0, |time| time.as_millisecond()));
    let session = if event.session.is_empty() { "-".to_owned() } else { word(&event.session) };
    let mut line = format!("{time} {session:<SESSION_WIDTH$} {:<10} {:<11}", event.kind, word(&event.outcome));
    for name in [&event.agent, &event.tool].into_iter().filter(|name| !name.is_empty()) {
        line += &format!(" {}", word(name));
    }
    line.truncate(line.trim_end().len());
    let client = event.detail["client"].as_str().unwrap_or_default();
    for (label, text) in [("", event.subject.as_str()), ("for ", client), ("by ", &event.by)] {
        if !text.is_empty() {
            line += &format!(" {label}{}", escape::quoted(text));
        }
    }
    line
}

/// Only an event's first row starts at the edge of a terminal, so that a long one cannot imitate a second.
fn fold(line: &str, width: usize) -> String {
    layout::wrap(&escape::line(line), width.saturating_sub(4)).join("\n  │ ")
}

pub fn moment(text: &str) -> Result<SystemTime, String> {
    let exact = || text.parse::<Timestamp>().ok();
    let local = || TimeZone::system().to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let age = || Some(ZonedDateTime::now().checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp());
    let moment = exact().or_else(local).or_else(age).and_then(|moment| moment.try_into().ok());
    moment.ok_or_else(|| "expected an age such as 10m or 2d, or a time such as 2030-01-31T09:00".to_owned())
}
