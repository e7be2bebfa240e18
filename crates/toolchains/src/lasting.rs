//! The directory that Palier keeps for each workspace that commands could write.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Where in Palier's `state` the canonical `workspace` has its lasting directory.
///
/// It is made before the first command runs, so it is also the record that an agent may have left links there.
pub fn lasting_dir(state: &Path, workspace: &Path) -> PathBuf {
    state.join("workspaces").join(&blake3::hash(workspace.as_os_str().as_bytes()).to_hex()[..24])
}
