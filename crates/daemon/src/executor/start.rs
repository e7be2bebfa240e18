//! Starting a session's executor. Any step that fails refuses the session.

use std::io;
use std::sync::Arc;

use palier_api::v1::{Enforcement, Gap};
use palier_policy::{Access, Dirs, Review, Tool};
use palier_workers::files;
use palier_workspace::WorkspaceSpec;
use tonic::Status;

use super::container::ContainerExecutor;
use super::file_workers::FileWorkers;
use super::host::HostExecutor;
use super::{Executor, Form, enforcement};
use crate::audit::Journal;
use crate::container::Containers;
use crate::directories::Directories;
use crate::history::Histories;
use crate::previews::Previews;
use crate::settings::SessionSettings;
use crate::shell::{Shell, Shells};
use crate::store::Store;
use crate::worker::{Worker, landlock_abi};

/// What the executors of all sessions share.
pub struct Executors {
    pub histories: Histories,
    pub shells: Shells,
    pub containers: Containers,
    pub previews: Previews,
}

/// An executor that is ready, and what a session says of it.
pub struct Ready {
    pub executor: Executor,
    /// What people are asked about, as far as this host allows what the profile chose.
    pub review: Review,
    pub enforcement: Enforcement,
    pub gaps: Vec<Gap>,
    pub warnings: Vec<String>,
}

impl Executors {
    pub fn new(dirs: &Dirs, histories: Histories, cgroup: Option<std::path::PathBuf>) -> Self {
        let store: &Store = &histories.store;
        let (shells, previews) = (Shells::new(dirs, store, cgroup), Previews::new(dirs, store));
        Self { shells, previews, containers: Containers::new(dirs, &store.owner), histories }
    }

    /// `worker` has no assignment yet. On the host it becomes the first file worker.
    pub async fn start(
        &self,
        worker: io::Result<Option<Worker>>,
        settings: &SessionSettings,
        workspace: WorkspaceSpec,
        journal: &Journal,
        parent: Option<&Executor>,
    ) -> Result<Ready, Status> {
        let ready = match &settings.rights.container {
            None => self.on_host(worker, settings, workspace, journal).await?,
            Some(declared) => {
                drop(worker);
                self.in_container(settings, declared, &workspace, journal, parent).await?
            }
        };
        let Some(Gap { remedy, .. }) = ready.gaps.first().filter(|_| settings.config.strict) else { return Ok(ready) };
        let names = Vec::from_iter(ready.gaps.iter().map(|gap| gap.name.as_str())).join(", ");
        Err(Status::failed_precondition(format!("strict = true, and the session would have gaps: {names}. {remedy}")))
    }

    async fn on_host(
        &self,
        worker: io::Result<Option<Worker>>,
        settings: &SessionSettings,
        workspace: WorkspaceSpec,
        journal: &Journal,
    ) -> Result<Ready, Status> {
        let abi = landlock_abi().map_err(|error| Status::failed_precondition(error.to_string()))?;
        let (rights, store) = (&settings.rights, self.histories.store.clone());
        // First, so that whatever is confined to these paths is confined to these directories.
        let directories = Directories::open(&workspace, settings.pointers.git_dir.as_deref())?;
        let (tools, rules) = (rights.tools, rights.file_rules().clone());
        let spec = files::Spec { abi, workspace: workspace.clone(), tools, rules };
        let mut history = None;
        if tools.iter().any(|tool| tool.changes_files() || tool == Tool::Bash) {
            // Reads need to know what is held, and must not be the first to ask a store that may be locked by then.
            history.insert(self.histories.join(&workspace).await?).held().await?;
        }
        let unconfined = |error| Status::failed_precondition(format!("the session cannot be confined: {error}"));
        let shell = match history.as_deref().filter(|_| tools.contains(Tool::Bash)) {
            Some(history) => Some(
                Shell::start(&self.shells, history, settings, abi, workspace.clone(), journal)
                    .await
                    .map_err(unconfined)?,
            ),
            None => None,
        };
        let worker = worker.map_err(unconfined)?;
        let files = FileWorkers::start(worker, spec, store.owner.clone(), shell.as_ref()).await.map_err(unconfined)?;

        let (mut review, mut warnings) = (Review::Commands, Vec::new());
        if let (Some(shell), Some(history)) = (&shell, &history) {
            if shell.can_write(&[]) {
                history.warm_up();
            }
            if rights.review == Review::Effects {
                match shell.why_no_previews(history).await {
                    None => review = Review::Effects,
                    Some(why) => warnings.push(format!(
                        "effects cannot be reviewed, since {why}: each command is approved before it runs instead"
                    )),
                }
            }
            warnings.extend_from_slice(shell.warnings());
        }
        let gaps = enforcement::gaps(settings, abi, shell.as_ref());
        let enforcement = enforcement::describe(settings, abi, shell.as_ref());
        let granted =
            settings.accesses.iter().filter_map(|it| if let Access::Write(path) = it { Some(path) } else { None });
        let writable = granted.chain([&rights.workspace]).cloned().collect();
        let redactor = shell.as_ref().map(Shell::redactor).unwrap_or_default();
        let ((seen, index, is_large), previews) = (Default::default(), self.previews.clone());
        let host = HostExecutor {
            workspace: rights.workspace.clone(),
            spec: workspace,
            directories,
            writable,
            files,
            shell,
            history,
            seen,
            index,
            is_large,
            store,
            previews,
        };
        let executor = Executor::new(Form::Host(host.into()), &rights.workspace, redactor);
        Ok(Ready { executor, review, enforcement, gaps, warnings })
    }

    /// Starts a container, or joins that of the parent.
    async fn in_container(
        &self,
        settings: &SessionSettings,
        declared: &palier_policy::Container,
        workspace: &WorkspaceSpec,
        journal: &Journal,
        parent: Option<&Executor>,
    ) -> Result<Ready, Status> {
        if let Some(fault) = &declared.fault {
            return Err(Status::failed_precondition(fault));
        }
        let unusable =
            |error| Status::failed_precondition(format!("[containers.{}] cannot be used: {error}", declared.name));
        let (container, subagent) = match parent.map(|parent| &parent.form) {
            Some(Form::Container(parent)) => (Arc::clone(&parent.container), Some(parent.container.subagents.token())),
            _ => {
                let started = self.containers.start(&self.histories, settings, declared, workspace, &journal.session);
                (started.await.map_err(unusable)?, None)
            }
        };
        let (gaps, warnings) = (enforcement::gaps_in(settings, &container), container.warnings.clone());
        let form = Form::Container(ContainerExecutor::new(container, subagent, settings, workspace).into());
        let executor = Executor::new(form, &workspace.path, Arc::default());
        Ok(Ready {
            executor,
            review: Review::Commands,
            enforcement: enforcement::describe_container(declared),
            gaps,
            warnings,
        })
    }

    /// Lets go of what has gone unused.
    pub fn expire(&self) {
        self.histories.expire();
    }

    /// Every session must have closed.
    pub async fn shut_down(&self) {
        self.containers.shut_down().await;
        self.histories.shut_down().await;
        self.histories.store.shut_down().await;
    }
}
