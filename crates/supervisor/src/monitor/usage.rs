//! What a monitor's descendants are, and what they use.
//!
//! An rlimit binds each process apart, does not count root's processes, and does not report being hit. So a monitor
//! also adds up the whole tree a few times a second.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getpid};
use palier_launcher::Limits;
use procfs_core::FromRead;
use procfs_core::process::{Io, Stat, StatM};

use super::ExceededLimit;

/// A process, as `/proc/PID/stat` describes it.
#[derive(Debug)]
pub struct Process {
    pub pid: Pid,
    /// The process chooses this. Bytes that are not UTF-8 are replaced.
    pub name: String,
    pub is_zombie: bool,
    pub group: Pid,
    parent: Pid,
    threads: u64,
    /// Its own, and that of the children that it has waited for.
    cpu_ticks: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        Some(Self {
            pid: Pid::from_raw(pid),
            is_zombie: stat.state == 'Z',
            group: Pid::from_raw(stat.pgrp),
            parent: Pid::from_raw(stat.ppid),
            threads: stat.num_threads.unsigned_abs(),
            cpu_ticks: stat.utime + stat.stime + stat.cutime.unsigned_abs() + stat.cstime.unsigned_abs(),
            name: stat.comm,
        })
    }

    /// Its own, and those of the children that it has waited for.
    fn bytes_written(&self) -> u64 {
        Io::from_file(format!("/proc/{}/io", self.pid)).map_or(0, |io| io.wchar)
    }

    /// Resident bytes that no file backs.
    fn memory(&self) -> u64 {
        let pages = StatM::from_file(format!("/proc/{}/statm", self.pid));
        pages.map_or(0, |pages| pages.resident.saturating_sub(pages.shared)) * rustix::param::page_size() as u64
    }
}

/// Every descendant of the calling process. A monitor adopts orphans, so none can leave this set.
pub fn descendants() -> Vec<Process> {
    descendants_of(getpid(), |_| true)
}

/// The descendants of `ancestor`, if all of them pass `is_possible`. That spares reading the other processes.
pub(super) fn descendants_of(ancestor: Pid, is_possible: impl Fn(Pid) -> bool) -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for process in ids.filter(|id| is_possible(Pid::from_raw(*id))).filter_map(Process::read) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&ancestor).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// The [`descendants`] of a monitor on the host. None can change its user, so the many processes that it may not signal
/// are others'. While it reads `/proc`, the calls of its command wait.
pub fn confined_descendants() -> Vec<Process> {
    descendants_of(getpid(), |id| kill(id, None) != Err(Errno::EPERM))
}

/// Whether a process or a thread is among the [`descendants`].
pub fn is_descendant(id: Pid) -> bool {
    let parent = |id: &Pid| Some(Process::read(id.as_raw())?.parent);
    std::iter::successors(parent(&id), parent).any(|ancestor| ancestor == getpid())
}

/// The limit that the processes of `tree` are over together.
pub fn exceeded_limit(tree: &[Process], limits: &Limits) -> Option<ExceededLimit> {
    let cpu_seconds =
        tree.iter().map(|process| process.cpu_ticks).sum::<u64>() / rustix::param::clock_ticks_per_second();
    if tree.iter().map(|process| process.threads).sum::<u64>() > limits.processes {
        Some(ExceededLimit::Processes)
    } else if tree.iter().map(Process::memory).sum::<u64>() > limits.memory {
        Some(ExceededLimit::Memory)
    } else {
        limits.cpu_seconds.is_some_and(|limit| cpu_seconds >= limit).then_some(ExceededLimit::Cpu)
    }
}

/// Watches a temporary directory that all of a session's commands share.
#[derive(Default)]
pub struct TmpWatch {
    /// At the last look: the bytes in the directory, and the bytes that the caller's descendants had written.
    last: Option<(u64, u64)>,
}

impl TmpWatch {
    /// Whether `dir` is over `limit` and still growing, by about as much as the processes of `tree` are writing. So
    /// a job that merely runs alongside is spared, and so is a command that clears the directory.
    pub fn is_overfilled_by(&mut self, tree: &[Process], dir: &Path, limit: u64) -> bool {
        let (used, written) = (disk_usage(dir), tree.iter().map(Process::bytes_written).sum());
        self.last.replace((used, written)).is_some_and(|(was_used, was_written)| {
            used > limit.max(was_used) && written.saturating_sub(was_written) >= (used - was_used) / 4
        })
    }
}

/// The bytes that the files under `dir` take up. It looks at a bounded number of them, so that a monitor is not kept busy.
fn disk_usage(dir: &Path) -> u64 {
    const MAX_ENTRIES: usize = 20_000;
    let (mut pending, mut seen, mut bytes) = (vec![dir.to_owned()], 0, 0);
    while let Some(dir) = pending.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_ENTRIES - seen) {
            seen += 1;
            let Ok(metadata) = entry.metadata() else { continue };
            bytes += metadata.blocks() * 512;
            if metadata.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::io::Read;
    use std::os::unix::ffi::OsStrExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn no_name_hides_a_process_or_fakes_its_fields() {
        for name in [&b"a) Z 1 (b"[..], b"\xff\xfe) ", b" ", b"("] {
            let mut bash = Command::new("bash");
            bash.args(["-c", r#"printf %s "$0" >/proc/$$/comm; echo; read"#]).arg(OsStr::from_bytes(name));
            let mut bash = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            bash.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
            let found = descendants().into_iter().find(|it| it.pid.as_raw().cast_unsigned() == bash.id()).unwrap();
            assert_eq!(found.name, String::from_utf8_lossy(name));
            assert_eq!((found.is_zombie, found.parent, found.threads), (false, getpid(), 1));
            assert!(found.memory() > 0 && found.bytes_written() > 0, "{found:?}");
            bash.wait().unwrap();
        }
    }
}
