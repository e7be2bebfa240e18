//! The configuration that routes coding agents through Palier.
//!
//! Each host has a function that makes a [`Plan`] and changes nothing. [`Plan::write`] installs one.

mod claude;
mod codex;
mod files;
mod server;
mod vibe;

use std::io;
use std::path::PathBuf;

use palier_policy::{CatalogError, Config, Dirs, Env, ResolveError};

pub use claude::claude;
pub use codex::codex;
pub use files::File;
pub use vibe::vibe;

/// What to set up, and the surroundings in which `palier setup` runs.
pub struct Request {
    /// A profile's name, or the path of its file.
    pub agent: String,
    /// The canonical directory in which profiles are looked up.
    pub workspace: PathBuf,
    /// Whether the agent works there wherever its host is started.
    pub fixed_workspace: bool,
    /// Whether approvals go to the host's own dialog, where it has one.
    pub elicitation: bool,
    /// The absolute path of `palier`.
    pub program: PathBuf,
    pub dirs: Dirs,
    pub config: Config,
    pub env: Env,
}

/// A host's configuration.
pub struct Plan {
    /// The configuration itself.
    pub text: String,
    /// The files that install it, in the order in which to write them. Empty if the user has to.
    pub files: Vec<File>,
    /// How to use it, and what stays unconfined.
    pub notes: Vec<String>,
}

impl Plan {
    /// Writes each file that is not as it should be. Each is replaced whole or not at all.
    pub fn write(&self) -> Result<(), Error> {
        self.files.iter().filter(|file| !file.is_current()).try_for_each(File::write)
    }
}

/// Why there is no configuration.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Profile(#[from] CatalogError),
    #[error(transparent)]
    Rights(#[from] ResolveError),
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    /// Going on would lose something, or give an agent more than it has.
    #[error("{0}")]
    Refused(String),
}
