//! The daemon's ends of a launcher and of a monitor.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use palier_launcher::{Preparation, Spec, Unready};
use palier_planner::Ready;
use palier_supervisor::monitor::Assignment;
use palier_workers::workspace::Snapshot;

use super::network::Gateway;
use super::scratch::ScratchHandles;
use crate::worker::{Link, Worker};

/// The daemon's end of a monitor.
pub(super) struct Monitor {
    pub control: Link,
    /// Where its supervisor asks.
    pub questions: Arc<tokio::sync::Mutex<Link>>,
    pub preparation: Preparation,
    pub assignment: Assignment,
    /// A monitor is reused only for this very snapshot. Equal paths are not enough, since replacing a file removes its mask.
    pub snapshot: Arc<Snapshot>,
    pub idle_since: Instant,
}

/// Starts a launcher, and serves the sockets that it binds for commands.
pub(super) async fn start_launcher(
    spec: &Spec,
    gateway: &Gateway,
) -> io::Result<Result<(Worker, Ready, ScratchHandles), Unready>> {
    let mut launcher = Worker::spawn(&palier_workers::Assignment::Shell(Box::new(spec.clone())), &[]).await?;
    let (ready, files) = match launcher.link.receive_with::<Result<Ready, Unready>>().await? {
        (Ok(ready), files) => (ready, files),
        (Err(unready), _) => return Ok(Err(unready)),
    };
    // The launcher has checked `exposed`, but not the rest of what its planner found, from which workers get rules.
    let repository = ready
        .found
        .repository
        .iter()
        .flat_map(|it| [&it.top, &it.git_dir, &it.common_dir].into_iter().chain(&it.alternates));
    let is_exposed = |path: &PathBuf| {
        path.iter().all(|name| name != "..") && ready.exposed.iter().any(|had| path.starts_with(&had.path))
    };
    if !repository.chain(&ready.found.files.read).all(is_exposed) {
        return Err(io::Error::other("the planner named a directory that commands cannot reach"));
    }
    // Otherwise a git directory could be writable with nothing guarding its hooks and its config.
    let is_guarded = |dir: &PathBuf| ready.found.repository.as_ref().is_some_and(|found| found.common_dir == *dir);
    if spec.git_dir.iter().any(|dir| ready.exposed.iter().any(|had| had.path == *dir) && !is_guarded(dir)) {
        return Err(io::Error::other("the workspace's repository changed while the session was opening"));
    }
    let mut files = files.into_iter();
    let scratch = ScratchHandles::take(&mut files)?;
    if let Some(proxy) = files.next() {
        gateway.open(spec, proxy, &mut launcher).await?;
    }
    Ok(Ok((launcher, ready, scratch)))
}
