//! What must be known of a workspace when no session is open in it.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::{Result, Undo, encoding, now};

/// What the profiles that have lately changed a workspace said of it, taken together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lists {
    /// Patterns of secrets. What one profile hides is not stored for another.
    pub secrets: Vec<String>,
    /// Patterns of protected files.
    pub protected: Vec<String>,
    /// Paths outside it that file tools could change.
    #[serde(with = "palier_types::path_bytes::list")]
    pub grants: Vec<PathBuf>,
}

/// The list of directories that a call made look rebuildable.
pub(super) const DISGUISED: &str = "disguised";
pub(super) const AGENTS_TIPS: &str = "agents' tips";
pub(super) const PERSONS_TIPS: &str = "persons' tips";
pub(super) const OWN_SECRET: &str = "own secret";
/// The hashes of the contents that commands made when there was no room for them.
pub(super) const UNSTORED: &str = "unstored";
/// Present while the workspace's checkpoint has put off reading some files.
pub(super) const BACKLOG: &str = "backlog";
/// The lists that do not expire.
pub(super) const LASTING: [&str; 4] = [DISGUISED, AGENTS_TIPS, PERSONS_TIPS, OWN_SECRET];

impl Undo {
    /// Adds to a workspace's lists, and gives them.
    pub fn remember(&self, workspace: &Path, lists: &Lists) -> Result<Lists> {
        if *lists != Lists::default() {
            self.write(|db| {
                let secrets = lists.secrets.iter().map(|pattern| ("secrets", pattern.as_bytes()));
                let protected = lists.protected.iter().map(|pattern| ("protected", pattern.as_bytes()));
                let grants = lists.grants.iter().map(|path| ("grants", encoding::bytes(path)));
                secrets.chain(protected).chain(grants).try_for_each(|(list, value)| add(db, workspace, list, value))
            })?;
        }
        let mut query = self
            .connection
            .prepare_cached("SELECT value FROM marks WHERE workspace = ? AND list = ? ORDER BY value")?;
        let mut list = |name: &str| -> Result<Vec<PathBuf>> {
            query.query_and_then(params![encoding::bytes(workspace), name], |row| encoding::path(row, 0))?.collect()
        };
        let text = |values: Vec<PathBuf>| values.iter().map(|value| value.to_string_lossy().into_owned()).collect();
        Ok(Lists { secrets: text(list("secrets")?), protected: text(list("protected")?), grants: list("grants")? })
    }

    /// Notes whether a look has left files unread. It outlives a crash, after which those would pass for new.
    pub fn note_backlog(&self, workspace: &Path, has_backlog: bool) -> Result<()> {
        match (has(&self.connection, workspace, BACKLOG, b"")?, has_backlog) {
            (false, true) => self.write(|db| add(db, workspace, BACKLOG, b"")),
            (true, false) => self.write(|db| {
                let key = params![encoding::bytes(workspace), BACKLOG];
                Ok(db.execute("DELETE FROM marks WHERE workspace = ? AND list = ?", key).map(drop)?)
            }),
            _ => Ok(()),
        }
    }

    /// Whether it was a call that made `dir` look rebuildable.
    pub fn is_disguised(&self, workspace: &Path, dir: &Path) -> Result<bool> {
        has(&self.connection, workspace, DISGUISED, encoding::bytes(dir))
    }
}

pub(super) fn has(db: &Connection, workspace: &Path, list: &str, value: &[u8]) -> Result<bool> {
    let mut query = db.prepare_cached("SELECT 1 FROM marks WHERE workspace = ? AND list = ? AND value = ?")?;
    Ok(query.exists(params![encoding::bytes(workspace), list, value])?)
}

pub(super) fn add(db: &Connection, workspace: &Path, list: &str, value: &[u8]) -> Result<()> {
    let mut insert = db.prepare_cached("INSERT OR REPLACE INTO marks VALUES (?, ?, ?, ?)")?;
    Ok(insert.execute(params![encoding::bytes(workspace), list, value, now()]).map(drop)?)
}
