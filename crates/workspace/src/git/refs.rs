//! The commits that a repository's references lead to.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;
use palier_types::RefFile;

use crate::sys::{self, Kind, Stat};
use crate::trace::trace;

const MAX_FILE_BYTES: usize = 64 << 20;
/// The files that hold ids, besides those that are named like `HEAD` or lie in `refs`.
const OTHERS: [&str; 3] = ["packed-refs", "logs/HEAD", "logs/refs/stash"];

/// What has been read of some repositories, so that each id is reported only once.
#[derive(Default)]
pub struct Refs {
    /// The state in which each file was last read, by its git directory and common directory.
    files: HashMap<(PathBuf, PathBuf), HashMap<PathBuf, Stat>>,
    /// The ids that have been reported, by common directory.
    ids: HashMap<PathBuf, HashSet<ObjectId>>,
}

impl Refs {
    /// The files with new ids in `git_dir`, which belongs to the repository whose objects are in `common_dir`.
    pub fn read(&mut self, git_dir: &Path, common_dir: &Path) -> Vec<RefFile> {
        let key = (git_dir.to_owned(), common_dir.to_owned());
        let parts =
            ["HEAD", "commondir"].iter().filter(|_| !self.files.contains_key(&key)).map(|part| git_dir.join(part));
        let parts: Vec<_> = parts.collect();
        let (files, known) = (self.files.entry(key).or_default(), self.ids.entry(common_dir.to_owned()).or_default());
        let (mut found, mut all_new) = (Vec::new(), Vec::new());
        for path in reference_files(git_dir) {
            let Some(stat) = sys::stat(&path).filter(|stat| files.get(&path) != Some(stat)) else { continue };
            // An agent could write a file behind a symlink by another path, and the write would seem the person's.
            if OTHERS.iter().any(|name| path == git_dir.join(name)) && !trace(&path).links.is_empty() {
                continue;
            }
            files.extend(stat.is_settled().then(|| (path.clone(), stat)));
            let text = sys::read_small(&path, MAX_FILE_BYTES).unwrap_or_default();
            let ids = text.split(|byte| !byte.is_ascii_hexdigit()).filter_map(|word| ObjectId::from_hex(word).ok());
            let new: HashSet<_> = ids.filter(|id| !id.is_null() && !known.contains(id)).collect();
            if !new.is_empty() || stat.linked {
                found.push(RefFile {
                    repository: common_dir.to_owned(),
                    path,
                    inode: stat.inode.1,
                    is_linked: stat.linked,
                    new_parts: parts.clone(),
                    ids: new.iter().map(|id| id.as_bytes().to_vec()).collect(),
                });
            }
            all_new.extend(new);
        }
        known.extend(all_new);
        found
    }
}

/// Whether these bytes are a reference or its log. Read as a config, they set nothing: git fails on the first line.
pub fn is_reference(bytes: &[u8]) -> bool {
    let (id, rest) = bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let is_log = rest.strip_prefix(b" ").and_then(<[u8]>::first).is_some_and(u8::is_ascii_hexdigit);
    bytes.is_empty() || ObjectId::from_hex(id).is_ok() && (rest == b"\n" || is_log)
}

/// `HEAD`, `ORIG_HEAD` and the like, the branches and tags, and the logs of `HEAD` and of the stash.
fn reference_files(git_dir: &Path) -> Vec<PathBuf> {
    let names = sys::entries_of(git_dir).unwrap_or_default().into_iter().map(|(name, _)| name);
    let mut files: Vec<_> =
        names.filter(|name| name.as_bytes().ends_with(b"HEAD")).map(|it| git_dir.join(it)).collect();
    files.extend(OTHERS.map(|name| git_dir.join(name)));
    let mut pending = vec![git_dir.join("refs")];
    while let Some(dir) = pending.pop() {
        for (name, kind) in sys::entries_of(&dir).unwrap_or_default() {
            if kind == Kind::Dir { &mut pending } else { &mut files }.push(dir.join(name));
        }
    }
    files.retain(|file| file.extension().is_none_or(|extension| extension != "lock"));
    files
}
