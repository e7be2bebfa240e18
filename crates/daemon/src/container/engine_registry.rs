//! Which daemons have used which engines, so that the next one can remove what a dead one has left.
//!
//! A container is labelled with its daemon's name, and only names from this store are ever looked for. So neither a
//! living daemon's containers nor those of another store can be taken for orphans.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use palier_policy::Dirs;
use palier_store::undo::Owner;
use tokio_util::sync::CancellationToken;

use super::engine;

#[derive(Clone)]
pub struct EngineRegistry {
    /// Has a file for each daemon, with an engine's path on each line.
    dir: PathBuf,
    owner: Owner,
    /// Cancelled when the daemon's sessions have all closed.
    pub stopping: CancellationToken,
}

impl EngineRegistry {
    pub fn new(dirs: &Dirs, owner: &Owner) -> Self {
        Self { dir: dirs.state.join("containers"), owner: owner.clone(), stopping: CancellationToken::new() }
    }

    /// What this daemon's containers are labelled with.
    pub fn label(&self) -> String {
        label(self.owner.name())
    }

    /// Notes that this daemon is about to start a container with `engine`.
    pub fn register(&self, engine: &Path) -> io::Result<()> {
        if self.engines(self.owner.name()).iter().any(|known| known == engine) {
            return Ok(());
        }
        fs::create_dir_all(&self.dir)?;
        let mut file = fs::File::options().create(true).append(true).open(self.dir.join(self.owner.name()))?;
        writeln!(file, "{}", engine.display()).and_then(|()| file.sync_data())
    }

    /// Removes the containers of the daemons that have died.
    pub async fn remove_orphans(self) {
        /// A killed daemon seems alive until its workers have finished the step that they are at.
        const PAUSES: [u64; 3] = [0, 2, 20];
        for seconds in PAUSES {
            if self.stopping.run_until_cancelled(tokio::time::sleep(Duration::from_secs(seconds))).await.is_none() {
                return;
            }
            let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
            let daemons: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
            for daemon in daemons.iter().filter(|daemon| !self.owner.is_alive(daemon)) {
                self.remove_containers_of(daemon).await;
            }
        }
    }

    /// Removes whatever is left of this daemon's own.
    pub async fn remove_own(&self) {
        self.remove_containers_of(self.owner.name()).await;
    }

    /// Removes a daemon's containers, and then its file. If an engine fails, the file stays for the next start.
    async fn remove_containers_of(&self, daemon: &str) {
        for engine in self.engines(daemon).iter().filter(|engine| engine.exists()) {
            let removed = match engine::list(engine, &label(daemon)).await {
                Ok(left) if !left.is_empty() => engine::remove(engine, &left).await,
                listed => listed.map(drop),
            };
            if let Err(error) = removed {
                return tracing::warn!(%error, daemon, "containers could not be removed");
            }
        }
        let _ = fs::remove_file(self.dir.join(daemon));
    }

    fn engines(&self, daemon: &str) -> Vec<PathBuf> {
        fs::read_to_string(self.dir.join(daemon)).unwrap_or_default().lines().map(PathBuf::from).collect()
    }
}

fn label(daemon: &str) -> String {
    format!("palier.daemon={daemon}")
}
