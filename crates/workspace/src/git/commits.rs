//! Whether `HEAD` holds a file's bytes. A file that is committed is no secret.
//!
//! An agent may write the whole repository, and still cannot make a secret look committed: it would have to know the
//! hash of the bytes that it wants to read. If anything cannot be read, the file counts as not committed.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

use gix_hash::ObjectId;
use gix_object::tree::EntryKind;

use super::{objects::Objects, repository::Repository};
use crate::sys;

const MAX_REFS_BYTES: usize = 64 << 20;
const MAX_CACHED: usize = 10_000;
/// After this long, the thread that reads objects is taken to be stuck on a named pipe, and is abandoned.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_STUCK_THREADS: usize = 4;

#[derive(Default)]
pub struct Commits(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    /// The blob at a path of a commit, which never changes.
    blobs: HashMap<(ObjectId, PathBuf), Option<ObjectId>>,
    /// The object directories on which a thread is stuck.
    stuck: HashSet<PathBuf>,
}

impl Commits {
    /// Whether `HEAD` has the file at `path` with exactly the bytes that `content` reads.
    pub fn hold(&self, repository: &Repository, path: &Path, content: impl FnOnce() -> Option<Vec<u8>>) -> bool {
        self.blob(repository, path).is_some_and(|blob| {
            let hash = |bytes: Vec<u8>| gix_object::compute_hash(blob.kind(), gix_object::Kind::Blob, &bytes).ok();
            content().and_then(hash) == Some(blob)
        })
    }

    fn blob(&self, repository: &Repository, path: &Path) -> Option<ObjectId> {
        let key = (head(repository)?, path.strip_prefix(&repository.top).ok()?.to_owned());
        let objects = repository.common_dir.join("objects");
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = cache.blobs.get(&key) {
            return *known;
        }
        if cache.stuck.len() >= MAX_STUCK_THREADS || cache.stuck.contains(&objects) {
            return None;
        }
        let (sender, answer) = mpsc::channel();
        let (dir, (commit, path)) = (objects.clone(), key.clone());
        thread::Builder::new().spawn(move || sender.send(look_up(dir, commit, &path))).ok()?;
        let blob = match answer.recv_timeout(TIMEOUT) {
            Ok(found) => found?,
            Err(mpsc::RecvTimeoutError::Disconnected) => return None,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                cache.stuck.insert(objects);
                return None;
            }
        };
        if cache.blobs.len() == MAX_CACHED {
            cache.blobs.clear();
        }
        cache.blobs.insert(key, blob);
        blob
    }
}

/// The commit that `HEAD` names. This runs on the caller's thread, so it reads in a way that cannot wait.
fn head(repository: &Repository) -> Option<ObjectId> {
    let mut content = sys::read_small(&repository.git_dir.join("HEAD"), 4096)?;
    for _ in 0..5 {
        let Some(name) = content.trim_ascii().strip_prefix(b"ref: ") else {
            return ObjectId::from_hex(content.trim_ascii()).ok();
        };
        let loose = sys::read_small(&repository.common_dir.join(OsStr::from_bytes(name)), 4096);
        content = loose.or_else(|| {
            let packed = sys::read_small(&repository.common_dir.join("packed-refs"), MAX_REFS_BYTES)?;
            let mut lines = packed.split(|byte| *byte == b'\n');
            lines.find_map(|line| line.strip_suffix(name)?.strip_suffix(b" ")).map(<[u8]>::to_vec)
        })?;
    }
    None
}

/// The blob at `path`, if the commit has one there. The outer `None` is a repository that could not be read.
fn look_up(objects: PathBuf, commit: ObjectId, path: &Path) -> Option<Option<ObjectId>> {
    let objects = Objects::open(objects, commit.kind())?;
    let mut entry = (EntryKind::Tree, objects.commit(commit)?.tree);
    for name in path {
        let (EntryKind::Tree, tree) = entry else { return Some(None) };
        let Some(found) = objects.entry(tree, name.as_bytes())? else { return Some(None) };
        entry = found;
    }
    Some(Some(entry.1))
}
