//! Writing to the audit log.

use palier_store::{Attempt, Audit, Event};

use crate::sync::unblock;

/// Commits `event`. On an error, the action that it announces must not happen.
///
/// A commit is a few writes and no sync, which costs less than waking a thread. Only a wait for a lock goes to one.
pub async fn commit(audit: &Audit, event: Event) -> palier_store::Result<()> {
    match (audit.try_record_now(event), audit.clone()) {
        (Attempt::Made(committed), _) => committed,
        (Attempt::WouldBlock(event), audit) => unblock(move || audit.record_now(*event)).await,
    }
}
