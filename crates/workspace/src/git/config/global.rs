//! The user's and the system's git config, which git obeys in every repository.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use nix::unistd::User;
use serde::{Deserialize, Serialize};

use super::files::{follow, locate};
use crate::path_bytes;

const SYSTEM_FILES: [&str; 2] = ["/etc/gitconfig", "/usr/local/etc/gitconfig"];

/// What the config outside any repository names. The daemon reads it, since a confined worker cannot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalGit {
    /// Its files and all that they include, whether or not they exist.
    #[serde(with = "path_bytes::list")]
    pub files: Vec<PathBuf>,
    /// Every `core.hooksPath` in them. A relative one names a directory in each repository.
    #[serde(with = "path_bytes::list")]
    pub hooks: Vec<PathBuf>,
    /// The scripts that their commands run. A relative one names a file in each repository.
    #[serde(with = "path_bytes::list")]
    pub scripts: Vec<PathBuf>,
}

impl GlobalGit {
    /// Reads the config of a client with this environment. It runs nothing, and opens only regular files.
    ///
    /// The usual files count even where a variable replaces them, since the user's next git may run without it.
    pub fn read(env: &BTreeMap<String, String>, home: Option<&Path>) -> Self {
        let named = |name: &str| env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let in_home = |name: &str| home.map(|home| home.join(name));
        let users = [
            in_home(".gitconfig"),
            in_home(".config/git/config"),
            named("XDG_CONFIG_HOME").map(|dir| dir.join("git/config")),
            named("GIT_CONFIG_GLOBAL"),
            named("GIT_CONFIG_SYSTEM"),
        ];
        let mut files = Vec::from_iter(users.into_iter().flatten().chain(SYSTEM_FILES.map(PathBuf::from)));
        let expand = |value: &Path| expand(value, home);
        let found = follow(files.clone(), |value, dir| Some(dir.join(expand(value)?)));
        files.extend(found.includes);
        let [hooks, scripts] = [found.hooks, found.scripts].map(|all| all.iter().filter_map(|it| expand(it)).collect());
        Self { files, hooks, scripts }
    }
}

/// A value with its `~` or `~user` replaced. An empty one names nothing.
fn expand(value: &Path, home: Option<&Path>) -> Option<PathBuf> {
    let mut names = value.iter();
    match names.next()?.to_str().and_then(|first| first.strip_prefix('~')).filter(|user| !user.is_empty()) {
        Some(user) => Some(User::from_name(user).ok()??.dir.join(names.as_path())),
        None => locate(value, Path::new(""), home),
    }
}
