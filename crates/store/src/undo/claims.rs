//! Whose change is whose.
//!
//! Each command's supervisor appends [claims](Claim) to a log before it makes a change. The log is read after the
//! workspace, so a change that no log has is no command's. It is a file, so it outlives a daemon that is killed.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use palier_types::{Batch, Claim, Delta, Entry, Mark, PathMap, State, Why, Written};

use super::{Error, Result, SetId, Undo};

/// How much of a log is read at a time.
const READ_BYTES: u64 = 1 << 20;

/// The logs of the commands that have made any claim, as far as they have been read.
pub(super) struct Logs {
    dir: PathBuf,
    read: HashMap<SetId, Log>,
}

#[derive(Default)]
pub(super) struct Log {
    offset: u64,
    paths: PathMap<Claimed>,
    within: HashSet<PathBuf>,
    inodes: HashSet<u64>,
    /// What its renames have done where no checkpoint reads, in order.
    pub unlisted: Batch,
    /// What others have changed while the command has run.
    pub foreign: HashSet<PathBuf>,
    /// How many looks at the workspace have begun, and the last that was completed.
    begun: u64,
    completed: u64,
}

struct Claimed {
    /// What the path held when the command last took it over from someone else.
    origin: Option<Mark>,
    /// Whether the command found nothing there, and no look has seen its work yet.
    is_new: bool,
    /// What it left, and how many looks had begun by then.
    end: Option<(Option<Box<Written>>, u64)>,
}

impl Claimed {
    fn end(&self) -> Option<(Option<Written>, u64)> {
        self.end.as_ref().map(|(left, at)| (left.as_deref().copied(), *at))
    }
}

/// A command's part in a change.
#[derive(Clone, Copy, Default)]
pub(super) struct Part {
    /// Whether someone else has changed the path since the command did.
    pub is_overwritten: bool,
    /// Whether the command found nothing there, whatever the checkpoint had.
    pub is_new: bool,
}

/// Without its `.` names and double slashes, as a [`PathMap`] needs it.
fn normalised(path: &Path) -> PathBuf {
    path.iter().collect()
}

impl Log {
    fn add(&mut self, claim: Claim) {
        match claim {
            Claim::Begin(path, before) => {
                let path = normalised(&path);
                let earlier = self.paths.remove(&path);
                let left = |it: &&Claimed| it.end().is_none_or(|(left, _)| left.map(|left| left.mark) == before);
                let origin = earlier.as_ref().filter(left).map_or(before, |it| it.origin);
                let is_new = earlier.filter(|it| !self.is_spent(it)).map_or(before.is_none(), |it| it.is_new);
                self.paths.insert(&path, Claimed { origin, is_new, end: None });
            }
            Claim::End(path, left) => {
                if let Some(claimed) = self.paths.get_mut(&normalised(&path)) {
                    claimed.end = Some((left.map(Box::new), self.begun));
                }
            }
            Claim::Within(dir) => drop(self.within.insert(dir)),
            Claim::Inode(inode) => drop(self.inodes.insert(inode)),
            Claim::Unlisted(path, why, before, after) => {
                let [old, new] =
                    [before, after].map(|it| it.map_or(State::Absent, |mark| State::LeftOut { why, mark }));
                self.unlisted.deltas.push(Delta::new(path, old, new));
            }
            Claim::Lifted(path, content) => {
                self.unlisted.deltas.push(Delta::new(path, content.state(), State::Absent));
                self.unlisted.blobs.extend(content.bytes().cloned());
            }
        }
    }

    /// Whether a whole look has been made since the command finished with a path.
    fn is_spent(&self, claimed: &Claimed) -> bool {
        claimed.end().is_some_and(|(_, at)| at < self.completed)
    }

    fn is_within(&self, path: &Path) -> bool {
        path.ancestors().any(|dir| dir.parent().is_some() && self.within.contains(dir))
    }

    /// Whether it has no supervisor, and so stands for whatever nobody else claims.
    pub fn takes_the_rest(&self) -> bool {
        self.within.contains(Path::new("/"))
    }

    /// The command's part in the change from `old` to `new`, if it has any.
    pub fn part_in(&mut self, old: &Entry, new: &Entry) -> Option<Part> {
        let (begun, completed) = (self.begun, self.completed);
        // A new file may merely have been given the number of one that is gone.
        let is_rewritten = ![old, new].iter().any(|it| it.state == State::Absent) && old.stamp.inode == new.stamp.inode;
        let is_linked = is_rewritten && self.inodes.contains(&new.stamp.inode);
        if let Some(claimed) = self.paths.get_mut(&new.path).filter(|it| it.end().is_none_or(|(_, at)| at >= completed))
        {
            let is_new = std::mem::take(&mut claimed.is_new);
            // Only a claim that ended before this look began says what the look should find.
            return match claimed.end().filter(|(_, at)| *at < begun) {
                Some((left, _)) if !new.is_as(left) && !is_linked => {
                    (!old.is_as(left)).then_some(Part { is_overwritten: true, is_new })
                }
                _ => Some(Part { is_new, is_overwritten: false }),
            };
        }
        // Shutting a directory takes all that it holds out of sight.
        let is_shut = [old, new].iter().any(|entry| entry.state.left_out() == Some(Why::Unreadable))
            && new.path.ancestors().any(|dir| self.paths.get(dir).is_some());
        (is_shut || is_linked || self.is_within(&new.path)).then(Part::default)
    }

    /// Whether the command has ever changed a path.
    pub fn has_touched(&self, path: &Path) -> bool {
        self.paths.get(path).is_some() || self.is_within(path) || self.takes_the_rest()
    }

    /// Whether the file with this mark holds only what agents wrote, given the files of which that was so before.
    pub fn has_made(&self, path: &Path, mark: Mark, is_own: impl Fn(Mark) -> bool) -> bool {
        match self.paths.get(path) {
            Some(Claimed { origin, end: Some((Some(left), _)), .. }) => {
                left.mark == mark
                    && origin.map_or(left.is_made, |was| is_own(was) && (left.is_made || was[0] == mark[0]))
            }
            Some(_) => false,
            // Installed packages are claimed as a whole. The keys among them are those of their own tests.
            None => self.is_within(path) && path.iter().any(|name| name == "node_modules" || name == "site-packages"),
        }
    }
}

impl Logs {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, read: HashMap::new() }
    }

    fn path(&self, set: SetId) -> PathBuf {
        self.dir.join(set.0.to_string())
    }

    /// A command's log, read to its end. One that has claimed nothing has an empty one.
    pub fn of(&mut self, set: SetId) -> Result<&mut Log> {
        let opened = File::open(self.path(set));
        let (log, mut bytes) = (self.read.entry(set).or_default(), Vec::new());
        let mut file = match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(log),
            opened => opened.map_err(Error::Claims)?,
        };
        file.seek(SeekFrom::Start(log.offset)).map_err(Error::Claims)?;
        while (&file).take(READ_BYTES).read_to_end(&mut bytes).map_err(Error::Claims)? > 0 {
            let mut rest = &bytes[..];
            while let Some(claim) = Claim::decode(&mut rest) {
                log.add(claim);
            }
            let used = bytes.len() - rest.len();
            log.offset += used as u64;
            bytes.drain(..used);
        }
        Ok(log)
    }

    /// A log that [`Self::of`] has read.
    pub fn get(&mut self, set: SetId) -> &mut Log {
        self.read.entry(set).or_default()
    }

    /// The logs of every workspace, and of every daemon that shares the store.
    pub fn all(&mut self) -> Result<Vec<&Log>> {
        let names = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let sets: Vec<_> = names.filter_map(|name| name.to_str()?.parse().ok().map(SetId)).collect();
        sets.iter().try_for_each(|set| self.of(*set).map(drop))?;
        Ok(sets.iter().filter_map(|set| self.read.get(set)).collect())
    }
}

impl Undo {
    /// Opens the log of a set, to append to it.
    ///
    /// A command is about to make its first change. So its set and the checkpoint must now survive a power cut.
    pub fn open_claims(&self, set: SetId) -> Result<File> {
        self.wal.sync_data().map_err(Error::Sync)?;
        let logs = self.logs.borrow();
        File::options().append(true).create(true).mode(0o600).open(logs.path(set)).map_err(Error::Claims)
    }

    /// Claims all that changes at and beneath `paths` for a set. With `/`, it takes whatever no other set claims.
    pub fn claim(&self, set: SetId, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let claims: Vec<_> = paths.into_iter().flat_map(|path| Claim::Within(path).encode()).collect();
        self.open_claims(set)?.write_all(&claims).map_err(Error::Claims)
    }

    /// Whether a set has claimed anything.
    pub fn has_claims(&self, set: SetId) -> bool {
        self.logs.borrow().path(set).exists()
    }

    /// Forgets a set's claims, once both its changes and the references that it wrote have been put down to it.
    pub fn release_claims(&self, set: SetId) {
        let mut logs = self.logs.borrow_mut();
        logs.read.remove(&set);
        // The record of its changes must be on disk before the log is gone from there. No result waits for this.
        if logs.path(set).exists() && self.wal.sync_data().is_ok() {
            let _ = fs::remove_file(logs.path(set));
        }
    }

    /// Call it before each update of a workspace's checkpoint. It says whether any command is running there.
    pub fn begin_look(&self, workspace: &Path) -> Result<bool> {
        let running = self.running(workspace)?;
        running.iter().try_for_each(|set| self.logs.borrow_mut().of(*set).map(|log| log.begun += 1))?;
        Ok(!running.is_empty())
    }

    /// Call it after each that has worked.
    pub fn end_look(&self, workspace: &Path) -> Result<()> {
        for set in self.running(workspace)? {
            let mut logs = self.logs.borrow_mut();
            logs.get(set).completed = logs.get(set).begun;
        }
        Ok(())
    }
}
