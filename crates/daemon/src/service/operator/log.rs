//! The audit log, as a stream.

use std::path::PathBuf;

use palier_api::v1;
use palier_store::{Cursor, Reader};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::service::reply::Replies;
use crate::task::{spawn, unblock};

/// Stock gRPC clients take messages of 4 MiB.
const MESSAGE_BYTES: usize = 1 << 20;

type Sender = mpsc::Sender<Result<v1::ReadLogResponse, Status>>;

/// It reads the database as any other program would, so a slow client holds up nothing.
pub fn read(state: PathBuf, request: v1::ReadLogRequest) -> Replies<v1::ReadLogResponse> {
    let (sender, receiver) = mpsc::channel(1);
    spawn(async move {
        if let Err(error) = send(&sender, state, request).await {
            let _ = sender.send(Err(Status::unavailable(error.to_string()))).await;
        }
    });
    Box::pin(ReceiverStream::new(receiver))
}

async fn send(sender: &Sender, state: PathBuf, request: v1::ReadLogRequest) -> palier_store::Result<()> {
    let follow = request.follow;
    let mut cursor = unblock(move || Cursor::new(Reader::open(&state)?, &request)).await?;
    while !sender.is_closed() {
        let page;
        (page, cursor) = unblock(move || (cursor.next_page(), cursor)).await;
        let mut events = page?.into_iter().map(v1::AuditEvent::from).peekable();
        if events.peek().is_none() {
            if !follow {
                break;
            }
            tokio::time::sleep(Cursor::INTERVAL).await;
        }
        while events.peek().is_some() {
            let mut bytes = 0;
            let take = || events.next_if(|_| bytes < MESSAGE_BYTES).inspect(|event| bytes += event.encoded_len());
            let events = std::iter::from_fn(take).collect();
            let _ = sender.send(Ok(v1::ReadLogResponse { events })).await;
        }
    }
    Ok(())
}
