//! Who a client is, and how much a remote one has in use.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use palier_listener::Peer;
use palier_policy::Quota;
use palier_store::undo::{At, Request as Ask};
use palier_types::words;
use tonic::Status;

use crate::store::Store;
use crate::sync::lock;
use crate::{limits, metrics};

/// How often one identity's share of the store is measured, while it changes or is over its limit.
const MEASURE_INTERVAL: Duration = Duration::from_secs(3);

/// Who is at the other end of a connection.
#[derive(Clone)]
pub enum Caller {
    /// A process of the daemon's own user, who is the operator.
    Local,
    Remote(Arc<Identity>),
}

impl Caller {
    pub fn identity(&self) -> Option<&Arc<Identity>> {
        if let Self::Remote(identity) = self { Some(identity) } else { None }
    }

    /// Whether it may make calls in a session that `owner` opened.
    pub fn acts_for(&self, owner: &Self) -> bool {
        self.identity().is_none_or(|own| owner.identity().is_some_and(|owner| Arc::ptr_eq(own, owner)))
    }

    pub fn is_operator(&self) -> bool {
        self.identity().is_none_or(|identity| identity.is_operator)
    }

    /// What the log calls it, when it acts as the operator.
    pub fn as_operator(&self) -> String {
        self.identity().map_or_else(|| "the operator".to_owned(), |it| format!("the operator {}", it.name))
    }

    /// Counts one more of `what` against its quota, if it is remote.
    pub fn take(&self, what: Counted) -> Result<Option<Ticket>, Status> {
        self.identity().map(|identity| identity.take(what)).transpose()
    }
}

/// What an identity has a limited number of.
#[derive(Clone, Copy)]
pub enum Counted {
    Sessions,
    Calls,
    Connections,
    /// Requests of any kind, from their first byte to the last of their replies.
    Requests,
}

/// One of those, for as long as this is kept.
pub struct Ticket {
    _count: Arc<()>,
}

/// Where the daemon keeps what an identity has sent, until its call has ended.
#[derive(Clone, Copy)]
pub enum Buffer {
    /// Requests.
    Memory,
    /// Uploads.
    Disk,
}

/// Bytes in one of those, for as long as this is kept.
pub struct Buffered {
    own: u64,
    total: Arc<AtomicU64>,
    limit: u64,
}

impl Buffered {
    /// Counts more bytes. The error is the limit that they have passed.
    pub fn add(&mut self, bytes: usize) -> Result<(), String> {
        self.own += bytes as u64;
        if self.total.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64 <= self.limit {
            return Ok(());
        }
        metrics::refusal("quota");
        Err(words::size(self.limit))
    }
}

impl Drop for Buffered {
    fn drop(&mut self) {
        self.total.fetch_sub(self.own, Ordering::Relaxed);
    }
}

/// All clients whose certificates have one name and one role.
pub struct Identity {
    pub name: String,
    pub is_operator: bool,
    quota: Mutex<Quota>,
    /// For each kind of [`Counted`]. Every ticket holds a clone.
    counts: [Arc<()>; 4],
    share: Mutex<Share>,
    /// For each kind of [`Buffer`].
    buffered: [Arc<AtomicU64>; 2],
}

/// An identity's part of the undo store.
#[derive(Default)]
struct Share {
    workspaces: BTreeSet<PathBuf>,
    bytes: u64,
    has_changed: bool,
    measured: Option<Instant>,
}

impl Identity {
    pub fn set_quota(&self, quota: Quota) {
        *lock(&self.quota) = quota;
    }

    fn count(&self, what: Counted) -> usize {
        Arc::strong_count(&self.counts[what as usize]) - 1
    }

    /// Only the daemon's one thread takes tickets, so the count cannot rise between the check and the clone.
    pub fn take(&self, what: Counted) -> Result<Ticket, Status> {
        let Quota { sessions, calls, .. } = *lock(&self.quota);
        let (sessions, calls) = (sessions as usize, calls as usize);
        let (limit, things, key) = match what {
            Counted::Sessions => (sessions, "sessions", "max_sessions"),
            Counted::Calls => (calls, "calls in flight or with unread replies", "max_calls"),
            // A session's hold can keep an old connection beside the new one.
            Counted::Connections => (2 * sessions + 32, "connections", "max_sessions"),
            Counted::Requests => (2 * (sessions + calls) + 32, "requests and streams open", "max_calls"),
        };
        if self.count(what) >= limit {
            metrics::refusal("quota");
            let name = &self.name;
            return Err(Status::resource_exhausted(format!(
                "{name} has {limit} {things}, which is its limit. `{key}` under [listen] in the daemon's config raises it"
            )));
        }
        Ok(Ticket { _count: Arc::clone(&self.counts[what as usize]) })
    }

    pub fn buffer(&self, kind: Buffer) -> Buffered {
        let limit = match kind {
            Buffer::Memory => limits::REMOTE_BUFFER_BYTES,
            Buffer::Disk => lock(&self.quota).store,
        };
        Buffered { own: 0, total: Arc::clone(&self.buffered[kind as usize]), limit }
    }

    /// Counts the history of `workspace` against its quota, from now on.
    pub fn charge(&self, workspace: &Path) {
        let mut share = lock(&self.share);
        share.has_changed = true;
        if !share.workspaces.contains(workspace) {
            share.workspaces.insert(workspace.to_owned());
        }
    }

    /// Why it may change nothing more, if its share of the store is over the limit.
    pub fn lack_of_room(&self) -> Option<String> {
        let (bytes, limit) = (lock(&self.share).bytes, lock(&self.quota).store);
        (bytes > limit).then(|| {
            format!(
                "Nothing was done: the undo history of {}'s workspaces takes {}, and its limit is {}. Reading still \
                 works. Close sessions that have empty workspaces, or have an operator run `palier undo --forget` or \
                 raise `max_store`.",
                self.name,
                words::size(bytes),
                words::size(limit)
            )
        })
    }

    /// The workspaces to measure, if that is due.
    fn begin_measuring(&self) -> Option<Vec<At>> {
        let is_over = self.lack_of_room().is_some();
        let mut share = lock(&self.share);
        let is_due = (share.has_changed || is_over) && share.measured.is_none_or(|at| at.elapsed() > MEASURE_INTERVAL);
        is_due.then(|| {
            (share.has_changed, share.measured) = (false, Some(Instant::now()));
            share.workspaces.iter().map(At::from).collect()
        })
    }
}

/// The remote identities that have something in use.
#[derive(Default)]
pub struct Clients(Mutex<HashMap<(String, bool), Arc<Identity>>>);

impl Clients {
    pub fn identify(&self, peer: &Peer, quota: Quota) -> Result<Arc<Identity>, Status> {
        let is_fit =
            |name: &&String| (1..=limits::IDENTITY_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        let name = peer.name.as_ref().filter(is_fit).ok_or_else(|| {
            Status::unauthenticated(format!(
                "the certificate names nobody: it needs a URI, a common name or a DNS name of up to {} bytes",
                limits::IDENTITY_BYTES
            ))
        })?;
        let (mut all, is_operator) = (lock(&self.0), peer.is_operator);
        let identity = all.entry((name.clone(), is_operator)).or_insert_with(|| {
            let (counts, share, buffered) = Default::default();
            Arc::new(Identity { name: name.clone(), is_operator, quota: quota.into(), counts, share, buffered })
        });
        identity.set_quota(quota);
        Ok(Arc::clone(identity))
    }

    pub fn connections(&self) -> usize {
        lock(&self.0).values().map(|identity| identity.count(Counted::Connections)).sum()
    }

    /// Stops counting a workspace that is gone, with its history.
    pub fn forget(&self, workspace: &Path) {
        for identity in lock(&self.0).values() {
            let mut share = lock(&identity.share);
            share.has_changed |= share.workspaces.remove(workspace);
        }
    }

    /// Measures the shares of the store that are due, and lets go of identities that have nothing.
    pub async fn measure(&self, store: &Store) {
        lock(&self.0).retain(|_, it| Arc::strong_count(it) > 1 || !lock(&it.share).workspaces.is_empty());
        let all = Vec::from_iter(lock(&self.0).values().cloned());
        for identity in all {
            let Some(workspaces) = identity.begin_measuring() else { continue };
            match store.ask(|reply| Ask::Size(workspaces, reply)).await {
                Ok(bytes) => lock(&identity.share).bytes = bytes,
                Err(_) => lock(&identity.share).has_changed = true,
            }
        }
    }
}
