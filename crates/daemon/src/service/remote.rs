//! The services over mutual TLS: who gets which, and what keeps one client from starving the others.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use palier_api::v1::agent_service_server::AgentServiceServer;
use palier_api::v1::operator_service_server::{self, OperatorServiceServer};
use palier_listener::{Certificates, Duty, Peer};
use palier_policy::Listen;
use tokio::net::UnixStream;
use tokio::time::{interval, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Bytes;
use tonic::codegen::http::{Request, Response};
use tonic::service::Routes;

use super::delivery::deliver;
use super::{agent, operator};
use crate::call::Slot;
use crate::clients::{Buffer, Buffered, Caller, Counted, Identity, Ticket};
use crate::daemon::Daemon;
use crate::listener::{Connection, Port, read_certificates};
use crate::sync::lock;
use crate::task::unblock;
use crate::{limits, metrics};

/// How often the certificates are read again.
const RELOAD: Duration = Duration::from_secs(2);
/// How long a client has to send its first request, to answer a ping, and to move to a new connection when it is told to.
const PATIENCE: Duration = Duration::from_secs(10);

/// The TLS port, before it serves.
pub struct Remote {
    port: Port,
    certificates: Certificates,
    /// Cancelled when the connections that are open must be replaced.
    outdated: CancellationToken,
}

impl Remote {
    pub async fn open(daemon: &Daemon, listen: Listen) -> io::Result<Self> {
        let certificates = read(daemon, listen.clone()).await?;
        let port = Port::open(listen.address, Duty::Tls(certificates.clone())).await?;
        tracing::info!(address = %port.address()?, "listening for remote clients");
        Ok(Self { port, certificates, outdated: CancellationToken::new() })
    }

    /// Serves until `stopping`, and then until its connections have ended. `common` has health and reflection.
    pub async fn serve(mut self, daemon: Arc<Daemon>, common: Routes, stopping: CancellationToken) {
        let (connections, mut reloads, mut last_error) = (TaskTracker::new(), interval(RELOAD), String::new());
        loop {
            tokio::select! {
                () = stopping.cancelled() => break,
                client = self.port.accept() => match self.port.hand_over(client).await {
                    Ok(it) => drop(connections.spawn(serve(Arc::clone(&daemon), it, common.clone(), self.outdated.clone()))),
                    Err(error) => warn_rarely(format_args!("dropped a connection: {error}")),
                },
                _ = reloads.tick() => {
                    let error = self.reload(&daemon).await.err().map(|error| error.to_string()).unwrap_or_default();
                    if !error.is_empty() && error != last_error {
                        tracing::error!("kept the last good certificates: {error}");
                    }
                    last_error = error;
                }
            }
        }
        self.outdated.cancel();
        drop(self);
        connections.close();
        connections.wait().await;
    }

    async fn reload(&mut self, daemon: &Daemon) -> io::Result<()> {
        let Some(listen) = daemon.listen() else { return Ok(()) };
        let certificates = read(daemon, listen).await?;
        if certificates != self.certificates {
            self.port.replace(Duty::Tls(certificates.clone())).await?;
            let (old, new) = (std::mem::replace(&mut self.certificates, certificates), &self.certificates);
            if (&old.client_ca, &old.operator_ca) != (&new.client_ca, &new.operator_ca) {
                std::mem::take(&mut self.outdated).cancel();
            }
            tracing::info!("reloaded the certificates");
        }
        Ok(())
    }
}

async fn read(daemon: &Daemon, listen: Listen) -> io::Result<Certificates> {
    let config = daemon.dirs.config.clone();
    unblock(move || read_certificates(&listen, &config)).await
}

/// Strangers can cause these at will, so the log gets at most one a second. The metrics count them all.
fn warn_rarely(message: std::fmt::Arguments<'_>) {
    static LAST: std::sync::Mutex<Option<Instant>> = std::sync::Mutex::new(None);
    let mut last = lock(&LAST);
    if last.is_none_or(|at| at.elapsed() >= Duration::from_secs(1)) {
        *last = Some(Instant::now());
        tracing::warn!("{}", palier_types::escape::line(&message.to_string()));
    }
}

/// A client that has been let in.
struct Admitted {
    identity: Arc<Identity>,
    routes: Routes,
    /// Cancelled when its certificate can no longer be relied on.
    lapsed: CancellationToken,
    _ticket: Ticket,
}

fn admit(daemon: Arc<Daemon>, peer: &Peer, common: Routes) -> Result<Admitted, Status> {
    let identity = daemon.clients.identify(peer, daemon.listen().ok_or_else(Daemon::no_longer_listens)?.quota)?;
    let (_ticket, caller) = (identity.take(Counted::Connections)?, Caller::Remote(Arc::clone(&identity)));
    let agents = AgentServiceServer::new(agent::Service { daemon: Arc::clone(&daemon), caller: caller.clone() });
    let mut routes = common.add_service(agents.max_decoding_message_size(limits::REMOTE_REQUEST_BYTES));
    if identity.is_operator {
        routes = routes.add_service(OperatorServiceServer::new(operator::Service { daemon, caller }));
    }
    Ok(Admitted { identity, routes: routes.prepare(), lapsed: CancellationToken::new(), _ticket })
}

async fn serve(daemon: Arc<Daemon>, mut connection: Connection, common: Routes, outdated: CancellationToken) {
    let greeting = connection.greeting::<Result<Peer, String>>().await;
    let peer = match greeting.and_then(|greeting| greeting.map_err(io::Error::other)) {
        Ok(peer) => peer,
        Err(error) => {
            metrics::refusal("handshake");
            return warn_rarely(format_args!("refused a connection from {}: {error}", connection.address));
        }
    };
    speak(&mut connection.stream, admit(daemon, &peer, common), peer.expires, outdated).await;
    connection.close().await;
}

/// Serves HTTP/2 until the connection ends. A client that was not admitted is only told why.
async fn speak(
    stream: &mut UnixStream,
    admitted: Result<Admitted, Status>,
    expires: SystemTime,
    outdated: CancellationToken,
) {
    let (admitted, has_asked) = (Arc::new(admitted), CancellationToken::new());
    let service = service_fn(|request| {
        has_asked.cancel();
        let admitted = Arc::clone(&admitted);
        async move { Ok::<_, Infallible>(answer(&admitted, request).await.unwrap_or_else(Status::into_http)) }
    });
    let mut served = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PATIENCE)
            .keep_alive_timeout(PATIENCE)
            .max_concurrent_streams(1024)
            // More than a stream's, so that uploads which wait their turn do not hold up the other requests.
            .initial_connection_window_size(8 << 20)
            .initial_stream_window_size(256 << 10)
            .serve_connection(TokioIo::new(stream), service)
    );
    let Ok(Admitted { identity, lapsed, .. }) = &*admitted else {
        return drop(timeout(Duration::from_secs(1), served).await);
    };
    tokio::select! {
        _ = served.as_mut() => return,
        Err(_) = timeout(PATIENCE, has_asked.cancelled()) => return,
        () = sleep(expires.duration_since(SystemTime::now()).unwrap_or_default()) => {}
        () = outdated.cancelled() => {}
    }
    // For a new request it must connect, and prove who it is, again. An agent's streams go on, since an operator can
    // close their sessions. Nothing else would end an operator's.
    served.as_mut().graceful_shutdown();
    if timeout(PATIENCE, served.as_mut()).await.is_err() && has_asked.is_cancelled() && !identity.is_operator {
        lapsed.cancel();
        let _ = served.await;
    }
}

async fn answer(admitted: &Result<Admitted, Status>, request: Request<Incoming>) -> Result<Response<Body>, Status> {
    let Admitted { identity, routes, lapsed, .. } = admitted.as_ref().map_err(Status::clone)?;
    let path = request.uri().path();
    if lapsed.is_cancelled() {
        return Err(Status::unauthenticated("this connection's certificate must be checked again: connect anew"));
    }
    if !identity.is_operator && path.trim_start_matches('/').starts_with(operator_service_server::SERVICE_NAME) {
        metrics::refusal("not_operator");
        warn_rarely(format_args!("refused {path:.80} to {}, who is no operator", identity.name));
        return Err(Status::permission_denied(format!(
            "{} has an agent's certificate. Approvals, changes and the log need one from the daemon's `operator_ca`",
            identity.name
        )));
    }
    let (ticket, mut buffered) = (identity.take(Counted::Requests)?, identity.buffer(Buffer::Memory));
    let request = match path.rsplit('/').next().unwrap_or_default() {
        "Upload" | "Interact" => request.map(Body::new),
        "ServerReflectionInfo" => request.map(|body| Body::new(Limited::new(body, limits::REMOTE_OTHER_REQUEST_BYTES))),
        "Invoke" | "InvokeStream" => receive(request, limits::REMOTE_REQUEST_BYTES, &mut buffered).await?,
        _ => receive(request, limits::REMOTE_OTHER_REQUEST_BYTES, &mut buffered).await?,
    };
    let Ok(response) = deliver(routes.clone(), request, Some(Slot::new((ticket, buffered)))).await;
    Ok(response)
}

/// Takes in a whole request of up to `most` bytes, if it comes in time.
async fn receive(request: Request<Incoming>, most: usize, buffered: &mut Buffered) -> Result<Request<Body>, Status> {
    let ((head, mut body), mut bytes) = (request.into_parts(), Vec::new());
    let deadline = tokio::time::Instant::now() + limits::REQUEST_TIME;
    let too_slow =
        |_| Status::deadline_exceeded(format!("the request did not arrive within {:?}", limits::REQUEST_TIME));
    while let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(too_slow)? {
        let Ok(data) = frame.map_err(|error| Status::cancelled(error.to_string()))?.into_data() else { continue };
        if bytes.len() + data.len() > most {
            let message =
                format!("this request of a remote client can have {} MiB. Upload sends larger files", most >> 20);
            return Err(Status::out_of_range(message));
        }
        let too_many =
            |limit| Status::resource_exhausted(format!("this client's unanswered requests are over {limit}"));
        buffered.add(data.len()).map_err(too_many)?;
        bytes.extend_from_slice(&data);
    }
    Ok(Request::from_parts(head, Body::new(Full::<Bytes>::from(bytes))))
}
