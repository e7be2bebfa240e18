//! The prompts that wait for this approver.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use palier_api::client::{Client, resending};
use palier_api::v1::watch_prompts_response::Kind;
use palier_api::v1::{self, Settlement, Verdict};
use tonic::{Code, Streaming};

use super::dialog::Dialog;
use crate::daemon::Fault;

pub struct Queue {
    client: Client,
    changes: Streaming<v1::WatchPromptsResponse>,
    approver: &'static str,
    /// The first is being asked. New ones join the back, so that the first never changes while a person answers it.
    pub dialogs: VecDeque<Dialog>,
}

impl Queue {
    /// Returns once the daemon counts this approver, whose name goes in the audit log. An empty id means all sessions.
    pub async fn attach(client: &Client, session_id: String, approver: &'static str) -> Result<Self> {
        let mut client = client.clone();
        let changes = client.operator.watch_prompts(v1::WatchPromptsRequest { session_id }).await.map_err(Fault)?;
        let mut queue = Self { client, changes: changes.into_inner(), approver, dialogs: VecDeque::new() };
        loop {
            match queue.receive().await? {
                Some(Kind::Attached(_)) => return Ok(queue),
                change => queue.apply(change),
            };
        }
    }

    /// Waits for one change. If it took away the prompt in front, says why. It is safe to cancel.
    pub async fn change(&mut self) -> Result<Option<&'static str>> {
        let change = self.receive().await?;
        Ok(self.apply(change))
    }

    /// Sends the answer to the prompt in front, and says what became of it.
    pub async fn answer(&mut self, answer: v1::AnswerPromptRequest) -> Result<String> {
        let done = match answer.verdict() {
            Verdict::Once if !answer.choices.is_empty() => "Answered.",
            Verdict::Once => "Allowed once.",
            Verdict::Session => "Allowed for this session.",
            Verdict::Always => "Allowed always, in this workspace. `palier grants revoke` takes that back.",
            Verdict::Decline | Verdict::Unspecified => "Declined.",
        };
        let answer = v1::AnswerPromptRequest { approver: self.approver.to_owned(), ..answer };
        let send = async || self.client.operator.clone().answer_prompt(answer.clone()).await;
        let outcome = match resending(&send).await {
            Ok(_) => done,
            Err(status) if status.code() == Code::NotFound => "Too late: that request was already settled.",
            Err(status) if status.code() == Code::InvalidArgument => {
                self.dialogs.front_mut().map(Dialog::restart);
                return Ok(format!("That answer was not taken: {}", palier_text::escape::line(status.message())));
            }
            Err(status) => return Err(Fault(status).into()),
        };
        self.dialogs.pop_front();
        Ok(outcome.to_owned())
    }

    async fn receive(&mut self) -> Result<Option<Kind>> {
        let change = self.changes.message().await.map_err(Fault)?;
        Ok(change.context("the daemon has stopped, or the session has closed")?.kind)
    }

    fn apply(&mut self, change: Option<Kind>) -> Option<&'static str> {
        match change? {
            Kind::Attached(_) => None,
            Kind::Prompt(prompt) => {
                self.dialogs.extend(Dialog::new(prompt));
                None
            }
            Kind::Settled(settled) => {
                let position = self.dialogs.iter().position(|dialog| dialog.prompt.id == settled.prompt_id)?;
                self.dialogs.remove(position);
                (position == 0).then_some(match settled.settlement() {
                    Settlement::Answered => "Another approver answered that request.",
                    Settlement::Expired => "That request expired with no answer.",
                    Settlement::Withdrawn | Settlement::Unspecified => "That request was withdrawn.",
                })
            }
        }
    }
}
