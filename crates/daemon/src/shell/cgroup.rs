//! The daemon's cgroup: how much memory it allows, and whether the daemon may divide it among commands.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use procfs_core::{FromRead, ProcessCGroups};

fn own_cgroup() -> Option<PathBuf> {
    let unified = ProcessCGroups::from_file("/proc/self/cgroup").ok()?.into_iter().find(|it| it.hierarchy == 0)?;
    Some(Path::new("/sys/fs/cgroup").join(unified.pathname.strip_prefix('/')?))
}

/// The most memory that the daemon and all its commands may take, as in a container or a pod that has a limit.
pub fn memory_limit() -> Option<u64> {
    lowest_limit(&own_cgroup()?)
}

fn lowest_limit(cgroup: &Path) -> Option<u64> {
    let limit = |dir: &Path| fs::read_to_string(dir.join("memory.max")).ok()?.trim().parse().ok();
    cgroup.ancestors().filter_map(limit).min()
}

/// The cgroup under which commands get their own, if one was delegated and has the controllers for it.
pub fn delegated_cgroup() -> Option<PathBuf> {
    let own = own_cgroup()?;
    if !is_delegated(&own) {
        return None;
    }
    divide(&own)
        .inspect_err(|error| tracing::warn!(%error, "cannot use the delegated cgroup, so limits are rlimits"))
        .ok()
}

/// A cgroup is the daemon's to rearrange only if the daemon is alone in it, and it was handed over: to a user by
/// ownership, or to root, who could write any, by the mark that systemd's `Delegate=yes` leaves.
fn is_delegated(cgroup: &Path) -> bool {
    let read = |name| fs::read_to_string(cgroup.join(name)).unwrap_or_default();
    let uid = rustix::process::geteuid();
    let marked = |name| rustix::fs::getxattr(cgroup, name, &mut [0u8; 1]).is_ok();
    let handed_over = match uid.is_root() {
        true => marked("user.delegate") || marked("trusted.delegate"),
        false => cgroup.metadata().is_ok_and(|metadata| metadata.uid() == uid.as_raw()),
    };
    let controllers = read("cgroup.controllers");
    handed_over
        && read("cgroup.procs").trim() == std::process::id().to_string()
        && ["memory", "pids"].iter().all(|needed| controllers.split_whitespace().any(|had| had == *needed))
}

/// Only a cgroup with no process in it can give controllers to its children, so the daemon moves into a leaf first.
fn divide(own: &Path) -> io::Result<PathBuf> {
    let (daemon, commands) = (own.join("daemon"), own.join("commands"));
    fs::create_dir_all(&daemon)?;
    fs::create_dir_all(&commands)?;
    fs::write(daemon.join("cgroup.procs"), "0")?;
    for parent in [own, &commands] {
        fs::write(parent.join("cgroup.subtree_control"), "+memory +pids")?;
    }
    Ok(commands)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_cgroup_counts() {
        let top = tempfile::tempdir().unwrap();
        for (dir, limit) in [("pods", "max\n"), ("pods/one", "4096\n"), ("pods/one/daemon", "8192\n")] {
            fs::create_dir(top.path().join(dir)).unwrap();
            fs::write(top.path().join(dir).join("memory.max"), limit).unwrap();
        }
        assert_eq!(lowest_limit(&top.path().join("pods/one/daemon")), Some(4096));
        assert_eq!(lowest_limit(&top.path().join("pods")), None);
    }
}
