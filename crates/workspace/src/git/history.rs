//! Whether the person's own commits have had some content at a path.
//!
//! An agent can write anything in a repository: references, logs and objects. So a commit belongs to whoever first had
//! a reference that led to it, which the daemon has noted as it happened, and each object is checked against its id.
//! A file counts only in the commit that brought it in, since the person's next commit inherits what an agent's holds.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use gix_hash::ObjectId;
use gix_object::tree::EntryKind;
use gix_object::{Data, Find};
use palier_types::{Author, Content};

const MAX_OBJECT_BYTES: usize = 32 << 20;
const MAX_REMEMBERED: usize = 200_000;

type Entry = (EntryKind, ObjectId);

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
    has_met_agent: bool,
    seen: HashSet<ObjectId>,
    persons: Vec<Commit>,
    /// What trees have under a name.
    entries: HashMap<(ObjectId, OsString), Option<Entry>>,
}

#[derive(Clone)]
struct Commit {
    tree: ObjectId,
    /// Empty where none can be an agent's.
    parents: Vec<ObjectId>,
}

struct Objects(gix_odb::Handle);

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
        let options = gix_odb::store::init::Options {
            alloc_limit_bytes: Some(MAX_OBJECT_BYTES),
            current_dir: Some("/".into()),
            ..Default::default()
        };
        let Ok(objects) = gix_odb::at_opts(objects, hash, None, options).map(Objects) else { return false };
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

    /// Takes one more commit, and says whether there was any. All that earlier tips lead to comes first.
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
        if self.entries.len() > MAX_REMEMBERED {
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

impl Objects {
    fn read<'a>(&self, id: ObjectId, buffer: &'a mut Vec<u8>) -> Option<Data<'a>> {
        let data = self.0.try_find(&id, buffer).ok()??;
        (gix_object::compute_hash(id.kind(), data.kind, data.data).ok()? == id).then_some(data)
    }

    /// The commit that an id names, directly or by a tag.
    fn commit(&self, id: ObjectId) -> Option<Commit> {
        let mut buffer = Vec::new();
        let data = self.read(id, &mut buffer)?;
        if let Some(tag) = data.try_into_tag_iter() {
            let mut buffer = Vec::new();
            return Self::decode(self.read(tag.target_id().ok()?, &mut buffer)?);
        }
        Self::decode(data)
    }

    fn decode(data: Data<'_>) -> Option<Commit> {
        let mut commit = data.try_into_commit_iter()?;
        Some(Commit { tree: commit.tree_id().ok()?, parents: commit.parent_ids().collect() })
    }

    fn entry(&self, tree: ObjectId, name: &[u8]) -> Option<Option<Entry>> {
        let mut buffer = Vec::new();
        for entry in self.read(tree, &mut buffer)?.try_into_tree_iter()? {
            let entry = entry.ok()?;
            if entry.filename == name {
                return Some(Some((entry.mode.kind(), entry.oid.to_owned())));
            }
        }
        Some(None)
    }
}

/// The entries of which git would make this content. It may turn line endings into CRLF on the way out.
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
