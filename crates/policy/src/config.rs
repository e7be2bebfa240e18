//! The operator's `config.toml`.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::container::Container;
use crate::dirs::Dirs;
use crate::document::{self, Document, FileError, Item, values};
use crate::level::Level;
use crate::listen::{self, Listen};
use crate::paths::absolute;

const KEYS: &[&str] = &[
    "max_safety",
    "strict",
    "approval_timeout",
    "session_idle_timeout",
    "tier",
    "allow_workspaces",
    "audit_retention_days",
    "audit_max_size",
    "undo_retention_days",
    "undo_max_size",
    "undo_exclude",
    "home_retention_days",
    "containers",
    "listen",
    "metrics",
];

/// The settings that hold for every session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// No session gets a level above this.
    pub max_safety: Level,
    /// Refuse a session that would have any gap.
    pub strict: bool,
    /// How long a prompt waits for a person.
    pub approval_timeout: Duration,
    /// How long a session may stay unused.
    pub session_idle_timeout: Duration,
    /// How commands are confined.
    pub tier: TierChoice,
    /// Workspaces that [`Dirs::check_workspace`] would otherwise refuse.
    pub allow_workspaces: Vec<PathBuf>,
    /// For how many days audit records are kept.
    pub audit_retention_days: u32,
    /// The size, in bytes, past which the oldest audit records go.
    pub audit_max_size: u64,
    /// For how many days changes can be undone.
    pub undo_retention_days: u32,
    /// The most that the undo store may hold, in bytes.
    pub undo_max_size: u64,
    /// Files and directories that undo leaves out.
    pub undo_exclude: Vec<PathBuf>,
    /// For how many days the home of a workspace's commands is kept after its last use.
    pub home_retention_days: u32,
    /// The containers declared for `yolo`, by name.
    pub containers: BTreeMap<String, Container>,
    /// How remote clients are served, if they are.
    pub listen: Option<Listen>,
    /// Where metrics are served, if they are.
    pub metrics: Option<SocketAddr>,
}

/// Which tier of confinement the operator wants for commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TierChoice {
    /// The best that the host allows.
    Auto,
    /// Namespaces, or no shell.
    Namespaces,
    /// Landlock and seccomp alone.
    Landlock,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_safety: Level::Yolo,
            strict: false,
            approval_timeout: Duration::from_secs(10 * 60),
            session_idle_timeout: Duration::from_secs(60 * 60),
            tier: TierChoice::Auto,
            allow_workspaces: Vec::new(),
            audit_retention_days: 90,
            audit_max_size: 512 << 20,
            undo_retention_days: 30,
            undo_max_size: 10 << 30,
            undo_exclude: Vec::new(),
            home_retention_days: 30,
            containers: BTreeMap::new(),
            listen: None,
            metrics: None,
        }
    }
}

/// The copy of the config, in the state directory.
const LAST_GOOD: &str = "last-good-config.toml";

impl Config {
    /// Reads the config. Only a file that is absent gives the defaults: an unreadable one may hold a cap.
    pub fn load(dirs: &Dirs) -> Result<Self, FileError> {
        Self::parse(dirs, &content(dirs)?)
    }

    /// Reads the config, and keeps a copy for [`last_good`](Self::last_good).
    pub fn load_and_keep(dirs: &Dirs) -> Result<Self, FileError> {
        let (bytes, copy) = (content(dirs)?, dirs.state.join(LAST_GOOD));
        let config = Self::parse(dirs, &bytes)?;
        let keep = || {
            let mut file = tempfile::NamedTempFile::new_in(&dirs.state)?;
            file.write_all(&bytes)?;
            // Sync before the rename, or a crash can leave an empty file, which stands for the defaults.
            if !bytes.is_empty() {
                file.as_file().sync_all()?;
            }
            file.persist(&copy).map_err(|failed| failed.error)
        };
        // No copy is better than an outdated one.
        if !document::read(&copy).is_ok_and(|kept| kept == bytes) && keep().is_err() {
            let _ = std::fs::remove_file(&copy);
        }
        Ok(config)
    }

    /// The config that a daemon last read, if one has.
    pub fn last_good(dirs: &Dirs) -> Option<Self> {
        Self::parse(dirs, &document::read(&dirs.state.join(LAST_GOOD)).ok()?).ok()
    }

    /// Reads the config from its content.
    pub fn parse(dirs: &Dirs, bytes: &[u8]) -> Result<Self, FileError> {
        Document::decode(dirs.config_file().display(), bytes)?.parse(|items| {
            let mut config = Self::default();
            items.iter().try_for_each(|item| config.set(dirs, item))?;
            Ok(config)
        })
    }

    fn set(&mut self, dirs: &Dirs, item: &Item<'_>) -> Result<(), FileError> {
        use TierChoice::{Auto, Landlock, Namespaces};
        match item.key {
            "max_safety" => self.max_safety = item.choice(&Level::ALL.map(|level| (level.name(), level)))?,
            "strict" => self.strict = item.boolean()?,
            "approval_timeout" => self.approval_timeout = item.duration()?,
            "session_idle_timeout" => self.session_idle_timeout = item.duration()?,
            "tier" => self.tier = item.choice(&[("auto", Auto), ("namespaces", Namespaces), ("landlock", Landlock)])?,
            "allow_workspaces" => self.allow_workspaces = values(item.list(|text| absolute(dirs, text))?),
            "audit_retention_days" => self.audit_retention_days = item.number(1)?,
            "audit_max_size" => self.audit_max_size = item.size()?,
            "undo_retention_days" => self.undo_retention_days = item.number(1)?,
            "undo_max_size" => self.undo_max_size = item.size()?,
            "undo_exclude" => self.undo_exclude = values(item.list(|text| absolute(dirs, text))?),
            "home_retention_days" => self.home_retention_days = item.number(1)?,
            "containers" => {
                for table in item.table()? {
                    self.containers.insert(table.key.to_owned(), Container::read(&table));
                }
            }
            "listen" => self.listen = Some(Listen::read(dirs, item)?),
            "metrics" => self.metrics = Some(listen::metrics_address(item)?),
            _ => return Err(item.unknown(KEYS)),
        }
        Ok(())
    }
}

fn content(dirs: &Dirs) -> Result<Vec<u8>, FileError> {
    let path = dirs.config_file();
    match document::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(Vec::new()),
        read => read.map_err(|error| FileError::whole(path.display(), error)),
    }
}
