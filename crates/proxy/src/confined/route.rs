//! Gets a connection to a host from the daemon, and through the user's upstream proxy if there is one.

use std::io;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::relay::Stream;
use crate::connection::Connection;
use crate::protocol::{Interception, MAX_TEXT_BYTES, Opened, Purpose, Request, Target, Via};
use crate::wire::Wire;

/// A connection that was allowed and made.
pub(super) struct Route {
    pub stream: Box<dyn Stream>,
    /// The upstream proxy that `stream` ends at, if it does not reach the host itself.
    pub via: Option<Via>,
    /// Present if the host has credentials.
    pub interception: Option<Interception>,
}

/// The outer error is that of the socket to the daemon. The inner one says why there is no connection.
pub(super) async fn open(daemon: &mut Wire, mut target: Target) -> io::Result<Result<Route, Connection>> {
    target.host = shortened(&target.host);
    target.token.iter_mut().for_each(|token| token.truncate(MAX_TEXT_BYTES));
    let (authority, purpose) = (format!("{}:{}", target.host, target.port), target.purpose);
    let (via, interception, mut files) = match daemon.ask(|reply| Request::Open(target, reply)).await? {
        (Opened::Connected(via, interception), files) => (via, interception, files),
        (Opened::Failed(connection), _) => return Ok(Err(connection)),
    };
    let socket = files.pop().ok_or_else(|| io::Error::other("too many open files"))?;
    let stream = TcpStream::from_std(socket.into())?;
    let via = match via {
        Some(via) if purpose == Purpose::Tunnel => via,
        via => return Ok(Ok(Route { stream: Box::new(stream), via, interception })),
    };
    match timeout(via.time_left, tunnel(stream, &via, &authority)).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(tunnel) => Ok(Ok(Route { stream: Box::new(tunnel), via: None, interception })),
        Err(error) => {
            Ok(Err(daemon.ask(|reply| Request::UpstreamFailed(shortened(&error.to_string()), reply)).await?.0))
        }
    }
}

pub(super) fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

/// Turns `stream`, a connection to the upstream proxy, into a tunnel to `authority`.
async fn tunnel(stream: TcpStream, via: &Via, authority: &str) -> io::Result<TokioIo<Upgraded>> {
    let mut request = hyper::Request::connect(authority).header(HOST, authority);
    if let Some(credentials) = &via.credentials {
        request = request.header(PROXY_AUTHORIZATION, credentials.as_slice());
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    let ask = async {
        let response = sender.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!("the upstream proxy answered {}", response.status())));
        }
        hyper::upgrade::on(response).await.map_err(io::Error::other)
    };
    let drive = async { connection.with_upgrades().await.map_err(io::Error::other) };
    tokio::try_join!(ask, drive).map(|(tunnel, ())| TokioIo::new(tunnel))
}
