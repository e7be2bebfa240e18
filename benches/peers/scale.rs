//! The same job at a usual size and at ten times that, each with a daemon of its own.

use std::path::Path;
use std::time::Duration;

use palier_api::v1::{self, tool_call::Tool};

use crate::Result;
use crate::memory::peak;
use crate::race::{show, succeed, time};
use crate::rig::{Rig, SHELL};

/// Makes the job's input at a size in a workspace, does the job in a new session, and says how long that took.
type Job = fn(&Rig, &Path, usize) -> Result<Duration>;

const JOBS: [(&str, usize, Job); 4] = [
    ("edit a file of 1 MiB", 1 << 20, file),
    ("checkpoint, search and delete a tree of 3,000 files", 3000, tree),
    ("print 100 MiB", 100 << 20, output),
    ("read a log of 3,000 calls", 3000, log),
];

pub fn measure(_: &Rig) -> Result {
    for (name, usual, job) in JOBS {
        let run = |size| -> Result<_> {
            let rig = Rig::new()?;
            Ok((job(&rig, &rig.dir("scale")?, size)?, peak(&rig.daemon.id().to_string())))
        };
        let ((time, memory), (more_time, more_memory)) = (run(usual)?, run(10 * usual)?);
        let (times, by) = (format!("{}, then {}", show(time), show(more_time)), more_time.div_duration_f64(time));
        println!(
            "| {name}, then ten times that | Palier | {times} | | time × {by:.1}, memory × {:.1} |",
            more_memory / memory
        );
    }
    Ok(())
}

fn file(rig: &Rig, workspace: &Path, bytes: usize) -> Result<Duration> {
    succeed(&mut rig.bash(&format!("{{ echo v0; seq 9999999 | head -c {bytes}; }} > file; sync"), workspace))?;
    let session = rig.open(crate::rig::NEUTRAL, workspace)?;
    let edit = |n: u8| {
        let (old_string, new_string) = (format!("v{n}"), format!("v{}!", n + 1));
        rig.call(
            &session,
            Tool::EditFile(v1::EditFileArgs { path: "file".into(), old_string, new_string, ..Default::default() }),
        )
    };
    Ok(time(|| (0..5).try_for_each(|n| edit(n).map(drop)))? / 5)
}

fn tree(rig: &Rig, workspace: &Path, files: usize) -> Result<Duration> {
    crate::large::fill(workspace, files)?;
    succeed(&mut rig.bash("sync", workspace))?;
    time(|| {
        let session = rig.open(SHELL, workspace)?;
        rig.call(&session, Tool::Grep(v1::GrepArgs { pattern: "absent".to_owned(), ..Default::default() }))?;
        rig.run(&session, "rm -r src")
    })
}

fn output(rig: &Rig, workspace: &Path, bytes: usize) -> Result<Duration> {
    let session = rig.open(SHELL, workspace)?;
    time(|| rig.run(&session, &format!("yes | head -c {bytes}")))
}

fn log(rig: &Rig, workspace: &Path, calls: usize) -> Result<Duration> {
    let session = rig.open(SHELL, workspace)?;
    (0..calls).try_for_each(|_| rig.call(&session, Tool::ListDir(v1::ListDirArgs::default())).map(drop))?;
    time(|| succeed(rig.command(&rig.binary, workspace).args(["log", "--json"])).map(drop))
}
