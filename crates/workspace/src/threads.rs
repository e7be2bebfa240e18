//! Sharing one call's work among the processors.

use std::sync::{Mutex, PoisonError};
use std::thread;

use nix::{sched::CpuSet, unistd::Pid};

const MAX_THREADS: usize = 12;

/// Runs `work` once on each processor, and joins what it gives. It must take its tasks from a common supply: if a
/// thread cannot be started, the others then do its share.
pub fn on_each_processor<T: Send>(work: impl Fn() -> Vec<T> + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, &work).ok();
        let helpers: Vec<_> = (1..processors().min(MAX_THREADS)).filter_map(spawn).collect();
        let mut all = work();
        for helper in helpers {
            all.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        all
    })
}

/// Has `work` go through `tasks`: on each processor if that `is_worthwhile`, and otherwise on this thread.
pub fn share<I, T: Send>(
    tasks: impl Iterator<Item = I> + Send,
    is_worthwhile: bool,
    work: impl Fn(&mut dyn Iterator<Item = I>) -> Vec<T> + Sync,
) -> Vec<T> {
    let tasks = Mutex::new(tasks);
    let take_turns = || work(&mut std::iter::from_fn(|| tasks.lock().unwrap_or_else(PoisonError::into_inner).next()));
    if is_worthwhile { on_each_processor(take_turns) } else { take_turns() }
}

/// The standard library would look in `/proc` for this, which a worker does not have.
fn processors() -> usize {
    let allowed = nix::sched::sched_getaffinity(Pid::from_raw(0));
    allowed.map_or(2, |set| (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).count())
}
