//! Reading commits and trees from a repository that an agent can write. Each object is checked against its id.
//!
//! Gix opens objects in a way that waits on a named pipe, so use this only on a thread that can be abandoned.

use std::path::PathBuf;

use gix_hash::ObjectId;
use gix_object::tree::EntryKind;
use gix_object::{Data, Find};

pub const MAX_OBJECT_BYTES: usize = 32 << 20;

/// What a tree has under a name.
pub type Entry = (EntryKind, ObjectId);

#[derive(Clone)]
pub struct Commit {
    pub tree: ObjectId,
    pub parents: Vec<ObjectId>,
}

pub struct Objects(gix_odb::Handle);

impl Objects {
    /// Opens a repository's `objects` directory.
    pub fn open(dir: PathBuf, hash: gix_hash::Kind) -> Option<Self> {
        let options = gix_odb::store::init::Options {
            alloc_limit_bytes: Some(MAX_OBJECT_BYTES),
            current_dir: Some("/".into()),
            ..Default::default()
        };
        gix_odb::at_opts(dir, hash, None, options).ok().map(Self)
    }

    fn read<'a>(&self, id: ObjectId, buffer: &'a mut Vec<u8>) -> Option<Data<'a>> {
        let data = self.0.try_find(&id, buffer).ok()??;
        (gix_object::compute_hash(id.kind(), data.kind, data.data).ok()? == id).then_some(data)
    }

    /// The commit that an id names, directly or by a tag.
    pub fn commit(&self, id: ObjectId) -> Option<Commit> {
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

    /// What a tree has under a name. The outer `None` is a tree that could not be read.
    pub fn entry(&self, tree: ObjectId, name: &[u8]) -> Option<Option<Entry>> {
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
