//! The launcher and its commands.
//!
//! ```text
//! daemon ── host ── monitor ── bash
//! ```
//!
//! A process under Landlock can never mount, so the **host** stays unconfined. It holds the session's namespaces and
//! its prepared root, reads nothing that a command wrote, and forks **monitors**. A monitor mounts a set of masks.
//! For each command it forks the process that confines itself and becomes `bash`, is its
//! [supervisor](palier_supervisor), and later ends whatever is left.
//!
//! All of that happens before the command is known, and a monitor is used again for as long as its masks are current.
//! So a call finds `bash` already running.

mod cgroup;
mod command;
mod home;
mod host;
mod masks;
mod monitor;
pub mod mounts;
mod placeholders;
pub mod pointers;
mod preview;
mod public;
mod root;
mod running;
mod setup;
mod shared;
mod variables;
mod view;
mod watch;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use command::{Streams, noted_cwd};
pub use home::LINKS_RECORD;
pub use host::serve;
use palier_sandbox::{Abi, Isolation, Network};
use palier_supervisor::Interception;
use palier_workspace::{Masks, Repository, ShellFiles, path_bytes};
pub use preview::layer_of;
pub use running::resize;
pub use running::{Bounds, Running, adopt_children};
use serde::{Deserialize, Serialize};
pub use setup::remove_tree;
pub use shared::allow_reading;
pub use variables::{VariableChanges, Variables};
pub use view::{Exposure, Reach, View};
pub use watch::descendants;

use palier_supervisor::CommandContext;

pub use palier_supervisor::{Error, Result};

/// What a launcher is for. It answers with a `Result<Ready, Unready>`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    /// The tier.
    pub isolation: Isolation,
    /// Whether commands share the host's network.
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
    /// Whether some commands need a person's yes.
    pub asks: bool,
    /// Files, and the variables to take from each.
    pub env_from: Vec<(PathBuf, Vec<String>)>,
    /// The homes, which are never exposed whole.
    pub homes: Vec<PathBuf>,
    /// Palier's own directories, which are never exposed at all.
    pub own_dirs: Vec<PathBuf>,
    /// The directories elsewhere that a person, and no agent, has pointed the repository to.
    #[serde(with = "path_bytes::list")]
    pub trusted_git_dirs: Vec<PathBuf>,
    /// The same as git spells them.
    #[serde(with = "path_bytes::list")]
    pub git_spellings: Vec<PathBuf>,
    /// Where the host keeps things.
    pub places: Places,
    /// The limits on each command.
    pub limits: Limits,
    /// A cgroup under which each command gets one of its own.
    pub cgroup: Option<PathBuf>,
}

/// The directories that Palier provides. Their paths are canonical.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Places {
    /// Palier's store, which holds `lasting` and `session`.
    pub state: PathBuf,
    /// The workspace's own, which lasts between sessions. The commands' home is in it.
    pub lasting: PathBuf,
    /// The session's own, which the host makes and removes. Commands see `support` in it, read-only.
    pub session: PathBuf,
    /// The commands' temporary directory. Without namespaces, the host makes and removes it.
    pub tmp: PathBuf,
}

impl Places {
    /// The commands' home. They can change all that is in it, but cannot replace it.
    pub fn home(&self) -> PathBuf {
        self.lasting.join("private")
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

/// A limit that a command went over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExceededLimit {
    Memory,
    Processes,
    Cpu,
    Tmp,
}

/// A launcher that is ready. With it come handles on the commands' temporary directory and home, and then the proxy's
/// listening socket, if commands have a private network.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    /// The workspace's repository, as it was before any command ran.
    pub repository: Option<Repository>,
    /// What commands can reach.
    pub exposed: Vec<Exposure>,
    /// What the file tools get of that.
    pub files: ShellFiles,
    /// The commands' `HOME`.
    pub home: Option<std::ffi::OsString>,
    /// The variables taken from hidden files, to be redacted.
    pub secrets: Vec<(String, String)>,
    /// Why commands can have no supervisor, if they cannot.
    pub why_unsupervised: Option<String>,
    /// What could not be provided.
    pub warnings: Vec<String>,
}

/// A launcher that is not.
#[derive(Debug, Serialize, Deserialize)]
pub enum Unready {
    /// This machine does not give namespaces, for this reason. The other tier may work.
    NoNamespaces(String),
    /// Anything else.
    Failed(String),
}

/// Everything that the daemon can ask of a launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Fork a monitor, which takes the socket that comes with this. For a supervisor, its own socket and the workspace's
    /// lock follow. There is no answer.
    Prepare(Box<Preparation>),
    /// Listen on a port of the private loopback. The answer is a `Result<(), String>` and the sockets.
    Listen(u16),
    /// Have an empty file at each of these paths, in place of the last such list. A socket may come with this, which
    /// is closed when that is done.
    Placeholders(#[serde(with = "path_bytes::list")] Vec<PathBuf>),
}

/// What sets one monitor's commands apart from the session's others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparation {
    /// What to hide and protect.
    pub masks: Masks,
    /// What a person has granted.
    pub extra: Vec<Exposure>,
    /// The password with which the proxy gives this command more hosts.
    pub proxy_token: Option<String>,
    /// What its supervisor hears, if it has one.
    pub interception: Option<Interception>,
    /// Whether it gets a terminal.
    pub terminal: bool,
    /// Makes it a preview, which has one command and gets no grant, not even those in `extra`.
    pub preview: Option<Layers>,
}

/// Where a preview's writes go. The daemon removes these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layers {
    /// A directory for this preview alone.
    pub dir: PathBuf,
}

/// How far a preview's command tried to go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reached {
    /// To nothing but its own servers.
    #[default]
    Nothing,
    /// To a port of the loopback on which nothing of its own listened.
    Loopback,
    /// To a host, the proxy or a granted socket.
    Out,
}

/// What the daemon tells a monitor. Closing the socket kills the command.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Run a command. It answers [`Report::Waiting`].
    Start {
        /// The command line.
        command: String,
        /// The working directory.
        #[serde(with = "path_bytes")]
        cwd: PathBuf,
        /// Whether it reads from the input pipe, rather than from `/dev/null`.
        has_input: bool,
        /// What earlier commands have left, if the session keeps variables.
        variables: Option<Variables>,
        context: CommandContext,
    },
    /// Signal the command's process group.
    Signal(i32),
    /// Give its terminal these rows and columns, where the daemon does not hold the master side.
    Resize((u16, u16)),
    /// End the command and all that it started: politely, and soon after by force.
    Stop,
}

/// What a monitor tells the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// A shell waits for its command. The pipes of its output, error and input come with this, or else the master
    /// side of its terminal.
    Waiting,
    /// The command could not be confined, so it did not run.
    Failed(String),
    /// The command and all that it started have ended.
    Ended(Ending),
}

/// How a command ended.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    /// Whether every process is gone, so that the monitor can take another command.
    pub is_clean: bool,
    /// The exit code, or 128 plus the number of a signal.
    pub code: i32,
    /// The names of the processes that it left behind, which were killed.
    pub leftovers: Vec<String>,
    /// The directory in which the shell ended, by its own account.
    #[serde(with = "path_bytes::option")]
    pub cwd: Option<PathBuf>,
    /// What it did to the kept variables.
    pub variables: VariableChanges,
    /// The limit that it went over.
    pub exceeded_limit: Option<ExceededLimit>,
    /// For a preview, what it reached for.
    pub reached: Reached,
}
