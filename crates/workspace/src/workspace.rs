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
    OpenError, ShellFiles, WorkspaceSpec,
    git::Repository,
    guard::{Checks, Guard, NamedFiles, NotableEntries},
    name,
    survey::Survey,
    sys::{self, Kind},
    tree::{Tracking, Tree},
};

/// The files that say what a search leaves out. A later one overrides an earlier one.
pub const IGNORE_FILES: [&str; 3] = [".gitignore", ".ignore", ".rgignore"];

/// In directories.
const LARGE_TREE: usize = 100;

/// What agents have written that a call may meet, and that the workspace itself does not show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AgentsFiles {
    pub held: Vec<Held>,
    /// The secrets that they made.
    pub own_secrets: Vec<Mark>,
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

/// A workspace's further roots. Those that can be written are scratch places, of which nothing is recorded.
#[derive(Default)]
pub struct Shell {
    pub roots: Vec<Root>,
    pub files: Option<ShellFiles>,
}

/// An open workspace. Its only descriptors are `O_PATH` handles on its roots.
pub struct Workspace {
    /// The workspace itself comes first.
    pub roots: Vec<Root>,
    pub shell: Shell,
    pub guard: Arc<Guard>,
    pub tree: Tree,
    survey: Mutex<Survey>,
    /// What stands in for the survey during one call.
    given_notable: Mutex<Option<Arc<NotableEntries>>>,
    pub unrecorded: Vec<PathBuf>,
    pub held: Mutex<Vec<Held>>,
}

impl Workspace {
    /// Opens the roots and finds the repository. Call it before confinement; it starts no thread and walks no tree.
    pub fn open(spec: &WorkspaceSpec) -> Result<Self, OpenError> {
        Self::open_with(&Tree::default(), spec, |path| discover(path, spec), Checks::On, Tracking::Ctimes)
    }

    /// The same, for a process that goes on to watch the tree.
    pub fn open_watched(spec: &WorkspaceSpec) -> Result<Self, OpenError> {
        Self::open_with(&Tree::default(), spec, |path| discover(path, spec), Checks::On, Tracking::Events)
    }

    /// The same on a model that others share, and with the repository that was found earlier.
    pub fn open_in(tree: &Tree, spec: &WorkspaceSpec, repository: Option<Repository>) -> Result<Self, OpenError> {
        Self::open_with(tree, spec, |_| repository, Checks::On, Tracking::Events)
    }

    /// For a throwaway container: the tools reach every path, nothing is secret or protected, and nothing is recorded.
    pub fn unguarded(spec: &WorkspaceSpec) -> Result<Self, OpenError> {
        let spec = WorkspaceSpec { writable: true, write: vec!["/".into()], ..spec.clone() };
        Self::open_with(&Tree::default(), &spec, |path| discover(path, &spec), Checks::Off, Tracking::Ctimes)
    }

    fn open_with(
        tree: &Tree,
        spec: &WorkspaceSpec,
        repository: impl FnOnce(&Path) -> Option<Repository>,
        checks: Checks,
        tracking: Tracking,
    ) -> Result<Self, OpenError> {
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
        let repository = repository(&roots[0].path);
        let named = named_files(&roots, &spec.sockets, &checkout(&roots[0].path, repository.as_ref()));
        let guard = Guard::new(spec, roots.iter().map(|root| root.path.clone()).collect(), repository, named, checks)?;
        let (guard, tree) = (Arc::new(guard), tree.clone());
        Ok(Self {
            roots,
            shell: Shell::default(),
            survey: Mutex::new(Survey::of_names(&tree, &guard, tracking)),
            given_notable: Mutex::default(),
            guard,
            tree,
            held: Mutex::default(),
            unrecorded: spec.unrecorded.clone(),
        })
    }

    /// Says what the next calls may meet.
    pub fn set_agents_files(&self, AgentsFiles { held, own_secrets }: AgentsFiles) {
        self.guard.set_own_secrets(&own_secrets);
        *self.held.lock().unwrap_or_else(PoisonError::into_inner) = held;
    }

    /// Says what the notable entries are, if a process that watches the tree has just told. Otherwise calls look for themselves.
    pub fn set_notable_entries(&self, notable: Option<NotableEntries>) {
        *self.given_notable.lock().unwrap_or_else(PoisonError::into_inner) = notable.map(Arc::new);
    }

    /// Whether it is known to have so many directories that asking such a process costs less than checking each.
    pub fn is_large(&self) -> bool {
        self.survey.lock().unwrap_or_else(PoisonError::into_inner).dirs.len() > LARGE_TREE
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

    /// What a [`Checkpoint`](crate::undo::Checkpoint) covers: the project, and the files and directories that are granted
    /// for writing. None lies in another.
    pub fn recorded_roots(&self) -> Vec<PathBuf> {
        let holds_files = |path: &&PathBuf| {
            !path.starts_with("/sys")
                && !path.starts_with("/dev")
                && matches!(sys::kind(path), Some(Kind::Dir | Kind::File))
        };
        let granted = self.roots.iter().filter(|root| root.writable).map(|root| &root.path).filter(holds_files);
        let mut roots = Vec::from_iter(self.project_roots().into_iter().chain(granted.cloned()));
        roots.sort();
        roots.dedup_by(|later, kept| later.starts_with(kept));
        roots
    }

    /// The workspace, and git's directory if that lies elsewhere.
    pub fn project_roots(&self) -> Vec<PathBuf> {
        let git_dir = self.repository().map(|found| &found.common_dir).filter(|dir| !dir.starts_with(self.path()));
        [self.path().to_owned()].into_iter().chain(git_dir.cloned()).collect()
    }

    /// The notable entries of the whole workspace, as they are now.
    pub fn notable_entries(&self) -> Arc<NotableEntries> {
        let given_notable = self.given_notable.lock().unwrap_or_else(PoisonError::into_inner).clone();
        given_notable.unwrap_or_else(|| self.survey.lock().unwrap_or_else(PoisonError::into_inner).all())
    }

    /// Finds them anew, whatever events and ctimes say.
    pub(crate) fn rescan_names(&self) {
        self.survey.lock().unwrap_or_else(PoisonError::into_inner).rescan();
    }

    /// The notable entries at less cost, and surely up to date only for the directories above `file`.
    pub fn notable_entries_above(&self, file: &Path) -> Arc<NotableEntries> {
        self.survey.lock().unwrap_or_else(PoisonError::into_inner).above(file)
    }

    /// The recorded names that a file has in the workspace, besides `path`. Nothing leads from an inode to its names, so
    /// this lists every directory until it has all.
    pub fn other_names(&self, path: &Path, stat: &sys::Stat) -> Vec<PathBuf> {
        let mut survey = self.survey.lock().unwrap_or_else(PoisonError::into_inner);
        if stat.linked {
            survey.update();
        }
        let names = survey.dirs.keys().flat_map(|dir| sys::names_in(dir, stat.inode)).filter(|name| name != path);
        let is_recorded = |name: &PathBuf| !self.unrecorded.iter().any(|excluded| name.starts_with(excluded));
        names.take(stat.names.saturating_sub(1) as usize).filter(is_recorded).collect()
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

fn discover(workspace: &Path, spec: &WorkspaceSpec) -> Option<Repository> {
    Repository::discover(workspace, &spec.never_expose, &spec.trusted_git_dirs)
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
