//! What a directory holds at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

/// What a rename keeps. The time of birth tells a new file from an old one whose inode it was given.
pub type Identity = (u64, Option<SystemTime>);

#[derive(Clone)]
pub struct Node {
    /// With the bits of its type.
    pub mode: u32,
    /// For a symbolic link, its target.
    pub content: Vec<u8>,
    pub identity: Identity,
}

/// Undo restores contents and modes, and not inodes.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.mode == other.mode && self.content == other.content
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let start = self.content[..self.content.len().min(24)].escape_ascii();
        write!(f, "{:o} \"{start}\" ({} bytes)", self.mode, self.content.len())
    }
}

impl Node {
    pub fn is_dir(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_file(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFREG
    }
}

/// By relative path.
#[derive(Clone, Default)]
pub struct Snapshot(pub BTreeMap<String, Node>);

impl Snapshot {
    pub fn of(top: &Path) -> Self {
        let (mut nodes, mut dirs) = (BTreeMap::new(), vec![top.to_owned()]);
        while let Some(dir) = dirs.pop() {
            for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
                let found = path.symlink_metadata().unwrap();
                let content = match found.file_type() {
                    kind if kind.is_symlink() => fs::read_link(&path).unwrap().into_os_string().into_encoded_bytes(),
                    kind if kind.is_file() => fs::read(&path).unwrap(),
                    _ => Vec::new(),
                };
                let node = Node { mode: found.mode(), content, identity: identity(&found) };
                nodes.insert(path.strip_prefix(top).unwrap().to_str().unwrap().to_owned(), node);
                dirs.extend(found.is_dir().then_some(path));
            }
        }
        Self(nodes)
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path)
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let paths = self.0.keys().chain(other.0.keys()).map(String::as_str);
        paths.filter(|path| self.get(path) != other.get(path)).collect()
    }

    /// The names of that very file, if it is unchanged.
    pub fn places_of<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(_, it)| it.identity == node.identity && *it == node).map(|(path, _)| &**path)
    }

    pub fn has_content(&self, node: &Node) -> bool {
        self.0.values().any(|it| it.is_file() && it.content == node.content)
    }

    pub fn has_entries_in(&self, dir: &str) -> bool {
        self.0.keys().any(|path| path != dir && is_within(path, dir))
    }
}

pub fn identity(found: &fs::Metadata) -> Identity {
    (found.ino(), found.created().ok())
}

pub fn is_within(path: &str, top: &str) -> bool {
    Path::new(path).starts_with(top)
}
