//! A workspace of 200,000 files: its first command, deleting them all, undoing that, and the memory that it takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Result;
use crate::memory::{peak_during, proportional};
use crate::race::{percentile, show, succeed, time};
use crate::rig::{Rig, SHELL, WHOLE_CHECKPOINT};

const FILES: usize = 200_000;
/// Long enough for the daemon and its workers to give back what they have freed.
const REST: Duration = Duration::from_secs(12);

/// Fills `src` with files of about 1 KiB that all differ, 25 to a directory.
pub fn fill(workspace: &Path, files: usize) -> Result {
    for number in 0..files {
        let dir = workspace.join(format!("src/{}/{}", number / 2500, number / 25));
        std::fs::create_dir_all(&dir)?;
        std::fs::write(dir.join(format!("{number}.c")), format!("file {number}\n").repeat(100))?;
    }
    Ok(())
}

/// A git repository of such files. It takes a minute to make, so it is kept.
pub fn template(rig: &Rig, files: usize) -> Result<PathBuf> {
    let dir = rig.tools.join(format!("small-files-{files}"));
    if !dir.join(".git/refs/heads/main").exists() {
        fill(&dir, files)?;
        let commit = "set -e; git init -qb main; git -c core.bigFileThreshold=1 -c core.compression=1 add -A
                      git -c user.name=B -c user.email=b@example.com -c gc.auto=0 commit -qm Import";
        succeed(&mut rig.bash(commit, &dir))?;
    }
    Ok(dir)
}

fn row(work: &str, own: Duration, others: &[(&str, Duration)]) {
    println!("| {work} | Palier | {} | | |", show(own));
    for (name, time) in others {
        println!("| | {name} | {} | | {:.2} |", show(*time), own.div_duration_f64(*time));
    }
}

/// Each step runs once, after a sync, so that it does not pay for the writing of the one before.
fn step(work: impl FnOnce() -> Result) -> Result<Duration> {
    rustix::fs::sync();
    time(work)
}

/// Copies a template. Gives the copy, and how long `git status` takes there.
fn copy(rig: &Rig, files: usize) -> Result<(PathBuf, Duration)> {
    let workspace = rig.dir("large")?;
    succeed(&mut rig.bash(&format!("cp -a {:?}/. .; sync; sleep 1; git status", template(rig, files)?), &workspace))?;
    let status = || time(|| succeed(&mut rig.bash("git status", &workspace)).map(drop));
    let times = (0..5).map(|_| status()).collect::<Result<Vec<_>>>()?;
    Ok((workspace, percentile(&times, 50)))
}

pub fn measure(rig: &Rig) -> Result {
    let tenth = {
        let rig = Rig::new()?;
        let session = rig.open(SHELL, &copy(&rig, FILES / 10)?.0)?;
        rig.run(&session, WHOLE_CHECKPOINT)?;
        step(|| rig.run(&session, "rm -rf src"))?
    };
    let (daemon, (workspace, status)) = (rig.daemon.id().to_string(), copy(rig, FILES)?);
    let outside = |script: &str| step(|| succeed(&mut rig.bash(script, &workspace)).map(drop));
    let mut session = String::new();
    let first = step(|| rig.open(SHELL, &workspace).and_then(|id| rig.run(&id, "true").map(|()| session = id)))?;
    row("open a session and run `true` in a new workspace of 200,000 files", first, &[("`git status`", status)]);
    let write = time(|| rig.run(&session, "echo more >> src/79/7999/199999.c"))?;
    row("then change a file", write, &[]);
    let (rest, storing) = peak_during(&daemon, || time(|| rig.run(&session, WHOLE_CHECKPOINT)));
    row("until the first checkpoint is whole", first + write + rest?, &[]);
    let at_rest = || (std::thread::sleep(REST), proportional(&daemon)).1;
    let stored = at_rest();

    let (removal, removing) = peak_during(&daemon, || step(|| rig.run(&session, "rm -rf src")));
    let undo = || succeed(rig.command(&rig.binary, &workspace).arg("undo")).map(drop);
    let (undone, undoing) = peak_during(&daemon, || step(undo));
    let restored = at_rest();
    outside("test \"$(git status --short)\" = ' M src/79/7999/199999.c'")?;

    // ext4 passes over inodes that were freed a moment ago. So the copy, like the undo, follows a removal.
    let (plain, copied) = (outside("rm -rf src")?, outside(&format!("cp -a {:?}/src .", template(rig, FILES)?))?);
    row("`rm -rf` of 200,000 files", removal?, &[("the same of 20,000", tenth), ("unconfined", plain)]);
    row("`palier undo` of that", undone?, &[("`cp -a`", copied)]);
    let moments =
        [("storing", storing), ("at rest", stored), ("removing", removing), ("undoing", undoing), ("after", restored)];
    for (moment, memory) in moments {
        println!("| memory with 200,000 files, {moment}, proportional | Palier | {memory:.0} MiB | | |");
    }
    Ok(())
}
