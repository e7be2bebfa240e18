//! The ways out of a session's network: the proxy, and forwarded ports.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Instant;

use palier_launcher::{Credentials, Exposure, Reach, Request, Spec};
use palier_policy::Hosts;
use palier_proxy::{Authority, Lease, Process, Proxy, Secret, Spawner, Upstream};
use palier_sandbox::Abi;
use palier_sandbox::listeners::SocketTable;
use palier_workers::Assignment;
use rustix::process::geteuid;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::network_log::Log;
use crate::audit::Journal;
use crate::settings::SessionSettings;
use crate::sync::lock;
use crate::worker::Worker;

/// One session's proxy, and the tasks that serve it.
pub struct Gateway {
    pub proxy: Proxy,
    /// What the launcher is told of the session's credentials.
    pub credentials: Option<Credentials>,
    trusted: Arc<OnceLock<Vec<u8>>>,
    /// The ports that the profile forwards.
    ports: Vec<u16>,
    serving: Mutex<JoinSet<()>>,
    /// Ports that are forwarded for as long as a command that was granted them runs.
    lent_ports: Mutex<BTreeMap<u16, Weak<JoinSet<()>>>>,
    log: Arc<Log>,
}

/// Hosts that one command has beyond its profile's. Dropping it takes them back.
pub struct Loan {
    pub lease: Lease,
    _ports: Vec<Arc<JoinSet<()>>>,
}

impl Gateway {
    pub fn new(settings: &SessionSettings, abi: Abi, journal: Journal) -> io::Result<Self> {
        let (log, trusted) = (Arc::new(Log::new(journal)), Arc::<OnceLock<Vec<u8>>>::default());
        let for_worker = Arc::clone(&trusted);
        let spawn: Spawner = Box::new(move |jobs| {
            let assignment = Assignment::Proxy(abi, for_worker.get().cloned().unwrap_or_default());
            Box::pin(async move { Ok(Box::new(Worker::start(&assignment, &[jobs.as_fd()]).await?) as Process) })
        });
        let (hosts, secrets) = (&settings.rights.grants.hosts, &settings.secrets);
        let proxy = Proxy::new(hosts.clone(), Upstream::from_env(&settings.env), log.of_connections(), spawn);
        let mut credentials = None;
        if !secrets.is_empty() {
            let authority = Authority::new()?;
            let ports = secrets.iter().flat_map(|secret| secret.credential.hosts.forwards()).collect();
            credentials =
                Some(Credentials { authority: authority.certificate(), passwords: passwords(secrets), ports });
            proxy.carry(secrets.clone(), authority, log.of_uses());
        }
        let (serving, lent_ports) = Default::default();
        Ok(Self { proxy, credentials, trusted, ports: hosts.forwards(), serving, lent_ports, log })
    }

    /// Says which authorities, in PEM, may vouch for a host that is sent a credential.
    pub fn trust(&self, certificates: Vec<u8>) {
        let _ = self.trusted.set(certificates);
    }

    /// Serves a new launcher's network, in place of any earlier one's.
    pub async fn open(&self, spec: &Spec, socket: OwnedFd, launcher: &mut Worker) -> io::Result<()> {
        let mut serving = JoinSet::new();
        let (proxy, listener) = (self.proxy.clone(), listener(socket)?);
        let admits = admission(spec)?;
        serving.spawn(async move { proxy.serve(listener, admits).await });
        for &port in &self.ports {
            self.forward(spec, port, launcher, &mut serving).await?;
        }
        *lock(&self.serving) = serving;
        Ok(())
    }

    /// Ends every connection, and the proxy's worker.
    pub async fn close(&self) {
        *lock(&self.serving) = JoinSet::new();
        self.proxy.stop_worker().await;
    }

    /// Lends `hosts` to one command.
    pub async fn lend(&self, spec: &Spec, hosts: Hosts, launcher: &mut Worker) -> io::Result<Loan> {
        let mut ports = Vec::new();
        for port in hosts.forwards().into_iter().filter(|port| !self.ports.contains(port)) {
            let shared = lock(&self.lent_ports).get(&port).and_then(Weak::upgrade);
            let serving = match shared {
                Some(serving) => serving,
                None => {
                    let mut serving = JoinSet::new();
                    self.forward(spec, port, launcher, &mut serving).await?;
                    Arc::new(serving)
                }
            };
            lock(&self.lent_ports).insert(port, Arc::downgrade(&serving));
            ports.push(serving);
        }
        Ok(Loan { lease: self.proxy.lend(hosts)?, _ports: ports })
    }

    async fn forward(
        &self,
        spec: &Spec,
        port: u16,
        launcher: &mut Worker,
        serving: &mut JoinSet<()>,
    ) -> io::Result<()> {
        let ((), sockets) = launcher.link.ask_with(|reply| Request::Listen(port, reply), &[]).await?;
        for socket in sockets {
            let (proxy, listener, admits) = (self.proxy.clone(), listener(socket)?, admission(spec)?);
            serving.spawn(async move { proxy.forward(listener, port, admits).await });
        }
        Ok(())
    }

    /// What the proxy has refused since `start`: the grants that were missing, and a note on each use of a credential.
    pub fn refusals_since(&self, start: Instant) -> (Vec<String>, Vec<String>) {
        self.log.refusals_since(start)
    }
}

/// On the host's own loopback, other users must not borrow the session's credentials, nor the user's own proxy.
fn admission(spec: &Spec) -> io::Result<impl Fn(&TcpStream) -> bool + use<>> {
    let table = spec.isolation.is_on_host().then(SocketTable::open).transpose()?;
    Ok(move |client: &TcpStream| table.as_ref().is_none_or(|table| user_of(table, client) == Some(geteuid().as_raw())))
}

/// Who has connected, on the loopback.
pub fn user_of(table: &SocketTable, client: &TcpStream) -> Option<u32> {
    table.user_of_peer(client.local_addr().ok()?, client.peer_addr().ok()?)
}

/// The URLs at which git is to send each placeholder.
fn passwords(secrets: &[Secret]) -> Vec<(String, String)> {
    let mut passwords = Vec::new();
    for Secret { credential, placeholder, .. } in secrets {
        let named = credential.hosts.patterns().into_iter().map(|host| format!("https://{host}"));
        let starts = ["http://localhost", "http://127.0.0.1", "https://127.0.0.1"];
        let local =
            credential.hosts.forwards().into_iter().flat_map(|port| starts.map(|start| format!("{start}:{port}")));
        passwords.extend(named.chain(local).map(|url| (url, placeholder.clone())));
    }
    passwords
}

fn listener(socket: OwnedFd) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(socket);
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// The sockets of the host's processes that lie in exposed directories and are not granted.
///
/// A read-only mount does not stop `connect`. Landlock does from ABI 9, except beneath the commands' own `/tmp` and
/// `/dev/shm`. Wherever it does not, these are masked. On the other tier the supervisor decides.
pub fn host_sockets(spec: &Spec, exposed: &[Exposure]) -> Vec<PathBuf> {
    let is_unguarded =
        |path: &Path| !spec.abi.guards_socket_paths() || path.starts_with("/tmp") || path.starts_with("/dev/shm");
    let exposed: Vec<_> = exposed.iter().filter(|had| had.reach != Reach::Socket && is_unguarded(&had.path)).collect();
    if exposed.is_empty() || spec.isolation.is_on_host() {
        return Vec::new();
    }
    // `procfs_core` cuts a path at its first space, and rejects the whole table if one path is not UTF-8.
    let table = std::fs::read("/proc/self/net/unix").unwrap_or_default();
    let paths =
        table.split(|byte| *byte == b'\n').filter_map(|line| Some(&line[memchr::memmem::find(line, b" /")? + 1..]));
    let paths: std::collections::BTreeSet<_> = paths.map(|path| Path::new(std::ffi::OsStr::from_bytes(path))).collect();
    let in_view = |path: &PathBuf| exposed.iter().any(|had| path.starts_with(&had.path));
    let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    paths.into_iter().filter_map(|path| path.canonicalize().ok()).filter(in_view).filter(is_socket).collect()
}
