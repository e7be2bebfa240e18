//! The kinds of process that are confined.

use serde::{Deserialize, Serialize};

use crate::Abi;

/// What kind of process is confined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A worker that reads files.
    Reader,
    /// A worker that also creates and modifies them.
    Editor,
    /// A worker that also deletes and renames them.
    Manager,
    /// A workspace worker that serves only masks. It also changes modes, to get at the files that it must set aside. No
    /// worker that takes paths from an agent may have this role or the next: Landlock does not confine `chmod`.
    Indexer,
    /// A workspace worker that serves undo too, or the installer. It also makes symbolic links, to put them back.
    Recorder,
    /// The parser of commands, which opens nothing.
    Parser,
    /// The launcher's planner, which reads files and follows many paths.
    Planner,
    /// The proxy, which carries bytes between the sockets that it is given.
    Proxy,
    /// The host's end of a container's tunnel, which does the same for sockets and pipes.
    Tunnel,
    /// The undo store, which also locks its database.
    Store,
    /// A command.
    Command(Isolation, Network),
}

/// What surrounds a command besides Landlock and seccomp, from the best to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Isolation {
    /// User, mount, pid and IPC namespaces, and a network namespace unless the network is open.
    Namespaces,
    /// A supervisor, which does the work of namespaces. The monitor may make the calls that it needs for that, and a
    /// second filter keeps its commands from making them by themselves.
    Supervised,
    /// Nothing.
    LandlockOnly,
}

impl Isolation {
    /// Whether commands see the host's own mounts, processes and network.
    pub fn is_on_host(self) -> bool {
        self != Self::Namespaces
    }
}

/// Whether a command shares the host's network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// It does not.
    Closed,
    /// It does.
    Open,
}

/// Whether a command can change the mode, owner, times and attributes of files. Landlock sees none of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metadata {
    /// Wherever mounts and file permissions let it.
    Changeable,
    /// Nowhere.
    Frozen,
}

impl Role {
    /// Whether the process has a network namespace with nothing in it but a loopback.
    pub fn has_private_network(self) -> bool {
        self == Self::Command(Isolation::Namespaces, Network::Closed)
    }

    /// Whether the process reaches the ports of its own session and a proxy, and nothing else.
    pub fn has_proxy(self) -> bool {
        matches!(self, Self::Command(Isolation::Namespaces | Isolation::Supervised, Network::Closed))
    }

    /// Whether the process may make Unix sockets: only where the host's own are out of its reach.
    pub fn has_unix_sockets(self, abi: Abi) -> bool {
        match self {
            Self::Command(Isolation::Namespaces, Network::Closed) | Self::Command(Isolation::Supervised, _) => true,
            // Abstract sockets belong to the network namespace, which here is the host's.
            Self::Command(Isolation::Namespaces, Network::Open) => abi.has_scopes(),
            Self::Command(Isolation::LandlockOnly, _) => abi.guards_socket_paths(),
            _ => false,
        }
    }
}
