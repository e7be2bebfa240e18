//! Writing to the log.
//!
//! There is one queue and one connection. Whoever holds the connection commits the whole queue first, so events reach
//! the store in the order in which they were recorded, and a synchronous commit never waits for another thread to wake.

use std::mem;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use crate::database::{Database, FILE, create_private, lock};
use crate::event::{Entry, Event, Kind};
use crate::queued::{Queued, Since};
use crate::upkeep::{Retention, Upkeep};
use crate::{Error, Reserve, Result};

/// The most events that wait in memory while the store is failing.
const CAPACITY: usize = 1024;
/// The most that wait while it works. The daemon makes fewer in the second for which a commit waits for a lock.
const BACKLOG: usize = 32 * CAPACITY;
/// How long events gather before the thread commits them.
const GATHER: Duration = Duration::from_millis(20);
/// How soon the thread tries again after a failure.
const RETRY: Duration = Duration::from_secs(2);
/// How often the thread looks for expired events while nothing is recorded.
const IDLE: Duration = Duration::from_secs(3600);

/// A handle on the log. When the last clone is dropped, what is queued is written.
#[derive(Clone)]
pub struct Audit {
    log: Arc<Log>,
    // Dropped before `_thread`: hanging up is what ends the thread.
    wake: SyncSender<()>,
    _thread: Arc<JoinOnDrop>,
}

impl Audit {
    /// Opens or creates the log in `state_dir`, and drops what `retention` no longer covers.
    pub fn open(state_dir: &Path, retention: Retention) -> Result<Self> {
        let failed = |error| Error::Open { path: state_dir.join(FILE), error };
        create_private(state_dir, &state_dir.join(FILE)).map_err(failed)?;
        let (reserve, queued) = (Reserve::open(state_dir).map_err(failed)?, Queued::open(state_dir).map_err(failed)?);
        let database = Mutex::new(Database::open(state_dir)?);
        let log = Arc::new(Log { database, queue: Mutex::default(), queued, reserve });
        let mut upkeep = Upkeep::new(&state_dir.join(FILE), retention)?;
        log.reserve.retry(Error::is_disk_full, |_| upkeep.run(&log.database, &log.reserve))?;

        let (wake, woken) = mpsc::sync_channel(1);
        let shared = Arc::clone(&log);
        let thread =
            thread::Builder::new().name("audit".into()).spawn(move || shared.attend(&woken, upkeep)).map_err(failed)?;
        Ok(Self { log, wake, _thread: Arc::new(JoinOnDrop(Some(thread))) })
    }

    /// Queues `event`, to be committed within moments. A [`Reader`](crate::Reader) that opens later waits for it.
    ///
    /// A caller that outruns the store by far commits the queue itself. Only while the store is failing can a full queue turn
    /// an event away; it still reaches the journal, and the store is told how many it missed once it works again.
    pub fn record(&self, event: Event) {
        let mut entry = Entry::new(event);
        let mut queue = lock(&self.log.queue);
        if queue.entries.len() >= BACKLOG && !queue.failing {
            drop(queue);
            let _ = self.log.commit(None);
            queue = lock(&self.log.queue);
        }
        if queue.entries.len() >= CAPACITY && queue.failing {
            entry.trace();
            queue.lost += 1;
        } else {
            queue.since.get_or_insert_with(|| self.log.queued.begin());
            queue.entries.push(entry);
        }
        drop(queue);
        let _ = self.wake.try_send(());
    }

    /// Commits `event`, after everything recorded before it. On an error the event is not in the store and never will
    /// be, and the action that it announces must not happen.
    ///
    /// The commit survives a crash of this process. It is not synced, so it may not survive a crash of the machine.
    pub fn record_now(&self, event: Event) -> Result<()> {
        let committed = self.log.commit(Some(Entry::new(event)));
        let _ = self.wake.try_send(());
        committed
    }

    /// The same, if it needs no wait for another thread or process. Otherwise it gives the event back.
    pub fn try_record_now(&self, event: Event) -> Attempt {
        let Some(database) = self.log.database.try_lock().ok().filter(|database| database.try_begin()) else {
            return Attempt::WouldBlock(event.into());
        };
        let committed = self.log.commit_to(database, Some(Entry::new(event)));
        let _ = self.wake.try_send(());
        Attempt::Made(committed)
    }

    /// Commits everything recorded so far.
    pub fn flush(&self) -> Result<()> {
        self.log.commit(None)
    }
}

/// What came of [`Audit::try_record_now`].
pub enum Attempt {
    Made(Result<()>),
    WouldBlock(Box<Event>),
}

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    /// Present while readers wait for the entries. They do not wait for a second try.
    since: Option<Since>,
    /// Whether the last commit failed.
    failing: bool,
    /// Events turned away since the last commit.
    lost: u64,
}

/// `database` is always locked before `queue`.
struct Log {
    database: Mutex<Database>,
    queue: Mutex<Queue>,
    queued: Queued,
    reserve: Reserve,
}

impl Log {
    /// Commits the queue and then `last`. On a failure the queue is kept for another try.
    fn commit(&self, last: Option<Entry>) -> Result<()> {
        self.commit_to(lock(&self.database), last)
    }

    fn commit_to(&self, mut database: MutexGuard<'_, Database>, mut last: Option<Entry>) -> Result<()> {
        let (mut entries, lost, since) = {
            let mut queue = lock(&self.queue);
            (mem::take(&mut queue.entries), mem::take(&mut queue.lost), queue.since.take())
        };
        if entries.is_empty() && lost == 0 && last.is_none() {
            return Ok(());
        }
        // Here, and not when they were recorded, so that a call which only reads does not wait for the journal.
        entries.iter_mut().chain(&mut last).for_each(Entry::trace);
        let loss = (lost > 0).then(|| loss_report(lost));
        let insert = |_| database.insert(entries.iter().chain(&loss).chain(&last));
        let committed = self.reserve.retry(Error::is_disk_full, insert);
        since.into_iter().for_each(|since| self.queued.end(since));

        let mut queue = lock(&self.queue);
        let was_failing = mem::replace(&mut queue.failing, committed.is_err());
        if let Err(error) = &committed {
            entries.append(&mut queue.entries);
            queue.lost += lost + entries.len().saturating_sub(CAPACITY) as u64;
            entries.truncate(CAPACITY);
            queue.entries = entries;
            if !was_failing {
                tracing::error!("{error}; calls that change anything are refused until it can be written");
            }
        }
        committed
    }

    /// The thread: commits what was queued, and does the slow work that callers must not wait for.
    fn attend(&self, woken: &Receiver<()>, mut upkeep: Upkeep) {
        let mut wait = IDLE;
        while woken.recv_timeout(wait) != Err(RecvTimeoutError::Disconnected) {
            thread::sleep(GATHER);
            wait = if self.commit(None).is_ok() { IDLE } else { RETRY };
            if let Err(error) = upkeep.run_if_due(&self.database, &self.reserve) {
                tracing::warn!("{error}, during upkeep");
            }
        }
        if let Err(error) = self.commit(None) {
            let queue = lock(&self.queue);
            tracing::error!("{error}; {} events are only in the journal", queue.entries.len() as u64 + queue.lost);
        }
    }
}

fn loss_report(count: u64) -> Entry {
    Entry::new(Event {
        subject: format!("{count} events could not be stored, and are only in the journal"),
        outcome: "lost".into(),
        by: "audit log".into(),
        detail: json!({ "count": count }),
        ..Event::new(Kind::Report)
    })
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
