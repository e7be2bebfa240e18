//! A call with a `request_id`: it outlives its request, and a repeat of the request waits for the same result.

use std::sync::Arc;

use palier_api::v1::tool_call::Tool as Arguments;
use palier_api::v1::{self, ErrorCode};
use tokio::sync::watch;
use tokio_util::sync::DropGuard;

use super::{Running, Slot, Work};
use crate::requests::{Key, Request};
use crate::session::{Session, Sessions};
use crate::sync::lock;
use crate::task::spawn;

/// `begin` starts the call, and is used only if the id is new.
pub(super) fn start(
    sessions: &Sessions,
    session: &Arc<Session>,
    key: Key,
    arguments: Arguments,
    begin: impl FnOnce(Work) -> Result<Running, tonic::Status>,
) -> Result<Running, tonic::Status> {
    let digest = digest(&arguments);
    let mut requests = lock(&session.requests);
    let (slot, Request { mut result, waiting, .. }) = match requests.find(key, digest)? {
        Some(request) => {
            // The client may have no slot to spare, while its first request still waits on a connection that is dead.
            let shared = request.slot.upgrade().filter(|_| request.is_running() && request.waiters() < 2);
            (shared.map_or_else(|| Slot::take(sessions, session), |held| Ok(Slot(held)))?, request.clone())
        }
        None => {
            let (mut running, (sender, result)) = (begin(Work::Tool(arguments))?, watch::channel(None));
            let (slot, cancelled) =
                (running.slot.clone(), running.cancel.take().map(DropGuard::disarm).unwrap_or_default());
            let request = Request {
                arguments: digest,
                result,
                cancelled,
                slot: Arc::downgrade(&slot.0),
                waiting: Arc::default(),
            };
            requests.begin(key, request.clone());
            let session = Arc::clone(session);
            spawn(async move {
                let failure =
                    |fault: tonic::Status| v1::ToolResult::failure(ErrorCode::Failed, fault.message().to_owned());
                let result = running.result().await.unwrap_or_else(failure);
                lock(&session.requests).end(key, &result);
                sender.send_replace(Some(result));
            });
            (slot, request)
        }
    };
    let result = Box::pin(async move {
        let _waiting = waiting;
        let result = result.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.ok_or_else(|| tonic::Status::internal("the call ended with no result"))
    });
    Ok(Running { slot, result, cancel: None })
}

fn digest(arguments: &Arguments) -> blake3::Hash {
    let mut bytes = Vec::new();
    arguments.encode(&mut bytes);
    blake3::hash(&bytes)
}
