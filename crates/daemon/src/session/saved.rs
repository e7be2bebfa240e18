//! The grants that people gave "always, in this workspace".
//!
//! Each is a file, `grants/HOLDER/ID`, in Palier's store, which no agent can reach. So saving one needs no lock. Its id
//! is the hash of its content, so a damaged file can never pass for another grant.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use palier_api::v1;
use palier_policy::{Access, Dirs, Hosts, Scope, Tool};
use palier_types::name;
use serde::{Deserialize, Serialize};

use crate::settings::SessionSettings;

/// How a saved grant's id starts. That of a session's starts with `g`.
const ID_PREFIX: char = 'w';

/// Whom a saved grant is for: one profile, in one workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    workspace: String,
    agent: String,
    profile: String,
}

impl Holder {
    /// `None` for a subagent, which has only its parent's grants, and where no grant counts.
    pub fn of(SessionSettings { rights, profile, .. }: &SessionSettings) -> Option<Self> {
        (rights.remember && !rights.subagent && rights.container.is_none()).then(|| Self {
            workspace: rights.workspace.display().to_string(),
            agent: rights.name.clone(),
            profile: profile.identity(),
        })
    }
}

/// One saved grant.
pub struct Saved {
    pub id: String,
    pub holder: Holder,
    pub scope: Scope,
    time: Option<SystemTime>,
}

impl Saved {
    pub fn describe(&self) -> v1::Grant {
        let Holder { workspace, agent, .. } = self.holder.clone();
        let (id, scope) = (self.id.clone(), self.scope.to_string());
        v1::Grant { id, session_id: String::new(), agent, scope, workspace, always: true }
    }
}

/// What was read from the store.
#[derive(Default)]
pub struct Listing {
    /// Oldest first.
    pub grants: Vec<Saved>,
    /// One sentence for each file or directory that could not be used.
    pub problems: Vec<String>,
}

/// The store of saved grants.
pub struct SavedGrants<'a>(pub &'a Dirs);

impl SavedGrants<'_> {
    pub fn is_id(id: &str) -> bool {
        id.strip_prefix(ID_PREFIX).is_some_and(|hex| hex.len() == 16 && hex.chars().all(|c| c.is_ascii_hexdigit()))
    }

    /// Saves a grant, and gives its id.
    pub fn add(&self, holder: &Holder, scope: &Scope) -> io::Result<String> {
        let content = serde_json::to_vec(&Record { holder: holder.clone(), covers: scope.into() })?;
        let (dir, id) = (self.dir_of(holder), id_of(&content));
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        let mut file = tempfile::NamedTempFile::new_in(&dir)?;
        file.write_all(&content)?;
        // Sync before the rename, or a crash can leave an empty file.
        file.as_file().sync_all()?;
        file.persist(dir.join(&id))?;
        Ok(id)
    }

    /// Removes a grant, even a damaged one, and says whether there was one.
    pub fn remove(&self, id: &str) -> io::Result<bool> {
        let mut found = false;
        for dir in entries(&self.root())?.iter().filter(|dir| Self::is_id(id) && dir.join(id).exists()) {
            fs::remove_file(dir.join(id))?;
            // A crash must not bring it back.
            fs::File::open(dir)?.sync_all()?;
            found = true;
        }
        Ok(found)
    }

    /// The grants of one holder.
    pub fn of(&self, holder: &Holder) -> Listing {
        self.list(Ok(vec![self.dir_of(holder)]))
    }

    pub fn all(&self) -> Listing {
        self.list(entries(&self.root()))
    }

    fn list(&self, dirs: io::Result<Vec<PathBuf>>) -> Listing {
        let mut listing = Listing::default();
        let mut or_none = |dir: &Path, entries: io::Result<Vec<PathBuf>>| {
            let problem = |error| format!("the saved grants in {dir:?} cannot be read, so none applies: {error}");
            entries.map_err(|error| listing.problems.push(problem(error))).unwrap_or_default()
        };
        let dirs = or_none(&self.root(), dirs);
        let files: Vec<_> = dirs.iter().flat_map(|dir| or_none(dir, entries(dir))).collect();
        for file in files {
            let Some(id) = file.file_name().and_then(|name| name.to_str()).filter(|id| Self::is_id(id)) else {
                continue;
            };
            match self.read(&file, id) {
                Ok(saved) => listing.grants.push(saved),
                Err(why) => listing.problems.push(format!(
                    "the saved grant {file:?} grants nothing: {why}. `palier grants revoke {id}` removes it"
                )),
            }
        }
        listing.grants.sort_by_key(|saved| saved.time);
        listing
    }

    fn read(&self, file: &Path, id: &str) -> Result<Saved, String> {
        let content = fs::read(file).map_err(|error| error.to_string())?;
        if id_of(&content) != id {
            return Err("it is damaged".to_owned());
        }
        let unknown = || "this version of Palier does not understand it".to_owned();
        let Record { holder, covers } = serde_json::from_slice(&content).map_err(|_| unknown())?;
        if file.parent() != Some(&self.dir_of(&holder)) {
            return Err("it belongs to another workspace or agent".to_owned());
        }
        let scope = covers.into_scope().ok_or_else(unknown)?;
        // Palier's directories may have moved since. Each command's grants are checked again, but this tells the person.
        if let Scope::Access(access) = &scope {
            self.0.check_grant(access).map_err(|refusal| refusal.to_string())?;
        }
        Ok(Saved { id: id.to_owned(), holder, scope, time: file.metadata().and_then(|meta| meta.modified()).ok() })
    }

    fn root(&self) -> PathBuf {
        self.0.state.join("grants")
    }

    fn dir_of(&self, Holder { workspace, profile, .. }: &Holder) -> PathBuf {
        self.root().join(&blake3::hash(format!("{workspace}\0{profile}").as_bytes()).to_hex()[..32])
    }
}

fn id_of(content: &[u8]) -> String {
    format!("{ID_PREFIX}{:.16}", blake3::hash(content).to_hex())
}

/// What is in a directory. One that does not exist is empty.
fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    match dir.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// A grant's file. A field that this version does not know might narrow the grant, so it is refused.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    holder: Holder,
    covers: Covers,
}

/// The stored form of a [`Scope`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Covers {
    Tool(String),
    Prefix(Vec<String>),
    Command { line: String, stdin: Option<String> },
    Variables(String),
    Read(String),
    Write(String),
    Socket(String),
    Hosts(Vec<String>),
}

impl From<&Scope> for Covers {
    fn from(scope: &Scope) -> Self {
        match scope {
            Scope::Tool(tool) => Self::Tool(tool.name().to_owned()),
            Scope::Prefix(words) => Self::Prefix(words.clone()),
            Scope::Command { command, stdin } => {
                Self::Command { line: command.clone(), stdin: stdin.map(|hash| hash.to_string()) }
            }
            Scope::Variables(hash) => Self::Variables(hash.to_string()),
            Scope::Access(Access::Read(path)) => Self::Read(name::escape(path)),
            Scope::Access(Access::Write(path)) => Self::Write(name::escape(path)),
            Scope::Access(Access::Socket(path)) => Self::Socket(name::escape(path)),
            Scope::Access(Access::Host(hosts)) => Self::Hosts(hosts.patterns()),
        }
    }
}

impl Covers {
    fn into_scope(self) -> Option<Scope> {
        Some(match self {
            Self::Tool(name) => Scope::Tool(Tool::from_name(&name)?),
            Self::Prefix(words) => Scope::Prefix(words),
            Self::Command { line, stdin } => {
                Scope::Command { command: line, stdin: stdin.map(|hash| hash.parse()).transpose().ok()? }
            }
            Self::Variables(hash) => Scope::Variables(hash.parse().ok()?),
            Self::Read(path) => Scope::Access(Access::Read(name::unescape(&path))),
            Self::Write(path) => Scope::Access(Access::Write(name::unescape(&path))),
            Self::Socket(path) => Scope::Access(Access::Socket(name::unescape(&path))),
            Self::Hosts(patterns) => Scope::Access(Access::Host(Hosts::parse(patterns).ok()?)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_grant_is_read_back_as_it_was_saved() {
        let home = tempfile::tempdir().unwrap();
        let dirs = Dirs::from_vars(|name| (name == "HOME").then(|| home.path().into())).unwrap();
        let holder = Holder { workspace: "/w".into(), agent: "a".into(), profile: "p".into() };
        let (hash, path) = (blake3::hash(b"x"), || name::unescape(r"/data/\xff"));
        let hosts = Hosts::parse(["*.a.test", "npm:80", "npm:443", "[::2]:22"]).unwrap();
        let accesses = [Access::Read(path()), Access::Write(path()), Access::Socket(path()), Access::Host(hosts)];
        let command = Scope::Command { command: "a\n\"é".into(), stdin: Some(hash) };
        let others = [Scope::Tool(Tool::EditFile), Scope::Prefix(vec!["ls".into()]), command, Scope::Variables(hash)];
        for scope in accesses.map(Scope::Access).into_iter().chain(others) {
            let store = SavedGrants(&dirs);
            let id = store.add(&holder, &scope).unwrap();
            assert_eq!(store.add(&holder, &scope).unwrap(), id);
            assert_eq!(Vec::from_iter(store.of(&holder).grants.into_iter().map(|saved| saved.scope)), [scope]);
            assert!(store.remove(&id).unwrap());
        }
    }
}
