//! The `[listen]` and `[metrics]` tables of the config: what the daemon serves over TCP.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::dirs::Dirs;
use crate::document::{FileError, Item, values};
use crate::paths::absolute;

const KEYS: &[&str] = &[
    "address",
    "certificate",
    "key",
    "client_ca",
    "operator_ca",
    "workspaces",
    "profiles",
    "max_sessions",
    "max_calls",
    "max_store",
    "linger",
    "drain_timeout",
];

/// How remote clients are served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    /// Where the daemon listens.
    pub address: SocketAddr,
    /// The daemon's certificate, with its chain.
    pub certificate: PathBuf,
    /// The key of that certificate.
    pub key: PathBuf,
    /// The authorities of agents' clients.
    pub client_ca: PathBuf,
    /// The authorities of operators.
    pub operator_ca: Option<PathBuf>,
    /// The directories in which a client may name a workspace.
    pub workspaces: Vec<PathBuf>,
    /// The only profiles that a client may use, if they are limited.
    pub profiles: Option<Vec<String>>,
    /// What each identity may have.
    pub quota: Quota,
    /// How long a session outlasts its hold, so that a client whose connection broke can come back.
    pub linger: Duration,
    /// How long running calls have to finish when the daemon is told to stop.
    pub drain_timeout: Duration,
}

/// What one remote identity may have at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// Open sessions.
    pub sessions: u32,
    /// Calls in flight.
    pub calls: u32,
    /// Bytes of undo history, in the workspaces that it has changed.
    pub store: u64,
}

impl Listen {
    pub(crate) fn read(dirs: &Dirs, table: &Item<'_>) -> Result<Self, FileError> {
        let items = known(table, KEYS)?;
        let find = |key| items.iter().find(|item| item.key == key);
        let require = |key| find(key).ok_or_else(|| table.error(format!("needs `{key}`")));
        let file = |item: &Item<'_>| {
            absolute(dirs, item.string()?.trim()).map_err(|_| item.error("must be a path that starts with / or ~"))
        };
        let workspaces = find("workspaces").map(|item| item.list(|text| absolute(dirs, text)));
        Ok(Self {
            address: address(require("address")?)?,
            certificate: file(require("certificate")?)?,
            key: file(require("key")?)?,
            client_ca: file(require("client_ca")?)?,
            operator_ca: find("operator_ca").map(file).transpose()?,
            workspaces: workspaces.transpose()?.map(values).unwrap_or_default(),
            profiles: find("profiles").map(Item::strings).transpose()?.map(values),
            quota: Quota {
                sessions: find("max_sessions").map_or(Ok(64), |item| item.number(1))?,
                calls: find("max_calls").map_or(Ok(64), |item| item.number(1))?,
                store: find("max_store").map_or(Ok(2 << 30), Item::size)?,
            },
            linger: find("linger").map_or(Ok(Duration::from_secs(60)), Item::duration)?,
            drain_timeout: find("drain_timeout").map_or(Ok(Duration::from_secs(25)), Item::duration)?,
        })
    }
}

/// The address in a `[metrics]` table.
pub(crate) fn metrics_address(table: &Item<'_>) -> Result<SocketAddr, FileError> {
    address(known(table, &["address"])?.first().ok_or_else(|| table.error("needs `address`"))?)
}

fn known<'a>(table: &Item<'a>, keys: &[&str]) -> Result<Vec<Item<'a>>, FileError> {
    let items = table.table()?;
    match items.iter().find(|item| !keys.contains(&item.key)) {
        Some(item) => Err(item.unknown(keys)),
        None => Ok(items),
    }
}

fn address(item: &Item<'_>) -> Result<SocketAddr, FileError> {
    let parsed = item.string()?.trim().parse();
    parsed.map_err(|_| item.error("must be an IP address and a port, such as \"127.0.0.1:7443\" or \"[::]:7443\""))
}
