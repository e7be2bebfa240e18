//! A map for very many absolute paths, in the order of `Path`.
//!
//! Neighbours share a page, which has the start of their paths only once. A path then takes about 25 bytes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Bound::{Included, Unbounded};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// A page with this many entries is split.
const PAGE: usize = if cfg!(test) { 4 } else { 128 };

/// A path with a NUL for each slash, which then sorts before any byte of a name.
type Key = Vec<u8>;

/// Paths are compared by their bytes, so they must have no `.` and no double slash.
pub struct PathMap<T> {
    /// Each has the keys from its own up to that of the next page. None is empty.
    pages: BTreeMap<Key, Page<T>>,
}

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self { pages: BTreeMap::new() }
    }
}

impl<T> FromIterator<(PathBuf, T)> for PathMap<T> {
    fn from_iter<I: IntoIterator<Item = (PathBuf, T)>>(entries: I) -> Self {
        let mut map = Self::default();
        entries.into_iter().for_each(|(path, value)| map.insert(&path, value));
        map
    }
}

impl<T> PathMap<T> {
    pub fn get(&self, path: &Path) -> Option<&T> {
        if self.pages.is_empty() {
            return None;
        }
        let key = key_of(path);
        let (_, page) = self.pages.range::<Key, _>(..=&key).next_back()?;
        page.search(&key).ok().map(|at| &page.values[at])
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut T> {
        let key = key_of(path);
        let (_, page) = self.pages.range_mut::<Key, _>(..=&key).next_back()?;
        page.search(&key).ok().map(|at| &mut page.values[at])
    }

    pub fn insert(&mut self, path: &Path, value: T) {
        let key = key_of(path);
        let page = match self.pages.range_mut::<Key, _>(..=&key).next_back() {
            Some((_, page)) => page,
            None => self.pages.entry(Key::new()).or_insert_with(|| Page::new(key.clone())),
        };
        match page.search(&key) {
            Ok(at) => page.values[at] = value,
            Err(at) => page.insert(at, &key, value),
        }
        if page.values.len() == PAGE {
            let later = page.split();
            self.pages.insert(later.key(0), later);
        }
    }

    pub fn remove(&mut self, path: &Path) -> Option<T> {
        let key = key_of(path);
        let (first, page) = self.pages.range_mut::<Key, _>(..=&key).next_back()?;
        let value = page.remove(page.search(&key).ok()?);
        if let Some(emptied) = page.values.is_empty().then(|| first.clone()) {
            self.pages.remove(&emptied);
        }
        Some(value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.pages.values().flat_map(|page| &page.values)
    }

    /// The paths at and beneath `top` that have such a value, from `first` on.
    pub fn find(&self, top: &Path, first: &Path, is_wanted: impl Fn(&T) -> bool) -> impl Iterator<Item = PathBuf> {
        let (start, end) = (key_of(top).max(key_of(first)), [key_of(top), vec![1]].concat());
        let from = self.pages.range::<Key, _>(..=&start).next_back().map_or(Unbounded, |(key, _)| Included(key));
        let pages = self.pages.range::<Key, _>((from, Unbounded)).map(move |(key, page)| {
            let place = |key| page.search(key).unwrap_or_else(|at| at);
            (*key < end).then(|| (place(&start)..place(&end)).map(move |at| (page, at)))
        });
        let entries = pages.map_while(|entries| entries).flatten();
        entries.filter(move |(page, at)| is_wanted(&page.values[*at])).map(|(page, at)| path_of(page.key(at)))
    }

    /// The paths at and beneath `top`.
    pub fn beneath(&self, top: &Path) -> impl Iterator<Item = PathBuf> {
        self.find(top, top, |_| true)
    }

    /// Moves what is at and beneath `top` to `other`.
    pub fn move_beneath(&mut self, top: &Path, other: &mut Self) {
        while let Some(path) = { self.beneath(top).next() } {
            self.remove(&path).into_iter().for_each(|value| other.insert(&path, value));
        }
    }
}

/// Entries in order.
struct Page<T> {
    /// What each key starts with.
    prefix: Key,
    /// The rest of each key, one after another, and where each of those ends.
    suffixes: Vec<u8>,
    ends: Vec<u32>,
    values: Vec<T>,
}

impl<T> Page<T> {
    fn new(prefix: Key) -> Self {
        Self { prefix, suffixes: Vec::new(), ends: Vec::new(), values: Vec::new() }
    }

    fn start(&self, at: usize) -> usize {
        at.checked_sub(1).map_or(0, |before| self.ends[before] as usize)
    }

    fn suffix(&self, at: usize) -> &[u8] {
        &self.suffixes[self.start(at)..self.start(at + 1)]
    }

    fn key(&self, at: usize) -> Key {
        [&self.prefix, self.suffix(at)].concat()
    }

    /// Where a key is, or else where it belongs.
    fn search(&self, key: &[u8]) -> Result<usize, usize> {
        let Some(suffix) = key.strip_prefix(&*self.prefix) else {
            return Err(if key < &*self.prefix { 0 } else { self.ends.len() });
        };
        let (mut low, mut high) = (0, self.ends.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.suffix(middle).cmp(suffix) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok(middle),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }

    fn insert(&mut self, at: usize, key: &[u8], value: T) {
        if !key.starts_with(&self.prefix) {
            let keys = self.keys();
            self.set_keys(&keys, shared_length(&self.prefix, key));
        }
        let (suffix, start) = (&key[self.prefix.len()..], self.start(at));
        self.suffixes.splice(start..start, suffix.iter().copied());
        self.ends.insert(at, start as u32);
        self.ends[at..].iter_mut().for_each(|end| *end += suffix.len() as u32);
        self.values.insert(at, value);
    }

    fn remove(&mut self, at: usize) -> T {
        let length = self.suffixes.drain(self.start(at)..self.start(at + 1)).len();
        self.ends.remove(at);
        self.ends[at..].iter_mut().for_each(|end| *end -= length as u32);
        self.values.remove(at)
    }

    /// Gives its later half.
    fn split(&mut self) -> Self {
        let (keys, mut later) = (self.keys(), Self::new(Key::new()));
        later.values = self.values.split_off(PAGE / 2);
        self.values.shrink_to_fit();
        for (page, keys) in [self, &mut later].into_iter().zip(keys.chunks(PAGE / 2)) {
            page.set_keys(keys, shared_length(&keys[0], &keys[keys.len() - 1]));
        }
        later
    }

    fn keys(&self) -> Vec<Key> {
        (0..self.ends.len()).map(|at| self.key(at)).collect()
    }

    /// The first `shared` bytes of the `keys` must be the same.
    fn set_keys(&mut self, keys: &[Key], shared: usize) {
        let suffixes = Vec::from_iter(keys.iter().map(|key| &key[shared..]));
        let mut end = 0;
        self.ends = suffixes.iter().map(|suffix| (end += suffix.len() as u32, end).1).collect();
        (self.prefix, self.suffixes) = (keys[0][..shared].to_vec(), suffixes.concat());
    }
}

/// How many bytes two strings have in common at their start.
pub(crate) fn shared_length(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(a, b)| a == b).count()
}

fn key_of(path: &Path) -> Key {
    let bytes = path.as_os_str().as_bytes();
    bytes.strip_suffix(b"/").unwrap_or(bytes).iter().map(|&byte| if byte == b'/' { 0 } else { byte }).collect()
}

fn path_of(mut key: Key) -> PathBuf {
    key.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b'/');
    if key.is_empty() { "/".into() } else { OsString::from_vec(key).into() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const PATH: &str = "/|(/[a\\x01-][a.\\x01-]?){1,3}";

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn it_agrees_with_a_map_of_paths(
            steps in prop::collection::vec((PATH, prop::option::weighted(0.7, any::<u8>())), 0..120),
            top in PATH,
            first in PATH,
        ) {
            let (mut model, mut map) = (BTreeMap::new(), PathMap::default());
            for (path, value) in steps.iter().map(|(text, value)| (Path::new(text), *value)) {
                prop_assert_eq!(map.get(path), model.get(path));
                prop_assert_eq!(map.get_mut(path), model.get_mut(path));
                match value {
                    Some(value) => drop((map.insert(path, value), model.insert(path.to_owned(), value))),
                    None => prop_assert_eq!(map.remove(path), model.remove(path)),
                }
            }
            prop_assert!(map.values().eq(model.values()));

            let (inside, outside): (Vec<_>, Vec<_>) = model.keys().cloned().partition(|path| path.starts_with(&top));
            let later = inside.iter().filter(|path| **path >= *Path::new(&first) && model[*path] < 200).cloned();
            prop_assert!(map.find(top.as_ref(), first.as_ref(), |value| *value < 200).eq(later));
            let mut moved = PathMap::default();
            map.move_beneath(top.as_ref(), &mut moved);
            prop_assert!(moved.values().eq(inside.iter().map(|path| &model[path])));
            prop_assert_eq!([moved, map].map(|map| Vec::from_iter(map.beneath("/".as_ref()))), [inside, outside]);
        }
    }
}
