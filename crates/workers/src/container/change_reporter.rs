//! The change reporter: tells the daemon what has changed in the copy of the workspace.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use palier_types::{Batch, Entry, Hash, NoStore, Stamp, State, UndoStore, Why};
use palier_workspace::undo::{Authors, BacklogPart, Checkpoint};
use palier_workspace::{Workspace, WorkspaceSpec};

use super::Report;
use crate::Result;
use palier_channel::Channel;

pub fn serve(socket: &Channel, spec: &WorkspaceSpec) -> Result<()> {
    let daemon = Daemon { socket, known: Mutex::default() };
    while let Some(page) = socket.receive::<Vec<Entry>>()?.filter(|page| !page.is_empty()) {
        daemon.known().extend(page.into_iter().map(|entry| (entry.path, entry.state)));
    }
    let _ = std::fs::create_dir_all(&spec.path);
    let workspace = Workspace::open_watched(spec)?;
    let mut checkpoint = Checkpoint::resume(&workspace, &daemon)?;
    let identity = || spec.path.symlink_metadata().map(|found| (found.dev(), found.ino())).ok();
    let followed = identity();
    // No event tells that a directory which is held open has been replaced. The daemon then starts another change reporter.
    while let Some(depth) = socket.receive()?.filter(|_| identity() == followed) {
        let updated = checkpoint.update(&workspace, &daemon, depth, Authors::Anyone, &BacklogPart::Nothing);
        socket.send(&Report::End(updated.as_ref().map(drop).map_err(ToString::to_string)))?;
        updated?;
    }
    Ok(())
}

/// Stands where the store would, and passes on only what the daemon does not know.
struct Daemon<'a> {
    socket: &'a Channel,
    known: Mutex<BTreeMap<PathBuf, State>>,
}

impl Daemon<'_> {
    fn known(&self) -> MutexGuard<'_, BTreeMap<PathBuf, State>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl UndoStore for Daemon<'_> {
    fn save(&self, batch: Batch) -> io::Result<()> {
        let (mut known, mut contents) = (self.known(), batch.blobs.into_iter());
        let (mut entries, mut blobs) = (Vec::new(), Vec::new());
        for mut entry in batch.entries {
            let content = entry.state.blob().and_then(|_| contents.next());
            if let State::LeftOut { why: Why::Rebuildable, mark } = &mut entry.state {
                *mark = [0; 3];
            }
            let before = match entry.state {
                State::Absent => known.remove(&entry.path),
                _ => known.insert(entry.path.clone(), entry.state.clone()),
            };
            if before.unwrap_or_default() != entry.state {
                entries.push(entry);
                blobs.extend(content);
            }
        }
        if entries.is_empty() { Ok(()) } else { self.socket.send(&Report::Changed(entries, blobs)) }
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        NoStore.load(hash)
    }

    /// None is settled, so the first look reads every file.
    fn checkpoint(&self, after: &Path) -> io::Result<Vec<Entry>> {
        let entry = |(path, state): (&PathBuf, &State)| Entry {
            path: path.clone(),
            state: state.clone(),
            stamp: Stamp::default(),
            is_settled: false,
        };
        Ok(self.known().iter().filter(|(path, _)| *path > after).map(entry).collect())
    }

    fn is_disguised(&self, dir: &Path) -> io::Result<bool> {
        NoStore.is_disguised(dir)
    }
}
