//! Whether the person's own commits have had some content at a path.
//!
//! An agent can write anything in a repository, so nothing in it says who made a commit. Instead the daemon notes each
//! new tip of a reference as it appears, with who wrote it, and a commit belongs to the author of the first tip that
//! leads to it. A file counts only in the commit that added or changed it, because a commit of the person's on top of
//! an agent's also holds the agent's files.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use gix_hash::ObjectId;
use gix_object::tree::EntryKind;
use palier_types::{Author, Content};

use super::objects::{Commit, Entry, Objects};

const MAX_CACHED: usize = 200_000;

/// One repository's commits, sorted by author as far as questions have needed.
#[derive(Default)]
pub struct History {
    /// The tips that have yet to be walked from, oldest first.
    tips: VecDeque<(Author, ObjectId)>,
    /// How many tips have been added.
    pub known_tips: usize,
    /// The walk that is under way, and whose it is.
    pending: VecDeque<ObjectId>,
    author: Option<Author>,
    /// Whether any tip so far was an agent's. Until one is, no commit can have inherited an agent's file.
    has_met_agent: bool,
    seen: HashSet<ObjectId>,
    /// The person's commits. Those found before any tip of an agent's are kept without their parents.
    persons: Vec<Commit>,
    /// A cache of what trees have under a name.
    entries: HashMap<(ObjectId, OsString), Option<Entry>>,
}

impl History {
    /// Adds the next tips, in the order in which they appeared.
    pub fn add_tips(&mut self, tips: &[(Author, Vec<u8>)]) {
        self.known_tips += tips.len();
        self.tips.extend(tips.iter().filter_map(|(author, id)| Some((*author, ObjectId::try_from(&id[..]).ok()?))));
    }

    /// Whether a commit of the person's brought `content` to `relative`, as far as can be found by `deadline`.
    ///
    /// It can wait for ever on a named pipe among the `objects`.
    pub fn has(&mut self, objects: PathBuf, relative: &Path, content: &Content, deadline: Instant) -> bool {
        let Some(hash) = self.tips.front().map(|(_, id)| id).or(self.seen.iter().next()).map(|id| id.kind()) else {
            return false;
        };
        let Some(objects) = Objects::open(objects, hash) else { return false };
        let wanted = entries_for(content, hash);
        let mut next = 0;
        while Instant::now() < deadline {
            let Some(Commit { tree, parents }) = self.persons.get(next).cloned() else {
                if self.step(&objects) { continue } else { break }
            };
            next += 1;
            let Some(found) = self.look_up(&objects, tree, relative).flatten().filter(|it| wanted.contains(it)) else {
                continue;
            };
            let mut lacks_it = |parent| {
                let had = objects.commit(parent).and_then(|parent| self.look_up(&objects, parent.tree, relative));
                had.is_some_and(|had| had != Some(found))
            };
            if parents.into_iter().all(&mut lacks_it) {
                return true;
            }
        }
        false
    }

    /// Gives one more commit its author, and says whether there was one. An earlier tip is walked to its end first.
    fn step(&mut self, objects: &Objects) -> bool {
        if self.pending.is_empty() {
            self.author = self.tips.front().map(|(author, _)| *author);
            self.has_met_agent |= self.author == Some(Author::Agent);
            while let Some((_, id)) = self.tips.pop_front_if(|(author, _)| Some(*author) == self.author) {
                self.pending.push_back(id);
            }
        }
        let Some(id) = self.pending.pop_front() else { return false };
        if let Some(mut commit) = self.seen.insert(id).then(|| objects.commit(id)).flatten() {
            self.pending.extend(&commit.parents);
            commit.parents.retain(|_| self.has_met_agent);
            self.persons.extend((self.author == Some(Author::Person)).then_some(commit));
        }
        true
    }

    /// What a tree has at a path. The outer `None` is a tree that could not be read.
    fn look_up(&mut self, objects: &Objects, tree: ObjectId, relative: &Path) -> Option<Option<Entry>> {
        if self.entries.len() > MAX_CACHED {
            self.entries.clear();
        }
        let mut entry = (EntryKind::Tree, tree);
        for name in relative {
            let (EntryKind::Tree, tree) = entry else { return Some(None) };
            let key = (tree, name.to_owned());
            let found = match self.entries.get(&key) {
                Some(found) => *found,
                None => *self.entries.entry(key).or_insert(objects.entry(tree, name.as_bytes())?),
            };
            let Some(found) = found else { return Some(None) };
            entry = found;
        }
        Some(Some(entry))
    }
}

/// The tree entries that git would check out as this content. A checkout may turn line endings into CRLF.
fn entries_for(content: &Content, hash: gix_hash::Kind) -> Vec<Entry> {
    let (kinds, versions) = match content {
        Content::Link(target) => (&[EntryKind::Link][..], vec![target.as_os_str().as_bytes().to_vec()]),
        Content::File { bytes, .. } => {
            let lines = || bytes.split_inclusive(|byte| *byte == b'\n');
            let is_crlf = lines().all(|line| !line.ends_with(b"\n") || line.ends_with(b"\r\n"));
            let with_lf = |line: &[u8]| line.strip_suffix(b"\r\n").map_or(line.to_vec(), |text| [text, b"\n"].concat());
            let versions = [bytes.to_vec()].into_iter().chain(is_crlf.then(|| lines().flat_map(with_lf).collect()));
            let kinds = &[EntryKind::BlobExecutable, EntryKind::Blob][..if content.is_executable() { 1 } else { 2 }];
            (kinds, versions.collect())
        }
    };
    let ids = versions.iter().filter_map(|bytes| gix_object::compute_hash(hash, gix_object::Kind::Blob, bytes).ok());
    ids.flat_map(|id| kinds.iter().map(move |kind| (*kind, id))).collect()
}
