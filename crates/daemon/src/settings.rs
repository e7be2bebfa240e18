//! Working out a session's settings: its rights, and the real paths that they name. Nothing is started here.

use std::io;
use std::path::{Path, PathBuf};

use crate::pointers::{Pointers, note_writable};
use palier_api::v1::open_session_request::Profile as Source;
use palier_policy::{
    Access, Additions, Catalog, CatalogError, Config, Context, Dirs, Env, Grants, Listen, Origin, Profile, Rights,
    WorkspaceMode, real,
};
use palier_proxy::Secret;
use palier_workspace::Trace;
use palier_workspace::{GlobalGit, Pointer, WorkspaceSpec};
use tonic::Status;

use crate::limits;
use crate::wrap::Wrap;

/// What a session is to be.
pub struct SessionSettings {
    pub config: Config,
    pub profile: Profile,
    pub rights: Rights,
    /// The client's environment.
    pub env: Env,
    /// The workspace as the client spelled it.
    pub spelling: PathBuf,
    /// The profile's grants of paths and sockets, made canonical.
    pub accesses: Vec<Access>,
    /// The same grants as the profile spells them.
    pub spellings: Vec<PathBuf>,
    /// The canonical homes of the daemon and the client.
    pub homes: Vec<PathBuf>,
    /// Palier's canonical directories.
    pub own_dirs: Vec<PathBuf>,
    /// Where the repository says that git needs a directory elsewhere.
    pub pointers: Pointers,
    /// The credentials whose values have been [found](crate::credentials::find).
    pub secrets: Vec<Secret>,
    /// Present if it is for a wrapped program.
    pub wrap: Option<Wrap>,
    unrecorded: Vec<PathBuf>,
}

impl SessionSettings {
    /// `author` is who counts as having written a profile that comes as text. `added` is what the operator adds to the profile's grants. `parent` is a parent session's rights and canonical
    /// grants.
    pub fn resolve(
        dirs: &Dirs,
        config: Config,
        (source, author): (&Source, Origin),
        added: Additions,
        spelling: PathBuf,
        env: Env,
        parent: Option<(&Rights, &[Access])>,
    ) -> Result<Self, Status> {
        let workspace = canonical_workspace(&spelling)?;
        dirs.check_workspace(&config, &workspace).map_err(|refusal| Status::permission_denied(refusal.to_string()))?;

        let mut profile = load(&Catalog::new(dirs, Some(&workspace)), source, author)?;
        profile.added = added;
        // A rule's `$NAME` can be told from what it matches, and a remote client's session has the daemon's variables.
        let is_strangers = !author.is_operators() && !profile.origin.is_operators();
        let home = is_strangers.then(|| Env::from_iter(env.get("HOME").map(|home| ("HOME".to_owned(), home.clone()))));
        let (known, parents) = (home.as_ref().unwrap_or(&env), parent.map(|(rights, _)| rights));
        let context = Context { config: &config, workspace: &workspace, env: known, parent: parents };
        let rights =
            Rights::resolve(&profile, context).map_err(|error| Status::failed_precondition(error.to_string()))?;

        let homes = [Some(dirs.home.clone()), env.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute())];
        let mut homes: Vec<_> = homes.iter().flatten().map(|home| real(home)).collect();
        homes.dedup();
        let own_dirs = [&dirs.config, &dirs.state, &dirs.runtime].map(|dir| real(dir)).to_vec();
        let pointers = Pointers::of(&real(&dirs.state), &rights.workspace, &[&homes[..], &own_dirs].concat());
        let (accesses, spellings, secrets, wrap) = Default::default();
        let unrecorded = crate::history::unrecorded(dirs, &config);
        let mut settings = Self {
            config,
            profile,
            rights,
            env,
            spelling,
            accesses,
            spellings,
            homes,
            own_dirs,
            pointers,
            secrets,
            wrap,
            unrecorded,
        };
        settings.resolve_grants(dirs, parent.map(|(_, accesses)| accesses))?;
        Ok(settings)
    }

    fn resolve_grants(&mut self, dirs: &Dirs, parents: Option<&[Access]>) -> Result<(), Status> {
        let grants = self.rights.grants.clone();
        let mut writable = vec![self.rights.workspace.clone()];
        writable.extend(grants.write.iter().map(|grant| real(&grant.value)));
        type Kind = fn(PathBuf) -> Access;
        for (list, kind, key) in [
            (&grants.read, Access::Read as Kind, "read"),
            (&grants.write, Access::Write, "write"),
            (&grants.sockets, Access::Socket, "socket"),
        ] {
            for grant in list {
                let at = match grant.line {
                    Grants::NO_LINE => format!("--allow-{key}"),
                    line => format!("{}:{line}", self.profile.file),
                };
                let Some(access) = self.follow(&grant.value, &writable, &at).map(kind) else { continue };
                check_grant(dirs, self.config.listen.as_ref(), &access)
                    .map_err(|why| Status::permission_denied(format!("{at}: {why}")))?;
                if parents.is_some_and(|parents| !parents.iter().any(|parent| parent.covers(&access))) {
                    self.rights.warnings.push(format!("{at}: {access} is not granted, since the parent lacks it"));
                    continue;
                }
                self.accesses.push(access);
                self.spellings.push(grant.value.clone());
            }
        }
        let env_from = grants.env_from.into_iter().filter_map(|mut from| {
            from.file = self.follow(&from.file, &writable, &self.profile.cite("palier.env_from"))?;
            Some(from)
        });
        self.rights.grants.env_from = env_from.collect();
        let credentials = grants.credentials.into_iter().filter_map(|mut credential| {
            if let palier_policy::Source::File(file) = &mut credential.source {
                let at = self.profile.cite("palier.credentials");
                *file = self.follow(file, &writable, &at)?;
                // In the workspace it is hidden. Elsewhere no pattern can name it.
                let read = Access::Read(file.clone());
                if !file.starts_with(&self.rights.workspace) && self.accesses.iter().any(|had| had.covers(&read)) {
                    self.rights.warnings.push(format!("{at}: a grant lets commands read {file:?} itself"));
                }
            }
            Some(credential)
        });
        self.rights.grants.credentials = credentials.collect();
        Ok(())
    }

    /// Makes it the session of a wrapped program, if it can be one.
    pub fn set_wrap(&mut self, wrap: Wrap, has_parent: bool) -> Result<(), Status> {
        let Rights { name, tools, workspace, container, .. } = &self.rights;
        let why = if has_parent {
            "it would have files of yours that its parent lacks".to_owned()
        } else if container.is_some() {
            format!("{name} works in a container. Use `palier run` for that")
        } else if !tools.contains(palier_policy::Tool::Bash) {
            format!("{name} cannot run commands")
        } else if self.homes.iter().any(|home| home.starts_with(workspace)) || self.holds_palier() {
            "the workspace holds your home or Palier's own files. Change to a project's directory".to_owned()
        } else {
            self.wrap = Some(wrap);
            return Ok(());
        };
        Err(Status::failed_precondition(format!("a program cannot be wrapped here: {why}")))
    }

    /// Resolves a path that the profile names, unless it is missing or an agent may have redirected it.
    fn follow(&mut self, path: &Path, writable: &[PathBuf], at: &str) -> Option<PathBuf> {
        let why = match Trace::of(path) {
            Ok(trace) => match trace.planted_link(writable) {
                None => return Some(trace.end),
                Some(link) => {
                    format!("it leads through {link:?}, a link that an agent could have made. Name its target")
                }
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => "it does not exist".to_owned(),
            Err(error) => error.to_string(),
        };
        self.rights.warnings.push(format!("{at}: {path:?} is not granted: {why}"));
        None
    }

    /// Before the first command runs, notes what commands can write, so that no later session trusts a pointer that
    /// they leave there. Returns a warning for each that this session does not trust, and has no grant for.
    pub fn note_writable(&self, dirs: &Dirs) -> io::Result<Vec<String>> {
        let state = real(&dirs.state);
        if self.is_writable() {
            self.pointers.note_workspace(&state, &self.rights.workspace)?;
        }
        for access in &self.accesses {
            if let Access::Write(path) = access {
                note_writable(&state, path)?;
            }
        }
        let warning = |Pointer { files, target, is_alternate, .. }: &Pointer| {
            let (key, access) = match self.is_writable() && !is_alternate {
                true => ("write", Access::Write(target.clone())),
                false => ("read", Access::Read(target.clone())),
            };
            let file = files.first().filter(|_| !self.accesses.iter().any(|granted| granted.covers(&access)))?;
            Some(format!(
                "git will fail: {file:?} leads to {target:?}, and Palier cannot tell that a person made it so. If you \
                 did, grant it with {key} = [{target:?}] under [palier]"
            ))
        };
        Ok(self.pointers.untrusted.iter().filter_map(warning).collect())
    }

    /// Whether the workspace may be changed.
    pub fn is_writable(&self) -> bool {
        self.rights.workspace_mode != WorkspaceMode::ReadOnly
    }

    /// Whether the operator has declared a workspace that holds one of Palier's directories.
    pub fn holds_palier(&self) -> bool {
        self.own_dirs.iter().any(|dir| dir.starts_with(&self.rights.workspace))
    }

    /// The session's files, as its file workers and its index are told of them.
    pub fn workspace_spec(&self) -> WorkspaceSpec {
        let workspace = &self.rights.workspace;
        let paths =
            |wanted: fn(&Access) -> Option<&PathBuf>| self.accesses.iter().filter_map(wanted).cloned().collect();
        // Files that feed `env_from` or a credential are secrets whatever their names, and so is Palier's own state.
        let pattern = |path: &PathBuf| path.strip_prefix(workspace).ok().map(literal_pattern);
        let Grants { env_from, credentials, .. } = &self.rights.grants;
        let tokens = credentials
            .iter()
            .filter_map(|it| if let palier_policy::Source::File(file) = &it.source { Some(file) } else { None });
        let hidden = env_from.iter().map(|from| &from.file).chain(tokens).chain(&self.own_dirs).filter_map(pattern);
        let home = self.homes.last().cloned();
        WorkspaceSpec {
            path: workspace.clone(),
            spelling: self.spelling.clone(),
            writable: self.is_writable(),
            read: paths(|access| if let Access::Read(path) = access { Some(path) } else { None }),
            write: paths(|access| if let Access::Write(path) = access { Some(path) } else { None }),
            sockets: paths(|access| if let Access::Socket(path) = access { Some(path) } else { None }),
            secrets: self.rights.secrets.iter().cloned().chain(hidden).collect(),
            // A secret can be created, so hiding alone would let an agent add a profile.
            protected: self.rights.protected.iter().cloned().chain(self.own_dirs.iter().filter_map(pattern)).collect(),
            unrecorded: self.unrecorded.clone(),
            global_git: GlobalGit::read(&self.env, home.as_deref()),
            home,
            never_expose: [&self.homes[..], &self.own_dirs].concat(),
            trusted_git_dirs: self.pointers.targets(),
        }
    }
}

/// Refuses a canonical access that no profile and no person can grant.
pub fn check_grant(dirs: &Dirs, listen: Option<&Listen>, access: &Access) -> Result<(), String> {
    let checked = dirs.check_grant(access).and(listen.map_or(Ok(()), |listen| listen.check_grant(access)));
    checked.map_err(|refusal| refusal.to_string())?;
    match access {
        // These lead to other processes and to the user's terminals, on one of which a prompt may be waiting.
        Access::Read(path) | Access::Write(path) | Access::Socket(path)
            if path.starts_with("/proc") || path.starts_with("/dev/pts") || path == Path::new("/dev") =>
        {
            Err(format!("access to {path:?} cannot be granted: it leads to processes outside the sandbox"))
        }
        _ => Ok(()),
    }
}

fn canonical_workspace(spelling: &Path) -> Result<PathBuf, Status> {
    if !spelling.is_absolute() {
        return Err(Status::invalid_argument("`workspace` must be an absolute path"));
    }
    let unusable = |why: &dyn std::fmt::Display| {
        Status::invalid_argument(format!("cannot use {spelling:?} as a workspace: {why}"))
    };
    let workspace = spelling.canonicalize().map_err(|error| unusable(&error))?;
    match (workspace.is_dir(), workspace.to_str()) {
        (false, _) => Err(unusable(&"it is not a directory")),
        (_, None) => Err(unusable(&"its real path is not UTF-8")),
        _ => Ok(workspace),
    }
}

fn load(catalog: &Catalog, source: &Source, author: Origin) -> Result<Profile, Status> {
    let found = match source {
        Source::ProfileName(name) => catalog.by_name(name),
        Source::ProfilePath(path) if Path::new(path).is_absolute() => catalog.by_path(Path::new(path)),
        Source::ProfilePath(_) => return Err(Status::invalid_argument("`profile_path` must be an absolute path")),
        Source::ProfileToml(toml) => Catalog::inline_from(toml, author),
    };
    found.map_err(|error| match error {
        CatalogError::NotFound { .. } => Status::not_found(error.to_string()),
        _ => Status::invalid_argument(error.to_string()),
    })
}

/// The line of a `.gitignore` that names just this relative path.
fn literal_pattern(relative: &Path) -> String {
    let escape = |c: char| ("\\*?[]{} ".contains(c).then_some('\\')).into_iter().chain([c]);
    format!("/{}", relative.to_string_lossy().chars().flat_map(escape).collect::<String>())
}

/// The environment that a client sent, or this process's own if it sent none.
pub fn client_env(mut env: Env) -> Result<Env, Status> {
    if env.is_empty() {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        env.extend(std::env::vars_os().filter_map(text));
    }
    if env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > limits::ENVIRONMENT_BYTES {
        return Err(Status::invalid_argument(format!(
            "`environment` is over the limit of {} bytes",
            limits::ENVIRONMENT_BYTES
        )));
    }
    match env.iter().find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')) {
        Some((name, _)) => {
            Err(Status::invalid_argument(format!("`environment` has a variable that no process could: {name:.80?}")))
        }
        None => Ok(env),
    }
}
