//! What a session's commands get: the one allow-list from which both the mounts and the Landlock rules are made.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::path::{Component, Path, PathBuf};

use palier_sandbox::{Access, Rules};
use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

use crate::etc::is_etc;
use crate::public::allow_public;
use crate::{Error, Exposure, Reach, Result, Spec};

/// The devices that commands can use. `/dev/tty` is only ever a terminal of the command's own.
pub const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// Environment variables, by name.
pub type Env = BTreeMap<String, OsString>;

/// The planner's answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Everything that commands can reach. Sorted, so that a directory comes before what is in it.
    pub exposures: Vec<Exposure>,
    /// What that would be with no grant, for previews.
    pub ungranted: Vec<Exposure>,
    /// The symbolic links on the way to those, each with its text.
    pub links: Vec<(OsString, OsString)>,
    pub caches: Vec<Cache>,
    /// What goes in the support directory.
    pub files: Vec<SupportFile>,
    /// What a hidden file reads as.
    pub mask_text: String,
    /// The user's home, if it exists.
    #[serde(with = "path_bytes::option")]
    pub user_home: Option<PathBuf>,
    pub bash: CString,
    pub env: Env,
    /// The variables that `env_from` takes from hidden files. A preview does without them.
    pub secrets: Vec<(String, String)>,
    /// The user's threads that count against a command's `RLIMIT_NPROC` without being its own.
    pub other_threads: u64,
    /// What could not be provided.
    pub warnings: Vec<String>,
    /// In a preview's monitor, the granted paths that it does without.
    #[serde(skip)]
    pub withheld: Vec<PathBuf>,
    /// The exposure that holds the DNS settings. It is not in the root: each monitor mounts the file that is there by then.
    #[serde(skip)]
    pub resolver: Option<Exposure>,
}

/// One of the user's package caches, which is never written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cache {
    #[serde(with = "path_bytes")]
    pub user: PathBuf,
    /// Where commands find it.
    #[serde(with = "path_bytes")]
    pub at: PathBuf,
    /// The relative path under which an overlay keeps what commands add, unless it must have no overlay.
    pub layer: Option<String>,
}

/// A file in the support directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SupportFile {
    /// Its relative path.
    #[serde(with = "path_bytes")]
    pub name: PathBuf,
    pub bytes: Vec<u8>,
    pub executable: bool,
}

impl Plan {
    /// Refuses a plan that goes beyond the planner's say. To what the daemon has named, it may only add paths to read,
    /// and none that holds a home or touches Palier's own directories.
    pub fn check(&self, spec: &Spec) -> Result<()> {
        let git_dir = spec.git_dir.clone().map(|path| Exposure { path, reach: spec.workspace.reach });
        let named: Vec<_> = spec.provided().into_iter().chain(git_dir).collect();
        let may_read = |path: &Path| {
            let holds_private = spec.homes.iter().chain(&spec.own_dirs).any(|private| private.starts_with(path));
            path.strip_prefix("/").is_ok_and(is_plain)
                && (path.starts_with(spec.places.support())
                    || !spec.is_own(path) && (!holds_private || path.starts_with(&spec.workspace.path)))
        };
        let mut added = self.exposures.iter().filter(|it| !spec.grants.contains(it)).chain(&self.ungranted);
        let exposure = added.find(|it| !(named.contains(it) || it.reach == Reach::Read && may_read(&it.path)));
        // A cache is mounted in the commands' home or, for pnpm, where the user has it.
        let may_mount = |path: &Path| may_read(path) || path.strip_prefix(spec.places.home()).is_ok_and(is_plain);
        let is_sound = |cache: &Cache| {
            may_read(&cache.user) && may_mount(&cache.at) && cache.layer.iter().all(|name| is_plain(name.as_ref()))
        };
        match exposure.map(|it| &it.path).or(self.caches.iter().find(|it| !is_sound(it)).map(|it| &it.user)) {
            Some(path) => Err(Error::other(format!("the plan for commands would expose {path:?}, which it may not"))),
            None => Ok(()),
        }
    }

    /// The Landlock rules, but for those of `/etc`. With namespaces, the root adds those for the file systems that it makes.
    pub(crate) fn rules(&self, spec: &Spec) -> Result<Rules> {
        let mut rules = Rules::default();
        for exposure in self.exposures.iter().filter(|had| !self.is_decoy(had) && !is_etc(had)) {
            allow(exposure, &mut rules)?;
        }
        for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
            rules.allow(device, Access::Device)?;
        }
        if spec.isolation.is_on_host() {
            // A rule on /proc/self would cover one process. Landlock still keeps a command from the memory, the
            // environment and the descriptors of any process outside.
            rules.allow(Path::new("/proc"), Access::Read)?;
        }
        for dir in spec.scratch_dirs() {
            rules.allow(dir, Access::Full)?;
            rules.allow(dir, Access::Connect)?;
        }
        Ok(rules)
    }

    /// The exposures that need a mount of their own.
    pub(crate) fn mounts(&self, spec: &Spec) -> Vec<Exposure> {
        let mut mounts: Vec<Exposure> = Vec::new();
        for exposure in self.exposures.iter().filter(|it| self.resolver.as_ref() != Some(it)) {
            if self.is_decoy(exposure) || spec.is_own(&exposure.path) || !mounts.iter().any(|it| it.covers(exposure)) {
                mounts.push(exposure.clone());
            }
        }
        mounts
    }

    pub(crate) fn exposes(&self, path: &Path) -> bool {
        self.exposures.iter().any(|exposure| path.starts_with(&exposure.path))
    }

    fn is_decoy(&self, exposure: &Exposure) -> bool {
        exposure.reach == Reach::Socket && self.withheld.contains(&exposure.path)
    }
}

/// Whether `path` is relative and has no `..`, so that it stays beneath whatever it is joined to.
pub fn is_plain(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Adds the Landlock rule for an exposure.
pub fn allow(exposure: &Exposure, rules: &mut Rules) -> Result<()> {
    let access = match exposure.reach {
        Reach::Read if is_etc(exposure) => return allow_public(&exposure.path, rules).map(drop),
        Reach::Read => Access::Run,
        Reach::Write => Access::Full,
        Reach::Socket => Access::Connect,
    };
    Ok(rules.allow(&exposure.path, access)?)
}

/// Lets a worker read `path` as far as commands can.
pub fn allow_reading(path: &Path, rules: &mut Rules) -> Result<()> {
    allow(&Exposure { path: path.to_owned(), reach: Reach::Read }, rules)
}
