//! Getting a monitor whose masks are fresh, and starting a command in it.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use palier_api::v1::TerminalSize;
use palier_launcher::{Layers, Order, Preparation, Reach, Report, Request, Unready, Variables, remove_tree, resize};
use palier_policy::{Access, Hosts};
use palier_sandbox::{Isolation, Role};
use palier_supervisor::CommandContext;
use palier_workers::index::Snapshot;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::command::{Process, Streams};
use super::input::{Stdin, rows_and_columns};
use super::interception::interception;
use super::network::Loan;
use super::spec::exposure_of;
use super::{Shell, start_host};
use crate::history::History;
use crate::worker::{Link, Worker};
use crate::{id, lock};

/// A command to start.
pub struct Launch {
    pub command: String,
    pub cwd: PathBuf,
    /// What earlier commands have left, if the session keeps variables.
    pub variables: Option<Variables>,
    /// What people have granted it beyond the profile.
    pub extra: Vec<Access>,
    /// Whether anything will be written to its standard input.
    pub has_input: bool,
    pub terminal: Option<TerminalSize>,
    /// Makes it a preview, from which `extra` is withheld like every other grant.
    pub preview: Option<Layers>,
    pub context: CommandContext,
}

/// How many monitors wait. With two, one gets its next process ready while the other runs a command.
const IDLE_MONITORS: usize = 2;

/// How long they wait. Each takes a megabyte or two, and saves a few milliseconds.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// The daemon's end of a monitor.
pub(super) struct Monitor {
    pub control: Link,
    /// Where its supervisor asks.
    pub questions: Arc<tokio::sync::Mutex<Link>>,
    pub preparation: Preparation,
    /// Equal masks are not enough: a mask is lost when its file is replaced, and then the snapshot is a new one.
    pub snapshot: Arc<Snapshot>,
    idle_since: Instant,
}

impl Shell {
    /// Starts a command, under masks that must be current.
    pub async fn launch(&self, launch: Launch, snapshot: &Arc<Snapshot>) -> io::Result<Process> {
        self.show_worktrees().await?;
        let loan = if launch.preview.is_none() { self.lend_hosts(&launch.extra).await? } else { None };
        let (monitor, streams) = self.start_under(snapshot, &launch, loan.as_ref()).await?;
        Ok(Process { monitor, streams, loan, started: Instant::now() })
    }

    /// Why commands cannot be run on a copy here, as the rest of a sentence. It is found out by trying, once.
    pub async fn why_no_previews(&self, history: &History) -> Option<&str> {
        let try_one = async || {
            if self.spec.isolation == Isolation::LandlockOnly {
                return Some("an overlay needs user namespaces".to_owned());
            } else if self.spec.workspace.reach != Reach::Write {
                return Some("the workspace is read-only".to_owned());
            }
            let dir = history.layers().join(id::new('t'));
            let preparation = Preparation { preview: Some(Layers { dir: dir.clone() }), ..Default::default() };
            let no_masks = Arc::new(Snapshot::default());
            let report = async { self.prepare(preparation, &no_masks).await?.control.receive().await }.await;
            tokio::task::spawn_blocking(move || remove_tree(&dir));
            match report {
                Ok(Report::Failed(why)) => Some(format!("this host has no overlay for the workspace ({why})")),
                report => report.err().map(|error| error.to_string()),
            }
        };
        self.why_no_previews.get_or_init(try_one).await.as_deref()
    }

    async fn start_under(
        &self,
        snapshot: &Arc<Snapshot>,
        launch: &Launch,
        loan: Option<&Loan>,
    ) -> io::Result<(Monitor, Streams)> {
        let preparation = self.preparation(snapshot, launch, loan);
        let idle = launch.preview.is_none().then(|| {
            let mut idle = lock(&self.idle);
            idle.retain(|monitor| Arc::ptr_eq(&monitor.snapshot, snapshot));
            idle.iter().position(|monitor| monitor.preparation == preparation).and_then(|at| idle.remove(at))
        });
        // One that cannot take the order has died unused, so a new one can safely be tried.
        if let Some(mut monitor) = idle.flatten()
            && let Ok(streams) = start(&mut monitor.control, launch).await
        {
            // A session that has run two commands under the same masks will probably run more.
            if lock(&self.idle).is_empty()
                && let Ok(second) = self.prepare(preparation, snapshot).await
            {
                self.retain(second);
            }
            return Ok((monitor, streams));
        }
        let mut monitor = self.prepare(preparation, snapshot).await?;
        let streams = start(&mut monitor.control, launch).await?;
        Ok((monitor, streams))
    }

    /// Keeps a monitor that runs nothing for a later command. A loan, a terminal or a preview is for one command only.
    pub(super) fn retain(&self, monitor: Monitor) {
        let mut idle = lock(&self.idle);
        let Preparation { proxy_token, terminal, preview, .. } = &monitor.preparation;
        if proxy_token.is_none() && !terminal && preview.is_none() {
            idle.push_back(Monitor { idle_since: Instant::now(), ..monitor });
            let excess = idle.len().saturating_sub(IDLE_MONITORS);
            idle.drain(..excess);
        }
    }

    /// Lets go of the monitors that have waited for long.
    pub fn rest(&self) {
        lock(&self.idle).retain(|monitor| monitor.idle_since.elapsed() < IDLE_TIME);
    }

    fn preparation(&self, snapshot: &Snapshot, launch: &Launch, loan: Option<&Loan>) -> Preparation {
        let extra: Vec<_> = launch.extra.iter().filter_map(exposure_of).collect();
        let mut masks = snapshot.masks.clone();
        masks.hidden.extend_from_slice(&self.host_sockets);
        let is_granted = |path: &PathBuf| {
            self.spec.grants.iter().chain(&extra).any(|had| had.reach == Reach::Socket && had.path == *path)
        };
        // The root has already blanked Palier's own directories, and has put the commands' own inside them.
        let is_palier = |path: &PathBuf| self.spec.own_dirs.iter().any(|dir| path.starts_with(dir));
        masks.hidden.retain(|path| !is_granted(path) && !is_palier(path));
        masks.read_only.retain(|path| !is_palier(path));
        let proxy_token = loan.map(|loan| loan.lease.token().to_owned());
        let has_held = !launch.context.held.is_empty();
        let interception =
            self.why_unsupervised().is_none().then(|| interception(&launch.command, &launch.cwd, has_held, &masks));
        Preparation {
            masks,
            extra,
            proxy_token,
            interception,
            terminal: launch.terminal.is_some(),
            preview: launch.preview.clone(),
        }
    }

    async fn lend_hosts(&self, extra: &[Access]) -> io::Result<Option<Loan>> {
        let hosts = extra.iter().filter_map(|access| if let Access::Host(hosts) = access { Some(hosts) } else { None });
        let hosts = hosts.fold(Hosts::default(), |all, more| all.union(more));
        if hosts.is_empty() || !self.has_private_network() {
            return Ok(None);
        }
        let mut host = self.host.lock().await;
        Ok(Some(self.gateway.lend(hosts, self.revive(&mut host).await?).await?))
    }

    /// Whether commands have a loopback of their own, and a proxy.
    pub fn has_private_network(&self) -> bool {
        Role::Command(self.spec.isolation, self.spec.network).has_private_network()
    }

    /// Has the host fork a monitor. It gets ready by itself, and reads its first order when it is.
    async fn prepare(&self, preparation: Preparation, snapshot: &Arc<Snapshot>) -> io::Result<Monitor> {
        let ((control, theirs), (questions, supervisors)) = (Link::pair()?, Link::pair()?);
        let lock = self.store.tree_lock(&self.spec.workspace.path)?;
        let files = [theirs.as_fd(), supervisors.as_fd(), lock.as_fd()];
        let request = Request::Prepare(preparation.clone().into());
        let mut host = self.host.lock().await;
        if self.revive(&mut host).await?.link.send(&request, &files).await.is_err() {
            tracing::warn!("the launcher died; starting another");
            *host = None;
            self.revive(&mut host).await?.link.send(&request, &files).await?;
        }
        Ok(Monitor {
            control,
            questions: Arc::new(questions.into()),
            preparation,
            snapshot: Arc::clone(snapshot),
            idle_since: Instant::now(),
        })
    }

    /// The host, or a new one on the same tier if it has died.
    async fn revive<'a>(&self, slot: &'a mut Option<Worker>) -> io::Result<&'a mut Worker> {
        let host = match slot.take() {
            Some(host) => host,
            None => match start_host(&self.spec, &self.gateway).await? {
                Ok((mut host, ready, scratch))
                    if ready.repository == self.ready.repository && ready.secrets == self.ready.secrets =>
                {
                    let placeholders = Request::Placeholders(lock(&self.worktrees).clone());
                    host.link.send(&placeholders, &[]).await?;
                    self.scratch.set(scratch);
                    host
                }
                Ok(_) => {
                    return Err(io::Error::other(
                        "the launcher died, and the workspace has changed since: open a new session",
                    ));
                }
                Err(Unready::NoNamespaces(why) | Unready::Failed(why)) => return Err(io::Error::other(why)),
            },
        };
        Ok(slot.insert(host))
    }
}

/// Gives a monitor its command.
async fn start(control: &mut Link, launch: &Launch) -> io::Result<Streams> {
    let mut files = match control.receive_with().await? {
        (Report::Waiting, files) => files.into_iter(),
        (Report::Failed(why), _) => return Err(io::Error::other(why)),
        (Report::Ended(_), _) => return Err(io::Error::other("the monitor has no shell waiting")),
    };
    let (stdout, stderr, mut stdin) = (files.next(), files.next(), files.next().filter(|_| launch.has_input));
    if let (Some(size), Some(master)) = (launch.terminal, &stdout) {
        resize(master.as_fd(), rows_and_columns(size));
        stdin = Some(master.try_clone()?);
    }
    // Whatever can fail comes before the order, so that an error always means that the command did not run.
    let [stdout, stderr] = [stdout, stderr].map(|end| end.map(Receiver::from_owned_fd_unchecked).transpose());
    let kind = if launch.terminal.is_some() { Stdin::Terminal } else { Stdin::Pipe };
    let stdin = stdin.map(Sender::from_owned_fd_unchecked).transpose()?.map(kind);
    let streams = Streams { stdout: stdout?, stderr: stderr?, stdin };
    let has_input = launch.has_input && launch.terminal.is_none();
    let (command, cwd, variables) = (launch.command.clone(), launch.cwd.clone(), launch.variables.clone());
    control.send(&Order::Start { command, cwd, has_input, variables, context: launch.context.clone() }, &[]).await?;
    Ok(streams)
}
