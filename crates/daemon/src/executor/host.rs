//! The executor on the host: file workers and a shell under the kernel's rules, with every change recorded.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use palier_api::v1::{ErrorCode, call_event};
use palier_channel::Reply;
use palier_launcher::{ETC, Layers};
use palier_policy::{Access, Tool};
use palier_sandbox::Isolation;
use palier_store::undo::{Phase, Request as Ask, Room, Shortage};
use palier_supervisor::CommandContext;
use palier_tools::{Anchors, FileCall};
use palier_types::{Held, Why, name, rebuildable};
use palier_workers::files::{Ran, Request};
use palier_workers::workspace::{LeftOut, Notable};
use palier_workspace::undo::BacklogPart;
use palier_workspace::{AgentsFiles, Clearance, Failure, Plan, WorkspaceSpec};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::file_workers::FileWorkers;
use super::request::{CommandSpec, FileJob, FileResult, Origin};
use super::seen_files::SeenFiles;
use crate::command::{Command, Io, Report};
use crate::directories::Directories;
use crate::history::{History, Index, Recording, Sharing, StoreAccess, supervision};
use crate::outcome::{Outcome, Stopped};
use crate::previews::Previews;
use crate::shell::{Launch, Process, Shell, hints};
use crate::store::Store;

pub struct HostExecutor {
    pub(super) workspace: PathBuf,
    pub(super) directories: Directories,
    /// The workspace, and the paths that the profile lets tools write.
    pub(super) writable: Vec<PathBuf>,
    pub(super) files: FileWorkers,
    /// Present exactly when the session has `bash`.
    pub(super) shell: Option<Shell>,
    /// Present exactly when the session can change files or run commands.
    pub(super) history: Option<Arc<History>>,
    pub(super) seen: SeenFiles,
    pub(super) spec: WorkspaceSpec,
    /// The index that watches the tree for file tools, once a file worker has found it large.
    pub(super) index: OnceCell<Arc<Index>>,
    pub(super) is_large: AtomicBool,
    pub store: Store,
    pub previews: Previews,
}

/// A command that is running, and what records its changes. A preview has no recording.
pub struct Started(Process, Option<Recording>);

impl HostExecutor {
    pub fn shell(&self) -> Outcome<&Shell> {
        self.shell.as_ref().ok_or_else(|| Stopped::denied(ErrorCode::ToolNotAllowed, "This session has no shell."))
    }

    pub fn history(&self) -> Outcome<&Arc<History>> {
        self.history
            .as_ref()
            .ok_or_else(|| Stopped::denied(ErrorCode::ToolNotAllowed, "This session cannot change its workspace."))
    }

    pub(super) fn anchors(&self) -> &Anchors {
        &self.files.anchors
    }

    pub(super) async fn check_directories(&self) -> Outcome<()> {
        self.directories
            .check()
            .await
            .map_err(|why| Stopped::error(ErrorCode::Conflict, format!("Nothing was done: {why}.")))
    }

    pub(super) async fn plan(&self, job @ FileJob { call, .. }: FileJob<'_>) -> Outcome<Result<Plan, Failure>> {
        self.check_directories().await?;
        let files = self.agents_files(call).await?;
        self.ask_worker(job, |reply| Request::Plan(call, files, reply), &mut self.store_access()).await
    }

    pub(super) async fn read(&self, job @ FileJob { call, .. }: FileJob<'_>, clearance: Clearance) -> FileResult {
        self.check_directories().await?;
        if call.subject().starts_with(ETC) {
            self.files.follow_etc();
        }
        let files = self.agents_files(call).await?;
        let run = |reply| Request::Run(call, files, None, clearance, reply);
        let Ran { result, seen, .. } = self.ask_worker(job, run, &mut self.store_access()).await?;
        if let Some(seen) = seen.filter(|_| self.history.is_some()) {
            self.seen.remember(&seen);
        }
        Ok(result)
    }

    /// The worker stores the old contents before it changes them. If it does not then report success, the files are
    /// read to find out how far it came.
    pub(super) async fn change(
        &self,
        job @ FileJob { call, .. }: FileJob<'_>,
        clearance: Clearance,
        origin: Origin<'_>,
    ) -> FileResult {
        let (history, files, id) = (self.history()?, self.agents_files(call).await?, origin.head.id.clone());
        let may_move = matches!(call.tool(), Tool::MovePath | Tool::ApplyPatch);
        let sharing = if may_move { Sharing::Exclusive } else { Sharing::Shared };
        let _locked = history.lock_tree(sharing).await?;
        history.note_changes(None).await;
        let mut access = self.store_access().opening(origin.head.clone(), Phase::Writing, Room::Required);
        let notable = self.notable(history).await;
        let ran = self.ask_worker(job, |reply| Request::Run(call, files, notable, clearance, reply), &mut access).await;
        self.is_large.store(ran.as_ref().is_ok_and(|ran| ran.is_large), Ordering::Relaxed);
        let (mut done, seen) = ran.map_or_else(|stopped| (Err(stopped), None), |ran| (Ok(ran.result), ran.seen));
        let Some(set) = access.set() else { return done };
        if matches!(done, Ok(Ok(_) | Err(Failure::Held(_)))) {
            history.note_changes(Some(set)).await;
            // A set that is left open for long could be taken for a torn write after a crash. An idle store closes it at once.
            let finish = |reply| Ask::Finish(set, Vec::new(), reply);
            if self.store.is_busy() { drop(self.store.ask(finish).await) } else { self.store.tell(finish) }
        } else if let Err(error) = history.settle(set, &id).await {
            tracing::warn!(%error, "a change could not be closed, and is left for the next start");
        }
        if let (Ok(Ok(done)), Some(seen)) = (&mut done, seen)
            && let Some(warning) = self.seen.after_write(&seen, &origin.head, &self.store).await
        {
            done.note = format!("{warning} {}", done.note).trim_end().to_owned();
        }
        done
    }

    /// The notable entries of a large workspace, as its worker has them. Without these, a file worker checks every directory.
    async fn notable(&self, history: &History) -> Option<Notable> {
        self.is_large.load(Ordering::Relaxed).then_some(())?;
        let find = async || match &self.shell {
            Some(shell) => shell.index(&[]),
            None => history.index_of(self.spec.clone()).await,
        };
        self.index.get_or_try_init(find).await.ok()?.notable().await.ok()
    }

    /// The held files that a call may meet, and the secrets that agents made.
    async fn agents_files(&self, call: &FileCall) -> Outcome<AgentsFiles> {
        let Some(history) = &self.history else { return Ok(AgentsFiles::default()) };
        let (held, own) = (history.held().await?, self.store.own_secrets());
        let is_near = |path: &PathBuf| self.writable.iter().any(|root| path.starts_with(root));
        let path = name::unescape(call.subject());
        let may_meet = |held: &&Held| call.tool() == Tool::ApplyPatch || held.path.file_name() == path.file_name();
        Ok(AgentsFiles {
            held: held.iter().filter(may_meet).cloned().collect(),
            own_secrets: own.iter().filter(|(_, path)| is_near(path)).map(|(mark, _)| *mark).collect(),
        })
    }

    fn store_access(&self) -> StoreAccess {
        StoreAccess::new(&self.store, &self.workspace).within(self.writable.clone())
    }

    async fn ask_worker<'a, T: DeserializeOwned>(
        &self,
        job: FileJob<'_>,
        request: impl FnOnce(Reply<T>) -> Request<&'a FileCall>,
        access: &mut StoreAccess,
    ) -> Outcome<T> {
        self.files.ask(request, job, access).await.map_err(|error| {
            tracing::warn!(%error, "a file worker failed");
            Stopped::error(
                ErrorCode::Unavailable,
                format!("The file worker failed: {error}. The next call gets a new one."),
            )
        })
    }

    /// Waits until the workspace's checkpoint is current, and tells a streaming client how far it has come. If the store
    /// has no room for it, a command can still run under a supervisor.
    pub async fn checkpoint(&self, origin: &Origin<'_>, part: BacklogPart) -> Outcome<Option<Shortage>> {
        let history = self.history()?;
        let mut progress = history.watch_progress();
        let relay = async {
            while progress.changed().await.is_ok() {
                let so_far = *progress.borrow_and_update();
                // A client that does not read must not hold up the checkpoint.
                origin
                    .events
                    .iter()
                    .for_each(|events| drop(events.try_send(call_event::Kind::Progress(so_far).into())));
            }
            std::future::pending().await
        };
        let done = tokio::select! {
            biased;
            () = origin.cancelled.cancelled() => return Err(Stopped::cancelled()),
            done = history.catch_up(part) => done,
            never = relay => never,
        };
        let (code, why) = match done {
            Ok(Some(shortage)) if self.shell()?.why_unsupervised().is_some() => (ErrorCode::NoSpace, shortage.message),
            Ok(shortage) => return Ok(shortage),
            Err(error) => (ErrorCode::Failed, error.to_string()),
        };
        Err(Stopped::error(code, format!("The command did not run, since it could not be undone: {why}.")))
    }

    /// Checkpoints the workspace, and starts the command under masks that are current.
    pub(super) async fn start_command(&self, spec: CommandSpec, origin: Origin<'_>) -> Outcome<Started> {
        let (shell, history) = (self.shell()?, self.history()?);
        let written = |access: &Access| if let Access::Write(path) = access { Some(path.clone()) } else { None };
        history.cover(spec.extra.iter().filter_map(written).collect()).await?;
        let can_change = shell.can_write(&spec.extra);
        // A supervisor has each file read before it changes it.
        let part = if shell.why_unsupervised().is_none() { BacklogPart::Nothing } else { BacklogPart::all() };
        let shortage = if can_change { self.checkpoint(&origin, part).await? } else { None };
        let record = (history, origin.head, spec.phase());
        let index = shell.index(&spec.extra)?;
        let mut launch = self.launch_of(spec, &index, None).await?;
        let guarding = index.guarding();
        launch.context.lacks_room = shortage.is_some();
        let recording = match shortage {
            Some(shortage) => Box::pin(Recording::begin_without_room(index, record, shortage)).await,
            None => Recording::begin(index, can_change.then_some(record), guarding).await,
        };
        let mut recording = recording.map_err(did_not_run)?;
        launch.context.has_backlog = recording.has_backlog();
        recording.discarded = shell.wrap.as_ref().map(|wrap| wrap.discarded.clone());
        recording.puts_back = shell.spec().isolation == Isolation::LandlockOnly && shell.why_unsupervised().is_some();
        match shell.launch(launch, &recording.snapshot).await {
            Ok(process) => Ok(Started(process, Some(recording))),
            Err(error) => {
                recording.end().await;
                Err(did_not_run(error))
            }
        }
    }

    /// Starts a command on a copy of the workspace. Its writes go to layers in `dir`.
    pub async fn start_preview(&self, spec: CommandSpec, dir: PathBuf) -> Outcome<Started> {
        let shell = self.shell()?;
        let index = shell.index(&[])?;
        let snapshot = index.masks().await?;
        let layers = Layers { dir, foreign_dirs: index.foreign_dirs().await? };
        let process = shell.launch(self.launch_of(spec, &index, Some(layers)).await?, &snapshot).await;
        Ok(Started(process.map_err(did_not_run)?, None))
    }

    /// Call it before the command's recording begins, since it notes the time from which changes may be unrecorded.
    async fn launch_of(&self, spec: CommandSpec, index: &Index, preview: Option<Layers>) -> Outcome<Launch> {
        let CommandSpec { command, cwd, has_input, terminal, is_job, is_wrapped, variables, extra, .. } = spec;
        let history = self.history()?;
        let left_out = history.left_out();
        let unlisted = left_out.iter().filter(|LeftOut(_, why)| matches!(why, Why::Rebuildable | Why::Excluded));
        // A supervisor knows the usual names by itself, and a large project has thousands of those.
        let is_usual = |dir: &&PathBuf| dir.file_name().is_some_and(rebuildable::is_named);
        let unlisted = unlisted.map(|LeftOut(dir, _)| dir).filter(|dir| !is_usual(dir)).cloned().collect();
        let held = history.held().await?.to_vec();
        let excluded = left_out.iter().filter(|it| it.1 == Why::Excluded).map(|it| it.0.clone()).collect();
        let context = CommandContext {
            held,
            since: supervision::file_time(),
            unlisted,
            excluded,
            is_job,
            is_wrapped,
            ..CommandContext::default()
        };
        let directories = index.directories.clone();
        Ok(Launch { command, cwd, variables, extra, has_input, terminal, preview, context, directories })
    }

    pub async fn run_command(&self, Started(process, recording): Started, command: &Command, io: Io<'_>) {
        let shell = self.shell.as_ref().expect("the shell started the command");
        shell.run(process, recording, command, io).await;
    }

    pub(super) fn report(&self, command: &Command, cwd: &Path, next: &Path) -> Outcome<Report> {
        let shell = self.shell()?;
        command.report(&self.workspace, next, |finish, stdout, stderr| {
            let facts = finish.notes(&shell.spec().limits, "The profile sets that with [palier]", command.reader);
            // What a wrapped agent has printed is a conversation, in which any error has been dealt with long ago.
            if shell.wrap.is_some() {
                return facts;
            }
            [facts, hints::guesses(shell, finish, command.reader, cwd, stdout, stderr)].concat()
        })
    }

    pub(super) fn expire(&self) {
        self.files.rest();
        self.shell.iter().for_each(Shell::rest);
    }

    pub(super) async fn shut_down(&self) {
        self.files.clear();
        if let Some(shell) = &self.shell {
            shell.shut_down().await;
        }
    }
}

fn did_not_run(error: std::io::Error) -> Stopped {
    Stopped::error(ErrorCode::Failed, format!("The command did not run: {error}."))
}
