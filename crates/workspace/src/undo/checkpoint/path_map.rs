//! A map for very many absolute paths. Its order is that of `Path`, at the cost of one `memcmp`.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    ops::{Bound, Range},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

/// A path with a NUL for each slash, which then sorts before any byte of a name.
type Key = Box<[u8]>;

pub struct PathMap<T>(BTreeMap<Key, T>);

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> PathMap<T> {
    pub fn get(&self, path: &Path) -> Option<&T> {
        self.0.get(&key_of(path))
    }

    pub fn insert(&mut self, path: &Path, value: T) {
        self.0.insert(key_of(path), value);
    }

    pub fn remove(&mut self, path: &Path) -> Option<T> {
        self.0.remove(&key_of(path))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    /// The paths at and beneath `top` that have such a value, from `first` on.
    pub fn find(&self, top: &Path, first: &Path, is_wanted: impl Fn(&T) -> bool) -> impl Iterator<Item = PathBuf> {
        let Range { start, end } = beneath(top);
        let found = self.0.range((Bound::Included(start.max(key_of(first))), Bound::Unbounded));
        found.take_while(move |(key, _)| **key < end).filter(move |(_, it)| is_wanted(it)).map(|(key, _)| path_of(key))
    }

    /// The paths at and beneath `top`.
    pub fn beneath(&self, top: &Path) -> impl Iterator<Item = PathBuf> {
        self.find(top, top, |_| true)
    }

    /// Moves what is at and beneath `top` to `other`.
    pub fn move_beneath(&mut self, top: &Path, other: &mut Self) {
        other.0.extend(self.0.extract_if(beneath(top), |_, _| true));
    }
}

fn key_of(path: &Path) -> Key {
    let bytes = path.as_os_str().as_bytes();
    bytes.strip_suffix(b"/").unwrap_or(bytes).iter().map(|&byte| if byte == b'/' { 0 } else { byte }).collect()
}

fn path_of(key: &[u8]) -> PathBuf {
    let bytes = key.iter().map(|&byte| if byte == 0 { b'/' } else { byte });
    if key.is_empty() { "/".into() } else { OsString::from_vec(bytes.collect()).into() }
}

fn beneath(top: &Path) -> Range<Key> {
    let start = key_of(top);
    Range { end: [&start[..], &[1]].concat().into(), start }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const PATH: &str = "/|(/[a\\x01-][a.\\x01-]?){1,3}";

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_agrees_with_a_set_of_paths(texts in prop::collection::vec(PATH, 0..40), top in PATH, first in PATH) {
            let (paths, mut map) = (BTreeSet::from_iter(texts.iter().map(PathBuf::from)), PathMap::default());
            paths.iter().for_each(|path| map.insert(path, ()));
            let (inside, outside): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.starts_with(&top));
            let later = Vec::from_iter(inside.iter().filter(|path| **path >= *Path::new(&first)).cloned());
            prop_assert_eq!(Vec::from_iter(map.find(top.as_ref(), first.as_ref(), |()| true)), later);
            let mut moved = PathMap::default();
            map.move_beneath(top.as_ref(), &mut moved);
            prop_assert_eq!([moved, map].map(|map| Vec::from_iter(map.beneath("/".as_ref()))), [inside, outside]);
        }
    }
}
