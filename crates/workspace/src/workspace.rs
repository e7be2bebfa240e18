//! The directories that a session's file tools may use.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use nix::fcntl::AT_FDCWD;
use palier_types::{Held, Mark};
use serde::{Deserialize, Serialize};

use crate::{
    git::{Repository, config::GlobalGit},
    guard::{Guard, NamedFiles, NotableEntries, Survey, Watch},
    name, path_bytes,
    shell_files::Shell,
    sys::{self, Kind},
};

/// The files that say what a search leaves out. A later one overrides an earlier one.
pub const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".rgignore"];

/// What the daemon tells a worker about a session's files. Paths are absolute unless a field says otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceSpec {
    /// The workspace, with no symlink in its path.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// The workspace as the client spelled it, which is how the model will spell absolute paths.
    #[serde(with = "path_bytes")]
    pub spelling: PathBuf,
    /// Whether the workspace may be changed.
    pub writable: bool,
    /// More files and directories that may be read. Those that do not exist are left out.
    #[serde(with = "path_bytes::list")]
    pub read: Vec<PathBuf>,
    /// More files and directories that may be read and changed. Those that do not exist are left out.
    #[serde(with = "path_bytes::list")]
    pub write: Vec<PathBuf>,
    /// The sockets that commands are granted, with no symlink in their paths. No file tool can use them.
    #[serde(with = "path_bytes::list")]
    pub sockets: Vec<PathBuf>,
    /// More secrets, as lines of a `.gitignore`.
    pub secrets: Vec<String>,
    /// More protected files, as lines of a `.gitignore`.
    pub protected: Vec<String>,
    /// What the operator has excluded from undo.
    #[serde(with = "path_bytes::list")]
    pub unrecorded: Vec<PathBuf>,
    /// What the user's global git config names, all of which is protected.
    pub global_git: GlobalGit,
    /// What `~` means in git's config. It is never opened.
    #[serde(with = "path_bytes::option")]
    pub home: Option<PathBuf>,
    /// The home and Palier's own directories. A repository outside the workspace that holds one is ignored.
    #[serde(with = "path_bytes::list")]
    pub never_expose: Vec<PathBuf>,
    /// The directories elsewhere that a person, and no agent, has pointed the repository to.
    #[serde(with = "path_bytes::list")]
    pub trusted_git_dirs: Vec<PathBuf>,
}

/// What agents have written that a call may meet, and that the workspace itself does not show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentsFiles {
    pub held: Vec<Held>,
    /// The secrets that they made.
    pub own_secrets: Vec<Mark>,
}

/// Why a workspace could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open {}: {source}", path.display())]
    Root { path: PathBuf, source: io::Error },
    #[error("a pattern in `{list}` is not valid: {reason}")]
    Glob { list: &'static str, reason: String },
}

/// The workspace, a grant, or a place that is shared with commands.
pub struct Root {
    pub path: PathBuf,
    pub spelling: PathBuf,
    pub writable: bool,
    /// A grant of a single file has no handle, since one on its directory would reach beyond the grant.
    pub handle: Option<OwnedFd>,
}

impl Root {
    pub fn open(path: &Path, spelling: &Path, writable: bool) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        let handle = (sys::kind(&path) == Some(Kind::Dir)).then(|| sys::open_dir(AT_FDCWD, &path)).transpose()?;
        let spelling = if spelling.is_absolute() { spelling.to_owned() } else { path.clone() };
        Ok(Self { path, spelling, writable, handle })
    }
}

/// An open workspace. Its only descriptors are `O_PATH` handles on its roots.
pub struct Workspace {
    /// The workspace itself comes first.
    pub roots: Vec<Root>,
    pub shell: Shell,
    pub guard: Arc<Guard>,
    pub survey: Mutex<Survey>,
    pub unrecorded: Vec<PathBuf>,
    pub held: Mutex<Vec<Held>>,
}

impl Workspace {
    /// Opens the roots and finds the repository. Call it before confinement; it starts no thread and walks no tree.
    pub fn open(spec: &WorkspaceSpec) -> Result<Self, OpenError> {
        Self::open_with(spec, Watch::On)
    }

    /// For a throwaway container: the tools reach every path, nothing is secret or protected, and nothing is recorded.
    pub fn unguarded(spec: &WorkspaceSpec) -> Result<Self, OpenError> {
        Self::open_with(&WorkspaceSpec { writable: true, write: vec!["/".into()], ..spec.clone() }, Watch::Off)
    }

    fn open_with(spec: &WorkspaceSpec, watch: Watch) -> Result<Self, OpenError> {
        let failed = |path: &Path, source| OpenError::Root { path: path.to_owned(), source };
        let own = Root::open(&spec.path, &spec.spelling, spec.writable).map_err(|error| failed(&spec.path, error))?;
        if own.handle.is_none() {
            return Err(failed(&spec.path, io::ErrorKind::NotADirectory.into()));
        }
        let mut roots = vec![own];
        for (grants, writable) in [(&spec.read, false), (&spec.write, true)] {
            for grant in grants {
                match Root::open(grant, grant, writable) {
                    Ok(root) => roots.push(root),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => return Err(failed(grant, error)),
                }
            }
        }
        let repository = Repository::discover(&roots[0].path, &spec.never_expose, &spec.trusted_git_dirs);
        let named = named_files(&roots, &spec.sockets, &checkout(&roots[0].path, repository.as_ref()));
        let guard = Guard::new(spec, roots.iter().map(|root| root.path.clone()).collect(), repository, named, watch)?;
        Ok(Self {
            roots,
            shell: Shell::default(),
            guard: Arc::new(guard),
            survey: Mutex::default(),
            held: Mutex::default(),
            unrecorded: spec.unrecorded.clone(),
        })
    }

    /// Says what the next calls may meet.
    pub fn set_agents_files(&self, AgentsFiles { held, own_secrets }: AgentsFiles) {
        self.guard.set_own_secrets(&own_secrets);
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = held;
    }

    /// The workspace's canonical path.
    pub fn path(&self) -> &Path {
        &self.roots[0].path
    }

    /// The repository that the workspace is, or is a part of.
    pub fn repository(&self) -> Option<&Repository> {
        self.guard.repository.as_ref()
    }

    /// What the file tools must be able to read besides the roots: git's directories, to tell what is committed,
    /// and the ignore files above the workspace. Each exists and is no symlink. No tool can name them.
    pub fn outside_reads(&self) -> Vec<PathBuf> {
        let Some(repository) = self.repository() else { return Vec::new() };
        let above = self.path().ancestors().skip(1).take_while(|dir| dir.starts_with(&repository.top));
        let ignore_files = above.flat_map(|dir| IGNORE_FILES.map(|name| dir.join(name)));
        let git_dir = Some(repository.common_dir.clone()).filter(|dir| !dir.starts_with(self.path()));
        let git_dirs = git_dir.into_iter().chain(repository.alternates.iter().cloned());
        ignore_files.filter(|file| sys::kind(file) == Some(Kind::File)).chain(git_dirs).collect()
    }

    /// The trees that an [`Index`](crate::Index) covers, and must be able to read: the whole checkout, git's
    /// directories, and the granted directories. None lies in another.
    pub fn index_roots(&self) -> Vec<PathBuf> {
        // Sysfs holds neither keys nor sockets, and looking into its files can set hardware to work.
        let granted = self.roots.iter().filter(|root| root.handle.is_some() && !root.path.starts_with("/sys"));
        let mut trees = checkout(self.path(), self.repository());
        trees.extend(granted.map(|root| root.path.clone()));
        trees.sort();
        trees.dedup_by(|later, kept| later.starts_with(kept));
        trees
    }

    /// The trees that a [`Checkpoint`](crate::undo::Checkpoint) covers: the workspace, and git's directory elsewhere.
    pub fn recorded_roots(&self) -> Vec<PathBuf> {
        let git_dir = self.repository().map(|found| &found.common_dir).filter(|dir| !dir.starts_with(self.path()));
        [self.path().to_owned()].into_iter().chain(git_dir.cloned()).collect()
    }

    /// The sightings of the whole workspace, as they are now.
    pub fn sightings(&self) -> Arc<NotableEntries> {
        self.survey.lock().unwrap_or_else(PoisonError::into_inner).all(&self.guard)
    }

    /// Whether a file at this absolute path would be a secret by its name alone.
    pub fn is_secret_name(&self, path: &Path) -> bool {
        self.guard.has_secret_name(path, Kind::File)
    }

    /// A resolved path as the tools take it: relative where it lies in the workspace.
    pub fn show(&self, path: &Path) -> String {
        name::relative(self.path(), path)
    }
}

/// The checkout and git's directories, or the workspace alone if it is in no repository.
fn checkout(workspace: &Path, repository: Option<&Repository>) -> Vec<PathBuf> {
    repository.map_or_else(|| vec![workspace.to_owned()], |found| vec![found.top.clone(), found.common_dir.clone()])
}

/// In the `checkout`, no grant lifts a mask.
fn named_files(roots: &[Root], sockets: &[PathBuf], checkout: &[PathBuf]) -> NamedFiles {
    let is_outside = |path: &&PathBuf| !checkout.iter().any(|top| path.starts_with(top));
    let files = || roots.iter().filter(|root| root.handle.is_none());
    NamedFiles {
        shown: files().map(|root| &root.path).chain(sockets).filter(is_outside).cloned().collect(),
        write: files().filter(|root| root.writable).map(|root| &root.path).filter(is_outside).cloned().collect(),
    }
}
