//! Fetching the contents that a replay writes, many to a request.

use std::{
    collections::{HashMap, VecDeque},
    io,
};

use palier_types::{Blob, Hash, UndoStore};

/// How many contents one request names.
const AHEAD: usize = 512;

#[derive(Default)]
pub struct Contents<'a> {
    /// What will be wanted, in order. A step that fails early never asks for its own.
    upcoming: VecDeque<&'a Hash>,
    fetched: HashMap<Hash, Blob>,
}

impl<'a> Contents<'a> {
    pub fn new(upcoming: impl IntoIterator<Item = &'a Hash>) -> Self {
        Self { upcoming: upcoming.into_iter().collect(), fetched: HashMap::new() }
    }

    /// The content that has this hash.
    pub fn get(&mut self, store: &dyn UndoStore, hash: Hash) -> io::Result<Vec<u8>> {
        if let Some(at) = self.upcoming.iter().take(AHEAD).position(|next| **next == hash) {
            self.upcoming.drain(..at);
            if !self.fetched.contains_key(&hash) {
                let hashes = Vec::from_iter(self.upcoming.iter().take(AHEAD).map(|hash| **hash));
                self.fetched = hashes.clone().into_iter().zip(store.load_ahead(hashes)).collect();
            }
            self.upcoming.pop_front();
        }
        self.fetched.get(&hash).map_or_else(|| store.load(hash), |content| Ok(content.to_vec()))
    }
}
