//! The version of each file that a session last read or wrote, so that a write can say when it replaced another.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use palier_store::undo::{Head, Phase, Request as Ask};
use palier_tools::{Seen, Version};
use palier_types::{Hash, words};

use crate::limits;
use crate::store::Store;
use crate::sync::lock;

#[derive(Default)]
pub struct SeenFiles(Mutex<HashMap<PathBuf, (Version, SystemTime)>>);

impl SeenFiles {
    /// Remembers a version, and gives the one before it.
    pub fn remember(&self, seen: &Seen) -> Option<(Version, SystemTime)> {
        let mut files = lock(&self.0);
        if files.len() >= limits::SEEN_FILES {
            let mut times = Vec::from_iter(files.values().map(|(_, time)| *time));
            let oldest_kept = *times.select_nth_unstable(limits::SEEN_FILES / 8).1;
            files.retain(|_, (_, time)| *time > oldest_kept);
        }
        files.insert(seen.path.clone(), (seen.version, SystemTime::now()))
    }

    /// Remembers what the call `head` wrote. If that replaced someone else's work, it gives what to tell the model.
    pub async fn after_write(&self, seen: &Seen, head: &Head, store: &Store) -> Option<String> {
        let ((known, since), (replaced, mark)) = (self.remember(seen)?, seen.replaced?);
        let is_known = known == Version::Content(replaced) || known == Version::Stat(mark);
        // If the store cannot say whose change it was, the warning is given.
        if is_known || is_own_work(store, head, &seen.path, (known, since), replaced).await == Some(true) {
            return None;
        }
        Some(format!(
            "Someone else changed {} after this session last read or wrote it, and this write replaced their version. \
             Tell the user: `palier undo {}` brings it back.",
            words::path(&head.workspace, &seen.path),
            head.id
        ))
    }
}

/// Whether the session's own edits, moves and commands lead from the version that it knew to the one that it replaced.
async fn is_own_work(
    store: &Store,
    head: &Head,
    path: &Path,
    (known, since): (Version, SystemTime),
    replaced: Hash,
) -> Option<bool> {
    let session = head.sessions.first()?;
    let mut sets = store.ask(|reply| Ask::Named(session.clone(), reply)).await.ok()?;
    sets.retain(|set| {
        let is_since =
            matches!(set.phase, Phase::Command | Phase::Job) || set.phase == Phase::Done && set.time >= since;
        is_since && set.head.sessions.first() == Some(session) && set.head.id != head.id
    });
    let mut content = Some(replaced);
    for set in sets.iter().rev() {
        let deltas = store.ask(|reply| Ask::Deltas(vec![set.number], reply)).await.ok()?;
        let Some(delta) = deltas.iter().find(|delta| delta.path == path) else { continue };
        if delta.disputed || delta.new.blob() != content {
            break;
        }
        content = delta.old.blob();
        // The store does not know a large file's version by its times, so there the last change decides.
        if matches!(known, Version::Stat(_)) || content.map(Version::Content) == Some(known) {
            return Some(true);
        }
    }
    Some(false)
}
