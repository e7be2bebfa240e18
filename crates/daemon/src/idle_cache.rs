//! Keeping a workspace's workers past their last session, so that `palier run` need not scan it each time.

use std::sync::Arc;
use std::time::{Duration, Instant};

const IDLE_TIME: Duration = Duration::from_secs(120);
/// How many may be idle. Each holds an inotify instance, of which a user often has only 128.
const MAX_IDLE: usize = 4;

/// Shared things, each with the time at which it last had another holder.
pub struct IdleCache<T>(Vec<(Arc<T>, Instant)>);

impl<T> Default for IdleCache<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> IdleCache<T> {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.0.iter().map(|(each, _)| each)
    }

    pub fn add(&mut self, new: T) -> Arc<T> {
        let new = Arc::new(new);
        self.0.push((Arc::clone(&new), Instant::now()));
        new
    }

    /// Drops what has gone unused for too long, or is one too many, unless it `is_busy` until the next time.
    pub fn expire(&mut self, is_busy: impl Fn(&Arc<T>) -> bool) {
        self.0.sort_by_key(|(_, last_used)| std::cmp::Reverse(*last_used));
        let mut idle = 0;
        self.0.retain_mut(|(each, last_used)| {
            if Arc::strong_count(each) > 1 {
                *last_used = Instant::now();
                return true;
            }
            idle += 1;
            idle <= MAX_IDLE && last_used.elapsed() < IDLE_TIME || is_busy(each)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_linger_beside_those_that_are_held_or_reprieved() {
        let mut all = IdleCache::default();
        let _held = all.add(0);
        (1..8).for_each(|number| drop(all.add(number)));
        let start = Instant::now();
        all.0.iter_mut().for_each(|(number, last_used)| *last_used = start + Duration::from_nanos(**number));
        all.expire(|number| **number == 2);
        assert_eq!(all.iter().map(|number| **number).collect::<Vec<_>>(), [7, 6, 5, 4, 2, 0]);
    }
}
