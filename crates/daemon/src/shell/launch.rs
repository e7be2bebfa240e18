//! Getting a monitor whose masks are fresh, and starting a command in it.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use palier_api::v1::TerminalSize;
use palier_channel::Reply;
use palier_launcher::{Layers, Masks, Preparation, Reach, Request, Unready, remove_tree};
use palier_policy::{Access, Hosts};
use palier_sandbox::Isolation;
use palier_supervisor::CommandContext;
use palier_supervisor::monitor::{Assignment, Order, Variables, Waiting, resize};
use palier_workers::workspace::Snapshot;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::Shell;
use super::interception::{interception, needs_lookups};
use super::network::Loan;
use super::processes::{Monitor, start_launcher};
use super::spec::exposure_of;
use crate::command::{Stdin, Streams, rows_and_columns};
use crate::directories::Directories;
use crate::history::History;
use crate::id;
use crate::pointers;
use crate::sync::lock;
use crate::task::spawn_blocking;
use crate::worker::{Link, Worker};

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
    /// It is ended if one of these moves.
    pub directories: Directories,
}

/// How many monitors wait. That is room for two of each [interception], of which one gets its next process ready while
/// the other runs a command.
const IDLE_MONITORS: usize = 6;

/// How long they wait. Each takes a megabyte or two, and saves a few milliseconds.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// About how long a monitor takes to have its next shell ready.
const SHELL_START: Duration = Duration::from_millis(10);

/// A command that has just been started.
pub struct Process {
    pub(super) monitor: Monitor,
    pub(super) streams: Streams,
    pub(super) loan: Option<Loan>,
    pub(super) started: Instant,
    pub(super) is_job: bool,
    pub(super) directories: Directories,
}

impl Shell {
    /// Starts a command, under masks that must be current.
    pub async fn launch(&self, launch: Launch, snapshot: &Arc<Snapshot>) -> io::Result<Process> {
        self.show_worktrees().await?;
        let loan = if launch.preview.is_none() { self.lend_hosts(&launch.extra).await? } else { None };
        let (monitor, streams) = self.start_under(snapshot, &launch, loan.as_ref()).await?;
        Ok(Process {
            monitor,
            streams,
            loan,
            started: Instant::now(),
            is_job: launch.context.is_job || launch.context.is_wrapped,
            directories: launch.directories,
        })
    }

    /// Why commands cannot be run on a copy here, as the rest of a sentence. It is found out by trying, once.
    pub async fn why_no_previews(&self, history: &History) -> Option<&str> {
        let try_one = async || {
            if self.spec.isolation.is_on_host() {
                return Some("an overlay needs user namespaces".to_owned());
            } else if self.spec.workspace.reach != Reach::Write {
                return Some("the workspace is read-only".to_owned());
            }
            let dir = history.layers().join(id::new(id::Kind::Scratch));
            let preparation = Preparation {
                preview: Some(Layers { dir: dir.clone(), foreign_dirs: Vec::new() }),
                ..Default::default()
            };
            let no_masks = Arc::new(Snapshot::default());
            let prepared = self.prepare(preparation, Assignment::default(), &no_masks);
            let waiting = async { prepared.await?.control.receive::<Waiting>().await }.await;
            spawn_blocking(move || remove_tree(&dir));
            match waiting {
                Ok(Err(why)) => Some(format!("this host has no overlay for the workspace ({why})")),
                waiting => waiting.err().map(|error| error.to_string()),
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
        let (preparation, assignment) = self.describe_monitor(snapshot, launch, loan);
        let fits = |monitor: &Monitor| monitor.preparation == preparation && monitor.assignment == assignment;
        let idle = launch.preview.is_none().then(|| {
            let mut idle = lock(&self.idle);
            idle.retain(|monitor| Arc::ptr_eq(&monitor.snapshot, snapshot));
            idle.iter().position(fits).and_then(|at| idle.remove(at))
        });
        // One that cannot take the order has died unused, so a new one can safely be tried.
        if let Some(mut monitor) = idle.flatten()
            && let Ok(streams) = start(&mut monitor.control, launch).await
        {
            // Commands of this kind come too fast for one monitor.
            if monitor.idle_since.elapsed() < SHELL_START
                && !lock(&self.idle).iter().any(fits)
                && let Ok(second) = self.prepare(preparation, assignment, snapshot).await
            {
                self.retain(second);
            }
            return Ok((monitor, streams));
        }
        let mut monitor = self.prepare(preparation, assignment, snapshot).await?;
        let streams = start(&mut monitor.control, launch).await?;
        Ok((monitor, streams))
    }

    /// Keeps a monitor that runs nothing for a later command. A loan, a terminal or a preview is for one command only.
    pub(super) fn retain(&self, monitor: Monitor) {
        let mut idle = lock(&self.idle);
        let Preparation { terminal, preview, .. } = &monitor.preparation;
        if monitor.assignment.proxy_token.is_none() && !terminal && preview.is_none() {
            idle.push_back(Monitor { idle_since: Instant::now(), ..monitor });
            let excess = idle.len().saturating_sub(IDLE_MONITORS);
            idle.drain(..excess);
        }
    }

    /// Has later commands see the caches as they are by then. Nothing waits for that.
    pub(super) async fn refresh_overlays(&self) {
        if self.ready.has_overlays
            && let Some(launcher) = self.launcher.lock().await.as_mut()
        {
            let _ = launcher.link.send(&Request::RefreshOverlays, &[]).await;
        }
    }

    /// Lets go of the monitors that have waited for long.
    pub fn rest(&self) {
        lock(&self.idle).retain(|monitor| monitor.idle_since.elapsed() < IDLE_TIME);
    }

    /// The monitor that `launch` needs.
    fn describe_monitor(&self, snapshot: &Snapshot, launch: &Launch, loan: Option<&Loan>) -> (Preparation, Assignment) {
        let (all, extra) = (&snapshot.masks, Vec::from_iter(launch.extra.iter().filter_map(exposure_of)));
        let is_granted = |path: &PathBuf| {
            self.spec.grants.iter().chain(&extra).any(|had| had.reach == Reach::Socket && had.path == *path)
        };
        // The root has already blanked Palier's own directories, and has put the commands' own inside them.
        let needs_mask = |path: &&PathBuf| !self.spec.is_own(path);
        let hidden = all.hidden.iter().chain(&self.host_sockets).filter(|path| !is_granted(path));
        let masks = Masks {
            hidden: hidden.filter(needs_mask).cloned().collect(),
            read_only: all.read_only.iter().filter(needs_mask).cloned().collect(),
            pinned: all.pinned.clone(),
        };
        // A wrapped program may run any command, and may come to hold a file.
        let (is_supervised, is_wrapped) = (self.why_unsupervised().is_none(), launch.context.is_wrapped);
        let has_held = !launch.context.held.is_empty() || is_wrapped;
        let assignment = Assignment {
            interception: is_supervised.then(|| interception(&launch.command, &launch.cwd, has_held, all)),
            watches_lookups: self.spec.isolation == Isolation::Supervised
                && (is_wrapped || needs_lookups(&launch.command, all)),
            protected: all.supervised.clone(),
            secrets: is_wrapped.then(|| self.index.secrets().to_vec()),
            proxy_token: loan.map(|loan| loan.lease.token().to_owned()),
        };
        let (etc, terminal) = (self.etc().renewed(), launch.terminal.is_some());
        (Preparation { masks, extra, etc, terminal, preview: launch.preview.clone() }, assignment)
    }

    async fn lend_hosts(&self, extra: &[Access]) -> io::Result<Option<Loan>> {
        let hosts = extra.iter().filter_map(|access| if let Access::Host(hosts) = access { Some(hosts) } else { None });
        let hosts = hosts.fold(Hosts::default(), |all, more| all.union(more));
        if hosts.is_empty() || !self.has_proxy() {
            return Ok(None);
        }
        let mut launcher = self.launcher.lock().await;
        Ok(Some(self.gateway.lend(&self.spec, hosts, self.revive(&mut launcher).await?).await?))
    }

    /// Whether commands reach only their own ports, and a proxy.
    pub fn has_proxy(&self) -> bool {
        self.spec.role().has_proxy()
    }

    /// Has the launcher fork a monitor, which gets ready by itself.
    async fn prepare(
        &self,
        preparation: Preparation,
        assignment: Assignment,
        snapshot: &Arc<Snapshot>,
    ) -> io::Result<Monitor> {
        let granted = preparation.extra.iter().filter(|it| it.reach == Reach::Write && preparation.preview.is_none());
        for (state, path) in granted.map(|granted| (self.spec.places.state.clone(), granted.path.clone())) {
            spawn_blocking(move || pointers::note_writable(&state, &path)).await??;
        }
        let ((mut control, theirs), (questions, supervisors)) = (Link::pair()?, Link::pair()?);
        let lock = self.store.tree_lock(&self.spec.workspace.path)?;
        let request = Request::Monitor(preparation.clone().into());
        let mut launcher = self.launcher.lock().await;
        if self.revive(&mut launcher).await?.link.send(&request, &[theirs.as_fd()]).await.is_err() {
            tracing::warn!("the launcher died; starting another");
            *launcher = None;
            self.revive(&mut launcher).await?.link.send(&request, &[theirs.as_fd()]).await?;
        }
        drop((launcher, theirs));
        // A monitor that has already failed cannot take this, and has left the reason to be read.
        let _ = control.send(&assignment, &[supervisors.as_fd(), lock.as_fd()]).await;
        let (questions, snapshot) = (Arc::new(questions.into()), Arc::clone(snapshot));
        Ok(Monitor { control, questions, preparation, assignment, snapshot, idle_since: Instant::now() })
    }

    /// The launcher, or a new one on the same tier if it has died.
    async fn revive<'a>(&self, slot: &'a mut Option<Worker>) -> io::Result<&'a mut Worker> {
        if let Some(launcher) = slot.take() {
            return Ok(slot.insert(launcher));
        }
        let (mut launcher, ready, scratch) = start_launcher(&self.spec, &self.gateway)
            .await?
            .map_err(|(Unready::Unavailable(why) | Unready::Failed(why))| io::Error::other(why))?;
        if ready.found.repository != self.ready.found.repository || ready.secrets != self.ready.secrets {
            return Err(io::Error::other("the launcher died, and the workspace has changed since: open a new session"));
        }
        let worktrees = lock(&self.worktrees).clone();
        set_placeholders(&mut launcher, worktrees).await?;
        self.scratch.set(scratch);
        Ok(slot.insert(launcher))
    }
}

/// Has an empty file at each of `paths` in the commands' root, and waits until that is done.
pub(super) async fn set_placeholders(launcher: &mut Worker, paths: Vec<PathBuf>) -> io::Result<()> {
    let (mut answer, theirs) = Link::pair()?;
    launcher.link.send(&Reply::request(|reply| Request::Placeholders(paths, reply)), &[theirs.as_fd()]).await?;
    drop(theirs);
    answer.receive::<Result<(), String>>().await?.map_err(io::Error::other)
}

/// Gives a monitor its command.
async fn start(control: &mut Link, launch: &Launch) -> io::Result<Streams> {
    let (waiting, files) = control.receive_with::<Waiting>().await?;
    waiting.map_err(io::Error::other)?;
    let mut files = files.into_iter();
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
    let context = launch.context.clone();
    // Whoever runs the command reads the answer.
    control
        .send(&Reply::request(|reply| Order::Start { command, cwd, has_input, variables, context, reply }), &[])
        .await?;
    Ok(streams)
}
