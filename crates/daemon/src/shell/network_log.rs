//! What a session's proxy reports: to the audit log, and to the command that was refused.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use palier_proxy::{Connection, Observer, Use, UseObserver};
use palier_store::{Event, EventOutcome, Kind};
use serde_json::json;

use crate::audit::Journal;
use crate::sync::lock;

/// How many different refusals are remembered for results.
const REFUSALS_KEPT: usize = 16;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Refusal {
    /// The grant that was missing.
    Host(String),
    /// A sentence.
    Credential(String),
}

pub struct Log {
    journal: Journal,
    /// Newest first.
    refusals: Mutex<VecDeque<(Instant, Refusal)>>,
}

impl Log {
    pub fn new(journal: Journal) -> Self {
        Self { journal, refusals: Mutex::default() }
    }

    pub fn of_connections(self: &Arc<Self>) -> Observer {
        let log = Arc::clone(self);
        Arc::new(move |connection: Connection| {
            let (subject, by) = (format!("{}:{}", connection.host, connection.port), connection.reason.to_string());
            log.journal.record(Event {
                subject,
                outcome: outcome(connection.allowed),
                by,
                ..log.journal.event(Kind::Connection)
            });
            connection.missing_grant().into_iter().for_each(|grant| log.remember(Refusal::Host(grant)));
        })
    }

    pub fn of_uses(self: &Arc<Self>) -> UseObserver {
        let log = Arc::clone(self);
        Arc::new(move |host, port, Use { credential, method, path, allowed }| {
            let (subject, by) = (format!("{method} {host}:{port}{path}"), format!("[palier.credentials.{credential}]"));
            if !allowed {
                log.remember(Refusal::Credential(format!(
                    "The proxy refused {subject}: it is not among the `methods` and `paths` of {by}."
                )));
            }
            let detail = json!({ "credential": credential });
            log.journal.record(Event {
                subject,
                outcome: outcome(allowed),
                by,
                detail,
                ..log.journal.event(Kind::Credential)
            });
        })
    }

    fn remember(&self, refusal: Refusal) {
        let mut refusals = lock(&self.refusals);
        refusals.retain(|(_, earlier)| *earlier != refusal);
        refusals.push_front((Instant::now(), refusal));
        refusals.truncate(REFUSALS_KEPT);
    }

    /// The grants that were missing, and a note on each use of a credential that was refused.
    pub fn refusals_since(&self, start: Instant) -> (Vec<String>, Vec<String>) {
        let (refusals, mut hosts, mut notes) = (lock(&self.refusals), Vec::new(), Vec::new());
        for (_, refusal) in refusals.iter().take_while(|(when, _)| *when >= start) {
            match refusal.clone() {
                Refusal::Host(grant) => hosts.push(grant),
                Refusal::Credential(note) => notes.push(note),
            }
        }
        hosts.sort();
        (hosts, notes)
    }
}

fn outcome(is_allowed: bool) -> String {
    if is_allowed { EventOutcome::Allowed } else { EventOutcome::Denied }.into()
}
