//! The part of the proxy that runs in the daemon, unconfined. It reads only the worker's typed requests.

mod credentials;
mod lease;
pub(crate) mod route;
mod socket;
mod upstream;
mod worker;

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, PoisonError};
use std::time::Duration;

pub use credentials::{Authority, Secret, UseObserver};
pub use lease::Lease;
use palier_policy::Hosts;
pub use route::{Answer, Asker, Observer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;
pub use upstream::Upstream;
pub use worker::{Process, Spawner};

use self::credentials::Credentials;
use self::route::{Route, Router};
use self::socket::Socket;
use self::worker::{IDLE_TIME, Worker};
use crate::connection::Reason;
use crate::protocol::{Job, Opened, Request};
use crate::wire::Wire;

/// The most connections that one listener serves at a time. Others wait in the kernel's backlog.
pub(crate) const MAX_CONNECTIONS: usize = 128;

/// One session's proxy. Clones share their leases and their worker.
#[derive(Clone)]
pub struct Proxy {
    pub(crate) router: Arc<Router>,
    worker: Arc<Worker>,
    credentials: Arc<OnceLock<Credentials>>,
}

impl Proxy {
    /// A proxy to `hosts`. It starts no worker until a command connects.
    pub fn new(hosts: Hosts, upstream: Upstream, observer: Observer, spawn: Spawner) -> Self {
        Self {
            router: Arc::new(Router::new(hosts, upstream, observer)),
            worker: Arc::new(Worker::new(spawn)),
            credentials: Arc::default(),
        }
    }

    /// Has it put `secrets` into the requests to their hosts. Call it once, before it serves.
    pub fn carry(&self, secrets: Vec<Secret>, authority: Authority, observer: UseObserver) {
        let _ = self.credentials.set(Credentials { secrets, authority, observer });
    }

    /// Has it turn to `asker` for a host that is not granted, until that is dropped.
    pub fn ask_about_hosts(&self, asker: &Arc<Asker>) {
        *self.router.asker.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::downgrade(asker));
    }

    /// Serves `CONNECT` and plain HTTP to the clients that it `admits`. It never returns; dropping the future ends all its
    /// connections.
    pub async fn serve(&self, listener: TcpListener, admits: impl Fn(&TcpStream) -> bool) {
        let expire_worker = async {
            loop {
                sleep(IDLE_TIME / 3).await;
                self.worker.expire().await;
            }
        };
        tokio::join!(accept(listener, admits, |client| self.clone().serve_client(Job::Http, client)), expire_worker);
    }

    /// Carries each connection to `port` of the host's loopback, while the proxy's hosts or a lease grant that port.
    /// Plain TCP has no place for a token, so a lent port is open to all of the session's commands.
    ///
    /// It never returns; dropping the future ends all its connections.
    pub async fn forward(&self, listener: TcpListener, port: u16, admits: impl Fn(&TcpStream) -> bool) {
        accept(listener, admits, |client| self.clone().forward_client(client, port)).await;
    }

    /// Adds `extra` for requests whose proxy password is the lease's token. Fails only if the system has no randomness.
    pub fn lend(&self, extra: Hosts) -> io::Result<Lease> {
        self.router.leases.lend(extra)
    }

    /// Ends the worker, and with it every connection.
    pub async fn stop_worker(&self) {
        self.worker.stop().await;
    }

    async fn serve_client(self, job: Job, client: Socket) -> io::Result<()> {
        let mut job = self.worker.assign(job, &[client.as_fd()]).await?;
        self.answer_requests(&mut job.requests).await;
        Ok(())
    }

    async fn forward_client(self, client: Socket, port: u16) -> io::Result<()> {
        if self.credentials.get().is_some_and(|all| all.of_host("localhost", port).next().is_some()) {
            return self.serve_client(Job::Localhost(port), client).await;
        }
        let Ok(route) = self.router.forward(port).await else { return Ok(()) };
        let mut job = self.worker.assign(Job::Relay, &[client.as_fd(), route.socket.as_fd()]).await?;
        // A relay has nothing to ask, so whatever comes is the end of it.
        route.lifetime.limit(job.requests.receive::<Request>()).await;
        Ok(())
    }

    /// Serves the worker's requests for one client, until the worker is done with it or its lease ends.
    async fn answer_requests(&self, requests: &mut Wire) -> Option<()> {
        let mut current: Option<Route> = None;
        loop {
            let lifetime = current.as_ref().map(|route| route.lifetime.clone()).unwrap_or_default();
            let (request, _) = lifetime.limit(requests.receive()).await?.ok()?;
            match request {
                Request::Used(used) => {
                    let route = current.as_ref()?;
                    self.credentials.get()?.record(&route.host, route.port, used);
                }
                Request::Open(target, reply) => {
                    // The previous connection ends before anything is awaited, since nothing watches its lease meanwhile.
                    current = None;
                    // The worker says nothing while it waits, unless its client has hung up.
                    let hung_up = async { drop(requests.receive::<Request>().await) };
                    match self.router.open(&target, hung_up).await {
                        Ok(route) => {
                            let interception = self.credentials.get().and_then(|all| all.interception(&target));
                            let (answer, files) =
                                (Opened::Connected(route.via(), interception), [route.socket.as_fd()]);
                            route.lifetime.limit(requests.reply(reply, answer, &files)).await?.ok()?;
                            current = Some(route);
                        }
                        Err(connection) => requests.reply(reply, Opened::Failed(connection), &[]).await.ok()?,
                    }
                }
                Request::UpstreamFailed(why, reply) => {
                    let (host, port) = current.take().filter(|it| it.hop.is_some()).map(|it| (it.host, it.port))?;
                    let why = why.replace(|c: char| c != ' ' && !c.is_ascii_graphic(), "?");
                    requests.reply(reply, self.router.record(&host, port, Reason::Unreachable(why)), &[]).await.ok()?;
                }
            }
        }
    }
}

/// Runs `handle` on each connection, in tasks that end when this future is dropped.
async fn accept<F>(listener: TcpListener, admits: impl Fn(&TcpStream) -> bool, handle: impl Fn(Socket) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            Some(ended) = tasks.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::warn!("the proxy's worker cannot take a connection: {error}");
                }
            }
            accepted = listener.accept(), if tasks.len() < MAX_CONNECTIONS => {
                if accepted.as_ref().is_ok_and(|(client, _)| !admits(client)) {
                    continue;
                }
                match accepted.and_then(|(client, _)| Socket::new(client)) {
                    Ok(client) => drop(tasks.spawn(handle(client))),
                    // Most likely descriptors have run out, which passes.
                    Err(error) => {
                        tracing::warn!("the proxy cannot accept a connection: {error}");
                        sleep(Duration::from_millis(250)).await;
                    }
                }
            }
        }
    }
}
