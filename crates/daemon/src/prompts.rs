//! The prompts that wait for a person, and the approvers that watch them.

use std::sync::Mutex;

use palier_api::v1::watch_prompts_response::Kind as Change;
use palier_api::v1::{self, AnswerPromptRequest, Choice, Prompt, Question, Settlement, Verdict, prompt};
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use crate::limits;
use crate::sync::lock;

/// Every session's pending prompts.
#[derive(Default)]
pub struct Prompts(Mutex<Pending>);

#[derive(Default)]
struct Pending {
    /// Oldest first.
    pending: Vec<(Prompt, oneshot::Sender<AnswerPromptRequest>)>,
    watchers: Vec<Watcher>,
}

struct Watcher {
    /// Empty for all sessions. A session's children never prompt, so its own id covers them.
    session_id: String,
    changes: mpsc::Sender<Change>,
}

impl Watcher {
    fn sees(&self, prompt: &Prompt) -> bool {
        self.session_id.is_empty() || prompt.session.as_ref().is_some_and(|session| session.id == self.session_id)
    }
}

impl Pending {
    /// An approver that has gone, or has stopped reading, is detached.
    fn announce(&mut self, prompt: &Prompt, change: &Change) {
        self.watchers.retain(|watcher| !watcher.sees(prompt) || watcher.changes.try_send(change.clone()).is_ok());
    }

    fn settle(&mut self, id: &str, settlement: Settlement) -> Option<oneshot::Sender<AnswerPromptRequest>> {
        let (prompt, reply) = self.pending.remove(self.pending.iter().position(|(prompt, _)| prompt.id == id)?);
        self.announce(
            &prompt,
            &Change::Settled(v1::Settled { prompt_id: id.to_owned(), settlement: settlement.into() }),
        );
        Some(reply)
    }
}

impl Prompts {
    /// Attaches an approver, for as long as it keeps the receiver.
    pub fn watch(&self, session_id: String) -> mpsc::Receiver<Change> {
        const BACKLOG: usize = 1024;
        let mut state = lock(&self.0);
        let (changes, receiver) = mpsc::channel(state.pending.len() + BACKLOG);
        let watcher = Watcher { session_id, changes };
        let pending = state.pending.iter().map(|(prompt, _)| prompt).filter(|prompt| watcher.sees(prompt));
        for change in pending.cloned().map(Change::Prompt).chain([Change::Attached(v1::Attached {})]) {
            let _ = watcher.changes.try_send(change);
        }
        state.watchers.push(watcher);
        receiver
    }

    /// How many are waiting.
    pub fn count(&self) -> usize {
        lock(&self.0).pending.len()
    }

    /// Whether any approver is attached.
    pub fn has_watchers(&self) -> bool {
        let mut state = lock(&self.0);
        state.watchers.retain(|watcher| !watcher.changes.is_closed());
        !state.watchers.is_empty()
    }

    /// Shows `prompt` to the approvers, or gives `None` if none would see it. One about a host holds nothing up, and
    /// waits for an approver to come.
    pub fn post(&self, prompt: Prompt) -> Option<Posted<'_>> {
        let mut state = lock(&self.0);
        state.announce(&prompt, &Change::Prompt(prompt.clone()));
        let can_wait = matches!(&prompt.kind, Some(prompt::Kind::Approval(approval)) if !approval.host.is_empty());
        if !can_wait && !state.watchers.iter().any(|watcher| watcher.sees(&prompt)) {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        let id = prompt.id.clone();
        state.pending.push((prompt, reply));
        Some(Posted { prompts: self, id, answer, settlement: Settlement::Withdrawn })
    }

    /// Hands an answer to the call that waits for it. One that does not fit leaves the prompt pending.
    pub fn answer(&self, answer: AnswerPromptRequest) -> Result<(), Status> {
        let mut state = lock(&self.0);
        let gone = || Status::not_found("that prompt has been answered, has been withdrawn or has expired");
        let (prompt, _) = state.pending.iter().find(|(prompt, _)| prompt.id == answer.prompt_id).ok_or_else(gone)?;
        check(prompt, &answer).map_err(Status::invalid_argument)?;
        let reply = state.settle(&answer.prompt_id, Settlement::Answered).ok_or_else(gone)?;
        reply.send(answer).map_err(|_| gone())
    }
}

fn check(prompt: &Prompt, answer: &AnswerPromptRequest) -> Result<(), String> {
    if answer.reason.len().max(answer.approver.len()) > limits::TEXT_BYTES {
        return Err(format!("`reason` and `approver` can each have {} bytes", limits::TEXT_BYTES));
    }
    match (answer.verdict(), &prompt.kind) {
        (Verdict::Unspecified, _) => Err("`verdict` is required".to_owned()),
        (Verdict::Decline, _) | (Verdict::Once, Some(prompt::Kind::Approval(_))) => Ok(()),
        (Verdict::Once, Some(prompt::Kind::Questions(asked))) => check_choices(&asked.questions, &answer.choices),
        (Verdict::Session, Some(prompt::Kind::Approval(approval))) if !approval.session_scopes.is_empty() => Ok(()),
        (Verdict::Always, Some(prompt::Kind::Approval(approval))) if approval.offers_always => Ok(()),
        (Verdict::Always, _) => Err("this prompt does not offer \"always, in this workspace\"".to_owned()),
        _ => Err("this prompt does not offer \"for this session\"".to_owned()),
    }
}

/// A prompt that is being shown. Dropping it takes it down.
pub struct Posted<'a> {
    prompts: &'a Prompts,
    id: String,
    /// Where the answer arrives.
    pub answer: oneshot::Receiver<AnswerPromptRequest>,
    /// What approvers are told if it is taken down unanswered.
    pub settlement: Settlement,
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        lock(&self.prompts.0).settle(&self.id, self.settlement);
    }
}

/// Checks that an approver's choices answer the questions as they were asked.
fn check_choices(questions: &[Question], choices: &[Choice]) -> Result<(), String> {
    if questions.len() != choices.len() {
        return Err(format!("`choices` must hold one choice for each of the {} questions", questions.len()));
    }
    for (question, choice) in questions.iter().zip(choices) {
        choice.other.as_deref().map_or(Ok(()), |other| require_text("other", other))?;
        let chosen = choice.options.len() + usize::from(choice.other.is_some());
        let problem = if choice.options.iter().any(|&option| option as usize >= question.options.len()) {
            "names an option that does not exist"
        } else if choice.other.is_some() && question.hide_other() && !question.options.is_empty() {
            "has free text, which its question does not take"
        } else if chosen == 0 || (chosen > 1 && !question.multi_select()) {
            "must hold one answer, or several where the question has `multi_select`"
        } else {
            continue;
        };
        return Err(format!("a choice {problem}"));
    }
    Ok(())
}

/// Checks the text of a question or an answer.
pub fn require_text(name: &str, text: &str) -> Result<(), String> {
    if text.trim().is_empty() { Err(format!("`{name}` must not be empty.")) } else { check_length(name, text) }
}

pub fn check_length(name: &str, text: &str) -> Result<(), String> {
    match text.len() {
        length if length > limits::TEXT_BYTES => {
            Err(format!("`{name}` has {length} bytes, and the limit is {}.", limits::TEXT_BYTES))
        }
        _ => Ok(()),
    }
}
