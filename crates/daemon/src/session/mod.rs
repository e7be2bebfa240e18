//! Sessions: an agent's rights, its workers, and what people have granted it.

mod enforcement;
mod executor;
mod file_workers;
mod open;
mod registry;
mod saved;
mod settings;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use executor::Executor;
pub use open::{client_env, open};
use palier_api::v1;
use palier_policy::script::Script;
use palier_policy::{Access, Review, Rights, Scope};
use palier_store::{Audit, Event, Kind};
use prost::Message;
pub use registry::Sessions;
pub use saved::{Holder, SavedGrants};
pub use settings::{SessionSettings, check_grant};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::history::History;
use crate::parser::Parser;
use crate::redact::Redactor;
use crate::{id, limits, lock};

/// An open session.
pub struct Session {
    /// What clients are told of it.
    pub description: v1::Session,
    pub rights: Rights,
    pub parent: Option<Arc<Session>>,
    pub approval_timeout: Duration,
    pub executor: Executor,
    parser: Parser,
    /// Present exactly when the session can change files or run commands on the host.
    pub history: Option<Arc<History>>,
    /// What people are asked about, as far as this host allows what the profile chose.
    pub review: Review,
    pub redactor: Arc<Redactor>,
    /// Cancelled when the session starts to close. Each call's and each child's token descends from it.
    pub closing: CancellationToken,
    /// Its calls and jobs, which closing waits for.
    pub tasks: TaskTracker,
    pub call_slots: Arc<Semaphore>,
    pub questions_asked: Mutex<usize>,
    /// What people have approved for this session or saved for its holder, each with its id.
    granted: watch::Sender<Vec<(String, Scope)>>,
    /// Whose saved grants it has, if it can have any.
    pub holder: Option<Holder>,
    /// The profile's grants, with canonical paths: the most that a subagent can have.
    accesses: Vec<Access>,
    reports: Mutex<v1::Reports>,
    usage: Mutex<Usage>,
    journal: Journal,
}

struct Usage {
    users: usize,
    last: Instant,
}

/// Keeps a session from expiring.
pub struct InUse(Arc<Session>);

impl Drop for InUse {
    fn drop(&mut self) {
        lock(&self.0.usage).users -= 1;
        self.0.touch();
    }
}

/// The audit log, as one session writes to it.
#[derive(Clone)]
pub struct Journal {
    pub audit: Audit,
    session: String,
    agent: String,
    workspace: String,
}

impl Journal {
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

impl Session {
    pub fn id(&self) -> &str {
        &self.description.id
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// The commands in `line`, unless the parser fails or the session closes first.
    pub async fn parse(&self, line: &str) -> Option<Script> {
        self.closing.run_until_cancelled(self.parser.parse(line)).await.flatten()
    }

    /// The workspace, and the paths that the profile lets tools write.
    pub fn writable_roots(&self) -> Vec<PathBuf> {
        let grants =
            self.accesses.iter().filter_map(|access| if let Access::Write(path) = access { Some(path) } else { None });
        grants.chain([&self.rights.workspace]).cloned().collect()
    }

    /// This session, then its parent, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |session| session.parent.as_deref())
    }

    pub fn begin_use(self: &Arc<Self>) -> InUse {
        lock(&self.usage).users += 1;
        InUse(Arc::clone(self))
    }

    /// Puts off expiry, for the ancestors too, since a subagent ends with them.
    fn touch(&self) {
        for session in self.lineage() {
            lock(&session.usage).last = Instant::now();
        }
    }

    /// The standing approvals that a decision counts: a subagent has its ancestors'.
    pub fn scopes(&self) -> Vec<Scope> {
        self.lineage().flat_map(Self::own_scopes).collect()
    }

    /// The standing approvals that people gave to this very session.
    pub fn own_scopes(&self) -> Vec<Scope> {
        self.granted.borrow().iter().map(|(_, scope)| scope.clone()).collect()
    }

    /// Wakes whenever the standing approvals change.
    pub fn watch_grants(&self) -> watch::Receiver<Vec<(String, Scope)>> {
        self.granted.subscribe()
    }

    pub fn grant(&self, scope: Scope, by: &str) {
        if !self.own_scopes().contains(&scope) {
            self.record_grant(&scope, "granted", by);
            self.granted.send_modify(|granted| granted.push((id::new('g'), scope)));
        }
    }

    /// Takes in a grant that has just been saved for its holder.
    pub fn add_saved(&self, id: &str, scope: &Scope) {
        let entry = (id.to_owned(), scope.clone());
        if !self.granted.borrow().contains(&entry) {
            self.granted.send_modify(|granted| granted.push(entry));
        }
    }

    /// Says whether the session had that grant.
    pub fn revoke(&self, grant_id: &str) -> bool {
        self.granted.send_if_modified(|granted| {
            let Some(position) = granted.iter().position(|(id, _)| id == grant_id) else { return false };
            let (_, scope) = granted.remove(position);
            // A saved grant is revoked once, not in each session.
            if !SavedGrants::is_id(grant_id) {
                self.record_grant(&scope, "revoked", "the operator");
            }
            true
        })
    }

    pub fn record_grant(&self, scope: &Scope, outcome: &str, by: &str) {
        let mut subject = scope.to_string();
        self.redactor.text(&mut subject);
        self.journal.audit.record(Event {
            subject,
            outcome: outcome.into(),
            by: by.into(),
            ..self.journal.event(Kind::Grant)
        });
    }

    /// The grants that end with it.
    pub fn grants(&self) -> Vec<v1::Grant> {
        let describe = |(id, scope): &(String, Scope)| v1::Grant {
            id: id.clone(),
            session_id: self.id().to_owned(),
            agent: self.rights.name.clone(),
            scope: scope.to_string(),
            workspace: self.description.workspace.clone(),
            always: false,
        };
        self.granted.borrow().iter().filter(|(id, _)| !SavedGrants::is_id(id)).map(describe).collect()
    }

    /// What this session and its descendants have reported.
    pub fn reports(&self) -> v1::Reports {
        lock(&self.reports).clone()
    }

    /// Adds a report here and in each ancestor, and says whether all had room. The audit log has it either way.
    pub fn report(&self, report: &v1::Reports) -> bool {
        let mut kept = true;
        for session in self.lineage() {
            let mut reports = lock(&session.reports);
            if reports.encoded_len() + report.encoded_len() > limits::REPORT_BYTES {
                kept = false;
                continue;
            }
            reports.ambiguities.extend_from_slice(&report.ambiguities);
            reports.unapproved.extend_from_slice(&report.unapproved);
        }
        kept
    }

    /// Cancels the calls and jobs, lets writes finish, and ends the workers.
    async fn shut_down(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.parser.shut_down().await;
        self.executor.shut_down().await;
    }
}
