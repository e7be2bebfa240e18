//! An approver on the operator socket, and the calls that wait for it.

use std::time::Duration;

use palier_api::client::Client;
use palier_api::v1::watch_prompts_response::Kind as Change;
use palier_api::v1::{self, Settlement, Status, Verdict, prompt, tool_call};
use serde_json::Value;
use tokio::task::JoinHandle;
use tonic::Streaming;

use super::{Reply, Session, World};

impl World {
    /// Attaches an approver for every session.
    pub fn approver(&self) -> Approver<'_> {
        self.approver_for("")
    }

    pub fn approver_for(&self, session_id: &str) -> Approver<'_> {
        self.approver_with(self.client(), session_id)
    }

    pub fn approver_with(&self, mut client: Client, session_id: &str) -> Approver<'_> {
        let watch = client.operator.watch_prompts(v1::WatchPromptsRequest { session_id: session_id.to_owned() });
        let changes = self.block_on(watch).unwrap().into_inner();
        let mut approver = Approver { world: self, client, changes, found: Vec::new() };
        while let Change::Prompt(prompt) = approver.next() {
            approver.found.push(prompt);
        }
        approver
    }

    /// Starts a call and does not wait for it.
    pub fn start(&self, session: &Session<'_>, tool: &str, arguments: Value) -> Pending<'_> {
        let call = tool_call::Tool::Json(v1::JsonCall { name: tool.to_owned(), arguments: arguments.to_string() });
        let (mut client, id) = (session.client.clone(), session.info.id.clone());
        Pending { world: self, task: self.runtime.spawn(async move { client.invoke(&id, call).await }) }
    }

    /// The audit log, as `palier log --json` gives it with these filters.
    pub fn log(&self, filters: &[&str]) -> Vec<Value> {
        let output = self.palier(&[&["log", "--json"], filters].concat());
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn block_with_timeout<T>(&self, future: impl Future<Output = T>) -> T {
        self.block_on(async { tokio::time::timeout(Duration::from_secs(30), future).await }).expect("nothing came")
    }
}

pub struct Approver<'a> {
    world: &'a World,
    client: Client,
    changes: Streaming<v1::WatchPromptsResponse>,
    /// The prompts that were pending when it attached.
    pub found: Vec<v1::Prompt>,
}

impl Approver<'_> {
    #[track_caller]
    fn next(&mut self) -> Change {
        self.world.block_with_timeout(self.changes.message()).unwrap().unwrap().kind.unwrap()
    }

    /// The next prompt.
    #[track_caller]
    pub fn prompt(&mut self) -> v1::Prompt {
        loop {
            if let Change::Prompt(prompt) = self.next() {
                return prompt;
            }
        }
    }

    /// The next prompt, unless `call` ends first.
    pub fn prompt_before(&mut self, call: &Pending<'_>) -> Option<v1::Prompt> {
        while call.is_waiting() {
            let next = async { tokio::time::timeout(Duration::from_millis(10), self.changes.message()).await };
            if let Ok(Ok(Some(v1::WatchPromptsResponse { kind: Some(Change::Prompt(prompt)) }))) =
                self.world.block_on(next)
            {
                return Some(prompt);
            }
        }
        None
    }

    /// Waits until `prompt` is settled, and says why it was.
    #[track_caller]
    pub fn settled(&mut self, prompt: &v1::Prompt) -> Settlement {
        loop {
            match self.next() {
                Change::Settled(settled) if settled.prompt_id == prompt.id => return settled.settlement(),
                _ => {}
            }
        }
    }

    pub fn send(&self, prompt: &v1::Prompt, answer: v1::AnswerPromptRequest) -> Result<(), tonic::Code> {
        let answer = v1::AnswerPromptRequest { prompt_id: prompt.id.clone(), approver: "tester".to_owned(), ..answer };
        self.world
            .block_on(self.client.clone().operator.answer_prompt(answer))
            .map(drop)
            .map_err(|status| status.code())
    }

    pub fn answer(&self, prompt: &v1::Prompt, verdict: Verdict) -> Result<(), tonic::Code> {
        self.send(prompt, v1::AnswerPromptRequest { verdict: verdict.into(), ..Default::default() })
    }

    /// Makes a call that must be asked about, and answers. Returns what was shown, and the result.
    #[track_caller]
    pub fn decide(
        &mut self,
        session: &Session<'_>,
        tool: &str,
        arguments: Value,
        verdict: Verdict,
    ) -> (v1::Approval, Reply) {
        let call = self.world.start(session, tool, arguments);
        let prompt = self.prompt();
        self.answer(&prompt, verdict).unwrap();
        let Some(prompt::Kind::Approval(approval)) = prompt.kind else { panic!("not an approval: {prompt:?}") };
        (approval, call.finish().expect(if verdict == Verdict::Decline { Status::Declined } else { Status::Ok }))
    }
}

/// A call in flight.
pub struct Pending<'a> {
    world: &'a World,
    task: JoinHandle<Result<v1::ToolResult, tonic::Status>>,
}

impl Pending<'_> {
    #[track_caller]
    pub fn finish(self) -> Reply {
        self.world.block_with_timeout(self.task).unwrap().unwrap().into()
    }

    /// Like `finish`, with no timeout, for a call that is slow under load.
    pub fn finish_slowly(self) -> Reply {
        self.world.block_on(self.task).unwrap().unwrap().into()
    }

    pub fn is_waiting(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn cancel(self) {
        self.task.abort();
    }
}
