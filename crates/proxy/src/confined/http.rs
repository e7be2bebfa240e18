//! Speaks HTTP to a command: `CONNECT` for tunnels, and absolute URIs for plain requests.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, Uri, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::inject::Injector;
use super::intercept;
use super::relay::splice;
use super::route::{self, Route};
use super::tls::Roots;
use crate::connection::{Connection, Reason};
use crate::protocol::{Purpose, Target};
use crate::wire::Wire;

pub(super) const MAX_HEAD: usize = 64 * 1024;
/// How long a client may take over a request's head, or idle between requests.
pub(super) const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a plain request may take, up to the head of its response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(600);

/// Headers that describe one connection. The credentials among them must not travel on.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) type BoxError = Box<dyn Error + Send + Sync>;
pub(super) type Response = hyper::Response<BoxBody<Bytes, BoxError>>;

/// Serves one connection of a command. Each request on it is judged on its own.
pub(super) async fn serve(daemon: Wire, stream: TcpStream, roots: &Roots) {
    let client = Client { daemon: Arc::new(Mutex::new(daemon)), tunnel: Mutex::default(), origin: Mutex::default() };
    let service = service_fn(|request| async { Ok::<_, Infallible>(client.answer(request).await) });
    let served = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .preserve_header_case(true)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades()
        .await;
    if let (Ok(()), Some((request, route))) = (served, client.tunnel.into_inner())
        && let Some((host, port, _)) = target(&request)
        && let Ok(upgraded) = hyper::upgrade::on(request).await.map(TokioIo::new)
    {
        match route.interception {
            Some(interception) => {
                let injector = Injector::new(client.daemon, host, port, interception);
                intercept::serve(injector, upgraded, route.stream, roots).await;
            }
            None => splice(upgraded, route.stream).await,
        }
    }
}

/// Owns whatever one connection's requests start, so that all of it ends with the connection.
struct Client {
    daemon: Arc<Mutex<Wire>>,
    /// An accepted `CONNECT`, which begins once hyper lets go of the connection.
    tunnel: Mutex<Option<(Request<Incoming>, Route)>>,
    /// The task that drives the latest plain request's connection to its server.
    origin: Mutex<JoinSet<()>>,
}

impl Client {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let Some((host, port, purpose)) = target(&request) else {
            return text(
                StatusCode::BAD_REQUEST,
                "this proxy takes CONNECT host:port, or a request for an http:// URL",
            );
        };
        let target = Target { host: host.clone(), port, purpose, token: password(request.headers()) };
        let route = match route::open(&mut *self.daemon.lock().await, target).await {
            Ok(Ok(route)) => route,
            Ok(Err(connection)) => return refusal(&connection),
            Err(error) => return text(StatusCode::BAD_GATEWAY, &format!("{host}:{port}: {error}")),
        };
        if purpose == Purpose::Tunnel {
            *self.tunnel.lock().await = Some((request, route));
            return Response::default();
        }
        match timeout(RESPONSE_TIMEOUT, self.pass_on(request, (&host, port), route)).await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => text(StatusCode::BAD_GATEWAY, &format!("{host}:{port}: {error}")),
            Err(_) => text(StatusCode::GATEWAY_TIMEOUT, &format!("{host}:{port} did not answer in time")),
        }
    }

    async fn pass_on(
        &self,
        mut request: Request<Incoming>,
        (host, port): (&str, u16),
        Route { stream, via, interception }: Route,
    ) -> Result<Response, BoxError> {
        // Both the URI and `Host` are rebuilt from what was judged, so that neither can name another site.
        let authority = request.uri().port_u16().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        let origin = if via.is_some() { format!("http://{authority}") } else { String::new() };
        *request.uri_mut() = Uri::try_from(format!("{origin}{}{query}", request.uri().path()))?;
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        strip_hop_by_hop(headers);
        headers.insert(header::HOST, authority.try_into()?);
        if let Some(credentials) = via.and_then(|via| via.credentials) {
            headers.insert(header::PROXY_AUTHORIZATION, credentials.try_into()?);
        }

        let injector = interception.map(|it| Injector::new(Arc::clone(&self.daemon), host.to_owned(), port, it));
        if let Some(injector) = &injector
            && let Some(refusal) = injector.prepare(&mut request).await?
        {
            return Ok(refusal);
        }

        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .handshake(TokioIo::new(stream))
            .await?;
        let mut task = JoinSet::new();
        task.spawn(async { drop(connection.await) });
        *self.origin.lock().await = task;

        let mut response = sender.send_request(request).await?;
        strip_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        match injector {
            Some(injector) => injector.needles.scrub_response(response),
            None => Ok(response.map(|body| body.map_err(BoxError::from).boxed())),
        }
    }
}

fn target<B>(request: &Request<B>) -> Option<(String, u16, Purpose)> {
    let uri = request.uri();
    let (port, purpose) = match (request.method(), uri.scheme_str()) {
        (&Method::CONNECT, None) => (uri.port_u16()?, Purpose::Tunnel),
        (&Method::CONNECT, Some(_)) => return None,
        (_, Some("http")) => (uri.port_u16().unwrap_or(80), Purpose::Request),
        _ => return None,
    };
    Some((uri.host()?.to_owned(), port, purpose))
}

/// The password of basic `Proxy-Authorization`.
fn password(headers: &HeaderMap) -> Option<Vec<u8>> {
    basic_pair(headers.get(header::PROXY_AUTHORIZATION)?)?.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
}

/// The `user:password` of a header that has Basic credentials.
pub(super) fn basic_pair(value: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

pub(super) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = Vec::from_iter(headers.get_all(header::CONNECTION).iter().cloned());
    let listed = listed.iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
    // A message with both was read by its chunks, so its stated length may be a lie.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in listed.map(str::trim).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

fn refusal(connection: &Connection) -> Response {
    let status = match connection.reason {
        Reason::Unreachable(_) => StatusCode::BAD_GATEWAY,
        Reason::TokenNeeded => StatusCode::PROXY_AUTHENTICATION_REQUIRED,
        _ => StatusCode::FORBIDDEN,
    };
    let mut response = text(status, &connection.to_string());
    if connection.reason == Reason::TokenNeeded {
        response.headers_mut().insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"palier\""));
    }
    response
}

pub(super) fn text(status: StatusCode, message: &str) -> Response {
    let mut response = Response::new(Full::from(format!("palier: {message}\n")).map_err(BoxError::from).boxed());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
