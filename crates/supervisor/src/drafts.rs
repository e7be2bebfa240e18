//! A command's private versions of protected files.
//!
//! A draft is a file in memory. Once the command has closed it, it is [settled](super::settle): a copy goes live, or it
//! stays as a held file. So no descriptor that a command has ever leads to a live protected file that it could write.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::ops::Bound;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, fchmod, fstat};
use palier_types::{Content, Held, Mark, State};
use palier_workspace::held_over;
use palier_workspace::sys::{self, Inode, Kind, MAX_CONTENT_BYTES, Opened, Stat};

use super::errno_of;
use super::protocol::{Daemon, Question};

/// How many files can be held for a workspace, and how many bytes in all.
const MAX_DRAFTS: usize = 4096;
const MAX_HELD_BYTES: u64 = 64 << 20;

/// How often open drafts are looked at while the command makes no call, and how often held ones are reported.
const INTERVAL: Duration = Duration::from_millis(50);

pub struct Draft {
    /// Open for reading only. For a symlink it holds the target.
    pub file: File,
    pub is_link: bool,
    inode: Inode,
    /// What was live when it was last settled.
    base: Option<Mark>,
}

impl Draft {
    /// A new draft, and a descriptor by which it can be written whatever its mode.
    pub fn new(content: &Content, flags: OFlag) -> nix::Result<(Self, OwnedFd)> {
        let (bytes, mode) = match content {
            Content::File { bytes, mode } => (&bytes[..], *mode),
            Content::Link(target) => (target.as_os_str().as_bytes(), 0o777),
        };
        let mut memory = File::from(memfd_create("draft", MFdFlags::MFD_CLOEXEC)?);
        memory.write_all(bytes).map_err(errno_of)?;
        let link = format!("/proc/self/fd/{}", memory.as_raw_fd());
        let reopen = |flags| nix::fcntl::open(&*link, flags | OFlag::O_CLOEXEC, Mode::empty());
        let (file, theirs) = (reopen(OFlag::O_RDONLY)?.into(), reopen(flags & (OFlag::O_ACCMODE | OFlag::O_APPEND))?);
        fchmod(&memory, Mode::from_bits_truncate(mode))?;
        let inode = Stat::from(fstat(&memory)?).inode;
        Ok((Self { file, is_link: matches!(content, Content::Link(_)), inode, base: None }, theirs))
    }

    pub fn kind(&self) -> Kind {
        if self.is_link { Kind::Symlink } else { Kind::File }
    }

    fn open(&self) -> nix::Result<Opened> {
        self.file.try_clone().and_then(Opened::new).map_err(errno_of)
    }

    pub fn bytes(&self) -> nix::Result<Vec<u8>> {
        self.open()?.bytes(MAX_CONTENT_BYTES).or(Err(Errno::EFBIG))
    }

    pub fn content(&self) -> nix::Result<Content> {
        Ok(match self.is_link {
            true => Content::Link(OsString::from_vec(self.bytes()?).into()),
            false => Content::File { bytes: self.bytes()?.into(), mode: self.open()?.stat.mode },
        })
    }
}

#[derive(Default)]
pub struct Drafts {
    all: BTreeMap<PathBuf, Draft>,
    /// The file name of every draft so far. A read whose path has none of these names needs no lookup.
    names: HashSet<OsString>,
    /// Those that have changed since they were last settled.
    pub unsettled: BTreeSet<PathBuf>,
    /// The live files that the command has deleted. Git deletes a file before it writes the new version, and if that is
    /// held, the old one is put back.
    pub deleted: HashMap<PathBuf, Content>,
    /// For each held file that the daemon knows of, the state of the live file and that of the draft.
    reported: HashMap<PathBuf, (Option<State>, State)>,
    /// The paths at which that may be out of date.
    unreported: BTreeSet<PathBuf>,
    /// When those are to be reported.
    due: Option<Instant>,
}

impl Drafts {
    /// Makes drafts of the files that earlier commands left held, unless the person has since changed the live file.
    pub fn resume(held: Vec<Held>) -> nix::Result<Self> {
        let mut drafts = Self::default();
        for held in held {
            let Ok(live) = live_at(&held.path) else { continue };
            let (Some(content), path) = (held_over(&held, live.as_ref()), held.path) else { continue };
            drafts.reported.insert(path.clone(), (live.as_ref().map(Content::state), content.state()));
            drafts.names.extend(path.file_name().map(OsStr::to_owned));
            let draft = Draft { base: mark_at(&path), ..Draft::new(&content, OFlag::O_RDONLY)?.0 };
            drafts.all.insert(path, draft);
        }
        Ok(drafts)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The draft that the command sees at a path. Once the person has saved the live file, it sees that instead.
    pub fn get(&self, path: &Path) -> Option<&Draft> {
        self.all.get(path).filter(|draft| self.unsettled.contains(path) || draft.base == mark_at(path))
    }

    /// Whether a path, as a command spelled it, may lead to or through a draft.
    pub fn may_lead_to(&self, spelled: &Path) -> bool {
        spelled.iter().any(|name| self.names.contains(name))
    }

    /// The drafts beneath a directory.
    pub fn beneath<'a>(&'a self, dir: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Draft)> {
        let after = self.all.range::<Path, _>((Bound::Excluded(dir), Bound::Unbounded));
        after.take_while(move |(path, _)| path.starts_with(dir))
    }

    /// The paths of the drafts that have been settled and did not go live.
    pub fn held(&self) -> impl Iterator<Item = &PathBuf> {
        self.all.keys().filter(|path| !self.unsettled.contains(*path))
    }

    pub fn has_room_for(&self, path: &Path) -> bool {
        self.all.len() < MAX_DRAFTS || self.all.contains_key(path)
    }

    pub fn insert(&mut self, path: &Path, draft: Draft) {
        self.names.extend(path.file_name().map(OsStr::to_owned));
        self.all.insert(path.to_owned(), draft);
        self.touch(path);
    }

    /// Notes that a draft is about to change.
    pub fn touch(&mut self, path: &Path) {
        self.unsettled.insert(path.to_owned());
    }

    pub fn remove(&mut self, path: &Path) -> Option<Draft> {
        self.unsettled.remove(path);
        self.all.remove(path).inspect(|_| self.mark_unreported(path))
    }

    pub fn note_settled(&mut self, path: &Path) {
        self.unsettled.remove(path);
        self.all.get_mut(path).into_iter().for_each(|draft| draft.base = mark_at(path));
        self.mark_unreported(path);
    }

    fn mark_unreported(&mut self, path: &Path) {
        self.unreported.insert(path.to_owned());
        self.due.get_or_insert_with(|| Instant::now() + INTERVAL);
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.due.or_else(|| (!self.unsettled.is_empty()).then(|| Instant::now() + INTERVAL))
    }

    pub fn report_if_due(&mut self, daemon: &mut Daemon) {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            self.report(daemon);
        }
    }

    /// Has the daemon store what is held now.
    pub fn report(&mut self, daemon: &mut Daemon) {
        let (mut held, mut released) = (Vec::new(), Vec::new());
        self.due = None;
        for path in std::mem::take(&mut self.unreported).into_iter().filter(|path| !self.unsettled.contains(path)) {
            let now = self.all.get(&path).and_then(|draft| live_at(&path).ok().zip(draft.content().ok()));
            let Some((live, content)) = now else {
                released.extend(self.reported.remove_entry(&path).map(|(path, _)| path));
                continue;
            };
            let states = (live.as_ref().map(Content::state), content.state());
            if self.reported.insert(path.clone(), states.clone()) != Some(states) {
                held.push(Held { path, live, content });
            }
        }
        if !held.is_empty() || !released.is_empty() {
            // If that fails, the daemon says so in the result.
            let _ = daemon.ask(|reply| Question::Hold(held, released, reply));
        }
    }

    /// Whether so many more drafts, of so many bytes in all, can be held.
    pub fn has_room_for_more(&self, count: usize, bytes: u64) -> bool {
        let sizes = self.all.values().filter_map(|draft| draft.file.metadata().ok()).map(|metadata| metadata.len());
        self.all.len() + count <= MAX_DRAFTS && sizes.fold(bytes, u64::saturating_add) <= MAX_HELD_BYTES
    }

    /// The path of the draft that a descriptor leads to.
    pub fn find(&self, inode: Inode) -> Option<&PathBuf> {
        self.all.iter().find(|(_, draft)| draft.inode == inode).map(|(path, _)| path)
    }
}

fn mark_at(path: &Path) -> Option<Mark> {
    sys::stat(path).map(|stat| stat.mark())
}

/// The live file at `path`, ignoring drafts. It is an error if its directory does not exist.
pub fn live_at(path: &Path) -> nix::Result<Option<Content>> {
    let (dir, name) = parent_of(path)?;
    sys::content_at(dir, name).map_err(errno_of)
}

pub fn parent_of(path: &Path) -> nix::Result<(OwnedFd, &OsStr)> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::ENOENT)?;
    Ok((sys::descend(AT_FDCWD, dir)?, name))
}
