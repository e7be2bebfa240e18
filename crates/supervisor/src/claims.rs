//! Logging which paths a command changes, and what it leaves there.
//!
//! Writes to an open file are not intercepted. So a claim lasts until nobody has the file open for writing, and then says what
//! the file holds. If a checkpoint finds something else there, someone else has changed it too.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use palier_sandbox::notify::files::may_have_writer;
use palier_types::{Claim, Content, Hash, MAX_STORED_BYTES, Mark, Why, Written, rebuildable};
use palier_workspace::Protected;
use palier_workspace::sys::{self, Kind, Opened, Stat};

use super::protocol::{CommandContext, Daemon, Intent, Question, Stored};
use super::resolve::Place;
use super::steps::Steps;

/// A larger file is known by its size, since the command waits while it is read.
const MAX_HASHED_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Claims {
    /// Opened for the first claim. The inner `None` is a command whose changes are not recorded.
    log: Option<Option<File>>,
    /// Whether files have been stored since the log was opened. Opening it again syncs the store.
    needs_sync: bool,
    /// What a full disk has kept out of the log. It goes first, since part of a record may be there.
    unwritten: Vec<u8>,
    /// When the command began, and when the checkpoint was last current.
    began: u64,
    since: u64,
    lacks_room: bool,
    /// Whether the checkpoint may have yet to read some files.
    has_backlog: bool,
    /// The paths beneath which it has none left to read.
    stored: HashSet<PathBuf>,
    /// The directories that are claimed as a whole, and whether the log has that yet.
    unlisted: HashMap<PathBuf, bool>,
    /// Those of them that are in `undo_exclude`, or have been renamed from there.
    excluded: Vec<PathBuf>,
    /// What the command has moved into an unlisted directory.
    arrivals: HashMap<PathBuf, (Why, Mark)>,
    /// The claims that have not ended, each with the time at which it began.
    open: HashMap<PathBuf, Instant>,
    /// The file that the command was found to have open at such a path.
    writing: HashMap<PathBuf, Stat>,
    /// When each of those is next looked at.
    schedule: BTreeSet<(Instant, PathBuf)>,
    /// What the others have left.
    left: HashMap<PathBuf, Mark>,
    /// The directories whose age has been looked at.
    parents: HashSet<PathBuf>,
    made: HashSet<u64>,
    linked: HashSet<u64>,
    /// Present for a wrapped program.
    pub steps: Option<Steps>,
}

/// Which directories were claimed as a whole at some time.
pub struct UnlistedDirs(HashMap<PathBuf, bool>, Vec<PathBuf>);

impl Claims {
    pub fn new(context: &CommandContext) -> Self {
        let &CommandContext { since, lacks_room, has_backlog, is_wrapped, .. } = context;
        let unlisted = context.unlisted.iter().map(|dir| (dir.clone(), false)).collect();
        let (excluded, steps) = (context.excluded.clone(), is_wrapped.then(Steps::default));
        Self { began: since, since, lacks_room, has_backlog, unlisted, excluded, steps, ..Self::default() }
    }

    /// The directory that is claimed as a whole, at or above `path`.
    pub fn unlisted_above<'p>(&self, protected: &Protected, path: &'p Path) -> Option<&'p Path> {
        let is_unlisted =
            |dir: &&Path| dir.file_name().is_some_and(rebuildable::is_named) || self.unlisted.contains_key(*dir);
        path.ancestors().take(protected.relative(path).iter().count()).filter(is_unlisted).last()
    }

    /// Claims a path that holds `before`. It must come before the change, which must not be made if it fails.
    pub fn begin(
        &mut self,
        daemon: &Daemon,
        protected: &Protected,
        path: &Path,
        before: Option<Stat>,
    ) -> nix::Result<()> {
        self.writing.remove(path);
        if protected.covers(path) {
            self.note_change(daemon)?;
        }
        if !protected.covers(path) || self.open.contains_key(path) {
            return Ok(());
        }
        if let Some(dir) = self.unlisted_above(protected, path) {
            if self.unlisted.get(dir) != Some(&true) {
                self.have_stored(daemon, dir)?;
                self.append(daemon, &Claim::Within(dir.to_owned()))?;
                self.unlisted.insert(dir.to_owned(), true);
            }
            return Ok(());
        }
        self.have_stored(daemon, path)?;
        // What someone else has written must be stored, and put down to them, before it is overwritten.
        let is_foreign = |stat: Stat| stat.changed >= self.since && self.left.get(path) != Some(&stat.mark());
        if before.filter(|stat| stat.kind != Kind::Dir).is_some_and(is_foreign) {
            (self.since, self.needs_sync) = (daemon.ask(Question::CatchUp)?, true);
        }
        self.append(daemon, &Claim::Begin(path.to_owned(), before.map(|stat| stat.mark())))?;
        let now = Instant::now();
        self.open.insert(path.to_owned(), now);
        self.schedule.insert((now, path.to_owned()));
        Ok(())
    }

    /// Waits until the checkpoint has read what is at and beneath a path.
    fn have_stored(&mut self, daemon: &Daemon, path: &Path) -> nix::Result<()> {
        if !self.has_backlog || path.ancestors().any(|above| self.stored.contains(above)) {
            return Ok(());
        }
        if !sys::is_absent(path) {
            let stored = daemon.ask(|reply| Question::Store(path.to_owned(), reply))?;
            (self.has_backlog, self.needs_sync) = (stored == Stored::Part, true);
            if stored == Stored::NoRoom {
                self.lacks_room = true;
                return Err(Errno::ENOSPC);
            }
        }
        self.stored.insert(path.to_owned());
        Ok(())
    }

    /// A step gets a new set as it begins too. What the person changed while the program was idle then came before that
    /// set, and is in no conflict with it.
    fn note_change(&mut self, daemon: &Daemon) -> nix::Result<()> {
        if self.steps.as_mut().is_some_and(Steps::note_change) { self.next_step(daemon) } else { Ok(()) }
    }

    /// If the daemon cannot record the step, it goes on into the next.
    pub fn end_step_if_due(&mut self, daemon: &Daemon) {
        if self.steps.as_mut().is_some_and(Steps::take_ended) {
            let _ = self.next_step(daemon);
        }
    }

    fn next_step(&mut self, daemon: &Daemon) -> nix::Result<()> {
        self.end_arrivals();
        let Ok(since) = daemon.ask(Question::NextStep) else { return Ok(()) };
        (self.began, self.since, self.log) = (since, since, None);
        (self.unwritten, self.left, self.parents, self.linked) = Default::default();
        self.unlisted.values_mut().for_each(|is_logged| *is_logged = false);
        // What is still open for writing is claimed again.
        let again = |path: &PathBuf| Claim::Begin(path.clone(), sys::stat(path).map(|stat| stat.mark()));
        Vec::from_iter(self.open.keys().map(again)).iter().try_for_each(|claim| self.append(daemon, claim))
    }

    /// Fails if the undo store has no room, and undo could not take this back.
    pub fn check_room(&self, daemon: &Daemon, protected: &Protected, path: &Path, intent: Intent) -> nix::Result<()> {
        if !self.lacks_room || !protected.covers(path) || self.unlisted_above(protected, path).is_some() {
            return Ok(());
        }
        let is_never_stored = || sys::stat(path).is_some_and(|stat| stat.size > MAX_STORED_BYTES as u64);
        let is_allowed = intent == Intent::Remove && is_never_stored()
            || daemon.ask(|reply| Question::Permit(path.to_owned(), intent, reply))?;
        if is_allowed { Ok(()) } else { Err(Errno::ENOSPC) }
    }

    /// Claims the directories above a path that are younger than the checkpoint, when `mkdir` is not intercepted.
    pub fn begin_new_parents(&mut self, daemon: &Daemon, protected: &Protected, path: &Path) -> nix::Result<()> {
        let since = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.since);
        for dir in self.unlisted_above(protected, path).unwrap_or(path).ancestors().skip(1) {
            let is_young = || dir.metadata().and_then(|it| it.created()).is_ok_and(|born| born >= since);
            if !self.parents.insert(dir.to_owned()) || !is_young() {
                break;
            }
            self.begin(daemon, protected, dir, None)?;
        }
        Ok(())
    }

    /// Claims a file under all its names.
    pub fn begin_inode(&mut self, daemon: &Daemon, inode: u64) -> nix::Result<()> {
        if self.lacks_room {
            return Err(Errno::ENOSPC);
        }
        self.note_change(daemon)?;
        // Its other names may be anywhere.
        if !self.made.contains(&inode) {
            self.have_stored(daemon, "/".as_ref())?;
        }
        if self.linked.insert(inode) { self.append(daemon, &Claim::Inode(inode)) } else { Ok(()) }
    }

    /// Notes that the command has made what is at a path that it has claimed.
    pub fn note_made(&mut self, path: &Path) {
        if !self.open.contains_key(path) {
            return;
        }
        self.made.extend(sys::stat(path).map(|stat| stat.inode.1));
        // A build directory of its own making holds nobody else's work.
        if let Some(dir) = path.parent().filter(|_| path.file_name().is_some_and(rebuildable::is_marker))
            && sys::stat(dir).is_some_and(|stat| self.made.contains(&stat.inode.1))
        {
            self.unlisted.entry(dir.to_owned()).or_default();
        }
    }

    /// Notes that a directory is about to have a new name. If it does not get it, give the result to [`Self::restore`].
    pub fn note_moved(&mut self, from: &Path, to: &Path) -> UnlistedDirs {
        let before = UnlistedDirs(self.unlisted.clone(), self.excluded.clone());
        // What is excluded is so by its path, whatever comes to lie there.
        let is_excluded = self.excluded.iter().any(|dir| dir == from);
        self.excluded.extend(is_excluded.then(|| to.to_owned()));
        if is_excluded || self.unlisted.remove(from).is_some() {
            self.unlisted.entry(to.to_owned()).or_default();
        }
        before
    }

    pub fn restore(&mut self, UnlistedDirs(unlisted, excluded): UnlistedDirs) {
        (self.unlisted, self.excluded) = (unlisted, excluded);
    }

    /// Logs a rename out of or into a directory that is claimed as a whole. No checkpoint sees that side of it, and an
    /// undo would take the other side for something new.
    pub fn note_renamed(&mut self, daemon: &Daemon, protected: &Protected, from: &Place, to: &Place) {
        let tops = [from, to].map(|it| self.unlisted_above(protected, &it.path).filter(|top| *top != it.path));
        let whys = tops.map(|top| match self.excluded.iter().any(|dir| Some(&**dir) == top) {
            true => Some(Why::Excluded),
            false => top.map(|_| Why::Rebuildable),
        });
        // Installs and builds rename much within their own directories.
        let is_routine = tops[0] == tops[1] && whys[0] != Some(Why::Excluded);
        let is_arrival = self.arrivals.remove(&from.path).is_some();
        let (Some(stat), Ok((dir, name))) = (from.stat(), to.entry()) else { return };
        let is_own = || self.made.contains(&stat.inode.1) || sys::born(dir, name).is_some_and(|born| born > self.began);
        if !is_arrival && (is_routine || !protected.covers(&from.path) || !protected.covers(&to.path) || is_own()) {
            return;
        }
        let mark = sys::lasting_mark(dir, name, &stat);
        let sides = [(from, Some(mark), None), (to, to.stat().map(|stat| stat.mark()), Some(mark))];
        for ((place, before, after), why) in sides.into_iter().zip(whys) {
            // The rename has been made. If this is lost, an undo can still be undone.
            _ = why.map(|why| self.append(daemon, &Claim::Unlisted(place.path.clone(), why, before, after)));
        }
        self.arrivals.extend(whys[1].map(|why| (to.path.clone(), (why, mark))));
    }

    /// Logs what a rename has taken out of such a directory to be held, so that an undo can put it back.
    pub fn note_lifted(&mut self, daemon: &Daemon, path: &Path, content: &Content) {
        _ = self.append(daemon, &Claim::Lifted(path.to_owned(), content.clone()));
    }

    /// Whether what is at a path was there before the command, and is in no checkpoint.
    pub fn is_old_and_unlisted(&self, protected: &Protected, path: &Path) -> bool {
        self.unlisted_above(protected, path).is_some()
            && sys::born(AT_FDCWD, path).is_none_or(|born| born <= self.began)
    }

    /// Whether the command has this very file open for writing.
    pub fn is_writing(&self, path: &Path, inode: sys::Inode) -> bool {
        self.writing.get(path).is_some_and(|stat| stat.inode == inode)
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.schedule.first().map(|(due, _)| *due)
    }

    pub fn end_of_step(&self) -> Option<Instant> {
        self.steps.as_ref().and_then(Steps::end)
    }

    /// Ends the claims on files that have been closed. The longer one stays open, the less often it is looked at.
    pub fn end_closed(&mut self) {
        let now = Instant::now();
        while self.next_look().is_some_and(|due| due <= now)
            && let Some((_, path)) = self.schedule.pop_first()
        {
            if !self.end(&path, false) {
                let age = now - self.open[&path];
                self.schedule.insert((Instant::now() + (age / 4).min(Duration::from_millis(250)), path));
            }
        }
    }

    pub fn end_all(&mut self) {
        for (_, path) in std::mem::take(&mut self.schedule) {
            self.end(&path, true);
        }
        self.end_arrivals();
    }

    fn end_arrivals(&mut self) {
        for (path, (why, mark)) in std::mem::take(&mut self.arrivals) {
            _ = sys::is_absent(&path).then(|| self.write(&Claim::Unlisted(path, why, Some(mark), None)));
        }
    }

    fn end(&mut self, path: &Path, is_over: bool) -> bool {
        let (mut stat, mut hash) = (sys::stat(path), None);
        let writing = self.writing.remove(path);
        if writing.is_some_and(|ours| stat.is_none_or(|stat| stat.inode != ours.inode)) {
            // Someone else has saved another file over it, or deleted it.
            stat = writing;
        } else if let Some(found) = stat.filter(|stat| stat.kind == Kind::File) {
            let file = sys::open_file(AT_FDCWD, path, OFlag::O_RDONLY).ok();
            if !is_over && file.as_ref().is_none_or(|file| may_have_writer(file.as_fd())) {
                self.writing.insert(path.to_owned(), found);
                return false;
            }
            let opened = file.and_then(|file| Opened::new(file).ok());
            stat = opened.as_ref().map(|opened| opened.stat).or(stat);
            hash = opened.and_then(|opened| opened.bytes(MAX_HASHED_BYTES).ok()).map(|bytes| Hash::of(&bytes));
        }
        let written = stat.map(|stat| Written { mark: stat.mark(), hash, is_made: self.made.contains(&stat.inode.1) });
        self.left.extend(written.map(|written| (path.to_owned(), written.mark)));
        self.open.remove(path);
        // If this is lost, the claim merely lasts as long as the command.
        let _ = self.write(&Claim::End(path.to_owned(), written));
        true
    }

    fn append(&mut self, daemon: &Daemon, claim: &Claim) -> nix::Result<()> {
        if self.log.is_none() || self.needs_sync {
            (self.log, self.needs_sync) = (Some(daemon.open_claims()?.map(File::from)), false);
        }
        match self.write(claim) {
            // Asking again has the store give up some of its reserve.
            Err(Errno::ENOSPC) => daemon.open_claims().and_then(|_| self.flush()),
            written => written,
        }
    }

    fn write(&mut self, claim: &Claim) -> nix::Result<()> {
        self.unwritten.extend(claim.encode());
        self.flush()
    }

    fn flush(&mut self) -> nix::Result<()> {
        while let Some(Some(log)) = &mut self.log
            && !self.unwritten.is_empty()
        {
            let written = log.write(&self.unwritten).map_err(super::errno_of)?;
            self.unwritten.drain(..written);
        }
        self.unwritten.clear();
        Ok(())
    }
}
