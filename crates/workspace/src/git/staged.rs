//! What git's index stages, apart from the times and inodes that it caches.

use gix_hash::Kind;
use gix_index::{State, decode::Options, entry::Flags};
use palier_types::Hash;

/// A hash that is the same for two indexes that differ only by a refresh. Nothing, if the index is damaged or split.
pub fn gist(index: &[u8]) -> Option<Hash> {
    [Kind::Sha1, Kind::Sha256].into_iter().find_map(|kind| {
        let (body, checksum) = index.split_at_checked(index.len().checked_sub(kind.len_in_bytes())?)?;
        let mut hasher = gix_hash::hasher(kind);
        hasher.update(body);
        // With `index.skipHash`, git writes zeros.
        let is_whole = checksum.iter().all(|byte| *byte == 0) || hasher.try_finalize().ok()?.as_bytes() == checksum;
        is_whole.then(|| std::panic::catch_unwind(|| staged(index, kind)).ok()?)?
    })
}

fn staged(index: &[u8], kind: Kind) -> Option<Hash> {
    let meaningful = Flags::STAGE_MASK | Flags::ASSUME_VALID | Flags::INTENT_TO_ADD | Flags::SKIP_WORKTREE;
    let options = Options { thread_limit: Some(1), alloc_limit_bytes: Some(index.len() * 4), ..Options::default() };
    let (state, _) = State::from_bytes(index, std::time::UNIX_EPOCH.into(), kind, options).ok()?;
    let mut hasher = blake3::Hasher::new();
    for entry in state.entries() {
        hasher.update(entry.path(&state)).update(b"\0").update(entry.id.as_bytes());
        hasher.update(&entry.mode.bits().to_le_bytes()).update(&(entry.flags & meaningful).bits().to_le_bytes());
    }
    // A commit caches the ids of its trees in the index. They count, since git fails if those objects are gone.
    let mut trees = Vec::from_iter(state.tree());
    while let Some(tree) = trees.pop() {
        tree.num_entries.iter().for_each(|_| _ = hasher.update(tree.id.as_bytes()));
        trees.extend(&tree.children);
    }
    // A split index has most of its entries in another file.
    state.link().is_none().then(|| Hash(hasher.finalize().into()))
}
