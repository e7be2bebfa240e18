//! Telling a daemon that is still at work from one that has died.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// A daemon's directory in the store, and its lock on it.
///
/// Workers that write hold the lock too. So once it is free, nothing is left that could still finish a change.
#[derive(Clone)]
pub struct Owner {
    /// It is for what need not outlive the daemon.
    pub dir: PathBuf,
    pub lock: Arc<File>,
}

impl Owner {
    /// Makes and locks a directory for this daemon.
    pub fn new(state_dir: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
        let all = state_dir.canonicalize()?.join("daemons");
        DirBuilder::new().recursive(true).mode(0o700).create(&all)?;
        // Nobody looks for the dead between the making of a directory and its locking.
        let all_locked = File::open(&all)?;
        all_locked.lock()?;
        let dir = all.join(format!("{:016x}", RandomState::new().hash_one(std::process::id())));
        DirBuilder::new().mode(0o700).create(&dir)?;
        let lock = File::open(&dir)?;
        lock.lock()?;
        // Without it, a crash is merely taken for a power cut.
        let _ = fs::read(BOOT_ID).and_then(|id| fs::write(dir.join("boot"), id));
        Ok(Self { dir, lock: Arc::new(lock) })
    }

    /// What tells this daemon from every other.
    pub fn name(&self) -> &str {
        self.dir.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Whether the daemon of that name, or one of its workers, is running.
    pub fn is_alive(&self, name: &str) -> bool {
        File::open(self.dir.with_file_name(name)).is_ok_and(|dir| dir.try_lock_shared().is_err())
    }

    /// Whether the machine has been up since the daemon of that name started. If so, all that it wrote is still there.
    pub fn is_of_this_boot(&self, name: &str) -> bool {
        let boot = fs::read(self.dir.with_file_name(name).join("boot"));
        boot.is_ok_and(|then| fs::read(BOOT_ID).is_ok_and(|now| now == then))
    }

    /// Notes that this daemon is alive now.
    pub fn beat(&self) {
        let _ = self.lock.set_modified(SystemTime::now());
    }

    /// When the daemon of that name last did so.
    pub fn last_beat(&self, name: &str) -> Option<SystemTime> {
        self.dir.with_file_name(name).metadata().and_then(|dir| dir.modified()).ok()
    }

    /// The directories of daemons that have gone.
    pub fn abandoned(&self) -> io::Result<Vec<PathBuf>> {
        let all = self.dir.parent().unwrap_or(&self.dir);
        let all_locked = File::open(all)?;
        all_locked.lock()?;
        let names = fs::read_dir(all)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| !self.is_alive(name)).map(|name| all.join(name)).collect())
    }
}
