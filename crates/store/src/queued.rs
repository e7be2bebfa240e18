//! How a reader knows that a daemon has events which are not in the database yet.
//!
//! While events wait in its queue, a daemon holds a lock on one byte of the state directory. The byte's offset is the time
//! at which the first of them was queued. So one question to the kernel tells whether any daemon still has events from
//! before a given time, however many have come since. The kernel drops the locks of a daemon that is killed.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_RDLCK, F_UNLCK, F_WRLCK, SEEK_SET, c_int, flock};
use rustix::time::{ClockId, clock_gettime};

/// Longer than a daemon needs to gather events and to wait for the database's lock.
const PATIENCE: Duration = Duration::from_secs(3);

/// A writer's handle on the state directory.
pub(crate) struct Queued(File);

/// When a queue got its first event, in nanoseconds on a clock that is never set back.
#[derive(Clone, Copy)]
pub(crate) struct Since(i64);

impl Queued {
    pub fn open(state_dir: &Path) -> io::Result<Self> {
        File::open(state_dir).map(Self)
    }

    /// Tells readers that events are waiting. Nobody takes a write lock, so nothing is ever in the way.
    pub fn begin(&self) -> Since {
        let since = now();
        let _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&range(F_RDLCK, since, 1)));
        Since(since)
    }

    /// Tells them that those need not be waited for any more.
    pub fn end(&self, Since(since): Since) {
        let _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&range(F_UNLCK, since, 1)));
    }
}

/// Waits for the events that have been queued so far. It gives `false` if a daemon is stuck with some.
pub(crate) fn wait(state_dir: &Path) -> bool {
    let Ok(dir) = File::open(state_dir) else { return true };
    let (start, end) = (Instant::now(), now() + 1);
    let is_waiting = || {
        let mut lock = range(F_WRLCK, 0, end);
        fcntl(&dir, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok() && c_int::from(lock.l_type) != F_UNLCK
    };
    while is_waiting() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

fn now() -> i64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

fn range(kind: c_int, start: i64, length: i64) -> flock {
    flock { l_type: kind as _, l_whence: SEEK_SET as _, l_start: start, l_len: length, l_pid: 0 }
}
