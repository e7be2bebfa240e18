//! Finding the objects that a repository needs and lacks, as `git fsck` would.
//!
//! A `git gc` packs an object together with all that it needs. So the search stops at a pack, and takes as long as the loose
//! objects do, however large the history is.

use std::{
    collections::HashSet,
    ffi::OsStr,
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use gix_hash::ObjectId;
use gix_object::{Data, Kind};
use gix_pack::{data, index};
use nix::fcntl::AT_FDCWD;

use super::{future::Future, objects::MAX_OBJECT_BYTES, staged};
use crate::{guard::file_name, sys};

/// The objects that the repository in `git_dir` will lack. Unless the objects are restored `exactly` as they were, a
/// restored pack may have lost the packs that it needs, and is searched too.
pub fn missing_objects(future: &Future, git_dir: &Path, exactly: bool) -> HashSet<ObjectId> {
    let objects = Objects::open(future, git_dir, exactly);
    let shallow: HashSet<_> = ids_by_line(&future.read(&git_dir.join("shallow")).unwrap_or_default(), 1).collect();
    let (mut pending, mut seen, mut missing) = (tips(future, git_dir), HashSet::new(), HashSet::new());
    while let Some(Link { id, is_blob }) = pending.pop() {
        if id.is_null() || id.is_empty_tree() || !seen.insert(id) || objects.is_complete(id) {
            continue;
        }
        if !objects.has(id) {
            missing.insert(id);
        } else if let Some((kind, bytes)) = (!is_blob).then(|| objects.read(id)).flatten() {
            let data = Data { kind, data: &bytes, object_hash: id.kind() };
            pending.extend(links(data, shallow.contains(&id)).unwrap_or_default());
        }
    }
    missing
}

struct Link {
    id: ObjectId,
    is_blob: bool,
}

fn link(id: ObjectId) -> Link {
    Link { id, is_blob: false }
}

fn links(data: Data<'_>, is_shallow: bool) -> Option<Vec<Link>> {
    Some(match data.kind {
        Kind::Commit => {
            let mut commit = data.try_into_commit_iter()?;
            let tree = commit.tree_id().ok()?;
            commit.parent_ids().filter(|_| !is_shallow).chain([tree]).map(link).collect()
        }
        Kind::Tree => {
            let entries = data.try_into_tree_iter()?.map_while(Result::ok).filter(|entry| !entry.mode.is_commit());
            entries.map(|entry| Link { id: entry.oid.to_owned(), is_blob: !entry.mode.is_tree() }).collect()
        }
        Kind::Tag => vec![link(data.try_into_tag_iter()?.target_id().ok()?)],
        Kind::Blob => Vec::new(),
    })
}

/// What the references, their logs, the indexes and the commit graph name, in every worktree.
fn tips(future: &Future, git_dir: &Path) -> Vec<Link> {
    let read = |file: &Path| future.read(file).unwrap_or_default();
    let worktrees = future.files(&git_dir.join("worktrees")).into_iter().filter(|file| file.ends_with("commondir"));
    let mut tips = Vec::new();
    for dir in worktrees.filter_map(|file| file.parent().map(Path::to_owned)).chain([git_dir.to_owned()]) {
        let heads = ["HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"].map(|name| dir.join(name));
        for file in future.files(&dir.join("refs")).into_iter().chain(heads) {
            tips.extend(ids_by_line(&read(&file), 1).map(link));
        }
        for log in future.files(&dir.join("logs")) {
            tips.extend(ids_by_line(&read(&log), 2).map(link));
        }
        let (blobs, trees) = staged::objects(&read(&dir.join("index"))).unwrap_or_default();
        tips.extend(blobs.into_iter().map(|id| Link { id, is_blob: true }).chain(trees.into_iter().map(link)));
    }
    for line in read(&git_dir.join("packed-refs")).split(|byte| *byte == b'\n') {
        let name = line.splitn(2, |byte| *byte == b' ').nth(1).unwrap_or_default();
        // A loose reference hides the packed one.
        tips.extend(ids_by_line(line, 1).filter(|_| !future.has(&git_dir.join(OsStr::from_bytes(name)))).map(link));
    }
    for file in future.files(&git_dir.join("objects/info")) {
        tips.extend(commits_in_graph(&read(&file)).unwrap_or_default().into_iter().map(link));
    }
    tips
}

/// The ids among the first `words` of each line.
fn ids_by_line(text: &[u8], words: usize) -> impl Iterator<Item = ObjectId> {
    let words = text.split(|byte| *byte == b'\n').flat_map(move |line| line.split(|byte| *byte == b' ').take(words));
    words.filter_map(|word| ObjectId::from_hex(word).ok())
}

/// A commit graph has eight bytes of header, and then a table of chunks: four bytes of name and eight of offset each.
fn commits_in_graph(file: &[u8]) -> Option<Vec<ObjectId>> {
    let [b'C', b'G', b'P', b'H', _, hash, chunks, _, table @ ..] = file else { return None };
    let rows = table.as_chunks::<12>().0.get(..=usize::from(*chunks))?;
    let offset = |row: &[u8; 12]| usize::try_from(u64::from_be_bytes(*row.last_chunk()?)).ok();
    let pair = rows.windows(2).find(|pair| pair[0].starts_with(b"OIDL"))?;
    let ids = file.get(offset(&pair[0])?..offset(&pair[1])?)?.chunks_exact(if *hash == 2 { 32 } else { 20 });
    Some(ids.map(ObjectId::from_bytes_or_panic).collect())
}

struct Objects<'a> {
    future: &'a Future<'a>,
    /// The repository's own directory of objects, then those that it borrows from.
    dirs: Vec<PathBuf>,
    packs: Vec<index::File>,
    restored_packs: Vec<RestoredPack>,
}

/// A pack's index, and its data if it is to be searched.
type RestoredPack = (index::File<Vec<u8>>, Option<data::File<Vec<u8>>>);

impl<'a> Objects<'a> {
    fn open(future: &'a Future<'a>, git_dir: &Path, exactly: bool) -> Self {
        let own = git_dir.join("objects");
        let alternates = future.read(&own.join("info/alternates")).unwrap_or_default();
        let alternates = alternates.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let dirs: Vec<_> =
            [own.clone()].into_iter().chain(alternates.map(|it| own.join(OsStr::from_bytes(it)))).collect();
        let mut objects = Self { future, dirs: dirs.clone(), packs: Vec::new(), restored_packs: Vec::new() };
        for file in dirs.iter().flat_map(|dir| future.files(&dir.join("pack"))) {
            _ = objects.add_pack(&file, exactly);
        }
        objects
    }

    fn add_pack(&mut self, file: &Path, exactly: bool) -> Option<()> {
        let name = file_name(file).as_bytes().strip_suffix(b".idx")?.rsplit(|byte| *byte == b'-').next()?;
        let pack = Some(file.with_extension("pack")).filter(|pack| self.future.has(pack))?;
        let hash = ObjectId::from_hex(name).map_or(gix_hash::Kind::Sha1, |id| id.kind());
        if self.future.is_restored(file) {
            let index = index::File::from_data(self.future.read(file)?, file.to_owned(), hash).ok()?;
            let data = (!exactly).then(|| data::File::from_data(self.future.read(&pack)?, pack, hash).ok()).flatten();
            self.restored_packs.push((index, data.map(|data| data.with_alloc_limit_bytes(Some(MAX_OBJECT_BYTES)))));
        } else {
            // By its descriptor, since gix would wait if a pipe had the name.
            let opened = sys::Opened::at(AT_FDCWD, file).ok()?;
            self.packs.push(index::File::at(format!("/proc/self/fd/{}", opened.file.as_raw_fd()), hash).ok()?);
        }
        Some(())
    }

    /// Whether an object is there with all that it needs.
    fn is_complete(&self, id: ObjectId) -> bool {
        let mut restored = self.restored_packs.iter().filter(|(_, data)| data.is_none());
        self.packs.iter().any(|index| index.object_hash() == id.kind() && index.lookup(id).is_some())
            || restored.any(|(index, _)| index.object_hash() == id.kind() && index.lookup(id).is_some())
    }

    fn has(&self, id: ObjectId) -> bool {
        self.loose(id).is_some() || self.restored_packs.iter().any(|(index, _)| index.lookup(id).is_some())
    }

    fn loose(&self, id: ObjectId) -> Option<PathBuf> {
        let hex = id.to_string();
        self.dirs.iter().map(|dir| dir.join(&hex[..2]).join(&hex[2..])).find(|file| self.future.has(file))
    }

    fn read(&self, id: ObjectId) -> Option<(Kind, Vec<u8>)> {
        if let Some(file) = self.loose(id) {
            return inflate(&self.future.read(&file)?);
        }
        self.restored_packs.iter().find_map(|(index, pack)| {
            let (pack, mut bytes) = (pack.as_ref()?, Vec::new());
            let entry = |id: &gix_hash::oid| index.lookup(id).map(|at| pack.entry(index.pack_offset_at_index(at)));
            let base = |id: &gix_hash::oid, _: &mut Vec<u8>| {
                entry(id).map(|found| found.map(data::decode::entry::ResolvedBase::InPack)).transpose()
            };
            let (entry, inflate) = (entry(&id)?.ok()?, &mut gix_zlib::Inflate::default());
            let kind = pack.decode_entry(entry, &mut bytes, inflate, &base, &mut gix_pack::cache::Never).ok()?.kind;
            Some((kind, bytes))
        })
    }
}

/// The kind and the content of a loose object.
fn inflate(file: &[u8]) -> Option<(Kind, Vec<u8>)> {
    let mut header = [0; 64];
    let (_, _, length) = gix_zlib::Inflate::default().once(file, &mut header).ok()?;
    let (kind, size, start) = gix_object::decode::loose_header(&header[..length]).ok()?;
    let mut bytes = vec![0; start + usize::try_from(size).ok().filter(|size| *size <= MAX_OBJECT_BYTES)?];
    gix_zlib::Inflate::default().once(file, &mut bytes).ok()?;
    Some((kind, bytes.split_off(start)))
}
