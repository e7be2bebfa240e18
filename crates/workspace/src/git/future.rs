//! Files as they will be once some changes have been made.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use palier_types::{Delta, MAX_STORED_BYTES, State, UndoStore};

use crate::sys::{self, Kind};

pub struct Future<'a> {
    store: &'a dyn UndoStore,
    changed: BTreeMap<&'a Path, &'a State>,
}

impl<'a> Future<'a> {
    pub fn new(store: &'a dyn UndoStore, deltas: &[&'a Delta]) -> Self {
        Self { store, changed: deltas.iter().map(|delta| (&*delta.path, &delta.new)).collect() }
    }

    /// Whether the content of a file comes from the store.
    pub fn is_restored(&self, file: &Path) -> bool {
        self.changed.get(file).is_some_and(|state| state.blob().is_some())
    }

    pub fn has(&self, file: &Path) -> bool {
        match self.changed.get(file) {
            Some(state) => matches!(state, State::File { .. } | State::Link(_)),
            None => sys::kind(file).is_some_and(|kind| kind != Kind::Dir),
        }
    }

    pub fn read(&self, file: &Path) -> Option<Vec<u8>> {
        match self.changed.get(file) {
            Some(state) => self.store.load(state.blob()?).ok(),
            None => sys::read_small(file, 10 * MAX_STORED_BYTES),
        }
    }

    /// The files beneath a directory.
    pub fn files(&self, dir: &Path) -> BTreeSet<PathBuf> {
        let present = sys::walk(dir).unwrap_or_default().into_iter().map(|(path, _)| path);
        let changed = self.changed.range(dir..).map(|(path, _)| *path).take_while(|path| path.starts_with(dir));
        present.chain(changed.map(Path::to_owned)).filter(|path| self.has(path)).collect()
    }
}
