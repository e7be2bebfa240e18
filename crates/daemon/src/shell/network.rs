//! The ways out of a session's network: the proxy, and forwarded ports.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use palier_launcher::{Exposure, Reach, Request, Spec};
use palier_policy::Hosts;
use palier_proxy::{Connection, Lease, Process, Proxy, Reason, Spawner, Upstream};
use palier_sandbox::Abi;
use palier_sandbox::listeners::SocketTable;
use palier_store::{Event, EventOutcome, Kind};
use palier_workers::Assignment;
use rustix::process::geteuid;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::audit::Journal;
use crate::settings::SessionSettings;
use crate::sync::lock;
use crate::worker::Worker;

/// How many refused connections are remembered for hints.
const REFUSALS_KEPT: usize = 16;

/// One session's proxy, and the tasks that serve it.
pub struct Gateway {
    proxy: Proxy,
    /// The ports that the profile forwards.
    ports: Vec<u16>,
    serving: Mutex<JoinSet<()>>,
    /// Ports that are forwarded for as long as a command that was granted them runs.
    lent_ports: Mutex<BTreeMap<u16, Weak<JoinSet<()>>>>,
    refusals: Arc<Mutex<VecDeque<(Instant, Connection)>>>,
}

/// Hosts that one command has beyond its profile's. Dropping it takes them back.
pub struct Loan {
    pub lease: Lease,
    _ports: Vec<Arc<JoinSet<()>>>,
}

impl Gateway {
    pub fn new(settings: &SessionSettings, abi: Abi, journal: Journal) -> Self {
        let refusals = Arc::<Mutex<VecDeque<_>>>::default();
        let seen = Arc::clone(&refusals);
        let observe = move |connection: Connection| {
            let subject = format!("{}:{}", connection.host, connection.port);
            let outcome = if connection.allowed { EventOutcome::Allowed } else { EventOutcome::Denied }.into();
            journal.record(Event {
                subject,
                outcome,
                by: connection.reason.to_string(),
                ..journal.event(Kind::Connection)
            });
            if !connection.allowed && connection.reason != Reason::TokenNeeded {
                let mut seen = lock(&seen);
                seen.push_front((Instant::now(), connection));
                seen.truncate(REFUSALS_KEPT);
            }
        };
        let spawn: Spawner = Box::new(move |jobs| {
            Box::pin(async move {
                let worker = Worker::start(&Assignment::Proxy(abi), &[jobs.as_fd()]).await?;
                Ok(Box::new(worker) as Process)
            })
        });
        let hosts = &settings.rights.grants.hosts;
        let proxy = Proxy::new(hosts.clone(), Upstream::from_env(&settings.env), Arc::new(observe), spawn);
        Self { proxy, ports: hosts.forwards(), serving: Mutex::default(), lent_ports: Mutex::default(), refusals }
    }

    /// Serves a new launcher's network, in place of any earlier one's.
    pub async fn open(&self, spec: &Spec, socket: OwnedFd, launcher: &mut Worker) -> io::Result<()> {
        let mut serving = JoinSet::new();
        let (proxy, listener) = (self.proxy.clone(), listener(socket)?);
        // On the host's own loopback, other users must not borrow it: it may hold the password of the user's own proxy.
        let table = spec.isolation.is_on_host().then(SocketTable::open).transpose()?;
        let admits = move |client: &TcpStream| {
            table.as_ref().is_none_or(|table| user_of(table, client) == Some(geteuid().as_raw()))
        };
        serving.spawn(async move { proxy.serve(listener, admits).await });
        for &port in &self.ports {
            self.forward(port, launcher, &mut serving).await?;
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
    pub async fn lend(&self, hosts: Hosts, launcher: &mut Worker) -> io::Result<Loan> {
        let mut ports = Vec::new();
        for port in hosts.forwards().into_iter().filter(|port| !self.ports.contains(port)) {
            let shared = lock(&self.lent_ports).get(&port).and_then(Weak::upgrade);
            let serving = match shared {
                Some(serving) => serving,
                None => {
                    let mut serving = JoinSet::new();
                    self.forward(port, launcher, &mut serving).await?;
                    Arc::new(serving)
                }
            };
            lock(&self.lent_ports).insert(port, Arc::downgrade(&serving));
            ports.push(serving);
        }
        Ok(Loan { lease: self.proxy.lend(hosts)?, _ports: ports })
    }

    async fn forward(&self, port: u16, launcher: &mut Worker, serving: &mut JoinSet<()>) -> io::Result<()> {
        let ((), sockets) = launcher.link.ask_with(|reply| Request::Listen(port, reply), &[]).await?;
        for socket in sockets {
            let (proxy, listener) = (self.proxy.clone(), listener(socket)?);
            serving.spawn(async move { proxy.forward(listener, port).await });
        }
        Ok(())
    }

    /// The grants whose lack has made the proxy refuse a connection since `start`.
    pub fn missing_grants(&self, start: Instant) -> Vec<String> {
        let refusals = lock(&self.refusals);
        let recent = refusals.iter().take_while(|(when, _)| *when >= start);
        let mut grants: Vec<_> = recent.filter_map(|(_, connection)| connection.missing_grant()).collect();
        grants.sort();
        grants.dedup();
        grants
    }
}

/// Who has connected, on the IPv4 loopback.
pub fn user_of(table: &SocketTable, client: &TcpStream) -> Option<u32> {
    match (client.local_addr(), client.peer_addr()) {
        (Ok(SocketAddr::V4(local)), Ok(SocketAddr::V4(peer))) => table.user_of_peer(local, peer),
        _ => None,
    }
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
