//! Trying a level's kernel rules with no policy in front of them.

use std::io;
use std::path::Path;

use palier_policy::{FileRules, Level};
use palier_workers::{Assignment, files, probe};
use palier_workspace::WorkspaceSpec;

use crate::worker::{Worker, landlock_abi};

/// Whether a file worker at `level` can read, write, delete, execute, write in `outside`, and connect to `port` on
/// the loopback. All three targets must be the caller's own scratch.
pub fn probe(level: Level, workspace: &Path, outside: &Path, port: u16) -> io::Result<[bool; 6]> {
    let path = workspace.canonicalize()?;
    std::fs::write(path.join(probe::TARGET), "probe")?;
    let files = files::Spec {
        abi: landlock_abi().map_err(io::Error::other)?,
        workspace: WorkspaceSpec { spelling: path.clone(), path, writable: true, ..WorkspaceSpec::default() },
        tools: level.tools(),
        rules: FileRules::default(),
    };
    let assignment = Assignment::Probe(probe::Spec { files, outside: outside.to_owned(), port });
    // On a thread of its own, so that it can be called with or without a runtime.
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Worker::start(&assignment, &[]).await?.link.receive().await })
    };
    std::thread::spawn(run).join().unwrap_or_else(|_| Err(io::Error::other("the probe panicked")))
}
