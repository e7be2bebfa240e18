//! One update of a checkpoint: a walk of the places that may have changed, and then the reading of files.

use std::{
    collections::HashSet,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Entry, PathMap, Stamp, State, Why};

use super::{
    Authors, BacklogPart, Checkpoint,
    known::{Known, stamp_of},
};
use crate::{
    limits::is_too_deep,
    sys::{self, Kind, Stat},
    tree::ChangedPaths,
    undo::{
        Saver, StateReader,
        state_reader::{At, Seen, left_out},
    },
};

/// About how many bytes one [portion](BacklogPart::Portion) has. A command's change may have to wait behind one.
const PORTION_BYTES: u64 = 4 << 20;
/// What a file counts for in a portion, besides its content.
const FILE_BYTES: u64 = 4 << 10;
/// How many files are taken from the backlog at a time.
const STEP: usize = 32;
/// Files are measured as they join the backlog, to tell whether all will fit in the store. Past this many, only one in
/// [`SAMPLE`] is.
const MEASURED: u64 = 10_000;
const SAMPLE: u64 = 64;

pub struct Scan<'a> {
    checkpoint: &'a mut Checkpoint,
    state_reader: StateReader<'a>,
    saver: Saver<'a>,
    /// What was known of the paths that have not been come to yet. What is left at the end is gone.
    before: PathMap<Known>,
    /// The directories in `before` whose entries are stored. Under any name that a command gives them, they still are.
    stored_dirs: HashSet<(u64, u64)>,
    /// The marks of the secrets so far. Under any new name, they still are.
    secrets: HashSet<[u64; 3]>,
    /// These are read whatever their stamps say. Nothing, if events have been lost.
    touched: Option<ChangedPaths>,
    /// Reading waits until the walk is over, so that progress can be told.
    to_read: Vec<PathBuf>,
    newly_linked: HashSet<u64>,
    /// Whether nothing was stored before this.
    is_first: bool,
    part: &'a BacklogPart,
    authors: Authors,
    /// How much of a portion has been taken on.
    portion: u64,
}

impl<'a> Scan<'a> {
    pub fn new(
        checkpoint: &'a mut Checkpoint,
        state_reader: StateReader<'a>,
        before: PathMap<Known>,
        touched: Option<ChangedPaths>,
        authors: Authors,
        part: &'a BacklogPart,
    ) -> Self {
        let stored_dirs = before.values().filter(|was| authors == Authors::Anyone && was.is_stored_dir());
        let is_first = before.values().chain(checkpoint.known.values()).next().is_none();
        let untouched_secrets = checkpoint.secrets().filter_map(|path| checkpoint.known.get(path));
        Self {
            saver: Saver::new(state_reader.store),
            stored_dirs: stored_dirs.map(|was| identity(was.stamp)).collect(),
            secrets: before.values().chain(untouched_secrets).filter_map(Known::secret).collect(),
            to_read: Vec::new(),
            newly_linked: HashSet::new(),
            is_first,
            portion: 0,
            authors,
            checkpoint,
            state_reader,
            before,
            touched,
            part,
        }
    }

    pub fn run(mut self, tops: &[PathBuf]) -> io::Result<()> {
        let everywhere = Path::new("/");
        for top in tops {
            if let Ok(dir) = sys::descend(AT_FDCWD, top.parent().unwrap_or(top)) {
                self.visit(At::new(&dir, top))?;
            }
        }
        // A write through one name raises no event for the others.
        if !self.newly_linked.is_empty() {
            let is_twin = |known: &Known| known.is_stored_file() && self.newly_linked.contains(&known.stamp.inode);
            let twins = Vec::from_iter(self.checkpoint.known.find(everywhere, everywhere, is_twin));
            self.checkpoint.progress.1 += twins.len() as u64;
            self.queue(twins);
        }
        self.read_files()?;
        self.read_backlog()?;

        while let Some(path) = { self.before.beneath(everywhere).next() } {
            self.record(&path, Seen::default(), None)?;
        }
        self.checkpoint.progress = if self.checkpoint.has_backlog() { self.checkpoint.progress } else { (0, 0) };
        let Checkpoint { roots, lone_files, known, subscriber, .. } = &mut *self.checkpoint;
        let is_open = |root: &PathBuf| sys::entries_of(root).is_ok() || self.state_reader.is_excluded(root);
        if tops.iter().any(|top| roots.contains(top))
            && !roots.iter().all(|root| lone_files.contains(root) || known.get(root).is_some() && is_open(root))
        {
            subscriber.stop_watching();
        }
        subscriber.finish();
        self.saver.flush()
    }

    fn visit(&mut self, at: At) -> io::Result<()> {
        let Some(stat) = at.stat() else { return Ok(()) };
        if stat.kind == Kind::Dir {
            return self.visit_dir(at, &stat);
        }
        let is_current = |known: &Known| {
            known.is_settled
                && known.stamp == stamp_of(&stat)
                && !known.is_left_out()
                && !self.is_touched(at.path)
                && !self.state_reader.is_named_secret(at.path)
                && !self.state_reader.is_excluded(at.path)
        };
        if self.before.get(at.path).is_some_and(is_current) {
            self.note_links(at.path, Some(&stat));
            self.before.remove(at.path).into_iter().for_each(|known| self.checkpoint.known.insert(at.path, known));
        } else {
            self.newly_linked.extend(can_change_unseen(at.path, &stat).then_some(stat.inode.1));
            self.to_read.push(at.path.to_owned());
            self.checkpoint.progress.1 += 1;
            if !self.state_reader.is_excluded(at.path) {
                self.saver.expect(self.state_reader.workspace.path(), at.path, stat.size, 1);
                self.portion += FILE_BYTES + stat.size;
            }
        }
        Ok(())
    }

    fn is_touched(&self, path: &Path) -> bool {
        self.touched.as_ref().is_some_and(|touched| touched.contains_key(path))
    }

    /// Puts a file in the backlog, or keeps it there, if no command can have changed it. Says whether it did.
    fn defer(&mut self, at: At) -> bool {
        let is_idle = self.authors == Authors::NoCommand;
        // A secret that has been renamed is known by its mark only during this look.
        let was_secret = || !self.secrets.is_empty() && at.stat().is_some_and(|it| self.secrets.contains(&it.mark()));
        let is_too_much = || self.portion > PORTION_BYTES || at.stat().is_some_and(|stat| stat.size > PORTION_BYTES);
        match self.before.get(at.path).map(Known::is_unread) {
            Some(true) if self.touched.is_some() && !self.is_touched(at.path) || is_idle && !was_secret() => {
                self.before.remove(at.path);
            }
            None if is_idle && *self.part == BacklogPart::Portion && is_too_much() && !was_secret() => {
                // Its directory is not excluded, or it would not have been listed.
                let is_excluded = self.state_reader.workspace.unrecorded.iter().any(|excluded| excluded == at.path);
                if is_excluded || self.state_reader.is_named_secret(at.path) {
                    return false;
                }
                let Checkpoint { progress: (_, total), next_unread, .. } = &mut *self.checkpoint;
                *total += 1;
                next_unread.get_or_insert_default().clear();
                let count = if *total <= MEASURED { 1 } else { SAMPLE };
                if let Some(stat) = (*total % count == 0).then(|| at.stat()).flatten() {
                    self.saver.expect(self.state_reader.workspace.path(), at.path, stat.size, count);
                }
            }
            _ => return false,
        }
        // A new name of a stored file may be all that tells of a write to that.
        if let Some(stat) = (!self.is_first).then(|| at.stat()).flatten() {
            self.newly_linked.extend(can_change_unseen(at.path, &stat).then_some(stat.inode.1));
        }
        self.checkpoint.known.insert(at.path, Known::UNREAD);
        true
    }

    fn read_backlog(&mut self) -> io::Result<()> {
        let (top, most) = match self.part {
            BacklogPart::Nothing => return Ok(()),
            BacklogPart::Portion if self.checkpoint.is_watching() => (Path::new("/"), PORTION_BYTES),
            // Each further portion would cost a walk of the whole tree.
            BacklogPart::Portion => (Path::new("/"), u64::MAX),
            BacklogPart::Beneath(top) => (top.as_path(), u64::MAX),
        };
        let mut next = self.checkpoint.next_unread.clone();
        while let Some(first) = next.take_if(|_| self.portion < most) {
            let mut step = Vec::from_iter(self.checkpoint.known.find(top, &first, Known::is_unread).take(STEP + 1));
            next = (step.len() > STEP).then(|| step.remove(STEP));
            self.queue(step);
            self.read_files()?;
        }
        if top == Path::new("/") {
            self.checkpoint.next_unread = next;
        }
        Ok(())
    }

    /// Adds files that the walk has passed over to those that are to be read.
    fn queue(&mut self, paths: Vec<PathBuf>) {
        for path in paths {
            self.checkpoint.known.remove(&path).into_iter().for_each(|known| self.before.insert(&path, known));
            self.to_read.push(path);
        }
    }

    fn visit_dir(&mut self, at: At, stat: &Stat) -> io::Result<()> {
        let mark = at.mark(stat);
        let stamp = Stamp { inode: stat.inode.1, size: 0, time: mark[2] };
        let was_stored = match self.before.get(at.path).filter(|was| was.is_stored_dir()) {
            Some(_) => self.before.beneath(at.path).nth(1).is_some(),
            None => self.stored_dirs.contains(&identity(stamp)),
        };
        if (!was_stored || self.state_reader.is_excluded(at.path))
            && let Some(why) = self.state_reader.why_left_out(at, self.checkpoint.subscriber.peek(at.path, stat))?
        {
            return self.keep(at.path, State::LeftOut { why, mark }.into(), stamp, true);
        }

        self.keep(at.path, self.state_reader.see(at, stat), stamp, true)?;
        if !is_too_deep(at.path)
            && let (Ok(entries), Ok(dir)) = (self.checkpoint.subscriber.list(at.path), sys::open_dir(at.dir, at.name))
        {
            let mut path = PathBuf::new();
            return entries.iter().try_for_each(|(name, kind)| {
                at.path.clone_into(&mut path);
                path.push(name);
                let at = At { dir: dir.as_fd(), name, path: &path };
                if kind == Kind::File && self.defer(at) { Ok(()) } else { self.visit(at) }
            });
        }
        // What it held may have been changed before it was shut.
        for path in Vec::from_iter(self.before.beneath(at.path)) {
            self.keep(&path, State::LeftOut { why: Why::Unreadable, mark: [0; 3] }.into(), Stamp::default(), false)?;
        }
        Ok(())
    }

    fn read_files(&mut self) -> io::Result<()> {
        let to_read = std::mem::take(&mut self.to_read);
        for siblings in to_read.chunk_by(|a, b| a.parent() == b.parent()) {
            let Ok(dir) = sys::descend(AT_FDCWD, siblings[0].parent().unwrap_or(&siblings[0])) else { continue };
            for at in siblings.iter().map(|path| At::new(&dir, path)) {
                self.checkpoint.progress.0 += 1;
                self.saver.progress = self.checkpoint.progress;
                // If it has become a directory since the walk, an event says so.
                if let Some(stat) = at.stat().filter(|stat| stat.kind != Kind::Dir) {
                    // Asked before the file is read, since it is a write during the read that must show.
                    let is_settled = stat.is_settled();
                    self.portion += FILE_BYTES + stat.size;
                    self.note_links(at.path, Some(&stat));
                    let is_renamed_secret =
                        self.secrets.contains(&stat.mark()) && !self.state_reader.is_named_secret(at.path);
                    let seen = if is_renamed_secret {
                        left_out(Why::Secret, &stat).into()
                    } else {
                        self.state_reader.see(at, &stat)
                    };
                    self.keep(at.path, seen, stamp_of(&stat), is_settled)?;
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, path: &Path, seen: Seen, stamp: Stamp, is_settled: bool) -> io::Result<()> {
        let now = (seen.state != State::Absent).then_some((stamp, is_settled));
        self.record(path, seen, now)
    }

    /// Notes what is at a path, and tells the store if that has changed.
    fn record(&mut self, path: &Path, Seen { state, content }: Seen, now: Option<(Stamp, bool)>) -> io::Result<()> {
        match state.left_out() {
            Some(why) => drop(self.checkpoint.left_out.insert(path.to_owned(), why)),
            None => drop(self.checkpoint.left_out.remove(path)),
        }
        let (stamp, is_settled) = now.unwrap_or_default();
        let known = Known::new(&state, stamp, is_settled);
        if self.before.remove(path).as_ref() != Some(&known) {
            self.saver.entry(Entry { path: path.to_owned(), state, stamp, is_settled }, content)?;
        }
        match now {
            Some(_) => self.checkpoint.known.insert(path, known),
            None => self.note_links(path, None),
        }
        Ok(())
    }

    fn note_links(&mut self, path: &Path, stat: Option<&Stat>) {
        match stat.is_some_and(|stat| can_change_unseen(path, stat)) {
            true => self.checkpoint.linked.insert(path.to_owned()),
            false => self.checkpoint.linked.remove(path),
        };
    }
}

fn identity(stamp: Stamp) -> (u64, u64) {
    (stamp.inode, stamp.time)
}

fn can_change_unseen(path: &Path, stat: &Stat) -> bool {
    stat.linked && !path.ancestors().any(|dir| dir.ends_with(".git/objects"))
}
