//! A list of changes in a quarter of the memory. One command can change millions of paths, and three processes handle
//! that list.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::path_map::shared_length;
use crate::{Blob, Delta, State};

/// The most that the paths of a list from another process may unpack to. A few bytes can stand for a long one.
const MAX_PATH_BYTES: usize = 1 << 30;

/// Changes to different paths, in the order in which they were given. A copy shares the memory.
#[derive(Clone, Debug, Default)]
pub struct Deltas(Arc<Vec<u8>>);

/// How many bytes of the path before it a path starts with, its other bytes, and the rest of a [`Delta`].
type Record<'a, S> = (usize, &'a [u8], S, S, bool);

impl Deltas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Unpacks one at a time.
    pub fn iter(&self) -> Iter<'_> {
        Iter { rest: &self.0, path: Vec::new() }
    }

    /// All of them, sorted by path.
    pub fn sorted(&self) -> Vec<Delta> {
        let mut all = Vec::from_iter(self);
        all.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        all
    }
}

impl<D: Borrow<Delta>> FromIterator<D> for Deltas {
    fn from_iter<I: IntoIterator<Item = D>>(deltas: I) -> Self {
        let (mut bytes, mut before) = (Vec::new(), Vec::new());
        for delta in deltas {
            let Delta { path, old, new, disputed } = delta.borrow();
            let path = path.as_os_str().as_bytes();
            let shared = shared_length(&before, path);
            let record: Record<&State> = (shared, &path[shared..], old, new, *disputed);
            bytes = postcard::to_extend(&record, bytes).unwrap_or_else(|_| unreachable!("a vector always has room"));
            path.clone_into(&mut before);
        }
        Self(bytes.into())
    }
}

#[derive(Clone)]
pub struct Iter<'a> {
    rest: &'a [u8],
    path: Vec<u8>,
}

impl Iterator for Iter<'_> {
    type Item = Delta;

    fn next(&mut self) -> Option<Delta> {
        let ((shared, own, old, new, disputed), rest) = postcard::take_from_bytes::<Record<State>>(self.rest).ok()?;
        self.rest = rest;
        self.path.truncate(shared);
        self.path.extend(own);
        Some(Delta { path: OsStr::from_bytes(&self.path).into(), old, new, disputed })
    }
}

impl<'a> IntoIterator for &'a Deltas {
    type Item = Delta;
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl Serialize for Deltas {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// A list that a worker has damaged is an error, and not a shorter list.
impl<'de> Deserialize<'de> for Deltas {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Blob::deserialize(deserializer)?.into_vec();
        let (mut rest, mut length, mut room) = (&bytes[..], 0, MAX_PATH_BYTES);
        while !rest.is_empty() {
            let ((shared, own, ..), after) =
                postcard::take_from_bytes::<Record<State>>(rest).map_err(D::Error::custom)?;
            (rest, length) = (after, shared.min(length) + own.len());
            room = room.checked_sub(length).ok_or_else(|| D::Error::custom("its paths come to over 1 GiB"))?;
        }
        Ok(Self(bytes.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_small_list_cannot_unpack_to_any_size() {
        let long = vec![b'a'; 1 << 20];
        let record =
            |shared, own| postcard::to_stdvec::<Record<State>>(&(shared, own, State::Absent, State::Absent, false));
        let (first, again) = (record(0, &long).unwrap(), record(long.len(), b"").unwrap());
        let sent = |times| postcard::to_stdvec(&Deltas([&first[..], &again.repeat(times)].concat().into())).unwrap();
        assert!(postcard::from_bytes::<Deltas>(&sent(1023)).is_ok());
        assert!(postcard::from_bytes::<Deltas>(&sent(1024)).is_err());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_list_arrives_whole_or_not_at_all(
            changes in prop::collection::btree_map("(/[ab][a.é]?){1,3}", any::<(u8, bool)>(), 1..20),
        ) {
            let delta = |(path, (version, disputed)): (String, _)| {
                Delta { disputed, ..Delta::new(path, State::file(&[version], 0o644), State::Link("to".into())) }
            };
            let mut all = Vec::from_iter(changes.into_iter().map(delta));
            let send = |deltas: &Deltas| postcard::from_bytes::<Deltas>(&postcard::to_stdvec(deltas).unwrap());
            let arrived = send(&all.iter().collect()).unwrap();
            prop_assert_eq!(&Vec::from_iter(&arrived), &all);
            all.sort_by(|a, b| a.path.cmp(&b.path));
            prop_assert_eq!(arrived.sorted(), all);

            let cut = Deltas(arrived.0[..arrived.0.len() - 1].to_vec().into());
            prop_assert!(send(&cut).is_err());
        }
    }
}
