//! Where a session's tools run, and starting them there.

use std::io;
use std::sync::Arc;

use palier_api::v1::{Enforcement, Gap};
use palier_policy::{Container, Review, Tool};
use palier_workers::files;
use palier_workspace::WorkspaceSpec;
use tonic::Status;

use super::file_workers::FileWorkers;
use super::{Journal, Session, SessionSettings, enforcement};
use crate::Daemon;
use crate::container::Guest;
use crate::history::History;
use crate::shell::{Jobs, Shell};

/// Where a session's tools run.
pub enum Executor {
    /// On the host, held by the kernel. There is a shell exactly when the session has `bash`.
    Confined(Box<FileWorkers>, Option<Box<Shell>>),
    /// In a container: `yolo`, and every subagent of it.
    Contained(Box<Guest>),
}

/// A executor that is ready, and what a session says of it.
pub struct Ready {
    pub executor: Executor,
    pub history: Option<Arc<History>>,
    pub review: Review,
    pub enforcement: Enforcement,
    pub gaps: Vec<Gap>,
    pub warnings: Vec<String>,
}

impl Executor {
    pub(super) async fn start(
        daemon: &Daemon,
        settings: &SessionSettings,
        workspace: WorkspaceSpec,
        journal: &Journal,
        parent: Option<&Session>,
    ) -> Result<Ready, Status> {
        let runs_commands = settings.rights.tools.contains(Tool::Bash) || settings.rights.container.is_some();
        let warnings = if runs_commands { settings.note_writable(&daemon.dirs)? } else { Vec::new() };
        match &settings.rights.container {
            None => {
                let ready = confined(daemon, settings, workspace, journal).await?;
                Ok(Ready { warnings: [warnings, ready.warnings].concat(), ..ready })
            }
            Some(declared) => contained(daemon, settings, declared, &workspace, journal, parent).await,
        }
    }

    pub fn files(&self) -> io::Result<&FileWorkers> {
        match self {
            Self::Confined(files, _) => Ok(files),
            Self::Contained(_) => Err(io::Error::other("the session has none on the host")),
        }
    }

    /// The shell on the host, if there is one.
    pub fn shell(&self) -> Option<&Shell> {
        if let Self::Confined(_, shell) = self { shell.as_deref() } else { None }
    }

    pub fn guest(&self) -> Option<&Guest> {
        if let Self::Contained(guest) = self { Some(guest) } else { None }
    }

    pub fn jobs(&self) -> Option<&Jobs> {
        self.shell().map(|shell| &shell.jobs).or(self.guest().map(|guest| &guest.jobs))
    }

    /// Ends the workers. Every call and job must have ended.
    pub(super) async fn shut_down(&self) {
        match self {
            Self::Confined(files, shell) => {
                files.clear();
                if let Some(shell) = shell {
                    shell.shut_down().await;
                }
            }
            Self::Contained(guest) => guest.leave().await,
        }
    }
}

async fn confined(
    daemon: &Daemon,
    settings: &SessionSettings,
    workspace: WorkspaceSpec,
    journal: &Journal,
) -> Result<Ready, Status> {
    let abi = crate::worker::landlock_abi().map_err(|error| Status::failed_precondition(error.to_string()))?;
    let tools = settings.rights.tools;
    let spec = files::Spec { abi, workspace: workspace.clone(), tools, rules: settings.rights.file_rules().clone() };
    let can_change = tools.iter().any(|tool| tool.changes_files() || tool == Tool::Bash);
    let history = if can_change { Some(daemon.histories.join(&workspace).await?) } else { None };
    // Reads need to know what is held, and must not be the first to ask a store that may be locked by then.
    if let Some(history) = &history {
        history.held().await?;
    }
    let unconfined = |error| Status::failed_precondition(format!("the session cannot be confined: {error}"));
    let shell = match tools.contains(Tool::Bash) {
        true => Some(Shell::start(daemon, settings, abi, workspace, journal).await.map_err(unconfined)?),
        false => None,
    };
    let files = FileWorkers::start(spec, daemon.histories.store.owner.clone(), shell.as_ref());
    let files = files.await.map_err(unconfined)?;
    let gaps = enforcement::gaps(settings, abi, shell.as_ref());
    check_strict(settings, &gaps)?;

    let (mut review, mut warnings) = (Review::Commands, Vec::new());
    if let (Some(shell), Some(history)) = (&shell, &history) {
        if shell.can_change_workspace(&[]) {
            history.warm_up();
        }
        if settings.rights.review == Review::Effects {
            match shell.why_no_previews(history).await {
                None => review = Review::Effects,
                Some(why) => warnings.push(format!(
                    "effects cannot be reviewed, since {why}: each command is approved before it runs instead"
                )),
            }
        }
    }
    warnings.extend(shell.iter().flat_map(Shell::warnings).cloned());
    let enforcement = enforcement::describe(settings, abi, shell.as_ref());
    Ok(Ready {
        executor: Executor::Confined(files.into(), shell.map(Box::new)),
        history,
        review,
        enforcement,
        gaps,
        warnings,
    })
}

async fn contained(
    daemon: &Daemon,
    settings: &SessionSettings,
    declared: &Container,
    workspace: &WorkspaceSpec,
    journal: &Journal,
    parent: Option<&Session>,
) -> Result<Ready, Status> {
    if let Some(fault) = &declared.fault {
        return Err(Status::failed_precondition(fault));
    }
    let parent = parent.and_then(|parent| parent.executor.guest());
    let guest = Guest::enter(daemon, settings, declared, workspace, &journal.session, parent).await;
    let unusable =
        |error| Status::failed_precondition(format!("[containers.{}] cannot be used: {error}", declared.name));
    let guest = guest.map_err(unusable)?;
    let gaps = enforcement::gaps_in(settings, &guest.container);
    check_strict(settings, &gaps)?;
    let (enforcement, warnings) = (enforcement::describe_container(declared), guest.container.warnings.clone());
    Ok(Ready {
        executor: Executor::Contained(guest.into()),
        history: None,
        review: Review::Commands,
        enforcement,
        gaps,
        warnings,
    })
}

fn check_strict(settings: &SessionSettings, gaps: &[Gap]) -> Result<(), Status> {
    let Some(Gap { remedy, .. }) = gaps.first().filter(|_| settings.config.strict) else { return Ok(()) };
    let names = Vec::from_iter(gaps.iter().map(|gap| gap.name.as_str())).join(", ");
    Err(Status::failed_precondition(format!("strict = true, and the session would have gaps: {names}. {remedy}")))
}
