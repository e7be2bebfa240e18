//! The sightings of the file tools, kept between calls.
//!
//! An entry cannot appear or go without changing its directory's ctime, so bringing the survey up to date takes one
//! `stat` for each directory. That is cheap beside a search or a synced write, but not beside a small read, which
//! checks only the directories above its file unless the whole check is due.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use super::{Guard, NotableEntries, names, take_beneath};
use crate::{
    sys::{self, Kind, Stat},
    threads::on_each_processor,
};

/// With no more directories than this, every call checks them all.
const SMALL_TREE: usize = 12;
/// Otherwise reads do so this often, or less if that would take more than a hundredth of the time.
const INTERVAL: Duration = Duration::from_secs(1);
/// How many directories a thread checks at a time.
const SHARE: usize = 128;

#[derive(Default)]
pub struct Survey {
    dirs: BTreeMap<PathBuf, Listing>,
    sightings: Arc<NotableEntries>,
    due: Option<Instant>,
}

#[derive(Default)]
struct Listing {
    /// The directory when it was read, unless it could have changed again within the same tick of the clock.
    stamp: Option<Stat>,
    subdirs: Vec<OsString>,
    notable: Vec<PathBuf>,
}

impl Survey {
    /// The sightings of the whole workspace, as they are now.
    pub fn all(&mut self, guard: &Guard) -> Arc<NotableEntries> {
        if guard.is_off() {
            return Arc::default();
        }
        let start = Instant::now();
        self.dirs.entry(guard.protected.spec.roots[0].clone()).or_default();
        self.read(guard, self.stale());
        self.due = Some(Instant::now() + INTERVAL.max(start.elapsed() * 100));
        self.sightings.clone()
    }

    /// NotableEntries that are up to date at least for the directories above `file`.
    pub fn above(&mut self, guard: &Guard, file: &Path) -> Arc<NotableEntries> {
        if self.dirs.len() <= SMALL_TREE || self.due.is_none_or(|due| Instant::now() >= due) {
            return self.all(guard);
        }
        let stale = file.ancestors().filter(|dir| self.dirs.get(*dir).is_some_and(|listing| listing.is_stale(dir)));
        self.read(guard, stale.map(Path::to_owned).collect());
        self.sightings.clone()
    }

    fn stale(&self) -> Vec<PathBuf> {
        let dirs: Vec<_> = self.dirs.iter().collect();
        let shares = Mutex::new(dirs.chunks(SHARE));
        let check = || {
            let taken = std::iter::from_fn(|| shares.lock().unwrap_or_else(PoisonError::into_inner).next()).flatten();
            taken.filter(|(dir, listing)| listing.is_stale(dir)).map(|(dir, _)| (*dir).clone()).collect()
        };
        let mut stale: Vec<_> = if dirs.len() > 4 * SHARE { on_each_processor(check) } else { check() };
        stale.sort();
        stale
    }

    fn read(&mut self, guard: &Guard, mut pending: Vec<PathBuf>) {
        while let Some(dir) = pending.pop() {
            let Some(old) = self.dirs.remove(&dir) else { continue };
            let sightings = Arc::make_mut(&mut self.sightings);
            old.notable.iter().for_each(|path| _ = sightings.remove(path));

            let mut new = Listing { stamp: sys::stat(&dir).filter(Stat::is_settled), ..Listing::default() };
            for (name, kind) in sys::entries_of(&dir).unwrap_or_default() {
                let path = dir.join(&name);
                if guard.is_notable(&path, kind) {
                    sightings.insert(path.clone(), kind);
                    new.notable.push(path.clone());
                }
                // Most directories are in these two. Names there still count for the files that bear them.
                if kind == Kind::Dir && !names::is_dot_git(&name) && !names::is_vendored(&name) {
                    if !self.dirs.contains_key(&path) {
                        self.dirs.insert(path.clone(), Listing::default());
                        pending.push(path);
                    }
                    new.subdirs.push(name);
                }
            }
            new.subdirs.sort();
            for gone in old.subdirs.iter().filter(|name| new.subdirs.binary_search(name).is_err()) {
                let listings = take_beneath(&mut self.dirs, &dir.join(gone));
                listings.iter().flat_map(|(_, listing)| &listing.notable).for_each(|path| _ = sightings.remove(path));
            }
            self.dirs.insert(dir, new);
        }
    }
}

impl Listing {
    fn is_stale(&self, dir: &Path) -> bool {
        self.stamp.is_none() || self.stamp != sys::stat(dir)
    }
}
