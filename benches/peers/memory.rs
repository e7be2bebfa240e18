//! Memory at rest.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use palier_api::v1::{self, tool_call::Tool};
use rustix::fs::{Advice, fadvise};

use crate::Result;
use crate::rig::{NEUTRAL, Rig, SAFE, SHELL};
use crate::threads::family;

const SESSIONS: usize = 20;
/// Long enough for a session to let go of the workers and the shells that wait for its next call.
const REST: Duration = Duration::from_secs(35);

pub fn measure(rig: &Rig) -> Result {
    // The kernel maps more pages of a binary that has just been written than of one that it reads from disk.
    let copy = rig.dir("installed")?.join("palier");
    let file = fs::copy(&rig.binary, &copy).and_then(|_| fs::File::open(&copy))?;
    file.sync_all()?;
    fadvise(&file, 0, None, Advice::DontNeed)?;
    let installed = Rig::with_binary(copy)?;
    let daemon = installed.daemon.id().to_string();
    // The store worker's rest begins after its first collection.
    for (when, pause) in [("just started", Duration::ZERO), ("idle", 2 * REST)] {
        std::thread::sleep(pause);
        println!(
            "| the daemon with its workers, {when}, proportional | Palier | {:.1} MiB | | |",
            proportional(&daemon)
        );
    }
    drop(installed);
    // Each has its own daemon, or the workers of one level would end while the next is measured.
    [("safe", SAFE), ("neutral", NEUTRAL), ("destructive", SHELL)]
        .into_iter()
        .try_for_each(|(level, profile)| measure_sessions(&Rig::new()?, level, profile))
}

/// The first session also starts what all in a workspace share, so it has a row of its own.
fn measure_sessions(rig: &Rig, level: &str, profile: &str) -> Result {
    let (daemon, workspace) = (rig.daemon.id().to_string(), rig.workspace(100)?);
    let open = |_| {
        let session = rig.open(profile, &workspace)?;
        rig.call(&session, Tool::ReadFile(v1::ReadFileArgs { path: "page.txt".into(), ..Default::default() }))?;
        (0..3).filter(|_| profile == SHELL).try_for_each(|_| rig.run(&session, "true"))
    };
    let after = |pause| (std::thread::sleep(pause), proportional(&daemon)).1;
    open(0)?;
    let first = after(REST);
    println!("| the daemon with one idle {level} session, proportional | Palier | {first:.1} MiB | | |");
    (0..SESSIONS).try_for_each(open)?;
    for (when, pause) in [("just after a call", Duration::from_secs(1)), ("when idle", REST)] {
        let each = (after(pause) - first) / SESSIONS as f64;
        println!("| each of {SESSIONS} more {when} | Palier | {each:.1} MiB | | |");
    }
    Ok(())
}

/// The most that a process and its descendants had together while `work` ran, going by ten looks a second.
pub fn peak_during<T>(pid: &str, work: impl FnOnce() -> T) -> (T, f64) {
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut most = proportional(pid);
            while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                most = most.max(proportional(pid));
            }
            most
        });
        let done = work();
        drop(running);
        (done, watcher.join().unwrap_or(f64::NAN))
    })
}

pub fn proportional(pid: &str) -> f64 {
    family(pid).iter().map(|pid| mebibytes(pid, "smaps_rollup", "Pss:")).sum()
}

/// The most that a process and its living descendants have each had resident, added up.
pub fn peak(pid: &str) -> f64 {
    family(pid).iter().map(|pid| mebibytes(pid, "status", "VmHWM:")).sum()
}

fn mebibytes(pid: &str, file: &str, field: &str) -> f64 {
    let totals = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let kibibytes = totals.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")?.parse().ok());
    kibibytes.unwrap_or(0.0) / 1024.0
}
