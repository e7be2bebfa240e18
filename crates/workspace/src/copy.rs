//! Copying a workspace into a container: [`pack`] reads it on the host, and an [`Unpacker`] writes it inside.
//!
//! What undo would store is copied, and its changes can come back. Installed packages and very large files are copied
//! too, since work needs them, but only one way. Secrets, caches and what the operator has excluded stay behind.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Blob, State, UndoStore, Why};
use serde::{Deserialize, Serialize};

use crate::{
    Workspace,
    guard::Secrets,
    limits::is_too_deep,
    path_bytes,
    sys::{self, Kind, Opened, Stat},
    undo::{At, StateReader},
};

/// About how much is sent at a time.
const BATCH_BYTES: usize = 4 << 20;
/// About what an entry weighs without its content.
const ENTRY_BYTES: usize = 1 << 10;

/// One path of the workspace, or a piece of a very large file. A directory comes before what it holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct CopyEntry {
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// What undo would record there. Nothing, beneath what it leaves out.
    pub state: Option<State>,
    /// Nothing, if it stays behind.
    pub payload: Option<Payload>,
}

/// What is to be made at a path.
#[derive(Debug, Serialize, Deserialize)]
pub enum Payload {
    Dir {
        mode: u32,
    },
    Link(#[serde(with = "path_bytes")] PathBuf),
    /// `modified` is in nanoseconds since 1970. Build tools go by it.
    File {
        mode: u32,
        modified: u64,
        bytes: Blob,
    },
    /// The next bytes of the file before.
    More(Blob),
}

/// Reads the workspace, and hands it to `send` in batches of a bounded size.
pub fn pack(
    workspace: &Workspace,
    store: &dyn UndoStore,
    send: &mut dyn FnMut(Vec<CopyEntry>) -> io::Result<()>,
) -> io::Result<()> {
    let (notable, top) = (workspace.notable_entries(), workspace.path());
    let (state_reader, secrets) =
        (StateReader::new(workspace, &notable, store), Secrets::new(&workspace.guard, &notable));
    let mut packer = Packer { state_reader, secrets, send, load: Vec::new(), weight: 0 };
    packer.visit(At::new(&sys::descend(AT_FDCWD, top.parent().unwrap_or(top))?, top), Way::Both)?;
    packer.flush()
}

/// Whether changes to a path can come back.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Both,
    In,
}

struct Packer<'a> {
    state_reader: StateReader<'a>,
    secrets: Secrets<'a>,
    send: &'a mut dyn FnMut(Vec<CopyEntry>) -> io::Result<()>,
    load: Vec<CopyEntry>,
    weight: usize,
}

impl Packer<'_> {
    fn visit(&mut self, at: At, way: Way) -> io::Result<()> {
        let Some(stat) = at.stat() else { return Ok(()) };
        if stat.kind == Kind::Dir {
            return self.visit_dir(at, &stat, way);
        }
        let seen = self.state_reader.see(at, &stat);
        let file = |bytes: Vec<u8>| Payload::File { mode: stat.mode, modified: stat.modified, bytes: bytes.into() };
        let large = (seen.state.left_out() == Some(Why::TooLarge)).then(|| Opened::at(at.dir, at.name).ok()).flatten();
        let large = large.filter(|opened| !self.secrets.include(at.path, opened));
        let payload = match &seen.state {
            State::Absent => return Ok(()),
            State::Link(target) => Some(Payload::Link(target.clone())),
            _ => seen.content.or(large.as_ref().map(|_| Vec::new())).map(file),
        };
        self.add(at.path, (way == Way::Both).then_some(seen.state), payload)?;
        let Some(Opened { file, stat, .. }) = large else { return Ok(()) };
        // No further than its size, or a file that grows would never end.
        let mut rest = file.take(stat.size);
        loop {
            let mut piece = Vec::new();
            if rest.by_ref().take(BATCH_BYTES as u64).read_to_end(&mut piece)? == 0 {
                return Ok(());
            }
            self.add(at.path, None, Some(Payload::More(piece.into())))?;
        }
    }

    fn visit_dir(&mut self, at: At, stat: &Stat, way: Way) -> io::Result<()> {
        let listing = sys::open_dir(at.dir, at.name).and_then(|dir| Ok((sys::entries(&dir)?, dir)));
        let listing = listing.ok().filter(|_| !is_too_deep(at.path));
        let why = match way {
            Way::Both => self.state_reader.why_left_out(at, None)?,
            Way::In => self.state_reader.is_excluded(at.path).then_some(Why::Excluded),
        };
        let why = why.or(listing.is_none().then_some(Why::Unreadable));
        let holds_packages = |(entries, _): &(Vec<(std::ffi::OsString, Kind)>, _)| {
            at.name == "node_modules" || entries.iter().any(|(name, _)| name == "pyvenv.cfg")
        };
        let listing =
            listing.filter(|listing| why.is_none_or(|why| why == Why::Rebuildable && holds_packages(listing)));
        let state = why.map_or(State::Dir { mode: stat.mode }, |why| State::LeftOut { why, mark: stat.mark() });
        self.add(
            at.path,
            (way == Way::Both).then_some(state),
            listing.as_ref().map(|_| Payload::Dir { mode: stat.mode }),
        )?;
        let Some((entries, dir)) = listing else { return Ok(()) };
        let way = if why.is_some() { Way::In } else { way };
        entries.iter().try_for_each(|(name, _)| self.visit(At::new(&dir, &at.path.join(name)), way))
    }

    fn add(&mut self, path: &Path, state: Option<State>, payload: Option<Payload>) -> io::Result<()> {
        self.weight += match &payload {
            Some(Payload::File { bytes, .. } | Payload::More(bytes)) => ENTRY_BYTES + bytes.len(),
            _ => ENTRY_BYTES,
        };
        self.load.push(CopyEntry { path: path.to_owned(), state, payload });
        if self.weight < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.weight = 0;
        (self.send)(std::mem::take(&mut self.load))
    }
}

/// Writes what was packed, at the paths that it had.
pub struct Unpacker {
    /// Their modes are set last, since one may forbid making its entries.
    dirs: Vec<(PathBuf, u32)>,
    last: Option<(File, SystemTime)>,
}

impl Unpacker {
    /// Makes the workspace, and a link to it where the client spelled it otherwise.
    pub fn new(workspace: &Path, spelling: &Path) -> io::Result<Self> {
        fs::create_dir_all(workspace)?;
        if fs::canonicalize(workspace)? != workspace || fs::read_dir(workspace)?.next().is_some() {
            return Err(io::Error::other(format!("the image or a mount already has something at {workspace:?}")));
        }
        if !spelling.starts_with(workspace) && spelling.parent().is_some_and(|dir| fs::create_dir_all(dir).is_ok()) {
            _ = symlink(workspace, spelling);
        }
        Ok(Self { dirs: Vec::new(), last: None })
    }

    /// Writes one entry.
    pub fn put(&mut self, path: &Path, payload: &Payload) -> io::Result<()> {
        let bytes = match payload {
            Payload::Dir { mode } => {
                self.dirs.push((path.to_owned(), *mode));
                return fs::create_dir_all(path);
            }
            Payload::Link(target) => return symlink(target, path),
            Payload::File { mode, modified, bytes } => {
                let file = File::create_new(path)?;
                file.set_permissions(Permissions::from_mode(*mode))?;
                self.last = Some((file, SystemTime::UNIX_EPOCH + Duration::from_nanos(*modified)));
                bytes
            }
            Payload::More(bytes) => bytes,
        };
        let (file, modified) = self.last.as_mut().ok_or(io::ErrorKind::InvalidData)?;
        file.write_all(bytes)?;
        file.set_modified(*modified)
    }

    /// Ends the copy.
    pub fn finish(self) -> io::Result<()> {
        self.dirs.iter().rev().try_for_each(|(dir, mode)| fs::set_permissions(dir, Permissions::from_mode(*mode)))
    }
}
