//! What a person can approve beyond one call: "for this session", or "always, in this workspace".

use std::fmt;
use std::path::PathBuf;

use crate::hosts::Hosts;
use crate::level::{Action, Tool};

/// One thing beyond its profile that a command can ask for. Paths are absolute and canonical.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading a directory.
    Read(PathBuf),
    /// Reading and writing a directory.
    Write(PathBuf),
    /// Reaching a host.
    Host(Hosts),
    /// Connecting to a Unix socket.
    Socket(PathBuf),
}

impl Access {
    /// Whether whoever has this needs no further yes for `other`.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Read(dir) | Self::Write(dir), Self::Read(path)) | (Self::Write(dir), Self::Write(path)) => {
                path.starts_with(dir)
            }
            (Self::Host(hosts), Self::Host(wanted)) => hosts.covers(wanted),
            (Self::Socket(socket), Self::Socket(wanted)) => socket == wanted,
            _ => false,
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(path) => write!(f, "reading {}", path.display()),
            Self::Write(path) => write!(f, "reading and writing {}", path.display()),
            Self::Host(hosts) if hosts.is_open() => f.write_str("the whole network"),
            Self::Host(hosts) => write!(f, "connecting to {hosts}"),
            Self::Socket(path) => write!(f, "the socket {}", path.display()),
        }
    }
}

/// What one grant covers. It never overrides a deny rule.
///
/// Its `Display` holds text from an agent: escape it before showing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every call of a tool.
    Tool(Tool),
    /// Simple commands that start with these words.
    Prefix(Vec<String>),
    /// One command line, byte for byte.
    Command {
        /// The command line.
        command: String,
        /// The hash of its input, if it had any: to an interpreter, the input is the program.
        stdin: Option<blake3::Hash>,
    },
    /// One access.
    Access(Access),
    /// One set of variables, kept or given with `env`, by its hash. It allows no command, but lets the rules for commands apply.
    Variables(blake3::Hash),
}

impl Scope {
    /// Whether it is a standing yes for `action`.
    pub fn covers(&self, action: Action) -> bool {
        matches!(self, Self::Tool(tool) if action.is_approved_with(*tool))
    }

    pub(crate) fn rule(&self) -> String {
        match self {
            // The audit log has the command already, and can redact it there.
            Self::Command { .. } => "session grant: this exact command".to_owned(),
            _ => format!("session grant: {self}"),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tool(tool) => write!(f, "every {tool} call"),
            Self::Prefix(words) => write!(f, "commands that start with `{}`", words.join(" ")),
            Self::Command { command, stdin: None } => write!(f, "exactly `{command}`"),
            Self::Command { command, stdin: Some(_) } => write!(f, "exactly `{command}`, with the same input"),
            Self::Access(access) => access.fmt(f),
            Self::Variables(hash) => {
                write!(f, "commands that are allowed, with these kept variables ({:.8})", hash.to_hex())
            }
        }
    }
}
