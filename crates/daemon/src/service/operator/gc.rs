//! The operator's `gc`: what the state directory holds, and removing what is no longer needed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use palier_api::v1;
use palier_launcher::tree_size;
use palier_store::undo::{At, Request as Ask, Usage};
use palier_toolchains::lasting_dir;
use palier_types::name;
use tonic::Status;

use crate::daemon::Daemon;
use crate::homes::Home;
use crate::id;
use crate::task::unblock;

pub async fn collect(
    daemon: &Daemon,
    request: v1::CollectGarbageRequest,
) -> Result<v1::CollectGarbageResponse, Status> {
    let v1::CollectGarbageRequest { dry_run, unused_seconds } = request;
    daemon.reload().await.map_err(|error| Status::failed_precondition(error.to_string()))?;
    let age = unused_seconds.map_or_else(|| daemon.home_retention(), Duration::from_secs);
    let state = palier_policy::real(&daemon.dirs.state);

    // The homes go first: that needs no free space, and may make some for the store.
    let homes_state = state.clone();
    let (mut rows, problems) = unblock(move || collect_homes(&homes_state, age, dry_run)).await;
    let Usage { bytes, freed, workspaces } = daemon.store().ask(|reply| Ask::Usage(dry_run, reply)).await?;
    if !dry_run {
        daemon.executors.previews.collect_layers().await?;
    }
    for (At(workspace), undo_bytes) in workspaces {
        let row = rows.entry(lasting_dir(&state, &workspace)).or_default();
        (row.workspace, row.undo_bytes) = (name::escape(&workspace), undo_bytes);
    }
    let mut workspaces = Vec::from_iter(rows.into_values());
    workspaces.sort_by_key(|row| std::cmp::Reverse(row.undo_bytes + row.home_bytes));
    let removed: u64 = workspaces.iter().filter(|row| row.home_removed).map(|row| row.home_bytes).sum();

    let parts: [&[&str]; 3] = [&["audit.db", "audit.db-wal"], &["previews"], &["reserve"]];
    let measure = move || parts.map(|names| names.iter().map(|name| tree_size(&state.join(name))).sum());
    let [audit_bytes, preview_bytes, reserve_bytes] = unblock(measure).await;
    Ok(v1::CollectGarbageResponse {
        workspaces,
        undo_bytes: bytes,
        audit_bytes,
        preview_bytes,
        reserve_bytes,
        freed_bytes: freed + removed,
        problems,
    })
}

/// Gives a row for each lasting directory, and what went wrong.
fn collect_homes(state: &Path, age: Duration, dry_run: bool) -> (BTreeMap<PathBuf, v1::WorkspaceUsage>, Vec<String>) {
    let (mut rows, mut problems) = (BTreeMap::new(), Vec::new());
    for home in Home::all(state) {
        let is_gone = home.workspace.as_ref().is_some_and(|path| matches!(path.try_exists(), Ok(false)));
        let (home_bytes, in_use) = (tree_size(&home.dir), home.lock().is_none());
        let mut home_removed = !in_use && (is_gone || home.is_unused_for(age));
        if home_removed && !dry_run {
            let left = home.empty();
            home_removed = left.as_ref().is_some_and(Vec::is_empty);
            problems.extend(left.into_iter().flatten().map(|path| format!("{path:?} could not be removed")));
        }
        let row = v1::WorkspaceUsage {
            workspace: home.workspace.as_deref().map(name::escape).unwrap_or_default(),
            undo_bytes: 0,
            home: name::escape(&home.dir),
            home_bytes,
            last_used_ms: id::epoch_ms(home.last_used),
            in_use,
            home_removed,
        };
        rows.insert(home.dir, row);
    }
    (rows, problems)
}
