//! A streamed call, which in a remote session survives a broken connection.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tonic::transport::Channel;
use tonic::{Code, Request, Status, Streaming};

use super::{Client, is_from_transport, resending, was_never_sent};
use crate::v1::agent_service_client::AgentServiceClient;
use crate::v1::{self, call_event::Kind as Event};

/// For how long a broken connection is tried again, and how often.
const PATIENCE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_millis(250);

/// A call that the daemon has taken. Dropping it withdraws its prompt and ends its command.
pub struct Call {
    events: Streaming<v1::InvokeStreamResponse>,
    /// Present in a remote session, until the result has come.
    repeat: Option<Repeat>,
}

/// A request with an id, which can be sent any number of times.
struct Repeat {
    agent: AgentServiceClient<Channel>,
    request: v1::InvokeStreamRequest,
    id: u64,
    has_ended: bool,
}

impl Client {
    /// Starts a tool call.
    pub async fn call(&self, session: &v1::Session, tool: v1::tool_call::Tool) -> Result<Call, Status> {
        let (mut agent, call) = (self.agent.clone(), Some(v1::ToolCall { tool: Some(tool) }));
        let request = v1::InvokeStreamRequest { session_id: session.id.clone(), call };
        if session.client.is_empty() {
            return Ok(Call { events: agent.invoke_stream(request).await?.into_inner(), repeat: None });
        }
        let id = getrandom::u64().map_err(|error| Status::internal(error.to_string()))?;
        let mut repeat = Repeat { agent, request, id, has_ended: false };
        let events = match repeat.send().await {
            Err(fault) if is_from_transport(&fault) && !was_never_sent(&fault) => repeat.send_again().await?,
            sent => sent.inspect_err(|_| repeat.has_ended = true)?,
        };
        Ok(Call { events, repeat: Some(repeat) })
    }
}

impl Call {
    /// The next event, of which the result is the last. Output is missed from the moment that a connection breaks.
    pub async fn next(&mut self) -> Result<Event, Status> {
        loop {
            match (self.events.message().await, &mut self.repeat) {
                (Ok(Some(response)), repeat) => {
                    let Some(event) = response.event.and_then(|event| event.kind) else { continue };
                    if let (Event::Result(_), Some(repeat)) = (&event, repeat) {
                        repeat.has_ended = true;
                    }
                    return Ok(event);
                }
                (Err(_) | Ok(None), Some(repeat)) if !repeat.has_ended => self.events = repeat.send_again().await?,
                (Ok(None), _) => return Err(Status::internal("the daemon sent no result")),
                (Err(fault), _) => return Err(fault),
            }
        }
    }

    /// Cancels the call. Unlike dropping it, this has reached a remote daemon by the time that it returns.
    pub async fn cancel(mut self) {
        if let Some(cancel) = self.repeat.as_mut().and_then(Repeat::cancel) {
            cancel.await;
        }
    }
}

impl Repeat {
    async fn send(&mut self) -> Result<Streaming<v1::InvokeStreamResponse>, Status> {
        let mut request = Request::new(self.request.clone());
        request.metadata_mut().insert(crate::REQUEST_ID, self.id.into());
        Ok(self.agent.invoke_stream(request).await?.into_inner())
    }

    async fn send_again(&mut self) -> Result<Streaming<v1::InvokeStreamResponse>, Status> {
        let deadline = Instant::now() + PATIENCE;
        let why = loop {
            sleep(RETRY).await;
            match tokio::time::timeout_at(deadline, self.send()).await {
                Ok(Ok(events)) => return Ok(events),
                Ok(Err(fault)) if fault.code() == Code::NotFound => break "its session is gone".to_owned(),
                // The dead connection may still hold the client's slots.
                Ok(Err(fault)) if fault.code() == Code::ResourceExhausted && Instant::now() < deadline => {}
                Ok(Err(fault)) if !is_from_transport(&fault) => break fault.message().to_owned(),
                _ if Instant::now() >= deadline => break "it cannot be reached".to_owned(),
                _ => {}
            }
        };
        // Never NOT_FOUND, which would tell the caller that nothing was done.
        Err(Status::unavailable(format!(
            "the connection to the daemon broke during the call, and {why}. The call may have run in whole, in part or \
             not at all: `palier log --session {}` tells",
            self.request.session_id
        )))
    }

    /// The request that cancels the call, unless that has ended.
    fn cancel(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let (session_id, request_id) = (self.request.session_id.clone(), self.id.to_string());
        let agent = (!std::mem::replace(&mut self.has_ended, true)).then(|| self.agent.clone())?;
        let request = v1::CancelCallRequest { session_id, request_id };
        let send = move || {
            let (mut agent, request) = (agent.clone(), request.clone());
            async move { agent.cancel_call(request).await }
        };
        Some(async move { drop(resending(send).await) })
    }
}

impl Drop for Repeat {
    fn drop(&mut self) {
        if let (Some(cancel), Ok(runtime)) = (self.cancel(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(cancel);
        }
    }
}
