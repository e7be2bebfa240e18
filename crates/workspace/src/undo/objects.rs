//! Git's objects, which an undo must not take from under something that has come to need them.
//!
//! A person's commit of what the agent had staged changes no path that the agent did, so it is no conflict.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use palier_types::{Delta, State};

use crate::{
    git::is_git_dir,
    guard::file_name,
    limits::MAX_FILE_BYTES,
    sys::{self, Kind},
};

/// The length of a SHA-1, which is also enough of a SHA-256 to know it by.
const ID_BYTES: usize = 20;

/// The object directories from which `deltas` would delete something that may be needed afterwards.
pub fn in_use(deltas: &[Delta]) -> BTreeSet<PathBuf> {
    let mut deleted = BTreeMap::<&Path, Vec<&Path>>::new();
    for Delta { path, .. } in deltas.iter().filter(|delta| delta.new == State::Absent && delta.old.blob().is_some()) {
        if let Some(objects) = path.ancestors().find(|dir| file_name(dir) == "objects") {
            deleted.entry(objects).or_default().push(path);
        }
    }
    let replayed: HashSet<_> = deltas.iter().map(|delta| &*delta.path).collect();
    deleted.retain(|objects, files| {
        objects.parent().is_some_and(|dir| is_git_dir(dir) && is_needed(dir, files, &replayed))
    });
    deleted.into_keys().map(Path::to_owned).collect()
}

/// Whether anything in a git directory that stays, and is newer than `deleted`, could lead to one of them.
fn is_needed(git_dir: &Path, deleted: &[&Path], replayed: &HashSet<&Path>) -> bool {
    let Some(since) = deleted.iter().filter_map(|path| sys::stat(path)).map(|stat| stat.changed).min() else {
        return false;
    };
    let ids: Option<HashSet<_>> = deleted.iter().map(|path| loose_id(path)).collect();
    let mut pending = vec![git_dir.to_owned()];
    while let Some(dir) = pending.pop() {
        for (name, kind) in sys::entries_of(&dir).unwrap_or_default() {
            let path = dir.join(&name);
            if kind == Kind::Dir {
                pending.push(path);
            } else if !replayed.contains(&*path) && sys::stat(&path).is_some_and(|stat| stat.changed > since) {
                let is_object = path.starts_with(git_dir.join("objects"));
                let names_one = |ids| sys::read_small(&path, MAX_FILE_BYTES).is_none_or(|bytes| mentions(&bytes, ids));
                // What a pack or a later object holds is not looked into.
                if is_object || ids.as_ref().map_or(name != "index", names_one) {
                    return true;
                }
            }
        }
    }
    false
}

fn loose_id(path: &Path) -> Option<[u8; ID_BYTES]> {
    from_hex(&[file_name(path.parent()?).as_bytes(), file_name(path).as_bytes()].concat())
}

/// References spell an id in hexadecimal, and the index has its bytes.
fn mentions(bytes: &[u8], ids: &HashSet<[u8; ID_BYTES]>) -> bool {
    let mut words = bytes.split(|byte| !byte.is_ascii_hexdigit()).filter_map(from_hex);
    words.any(|id| ids.contains(&id)) || bytes.windows(ID_BYTES).any(|window| ids.contains(window))
}

fn from_hex(text: &[u8]) -> Option<[u8; ID_BYTES]> {
    gix_hash::ObjectId::from_hex(text.get(..2 * ID_BYTES)?).ok()?.as_bytes().try_into().ok()
}
