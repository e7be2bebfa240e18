//! Refuses workspaces and grants that would let an agent reach Palier's own files, or a whole home directory.

use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::dirs::Dirs;
use crate::listen::Listen;
use crate::paths;
use crate::scope::Access;

/// A workspace or a grant that would put Palier, or all of a user's files, in an agent's hands.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The workspace is too wide, or in the wrong place.
    #[error(
        "the workspace {path:?} is refused: {reason}. Use a project's directory, or declare this one with \
         allow_workspaces = [{path:?}] in {}", config.display()
    )]
    Workspace { path: PathBuf, reason: String, config: PathBuf },
    /// The workspace holds one of the daemon's TLS files.
    #[error("the workspace {path:?} is refused: it holds {file:?}, one of the daemon's TLS files. Move those to {}", config.display())]
    Tls { path: PathBuf, file: PathBuf, config: PathBuf },
    /// The grant reaches a place that no agent may.
    #[error("access to {path:?} cannot be granted: {reason}. Grant a narrower path")]
    Grant { path: PathBuf, reason: String },
}

impl Dirs {
    /// Refuses a canonical `workspace` that is too wide or overlaps Palier's files, unless `allow_workspaces` lists it.
    /// One that shows a TLS file is refused even then.
    pub fn check_workspace(&self, config: &Config, workspace: &Path) -> Result<(), Refusal> {
        // Palier's own directories are hidden even in a declared workspace.
        let mut files = config
            .listen
            .iter()
            .flat_map(Listen::files)
            .filter(|file| !paths::real(file).starts_with(paths::real(&self.config)));
        if let Some(file) = files.find(|file| overlap(workspace, file, "").is_some()) {
            return Err(Refusal::Tls { path: workspace.to_owned(), file: file.clone(), config: self.config.clone() });
        }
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
    /// or write its own profile. No setting lifts this.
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

impl Listen {
    /// Refuses a canonical access with which an agent could pass for the daemon, or make itself an operator.
    pub fn check_grant(&self, access: &Access) -> Result<(), Refusal> {
        let (path, files) = match access {
            Access::Read(path) => (path, vec![&self.key]),
            Access::Write(path) => (path, self.files().collect()),
            Access::Socket(_) | Access::Host(_) => return Ok(()),
        };
        let reason = files.into_iter().find_map(|file| overlap(path, file, "the daemon's TLS files"));
        reason.map_or(Ok(()), |reason| Err(Refusal::Grant { path: path.clone(), reason }))
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.key, &self.certificate, &self.client_ca].into_iter().chain(&self.operator_ca)
    }
}

fn is_conventional_home(path: &Path) -> bool {
    path == Path::new("/root") || path == Path::new("/home")
}

/// Says so if `path` lies in `own` or contains it. Containing a symbolic link that leads to `own` counts too, since
/// whoever can write there can replace the link.
fn overlap(path: &Path, own: &Path, what: &str) -> Option<String> {
    let holds_a_step = own.ancestors().any(|step| match (step.parent(), step.file_name()) {
        (Some(parent), Some(name)) => paths::real(parent).join(name).starts_with(path),
        _ => false,
    });
    let real = paths::real(own);
    (holds_a_step || real.starts_with(path) || path.starts_with(&real))
        .then(|| format!("it overlaps {what} ({})", own.display()))
}
