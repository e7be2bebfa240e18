//! What the proxy reports of each attempt to connect, and of each use of a credential.

use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// An attempt to reach a host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    /// The name or address that the command asked for, of bounded length. An IPv6 address is in brackets.
    pub host: String,
    /// The port that it asked for.
    pub port: u16,
    /// Whether the grants allow it. It may still have been [`Reason::Unreachable`].
    pub allowed: bool,
    /// Why it ended as it did.
    pub reason: Reason,
}

/// Why a connection was or was not made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The session's hosts cover it.
    Granted,
    /// A lease covers it.
    Lent,
    /// It is allowed, and the network failed.
    Unreachable(String),
    /// No grant covers the host and port.
    NotGranted,
    /// The name is granted, but leads only to addresses such as this, which need a grant of their own.
    PrivateAddress(SocketAddr),
    /// A lease would cover it, and the client was asked for the token. Some clients, git for one, always try without.
    TokenNeeded,
    /// No grant covers it, and a person has been asked for one.
    Asked,
}

impl Connection {
    pub(crate) fn new(host: &str, port: u16, reason: Reason) -> Self {
        let allowed = matches!(reason, Reason::Granted | Reason::Lent | Reason::Unreachable(_));
        // The host comes from the worker, and goes into the audit log and into results.
        Self { host: printable(host), port, allowed, reason }
    }

    /// The entry of `[palier] hosts` that would have allowed it, if it was refused for want of one.
    pub fn missing_grant(&self) -> Option<String> {
        match self.reason {
            Reason::NotGranted | Reason::Asked if matches!(self.port, 80 | 443) => Some(self.host.clone()),
            Reason::NotGranted | Reason::Asked => Some(format!("{}:{}", self.host, self.port)),
            Reason::PrivateAddress(address) => Some(address.to_string()),
            _ => None,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Granted => f.write_str("granted"),
            Self::Lent => f.write_str("granted for one command"),
            Self::Unreachable(error) => write!(f, "granted, but not reached: {error}"),
            Self::NotGranted => f.write_str("not among this agent's hosts"),
            Self::PrivateAddress(address) => write!(f, "it leads to {}, which is not a public address", address.ip()),
            Self::Asked => f.write_str("the user has been asked to allow it, and has not answered yet"),
            Self::TokenNeeded => f.write_str("granted only to a command that sends its proxy credentials"),
        }
    }
}

/// A sentence for a model or a person, with the remedy.
impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.allowed { "" } else { " was refused" };
        write!(f, "{}:{}{verb}: {}.", self.host, self.port, self.reason)?;
        match self.missing_grant() {
            Some(grant) => write!(f, " Reaching it needs {grant:?} in the profile's [palier] hosts."),
            None => Ok(()),
        }
    }
}

/// A request that had a credential's placeholder in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Use {
    /// The credential's name.
    pub credential: String,
    pub method: String,
    /// The URL's path. Its query is left out, since it may hold another token.
    pub path: String,
    /// Whether the credential's `methods` and `paths` allow it. If not, it was not sent.
    pub allowed: bool,
}

/// A worker's text, fit for the log and for results.
pub(crate) fn printable(text: &str) -> String {
    text.chars().take(255).map(|c| if c.is_ascii_graphic() { c } else { '?' }).collect()
}
