//! Carries bytes between two connections.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

/// How long one side may go on after the other has finished. A dead command looks like one that has only finished
/// sending, and a silent server must not hold its place for ever.
const LINGER: Duration = Duration::from_secs(300);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Copies both ways, passing on the end of each. There is no idle limit: a migration can be silent for an hour.
pub(super) async fn splice(client: impl Stream, server: impl Stream) {
    let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), tokio::io::split(server));
    both_ways(copy(from_client, to_server), copy(from_server, to_client)).await;
}

/// Runs the copy to a server, and the one from it.
pub(super) async fn both_ways(up: impl Future<Output = io::Result<()>>, down: impl Future<Output = io::Result<()>>) {
    let (mut up, mut down) = (pin!(up), pin!(down));
    // After a failed upload, what the server said before it hung up is still worth delivering.
    let _ = tokio::select! {
        _ = &mut up => timeout(LINGER, down).await,
        _ = &mut down => timeout(LINGER, up).await,
    };
}

pub(super) async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let copied = tokio::io::copy(&mut from, &mut to).await;
    copied.and(to.shutdown().await)
}
