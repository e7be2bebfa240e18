//! The operator's diff, undo and apply.

use std::sync::Arc;
use std::time::SystemTime;

use palier_api::v1;
use palier_store::undo::{Head, Phase, Request as Ask, Set};
use palier_store::{Event, EventOutcome, Kind};
use palier_types::{name, select, words};
use serde_json::json;
use tonic::Status;

use crate::daemon::Daemon;
use crate::history::{Chosen, History, How, Replay, Wanted, describe};
use crate::{id, limits};

pub async fn list(daemon: &Daemon, request: v1::ListChangesRequest) -> Result<Vec<v1::ChangeSet>, Status> {
    let workspace = daemon.executors.histories.workspace_at(&request.workspace).await?;
    let history = daemon.history_of(&workspace).await?;
    history.rescan().await?;
    daemon.executors.containers.freeze(&workspace).await;
    let limit = request.limit.unwrap_or(100).min(limits::LISTED_SETS);
    let (store, mut listed) = (daemon.store(), Vec::new());
    for (set, spent) in store.ask(|reply| Ask::List(workspace.into(), limit, reply)).await? {
        let deltas = store.ask(|reply| Ask::Deltas(vec![set.number], reply)).await?;
        let changes = describe(&set, &deltas, 0);
        // The history of a workspace that has been deleted can still be listed.
        let summary = history.summary(&deltas).await.unwrap_or_else(|_| changes.summary.clone());
        listed.push(v1::ChangeSet { summary, spent, ..changes });
    }
    Ok(listed)
}

pub async fn diff(daemon: &Daemon, request: v1::DiffChangesRequest) -> Result<v1::DiffChangesResponse, Status> {
    let selection = request.selection.unwrap_or_default();
    let (history, Chosen { set, sets, paths }, _frozen) = choose(daemon, &selection, Wanted::Any).await?;
    let spent = daemon.store().ask(|reply| Ask::Unspent(sets.clone(), reply)).await?.is_empty();
    let mut deltas = daemon.store().ask(|reply| Ask::Deltas(sets, reply)).await?;
    if !paths.is_empty() {
        deltas = select(deltas.sorted(), &paths).iter().collect();
    }
    let mut changes = v1::ChangeSet { spent, ..describe(&set, &deltas, limits::SHOWN_CHANGES) };
    changes.summary = history.summary(&deltas).await?;
    if request.patch {
        let patch = history.patch(deltas, limits::PATCH_BYTES).await?;
        changes.notes.extend(patch.notes);
        return Ok(v1::DiffChangesResponse { changes: Some(changes), patch: patch.bytes.into_vec() });
    }
    changes.diff = history.diff(deltas, limits::DIFF_BYTES).await?;
    if changes.diff.len() > limits::DIFF_BYTES {
        changes.diff.truncate(changes.diff.floor_char_boundary(limits::DIFF_BYTES));
        changes.notes.push("The diff is cut short. Name paths to see the rest.".to_owned());
    }
    Ok(v1::DiffChangesResponse { changes: Some(changes), patch: Vec::new() })
}

/// Undoes changes that were [`Wanted::Made`], or applies those that are [`Wanted::Pending`].
pub async fn replay(
    daemon: Arc<Daemon>,
    selection: v1::Selection,
    wanted: Wanted,
    (force, dry_run): (bool, bool),
    by: String,
) -> Result<v1::Replay, Status> {
    let (history, chosen, _frozen) = choose(&daemon, &selection, wanted).await?;
    let (kind, tool) = if wanted == Wanted::Made { (id::Kind::Undo, "undo") } else { (id::Kind::Apply, "apply") };
    let (workspace, subject) = (history.workspace().to_owned(), chosen.set.head.id.clone());
    let head = Head { id: id::new(kind), workspace, tool: tool.to_owned(), subject, ..Head::default() };
    let event = |kind, outcome: EventOutcome| Event {
        workspace: head.workspace.display().to_string(),
        call_id: head.id.clone(),
        tool: head.tool.clone(),
        subject: head.subject.clone(),
        outcome: outcome.into(),
        by: by.clone(),
        ..Event::new(kind)
    };
    if !dry_run {
        let detail = json!({ "force": force, "paths": selection.paths });
        let recorded =
            crate::audit::commit(&daemon.audit, Event { detail, ..event(Kind::Decision, EventOutcome::Allowed) }).await;
        recorded.map_err(|error| Status::unavailable(format!("nothing was done: {error}")))?;
    }

    let (how, sets) = (How { paths: chosen.paths, force, dry_run }, chosen.sets);
    let replayed = match wanted {
        Wanted::Made => history.undo(head.clone(), sets, &how).await,
        _ => {
            let index = history.own_index().await?;
            daemon.executors.previews.apply((&history, index), head.clone(), (&head.subject, sets), None, &how).await
        }
    };
    let went_well = replayed.as_ref().is_ok_and(|replay| replay.outcome.done && replay.outcome.failed.is_empty());
    if !dry_run {
        daemon.audit.record(event(Kind::Result, if went_well { EventOutcome::Ok } else { EventOutcome::Error }));
    }
    let Replay { outcome, notes, held } = replayed?;
    let conflicts = outcome.conflicts.iter().map(|path| words::path(&head.workspace, path));
    let message = match (words::some_of(conflicts), outcome.done) {
        _ if let Some(objection) = outcome.objection() => format!("Nothing was changed. {objection}"),
        (Some(paths), true) => format!("Later changes were overridden, and undoing this brings them back: {paths}."),
        (Some(paths), false) => format!(
            "Nothing was changed, because of later changes to {paths}. Name other paths, or force it: what is there \
             now is then stored first."
        ),
        (None, _) if outcome.deltas.is_empty() && held.is_none() => {
            format!("There is nothing to {tool} in {}.", head.subject)
        }
        (None, _) => String::new(),
    };
    let conflicts = outcome.conflicts.iter().chain(outcome.objections.iter().map(|remark| &remark.path));
    let conflicts = conflicts.take(limits::RESULT_CHANGES).map(|path| name::relative(&head.workspace, path));
    let (conflicts, failed) = (conflicts.collect(), outcome.done && !outcome.failed.is_empty());
    let notes = [chosen.set.notes.clone(), notes].concat();
    let set = Set { head, time: SystemTime::now(), phase: Phase::Done, notes, ..chosen.set };
    let changes = describe(&set, &outcome.deltas, limits::SHOWN_CHANGES);
    // The changes have been made, so a recorder that fails now must not make it seem otherwise.
    let summary = history.summary(&outcome.deltas).await.unwrap_or_else(|_| changes.summary.clone());
    // Installs are not recorded, so with nothing else there is no id to undo.
    let is_unrecorded = !outcome.deltas.is_empty() && outcome.deltas.iter().all(|delta| delta.installed().is_some());
    let id = if is_unrecorded { String::new() } else { changes.id.clone() };
    let changes = Some(v1::ChangeSet { id, summary, ..changes });
    Ok(v1::Replay { done: outcome.done, changes, conflicts, message, incomplete: failed })
}

pub async fn drop(daemon: &Daemon, request: v1::DropChangesRequest) -> Result<String, Status> {
    let selection = request.selection.unwrap_or_default();
    if !selection.paths.is_empty() || request.everything && !selection.id.is_empty() {
        return Err(Status::invalid_argument("changes are dropped whole: give no paths, and no id with `everything`"));
    }
    if request.everything {
        let workspace = daemon.executors.histories.workspace_at(&selection.workspace).await?;
        daemon.history_of(&workspace).await?.forget().await?;
        return Ok(daemon.executors.previews.collect_layers().await.map(|()| String::new())?);
    }
    let (history, Chosen { set, sets, .. }, _frozen) = choose(daemon, &selection, Wanted::Pending).await?;
    for set in sets {
        daemon.store().ask(|reply| Ask::Discard(set, reply)).await?;
    }
    history.reload_held();
    daemon.executors.previews.collect_layers().await?;
    Ok(set.head.id)
}

/// Brings a workspace's history up to date, then finds what `selection` names in it. While the last part is held, no
/// container adds to its pending changes.
async fn choose(
    daemon: &Daemon,
    selection: &v1::Selection,
    wanted: Wanted,
) -> Result<(Arc<History>, Chosen, impl Sized + use<>), Status> {
    let workspace = daemon.executors.histories.workspace_of(selection).await?;
    let history = daemon.history_of(&workspace).await?;
    history.rescan().await?;
    let frozen = if wanted == Wanted::Made { Vec::new() } else { daemon.executors.containers.freeze(&workspace).await };
    Ok((history, daemon.executors.histories.choose(&workspace, selection, wanted).await?, frozen))
}
