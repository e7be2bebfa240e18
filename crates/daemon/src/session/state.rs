//! One open session: an agent's rights, its executor, and what people have granted it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use palier_api::v1;
use palier_policy::script::Script;
use palier_policy::{Access, Review, Rights, Scope};
use palier_proxy::Secret;
use palier_store::{Event, EventOutcome, Kind};
use prost::Message;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::saved::{Holder, Saved, SavedGrants};
use crate::audit::Journal;
use crate::clients::{Caller, Ticket};
use crate::empty_workspaces::EmptyWorkspace;
use crate::executor::Executor;
use crate::parser::Parser;
use crate::requests::Requests;
use crate::settings::SessionSettings;
use crate::sync::lock;
use crate::wrap::Wrap;
use crate::{id, limits};

/// An open session.
pub struct Session {
    /// What clients are told of it.
    pub description: v1::Session,
    pub rights: Rights,
    pub parent: Option<Arc<Session>>,
    /// Who opened it, or its first ancestor.
    pub owner: Caller,
    /// How many holds are open.
    pub holds: watch::Sender<usize>,
    pub requests: Mutex<Requests>,
    /// What it keeps until its workers have ended.
    reserved: Mutex<Option<Reserved>>,
    pub approval_timeout: Duration,
    pub executor: Executor,
    pub parser: Parser,
    /// The default and the ceiling of its calls' `max_output_bytes`.
    pub max_output_bytes: Option<u32>,
    /// For each published port, its number on the host, and what ends its task.
    pub(super) published: Mutex<BTreeMap<u16, (u16, DropGuard)>>,
    /// What people are asked about, as far as this host allows what the profile chose.
    pub review: Review,
    /// Cancelled when the session starts to close. Each call's and each child's token descends from it.
    pub closing: CancellationToken,
    /// Its calls and jobs, which closing waits for.
    pub tasks: TaskTracker,
    pub call_slots: Arc<Semaphore>,
    /// Each upload takes room on the disk from its first byte to its result.
    pub upload_slots: Semaphore,
    pub questions_asked: Mutex<usize>,
    /// What people have approved for this session or saved for its holder, each with its id.
    granted: watch::Sender<Vec<(String, Scope)>>,
    /// Whose saved grants it has, if it can have any.
    pub holder: Option<Holder>,
    /// The profile's grants, with canonical paths: the most that a subagent can have.
    pub accesses: Vec<Access>,
    /// Its credentials' values, for its subagents.
    pub secrets: Vec<Secret>,
    /// Present if it is for a wrapped program.
    pub wrap: Option<Wrap>,
    reports: Mutex<v1::Reports>,
    usage: Mutex<Usage>,
    pub journal: Journal,
}

/// What is set aside for a session.
pub struct Reserved {
    /// Its place in a remote client's quota.
    pub _ticket: Option<Ticket>,
    /// Its subagents share this.
    pub empty_workspace: Option<Arc<EmptyWorkspace>>,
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

/// What a session is made from.
pub struct Opening {
    pub description: v1::Session,
    pub settings: SessionSettings,
    pub parent: Option<Arc<Session>>,
    pub owner: Caller,
    pub reserved: Reserved,
    pub executor: Executor,
    pub parser: Parser,
    pub review: Review,
    /// The grants that people have saved for its holder.
    pub saved: Vec<Saved>,
    pub max_output_bytes: Option<u32>,
    pub journal: Journal,
}

impl Session {
    pub fn new(opening: Opening) -> Self {
        let Opening {
            description,
            settings,
            parent,
            owner,
            reserved,
            executor,
            parser,
            review,
            saved,
            max_output_bytes,
            journal,
        } = opening;
        Self {
            holder: Holder::of(&settings),
            rights: settings.rights,
            accesses: settings.accesses,
            secrets: settings.secrets,
            wrap: settings.wrap,
            approval_timeout: settings.config.approval_timeout,
            closing: parent.as_ref().map_or_else(CancellationToken::new, |parent| parent.closing.child_token()),
            parser,
            tasks: TaskTracker::new(),
            call_slots: Arc::new(Semaphore::new(limits::CALLS)),
            upload_slots: Semaphore::new(limits::UPLOADS),
            questions_asked: Mutex::new(0),
            granted: watch::Sender::new(saved.into_iter().map(|saved| (saved.id, saved.scope)).collect()),
            reports: Mutex::default(),
            published: Mutex::default(),
            max_output_bytes,
            usage: Mutex::new(Usage { users: 0, last: Instant::now() }),
            holds: watch::Sender::default(),
            requests: Mutex::default(),
            reserved: Some(reserved).into(),
            description,
            parent,
            owner,
            executor,
            review,
            journal,
        }
    }

    pub fn id(&self) -> &str {
        &self.description.id
    }

    pub fn empty_workspace(&self) -> Option<Arc<EmptyWorkspace>> {
        lock(&self.reserved).as_ref()?.empty_workspace.clone()
    }

    /// The limit on the output of a call that has `asked` for one, or has not.
    pub fn output_limit(&self, asked: Option<u32>) -> Option<u32> {
        asked.into_iter().chain(self.max_output_bytes).min()
    }

    /// The commands in `line`, unless the parser fails or the session closes first.
    pub async fn parse(&self, line: &str) -> Option<Script> {
        self.closing.run_until_cancelled(self.parser.parse(line)).await.flatten()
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
    pub(super) fn touch(&self) {
        for session in self.lineage() {
            lock(&session.usage).last = Instant::now();
        }
    }

    /// Whether a call is running in it, or a client holds it open.
    pub(super) fn is_in_use(&self) -> bool {
        lock(&self.usage).users > 0
    }

    /// Lets go of its idle workers, and says whether it has itself been idle for too long.
    pub(super) fn expire(&self) -> bool {
        self.executor.expire();
        self.parser.expire();
        lock(&self.requests).expire();
        lock(&self.usage).last.elapsed() >= Duration::from_secs(self.description.idle_timeout_seconds.into())
    }

    /// The ids of its standing approvals.
    pub fn grant_ids(&self) -> Vec<String> {
        self.granted.borrow().iter().map(|(id, _)| id.clone()).collect()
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
            self.record_grant(&scope, EventOutcome::Granted, by);
            self.granted.send_modify(|granted| granted.push((id::new(id::Kind::Grant), scope)));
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
    pub fn revoke(&self, grant_id: &str, by: &str) -> bool {
        self.granted.send_if_modified(|granted| {
            let Some(position) = granted.iter().position(|(id, _)| id == grant_id) else { return false };
            let (_, scope) = granted.remove(position);
            // A saved grant is revoked once, not in each session.
            if !SavedGrants::is_id(grant_id) {
                self.record_grant(&scope, EventOutcome::Revoked, by);
            }
            true
        })
    }

    pub fn record_grant(&self, scope: &Scope, outcome: EventOutcome, by: &str) {
        self.journal.record(Event {
            subject: scope.to_string(),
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
    pub(super) async fn shut_down(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.parser.shut_down().await;
        self.executor.shut_down().await;
        lock(&self.reserved).take();
    }
}
