//! Asking a person. Silence is never a yes.

use std::time::SystemTime;

use palier_api::v1::{self, AnswerPromptRequest, ErrorCode, Settlement, Status, Verdict, call_event, prompt};
use palier_policy::{Decision, Scope};
use palier_store::EventOutcome;

use super::context::Call;
use crate::outcome::{Outcome, Stopped};
use crate::{id, limits};

/// How a prompt ended.
pub enum Reply {
    /// A person said yes, or answered the questions.
    Yes(AnswerPromptRequest),
    /// A person said no.
    No(AnswerPromptRequest),
    /// Nobody is attached.
    Nobody,
    /// Nobody answered in time.
    Expired,
}

/// Who gave an answer, for the audit log.
pub fn person(answer: &AnswerPromptRequest) -> String {
    if answer.approver.is_empty() { "a person".to_owned() } else { format!("a person ({})", answer.approver) }
}

impl Call {
    /// Shows a prompt and waits. Dropping the future withdraws it.
    pub async fn prompt(&self, mut kind: prompt::Kind) -> Outcome<Reply> {
        self.executor().redactor.for_prompts().message(&mut kind);
        let timeout = self.session.approval_timeout;
        let prompt_id = id::new(id::Kind::Prompt);
        let host = if let prompt::Kind::Approval(approval) = &kind { approval.host.clone() } else { String::new() };
        let prompt = v1::Prompt {
            id: prompt_id.clone(),
            call_id: self.id.clone(),
            session: Some(v1::Session { system_prompt: String::new(), ..self.session.description.clone() }),
            expires_at_ms: SystemTime::now().checked_add(timeout).map_or(i64::MAX, id::epoch_ms),
            kind: Some(kind),
        };
        let Some(mut posted) = self.prompts.post(prompt) else { return Ok(Reply::Nobody) };
        self.announce(call_event::Kind::Waiting(v1::CallWaiting { prompt_id, host })).await;
        Ok(match self.unless_cancelled(tokio::time::timeout(timeout, &mut posted.answer)).await? {
            Ok(Ok(answer)) if matches!(answer.verdict(), Verdict::Once | Verdict::Session | Verdict::Always) => {
                Reply::Yes(answer)
            }
            Ok(Ok(answer)) => Reply::No(answer),
            Ok(Err(_)) | Err(_) => {
                posted.settlement = Settlement::Expired;
                Reply::Expired
            }
        })
    }

    /// Gets a yes for the call, and says whose it is. `scopes` is what "for this session" or "always" would add.
    ///
    /// `decide` is the call's decision under a set of grants: one given for another call may come to cover this one.
    pub async fn approve<Decided: Future<Output = Decision>>(
        &self,
        mut approval: v1::Approval,
        scopes: Vec<Scope>,
        decide: impl Fn(Vec<Scope>) -> Decided,
    ) -> Outcome<String> {
        if self.session.rights.subagent {
            return Err(self.refer_to_parent());
        }
        approval.tool = self.tool_name().to_owned();
        approval.session_scopes = scopes.iter().map(Scope::to_string).collect();
        approval.offers_always = !scopes.is_empty() && self.session.holder.is_some();
        let mut grants = self.session.watch_grants();
        let covered = async {
            while grants.changed().await.is_ok() {
                if let Decision::Allow { rule } = decide(self.session.scopes()).await {
                    return rule;
                }
            }
            std::future::pending().await
        };
        let reply = tokio::select! {
            biased;
            reply = self.prompt(prompt::Kind::Approval(approval)) => reply?,
            rule = covered => return Ok(rule),
        };
        let tool = self.tool_name();
        Err(match reply {
            Reply::Yes(answer) => {
                let by = person(&answer);
                match answer.verdict() {
                    Verdict::Session => scopes.into_iter().for_each(|scope| self.session.grant(scope, &by)),
                    Verdict::Always => {
                        for scope in &scopes {
                            self.save_grant(scope, &by).await?;
                        }
                    }
                    _ => {}
                }
                return Ok(by);
            }
            Reply::No(answer) => {
                self.refuse(Status::Declined, &person(&answer), declined(&answer, "Nothing was done."))
            }
            Reply::Nobody => self.refuse(
                Status::NoApprover,
                "no approver",
                format!(
                    "{tool} needs a person's approval, and nobody is there to give it, so nothing was done. Start \
                     `palier approve` in a terminal, then try again."
                ),
            ),
            Reply::Expired => self.refuse(
                Status::Expired,
                "the approval timeout",
                format!("Nobody answered within {} s, so nothing was done.", self.session.approval_timeout.as_secs()),
            ),
        })
    }

    /// Saves a grant, and gives it to the holder's open sessions, this one among them.
    async fn save_grant(&self, scope: &Scope, by: &str) -> Outcome<()> {
        let Some(holder) = &self.session.holder else { return Ok(()) };
        let id = self.sessions.save_grant(holder, scope).await.map_err(|error| {
            Stopped::error(
                ErrorCode::Failed,
                format!(
                    "The user answered \"always\", but that could not be saved in {:?}: {error}. Nothing was done. Try \
                 again, so that they can allow it once or for the session.",
                    self.sessions.dirs.state
                ),
            )
        })?;
        self.session.record_grant(scope, EventOutcome::Granted, &format!("{by}, always in this workspace, as {id}"));
        Ok(())
    }

    /// A subagent never interrupts a person. Its parent is told what it wanted.
    fn refer_to_parent(&self) -> Stopped {
        let unapproved = v1::UnapprovedCall {
            session_id: self.session.id().to_owned(),
            agent: self.session.rights.name.clone(),
            call_id: self.id.clone(),
            tool: self.tool_name().to_owned(),
            subject: self.subject.clone(),
        };
        self.session.report(&v1::Reports { unapproved: vec![unapproved], ..v1::Reports::default() });
        let message = format!(
            "{} needs a person's approval, and a subagent never asks for one, so nothing was done. The agent that \
             started you is told, and can make the call or have it approved for the session.",
            self.tool_name()
        );
        self.refuse(Status::NoApprover, "a subagent never prompts", message)
    }

    /// Records that the call was not approved.
    pub fn refuse(&self, status: Status, by: &str, message: String) -> Stopped {
        self.record(self.decision(status.name(), by));
        let code = match status {
            Status::Declined => ErrorCode::Declined,
            Status::NoApprover => ErrorCode::NoApprover,
            Status::Expired => ErrorCode::Expired,
            _ => ErrorCode::DeniedByRule,
        };
        Stopped { status, code, message }
    }
}

/// What a model is told of a no.
pub fn declined(answer: &AnswerPromptRequest, consequence: &str) -> String {
    match answer.reason.trim() {
        "" => format!("The user declined. {consequence}"),
        reason => format!("The user declined. {consequence} Their reason: {reason}"),
    }
}

/// A prompt that shows as much of a diff as it can.
pub fn showing(summary: String, mut diff: String) -> v1::Approval {
    let shown = diff.floor_char_boundary(limits::PROMPT_DIFF_BYTES);
    let hidden = diff.len() - shown;
    diff.truncate(shown);
    let warning = (hidden > 0)
        .then(|| format!("The diff is too long to show: a yes also covers at least {hidden} more bytes of it."));
    v1::Approval { summary, diff, warnings: Vec::from_iter(warning), ..v1::Approval::default() }
}
