//! The service for the person in charge.

mod changes;
mod gc;
mod log;

use std::sync::Arc;

use palier_api::v1;
use palier_api::v1::operator_service_server::OperatorService;
use palier_store::{Event, EventOutcome, Kind};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::reply::{Replies, Reply};
use crate::clients::Caller;
use crate::daemon::Daemon;
use crate::history::Wanted;
use crate::session::SavedGrants;
use crate::task::{spawn, unblock};

pub struct Service {
    pub daemon: Arc<Daemon>,
    pub caller: Caller,
}

impl Service {
    /// Says whether a saved grant had that id.
    async fn revoke_saved(&self, id: &str) -> Result<bool, Status> {
        let (dirs, wanted) = (self.daemon.dirs.clone(), id.to_owned());
        let remove = move || {
            let saved = SavedGrants(&dirs).all().grants.into_iter().find(|saved| saved.id == wanted);
            SavedGrants(&dirs).remove(&wanted).map(|was_saved| (saved, was_saved))
        };
        let failed = |error| Status::internal(format!("cannot remove the saved grant {id}: {error}"));
        let (saved, was_saved) = unblock(remove).await.map_err(failed)?;
        if was_saved {
            // Its scope is left out. It may hold a secret, and there is no session here to redact that.
            let v1::Grant { agent, workspace, .. } = saved.map(|saved| saved.describe()).unwrap_or_default();
            let (subject, outcome, by) =
                (format!("the saved grant {id}"), EventOutcome::Revoked.into(), self.caller.as_operator());
            self.daemon.audit.record(Event { agent, workspace, subject, outcome, by, ..Event::new(Kind::Grant) });
        }
        Ok(was_saved)
    }
}

#[tonic::async_trait]
impl OperatorService for Service {
    type WatchPromptsStream = Replies<v1::WatchPromptsResponse>;
    type ReadLogStream = Replies<v1::ReadLogResponse>;

    async fn watch_prompts(&self, request: Request<v1::WatchPromptsRequest>) -> Reply<Self::WatchPromptsStream> {
        let session_id = request.into_inner().session_id;
        if !session_id.is_empty() {
            self.daemon.sessions.get(&session_id)?;
        }
        let changes = ReceiverStream::new(self.daemon.prompts.watch(session_id));
        Ok(Response::new(Box::pin(changes.map(|kind| Ok(v1::WatchPromptsResponse { kind: Some(kind) })))))
    }

    async fn answer_prompt(&self, request: Request<v1::AnswerPromptRequest>) -> Reply<v1::AnswerPromptResponse> {
        let mut answer = request.into_inner();
        if let Some(identity) = self.caller.identity() {
            // First, since the rest is only the client's word.
            answer.approver = format!("{}: {}", identity.name, answer.approver).trim_end_matches(": ").to_owned();
        }
        self.daemon.prompts.answer(answer)?;
        Ok(Response::new(v1::AnswerPromptResponse {}))
    }

    async fn list_sessions(&self, _: Request<v1::ListSessionsRequest>) -> Reply<v1::ListSessionsResponse> {
        let sessions = self.daemon.sessions.all().iter().map(|session| session.description.clone()).collect();
        Ok(Response::new(v1::ListSessionsResponse { sessions }))
    }

    async fn list_grants(&self, request: Request<v1::ListGrantsRequest>) -> Reply<v1::ListGrantsResponse> {
        let (id, dirs) = (&request.get_ref().session_id, self.daemon.dirs.clone());
        let (sessions, saved) = match id.as_str() {
            "" => (self.daemon.sessions.all(), unblock(move || SavedGrants(&dirs).all()).await),
            id => {
                let session = self.daemon.sessions.get(id)?;
                let holder = session.holder.clone();
                (vec![session], unblock(move || holder.map(|it| SavedGrants(&dirs).of(&it)).unwrap_or_default()).await)
            }
        };
        let grants = sessions.iter().flat_map(|session| session.grants());
        let grants = grants.chain(saved.grants.iter().map(|saved| saved.describe())).collect();
        Ok(Response::new(v1::ListGrantsResponse { grants, problems: saved.problems }))
    }

    async fn revoke_grant(&self, request: Request<v1::RevokeGrantRequest>) -> Reply<v1::RevokeGrantResponse> {
        let id = &request.get_ref().grant_id;
        let _writing = self.daemon.sessions.saved_grants.write().await;
        let was_held =
            self.daemon.sessions.all().iter().filter(|session| session.revoke(id, &self.caller.as_operator())).count()
                > 0;
        let was_saved = SavedGrants::is_id(id) && self.revoke_saved(id).await?;
        if !was_held && !was_saved {
            return Err(Status::not_found("no grant has that id: `palier grants` lists them"));
        }
        Ok(Response::new(v1::RevokeGrantResponse {}))
    }

    async fn list_changes(&self, request: Request<v1::ListChangesRequest>) -> Reply<v1::ListChangesResponse> {
        let daemon = Arc::clone(&self.daemon);
        let change_sets = to_the_end(async move { changes::list(&daemon, request.into_inner()).await }).await?;
        Ok(Response::new(v1::ListChangesResponse { change_sets }))
    }

    async fn diff_changes(&self, request: Request<v1::DiffChangesRequest>) -> Reply<v1::DiffChangesResponse> {
        let (daemon, request) = (Arc::clone(&self.daemon), request.into_inner());
        Ok(Response::new(to_the_end(async move { changes::diff(&daemon, request).await }).await?))
    }

    async fn undo_changes(&self, request: Request<v1::UndoChangesRequest>) -> Reply<v1::UndoChangesResponse> {
        let v1::UndoChangesRequest { selection, force, dry_run } = request.into_inner();
        let undo = changes::replay(
            Arc::clone(&self.daemon),
            selection.unwrap_or_default(),
            Wanted::Made,
            (force, dry_run),
            self.caller.as_operator(),
        );
        Ok(Response::new(v1::UndoChangesResponse { replay: Some(to_the_end(undo).await?) }))
    }

    async fn apply_changes(&self, request: Request<v1::ApplyChangesRequest>) -> Reply<v1::ApplyChangesResponse> {
        let v1::ApplyChangesRequest { selection, force, dry_run } = request.into_inner();
        let apply = changes::replay(
            Arc::clone(&self.daemon),
            selection.unwrap_or_default(),
            Wanted::Pending,
            (force, dry_run),
            self.caller.as_operator(),
        );
        Ok(Response::new(v1::ApplyChangesResponse { replay: Some(to_the_end(apply).await?) }))
    }

    async fn drop_changes(&self, request: Request<v1::DropChangesRequest>) -> Reply<v1::DropChangesResponse> {
        let daemon = Arc::clone(&self.daemon);
        let id = to_the_end(async move { changes::drop(&daemon, request.into_inner()).await }).await?;
        Ok(Response::new(v1::DropChangesResponse { id }))
    }

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Reply<Self::ReadLogStream> {
        Ok(Response::new(log::read(self.daemon.dirs.state.clone(), request.into_inner())))
    }

    async fn collect_garbage(&self, request: Request<v1::CollectGarbageRequest>) -> Reply<v1::CollectGarbageResponse> {
        let daemon = Arc::clone(&self.daemon);
        Ok(Response::new(to_the_end(async move { gc::collect(&daemon, request.into_inner()).await }).await?))
    }

    async fn list_ports(&self, request: Request<v1::ListPortsRequest>) -> Reply<v1::ListPortsResponse> {
        let (id, mut ports) = (&request.get_ref().session_id, Vec::new());
        for session in if id.is_empty() { self.daemon.sessions.all() } else { vec![self.daemon.sessions.get(id)?] } {
            match session.ports().await {
                Ok(more) => ports.extend(more),
                // One container that has gone must not hide the other sessions' ports.
                Err(_) if id.is_empty() => {}
                Err(error) => {
                    return Err(Status::unavailable(format!("the session's ports cannot be listed: {error}")));
                }
            }
        }
        Ok(Response::new(v1::ListPortsResponse { ports }))
    }

    async fn publish_port(&self, request: Request<v1::PublishPortRequest>) -> Reply<v1::PublishPortResponse> {
        let v1::PublishPortRequest { session_id, port, host_port } = request.into_inner();
        let (port, host_port) = (port_number(port)?, host_port.map(port_number).transpose()?);
        let published = self.daemon.sessions.get(&session_id)?.publish(port, host_port, &self.caller.as_operator());
        let failed = |error| Status::failed_precondition(format!("port {port} cannot be published: {error}"));
        Ok(Response::new(v1::PublishPortResponse { host_port: published.map_err(failed)?.into() }))
    }

    async fn unpublish_port(&self, request: Request<v1::UnpublishPortRequest>) -> Reply<v1::UnpublishPortResponse> {
        let v1::UnpublishPortRequest { session_id, port } = request.into_inner();
        let session = self.daemon.sessions.get(&session_id)?;
        match session.unpublish(port_number(port)?, &self.caller.as_operator()) {
            true => Ok(Response::new(v1::UnpublishPortResponse {})),
            false if session.executor.shares_loopback() => Err(Status::failed_precondition(format!(
                "the session shares the host's loopback, so port {port} is there for as long as its command listens"
            ))),
            false => {
                Err(Status::not_found(format!("port {port} is not published: `palier ports` lists those that are")))
            }
        }
    }
}

fn port_number(number: u32) -> Result<u16, Status> {
    let port = u16::try_from(number).ok().filter(|port| *port > 0);
    port.ok_or_else(|| Status::invalid_argument(format!("{number} is no port: they go from 1 to 65535")))
}

/// Runs `work` as a task of its own, so that it is finished even if its client goes away.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    spawn(work).await.map_err(|error| Status::internal(error.to_string()))?
}
