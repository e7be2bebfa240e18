//! Where the processor's time goes, by thread.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::time::Duration;

/// A process and its living descendants.
pub fn family(pid: &str) -> Vec<String> {
    let children: String = of(pid).map(|thread| read(&format!("{thread}/children"))).collect();
    children.split_whitespace().flat_map(family).chain([pid.to_owned()]).collect()
}

fn of(pid: &str) -> impl Iterator<Item = String> + use<> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.map(|thread| thread.path().display().to_string())
}

fn read(file: &str) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

/// The time that threads have run, by what they are. It misses a thread that ends before it is looked at.
#[derive(Clone, Default)]
pub struct Profile(pub BTreeMap<String, Duration>);

impl Profile {
    /// Adds what this process and its descendants spend on `work`.
    pub fn add<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let before = running_times();
        let own_before = running_time("/proc/thread-self");
        let done = work();
        *self.0.entry("client".to_owned()).or_default() += running_time("/proc/thread-self") - own_before;
        // The audit log is written a moment after a call.
        std::thread::sleep(Duration::from_millis(50));
        for (thread, time) in running_times() {
            *self.0.entry(role(&thread)).or_default() += time - before.get(&thread).copied().unwrap_or_default();
        }
        done
    }
}

fn running_times() -> HashMap<String, Duration> {
    let own = std::process::id().to_string();
    let threads = family(&own).into_iter().filter(|pid| *pid != own).flat_map(|pid| of(&pid));
    threads.map(|thread| (thread.clone(), running_time(&thread))).filter(|(_, time)| !time.is_zero()).collect()
}

fn running_time(thread: &str) -> Duration {
    let statistics = read(&format!("{thread}/schedstat"));
    Duration::from_nanos(statistics.split(' ').next().and_then(|time| time.parse().ok()).unwrap_or(0))
}

fn role(thread: &str) -> String {
    let (name, command) = (read(&format!("{thread}/comm")), read(&format!("{thread}/cmdline")));
    match (command.split('\0').nth(1), name.trim()) {
        (Some("serve"), "audit") => "audit thread",
        (Some("serve"), _) => "daemon",
        (Some("mcp"), _) => "palier mcp",
        (_, "palier-worker") => "worker",
        (_, "palier-tree") => "workspace worker",
        (_, "palier-store") => "store worker",
        _ => "peer",
    }
    .to_owned()
}
