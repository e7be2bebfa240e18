//! A session's calls that have a `request_id`. Each runs once, however often it is sent.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Instant;

use palier_api::v1;
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::limits;

/// The hash of a `request_id`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u8; 16]);

impl Key {
    pub fn of(request_id: &[u8]) -> Result<Self, Status> {
        if !(1..=limits::REQUEST_ID_BYTES).contains(&request_id.len()) {
            let most = limits::REQUEST_ID_BYTES;
            return Err(Status::invalid_argument(format!("a request id must have from 1 to {most} bytes")));
        }
        let mut key = [0; 16];
        blake3::Hasher::new().update(request_id).finalize_xof().fill(&mut key);
        Ok(Self(key))
    }
}

/// A call that is running, or whose result is kept.
#[derive(Clone)]
pub struct Request {
    /// Tells it from another call that was given the same id by mistake.
    pub arguments: blake3::Hash,
    pub result: watch::Receiver<Option<v1::ToolResult>>,
    pub cancelled: CancellationToken,
    /// Its place among the calls in flight.
    pub slot: Weak<dyn Send + Sync>,
    /// Each request that waits for the result has a clone.
    pub waiting: Arc<()>,
}

impl Request {
    pub fn is_running(&self) -> bool {
        self.result.borrow().is_none()
    }

    pub fn waiters(&self) -> usize {
        Arc::strong_count(&self.waiting) - 1
    }
}

#[derive(Default)]
pub struct Requests {
    /// Every id that has been used. None is ever forgotten, or its call could run again.
    used: HashSet<Key>,
    kept: HashMap<Key, Request>,
    /// The kept calls that have ended, oldest first, each with the size of its result.
    ended: VecDeque<(Key, Instant, usize)>,
    bytes: usize,
}

impl Requests {
    /// The call that had this id before, or `None` if it is new and may run.
    pub fn find(&self, key: Key, arguments: blake3::Hash) -> Result<Option<&Request>, Status> {
        match self.kept.get(&key) {
            Some(request) if request.arguments == arguments => Ok(Some(request)),
            Some(_) => Err(Status::invalid_argument("this request id has been used for another call")),
            None if self.used.contains(&key) => Err(Status::failed_precondition(
                "this request id has been used or cancelled, and no result is kept for it. The audit log has its outcome",
            )),
            None => self.check_room().map(|()| None),
        }
    }

    fn check_room(&self) -> Result<(), Status> {
        if self.used.len() < limits::REQUEST_IDS {
            return Ok(());
        }
        let limit = limits::REQUEST_IDS;
        Err(Status::resource_exhausted(format!(
            "the session has used {limit} request ids, which is the limit: open a new one"
        )))
    }

    pub fn begin(&mut self, key: Key, request: Request) {
        self.used.insert(key);
        self.kept.insert(key, request);
    }

    pub fn end(&mut self, key: Key, result: &v1::ToolResult) {
        /// About what a kept call takes beside its result.
        const OVERHEAD: usize = 1024;
        self.expire();
        let size = result.encoded_len() + OVERHEAD;
        self.ended.push_back((key, Instant::now(), size));
        self.bytes += size;
    }

    /// Cancels a call, or keeps it from running if it has not come yet.
    pub fn cancel(&mut self, key: Key) {
        match self.kept.get(&key) {
            Some(request) => request.cancelled.cancel(),
            // With no room, no new call runs anyway.
            None => drop(self.check_room().map(|()| self.used.insert(key))),
        }
    }

    /// Drops the results that are too old or too many. The latest may be of any size.
    pub fn expire(&mut self) {
        while let Some(&(key, at, size)) = self.ended.front()
            && (self.bytes > limits::KEPT_RESULT_BYTES && self.ended.len() > 1
                || at.elapsed() > limits::KEPT_RESULT_TIME)
        {
            self.ended.pop_front();
            self.kept.remove(&key);
            self.bytes -= size;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 32, failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_id_runs_twice_or_after_it_was_cancelled(steps in prop::collection::vec((0..12u8, 0..4usize), 0..60)) {
            let (mut requests, mut spent) = (Requests::default(), HashSet::new());
            for (id, megabytes) in steps {
                let (key, arguments) = (Key::of(&[id]).unwrap(), blake3::hash(&[id]));
                let is_new = spent.insert(id);
                if megabytes == 0 {
                    requests.cancel(key);
                    continue;
                }
                prop_assert_eq!(matches!(requests.find(key, arguments), Ok(None)), is_new);
                if is_new {
                    let (result, slot) = (watch::channel(None).1, Weak::<()>::new());
                    let (cancelled, waiting) = Default::default();
                    requests.begin(key, Request { arguments, result, cancelled, slot, waiting });
                    requests.end(key, &v1::ToolResult { message: "x".repeat(megabytes << 20), ..Default::default() });
                    prop_assert!(matches!(requests.find(key, arguments), Ok(Some(_))));
                }
                requests.expire();
                prop_assert!(requests.bytes <= limits::KEPT_RESULT_BYTES);
            }
        }
    }
}
