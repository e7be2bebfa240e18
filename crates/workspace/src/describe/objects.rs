//! The commits that a list of changes adds to a repository.

use std::collections::HashMap;

use gix_hash::ObjectId;
use gix_object::{CommitRef, Kind};
use palier_types::{Delta, Hash, State, UndoStore, escape};

/// A larger commit is not read, and its branch is just said to move.
const MAX_COMMIT_BYTES: usize = 256 << 10;
const MAX_COMMITS: usize = 1000;
const MAX_QUOTED_CHARS: usize = 72;

/// The loose objects that are new, each with the name under which its file is stored.
pub struct NewObjects<'a> {
    files: HashMap<ObjectId, Hash>,
    store: &'a dyn UndoStore,
}

impl<'a> NewObjects<'a> {
    pub fn among<'d>(changes: impl Iterator<Item = (&'d str, &'d Delta)>, store: &'a dyn UndoStore) -> Self {
        let new = changes.filter(|(_, delta)| delta.old == State::Absent);
        Self { files: new.filter_map(|(name, delta)| loose_id(name).zip(delta.new.blob())).collect(), store }
    }

    /// The subjects of the new commits that lead to `tip`, oldest first, and the commit that they follow.
    pub fn leading_to(&self, tip: ObjectId) -> (Vec<String>, Option<ObjectId>) {
        let (mut subjects, mut base) = (Vec::new(), Some(tip));
        while let Some((subject, parent)) = base.filter(|_| subjects.len() < MAX_COMMITS).and_then(|id| self.commit(id))
        {
            subjects.push(subject);
            base = parent;
        }
        subjects.reverse();
        (subjects, base)
    }

    /// A commit's subject, quoted, and its first parent.
    fn commit(&self, id: ObjectId) -> Option<(String, Option<ObjectId>)> {
        let (file, mut bytes) = (self.store.load(*self.files.get(&id)?).ok()?, vec![0; MAX_COMMIT_BYTES]);
        let (_, _, length) = gix_zlib::Inflate::default().once(&file, &mut bytes).ok()?;
        let (_, _, start) = gix_object::decode::loose_header(&bytes[..length]).ok()?;
        let body = bytes.get(start..length)?;
        // A command can give any file an object's name.
        gix_object::compute_hash(id.kind(), Kind::Commit, body).ok().filter(|found| *found == id)?;
        let commit = CommitRef::from_bytes(body, id.kind()).ok()?;
        Some((quote(&commit.message_summary().to_string()), commit.parents().next()))
    }
}

/// Text that a command chose, marked as such and cut to fit a line.
pub fn quote(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    let more = if start.len() < text.len() { "…" } else { "" };
    format!("\"{}{more}\"", escape::line(&start).replace('"', "\\\""))
}

/// Whether a file of a git directory holds objects or an index of them, rather than a setting such as `alternates`.
pub fn is_data(name: &str) -> bool {
    loose_id(name).is_some()
        || ["objects/pack/", "objects/info/packs", "objects/info/commit-graph"].iter().any(|it| name.starts_with(it))
}

fn loose_id(name: &str) -> Option<ObjectId> {
    let (start, rest) = name.strip_prefix("objects/")?.split_once('/')?;
    ObjectId::from_hex([start, rest].concat().as_bytes()).ok().filter(|_| start.len() == 2)
}
