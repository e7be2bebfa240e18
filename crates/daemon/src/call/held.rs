//! Asking a person about what a call has written to protected files.

use palier_api::v1::{self, ErrorCode, Status};
use palier_policy::Decision;
use palier_store::undo::Request as Ask;
use palier_store::{Event, EventOutcome, Kind};
use palier_types::{Held, name, words};
use palier_workspace::{Fate, SetAside};

use super::context::Call;
use crate::audit::Journal;
use crate::command::Command;
use crate::history::{HeldSet, How, Replay};
use crate::limits;
use crate::outcome::{Done, Outcome, Stopped};

/// What a person is told before they say yes.
pub const PROTECTED: &str = "This is protected: programs outside the sandbox obey it, with all your rights.";

impl Call {
    /// Ends a file tool's write to a protected file. `approver` is who has already seen it and said yes, if anybody.
    pub async fn write_protected(&self, (write, done): (Held, Done), approver: Option<String>) -> Outcome {
        let (history, store) = (self.executor().host()?.history()?, &self.executor().host()?.store);
        let earlier = Vec::from_iter(history.held().await?.iter().filter(|held| held.path == write.path).cloned());
        let (path, is_live) = (write.path.clone(), write.live.as_ref() == Some(&write.content));
        let Some(held) =
            history.hold(&self.head(), None, Vec::from_iter((!is_live).then_some(write)), vec![path]).await?
        else {
            return Ok(done);
        };
        let applied = match approver {
            Some(by) => self.make_live(&held, &by).await,
            None => self.offer(&held).await,
        };
        match applied {
            Ok(_) => Ok(done),
            Err(stopped) if stopped.status == Status::Declined => {
                store.ask(|reply| Ask::Discard(held.set, reply)).await?;
                history.hold(&self.head(), None, earlier, Vec::new()).await.map_err(Stopped::from).and(Err(stopped))
            }
            Err(Stopped { status, code, message }) => {
                record_held(&self.session.journal, &held, &self.event(Kind::Report));
                let note = held.note(history.workspace());
                Err(Stopped {
                    status,
                    code: if status == Status::Error { code } else { ErrorCode::Protected },
                    message: if status == Status::Error { format!("{message} {note}") } else { note },
                })
            }
        }
    }

    /// Shows a person the held files, and makes them live on a yes. Otherwise they stay held.
    async fn offer(&self, held: &HeldSet) -> Outcome<Replay> {
        let (history, set) = (self.executor().host()?.history()?, held.set);
        let deltas = self.executor().host()?.store.ask(|reply| Ask::Unspent(vec![set], reply)).await?;
        let paths = words::some_of(deltas.sorted().iter().map(|delta| words::path(history.workspace(), &delta.path)));
        let summary = format!("Make live what it wrote to {}", paths.unwrap_or_default());
        let mut approval = super::approval::showing(summary, history.diff(deltas, limits::PROMPT_DIFF_BYTES).await?);
        approval.warnings.push(PROTECTED.to_owned());
        // Not in `approval.bash`, where an approver that allows this command would take it for the question.
        if self.tool == Some(palier_policy::Tool::Bash) {
            approval
                .warnings
                .push(format!("It was written by this command, which has already run: {:.300}", self.subject));
        }
        let by = self.approve(approval, Vec::new(), |_| async { Decision::Ask }).await?;
        self.make_live(held, &by).await
    }

    async fn make_live(&self, held: &HeldSet, by: &str) -> Outcome<Replay> {
        self.commit(by).await?;
        let (history, set) = (self.executor().host()?.history()?, held.set);
        let index = match self.executor().host()?.shell().ok() {
            Some(shell) => shell.index(&[])?,
            None => history.own_index().await?,
        };
        let replay = history.apply(index, self.head(), vec![set], &How::default()).await?;
        match replay.outcome.done && replay.outcome.failed.is_empty() && !replay.outcome.deltas.is_empty() {
            true => Ok(replay),
            false => Err(Stopped::error(
                ErrorCode::Conflict,
                format!("The user said yes, but the file changed meanwhile. {}", replay.notes.join(" ")).trim_end(),
            )),
        }
    }

    /// The same for what the apply of a preview has had held.
    pub async fn offer_applied(&self, held: Option<HeldSet>, output: &mut v1::BashOutput, notes: &mut Vec<String>) {
        if let Some(held) = held {
            crate::history::list_held(&held, output, &self.session.rights.workspace);
            record_held(&self.session.journal, &held, &self.event(Kind::Report));
            Box::pin(self.offer_after(&held, output, notes)).await;
        }
    }

    /// Offers what a command has had held, if anybody is there to ask, and adds the outcome to its result.
    pub async fn offer_after(&self, held: &HeldSet, output: &mut v1::BashOutput, notes: &mut Vec<String>) {
        if self.session.rights.subagent || !self.prompts.has_watchers() {
            return;
        }
        let workspace = &self.session.rights.workspace;
        match self.offer(held).await {
            Ok(replay) => {
                let (changes, more) =
                    crate::history::changes_of(workspace, &replay.outcome.deltas, limits::RESULT_CHANGES);
                output.changes.retain(|old| changes.iter().all(|new| new.path != old.path));
                output.changes.extend(changes);
                (output.more_changes, output.held, output.held_id) = (output.more_changes + more, Vec::new(), None);
                notes.retain(|note| *note != held.note(workspace));
                notes.push("The user approved its changes to protected files, which are now live.".to_owned());
            }
            Err(Stopped { status: Status::Declined, message, .. }) => {
                notes.retain(|note| *note != held.note(workspace));
                let kept = "What it wrote to protected files is not live, though later commands still see it.";
                notes.push(message.replacen("Nothing was done.", kept, 1));
            }
            Err(Stopped { status: Status::Error, message, .. }) => notes.push(message),
            Err(_) => {}
        }
    }
}

/// The operator must not depend on the model to hear of held files.
pub fn record_held(journal: &Journal, held: &HeldSet, call: &Event) {
    for path in held.paths.iter().take(limits::RESULT_CHANGES) {
        let (subject, by) = (name::escape(path), format!("it is a protected file, and waits as {}", held.id));
        journal.record(Event { kind: Kind::Report, subject, outcome: EventOutcome::Held.into(), by, ..call.clone() });
    }
}

/// The model is told what was held or set aside, but the operator must not depend on the model to hear of it.
pub fn record_guarded(journal: &Journal, command: &Command, call: &Event) {
    let record = |subject: String, outcome: EventOutcome, by: &str| {
        let event = Event { kind: Kind::Report, subject, outcome: outcome.into(), by: by.into(), ..call.clone() };
        journal.record(event);
    };
    command
        .finish
        .get()
        .iter()
        .flat_map(|finish| &finish.effects.held)
        .for_each(|held| record_held(journal, held, call));
    match command.finish.get().map(|finish| &finish.effects.set_aside) {
        Some(Ok(set_aside)) => {
            for SetAside { path, fate } in set_aside {
                let outcome = if matches!(fate, Fate::Stuck(_)) { EventOutcome::Error } else { EventOutcome::SetAside };
                let why = if matches!(fate, Fate::PutBack(_)) {
                    "it is a protected file"
                } else {
                    "it is a new protected file"
                };
                record(name::escape(path), outcome, why);
            }
        }
        Some(Err(why)) => record("new protected files could not be looked for".to_owned(), EventOutcome::Error, why),
        None => {}
    }
}
