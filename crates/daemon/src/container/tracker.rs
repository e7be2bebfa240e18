//! Following a container's copy of the workspace, from the way in to the pending set that outlives it.
//!
//! The store has two sets for it. The **mirror** holds every path as it was copied in and as it is now. It is never
//! closed, so no collection takes a content that is still needed, and after a crash it is dropped. The **offer** has
//! the session's id, and is pending. It is brought up to date after each call, so a crash loses only running calls.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use palier_policy::{FileRules, ToolSet};
use palier_sandbox::Abi;
use palier_store::undo::{Destination, Head, Phase, Request as Ask, Room, SetId};
use palier_types::{Batch, Delta, Why, words};
use palier_workers::container::{Packed, Report, Task};
use palier_workers::{Assignment, files};
use palier_workspace::WorkspaceSpec;
use palier_workspace::copy::{CopyEntry, Payload};
use palier_workspace::undo::Depth;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::container_init::ContainerInit;
use super::copy_state::CopyState;
use super::offer;
use crate::history::{Store, StoreAccess};
use crate::task::{spawn, unblock};
use crate::worker::{Link, Worker};
use crate::{id, limits};

/// How long a look may take. A new change reporter reads every file.
const LOOK: Duration = Duration::from_secs(600);
/// How long a change reporter that knows the workspace may be silent. A command may have stopped it.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Tracker {
    store: Store,
    head: Head,
    /// Absent once it is closed.
    mirror: Option<SetId>,
    workspace: WorkspaceSpec,
    copy_state: Arc<Mutex<CopyState>>,
    /// It is taken out while it works, so a look that fails or is dropped ends it, and the next starts from the copy state.
    change_reporter: Option<Link>,
    /// Whether the offer may be behind the copy state.
    is_stale: bool,
    has_told_where: bool,
}

impl Tracker {
    /// Copies the workspace into the container. `warnings` gets what a user would miss there.
    pub async fn copy_in(
        store: &Store,
        container_init: &ContainerInit,
        head: Head,
        abi: Abi,
        workspace: &WorkspaceSpec,
        warnings: &mut Vec<String>,
    ) -> io::Result<Self> {
        let mirror = Head { id: id::new(id::Kind::Mirror), ..head.clone() };
        let mut tracker = Self {
            mirror: Some(store.ask(|reply| Ask::Begin(mirror, Phase::Drafting, reply)).await?),
            store: store.clone(),
            head,
            workspace: as_seen_inside(workspace),
            copy_state: Arc::new(CopyState::new(workspace.path.clone(), BTreeMap::new()).into()),
            change_reporter: None,
            is_stale: false,
            has_told_where: false,
        };
        let spec =
            files::Spec { abi, workspace: workspace.clone(), tools: ToolSet::default(), rules: FileRules::default() };
        let copied = tracker.transfer(container_init, spec, warnings).await;
        copied.map_err(|error| io::Error::other(format!("the workspace could not be copied: {error}")))?;
        timeout(LOOK, tracker.collect_changes(container_init, Depth::Rescan, &mut Vec::new())).await??;
        tracker.copy_state.lock().await.open();
        Ok(tracker)
    }

    /// Carries what a confined packer reads to the container, and to the mirror.
    async fn transfer(
        &mut self,
        container_init: &ContainerInit,
        spec: files::Spec,
        warnings: &mut Vec<String>,
    ) -> io::Result<()> {
        let top = self.workspace.path.clone();
        let mut packer = Worker::start(&Assignment::Packer(spec), &[]).await?;
        let mut unpacker = container_init
            .begin(&palier_channel::Reply::request(|reply| Task::Unpack(self.workspace.clone(), reply)))
            .await?;
        let (mut store_access, mut missed) = (StoreAccess::new(&self.store, &top).within(Vec::new()), Vec::new());
        // The store works on one load while the next is read and unpacked.
        let mut saving = None;
        let lacks_git = loop {
            let load = match store_access.attend(&mut packer.link).await?.0 {
                Packed::Load(load) => load,
                Packed::End(ended) => break ended.map_err(io::Error::other)?,
            };
            let payload: Vec<_> = load.iter().filter(|entry| entry.payload.is_some()).collect();
            // An unpacker that has failed has said why.
            if !payload.is_empty() && unpacker.send(&payload, &[]).await.is_err() {
                break false;
            }
            let mut batch = Batch::default();
            for CopyEntry { path, state, payload } in load {
                let Some(state) = state else { continue };
                self.copy_state.lock().await.rebase(&path, &state);
                match (state.left_out(), payload) {
                    (Some(why), _) if path == top => return Err(io::Error::other(format!("it is {why}"))),
                    (Some(why @ (Why::Secret | Why::Excluded | Why::Unreadable)), _) => missed.push((path, why)),
                    (None, Some(Payload::File { bytes, .. })) => {
                        batch.blobs.push(bytes);
                        batch.deltas.push(Delta::new(path, state.clone(), state));
                    }
                    _ => {}
                }
            }
            let to = self.destination()?;
            if let Some(earlier) = saving.replace(self.store.ask(|reply| Ask::Save(None, to, batch, reply))) {
                earlier.await?;
            }
        };
        let _ = unpacker.send(&Vec::<CopyEntry>::new(), &[]).await;
        if let Some(last) = saving {
            last.await?;
        }
        unpacker.receive::<Result<(), String>>().await?.map_err(io::Error::other)?;
        let missed = words::left_out(&top, missed.iter().map(|(path, why)| (&**path, *why)));
        warnings.extend(missed.map(|list| format!("not copied into the container: {list}")));
        warnings.extend(
            lacks_git.then(|| "git will not work in the container: the repository is outside the workspace".to_owned()),
        );
        Ok(())
    }

    fn destination(&self) -> io::Result<Destination> {
        let set = self.mirror.ok_or_else(|| io::Error::other("its session has closed"))?;
        Ok(Destination {
            workspace: self.workspace.path.clone(),
            checkpoint: None,
            set: Some(set),
            room: Room::Required,
        })
    }

    /// Brings the offer up to date. Gives what has changed since the last look, and what a model should know of that.
    pub async fn look(
        &mut self,
        container_init: &ContainerInit,
        depth: Depth,
    ) -> io::Result<(Vec<Delta>, Vec<String>)> {
        let mut deltas = Vec::new();
        let looked = timeout(LOOK, self.collect_changes(container_init, depth, &mut deltas)).await;
        self.publish(None).await?;
        looked??;
        let judge = |copy_state: &CopyState| {
            let deltas = palier_types::compose(deltas);
            (Vec::from_iter(copy_state.withheld(Some(&deltas))), deltas)
        };
        let (mut notes, deltas) = self.with_state(judge).await?;
        if !deltas.is_empty() && !std::mem::replace(&mut self.has_told_where, true) {
            let id = &self.head.id;
            notes.push(format!(
                "This workspace is a copy. The user can see its changes with `palier diff {id}`, and take them with \
                 `palier apply {id}`."
            ));
        }
        Ok((deltas, notes))
    }

    /// Reads the whole copy, for the operator. If that fails, the offer says so.
    pub async fn refresh(&mut self, container_init: &ContainerInit, patience: Duration) {
        if self.mirror.is_none() {
            return;
        }
        let looked = timeout(patience, self.collect_changes(container_init, Depth::Rescan, &mut Vec::new())).await;
        let trouble = looked.map_err(io::Error::from).flatten().err().map(|error| {
            let error = palier_types::escape::line(&error.to_string());
            format!(
                "Changes since the last call that ended may be missing: the container could not be read ({error:.200})."
            )
        });
        self.is_stale = true;
        if let Err(error) = self.publish(trouble).await {
            tracing::warn!(%error, "a container's changes could not be stored");
        }
    }

    /// Takes a last look, and leaves only the offer.
    pub async fn close(&mut self, container_init: &ContainerInit, patience: Duration) {
        self.refresh(container_init, patience).await;
        if let Some(mirror) = self.mirror.take() {
            let _ = self.store.ask(|reply| Ask::Discard(mirror, reply)).await;
        }
    }

    async fn collect_changes(
        &mut self,
        container_init: &ContainerInit,
        depth: Depth,
        changes: &mut Vec<Delta>,
    ) -> io::Result<()> {
        if let Some(change_reporter) = self.change_reporter.take()
            && self.read_reports(change_reporter, depth, SILENCE, changes).await.is_ok()
        {
            return Ok(());
        }
        let mut change_reporter = container_init.begin(&Task::ChangeReporter(self.workspace.clone())).await?;
        let known_entries = self.with_state(CopyState::known_entries).await?;
        for page in known_entries.chunks(4096).chain([&[][..]]) {
            change_reporter.send(&page, &[]).await?;
        }
        self.read_reports(change_reporter, Depth::Rescan, LOOK, changes).await
    }

    async fn read_reports(
        &mut self,
        mut change_reporter: Link,
        depth: Depth,
        silence: Duration,
        changes: &mut Vec<Delta>,
    ) -> io::Result<()> {
        change_reporter.send(&depth, &[]).await?;
        while changes.len() <= limits::CONTAINER_CHANGES {
            let (entries, blobs) = match timeout(silence, change_reporter.receive()).await?? {
                Report::Changed(entries, blobs) => (entries, blobs),
                Report::End(ended) => {
                    ended.map_err(|error| io::Error::other(format!("{error:.500}")))?;
                    self.change_reporter = Some(change_reporter);
                    return Ok(());
                }
            };
            let (to, batch) = (self.destination()?, self.with_state(|state| state.vet(entries, blobs)).await??);
            let (mut state, deltas) = (Arc::clone(&self.copy_state).lock_owned().await, batch.deltas.clone());
            let saved = self.store.ask(|reply| Ask::Save(None, to, batch, reply));
            self.is_stale = true;
            // A task of its own, so that what has been stored is noted even if this look is dropped.
            let note = async move {
                saved.await?;
                Ok::<_, io::Error>(unblock(move || (state.note(&deltas), deltas).1).await)
            };
            changes.extend(spawn(note).await??);
        }
        Err(io::Error::other("the container has changed more paths than can be followed"))
    }

    async fn publish(&mut self, trouble: Option<String>) -> io::Result<()> {
        if self.is_stale {
            let state = Arc::clone(&self.copy_state).lock_owned().await;
            // A task of its own, so that the offer is never left half written.
            spawn(offer::publish(self.store.clone(), self.head.clone(), state, trouble)).await??;
            self.is_stale = false;
        }
        Ok(())
    }

    /// A container chooses how much work its copy state is, so that holds up neither the daemon's thread nor the store.
    async fn with_state<T: Send + 'static>(
        &self,
        work: impl FnOnce(&CopyState) -> T + Send + 'static,
    ) -> io::Result<T> {
        let copy_state = Arc::clone(&self.copy_state).lock_owned().await;
        Ok(unblock(move || work(&copy_state)).await)
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        // Its session never opened.
        if let (Some(mirror), Ok(_)) = (self.mirror, tokio::runtime::Handle::try_current()) {
            self.store.tell(|reply| Ask::Discard(mirror, reply));
        }
    }
}

/// What a container is told of the workspace: nothing of the host around it.
pub fn as_seen_inside(workspace: &WorkspaceSpec) -> WorkspaceSpec {
    let WorkspaceSpec { path, spelling, writable, secrets, protected, mut unrecorded, .. } = workspace.clone();
    unrecorded.retain(|excluded| excluded.starts_with(&path));
    WorkspaceSpec { path, spelling, writable, secrets, protected, unrecorded, ..WorkspaceSpec::default() }
}
