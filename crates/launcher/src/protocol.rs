//! What the daemon and a launcher say to each other.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use palier_channel::Reply;
use palier_sandbox::{Abi, Isolation, Network, Role};
use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

use crate::Stamps;

/// What a launcher is for. It answers with a `Result<Ready, Unready>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    /// The tier.
    pub isolation: Isolation,
    /// Whether commands share the launcher's network.
    pub network: Network,
    /// The workspace.
    pub workspace: Exposure,
    /// The workspace as the client spelled it.
    pub spelling: PathBuf,
    /// The profile's grants.
    pub grants: Vec<Exposure>,
    /// The grants as the profile spelled them, so that the links on the way are there too.
    pub grant_spellings: Vec<PathBuf>,
    /// The client's whole environment.
    pub client_env: BTreeMap<String, String>,
    /// The names in it that the profile adds to the allow-list.
    pub granted_env: Vec<String>,
    /// Whether the profile grants any host.
    pub has_hosts: bool,
    /// Whether it grants the mirrors of system packages.
    pub has_mirrors: bool,
    /// Present if the session has credentials.
    pub credentials: Option<Credentials>,
    /// Present if the session is for a wrapped program.
    pub wrapped: Option<Wrapped>,
    /// Whether some commands need a person's yes.
    pub asks: bool,
    /// Files, and the variables to take from each.
    pub env_from: Vec<(PathBuf, Vec<String>)>,
    /// The user's and their group's lines for [`ACCOUNT_FILES`](crate::ACCOUNT_FILES), if the system knows them.
    pub account: [Option<String>; 2],
    /// The homes, which are never exposed whole.
    pub homes: Vec<PathBuf>,
    /// Palier's own directories, which are never exposed at all.
    pub own_dirs: Vec<PathBuf>,
    /// Git's directory, which commands can write if they can write the workspace.
    #[serde(with = "path_bytes::option")]
    pub git_dir: Option<PathBuf>,
    /// The directories elsewhere that a person, and no agent, has pointed the repository to.
    #[serde(with = "path_bytes::list")]
    pub trusted_git_dirs: Vec<PathBuf>,
    /// The same as git spells them.
    #[serde(with = "path_bytes::list")]
    pub git_spellings: Vec<PathBuf>,
    /// Where the launcher keeps things.
    pub places: Places,
    /// The limits on each command.
    pub limits: Limits,
    /// A cgroup under which each command gets one of its own.
    pub cgroup: Option<PathBuf>,
}

impl Spec {
    /// The commands' role.
    pub fn role(&self) -> Role {
        Role::Command(self.isolation, self.network)
    }

    /// Where commands find the proxy, if they have one. It is not on `localhost`, where it could take a port
    /// that a grant forwards or a test wants.
    pub fn proxy(&self) -> Option<SocketAddr> {
        self.role().has_proxy().then_some((Ipv4Addr::new(127, 0, 31, 28), 31280).into())
    }

    /// What commands reach whatever the profile and the plan say: the workspace, their home, their system packages and
    /// the support directory.
    pub fn provided(&self) -> Vec<Exposure> {
        let own = [self.places.home()]
            .into_iter()
            .chain(self.places.packages())
            .map(|path| Exposure { path, reach: Reach::Write });
        own.chain([self.workspace.clone(), Exposure { path: self.places.support(), reach: Reach::Read }]).collect()
    }

    /// The directories of the host that the launcher makes for the commands' temporary files.
    pub fn scratch_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        self.isolation.is_on_host().then_some(&self.places.tmp).into_iter().chain(&self.places.shm)
    }

    /// Whether `path` lies in one of Palier's own directories.
    pub fn is_own(&self, path: &Path) -> bool {
        self.own_dirs.iter().any(|dir| path.starts_with(dir))
    }
}

/// What commands need in order to use a session's credentials. The placeholders are in [`Spec::client_env`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credentials {
    /// The certificate of the session's authority, in PEM.
    pub authority: String,
    /// Each start of a URL, with the placeholder that git is to send there.
    pub passwords: Vec<(String, String)>,
    /// The ports of the host's loopback that are sent a value. No command may listen there in the service's place.
    pub ports: Vec<u16>,
}

/// What a wrapped program's home gets of the user's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wrapped {
    /// Each file or directory, with its place in the home.
    pub state: Vec<(PathBuf, PathBuf)>,
    /// Texts that no copy may hold, each with what stands in for it.
    pub replacements: Vec<(String, String)>,
}

/// The directories that Palier provides. Their paths are canonical.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Places {
    /// Palier's store, which holds `lasting` and `session`.
    pub state: PathBuf,
    /// The workspace's own, which lasts between sessions.
    pub lasting: PathBuf,
    /// What holds the commands' home: `lasting`, or a directory in it for one wrapped program, whose login is not for others.
    pub home_holder: PathBuf,
    /// The session's own, which the launcher makes and removes. Commands see `support` in it, read-only.
    pub session: PathBuf,
    /// The commands' temporary directory. Without namespaces, the launcher makes and removes it.
    pub tmp: PathBuf,
    /// The same for shared memory, if a supervisor leads `/dev/shm` to a directory other than `tmp`.
    pub shm: Option<PathBuf>,
}

impl Places {
    /// The commands' home. They can change all that is in it, but cannot replace it.
    pub fn home(&self) -> PathBuf {
        self.home_holder.join("private")
    }

    /// The workspace's layer of system packages, unless nothing of the session lasts.
    pub fn packages(&self) -> Option<PathBuf> {
        (self.lasting != self.session).then(|| self.lasting.join("system"))
    }

    /// Shims, masks and credential-free copies of the user's configuration.
    pub fn support(&self) -> PathBuf {
        self.session.join("support")
    }
}

/// What one command may use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes of memory.
    pub memory: u64,
    /// Whether the profile chose `memory`. Only then is it also an rlimit, which breaks sanitizers at any value.
    pub memory_chosen: bool,
    /// Processes and threads.
    pub processes: u64,
    /// Seconds of processor time.
    pub cpu_seconds: Option<u64>,
    /// Bytes of temporary files, for the whole session.
    pub tmp: u64,
}

/// How far commands can go with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reach {
    /// Read and execute.
    Read,
    /// Also create, change, rename and delete.
    Write,
    /// Connect to the socket.
    Socket,
}

/// A file, or a directory with all that is beneath it, that commands can reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exposure {
    /// Its canonical path.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// How far.
    pub reach: Reach,
}

impl Exposure {
    /// Whether a mount of this makes one of `other` needless.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        other.path.starts_with(&self.path) && (self.reach == Reach::Write || other.reach != Reach::Write)
    }
}

/// A launcher that is ready. With it come handles on the commands' temporary directory and home, and then the proxy's
/// listening socket, if there is a proxy.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ready<F> {
    /// What else the planner has found.
    pub found: F,
    /// What commands can reach.
    pub exposed: Vec<Exposure>,
    /// The commands' `HOME`.
    pub home: Option<OsString>,
    /// The variables taken from hidden files, to be redacted.
    pub secrets: Vec<(String, String)>,
    /// Why commands can have no supervisor, if they cannot.
    pub why_unsupervised: Option<String>,
    /// What tells that files in `/etc` have been replaced.
    pub etc: Stamps,
    /// Whether any cache has an overlay.
    pub has_overlays: bool,
    /// What could not be provided.
    pub warnings: Vec<String>,
}

/// A launcher that is not.
#[derive(Debug, Serialize, Deserialize)]
pub enum Unready {
    /// This machine does not give what the spec's isolation needs, for this reason. A weaker one may work.
    Unavailable(String),
    /// Anything else.
    Failed(String),
}

/// Everything that the daemon can ask of a launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Fork a monitor, which takes the socket that comes with this. If there is an error before it is confined, that is
    /// the first frame on the socket.
    Monitor(Box<Preparation>),
    /// Listen for commands that connect to this port of the loopback. The sockets come with the answer.
    Listen(u16, Reply<()>),
    /// Make a TCP socket in the commands' network, with which the daemon can reach this address. It goes with the
    /// answer to the socket that comes with this.
    Socket(std::net::SocketAddr, Reply<()>),
    /// Have an empty file at each of these paths, in place of the last such list. The answer goes to the socket that comes
    /// with this, so the daemon can stop waiting for it.
    Placeholders(#[serde(with = "path_bytes::list")] Vec<PathBuf>, Reply<()>),
    /// A command has ended, so have the caches' overlays forget what it looked up. There is no answer.
    RefreshOverlays,
}

/// How one monitor's confinement differs from that of the session's others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparation {
    pub masks: Masks,
    /// What a person has granted beyond the profile.
    pub extra: Vec<Exposure>,
    /// [`Ready::etc`], renewed.
    pub etc: Stamps,
    /// Whether its first command gets a terminal.
    pub terminal: bool,
    /// Makes it a preview, which has one command and gets no grant, not even those in `extra`.
    pub preview: Option<Layers>,
}

/// What is hidden or held in place in the exposed directories, by mounts or by a supervisor. Each list is sorted, with no link above a path's last name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Masks {
    /// What commands must not read.
    #[serde(with = "path_bytes::list")]
    pub hidden: Vec<PathBuf>,
    /// What they must not change.
    #[serde(with = "path_bytes::list")]
    pub read_only: Vec<PathBuf>,
    /// The directories that they must not rename, since that would move a file out from under its mask.
    #[serde(with = "path_bytes::list")]
    pub pinned: Vec<PathBuf>,
}

/// Where a preview's writes go. The daemon removes these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers {
    /// A directory for this preview alone.
    pub dir: PathBuf,
    /// The directories that commands can change, and that are another user's or another group's.
    #[serde(with = "path_bytes::list")]
    pub foreign_dirs: Vec<PathBuf>,
}
