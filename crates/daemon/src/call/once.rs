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
    let (slot, result) = match requests.find(key, digest)? {
        // While the call runs it has a slot, and its client may have no other to spare.
        Some(Request { result, .. }) if result.borrow().is_none() => (None, result),
        Some(Request { result, .. }) => (Some(Slot::take(sessions, session)?), result),
        None => {
            let (mut running, (sender, result)) = (begin(Work::Tool(arguments))?, watch::channel(None));
            let cancelled = running.cancel.take().map(DropGuard::disarm).unwrap_or_default();
            requests.begin(key, Request { arguments: digest, result: result.clone(), cancelled });
            let (slot, session) = (running.slot.take(), Arc::clone(session));
            tokio::spawn(async move {
                let result = running.result().await.unwrap_or_else(|fault| failure(fault.message()));
                lock(&session.requests).end(key, &result);
                sender.send_replace(Some(result));
            });
            (slot, result)
        }
    };
    Ok(Running { slot, task: tokio::spawn(wait_for(result)), cancel: None })
}

async fn wait_for(mut result: watch::Receiver<Option<v1::ToolResult>>) -> v1::ToolResult {
    let result = result.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
    result.unwrap_or_else(|| failure("the daemon is stopping"))
}

fn failure(message: &str) -> v1::ToolResult {
    v1::ToolResult::failure(ErrorCode::Failed, message.to_owned())
}

fn digest(arguments: &Arguments) -> blake3::Hash {
    let mut bytes = Vec::new();
    arguments.encode(&mut bytes);
    blake3::hash(&bytes)
}
