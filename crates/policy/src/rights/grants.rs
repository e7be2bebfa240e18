//! What a session may reach beyond its workspace.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::credentials::{Credential, Source};
use crate::document::Located;
use crate::hosts::Hosts;
use crate::paths::{self, Env};
use crate::profile::{Additions, Profile, WorkspaceMode};
use crate::scope::Access;

/// Variables to take from a file that the agent cannot read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvFrom {
    /// The file's absolute path.
    pub file: PathBuf,
    /// The variables' names.
    pub names: Vec<String>,
}

/// The grants of a profile.
///
/// Paths are absolute and have no `..`, but their symbolic links are not resolved and they need not exist. Whoever
/// opens one must not follow a link that an agent could have made, and must pass the result to
/// [`Dirs::check_grant`](crate::Dirs::check_grant).
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Grants {
    /// Paths to read.
    pub read: Vec<Located<PathBuf>>,
    /// Paths to read and write.
    pub write: Vec<Located<PathBuf>>,
    /// Unix sockets to connect to.
    pub sockets: Vec<Located<PathBuf>>,
    /// Hosts to reach.
    pub hosts: Hosts,
    /// The client's variables that commands get beyond the usual ones, with `SSH_AUTH_SOCK` if that socket is granted.
    pub env: Env,
    /// Variables that commands get from files.
    pub env_from: Vec<EnvFrom>,
    /// Tokens that the proxy adds to their requests. Their hosts are among `hosts`.
    pub credentials: Vec<Credential>,
}

/// Leaves out the variables' values, which may be secrets.
impl fmt::Debug for Grants {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grants")
            .field("read", &self.read)
            .field("write", &self.write)
            .field("sockets", &self.sockets)
            .field("hosts", &self.hosts)
            .field("env", &self.env.keys())
            .field("env_from", &self.env_from)
            .field("credentials", &self.credentials)
            .finish()
    }
}

impl Grants {
    /// Expands the grants of an operator's profile. One that cannot be expanded is left out, with a warning.
    pub(super) fn of(profile: &Profile, workspace: &Path, env: &Env, warnings: &mut Vec<String>) -> Self {
        let table = &profile.palier;
        let mut locate = |text: &str, line: u32| match paths::expand(text, env, str::to_owned) {
            Ok(path) => Some(Located { value: paths::normalize(&workspace.join(path)), line }),
            Err(why) => {
                warnings.push(format!("{}:{line}: {text:?} is not granted: {why}", profile.file));
                None
            }
        };
        let read = table.read.iter().filter_map(|entry| locate(&entry.value, entry.line)).collect();
        let write = table.write.iter().filter_map(|entry| locate(&entry.value, entry.line)).collect();
        let sockets: Vec<_> = (table.sockets.iter())
            .filter_map(|entry| match entry.value.eq_ignore_ascii_case("ssh-agent") {
                true => locate("$SSH_AUTH_SOCK", entry.line),
                false => locate(&entry.value, entry.line),
            })
            .collect();
        let env_from = (table.env_from.iter())
            .filter_map(|(file, names)| {
                Some(EnvFrom { file: locate(&file.value, file.line)?.value, names: names.clone() })
            })
            .collect();
        let credentials: Vec<_> = (table.credentials.iter())
            .filter_map(|Located { value, line }| match &value.source {
                Source::File(file) => {
                    let source = Source::File(locate(&file.to_string_lossy(), *line)?.value);
                    Some(Credential { source, ..value.clone() })
                }
                _ => Some(value.clone()),
            })
            .collect();
        let hosts = credentials.iter().fold(table.hosts.clone(), |all, credential| all.union(&credential.hosts));
        let passed = env.iter().filter(|(name, value)| {
            table.env.iter().any(|pattern| pattern.is_match(name))
                || (*name == "SSH_AUTH_SOCK" && sockets.iter().any(|socket| socket.value == Path::new(value)))
        });
        let env = passed.map(|(name, value)| (name.clone(), value.clone())).collect();
        Self { read, write, sockets, hosts, env, env_from, credentials }
    }

    /// Stands for the line number of a grant that came from [`Profile::added`], not from the profile's file.
    pub const NO_LINE: u32 = 0;

    pub(super) fn add(&mut self, added: &Additions, env: &Env) {
        added.accesses.iter().for_each(|access| self.add_access(access));
        let passed = env.iter().filter(|(name, _)| added.env.iter().any(|pattern| pattern.is_match(name)));
        self.env.extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        for new in &added.credentials {
            if self.credentials.iter().all(|had| had.name != new.name && had.variable != new.variable) {
                self.hosts = self.hosts.union(&new.hosts);
                self.credentials.push(new.clone());
            }
        }
        // Otherwise a subagent that declares no credential would inherit the value itself.
        self.env.retain(|name, _| self.credentials.iter().all(|credential| credential.variable != *name));
    }

    fn add_access(&mut self, access: &Access) {
        let (list, path) = match access {
            Access::Host(hosts) => return self.hosts = self.hosts.union(hosts),
            Access::Read(path) => (&mut self.read, path),
            Access::Write(path) => (&mut self.write, path),
            Access::Socket(path) => (&mut self.sockets, path),
        };
        list.push(Located { value: paths::normalize(path), line: Self::NO_LINE });
    }

    /// Whether nothing is granted.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the grants already include `access`.
    pub fn covers(&self, access: &Access) -> bool {
        match access {
            Access::Host(hosts) => self.hosts.covers(hosts),
            _ => self.line(access).is_some(),
        }
    }

    /// The line of the profile that grants a path or a socket.
    pub fn line(&self, access: &Access) -> Option<u32> {
        let found = match access {
            Access::Read(path) => self.read.iter().chain(&self.write).find(|dir| path.starts_with(&dir.value)),
            Access::Write(path) => self.write.iter().find(|dir| path.starts_with(&dir.value)),
            Access::Socket(path) => self.sockets.iter().find(|socket| socket.value == *path),
            Access::Host(_) => None,
        };
        found.map(|grant| grant.line)
    }

    /// What is left of a subagent's grants under `theirs`, its parent's. `mode` is what its own profile says of the
    /// workspace, and `parent_mode` is what the parent has.
    pub(super) fn within(
        &self,
        mode: WorkspaceMode,
        theirs: &Self,
        parent_mode: WorkspaceMode,
        workspace: &Path,
    ) -> Self {
        let their_writes = || theirs.write.iter().map(|dir| dir.value.as_path());
        let parent_writes_workspace = parent_mode == WorkspaceMode::ReadWrite;

        let mut write = overlap(&self.write, their_writes().chain(parent_writes_workspace.then_some(workspace)));
        if mode == WorkspaceMode::ReadWrite && !parent_writes_workspace {
            // It asked for the whole workspace, and gets the parts of it that its parent may write.
            write.extend(overlap(&theirs.write, [workspace].into_iter()));
        }
        let their_reads = theirs.read.iter().map(|dir| dir.value.as_path());
        let mut read = overlap(&self.read, their_reads.clone().chain(their_writes()));
        read.extend(overlap(&self.write, their_reads));

        let sockets = self.sockets.iter().filter(|socket| theirs.covers(&Access::Socket(socket.value.clone())));
        let env = theirs.env.iter().filter(|(name, _)| self.env.contains_key(*name));
        let env_from = self.env_from.iter().filter_map(|own| {
            let shared = |name: &&String| theirs.env_from.iter().any(|t| t.file == own.file && t.names.contains(name));
            let names: Vec<_> = own.names.iter().filter(shared).cloned().collect();
            (!names.is_empty()).then(|| EnvFrom { file: own.file.clone(), names })
        });
        Self {
            read,
            write,
            sockets: sockets.cloned().collect(),
            hosts: self.hosts.intersection(&theirs.hosts),
            env: env.map(|(name, value)| (name.clone(), value.clone())).collect(),
            env_from: env_from.collect(),
            credentials: self.credentials.iter().filter_map(|own| own.within(&theirs.credentials)).collect(),
        }
    }
}

/// The trees that lie both in one of `own` and in one of `others`: of each nested pair, the inner one.
fn overlap<'a>(own: &[Located<PathBuf>], others: impl Iterator<Item = &'a Path>) -> Vec<Located<PathBuf>> {
    let mut shared: Vec<Located<PathBuf>> = Vec::new();
    for other in others {
        for Located { value, line } in own {
            let inner = match (value.starts_with(other), other.starts_with(value)) {
                (true, _) => value.as_path(),
                (_, true) => other,
                _ => continue,
            };
            if shared.iter().all(|known| known.value != inner) {
                shared.push(Located { value: inner.to_owned(), line: *line });
            }
        }
    }
    shared
}
