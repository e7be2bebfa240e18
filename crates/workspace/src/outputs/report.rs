//! What a preview did to one tree, counted and named.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use palier_types::{escape, words};
use serde::{Deserialize, Serialize};

use crate::{guard::file_name, path_bytes};

/// How long a list here grows.
pub(super) const MAX_LISTED: usize = 1000;

/// What a preview did to one tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TreeReport {
    /// How many files and links an install writes.
    pub written: u64,
    /// How many it removes.
    pub removed: u64,
    /// Whether anything changes that nobody is asked about.
    pub has_outputs: bool,
    /// The packages that it installs.
    pub(super) packages: BTreeSet<String>,
    /// The first few of the paths that it changes, relative to the tree.
    pub(super) paths: Vec<String>,
    /// What is protected or secret, and so is left as it is.
    #[serde(with = "path_bytes::list")]
    pub refused: Vec<PathBuf>,
    /// What someone has changed since the command began.
    #[serde(with = "path_bytes::list")]
    pub conflicts: Vec<PathBuf>,
    /// Why the tree could not be read or written to its end.
    pub failure: Option<String>,
    /// Whether its files were moved into place, as far as `failure` allows.
    pub is_kept: bool,
}

impl TreeReport {
    /// Whether a person must say yes to it.
    pub fn is_effect(&self) -> bool {
        self.written + self.removed > 0
    }

    /// Names what an install is made of: "installs left-pad, react", or else "changes bin/tool".
    pub fn contents(&self) -> Option<String> {
        let packages = words::some_of(self.packages.iter().cloned()).map(|list| format!("installs {list}"));
        let unnamed = (self.written + self.removed).saturating_sub(self.paths.len() as u64);
        let more = if unnamed > 0 { format!(" and {unnamed} more") } else { String::new() };
        packages.or_else(|| self.is_effect().then(|| format!("changes {}{more}", self.paths.join(", "))))
    }

    pub(super) fn count_written(&mut self, top: &Path, path: &Path) {
        self.written += 1;
        self.packages.extend(package_of(path).filter(|_| self.packages.len() < MAX_LISTED));
        self.name(top, path);
    }

    pub(super) fn count_removed(&mut self, top: &Path, path: &Path) {
        self.removed += 1;
        self.name(top, path);
    }

    fn name(&mut self, top: &Path, path: &Path) {
        if self.paths.len() < words::NAMED {
            self.paths.push(words::path(top, path));
        }
    }
}

/// The package whose manifest a file is, for npm and for Python.
fn package_of(file: &Path) -> Option<String> {
    let dir = file.parent()?;
    let package = match file_name(file).to_str()? {
        "METADATA" => file_name(dir).to_str()?.strip_suffix(".dist-info")?.replacen('-', " ", 1),
        "package.json" => {
            let (_, name) = dir.to_str()?.rsplit_once("/node_modules/")?;
            (name.matches('/').count() == usize::from(name.starts_with('@'))).then(|| name.to_owned())?
        }
        _ => return None,
    };
    Some(escape::line(&package))
}
