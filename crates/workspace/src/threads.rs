//! Sharing one call's work among the processors.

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

/// The standard library would look in `/proc` for this, which a worker does not have.
fn processors() -> usize {
    let allowed = nix::sched::sched_getaffinity(Pid::from_raw(0));
    allowed.map_or(2, |set| (0..CpuSet::count()).filter(|cpu| set.is_set(*cpu) == Ok(true)).count())
}
