//! A session's jobs, for a client rather than its model.

use std::sync::Arc;

use palier_api::v1::{self, follow_job_response::Kind};
use palier_policy::{Decision, Tool};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::reply::Replies;
use crate::session::Session;
use crate::task::spawn;

/// Refuses a session that may not read its jobs' output.
pub fn readable(session: Arc<Session>) -> Result<Arc<Session>, Status> {
    match session.rights.decide_tool(Tool::JobOutput) {
        Decision::Deny { message } => Err(Status::permission_denied(message)),
        _ => Ok(session),
    }
}

/// A client that reads slowly misses output. It never holds up the job.
pub fn follow(session: Arc<Session>, request: v1::FollowJobRequest) -> Result<Replies<v1::FollowJobResponse>, Status> {
    let v1::FollowJobRequest { job_id, mut offset, .. } = request;
    let session = readable(session)?;
    let job = session.executor.jobs.find(&job_id).map_err(|stopped| Status::not_found(stopped.message))?;
    let (sender, receiver) = mpsc::channel(1);
    spawn(async move {
        let (_in_use, mut transcript) = (session.begin_use(), job.command.transcript.subscribe());
        loop {
            // Read first: once the job is done, its transcript is whole.
            let is_done = job.command.done.is_cancelled();
            let next = transcript.borrow_and_update().next(&mut offset);
            match next {
                Some(piece) => sender.send(Ok(piece)).await.ok()?,
                None if is_done => break,
                None => tokio::select! {
                    () = sender.closed() => return None,
                    () = job.command.done.cancelled() => {}
                    _ = transcript.changed() => {}
                },
            }
        }
        let offset = transcript.borrow().length();
        sender.send(Ok(v1::FollowJobResponse { kind: Some(Kind::Ended(job.describe())), offset })).await.ok()
    });
    Ok(Box::pin(ReceiverStream::new(receiver)))
}
