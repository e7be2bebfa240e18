//! What a confined command needs of its user's toolchains, caches and settings, without their credentials.
//!
//! Commands have a home of their own, which lasts with the workspace. A [`Plan`] fills it: it names the parts of
//! the user's home that hold toolchains, copies settings with the credentials left out, and shares the user's package
//! caches without letting them be changed.
//!
//! [`plan`] can read every file of the user, so nothing that an agent can write, or once could, decides what it exposes.
//! [`prepare`], [`mirror_caches`] and [`link`] work in the commands' home, so they run confined like a command.

mod agent_state;
mod caches;
mod credentials;
mod dotenv;
mod environment;
mod git_masks;
mod home;
mod installs;
mod lasting;
mod lists;
mod packages;
mod prepare;
mod settings;
mod shims;
mod survey;
mod trust;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

pub use agent_state::AgentState;
pub use caches::Cache;
pub use credentials::exposes_credentials;
pub use dotenv::{assignments, dotenv};
pub use environment::lease_env;
pub use git_masks::{MASK, git_masks};
pub use home::{Link, link};
pub use lasting::lasting_dir;
pub use packages::Packages;
pub use prepare::{mirror_caches, prepare};
pub use trust::Credentials;

/// Variables, by name.
pub type Env = BTreeMap<String, OsString>;

/// A session, as far as its tools are concerned. Every path is absolute and canonical.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    /// The client's whole environment.
    pub env: &'a BTreeMap<String, String>,
    /// Whether the profile adds a variable of this name to the allow-list.
    pub extra_env: &'a dyn Fn(&str) -> bool,
    /// The homes, which are never exposed whole. The first stands in if the client has no `HOME`.
    pub homes: &'a [PathBuf],
    /// Palier's own directories, which are never exposed at all.
    pub never_expose: &'a [PathBuf],
    /// The workspace.
    pub workspace: &'a Path,
    /// The top of the checkout that holds the workspace. Other sessions' agents may have written anywhere in it.
    pub checkout: Option<&'a Path>,
    /// Git's directory, if commands cannot write it.
    pub read_only_git_dir: Option<&'a Path>,
    /// Palier's store, where [`lasting_dir`] tells which directories have been writable workspaces.
    pub state: &'a Path,
    /// Whatever else commands can write: git's directories and the profile's grants. No link in them is followed.
    pub writable: &'a [PathBuf],
    /// The workspace, its checkout and the grants, also as they were spelled. `~` must lead to those in the home.
    pub granted: &'a [PathBuf],
    /// The commands' home, which they can write.
    pub home: &'a Path,
    /// Whether some commands need a yes, while others that only seem harmless may not.
    pub asks: bool,
    /// The commands' temporary directory.
    pub tmp: &'a Path,
    /// Where [`Plan::files`] go. Commands can read it and run what is in it, but not write it.
    pub support: &'a Path,
    /// Whether commands have a root of their own, in which what is not exposed does not exist.
    pub has_mounts: bool,
    /// What commands can reach.
    pub network: Network,
    /// Where commands find the session's proxy, if it has one.
    pub proxy: Option<SocketAddr>,
    /// ssh-agent's socket, if it is granted.
    pub ssh_agent: Option<&'a Path>,
    /// Absent if the session has none.
    pub credentials: Option<Credentials<'a>>,
    /// Absent if commands can change nothing that lasts.
    pub packages: Option<Packages<'a>>,
    /// Empty unless the session is for a wrapped agent.
    pub agent_state: AgentState<'a>,
}

/// How much of the network a session has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    /// No host is granted. Package managers are told so, and use their caches instead of retrying.
    Off,
    /// Some hosts are granted.
    Hosts,
    /// Commands share the host's network.
    Open,
}

/// How to set up a session's commands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Their whole environment.
    pub env: Env,
    /// What they may read and run, beyond `/usr`. Each path exists, and may lead through links.
    #[serde(with = "path_bytes::list")]
    pub read: Vec<PathBuf>,
    /// Where other sessions' agents can write. No path in `read` had a link there, so one that has now is planted.
    #[serde(with = "path_bytes::list")]
    pub distrusted: Vec<PathBuf>,
    /// What belongs in the support directory.
    pub files: Vec<File>,
    /// The user's caches, which are also in `read`.
    pub caches: Vec<Cache>,
    /// Where the commands' home leads into the user's.
    pub links: Vec<Link>,
    /// The user's home, canonical.
    #[serde(with = "path_bytes")]
    pub real_home: PathBuf,
    /// What had to be left out, and what the user can do about it.
    pub warnings: Vec<String>,
    /// If the session has credentials, the authorities that the user trusts, in PEM.
    pub trusted: Vec<u8>,

    #[serde(with = "path_bytes")]
    workspace: PathBuf,
    #[serde(with = "path_bytes")]
    home: PathBuf,
    /// The user's home as the client spelled it.
    #[serde(with = "path_bytes")]
    spelled_home: PathBuf,
    #[serde(with = "path_bytes")]
    support: PathBuf,
    /// Settings for the commands' home.
    seeds: Vec<File>,
    /// Copies there whose originals are gone, as after a logout.
    #[serde(with = "path_bytes::list")]
    withdrawn: Vec<PathBuf>,
    /// Places there, each with the directory that it is to lead to.
    state_links: Vec<(OsString, OsString)>,
    /// The repository's LFS objects, if LFS cannot write beside them.
    #[serde(with = "path_bytes::option")]
    lfs_objects: Option<PathBuf>,
    /// The client's `git`, which only commands may run.
    #[serde(with = "path_bytes::option")]
    git: Option<PathBuf>,
}

/// A file to write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// Its relative path, whose parent directories may need making.
    #[serde(with = "path_bytes")]
    pub name: PathBuf,
    /// Its contents.
    pub bytes: Vec<u8>,
    /// Whether it is a program.
    pub executable: bool,
}

impl File {
    fn data(name: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), bytes: bytes.into(), executable: false }
    }
}

/// Works out what a session's commands get. It changes nothing, and runs only the system's `git config`.
pub fn plan(input: &Input<'_>) -> Plan {
    let mut survey = survey::Survey::new(input);
    environment::inherit(&mut survey);
    installs::expose(&mut survey);
    caches::share(&mut survey);
    settings::copy(&mut survey);
    shims::add(&mut survey);
    environment::redirect(&mut survey);
    packages::add(&mut survey);
    trust::add(&mut survey);
    agent_state::add(&mut survey);
    home::plan_links(&mut survey);
    survey.finish()
}
