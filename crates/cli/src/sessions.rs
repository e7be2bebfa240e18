//! `palier sessions`: lists, opens and closes sessions.

use std::process::ExitCode;

use anyhow::Result;
use palier_api::client::Client;
use palier_api::{json, v1};
use palier_text::escape;
use serde_json::json;
use tonic::Code;

use crate::daemon::{self, Fault, SessionArgs};
use crate::out;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the open sessions [default]
    List {
        /// Only those with this label. Can be repeated
        #[arg(long, value_name = "NAME=VALUE", value_parser = daemon::label)]
        label: Vec<(String, String)>,
    },
    /// Open a session and print its id, for `--session`
    Open {
        /// The agent: a profile's name, or the path of its file
        #[arg(short, long, value_name = "A")]
        agent: String,
        #[command(flatten)]
        place: SessionArgs,
        /// Close it once it has been unused for this many seconds [default: from config.toml]
        #[arg(long, value_name = "SECS")]
        idle_timeout: Option<u32>,
    },
    /// Close sessions, with their commands, jobs and subagents
    Close {
        /// The sessions to close
        #[arg(value_name = "ID", required_unless_present = "all")]
        ids: Vec<String>,
        /// Close every session
        #[arg(long, conflicts_with = "ids")]
        all: bool,
    },
}

pub async fn main(args: Args) -> Result<ExitCode> {
    let mut client = daemon::connect().await?;
    match args.action.unwrap_or(Action::List { label: Vec::new() }) {
        Action::List { label } => print(&list(&mut client, &label).await?, args.json)?,
        Action::Open { agent, place, idle_timeout } => {
            let request = v1::OpenSessionRequest { idle_timeout_seconds: idle_timeout, ..place.request(&agent)? };
            let opened = client.agent.open_session(request).await.map_err(Fault)?;
            print_opened(&opened.into_inner().session.unwrap_or_default(), args.json)?;
        }
        Action::Close { mut ids, all } => {
            if all {
                // Newest first, so that a subagent closes before closing its parent would end it.
                ids = list(&mut client, &[]).await?.into_iter().rev().map(|session| session.id).collect();
            }
            return close(&mut client, ids, all, args.json).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The sessions that have all of `labels`.
async fn list(client: &mut Client, labels: &[(String, String)]) -> Result<Vec<v1::Session>> {
    let mut all = client.operator.list_sessions(v1::ListSessionsRequest {}).await.map_err(Fault)?.into_inner().sessions;
    all.retain(|session| labels.iter().all(|(name, value)| session.labels.get(name) == Some(value)));
    Ok(all)
}

/// Goes on after a session that cannot be closed, since this is how a person stops everything.
async fn close(client: &mut Client, ids: Vec<String>, all: bool, as_json: bool) -> Result<ExitCode> {
    let (mut closed, mut code) = (Vec::new(), ExitCode::SUCCESS);
    for id in ids {
        match client.agent.close_session(v1::CloseSessionRequest { session_id: id.clone() }).await {
            Ok(response) => closed.push((id, response.into_inner().reports.unwrap_or_default())),
            Err(status) if all && status.code() == Code::NotFound => {}
            Err(status) => {
                out::note(Fault(status));
                code = ExitCode::FAILURE;
            }
        }
    }
    if as_json {
        out::json(
            &closed.iter().map(|(id, reports)| json!({ "id": id, "reports": json::reports(reports) })).collect(),
        )?;
    } else {
        closed.iter().try_for_each(|(id, reports)| print_closed(id, reports))?;
    }
    Ok(code)
}

fn print(sessions: &[v1::Session], as_json: bool) -> Result<()> {
    if as_json {
        return Ok(out::json(&sessions.iter().map(json::session).collect())?);
    }
    let rows = sessions.iter().map(|session| {
        let v1::Session { id, agent, parent_id, workspace, opened_at_ms, .. } = session.clone();
        [id, agent, session.level().name(), out::time(opened_at_ms), parent_id, workspace]
    });
    if sessions.iter().all(|session| session.client.is_empty() && session.labels.is_empty()) {
        return Ok(out::table(["ID", "AGENT", "LEVEL", "OPENED", "PARENT", "WORKSPACE"], rows)?);
    }
    let rows = rows.zip(sessions).map(|([id, agent, level, opened, parent, workspace], session)| {
        let labels = Vec::from_iter(session.labels.iter().map(|(name, value)| format!("{name}={value}")));
        [id, agent, level, opened, parent, workspace, session.client.clone(), labels.join(",")]
    });
    Ok(out::table(["ID", "AGENT", "LEVEL", "OPENED", "PARENT", "WORKSPACE", "CLIENT", "LABELS"], rows)?)
}

fn print_opened(session: &v1::Session, as_json: bool) -> Result<()> {
    out::warnings(&session.warnings);
    session.gaps.iter().for_each(|gap| out::note(format_args!("gap {}: {}", gap.name, gap.description)));
    Ok(if as_json { out::json(&json::session(session)) } else { out::line(&session.id) }?)
}

fn print_closed(id: &str, reports: &v1::Reports) -> Result<()> {
    out::line(format_args!("closed {}", escape::line(id)))?;
    let ambiguities = reports.ambiguities.iter().map(|report| {
        let question = report.question.as_ref().map_or("", |question| &question.question);
        format!("{} could not ask {question:?}, and took {:?}: {}", report.agent, report.default_taken, report.reason)
    });
    let unapproved = reports
        .unapproved
        .iter()
        .map(|call| format!("{} had no approval for {}: {}", call.agent, call.tool, call.subject));
    Ok(ambiguities.chain(unapproved).try_for_each(|report| out::line(format_args!("  {}", escape::line(&report))))?)
}
