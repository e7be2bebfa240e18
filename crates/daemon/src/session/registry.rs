//! The open sessions, and how they end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use palier_policy::{Access, Config, Dirs, Scope};
use palier_store::{Event, EventOutcome, Kind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::saved::{Holder, SavedGrants};
use super::state::Session;
use crate::limits;
use crate::settings::check_grant;
use crate::sync::lock;
use crate::task::unblock;

/// Every open session.
pub struct Sessions {
    pub dirs: Dirs,
    /// The last config that could be read.
    pub config: Mutex<Config>,
    /// Read from loading a session's saved grants until it is listed, and written to save or revoke one. So a session
    /// that is opening misses neither.
    pub saved_grants: tokio::sync::RwLock<()>,
    open: Mutex<HashMap<String, (Arc<Session>, OwnedSemaphorePermit)>>,
    slots: Arc<Semaphore>,
    last_change: Mutex<Instant>,
    /// Sessions that have left `open`, and whose workers are still ending.
    closing: TaskTracker,
    /// Every call, until its reply has left.
    pub calls: TaskTracker,
}

impl Sessions {
    pub fn new(dirs: Dirs, config: Config) -> Self {
        Self {
            dirs,
            config: config.into(),
            saved_grants: tokio::sync::RwLock::default(),
            open: Mutex::default(),
            slots: Arc::new(Semaphore::new(limits::SESSIONS)),
            last_change: Mutex::new(Instant::now()),
            closing: TaskTracker::new(),
            calls: TaskTracker::new(),
        }
    }

    /// Refuses an access that nobody can grant under today's config, whatever held when it was granted. It reads the disk.
    pub fn check_grant(&self, access: &Access) -> Result<(), String> {
        let listen = lock(&self.config).listen.clone();
        check_grant(&self.dirs, listen.as_ref(), access)
    }

    /// Takes a place for a session that is about to open.
    pub fn reserve(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.refuse_if_stopping()?;
        Arc::clone(&self.slots).try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "{} sessions are open, which is the limit: close some with `palier sessions close`",
                limits::SESSIONS
            ))
        })
    }

    pub fn insert(&self, session: Arc<Session>, slot: OwnedSemaphorePermit) -> Result<(), Status> {
        self.refuse_if_stopping()?;
        if session.closing.is_cancelled() {
            return Err(Status::not_found("the parent session has closed"));
        }
        lock(&self.open).insert(session.id().to_owned(), (session, slot));
        Ok(())
    }

    /// The session with this id. Asking for it counts as using it.
    pub fn get(&self, id: &str) -> Result<Arc<Session>, Status> {
        self.get_if(id, |_| true)
    }

    /// The same, but one that is not `visible` cannot be told from one that does not exist.
    pub fn get_if(&self, id: &str, visible: impl Fn(&Session) -> bool) -> Result<Arc<Session>, Status> {
        let session = lock(&self.open).get(id).map(|(session, _)| Arc::clone(session));
        let session = session.filter(|session| visible(session)).ok_or_else(|| {
            Status::not_found("no such session: it was closed, it expired, or the daemon restarted. Open a new one")
        })?;
        session.touch();
        Ok(session)
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Session>> {
        let mut sessions: Vec<_> = lock(&self.open).values().map(|(session, _)| Arc::clone(session)).collect();
        sessions.sort_by_key(|session| (session.description.opened_at_ms, session.lineage().count()));
        sessions
    }

    /// Saves a grant, gives it to the holder's open sessions, and says what its id is.
    pub async fn save_grant(&self, holder: &Holder, scope: &Scope) -> std::io::Result<String> {
        let (_writing, saved) = (self.saved_grants.write().await, (self.dirs.clone(), holder.clone(), scope.clone()));
        let id = unblock(move || SavedGrants(&saved.0).add(&saved.1, &saved.2)).await?;
        for session in self.all().iter().filter(|session| session.holder.as_ref() == Some(holder)) {
            session.add_saved(&id, scope);
        }
        Ok(id)
    }

    /// Closes a session and its descendants, and waits until all their processes have ended.
    pub async fn close(&self, session: &Session, why: &str) {
        for ending in self.begin_closing(session, why) {
            let _ = ending.await;
        }
    }

    /// The work is spawned, so that it is finished even if the client that asked goes away.
    fn begin_closing(&self, root: &Session, why: &str) -> Vec<tokio::task::JoinHandle<()>> {
        *lock(&self.last_change) = Instant::now();
        root.closing.cancel();
        let mut open = lock(&self.open);
        let family = open.extract_if(|_, (session, _)| session.lineage().any(|ancestor| ancestor.id() == root.id()));
        let end = |(id, (session, _slot)): (String, (Arc<Session>, _))| {
            let by = if id == root.id() { why } else { "its parent closed" }.to_owned();
            self.closing.spawn(async move {
                session.shut_down().await;
                let journal = &session.journal;
                journal.record(Event { outcome: EventOutcome::Closed.into(), by, ..journal.event(Kind::Session) });
                // So that any SQLite client finds all of a session that has closed. A failure has been logged.
                let audit = journal.audit.clone();
                let _ = unblock(move || audit.flush()).await;
            })
        };
        family.map(end).collect()
    }

    /// Closes the sessions that have gone unused for too long.
    pub fn expire(&self) {
        let sessions = self.all();
        for session in sessions.iter().filter(|session| session.is_in_use()) {
            session.touch();
        }
        for session in sessions {
            if session.expire() {
                self.begin_closing(&session, "it expired");
            }
        }
    }

    /// Whether no session has been open, or opening, for `duration`.
    pub fn empty_for(&self, duration: Duration) -> bool {
        self.slots.available_permits() == limits::SESSIONS && lock(&self.last_change).elapsed() >= duration
    }

    pub fn is_stopping(&self) -> bool {
        self.slots.is_closed()
    }

    pub fn refuse_if_stopping(&self) -> Result<(), Status> {
        if self.is_stopping() { Err(Status::unavailable("the daemon is stopping")) } else { Ok(()) }
    }

    /// Lets no session open and no call start, and waits for the calls that are running.
    pub async fn drain(&self) {
        self.slots.close();
        self.calls.close();
        self.calls.wait().await;
    }

    /// Closes every session, and lets no other open.
    pub async fn close_all(&self) {
        self.slots.close();
        for session in self.all() {
            self.begin_closing(&session, "the daemon stopped");
        }
        self.closing.close();
        self.closing.wait().await;
    }
}
