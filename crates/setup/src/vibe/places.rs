//! Which file Vibe reads for an agent, and where its profile is to be.
//!
//! A project's file stays in the project, so that its profile never gains the trust of the user's own.

use std::path::{Path, PathBuf};

use palier_policy::{Catalog, CatalogError, Origin, Profile};

use super::agent;
use crate::files::{self, File, Toml};
use crate::server::quoted;
use crate::{Error, Request};

pub struct Places {
    /// The file that Vibe reads.
    pub target: PathBuf,
    /// Its content, if it already starts Palier.
    pub routed: Option<Toml>,
    pub profile: Profile,
    /// The profile's text.
    pub source: Vec<u8>,
    /// The profile's new file, if Vibe's would replace or hide it.
    pub copy: Option<File>,
    pub notes: Vec<String>,
}

/// Vibe's file for an agent and Palier's, both the user's or both a project's.
struct Pair {
    vibe: PathBuf,
    palier: PathBuf,
    in_project: bool,
}

impl Places {
    pub fn find(request: &Request) -> Result<Self, Error> {
        let catalog = request.catalog();
        let named = Catalog::is_path(&request.agent).then(|| catalog.find(&request.agent)).transpose()?;
        let pair = Pair::choose(request, named.as_ref())?;
        let named = named.filter(|named| !named.path.as_ref().is_some_and(|path| same(path, &pair.vibe)));

        let (profile, routed) = match files::read(&pair.vibe)? {
            None => (named.map_or_else(|| catalog.by_name(&request.agent), Ok)?, None),
            Some(bytes) => {
                let file = Toml::parse(&pair.vibe, &bytes)?;
                match agent::profile_of(&file, request.name()) {
                    Some(recorded) => (named.map_or_else(|| catalog.find(&recorded), Ok)?, Some(file)),
                    None => return pair.convert(request, named, bytes),
                }
            }
        };
        let source = match &profile.path {
            Some(path) => files::read(path)?,
            None => palier_policy::Catalog::built_in(&profile.name).map(|text| text.as_bytes().to_vec()),
        };
        let source = source.ok_or_else(|| Error::Refused(format!("{} has gone", profile.file)))?;
        if profile.path.as_ref().is_some_and(|path| same(path, &pair.vibe)) {
            return Err(Error::Refused(format!(
                "{} starts Palier, and is its own profile. Put the profile in {}, and name that file",
                profile.file,
                pair.palier.display()
            )));
        }
        let copy = profile.path.is_none().then(|| pair.copy(source.clone()));
        Ok(Self { target: pair.vibe, routed, profile, source, copy, notes: Vec::new() })
    }
}

impl Pair {
    /// As in Vibe, a project's agent comes before the user's.
    fn choose(request: &Request, named: Option<&Profile>) -> Result<Self, Error> {
        let name = request.name();
        if name.is_empty() || name.starts_with('.') || name.contains(char::is_control) {
            return Err(Error::Refused(format!("{name:?} cannot be an agent's name")));
        }
        let file = format!("agents/{name}.toml");
        let vibe_home = match request.env.get("VIBE_HOME").filter(|dir| !dir.is_empty()) {
            Some(dir) => dir.strip_prefix("~/").map_or_else(|| dir.into(), |rest| request.dirs.home.join(rest)),
            None => request.dirs.home.join(".vibe"),
        };
        let [vibe, palier] = [".vibe", ".palier"].map(|dir| request.workspace.join(dir).join(&file));
        let user = Self { vibe: vibe_home.join(&file), palier: request.dirs.config.join(&file), in_project: false };
        let project = Self { vibe, palier, in_project: true };

        let found = named.cloned().or_else(|| request.catalog().by_name(name).ok()).and_then(|profile| profile.path);
        let is_projects = project.vibe.symlink_metadata().is_ok()
            || (found.is_some_and(|path| same(&path, &project.palier)) && !user.vibe.exists());
        let is_home =
            same(&request.workspace, &request.dirs.home) || same(&request.workspace.join(".vibe"), &vibe_home);
        if !is_projects || is_home {
            return Ok(user);
        }
        // A project's links are untrusted: they could lead to any of the user's files.
        let steps = [&project.vibe, &project.palier].into_iter().flat_map(|path| path.ancestors().take(3));
        let link = steps.map(Path::to_owned).find(|step| step.is_symlink());
        match link {
            Some(link) => {
                Err(Error::Refused(format!("{} is a symbolic link, so it is not written to", link.display())))
            }
            None => Ok(project),
        }
    }

    /// Makes a profile of the agent that Vibe has now, whose content is `bytes`.
    fn convert(self, request: &Request, named: Option<Profile>, bytes: Vec<u8>) -> Result<Places, Error> {
        let others = named.and_then(|named| named.path).into_iter().chain([self.palier.clone()]);
        for other in others {
            if same(&other, &self.vibe) || files::read(&other)?.is_some_and(|content| content != bytes) {
                let how = if same(&other, &self.vibe) { "are one file" } else { "differ" };
                return Err(Error::Refused(format!(
                    "{} and {} {how}, so nothing was changed. Move away the one that is not to be the profile",
                    self.vibe.display(),
                    other.display()
                )));
            }
        }
        let mut profile = request.catalog().by_path(&self.vibe)?;
        let mut notes = Vec::new();
        if self.in_project {
            notes.extend((profile.origin == Origin::Pinned).then(|| {
                let path = quoted(&self.palier.to_string_lossy());
                format!("Trust goes by a file's place: run `palier profile trust {path}` once it is written.")
            }));
        } else if profile.origin == Origin::Untrusted {
            let inside = |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&request.workspace));
            if inside(&self.vibe) && !self.vibe.parent().is_some_and(inside) {
                return Err(Error::Refused(format!(
                    "{} leads into the workspace, where an agent may have edited it. Read it, then run `palier \
                     profile trust` on it",
                    self.vibe.display()
                )));
            }
            // It is in VIBE_HOME, which is as much the user's as ~/.vibe.
            let own = Profile::parse(&profile.name, Origin::Operator, profile.path.clone(), &bytes);
            profile = own.map_err(CatalogError::from)?;
        }
        let copy = Some(self.copy(bytes.clone()));
        Ok(Places { target: self.vibe, routed: None, profile, source: bytes, copy, notes })
    }

    fn copy(&self, content: Vec<u8>) -> File {
        let permissions = self.vibe.metadata().ok().map(|about| about.permissions());
        File { path: self.palier.clone(), role: "the original, as Palier's profile", content, permissions }
    }
}

fn same(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
