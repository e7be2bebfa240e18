//! Where `yolo` sessions run: a container of their own around a copy of the workspace, or the daemon's own.
//!
//! Nothing inside is believed. What a container can do to the host is to send bytes to [`container_init`], and what it says
//! of the workspace reaches the store only through [`copy_state`].

mod bundle;
mod container_init;
mod copy_state;
mod engine;
mod engine_args;
mod engine_registry;
mod evidence;
mod offer;
mod tracker;

use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use palier_policy::{Dirs, Engine};
use palier_store::undo::{Head, Owner, Phase};
use palier_types::words;
use palier_workers::container::Task;
use palier_workspace::WorkspaceSpec;
use palier_workspace::undo::Depth;
use tokio::sync::{OnceCell, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use tracker::as_seen_inside;

use self::bundle::Bundle;
use self::container_init::ContainerInit;
use self::engine_registry::EngineRegistry;
use self::tracker::Tracker;
use crate::history::{CommandEffects, CommandSet, Histories, History};
use crate::limits;
use crate::settings::SessionSettings;
use crate::sync::lock;
use crate::worker::landlock_abi;

/// How long a container has to say what it holds, when the operator or the daemon's end is waiting.
const LAST_LOOK: Duration = Duration::from_secs(20);

/// A daemon's containers.
pub struct Containers {
    engine_registry: EngineRegistry,
    /// Made when the first container needs it.
    bundle: OnceCell<Bundle>,
    open: Mutex<Vec<Weak<Container>>>,
    /// Each lasts until a container has been removed.
    removals: TaskTracker,
}

impl Containers {
    /// Starts to remove the containers of daemons that have died.
    pub fn new(dirs: &Dirs, owner: &Owner) -> Self {
        let (engine_registry, removals) = (EngineRegistry::new(dirs, owner), TaskTracker::new());
        removals.spawn(engine_registry.clone().remove_orphans());
        Self { engine_registry, bundle: OnceCell::new(), open: Mutex::default(), removals }
    }

    /// Brings the pending changes of a workspace's containers up to date, and keeps them so while the result is held.
    pub async fn freeze(&self, workspace: &Path) -> Vec<OwnedMutexGuard<Tracker>> {
        let open: Vec<_> = lock(&self.open).iter().filter_map(Weak::upgrade).collect();
        let mut frozen = Vec::new();
        for container in open.iter().filter(|container| container.workspace == workspace) {
            if let Changes::Copied(tracker) = &container.changes {
                let mut locking = pin!(Arc::clone(tracker).lock_owned());
                let mut tracker = match tokio::time::timeout(LAST_LOOK, &mut locking).await {
                    Ok(tracker) => tracker,
                    Err(_) => {
                        std::mem::take(&mut *lock(&container.interrupt_looks)).cancel();
                        locking.await
                    }
                };
                tracker.refresh(&container.init, LAST_LOOK).await;
                frozen.push(tracker);
            }
        }
        frozen
    }

    /// Waits until every container is removed. Every session must have closed.
    pub async fn shut_down(&self) {
        self.engine_registry.stopping.cancel();
        self.removals.close();
        self.removals.wait().await;
        self.bundle.get().into_iter().for_each(Bundle::remove);
        self.engine_registry.remove_own().await;
    }
}

/// A running container, which a `yolo` session shares with its subagents.
pub struct Container {
    pub declared: palier_policy::Container,
    /// The session that it was made for.
    pub session_id: String,
    pub warnings: Vec<String>,
    workspace: PathBuf,
    pub init: ContainerInit,
    changes: Changes,
    /// Cancelled and replaced when the operator has waited too long for the looks that calls have begun.
    interrupt_looks: Mutex<CancellationToken>,
    /// The subagents that have yet to close.
    pub subagents: TaskTracker,
}

/// What becomes of changes to the workspace.
enum Changes {
    /// They are made to a copy, and wait to be applied.
    Copied(Arc<tokio::sync::Mutex<Tracker>>),
    /// They are made in place, and recorded for undo, unless this says why they cannot be.
    InPlace(Result<Arc<History>, String>),
}

/// What follows one call's changes. It must be given to [`Container::changes_since`].
pub struct Watch(io::Result<Option<CommandSet>>);

impl Containers {
    /// Starts a container for a session.
    pub async fn start(
        &self,
        histories: &Histories,
        settings: &SessionSettings,
        declared: &palier_policy::Container,
        workspace: &WorkspaceSpec,
        session_id: &str,
    ) -> io::Result<Arc<Container>> {
        let mut warnings = Vec::new();
        let (container_init, changes) = match declared.engine {
            Engine::Host => self.in_place(histories, settings, workspace).await?,
            _ => self.with_copy(histories, settings, declared, workspace, session_id, &mut warnings).await?,
        };
        let container = Arc::new(Container {
            declared: declared.clone(),
            session_id: session_id.to_owned(),
            warnings,
            workspace: workspace.path.clone(),
            init: container_init,
            changes,
            interrupt_looks: Mutex::default(),
            subagents: TaskTracker::new(),
        });
        let mut open = lock(&self.open);
        open.retain(|each| each.strong_count() > 0);
        open.push(Arc::downgrade(&container));
        Ok(container)
    }

    async fn in_place(
        &self,
        histories: &Histories,
        settings: &SessionSettings,
        workspace: &WorkspaceSpec,
    ) -> io::Result<(ContainerInit, Changes)> {
        evidence::check(Path::new("/"), &settings.homes).map_err(io::Error::other)?;
        if !settings.is_writable() {
            return Err(io::Error::other("with engine = \"host\", nothing could keep the workspace read-only"));
        }
        let history = match landlock_abi() {
            Ok(_) => histories.join(workspace).await.map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        history.iter().for_each(History::warm_up);
        Ok((ContainerInit::in_place(&self.removals, &self.engine_registry.stopping)?, Changes::InPlace(history)))
    }

    async fn with_copy(
        &self,
        histories: &Histories,
        settings: &SessionSettings,
        declared: &palier_policy::Container,
        workspace: &WorkspaceSpec,
        session_id: &str,
        warnings: &mut Vec<String>,
    ) -> io::Result<(ContainerInit, Changes)> {
        let store = &histories.store;
        let private = [&settings.homes[..], &settings.own_dirs, std::slice::from_ref(&workspace.path)].concat();
        let shared =
            engine_args::check(&declared.engine_args, &private, &settings.own_dirs).map_err(io::Error::other)?;
        let shared = words::some_of(shared.iter().map(|path| format!("{path:?}")));
        warnings.extend(shared.map(|paths| format!("engine_args lets the container write to the host, in {paths}")));
        let abi = landlock_abi().map_err(io::Error::other)?;
        let engine = engine::find(&declared.engine)?;
        // This has an apply keep to the profile's lists of secrets and protected files, however much later it comes.
        let history = histories.join(workspace).await?;
        let workspace = &WorkspaceSpec { secrets: history.secrets(), ..workspace.clone() };

        let bundle = self.bundle.get_or_try_init(|| Bundle::make(store.owner.dir.join("bundle"))).await?;
        self.engine_registry.register(&engine)?;
        let name = format!("palier-{session_id}");
        let arguments = engine::run_arguments(declared, &name, &self.engine_registry.label(), bundle);
        let container_init =
            ContainerInit::in_container(&self.removals, &self.engine_registry.stopping, &engine, &arguments, name)?;
        let copy_in = async {
            // The engine may have an image to pull.
            let inspect = container_init.ask(Task::Inspect);
            let inspected = tokio::time::timeout(limits::CONTAINER_START, inspect).await;
            if let Some(socket) = inspected.map_err(|_| io::Error::other("it did not start in time"))?? {
                return Err(io::Error::other(format!(
                    "{socket:.200?} in it is a socket of the host's, and none may be mounted"
                )));
            }
            let head = Head {
                id: session_id.to_owned(),
                workspace: workspace.path.clone(),
                sessions: vec![session_id.to_owned()],
                tool: "container".to_owned(),
                subject: settings.rights.name.clone(),
                seal: String::new(),
            };
            Tracker::copy_in(store, &container_init, head, abi, workspace, warnings).await
        };
        match copy_in.await {
            Ok(tracker) => Ok((container_init, Changes::Copied(Arc::new(tracker.into())))),
            Err(error) => {
                let error = container_init.exit_reason().await.map_or(error, io::Error::other);
                container_init.end().await;
                Err(error)
            }
        }
    }
}

impl Container {
    /// Why changes made in place cannot be undone, if they cannot.
    pub fn why_no_undo(&self) -> Option<&str> {
        if let Changes::InPlace(Err(why)) = &self.changes { Some(why) } else { None }
    }

    /// Comes before a call that may change the workspace.
    pub async fn watch(&self, head: Head, phase: Phase) -> Watch {
        Watch(match &self.changes {
            Changes::InPlace(Ok(history)) => CommandSet::begin(history, head, phase).await.map(Some),
            _ => Ok(None),
        })
    }

    /// Comes after it. If `hurry` is cancelled, what has changed in a copy is left for the next look.
    pub async fn changes_since(&self, Watch(record): Watch, hurry: &CancellationToken) -> CommandEffects {
        let found = match (&self.changes, record) {
            (Changes::Copied(tracker), _) => {
                let interrupt_looks = lock(&self.interrupt_looks).clone();
                let look = async { tracker.lock().await.look(&self.init, Depth::Events).await };
                let overdue = || Err(io::Error::other("the container took too long to say"));
                let look = async { interrupt_looks.run_until_cancelled(look).await.unwrap_or_else(overdue) };
                let looked = hurry.run_until_cancelled(look).await.unwrap_or_else(|| Ok(Default::default()));
                let looked = looked.map(|(deltas, notes)| (deltas.iter().collect(), notes));
                looked.map_err(|error| format!("what it changed could not be kept for `palier apply` yet: {error}"))
            }
            (_, Ok(None)) => Ok(Default::default()),
            (_, Ok(Some(record))) => {
                record.end().await.map_err(|error| format!("what it changed could not be recorded yet: {error}"))
            }
            (_, Err(error)) => Err(format!("what it changed is not listed, and cannot be undone: {error}")),
        };
        let (deltas, notes) = found.unwrap_or_else(|why| (Default::default(), vec![format!("Warning: {why}.")]));
        CommandEffects { deltas, notes, ..CommandEffects::default() }
    }

    /// Says that the container is gone, if that is why a task has failed.
    pub async fn why_gone(&self) -> Option<String> {
        let words = self.init.exit_reason().await?;
        Some(match self.changes {
            Changes::Copied(_) => format!(
                "The container is gone: {words}. Open a new session. What earlier calls changed in the workspace is \
                 kept, and `palier diff {}` shows it.",
                self.session_id
            ),
            Changes::InPlace(_) => format!("The session's worker is gone: {words}. Open a new session."),
        })
    }

    /// Keeps what it has changed, and removes it.
    pub async fn close(&self) {
        self.subagents.close();
        self.subagents.wait().await;
        if let Changes::Copied(tracker) = &self.changes {
            tracker.lock().await.close(&self.init, LAST_LOOK).await;
        }
        self.init.end().await;
    }
}
