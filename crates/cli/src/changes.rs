//! `palier diff`, `palier undo` and `palier apply`.

use std::io::{self, IsTerminal, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use palier_api::json;
use palier_api::v1;
use palier_text::{escape, layout};

use crate::daemon::{self, Fault};
use crate::out;

/// Which changes a command is about.
#[derive(Debug, clap::Args)]
struct Which {
    /// A call, a session, an undo, an apply or held files [default: the workspace's latest]
    id: Option<String>,
    /// The workspace, or a directory in it [default: the current directory]
    #[arg(short = 'C', long = "workspace", value_name = "DIR")]
    dir: Option<PathBuf>,
    /// All that this session and its subagents changed
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    session: Option<String>,
    /// Only this path, and what lies beneath it. It can be repeated
    #[arg(long = "path", value_name = "PATH")]
    named_paths: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Only these paths, and what lies beneath them
    #[arg(last = true)]
    paths: Vec<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "A terminal gets a diff for reading. A file or a pipe gets a patch for `git apply`.")]
pub struct Diff {
    #[command(flatten)]
    which: Which,
    /// List the workspace's recorded changes instead, newest first
    #[arg(long, conflicts_with_all = ["id", "session", "named_paths", "paths"])]
    list: bool,
    /// Print what a terminal would get, as for a pager. Unlike the patch, it shows changes in .git
    #[arg(long, conflicts_with_all = ["list", "json"])]
    readable: bool,
}

#[derive(Debug, clap::Args)]
struct How {
    /// Go on where a file has changed since. What is there now is stored first
    #[arg(short, long)]
    force: bool,
    /// Only say what would be done
    #[arg(short = 'n', long)]
    dry_run: bool,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Each undo with no ID goes one call further back. To take an undo back, name its ID.")]
pub struct Undo {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    how: How,
    /// Undo nothing, and delete all that is stored of the workspace
    #[arg(long, conflicts_with_all = ["id", "session", "named_paths", "paths", "force", "dry_run"])]
    forget: bool,
}

#[derive(Debug, clap::Args)]
pub struct Apply {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    how: How,
    /// Drop the changes instead
    #[arg(long, conflicts_with_all = ["named_paths", "paths", "force", "dry_run"])]
    drop: bool,
}

impl Which {
    fn selection(&self) -> Result<Option<v1::Selection>> {
        // No id has a dot or a slash, so `palier undo src/main.rs` can mean only one thing.
        let (path, id) = match self.id.clone().or(self.session.clone()) {
            Some(word) if word.contains(['.', '/']) => (Some(PathBuf::from(word)), None),
            id => (None, id),
        };
        Ok(Some(v1::Selection {
            workspace: daemon::utf8(&daemon::workspace_at_daemon(self.dir.as_deref())?)?,
            id: id.unwrap_or_default(),
            paths: path
                .iter()
                .chain(&self.named_paths)
                .chain(&self.paths)
                .map(|path| palier_types::name::escape(path))
                .collect(),
        }))
    }

    /// With `--json` a failure is an object too, so that a caller has one thing to read.
    fn or_report(&self, outcome: Result<ExitCode>) -> Result<ExitCode> {
        match outcome {
            Err(error) if self.json && !out::is_broken_pipe(&error) => {
                out::json(&serde_json::json!({ "status": "error", "message": format!("{error:#}") }))?;
                Ok(ExitCode::FAILURE)
            }
            outcome => outcome,
        }
    }
}

pub async fn diff(Diff { which, list, readable }: Diff) -> Result<ExitCode> {
    let show = async {
        let (selection, mut client) = (which.selection()?, daemon::connect().await?);
        if list {
            let request = v1::ListChangesRequest { workspace: selection.unwrap_or_default().workspace, limit: None };
            print_list(
                &client.operator.list_changes(request).await.map_err(Fault)?.into_inner().change_sets,
                which.json,
            )?;
            return Ok(ExitCode::SUCCESS);
        }
        let wants_patch = !(readable || which.json || stdout().is_terminal());
        let request = v1::DiffChangesRequest { selection, patch: wants_patch };
        let response = client.operator.diff_changes(request).await.map_err(Fault)?.into_inner();
        let changes = response.changes.unwrap_or_default();
        if which.json {
            out::json(&json::change_set(&changes))?;
        } else {
            out::note(format_args!("{} ({}): {}", changes.id, title(&changes), changes.summary));
            changes.notes.iter().for_each(out::note);
            // The daemon sends one of the two.
            stdout().write_all(escape::lines(&changes.diff).as_bytes())?;
            stdout().write_all(&response.patch)?;
        }
        Ok(ExitCode::SUCCESS)
    };
    which.or_report(show.await)
}

pub async fn undo(Undo { which, how: How { force, dry_run }, forget }: Undo) -> Result<ExitCode> {
    let undo = async {
        if forget {
            return drop_changes(&which, true).await;
        }
        let request = v1::UndoChangesRequest { selection: which.selection()?, force, dry_run };
        let response = daemon::connect().await?.operator.undo_changes(request).await.map_err(Fault)?;
        print_replay(&response.into_inner().replay.unwrap_or_default(), which.json, dry_run)
    };
    which.or_report(undo.await)
}

pub async fn apply(Apply { which, how: How { force, dry_run }, drop }: Apply) -> Result<ExitCode> {
    let apply = async {
        if drop {
            return drop_changes(&which, false).await;
        }
        let request = v1::ApplyChangesRequest { selection: which.selection()?, force, dry_run };
        let response = daemon::connect().await?.operator.apply_changes(request).await.map_err(Fault)?;
        print_replay(&response.into_inner().replay.unwrap_or_default(), which.json, dry_run)
    };
    which.or_report(apply.await)
}

async fn drop_changes(which: &Which, everything: bool) -> Result<ExitCode> {
    let request = v1::DropChangesRequest { selection: which.selection()?, everything };
    let id = daemon::connect().await?.operator.drop_changes(request).await.map_err(Fault)?.into_inner().id;
    match (which.json, everything) {
        (true, _) => out::json(&serde_json::json!({ "status": "ok", "id": id }))?,
        (false, true) => out::line("Forgot all that was stored of the workspace.")?,
        (false, false) => out::line(format_args!("Dropped {}.", escape::line(&id)))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_list(sets: &[v1::ChangeSet], as_json: bool) -> io::Result<()> {
    if as_json {
        return out::json(&sets.iter().map(json::change_set).collect());
    }
    let row = |set: &v1::ChangeSet| {
        let state = match (set.pending, set.spent) {
            (true, false) => "pending",
            (true, true) => "applied",
            (false, true) => "undone",
            (false, false) => "in effect",
        };
        [
            set.id.clone(),
            out::time(set.time_ms),
            state.to_owned(),
            layout::clip(&set.summary, 80).to_string(),
            title(set),
        ]
    };
    out::table(["ID", "TIME", "STATE", "CHANGES", "BY"], sets.iter().map(row))
}

fn print_replay(replay: &v1::Replay, as_json: bool, dry_run: bool) -> Result<ExitCode> {
    let went_well = if dry_run { replay.conflicts.is_empty() } else { replay.done && !replay.incomplete };
    let changes = replay.changes.clone().unwrap_or_default();
    if as_json {
        let mut object = json::replay(replay);
        object["status"] = if went_well { "ok" } else { "error" }.into();
        out::json(&object)?;
    } else {
        if replay.done || dry_run {
            print_paths(&changes.changes, changes.more_changes, out::line)?;
        }
        changes.notes.iter().chain([&replay.message]).filter(|note| !note.is_empty()).for_each(out::note);
        let v1::ChangeSet { id, tool, subject, summary, .. } = &changes;
        match (changes.changes.is_empty(), replay.done) {
            (false, true) if id.is_empty() => out::note(format_args!("the {tool} of {subject} {summary}")),
            (false, true) => {
                out::note(format_args!("the {tool} of {subject} {summary}. To take it back: palier undo {id}"))
            }
            (false, false) if dry_run => {
                out::note(format_args!("the {tool} of {subject} {summary}. Nothing was changed"))
            }
            (false, false) if replay.message.contains("force it") => {
                out::note("--force goes on all the same, and `-- PATH...` limits it to other paths")
            }
            (false, false) | (true, _) => {}
        }
    }
    Ok(if went_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Gives `print` a safe line for each path.
pub fn print_paths(
    changes: &[v1::Change],
    more: u64,
    mut print: impl FnMut(String) -> io::Result<()>,
) -> io::Result<()> {
    for change in changes {
        print(format!("{:8}  {}", change.kind().name(), escape::line(&change.path)))?;
    }
    if more > 0 { print(format!("and {more} more")) } else { Ok(()) }
}

fn title(set: &v1::ChangeSet) -> String {
    format!("{} {}", set.tool, layout::clip(&set.subject, 60)).trim_end().to_owned()
}
