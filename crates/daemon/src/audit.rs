//! Writing to the audit log.

use std::sync::Arc;

use palier_store::{Attempt, Audit, Event, Kind};

use crate::redact::Redactor;
use crate::task::unblock;

/// Commits `event`. On an error, the action that it announces must not happen.
///
/// A commit is a few writes and no sync, which costs less than waking a thread. Only a wait for a lock goes to one.
pub async fn commit(audit: &Audit, event: Event) -> palier_store::Result<()> {
    match (audit.try_record_now(event), audit.clone()) {
        (Attempt::Made(committed), _) => committed,
        (Attempt::WouldBlock(event), audit) => unblock(move || audit.record_now(*event)).await,
    }
}

/// The audit log, as one session writes to it.
#[derive(Clone)]
pub struct Journal {
    pub audit: Audit,
    pub session: String,
    pub agent: String,
    pub workspace: String,
    pub redactor: Arc<Redactor>,
}

impl Journal {
    /// Logs an event, less the session's secrets.
    pub fn record(&self, mut event: Event) {
        self.redactor.text(&mut event.subject);
        self.redactor.text(&mut event.by);
        self.redactor.json(&mut event.detail);
        self.audit.record(event);
    }

    /// An event that names the session.
    pub fn event(&self, kind: Kind) -> Event {
        Event {
            session: self.session.clone(),
            agent: self.agent.clone(),
            workspace: self.workspace.clone(),
            ..Event::new(kind)
        }
    }
}
