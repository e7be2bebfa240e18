//! `palier gc`: shows what Palier keeps on disk, and removes what has gone unused.

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use palier_api::v1;
use palier_types::words::size;
use serde_json::json;

use crate::daemon::{self, Fault};
use crate::{log, out};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Remove the homes that were last used before this: an age such as 7d or 0s, or a date [default: home_retention_days]
    #[arg(long, value_name = "TIME", value_parser = log::moment)]
    older_than: Option<SystemTime>,
    /// Only show the sizes, and what would be removed
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(Args { older_than, dry_run, json }: Args) -> Result<ExitCode> {
    let unused_seconds = older_than.map(|time| time.elapsed().unwrap_or_default().as_secs());
    let mut operator = daemon::connect().await?.operator;
    let collected = operator.collect_garbage(v1::CollectGarbageRequest { dry_run, unused_seconds }).await;
    let collected = collected.map_err(Fault)?.into_inner();
    if json { out::json(&json!(collected)) } else { print(&collected, dry_run) }?;
    collected.problems.iter().for_each(out::note);
    Ok(if collected.problems.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print(collected: &v1::CollectGarbageResponse, dry_run: bool) -> std::io::Result<()> {
    let row = |it: &v1::WorkspaceUsage| {
        let last_used = match it {
            v1::WorkspaceUsage { in_use: true, .. } => "in use".to_owned(),
            v1::WorkspaceUsage { last_used_ms: 0, .. } => "-".to_owned(),
            _ => out::time(it.last_used_ms),
        };
        let fate = match (it.home_removed, dry_run) {
            (false, _) => "",
            (true, false) => ", removed",
            (true, true) => ", to be removed",
        };
        let name = if it.workspace.is_empty() { &it.home } else { &it.workspace };
        [size(it.undo_bytes), size(it.home_bytes) + fate, last_used, name.clone()]
    };
    if !collected.workspaces.is_empty() {
        out::table(["UNDO", "HOME", "LAST USED", "WORKSPACE"], collected.workspaces.iter().map(row))?;
        out::line("")?;
    }
    let v1::CollectGarbageResponse { undo_bytes, audit_bytes, preview_bytes, reserve_bytes, freed_bytes, .. } =
        *collected;
    let homes = collected.workspaces.iter().filter(|it| !it.home_removed).map(|it| it.home_bytes).sum();
    let [undo, homes, audit, previews, reserve, freed] =
        [undo_bytes, homes, audit_bytes, preview_bytes, reserve_bytes, freed_bytes].map(size);
    out::line(format_args!(
        "kept: undo {undo}, homes {homes}, audit log {audit}, previews {previews}, reserve {reserve}"
    ))?;
    out::line(format_args!("{}: {freed}", if dry_run { "would free" } else { "freed" }))
}
