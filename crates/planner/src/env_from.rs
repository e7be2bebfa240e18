//! The variables that a profile's `env_from` takes from files.

use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use palier_workspace::sys::{self, Opened};

const MAX_BYTES: usize = 1 << 20;

/// The named variables of each file. Whatever is missing gets a warning.
pub fn variables(sources: &[(PathBuf, Vec<String>)], warnings: &mut Vec<String>) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (file, names) in sources {
        match read(file) {
            Ok(bytes) => {
                let found = palier_toolchains::dotenv(&bytes, names);
                let missing = names.iter().filter(|name| found.iter().all(|(found, _)| found != *name));
                warnings.extend(missing.map(|name| format!("env_from: {file:?} does not set {name}")));
                variables.extend(found);
            }
            Err(error) => warnings.push(format!("env_from: cannot read {file:?}: {error}")),
        }
    }
    variables
}

/// The file may lie in the workspace, so this follows no link and never waits on a pipe.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Opened::at(sys::descend(AT_FDCWD, dir)?, name)?.bytes(MAX_BYTES)
}
