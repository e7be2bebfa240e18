//! A session's shell, as the daemon drives it.

mod account;
mod cgroup;
pub mod hints;
mod interception;
mod launch;
mod network;
mod network_log;
mod paths;
mod ports;
mod processes;
mod run;
mod scratch;
mod spec;
mod worktrees;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use palier_launcher::{Exposure, Reach, Spec, Stamps, Unready};
use palier_planner::Ready;
use palier_policy::{Access, Dirs, TierChoice};
use palier_proxy::Asker;
use palier_sandbox::{Abi, Isolation};
use palier_supervisor::monitor::{VariableChanges, Variables};
use palier_tools::Anchors;
use palier_workers::workspace::View;
use palier_workspace::{Guarding, ShellFiles, WorkspaceSpec};
pub use scratch::{ScratchHandles, ScratchSlot};
pub use spec::spec_of;

pub use self::cgroup::delegated_cgroup;
pub use self::interception::interception;
pub use self::launch::{Launch, Process};
use self::network::Gateway;
pub use self::network::user_of;
use self::processes::{Monitor, start_launcher};
use crate::audit::Journal;
use crate::history::{History, Index, Store};
use crate::redact::Redactor;
use crate::settings::SessionSettings;
use crate::sync::lock;
use crate::task::unblock;
use crate::worker::Worker;
use crate::wrap::Wrap;

/// What the shells of all sessions share.
pub struct Shells {
    dirs: Dirs,
    store: Store,
    /// The cgroup under which commands get their own, if one was delegated.
    cgroup: Option<PathBuf>,
    /// The best isolation that has worked. A failure to have it again refuses the session: an agent that uses up the
    /// namespaces must not be able to move the next session to the weaker tier.
    best: Mutex<Isolation>,
}

impl Shells {
    /// `cgroup` is what [`delegated_cgroup`] found.
    pub fn new(dirs: &Dirs, store: &Store, cgroup: Option<PathBuf>) -> Self {
        Self { dirs: dirs.clone(), store: store.clone(), cgroup, best: Mutex::new(Isolation::LandlockOnly) }
    }

    fn note_working(&self, isolation: Isolation) {
        let mut best = lock(&self.best);
        *best = isolation.min(*best);
    }
}

/// A launcher, and the state that carries over from one command to the next.
pub struct Shell {
    spec: Spec,
    ready: Ready,
    /// The better kinds of isolation that were tried, and why each failed.
    unavailable: Vec<(Isolation, String)>,
    redactor: Arc<Redactor>,
    index: Arc<Index>,
    store: Store,
    gateway: Gateway,
    /// `None` after the launcher has died, until the next command starts another.
    launcher: tokio::sync::Mutex<Option<Worker>>,
    /// Monitors whose next shell is confined and waiting for its command.
    idle: Mutex<VecDeque<Monitor>>,
    /// The host's sockets that lay in exposed directories when the session opened. The index covers only the
    /// workspace and the grants, where sockets come and go; these are the system's and the toolchains'.
    host_sockets: Vec<PathBuf>,
    /// The placeholders that the launcher has last been told to have.
    worktrees: Mutex<Vec<PathBuf>>,
    /// Why previews cannot be had, once that has been tried.
    why_no_previews: tokio::sync::OnceCell<Option<String>>,
    /// What the next command starts with, if the profile has `keep_variables`.
    variables: Option<Mutex<Variables>>,
    pub scratch: ScratchSlot,
    /// Present if it is for a wrapped program.
    pub wrap: Option<Wrap>,
}

impl Shell {
    /// Starts a launcher on the best tier that works here.
    pub async fn start(
        shells: &Shells,
        history: &History,
        settings: &SessionSettings,
        abi: Abi,
        workspace: WorkspaceSpec,
        journal: &Journal,
    ) -> io::Result<Self> {
        let gateway = Gateway::new(settings, abi, journal.clone())?;
        let choices: &[_] = match settings.config.tier {
            TierChoice::Auto => &[Isolation::Namespaces, Isolation::Supervised, Isolation::LandlockOnly],
            TierChoice::Namespaces => &[Isolation::Namespaces],
            TierChoice::Landlock => &[Isolation::Supervised, Isolation::LandlockOnly],
        };
        let (account, mut unavailable) = (unblock(account::account_lines).await, Vec::new());
        let (spec, (launcher, mut ready, scratch)) = loop {
            let isolation = choices[unavailable.len()];
            let spec = Spec {
                account: account.clone(),
                credentials: gateway.credentials.clone(),
                ..spec_of(&shells.dirs, settings, abi, isolation, shells.cgroup.clone())?
            };
            let may_fall_back = choices.last() != Some(&isolation) && *lock(&shells.best) != isolation;
            match start_launcher(&spec, &gateway).await? {
                Ok(started) => break (spec, started),
                Err(Unready::Unavailable(why)) if may_fall_back => unavailable.push((isolation, why)),
                Err(Unready::Unavailable(why) | Unready::Failed(why)) => return Err(io::Error::other(why)),
            }
        };
        shells.note_working(spec.isolation);
        gateway.trust(std::mem::take(&mut ready.found.trusted));
        if spec.credentials.is_some() && spec.proxy().is_none() {
            let why = "with an open network, or the gap `hosts`, there is no proxy to put their values in";
            ready.warnings.push(format!("commands get only the placeholders of credentials: {why}"));
        }

        let guarding = if ready.why_unsupervised.is_none() { Guarding::Supervisor } else { Guarding::Mounts };
        let index = history.index(View { workspace, repository: ready.found.repository.clone(), guarding })?;
        index.warm_up().await?;
        let redactor = Arc::clone(&journal.redactor);
        redactor.learn(&ready.secrets);
        Ok(Self {
            host_sockets: network::host_sockets(&spec, &ready.exposed),
            launcher: Some(launcher).into(),
            idle: Mutex::default(),
            worktrees: Mutex::default(),
            why_no_previews: tokio::sync::OnceCell::new(),
            variables: settings.rights.keep_variables.then(Mutex::default),
            scratch: ScratchSlot::new(scratch),
            wrap: settings.wrap.clone(),
            spec,
            ready,
            unavailable,
            redactor,
            index,
            store: shells.store.clone(),
            gateway,
        })
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// What commands can reach.
    pub fn exposed(&self) -> &[Exposure] {
        &self.ready.exposed
    }

    /// What the file tools get of that.
    pub fn files(&self) -> &ShellFiles {
        &self.ready.found.files
    }

    /// What tells that files in `/etc` have been replaced, as it was when the session opened.
    pub fn etc(&self) -> &Stamps {
        &self.ready.etc
    }

    /// What `~` and `$TMPDIR` are to commands.
    pub fn anchors(&self) -> Anchors {
        Anchors { home: self.ready.home.clone().map(Into::into), tmp: Some(self.spec.places.tmp.clone()) }
    }

    /// The index for a command that has `extra`.
    pub fn index(&self, extra: &[Access]) -> io::Result<Arc<Index>> {
        self.index.widen(extra)
    }

    /// Whether a command that has `extra` can change anything that undo covers.
    pub fn can_write(&self, extra: &[Access]) -> bool {
        self.spec.grants.iter().chain([&self.spec.workspace]).any(|had| had.reach == Reach::Write)
            || extra.iter().any(|access| matches!(access, Access::Write(_)))
    }

    /// Has the proxy turn to `asker` for a host that is not granted, until that is dropped.
    pub fn ask_about_hosts(&self, asker: &Arc<Asker>) {
        self.gateway.proxy.ask_about_hosts(asker);
    }

    pub fn warnings(&self) -> &[String] {
        &self.ready.warnings
    }

    /// Why `isolation` was tried and failed, as in "cannot make a user namespace".
    pub fn why_unavailable(&self, isolation: Isolation) -> Option<&str> {
        self.unavailable.iter().find(|(tried, _)| *tried == isolation).map(|(_, why)| &**why)
    }

    /// Why commands have no supervisor, as in "cannot get a seccomp listener".
    pub fn why_unsupervised(&self) -> Option<&str> {
        self.ready.why_unsupervised.as_deref()
    }

    pub fn redactor(&self) -> Arc<Redactor> {
        Arc::clone(&self.redactor)
    }

    /// What the next command starts with, if the session keeps variables.
    pub fn variables(&self) -> Option<Variables> {
        self.variables.as_ref().map(|kept| lock(kept).clone())
    }

    /// Takes in what a command did to its variables.
    pub fn keep_variables(&self, changes: &VariableChanges) {
        self.variables.iter().for_each(|kept| lock(kept).update(changes));
    }

    /// Ends the launcher, and waits until it has removed the session's directories. Every command must have ended.
    pub async fn shut_down(&self) {
        lock(&self.idle).clear();
        self.gateway.close().await;
        if let Some(launcher) = self.launcher.lock().await.take() {
            launcher.finish().await;
        }
    }
}
