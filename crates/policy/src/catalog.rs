//! Finds profiles, and decides whether each one counts as the operator's.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::dirs::Dirs;
use crate::document::{self, FileError};
use crate::paths;
use crate::pins::Pins;
use crate::profile::{Origin, Profile};
use crate::spelling::{self, quoted};

macro_rules! built_in {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../builtin/", $name, ".toml")))),*] };
}

const BUILT_IN: &[(&str, &str)] = built_in![
    "careful-developer",
    "ci-pipeline",
    "db-migrator",
    "deployer",
    "everyday",
    "pr-reviewer",
    "project-cleaner",
    "refactoring-assistant",
    "security-auditor",
    "silent-worker",
];

/// A workspace can hold any number of files; a listing looks at this many in each directory.
const MAX_LISTED: usize = 1024;

/// Why no profile came back.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    /// No profile has the name.
    #[error("no profile is named {}. {hint}", quoted(name))]
    NotFound { name: String, hint: String },
    /// The file cannot be read or understood.
    #[error(transparent)]
    Invalid(#[from] FileError),
    /// The pin cannot be saved.
    #[error("cannot record the trust: {0}")]
    Pin(#[source] io::Error),
}

/// One profile in a listing.
#[derive(Debug)]
pub struct Listing {
    /// The stem of its file.
    pub name: String,
    /// Its file, unless it is built in.
    pub path: Option<PathBuf>,
    /// The profile, or why it is broken.
    pub profile: Result<Profile, FileError>,
    /// The earlier profile of the same name that is used in its place.
    pub shadowed_by: Option<String>,
}

/// One place in the order of lookup.
enum Source {
    Operator(PathBuf),
    BuiltIn,
    Workspace { root: PathBuf, dir: &'static str },
}

impl Source {
    fn dir(&self) -> Option<PathBuf> {
        match self {
            Self::Operator(dir) => Some(dir.clone()),
            Self::BuiltIn => None,
            Self::Workspace { root, dir } => Some(root.join(dir)),
        }
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.dir()?.join(format!("{name}.toml")))
    }

    fn label(&self, name: &str) -> String {
        self.path(name).map_or_else(|| format!("<built-in {name}>"), |path| path.display().to_string())
    }

    /// A file that cannot be read still counts. Skipping it could select a later profile that gives more rights.
    fn has(&self, name: &str) -> bool {
        match self.path(name).map(|path| path.symlink_metadata().map_err(|error| error.kind())) {
            Some(found) => !matches!(found, Err(ErrorKind::NotFound | ErrorKind::NotADirectory)),
            None => Catalog::built_in(name).is_some(),
        }
    }

    fn names(&self) -> BTreeSet<String> {
        let Some(dir) = self.dir() else {
            return BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).collect();
        };
        let entries = dir.read_dir().into_iter().flatten().flatten().take(MAX_LISTED);
        let stems = entries.filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        stems.filter(|name| is_name(name)).collect()
    }
}

fn is_name(name: &str) -> bool {
    (1..=250).contains(&name.len()) && !name.starts_with('.') && !name.contains(|c: char| c == '/' || c.is_control())
}

/// The profiles that are known in one workspace. Nothing is cached: each lookup reads the files as they are now.
pub struct Catalog {
    sources: Vec<Source>,
    workspace: Option<PathBuf>,
    pins: Pins,
}

impl Catalog {
    /// The operator's profiles, the built-in ones, and those of `workspace`.
    pub fn new(dirs: &Dirs, workspace: Option<&Path>) -> Self {
        let workspace = workspace.map(paths::real);
        let mut sources = Vec::from(dirs.profile_dirs().map(Source::Operator));
        sources.push(Source::BuiltIn);
        if let Some(root) = &workspace {
            for dir in [".palier/agents", ".vibe/agents"] {
                // If the workspace is the home directory, this is the operator's directory, which is already listed.
                if root.join(dir) != paths::real(&dirs.home).join(".vibe/agents") {
                    sources.push(Source::Workspace { root: root.clone(), dir });
                }
            }
        }
        Self { sources, workspace, pins: Pins::new(dirs) }
    }

    /// Whether an `--agent` argument is a path rather than a name.
    pub fn is_path(agent: &str) -> bool {
        agent.contains('/') || agent.ends_with(".toml")
    }

    /// The profile that an `--agent` argument stands for.
    pub fn find(&self, agent: &str) -> Result<Profile, CatalogError> {
        if Self::is_path(agent) { self.by_path(Path::new(agent)) } else { self.by_name(agent) }
    }

    /// The first profile of this name. Those that it hides become warnings.
    pub fn by_name(&self, name: &str) -> Result<Profile, CatalogError> {
        let mut with_name = self.sources.iter().filter(|source| is_name(name) && source.has(name));
        let mut profile = self.load(with_name.next().ok_or_else(|| self.not_found(name))?, name)?;
        for hidden in with_name {
            profile.warnings.push(format!("{} shadows {}, which is not used", profile.file, hidden.label(name)));
        }
        Ok(profile)
    }

    /// The profile in this file. A relative path starts at the process's working directory.
    pub fn by_path(&self, path: &Path) -> Result<Profile, CatalogError> {
        let path = std::path::absolute(path).map_err(|error| FileError::whole(path.display(), error))?;
        let (Some(dir), Some(file)) = (path.parent(), path.file_name()) else {
            return Err(FileError::whole(path.display(), "it is not a regular file").into());
        };
        // Where the path enters the workspace, if it does. From there on an agent chooses where links lead, and could
        // aim one at a more generous profile of the operator's.
        let entry = self.workspace.as_deref().and_then(|root| {
            let outermost =
                path.ancestors().skip(1).filter(|ancestor| paths::real(ancestor).starts_with(root)).last()?;
            Some((paths::real(outermost), path.strip_prefix(outermost).ok()?))
        });
        let same = |own: &Path| own == dir || (entry.is_none() && paths::real(own) == paths::real(dir));
        let is_operators = self.sources.iter().any(|source| matches!(source, Source::Operator(own) if same(own)));
        Ok(match entry {
            _ if is_operators => self.load_operators(&path),
            Some((root, relative)) => self.load_foreign(&root, relative),
            None => self.load_foreign(&paths::real(dir), Path::new(file)),
        }?)
    }

    /// The text of the built-in profile of this name.
    pub fn built_in(name: &str) -> Option<&'static str> {
        BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
    }

    /// A profile that the framework sent as text, which makes it the operator's.
    pub fn inline(toml: &str) -> Result<Profile, CatalogError> {
        Self::inline_from(toml, Origin::Inline)
    }

    /// The same, from a client that may be less than the operator.
    pub fn inline_from(toml: &str, origin: Origin) -> Result<Profile, CatalogError> {
        Ok(Profile::parse("inline", origin, None, toml.as_bytes())?)
    }

    /// Every profile, by name and then in the order of lookup, the broken and the shadowed included.
    pub fn list(&self) -> Vec<Listing> {
        let mut listings = Vec::new();
        for name in self.names() {
            let mut first = None;
            for source in self.sources.iter().filter(|source| source.has(&name)) {
                let (path, profile) = (source.path(&name), self.load(source, &name));
                listings.push(Listing { name: name.clone(), path, profile, shadowed_by: first.clone() });
                first.get_or_insert_with(|| source.label(&name));
            }
        }
        listings
    }

    /// Makes `profile` the operator's for as long as its file keeps its place and its content. What is pinned is the
    /// content that was read, so a file swapped since it was shown gains nothing.
    pub fn trust(&self, mut profile: Profile) -> Result<Profile, CatalogError> {
        if let (Origin::Untrusted, Some(path)) = (profile.origin, &profile.path) {
            self.pins.add(path, profile.hash).map_err(CatalogError::Pin)?;
            profile.origin = Origin::Pinned;
        }
        Ok(profile)
    }

    fn names(&self) -> BTreeSet<String> {
        self.sources.iter().flat_map(Source::names).collect()
    }

    fn not_found(&self, name: &str) -> CatalogError {
        let hint = match spelling::nearest(name, self.names().iter().map(String::as_str)) {
            Some(meant) => format!("Did you mean {meant:?}?"),
            None => "`palier profile list` shows those that exist".to_owned(),
        };
        CatalogError::NotFound { name: name.to_owned(), hint }
    }

    fn load(&self, source: &Source, name: &str) -> Result<Profile, FileError> {
        let file = format!("{name}.toml");
        match source {
            Source::Operator(dir) => self.load_operators(&dir.join(file)),
            Source::Workspace { root, dir } => self.load_foreign(root, &Path::new(dir).join(file)),
            Source::BuiltIn => {
                let text = Self::built_in(name).ok_or_else(|| FileError::whole(name, "it is not built in"))?;
                Profile::parse(name, Origin::BuiltIn, None, text.as_bytes())
            }
        }
    }

    /// The operator's profile may be a link into a repository. If that is the workspace, an agent can edit the file, so
    /// it needs a pin like any other there.
    fn load_operators(&self, path: &Path) -> Result<Profile, FileError> {
        let mut profile = parse(path, Origin::Operator, document::read(path))?;
        let inside = |path| self.workspace.as_ref().is_some_and(|root| paths::real(path).starts_with(root));
        if inside(path) && !path.parent().is_some_and(inside) {
            profile.origin = self.origin_by_pin(path, &profile);
        }
        Ok(profile)
    }

    fn origin_by_pin(&self, path: &Path, profile: &Profile) -> Origin {
        if self.pins.holds(path, profile.hash) { Origin::Pinned } else { Origin::Untrusted }
    }

    fn load_foreign(&self, root: &Path, relative: &Path) -> Result<Profile, FileError> {
        let path = root.join(relative);
        let mut profile = parse(&path, Origin::Untrusted, document::read_beneath(root, relative))?;
        profile.origin = self.origin_by_pin(&path, &profile);
        Ok(profile)
    }
}

fn parse(path: &Path, origin: Origin, content: io::Result<Vec<u8>>) -> Result<Profile, FileError> {
    let content = content.map_err(|error| FileError::whole(path.display(), error))?;
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    Profile::parse(&name, origin, Some(path.to_owned()), &content)
}
