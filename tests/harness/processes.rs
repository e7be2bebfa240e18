//! The processes that a world's daemon has started.

use std::fs;

use rustix::process::{Pid, Signal};

use super::{World, eventually, is_running};

/// The parent and the name of a process that has not ended.
pub(super) fn read(pid: Pid) -> Option<(Pid, String)> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    Some((Pid::from_raw(fields.next()?.parse().ok()?)?, name.to_owned()))
}

fn all() -> impl Iterator<Item = Pid> {
    fs::read_dir("/proc").unwrap().filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
}

impl World {
    /// The daemon's descendants, each with its name.
    pub fn processes(&self) -> Vec<(Pid, String)> {
        let daemon = self.daemon_pid();
        let descends = |pid: &Pid| {
            std::iter::successors(Some(*pid), |pid| Some(read(*pid)?.0)).skip(1).any(|parent| parent == daemon)
        };
        all().filter(descends).filter_map(|pid| Some((pid, read(pid)?.1))).collect()
    }

    /// Waits until the daemon has a descendant of this name, and gives it.
    pub fn process(&self, name: &str) -> Pid {
        let find = || self.processes().into_iter().find(|(_, found)| found == name).map(|(pid, _)| pid);
        eventually(&format!("{name} runs"), || find().is_some());
        find().unwrap()
    }

    /// Imitates a power cut: kills the daemon, and takes away what was not synced. `tests/vm/power_cuts.rs` has real ones.
    pub fn cut_power(&self) {
        let workers = self.processes();
        self.stop_daemon(Signal::KILL);
        eventually("the workers have died", || !workers.iter().any(|(pid, _)| is_running(*pid)));
        self.sh("cd ~/.local/state/palier; truncate -s 0 claims/* daemons/*/boot");
    }

    /// The parent of one of those, its parent, and so on up to the daemon.
    pub fn ancestors(&self, pid: Pid) -> Vec<Pid> {
        let daemon = self.daemon_pid();
        let parent = |pid: &Pid| (*pid != daemon).then(|| read(*pid).expect("it descends from the daemon").0);
        std::iter::successors(parent(&pid), parent).collect()
    }

    /// A line of the daemon's `/proc/PID/status`, such as `VmHWM`, in MiB.
    pub fn daemon_memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.daemon_pid().as_raw_nonzero())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }

    /// How many processes of this name work in the workspace. One that had escaped the daemon would still count.
    pub fn count(&self, name: &str) -> usize {
        let is_here = |pid: &Pid| {
            fs::read_link(format!("/proc/{}/cwd", pid.as_raw_nonzero())).is_ok_and(|cwd| cwd == self.workspace)
        };
        all().filter(|pid| read(*pid).is_some_and(|(_, found)| found == name)).filter(is_here).count()
    }
}
