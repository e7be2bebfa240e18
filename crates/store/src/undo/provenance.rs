//! What is the person's and what an agent's, where a look at the workspace cannot tell: commits, earlier versions of
//! protected files, and secrets.
//!
//! These are lists in the table of marks, under the path of the repository or the file. So they hold for every workspace
//! that reaches it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use palier_types::{Author, Mark, RefFile};
use rusqlite::{Connection, params};

use super::{Error, Result, Undo, encoding, marks, now};

const AUTHORS: [(Author, &str); 2] = [(Author::Agent, marks::AGENTS_TIPS), (Author::Person, marks::PERSONS_TIPS)];
const NOTES: &str = "notes";
const LINKED: &str = "linked";

impl Undo {
    /// Notes ids that have appeared among a repository's references. They are an agent's if a command has touched the
    /// file in which they were found or has brought it into sight, or if that has had other names. Otherwise they are the
    /// person's. Of two notes on one commit, the earlier counts.
    pub fn note_tips(&self, files: &[RefFile]) -> Result<()> {
        let mut logs = self.logs.borrow_mut();
        let logs = logs.all()?;
        let is_touched = |file: &RefFile| {
            let mut paths = file.path.ancestors().chain(file.new_parts.iter().map(PathBuf::as_path));
            paths.any(|path| logs.iter().any(|log| log.has_touched(path)))
        };
        self.write(|db| {
            let sql = "SELECT max(used) FROM marks WHERE workspace = ? AND list IN (?, ?)";
            let (mut latest, mut insert) =
                (db.prepare(sql)?, db.prepare("INSERT OR IGNORE INTO marks VALUES (?, ?, ?, ?)")?);
            let mut was_linked = db.prepare("SELECT 1 FROM marks WHERE workspace = ? AND list = ? AND value = ?")?;
            for files in files.chunk_by(|a, b| a.repository == b.repository) {
                let repository = encoding::bytes(&files[0].repository);
                let key = params![repository, marks::AGENTS_TIPS, marks::PERSONS_TIPS];
                // The order must not depend on the clock.
                let time = now().max(latest.query_row(key, |row| row.get::<_, Option<i64>>(0))?.unwrap_or(0) + 1);
                for file in files {
                    let inode = file.inode.to_le_bytes();
                    if file.is_linked {
                        marks::add(db, &file.path, LINKED, &inode)?;
                    }
                    let is_agents =
                        is_touched(file) || was_linked.exists(params![encoding::bytes(&file.path), LINKED, inode])?;
                    // The agent's go first, since the person may have built on them since the last look.
                    let rank = usize::from(!is_agents);
                    for id in &file.ids {
                        insert.execute(params![repository, AUTHORS[rank].1, id, time + rank as i64])?;
                    }
                }
            }
            Ok(())
        })
    }

    /// A repository's tips in the order in which they appeared, but for the first `skipped`.
    pub fn tips(&self, repository: &Path, skipped: usize) -> Result<Vec<(Author, Vec<u8>)>> {
        let sql = "SELECT list = ?2, value FROM marks WHERE workspace = ?1 AND list IN (?2, ?3)
                   ORDER BY used, value LIMIT -1 OFFSET ?4";
        let key = params![encoding::bytes(repository), AUTHORS[0].1, AUTHORS[1].1, skipped as i64];
        let read = |row: &rusqlite::Row| Ok((AUTHORS[usize::from(!row.get::<_, bool>(0)?)].0, row.get(1)?));
        self.connection.prepare_cached(sql)?.query_and_then(key, read)?.collect()
    }

    /// What has been noted of a protected file's past.
    pub fn notes(&self, file: &Path) -> Result<Vec<Vec<u8>>> {
        let mut query = self.connection.prepare_cached("SELECT value FROM marks WHERE workspace = ? AND list = ?")?;
        query.query_and_then(params![encoding::bytes(file), NOTES], |row| Ok(row.get(0)?))?.collect()
    }

    pub fn add_notes(&self, file: &Path, notes: &[Vec<u8>]) -> Result<()> {
        self.write(|db| notes.iter().try_for_each(|note| marks::add(db, file, NOTES, note)))
    }

    /// The secrets that agents made, by the marks that they left them with. Only the newest are remembered.
    pub fn own_secrets(&self) -> Result<BTreeMap<Mark, PathBuf>> {
        const REMEMBERED: u32 = 4096;
        let sql = "DELETE FROM marks WHERE list = ?1 AND used < (SELECT used FROM marks WHERE list = ?1
                   ORDER BY used DESC LIMIT 1 OFFSET ?2)";
        self.write(|db| Ok(db.execute(sql, params![marks::OWN_SECRET, REMEMBERED])?))?;
        let mut query = self.connection.prepare("SELECT workspace, value FROM marks WHERE list = ?")?;
        let read = |row: &rusqlite::Row| {
            let numbers: Vec<u64> =
                row.get::<_, Vec<u8>>(1)?.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
            Ok((Mark::try_from(numbers).or(Err(Error::Damaged))?, encoding::path(row, 0)?))
        };
        query.query_and_then([marks::OWN_SECRET], read)?.collect()
    }

    /// Those of some secrets that running commands have made, or have changed and were `own` already.
    pub fn made_by_commands(&self, secrets: Vec<(PathBuf, Mark)>, own: &HashSet<Mark>) -> Result<Vec<(PathBuf, Mark)>> {
        let mut logs = self.logs.borrow_mut();
        let logs = logs.all()?;
        let is_made =
            |(path, mark): &(PathBuf, Mark)| logs.iter().any(|log| log.has_made(path, *mark, |was| own.contains(&was)));
        Ok(secrets.into_iter().filter(is_made).collect())
    }

    pub fn add_own_secrets(&self, secrets: &[(PathBuf, Mark)]) -> Result<()> {
        let add = |db: &Connection, (path, mark): &(PathBuf, Mark)| {
            marks::add(db, path, marks::OWN_SECRET, mark.map(u64::to_le_bytes).as_flattened())
        };
        self.write(|db| secrets.iter().try_for_each(|secret| add(db, secret)))
    }
}
