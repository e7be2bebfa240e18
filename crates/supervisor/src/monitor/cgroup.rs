//! A cgroup for one command, under the one that was delegated to the daemon.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use palier_launcher::{Limits, Result};
use palier_sandbox::Step;
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, unlinkat};

use super::ExceededLimit;

/// A cgroup, held by descriptor since the monitor's root has no `/sys/fs/cgroup`. Dropping it removes it.
pub struct Cgroup {
    parent: OwnedFd,
    name: String,
}

impl Cgroup {
    /// Makes the cgroup `name` under `parent`.
    pub fn create(parent: OwnedFd, name: String, limits: &Limits) -> Result<Self> {
        mkdirat(&parent, &name, Mode::from(0o755)).step("make a cgroup")?;
        let cgroup = Self { parent, name };
        cgroup.write("memory.max", limits.memory).step("limit memory")?;
        cgroup.write("memory.oom.group", 1).step("limit memory")?;
        cgroup.write("pids.max", limits.processes).step("limit processes")?;
        match cgroup.write("memory.swap.max", 0) {
            // A kernel without swap accounting has no such file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            written => written.step("limit swap")?,
        }
        Ok(cgroup)
    }

    /// The file by which a process joins it.
    pub fn members(&self) -> Result<File> {
        Ok(self.open("cgroup.procs", OFlags::WRONLY).step("join a cgroup")?)
    }

    /// The limit that the kernel had to enforce, if any.
    pub fn exceeded_limit(&self) -> Option<ExceededLimit> {
        let happened = |file, event: &str| {
            let events = self.open(file, OFlags::RDONLY).and_then(io::read_to_string).unwrap_or_default();
            events.lines().filter_map(|line| line.split_once(' ')).any(|(name, count)| name == event && count != "0")
        };
        (happened("memory.events", "oom_kill").then_some(ExceededLimit::Memory))
            .or_else(|| happened("pids.events", "max").then_some(ExceededLimit::Processes))
    }

    fn open(&self, file: &str, mode: OFlags) -> io::Result<File> {
        Ok(openat(&self.parent, format!("{}/{file}", self.name), mode | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    fn write(&self, file: &str, value: u64) -> io::Result<()> {
        self.open(file, OFlags::WRONLY)?.write_all(value.to_string().as_bytes())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = unlinkat(&self.parent, &self.name, AtFlags::REMOVEDIR);
    }
}
