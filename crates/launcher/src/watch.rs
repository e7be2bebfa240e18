//! What a monitor's descendants are, and what they use.
//!
//! An rlimit binds each process apart, does not count root's processes, and says nothing when it bites. So a monitor
//! also adds up the whole tree a few times a second.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Pid, getpid};

use super::{ExceededLimit, Limits};

/// A process, as `/proc/PID/stat` describes it.
#[derive(Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
    pub is_zombie: bool,
    parent: Pid,
    threads: u64,
    /// Its own, and that of the children that it has waited for.
    cpu_ticks: u64,
}

impl Process {
    fn parse(stat: &str) -> Option<Self> {
        // The name is the process's to choose, and may hold spaces and brackets.
        let (pid, rest) = stat.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        // proc_pid_stat(5) numbers the fields from 1, and the state is the third.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            pid: Pid::from_raw(pid.parse().ok()?),
            name: name.to_owned(),
            is_zombie: fields.first() == Some(&"Z"),
            parent: Pid::from_raw(field(4)? as i32),
            threads: field(20)?,
            cpu_ticks: (14..=17).filter_map(field).sum(),
        })
    }

    /// Its own, and those of the children that it has waited for.
    fn bytes_written(&self) -> u64 {
        let io = fs::read_to_string(format!("/proc/{}/io", self.pid)).unwrap_or_default();
        io.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap_or(0)
    }

    /// Resident bytes that no file backs.
    fn memory(&self) -> u64 {
        let statm = fs::read_to_string(format!("/proc/{}/statm", self.pid)).unwrap_or_default();
        let pages: Vec<u64> = statm.split(' ').filter_map(|field| field.parse().ok()).collect();
        let [_, resident, shared, ..] = pages[..] else { return 0 };
        resident.saturating_sub(shared) * rustix::param::page_size() as u64
    }
}

fn process_dirs() -> impl Iterator<Item = fs::DirEntry> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
}

fn read(dir: &fs::DirEntry) -> Option<Process> {
    Process::parse(&String::from_utf8_lossy(&fs::read(dir.path().join("stat")).ok()?))
}

/// Every descendant of the calling process. A monitor adopts orphans, so none can leave this set.
pub fn descendants() -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in process_dirs().filter_map(|dir| read(&dir)) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// How many threads the user runs. With no user namespace, they all count against `RLIMIT_NPROC`.
pub fn threads_of_user() -> u64 {
    let uid = rustix::process::getuid().as_raw();
    let own = process_dirs().filter(|dir| dir.metadata().is_ok_and(|metadata| metadata.uid() == uid));
    own.filter_map(|dir| read(&dir)).map(|process| process.threads).sum()
}

/// The limit that the caller's descendants are over.
pub fn exceeded_limit(limits: &Limits) -> Option<ExceededLimit> {
    let tree = descendants();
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
    /// Whether `dir` is over `limit` and still growing, by about as much as the caller's descendants are writing. So
    /// a job that merely runs alongside is spared, and so is a command that clears the directory.
    pub fn is_overfilled_by_us(&mut self, dir: &Path, limit: u64) -> bool {
        let (used, written) = (disk_usage(dir), descendants().iter().map(Process::bytes_written).sum());
        self.last.replace((used, written)).is_some_and(|(was_used, was_written)| {
            used > limit.max(was_used) && written.saturating_sub(was_written) >= (used - was_used) / 4
        })
    }
}

/// The bytes that the files under `dir` take up. It looks at a bounded number of them, so that a monitor stays alert.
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
    use super::*;

    #[test]
    fn a_name_cannot_fake_the_fields_after_it() {
        let process = Process::parse("7 (a) Z 1 (b) S 5 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 6 0").unwrap();
        assert_eq!((process.name.as_str(), process.parent.as_raw()), ("a) Z 1 (b", 5));
        assert_eq!((process.is_zombie, process.threads, process.cpu_ticks), (false, 6, 10));
    }
}
