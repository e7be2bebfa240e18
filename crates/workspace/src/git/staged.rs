//! What git's index stages, apart from the times and inodes that it caches.

use gix_hash::{Kind, ObjectId};
use gix_index::{State, decode::Options, entry::Flags};
use palier_types::Hash;

/// A hash that is the same for two indexes that differ only by a refresh. Nothing, if the index is damaged or split.
pub fn gist(index: &[u8]) -> Option<Hash> {
    let meaningful = Flags::STAGE_MASK | Flags::ASSUME_VALID | Flags::INTENT_TO_ADD | Flags::SKIP_WORKTREE;
    let (state, mut hasher) = (parse(index)?, blake3::Hasher::new());
    for entry in state.entries() {
        hasher.update(entry.path(&state)).update(b"\0").update(entry.id.as_bytes());
        hasher.update(&entry.mode.bits().to_le_bytes()).update(&(entry.flags & meaningful).bits().to_le_bytes());
    }
    // They count, since git fails if those objects are gone.
    cached_trees(&state).iter().for_each(|id| _ = hasher.update(id.as_bytes()));
    // A split index has most of its entries in another file.
    state.link().is_none().then(|| Hash(hasher.finalize().into()))
}

/// The blobs and the trees that an index needs.
pub fn objects(index: &[u8]) -> Option<(Vec<ObjectId>, Vec<ObjectId>)> {
    // A sparse checkout of a partial clone has never fetched the files that it skips.
    let (state, absent) = (parse(index)?, Flags::INTENT_TO_ADD | Flags::SKIP_WORKTREE);
    let files = state.entries().iter().filter(|it| !it.mode.is_submodule() && !it.flags.intersects(absent));
    Some((files.map(|entry| entry.id).collect(), cached_trees(&state)))
}

fn parse(index: &[u8]) -> Option<State> {
    [Kind::Sha1, Kind::Sha256].into_iter().find_map(|kind| {
        let (body, checksum) = index.split_at_checked(index.len().checked_sub(kind.len_in_bytes())?)?;
        let mut hasher = gix_hash::hasher(kind);
        hasher.update(body);
        // With `index.skipHash`, git writes zeros.
        let is_whole = checksum.iter().all(|byte| *byte == 0) || hasher.try_finalize().ok()?.as_bytes() == checksum;
        let options = Options { thread_limit: Some(1), alloc_limit_bytes: Some(index.len() * 4), ..Options::default() };
        let decode = || State::from_bytes(index, std::time::UNIX_EPOCH.into(), kind, options).ok();
        Some(is_whole.then(|| std::panic::catch_unwind(decode).ok())???.0)
    })
}

/// A commit caches the ids of its trees in the index.
fn cached_trees(state: &State) -> Vec<ObjectId> {
    let (mut pending, mut ids) = (Vec::from_iter(state.tree()), Vec::new());
    while let Some(tree) = pending.pop() {
        ids.extend(tree.num_entries.map(|_| tree.id));
        pending.extend(&tree.children);
    }
    ids
}
