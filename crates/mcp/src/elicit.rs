//! Puts a prompt to the client, and takes its answer to the daemon.

use palier_api::v1::{self, Verdict};
use rmcp::model::{CancelledNotificationParam, ClientResult, ElicitRequest, ElicitResult, RequestId, ServerRequest};
use rmcp::service::{PeerRequestOptions, RequestContext, ServiceError};
use rmcp::{Peer, RoleServer};
use tonic::Code;

use crate::call::Call;
use crate::form;

/// An elicitation's outcome, or why there is none.
pub type Reply = Result<ElicitResult, String>;

/// The daemon takes a few kilobytes of a reason or a name, and an error or a name from a client can be any length.
const MAX_QUOTED_CHARS: usize = 200;

/// Whether the client can show a form. One that names no mode predates the other mode.
pub fn is_offered(context: &RequestContext<RoleServer>) -> bool {
    let modes = context.client_capabilities().and_then(|capabilities| capabilities.elicitation);
    modes.is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
}

/// Asks by a request to the client. Dropping the future withdraws that request.
pub async fn ask(peer: &Peer<RoleServer>, request: ElicitRequest) -> Reply {
    let failed = |error| match error {
        ServiceError::McpError(error) => format!("the MCP client failed to ask ({})", quote(&error.message)),
        _ => "the MCP client is gone".to_owned(),
    };
    let sent = peer.send_cancellable_request(ServerRequest::ElicitRequest(request), PeerRequestOptions::no_options());
    let pending = sent.await.map_err(failed)?;
    let mut open = Open { peer, id: Some(pending.id.clone()) };
    let response = pending.await_response().await;
    open.id = None;
    match response.map_err(failed)? {
        ClientResult::ElicitResult(result) => Ok(result),
        _ => Err(NOT_UNDERSTOOD.to_owned()),
    }
}

pub const NOT_UNDERSTOOD: &str = "the MCP client's reply is not an elicitation's result";

/// A request whose dialog may be on the user's screen.
struct Open<'a> {
    peer: &'a Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let withdrawal = CancelledNotificationParam::new(Some(id), Some("It needs no answer any more.".to_owned()));
            let peer = self.peer.clone();
            runtime.spawn(async move { peer.notify_cancelled(withdrawal).await });
        }
    }
}

/// Answers the prompt. Whatever is not a person's clear answer declines it, so that the call does not wait in vain.
pub async fn deliver(call: &mut Call, prompt: &v1::Prompt, reply: Reply, client: &str) {
    call.answered = Some(prompt.id.clone());
    let mut operator = call.connection.client.operator.clone();
    let mut send = async |answer: v1::AnswerPromptRequest, approver: String| {
        operator.answer_prompt(v1::AnswerPromptRequest { prompt_id: prompt.id.clone(), approver, ..answer }).await
    };
    let cause = match reply.and_then(|result| form::answer(prompt, &result)) {
        Ok(answer) => match send(answer, format!("MCP client {}", quote(client))).await {
            Err(mismatch) if mismatch.code() == Code::InvalidArgument => form::mismatch(mismatch.message()),
            // Otherwise another approver was first, or the daemon has gone, and the call's result will say so.
            _ => return,
        },
        Err(cause) => cause,
    };
    let decline = v1::AnswerPromptRequest { verdict: Verdict::Decline.into(), ..Default::default() };
    let approver = format!("nobody: {cause}");
    call.ask_failure = Some(cause);
    if send(decline, approver).await.is_err() {
        call.ask_failure = None;
    }
}

fn quote(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).collect()
}
