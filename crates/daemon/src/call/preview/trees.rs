//! A preview's layers, and the trees in them that the store does not take.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use palier_launcher::{layer_of, remove_tree};
use palier_types::words;
use palier_workspace::outputs::{Action, Layers, Purpose, Tree};
use palier_workspace::undo::LayerScan;

use crate::history::History;
use crate::previews::Outputs;
use crate::shell::Shell;
use crate::task::spawn_blocking;

/// The directory of a preview's layers. Whatever is still there is removed with this.
pub struct Scratch {
    pub layers: Layers,
}

impl Scratch {
    /// For a command that is about to begin.
    pub fn new(dir: PathBuf) -> Self {
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Self { layers: Layers { dir, began, trees: Vec::new() } }
    }

    /// Finds out what the command did in its home, in `/tmp` and among the `scan`'s outputs, and notes the trees that changed.
    pub async fn inspect(&mut self, history: &History, shell: &Shell, scan: &LayerScan) -> io::Result<Outputs> {
        let (dir, places) = (&self.layers.dir, &shell.spec().places);
        let own = [(places.home(), Purpose::Home), (places.tmp.clone(), Purpose::Tmp)].map(|(path, purpose)| Tree {
            layer: layer_of(dir, &path),
            path,
            purpose,
            is_replaced: false,
            inode: None,
        });
        let is_written = |tree: &Tree| !tree.layer.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let trees = scan.outputs.iter().cloned().chain(own.into_iter().filter(is_written));
        let within = |tree: Tree| Some(Tree { layer: tree.layer.strip_prefix(dir).ok()?.to_owned(), ..tree });
        self.layers.trees = trees.filter_map(within).collect();
        let handles = shell.scratch.get();
        let outputs = Outputs::process(history, &self.layers, Some(handles.tmp()), Action::Inspect).await?;
        self.layers.trees = outputs.changed().cloned().collect();
        Ok(outputs)
    }

    /// Says which build outputs go with the layers.
    pub fn unkept(&self, workspace: &Path) -> Option<String> {
        let dirs = self.layers.trees.iter().filter(|tree| tree.purpose.is_in_workspace());
        words::some_of(dirs.map(|tree| words::path(workspace, &tree.path))).map(|dirs| {
            format!("Its build outputs in {dirs} stay out of the workspace. To keep them, run it without `preview`.")
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let dir = std::mem::take(&mut self.layers.dir);
        spawn_blocking(move || remove_tree(&dir));
    }
}
