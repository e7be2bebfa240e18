//! What was copied into a container, what it says is there now, and which of the difference may be offered.
//!
//! This is the one place that judges what comes out. A container only ever names new states. The old ones are from the
//! host, so that a later change there is a conflict.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Component, Path, PathBuf};

use palier_types::{Batch, Blob, Delta, Entry, Hash, MAX_STORED_BYTES, State, Why, words};

use crate::limits;

const PATH_BYTES: usize = 4095;
const NAME_BYTES: usize = 255;
/// How many names are followed from one link. A few long links could otherwise lengthen the way of every other.
const LINK_STEPS: usize = 128;

pub struct CopyState {
    workspace: PathBuf,
    /// What the host has, as far as is known: what it had when it was read, and what has been applied since.
    base: BTreeMap<PathBuf, State>,
    /// What the container has said since. Of the rest, it has what `base` does, less what is left out there.
    reported: BTreeMap<PathBuf, State>,
    reported_bytes: usize,
    /// What it said before any call ran, which is nobody's change.
    at_first: BTreeMap<PathBuf, State>,
}

impl CopyState {
    pub fn new(workspace: PathBuf, base: BTreeMap<PathBuf, State>) -> Self {
        Self { workspace, base, reported: BTreeMap::new(), reported_bytes: 0, at_first: BTreeMap::new() }
    }

    /// What has been said so far was there from the start.
    pub fn open(&mut self) {
        self.at_first = self.reported.clone();
    }

    fn on_host(&self, path: &Path) -> &State {
        self.base.get(path).unwrap_or(&State::Absent)
    }

    fn inside(&self, path: &Path) -> &State {
        self.reported.get(path).unwrap_or_else(|| self.as_copied(path))
    }

    fn as_copied(&self, path: &Path) -> &State {
        self.base.get(path).filter(|state| state.left_out().is_none()).unwrap_or(&State::Absent)
    }

    /// All that the container is believed to hold.
    pub fn known_entries(&self) -> Vec<Entry> {
        let paths = self.base.keys().filter(|path| !self.reported.contains_key(*path)).chain(self.reported.keys());
        let entry = |path: &PathBuf| Entry {
            path: path.clone(),
            state: self.inside(path).clone(),
            stamp: Default::default(),
            is_settled: false,
        };
        paths.map(entry).filter(|entry| entry.state != State::Absent).collect()
    }

    /// Checks what a change reporter has sent, and gives it as changes to the copy. No honest one sends what is refused here.
    pub fn vet(&self, mut entries: Vec<Entry>, blobs: Vec<Blob>) -> io::Result<Batch> {
        let refuse = |why: &str| Err(io::Error::other(format!("the container {why}")));
        // A change reporter also follows a repository that a command has made above the workspace.
        entries.retain(|entry| entry.path.starts_with(&self.workspace));
        let more_bytes: usize = entries.iter().map(|entry| self.weight(&entry.path, &entry.state)).sum();
        if self.reported.len() + entries.len() > limits::CONTAINER_CHANGES
            || self.reported_bytes + more_bytes > limits::CONTAINER_CHANGES * 256
        {
            return refuse("has changed more paths than can be followed");
        }
        let mut contents: HashMap<_, _> = blobs.into_iter().map(|blob| (Hash::of(&blob), blob)).collect();
        let is_sent = |hash: Hash| contents.get(&hash).is_some_and(|blob| blob.len() <= MAX_STORED_BYTES);
        if !entries.iter().all(|entry| is_plain(&entry.path) && link_bytes(&entry.state) <= PATH_BYTES) {
            return refuse("named a path that no file can have");
        } else if !entries.iter().filter_map(|entry| entry.state.blob()).all(is_sent) {
            return refuse("named a content that it did not send");
        }
        let blobs = entries.iter().filter_map(|entry| contents.remove(&entry.state.blob()?)).collect();
        let delta = |Entry { path, state, .. }| Delta::new(&path, self.inside(&path).clone(), state);
        Ok(Batch { blobs, deltas: entries.into_iter().map(delta).collect(), ..Batch::default() })
    }

    /// What a change takes in memory, with the state that it replaces.
    fn weight(&self, path: &Path, new: &State) -> usize {
        path.as_os_str().len() + link_bytes(new) + link_bytes(self.inside(path))
    }

    /// Takes up changes that were vetted, once their contents are stored.
    pub fn note(&mut self, deltas: &[Delta]) {
        for Delta { path, new, .. } in deltas {
            self.reported_bytes += self.weight(path, new);
            self.reported.insert(path.clone(), new.clone());
        }
    }

    /// Notes that the host now has `state` at `path`.
    pub fn rebase(&mut self, path: &Path, state: &State) {
        self.base.insert(path.to_owned(), state.clone());
    }

    /// Forgets the paths that are again as the host has them.
    pub fn tidy(&mut self) {
        let Self { base, reported, reported_bytes, .. } = self;
        reported.retain(|path, state| state != base.get(path).unwrap_or(&State::Absent) || state.left_out().is_some());
        *reported_bytes = reported.iter().map(|(path, state)| path.as_os_str().len() + link_bytes(state)).sum();
    }

    /// The changes that may be applied to the host.
    pub fn offer(&self) -> BTreeMap<PathBuf, Delta> {
        let allowed = self.reported.iter().filter(|(path, _)| self.objection(path).is_none());
        let deltas = allowed
            .map(|(path, new)| Delta::new(path, self.on_host(path).clone(), self.without_special_bits(path, new)));
        let changed = deltas.filter(|delta| !delta.old.is_like(&delta.new));
        let mut offer: BTreeMap<_, _> = changed.map(|delta| (delta.path.clone(), delta)).collect();
        // A directory cannot go while it holds what was built in it.
        let removed = offer.values().filter(|delta| delta.old.is_dir() && !delta.new.is_dir());
        let is_built = |(_, state): &(&PathBuf, &State)| state.left_out() == Some(Why::Rebuildable);
        let built = removed.flat_map(|Delta { path: dir, .. }| {
            let beneath = self.base.range::<PathBuf, _>(dir..).take_while(move |(path, _)| path.starts_with(dir));
            beneath.filter(is_built).map(|(path, old)| (path.clone(), Delta::new(path, old.clone(), State::Absent)))
        });
        let built: Vec<_> = built.collect();
        offer.extend(built);
        offer
    }

    /// A sentence on the changes that stay in the container, `among` some or among all.
    pub fn withheld(&self, among: Option<&[Delta]>) -> Option<String> {
        let paths: Vec<_> =
            among.map_or_else(|| self.reported.keys().collect(), |all| all.iter().map(|delta| &delta.path).collect());
        let is_changed =
            |path: &&PathBuf| self.inside(path) != self.at_first.get(*path).unwrap_or_else(|| self.as_copied(path));
        let name = |path: &PathBuf| Some(format!("{} ({})", words::path(&self.workspace, path), self.objection(path)?));
        let named = paths.into_iter().filter(is_changed).filter_map(name);
        words::some_of(named).map(|list| format!("Changes to {list} stay in the container, and cannot be applied."))
    }

    /// Why what the container has at `path` is not offered.
    fn objection(&self, path: &Path) -> Option<String> {
        let new = self.inside(path);
        let mut above = path.ancestors().skip(1).take_while(|dir| dir.starts_with(&self.workspace));
        let left_out = || path.ancestors().find_map(|each| self.on_host(each).left_out());
        // Whatever of the host's is not stored could not be had back, so nothing may replace or delete it.
        if let Some(why) = new.left_out().or_else(left_out) {
            Some(why.to_string())
        } else if path == self.workspace {
            Some("the workspace itself".to_owned())
        } else if *new != State::Absent && above.any(|dir| !matches!(self.inside(dir), State::Dir { .. })) {
            Some("in no directory".to_owned())
        } else {
            matches!(new, State::Link(target) if !self.stays_inside(path, target, &mut { LINK_STEPS }))
                .then(|| "a link that leads outside".to_owned())
        }
    }

    /// Whether a link leads to the workspace, whichever of the other changes are applied with it.
    fn stays_inside(&self, link: &Path, target: &Path, steps_left: &mut usize) -> bool {
        let Some(left) = steps_left.checked_sub(1 + target.components().take(LINK_STEPS).count()) else { return false };
        *steps_left = left;
        let mut at = link.parent().unwrap_or(link).to_owned();
        let mut steps = target.components().filter(|step| *step != Component::CurDir).peekable();
        // After a name, which may be a link, `..` could lead anywhere.
        while steps.next_if_eq(&Component::ParentDir).is_some() {
            if !at.pop() || !at.starts_with(&self.workspace) {
                return false;
            }
        }
        while let Some(step) = steps.next() {
            at.push(step);
            if step == Component::ParentDir || steps.peek().is_some() && self.on_host(&at).left_out().is_some() {
                return false;
            }
            for state in [self.on_host(&at), self.inside(&at)] {
                let State::Link(next) = state else { continue };
                let onward: PathBuf = next.components().chain(steps.clone()).collect();
                if !self.stays_inside(&at, &onward, steps_left) {
                    return false;
                }
            }
        }
        let bytes = target.as_os_str().as_encoded_bytes();
        at.starts_with(&self.workspace) && !bytes.is_empty() && !bytes.contains(&0)
    }

    /// A state without special bits, but for those that a directory has on the host.
    fn without_special_bits(&self, path: &Path, state: &State) -> State {
        let is_index = path.ends_with("index") && path.iter().any(|name| name == ".git");
        match (state.clone(), self.on_host(path)) {
            (new, old) if new == *old => new,
            (State::File { hash, mode, gist }, _) => {
                State::File { hash, mode: mode & 0o777, gist: gist.filter(|_| is_index) }
            }
            (State::Dir { mode }, State::Dir { mode: old }) => State::Dir { mode: mode & (0o777 | old) },
            (State::Dir { mode }, _) => State::Dir { mode: mode & 0o777 },
            (other, _) => other,
        }
    }
}

/// Whether an absolute path is spelled in the one way that the kernel would give it.
fn is_plain(path: &Path) -> bool {
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_name = |name: &[u8]| (1..=NAME_BYTES).contains(&name.len()) && name != b"." && name != b"..";
    bytes.len() <= PATH_BYTES && !bytes.contains(&0) && bytes.split(|byte| *byte == b'/').skip(1).all(is_name)
}

fn link_bytes(state: &State) -> usize {
    if let State::Link(target) = state { target.as_os_str().len() } else { 0 }
}

#[cfg(test)]
mod tests;
