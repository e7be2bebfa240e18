//! Serves a connection to a host that has credentials, request by request.
//!
//! Each connection of a command has one to the host, which the daemon has made. So no request can go anywhere else, and
//! a redirect is only ever passed back.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use palier_policy::Hosts;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::http::{BoxError, HEAD_TIMEOUT, MAX_HEAD, Response, strip_hop_by_hop, text};
use super::inject::Injector;
use super::relay::{self, Stream};
use super::route;
use super::tls::{self, Roots, Sides};
use crate::protocol::{Purpose, Target};
use crate::wire::Wire;

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

/// How far a command's HTTP/2 upload may run ahead of the host. It is fixed: with a window that grows during the upload,
/// git on curl 7.88 sometimes stops sending for good.
const WINDOW: u32 = 16 << 20;

/// Serves a connection to a forwarded port.
pub(super) async fn serve_localhost(mut daemon: Wire, client: TcpStream, port: u16, roots: &Roots) -> Option<()> {
    let target = Target { host: "localhost".to_owned(), port, purpose: Purpose::Tunnel, token: None };
    let route = route::open(&mut daemon, target).await.ok()?.ok()?;
    let injector = Injector::new(Arc::new(daemon.into()), "localhost".to_owned(), port, route.interception?);
    serve(injector, client, route.stream, roots).await
}

/// Serves a tunnel. What is not TLS gets no credential, except on the loopback, and is carried as it is.
pub(super) async fn serve(
    injector: Injector,
    client: impl Stream + 'static,
    server: Box<dyn Stream>,
    roots: &Roots,
) -> Option<()> {
    let mut client = BufReader::new(client);
    let start = timeout(HEAD_TIMEOUT, client.fill_buf()).await.ok()?.ok()?;
    let Sides { client, server, is_http2 } = if start.first() == Some(&HANDSHAKE) {
        timeout(HEAD_TIMEOUT, tls::open(client, server, &injector.host, &injector.interception, roots))
            .await
            .ok()?
            .ok()?
    } else if Hosts::is_same(&injector.host, "localhost") {
        Sides { is_http2: start.starts_with(b"PRI "), client: Box::new(client), server: Ok(server) }
    } else {
        relay::splice(client, server).await;
        return None;
    };

    let mut driver = JoinSet::new();
    let sender = async { Sender::start(server?, is_http2, &mut driver).await }.await.map_err(|error| error.to_string());
    let origin = Arc::new(Origin { injector, sender, is_upgrading: AtomicBool::new(false), upgrade: Mutex::default() });
    let service = service_fn(|request| Arc::clone(&origin).answer(request));
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .preserve_header_case(true);
    builder
        .http2()
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_header_list_size(MAX_HEAD as u32);
    let mut serving = pin!(builder.serve_connection_with_upgrades(TokioIo::new(client), service));
    tokio::select! {
        served = &mut serving => served.ok()?,
        Some(_) = driver.join_next() => {
            // The host has hung up, so the command must connect again for its next request.
            if !origin.is_upgrading.load(Ordering::Relaxed) {
                serving.as_mut().graceful_shutdown();
            }
            serving.await.ok()?;
        }
    }

    let [client, server] = origin.upgrade.lock().await.take()?;
    let (client, server) = tokio::try_join!(client, server).ok()?;
    let [(from_client, to_client), (from_server, to_server)] = [client, server].map(TokioIo::new).map(tokio::io::split);
    relay::both_ways(relay::copy(from_client, to_server), origin.injector.needles.copy(from_server, to_client)).await;
    Some(())
}

/// The host, as one connection's requests reach it.
struct Origin {
    injector: Injector,
    sender: Result<Sender, String>,
    /// Whether the latest request asks for a WebSocket.
    is_upgrading: AtomicBool,
    /// The command's end and the host's, once the host has agreed to that.
    upgrade: Mutex<Option<[OnUpgrade; 2]>>,
}

impl Origin {
    /// An error drops the connection or the stream, as the host has done, so that the command tries again as it would outside.
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response, BoxError> {
        let Injector { host, port, needles, .. } = &self.injector;
        let failed = |why: &dyn std::fmt::Display| text(StatusCode::BAD_GATEWAY, &format!("{host}:{port}: {why}"));
        let sender = match &self.sender {
            Ok(sender) => sender,
            Err(why) => return Ok(failed(why)),
        };
        if !names_only(&request, host, *port) || request.method() == Method::CONNECT {
            let message = format!("this connection leads to {host}:{port}, and the request names another host");
            return Ok(text(StatusCode::MISDIRECTED_REQUEST, &message));
        }
        let is_websocket =
            request.headers().get(header::UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        self.is_upgrading.store(is_websocket, Ordering::Relaxed);
        let (upgrade, trailers) = (hyper::upgrade::on(&mut request), request.headers().get(header::TE).cloned());
        let headers = request.headers_mut();
        strip_hop_by_hop(headers);
        // gRPC needs this one.
        headers.extend(trailers.filter(|te| te == "trailers").map(|te| (header::TE, te)));
        if is_websocket {
            headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        }
        if let Some(refusal) = self.injector.prepare(&mut request).await? {
            return Ok(refusal);
        }

        let mut response = sender.send(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS && is_websocket {
            *self.upgrade.lock().await = Some([upgrade, hyper::upgrade::on(&mut response)]);
        }
        Ok(needles.scrub_response(response).unwrap_or_else(|why| failed(&why)))
    }
}

/// Whether a request names a host, and each place in which it does has this one. A server that carries many sites goes by those.
fn names_only<B>(request: &Request<B>, host: &str, port: u16) -> bool {
    let in_headers =
        request.headers().get_all(header::HOST).into_iter().map(|it| Authority::try_from(it.as_bytes()).ok());
    let named = Vec::from_iter(in_headers.chain(request.uri().authority().cloned().map(Some)));
    let is_this =
        |it: &Authority| Hosts::is_same(it.as_str().strip_suffix(&format!(":{port}")).unwrap_or(it.as_str()), host);
    !named.is_empty() && named.iter().all(|it| it.as_ref().is_some_and(is_this))
}

enum Sender {
    Http1(Mutex<http1::SendRequest<Incoming>>),
    Http2(http2::SendRequest<Incoming>),
}

impl Sender {
    /// The task in `driver` ends when the connection does.
    async fn start(server: Box<dyn Stream>, is_http2: bool, driver: &mut JoinSet<()>) -> Result<Self, BoxError> {
        let server = TokioIo::new(server);
        if is_http2 {
            let (sender, connection) =
                http2::Builder::new(TokioExecutor::new()).adaptive_window(true).handshake(server).await?;
            driver.spawn(async { drop(connection.await) });
            return Ok(Self::Http2(sender));
        }
        let (sender, connection) =
            http1::Builder::new().max_buf_size(MAX_HEAD).preserve_header_case(true).handshake(server).await?;
        driver.spawn(async { drop(connection.with_upgrades().await) });
        Ok(Self::Http1(sender.into()))
    }

    async fn send(&self, request: Request<Incoming>) -> hyper::Result<hyper::Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => sender.clone().send_request(request).await,
        }
    }
}
