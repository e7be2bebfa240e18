//! Where Palier keeps its files.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};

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
}

/// Where the sockets are, given `XDG_RUNTIME_DIR` and the system's `/run`.
fn runtime_dir(named: Option<PathBuf>, run: &Path, uid: Uid) -> Option<PathBuf> {
    let is_own = |path: &PathBuf| path.metadata().is_ok_and(|meta| meta.uid() == uid.as_raw());
    // systemd gives the socket to the user before it gives the directory, which belongs to root until then. Checking
    // both keeps root from mistaking another user's directory for its own.
    let is_served = |dir: &PathBuf| is_own(dir) && is_own(&dir.join(AGENT_SOCKET));
    let usual = run.join(format!("user/{uid}"));
    // A login session sets the variable to /run/user/UID, so that value does not rule out a system service. Any other
    // value was chosen on purpose, and wins. The service's directory is found by its owner, since it may be named by
    // the user's name or by their id.
    let system = || run.join("palier").read_dir().ok()?.flatten().map(|entry| entry.path()).find(is_served);
    let system = named.as_ref().is_none_or(|named| *named == usual).then(system).flatten();
    // MCP hosts strip the variable, and their servers must still find the daemon that the user's shell finds.
    system.or_else(|| Some(named.or(Some(usual).filter(is_own))?.join("palier")))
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
