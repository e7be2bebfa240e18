//! Where Palier keeps its files, and the refusals that keep agents away from them.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

use crate::config::Config;
use crate::paths;
use crate::scope::Access;

const AGENT_SOCKET: &str = "agent@palier.sock";

/// Palier's directories, after the XDG base directory specification. None of them need exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dirs {
    /// The operator's home.
    pub home: PathBuf,
    /// `$XDG_CONFIG_HOME/palier`.
    pub config: PathBuf,
    /// `$XDG_STATE_HOME/palier`, the store.
    pub state: PathBuf,
    /// The sockets' directory: `$XDG_RUNTIME_DIR/palier`, or the one that a system service has for this user.
    pub runtime: PathBuf,
}

/// The user has no home directory.
#[derive(Debug, thiserror::Error)]
#[error("cannot find a home directory: set HOME to an absolute path")]
pub struct NoHome;

/// A workspace or a grant that would put Palier, or all of a user's files, in an agent's hands.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The workspace is too wide, or in the wrong place.
    #[error(
        "the workspace {path:?} is refused: {reason}. Use a project's directory, or declare this one with \
         allow_workspaces = [{path:?}] in {}", config.display()
    )]
    Workspace { path: PathBuf, reason: String, config: PathBuf },
    /// The grant reaches a place that no agent may.
    #[error("access to {path:?} cannot be granted: {reason}. Grant a narrower path")]
    Grant { path: PathBuf, reason: String },
}

impl Dirs {
    /// The directories that this process's environment names.
    pub fn from_env() -> Result<Self, NoHome> {
        Self::from_vars(|name| std::env::var_os(name))
    }

    /// The directories that the variables given by `lookup` name. As XDG asks, a relative path counts as unset.
    pub fn from_vars(lookup: impl Fn(&str) -> Option<OsString>) -> Result<Self, NoHome> {
        let var = |name| lookup(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let uid = Uid::effective();
        let home = var("HOME").or_else(|| Some(User::from_uid(uid).ok()??.dir)).ok_or(NoHome)?;
        let config = var("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("palier");
        let state = var("XDG_STATE_HOME").unwrap_or_else(|| home.join(".local/state")).join("palier");
        let runtime = runtime_dir(var("XDG_RUNTIME_DIR"), Path::new("/run"), uid).unwrap_or_else(|| state.join("run"));
        Ok(Self { home, config, state, runtime })
    }

    /// The socket for frameworks. The `@` makes stock gRPC clients send an authority that the server accepts.
    pub fn agent_socket(&self) -> PathBuf {
        self.runtime.join(AGENT_SOCKET)
    }

    /// The socket for approvers.
    pub fn operator_socket(&self) -> PathBuf {
        self.runtime.join("operator@palier.sock")
    }

    /// The operator's `config.toml`.
    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    /// The directories of the operator's profiles, in the order of lookup.
    pub fn profile_dirs(&self) -> [PathBuf; 2] {
        [self.config.join("agents"), self.home.join(".vibe/agents")]
    }

    /// Refuses a canonical `workspace` that the operator would have had to declare, and did not.
    pub fn check_workspace(&self, config: &Config, workspace: &Path) -> Result<(), Refusal> {
        let reason = if workspace.parent().is_none() {
            Some("it is the whole file system".to_owned())
        } else if paths::real(&self.home).starts_with(workspace) || is_conventional_home(workspace) {
            Some("it holds a whole home directory".to_owned())
        } else {
            self.reaches_palier(workspace).or_else(|| self.reaches_profiles(workspace))
        };
        match reason {
            Some(reason) if !config.allow_workspaces.iter().any(|declared| paths::real(declared) == workspace) => {
                Err(Refusal::Workspace { path: workspace.to_owned(), reason, config: self.config_file() })
            }
            _ => Ok(()),
        }
    }

    /// Refuses an access, whose path is canonical, that would let an agent approve its own calls, read the audit log
    /// or write its own profile. Nothing can be declared to lift this.
    pub fn check_grant(&self, access: &Access) -> Result<(), Refusal> {
        let (path, reason) = match access {
            Access::Read(path) | Access::Socket(path) => (path, self.reaches_palier(path)),
            Access::Write(path) => (path, self.reaches_palier(path).or_else(|| self.reaches_profiles(path))),
            Access::Host(_) => return Ok(()),
        };
        reason.map_or(Ok(()), |reason| Err(Refusal::Grant { path: path.clone(), reason }))
    }

    fn reaches_palier(&self, path: &Path) -> Option<String> {
        overlap(path, &self.config, "Palier's config")
            .or_else(|| overlap(path, &self.config_file(), "Palier's config"))
            .or_else(|| overlap(path, &self.state, "Palier's store"))
            .or_else(|| overlap(path, &self.runtime, "Palier's sockets"))
    }

    fn reaches_profiles(&self, path: &Path) -> Option<String> {
        self.profile_dirs().iter().find_map(|dir| overlap(path, dir, "the operator's profiles"))
    }
}

/// Where the sockets are, given `XDG_RUNTIME_DIR` and the system's `/run`.
fn runtime_dir(named: Option<PathBuf>, run: &Path, uid: Uid) -> Option<PathBuf> {
    let is_own = |path: &PathBuf| path.metadata().is_ok_and(|meta| meta.uid() == uid.as_raw());
    // systemd hands the directory over after the socket. Until then it is root's, and root must not take it for its
    // own.
    let is_served = |dir: &PathBuf| is_own(dir) && is_own(&dir.join(AGENT_SOCKET));
    let usual = run.join(format!("user/{uid}"));
    // A login sets the variable to the usual place, and must still find the system service. Any other value is a
    // choice. The service's directory is named after its instance, which may spell the user in several ways.
    let system = || run.join("palier").read_dir().ok()?.flatten().map(|entry| entry.path()).find(is_served);
    let system = named.as_ref().is_none_or(|named| *named == usual).then(system).flatten();
    // MCP hosts strip the variable, and their servers must still find the daemon that the user's shell finds.
    system.or_else(|| Some(named.or(Some(usual).filter(is_own))?.join("palier")))
}

fn is_conventional_home(path: &Path) -> bool {
    path == Path::new("/root") || path == Path::new("/home")
}

/// Says how `path` reaches `own`. Holding a symbolic link on the way there counts, since a link can be replaced.
fn overlap(path: &Path, own: &Path, what: &str) -> Option<String> {
    let holds_a_step = own.ancestors().any(|step| match (step.parent(), step.file_name()) {
        (Some(parent), Some(name)) => paths::real(parent).join(name).starts_with(path),
        _ => false,
    });
    let real = paths::real(own);
    (holds_a_step || real.starts_with(path) || path.starts_with(&real))
        .then(|| format!("it overlaps {what} ({})", own.display()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_system_service_is_found_unless_another_directory_was_chosen() {
        let (run, uid) = (tempfile::tempdir().unwrap(), Uid::effective());
        let [usual, chosen, system] = [&format!("user/{uid}"), "chosen", "palier/ann"].map(|dir| run.path().join(dir));
        let found = |named: Option<&PathBuf>| runtime_dir(named.cloned(), run.path(), uid);
        assert_eq!(found(None), None);
        fs::create_dir_all(&usual).unwrap();
        fs::create_dir_all(&system).unwrap();
        assert_eq!(found(None), Some(usual.join("palier")));

        fs::write(system.join(AGENT_SOCKET), "").unwrap();
        assert_eq!([found(None), found(Some(&usual))], [Some(system.clone()), Some(system)]);
        assert_eq!(found(Some(&chosen)), Some(chosen.join("palier")));
        assert_eq!(runtime_dir(None, run.path(), Uid::from_raw(uid.as_raw() + 1)), None);
    }
}
