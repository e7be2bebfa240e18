//! Accepts connections and carries their bytes, within bounds.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// The most connections that one listener serves at a time. Others wait in the kernel's backlog.
pub(crate) const MAX_CONNECTIONS: usize = 128;
/// How long one side may go on after the other has finished. A dead command looks like one that has only finished
/// sending, and a silent server must not hold its place for ever.
const LINGER: Duration = Duration::from_secs(300);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Runs `handle` on each connection, in tasks that end when this future is dropped.
pub(crate) async fn accept<F>(listener: TcpListener, handle: impl Fn(TcpStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = tasks.join_next() => {}
            accepted = listener.accept(), if tasks.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => {
                    let _ = client.set_nodelay(true);
                    tasks.spawn(handle(client));
                }
                // Most likely descriptors have run out, which passes.
                Err(error) => {
                    tracing::warn!("the proxy cannot accept a connection: {error}");
                    sleep(Duration::from_millis(250)).await;
                }
            },
        }
    }
}

/// Copies both ways, passing on the end of each. There is no idle limit: a migration can be silent for an hour.
pub(crate) async fn splice(client: impl Stream, server: impl Stream) {
    let ((from_client, to_client), (from_server, to_server)) = (tokio::io::split(client), tokio::io::split(server));
    let (mut up, mut down) = (pin!(copy(from_client, to_server)), pin!(copy(from_server, to_client)));
    // After a failed upload, what the server said before it hung up is still worth delivering.
    let _ = tokio::select! {
        _ = &mut up => timeout(LINGER, down).await,
        _ = &mut down => timeout(LINGER, up).await,
    };
}

async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let copied = tokio::io::copy(&mut from, &mut to).await;
    copied.and(to.shutdown().await)
}
