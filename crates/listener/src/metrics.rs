//! The HTTP side of `/metrics` and `/healthz`.

use std::io;

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::{PATIENCE, Page, greet};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const TEXT: &str = "text/plain";

pub(crate) async fn serve(client: TcpStream, daemon: UnixStream) {
    let daemon = Mutex::new(daemon);
    let service = service_fn(|request| answer(&daemon, request));
    let served =
        http1::Builder::new().keep_alive(false).max_buf_size(16 << 10).serve_connection(TokioIo::new(client), service);
    let _ = timeout(PATIENCE, served).await;
}

async fn answer(daemon: &Mutex<UnixStream>, request: Request<Incoming>) -> io::Result<Response<String>> {
    let reply = |status, kind, text: &str| {
        Response::builder().status(status).header(CONTENT_TYPE, kind).body(text.to_owned()).map_err(io::Error::other)
    };
    let (page, kind) = match request.uri().path() {
        "/metrics" => (Page::Metrics, OPEN_METRICS),
        "/healthz" => (Page::Health, TEXT),
        _ => return reply(StatusCode::NOT_FOUND, TEXT, "Palier serves /metrics and /healthz here.\n"),
    };
    let (mut daemon, mut text) = (daemon.lock().await, String::new());
    greet(&daemon, &page).await?;
    match daemon.read_to_string(&mut text).await? {
        0 => reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "stopping\n"),
        _ => reply(StatusCode::OK, kind, &text),
    }
}
