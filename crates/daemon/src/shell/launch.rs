//! Getting a keeper whose masks are fresh, and starting a command in it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use palier_api::v1::TerminalSize;
use palier_policy::{Access, Hosts};
use palier_sandbox::Role;
use palier_worker::index::Snapshot;
use palier_worker::shell::{Order, Preparation, Reach, Report, Request, Unready};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::command::{Process, resize};
use super::network::Loan;
use super::spec::exposure_of;
use super::{Shell, start_host};
use crate::lock;
use crate::worker::{Link, Worker};

/// A command to start.
pub struct Launch {
    pub command: String,
    pub cwd: PathBuf,
    /// What people have granted it beyond the profile.
    pub extra: Vec<Access>,
    /// Whether anything will be written to its standard input.
    pub has_input: bool,
    pub terminal: Option<TerminalSize>,
}

/// A keeper that has not been given a command.
pub(super) struct Keeper {
    control: Link,
    preparation: Preparation,
    /// Equal masks are not enough: a mask is lost when its file is replaced, and then the snapshot is a new one.
    snapshot: Arc<Snapshot>,
}

impl Shell {
    /// Starts a command, with masks drawn just now.
    pub async fn launch(&self, launch: Launch) -> io::Result<Process> {
        let index = self.indexes.widen(&self.index, &launch.extra)?;
        let loan = self.lend_hosts(&launch.extra).await?;
        let snapshot = index.begin().await?;
        match self.start_under(&snapshot, &launch, loan.as_ref()).await {
            Ok((control, (stdout, stderr, stdin))) => {
                Ok(Process { control, stdout, stderr, stdin, index, snapshot, loan, started: Instant::now() })
            }
            Err(error) => index.end(&snapshot.masks).await.and(Err(error)),
        }
    }

    async fn start_under(
        &self,
        snapshot: &Arc<Snapshot>,
        launch: &Launch,
        loan: Option<&Loan>,
    ) -> io::Result<(Link, Streams)> {
        let preparation = self.preparation(snapshot, launch, loan);
        let spare = lock(&self.spare)
            .take_if(|spare| spare.preparation == preparation && Arc::ptr_eq(&spare.snapshot, snapshot));
        // A spare that cannot take the order has died unused, so a new keeper can safely be tried.
        let from_spare = match spare {
            Some(spare) => start(spare.control, launch).await.ok(),
            None => None,
        };
        let started = match from_spare {
            Some(started) => started,
            None => start(self.prepare(&preparation).await?, launch).await?,
        };

        // The next keeper gets ready while this command runs. A loan or a terminal is for one command only.
        if loan.is_none()
            && !preparation.terminal
            && let Ok(control) = self.prepare(&preparation).await
        {
            *lock(&self.spare) = Some(Keeper { control, preparation, snapshot: Arc::clone(snapshot) });
        }
        Ok(started)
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
        Preparation { masks, extra, proxy_token, terminal: launch.terminal.is_some() }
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

    /// Has the host fork a keeper. It gets ready by itself, and reads its first order when it is.
    async fn prepare(&self, preparation: &Preparation) -> io::Result<Link> {
        let (control, theirs) = Link::pair()?;
        let request = Request::Prepare(preparation.clone());
        let mut host = self.host.lock().await;
        if self.revive(&mut host).await?.link.send(&request, &[theirs.as_fd()]).await.is_err() {
            tracing::warn!("the shell host died; starting another");
            *host = None;
            self.revive(&mut host).await?.link.send(&request, &[theirs.as_fd()]).await?;
        }
        Ok(control)
    }

    /// The host, or a new one on the same tier if it has died.
    async fn revive<'a>(&self, slot: &'a mut Option<Worker>) -> io::Result<&'a mut Worker> {
        let host = match slot.take() {
            Some(host) => host,
            None => match start_host(&self.spec, &self.gateway).await? {
                Ok((host, ready))
                    if ready.repository == self.ready.repository && ready.secrets == self.ready.secrets =>
                {
                    host
                }
                Ok(_) => {
                    return Err(io::Error::other(
                        "the shell host died, and the workspace has changed since: open a new session",
                    ));
                }
                Err(Unready::NoNamespaces(why) | Unready::Failed(why)) => return Err(io::Error::other(why)),
            },
        };
        Ok(slot.insert(host))
    }
}

/// The daemon's ends of a command's output, error and input. A terminal's master side serves as the first and the last.
type Streams = (Option<Receiver>, Option<Receiver>, Option<Sender>);

/// Gives a keeper its command.
async fn start(mut control: Link, launch: &Launch) -> io::Result<(Link, Streams)> {
    let (ours, theirs): ([Option<OwnedFd>; 3], Vec<OwnedFd>) = match launch.terminal {
        Some(size) => match control.receive_with().await? {
            (Report::Terminal, mut files) if files.len() == 1 => {
                let master = files.remove(0);
                resize(master.as_fd(), size);
                ([Some(master.try_clone()?), None, Some(master)], Vec::new())
            }
            (Report::Failed(why), _) => return Err(io::Error::other(why)),
            _ => return Err(io::Error::other("the keeper sent no terminal")),
        },
        None => {
            let ((stdout, stdout_writer), (stderr, stderr_writer)) = (io::pipe()?, io::pipe()?);
            let (stdin_reader, stdin) = launch.has_input.then(io::pipe).transpose()?.unzip();
            let theirs =
                [stdout_writer.into(), stderr_writer.into()].into_iter().chain(stdin_reader.map(OwnedFd::from));
            ([Some(stdout.into()), Some(stderr.into()), stdin.map(OwnedFd::from)], theirs.collect())
        }
    };
    let order = Order::Start { command: launch.command.clone(), cwd: launch.cwd.clone() };
    if let Err(error) = control.send(&order, &theirs.iter().map(AsFd::as_fd).collect::<Vec<_>>()).await {
        // A keeper that could not confine itself has said why, and gone.
        return Err(match control.receive().await {
            Ok(Report::Failed(why)) => io::Error::other(why),
            _ => error,
        });
    }
    for end in ours.iter().flatten() {
        rustix::io::ioctl_fionbio(end, true)?;
    }
    let [stdout, stderr, stdin] = ours;
    let [stdout, stderr] = [stdout, stderr].map(|end| end.map(Receiver::from_owned_fd_unchecked).transpose());
    Ok((control, (stdout?, stderr?, stdin.map(Sender::from_owned_fd_unchecked).transpose()?)))
}
