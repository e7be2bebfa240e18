//! What a root of the commands' own would show: the exposed paths, and a private `/tmp` and `/dev/shm`.
//!
//! Landlock lets a command see a file that it cannot open, and programs that would skip a missing `~/.gitconfig` fail on
//! an unreadable one. So here it is missing. This protects nothing, and a path that the kernel looks up by itself still
//! meets Landlock.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use palier_launcher::{ACCOUNT_FILES, DEVICES, Exposure, Plan, SCAFFOLD, Spec};

/// What is shown at a path, in place of what is there.
#[derive(Debug, PartialEq, Eq)]
pub enum Shown {
    Nothing,
    /// What is at this other path.
    Other(PathBuf),
}

pub struct Root {
    /// What is shown as it is, with all that is beneath it.
    exposed: Vec<PathBuf>,
    /// Those paths, and the directories and the links on the way to them.
    ways: HashSet<PathBuf>,
    /// Each directory that the host's users share, and the session's own that stands for it.
    aliases: Vec<(PathBuf, PathBuf)>,
    /// The system's files of which commands have a copy of their own.
    replaced: Vec<(PathBuf, PathBuf)>,
    /// The paths beneath which the kernel finds the right thing by itself.
    plain: Vec<PathBuf>,
    /// The names with which a relative path can enter or leave an alias.
    turns: HashSet<OsString>,
    scaffold: PathBuf,
}

impl Root {
    pub fn new(spec: &Spec, plan: &Plan, exposures: &[Exposure]) -> Self {
        let exposed = exposures.iter().map(|it| &it.path).chain(spec.scratch_dirs()).cloned();
        let links = Vec::from_iter(plan.links.iter().map(|(link, _)| PathBuf::from(link)));
        let (tmp, shm) = (&spec.places.tmp, spec.places.shm.as_ref().unwrap_or(&spec.places.tmp));
        let aliases =
            [("/tmp", tmp), ("/var/tmp", tmp), ("/dev/shm", shm)].map(|(shared, own)| (shared.into(), own.clone()));
        let accounts =
            ACCOUNT_FILES.map(Path::new).into_iter().filter(|name| plan.files.iter().any(|it| it.name == *name));
        let replaced = accounts.map(|name| (Path::new("/").join(name), spec.places.support().join(name))).collect();
        Self {
            replaced,
            ..Self::of(exposed.collect(), &links, &spec.homes, aliases.into(), spec.places.support().join(SCAFFOLD))
        }
    }

    fn of(
        mut exposed: Vec<PathBuf>,
        links: &[PathBuf],
        homes: &[PathBuf],
        mut aliases: Vec<(PathBuf, PathBuf)>,
        scaffold: PathBuf,
    ) -> Self {
        let is_exposed = |path: &Path| exposed.iter().any(|top| path.starts_with(top));
        let spelled = Vec::from_iter(aliases.iter().map(|(shared, _)| shared.clone()));
        for (shared, _) in &mut aliases {
            *shared = shared.canonicalize().unwrap_or(shared.clone());
        }
        // A grant of the host's own comes first.
        aliases.retain(|(shared, _)| !is_exposed(shared));
        let into_exposed = links.iter().filter(|link| link.canonicalize().is_ok_and(|end| is_exposed(&end)));
        let mut plain = Vec::from_iter(exposed.iter().chain(into_exposed).cloned());
        plain.extend(DEVICES.into_iter().chain(["/proc"]).map(PathBuf::from));
        exposed.extend(["/dev", "/proc"].map(PathBuf::from));

        let ends =
            exposed.iter().chain(links).chain(homes).chain(&spelled).chain(aliases.iter().map(|(shared, _)| shared));
        let ways: HashSet<_> = ends.flat_map(|end| end.ancestors()).map(Path::to_owned).collect();
        let is_turn =
            |way: &&PathBuf| aliases.iter().any(|(shared, _)| shared.starts_with(way) || way.parent() == Some(shared));
        let turns = ways.iter().filter(is_turn).filter_map(|way| way.file_name()).map(Into::into).collect();
        Self { exposed, ways, aliases, replaced: Vec::new(), plain, turns, scaffold }
    }

    /// What is shown at `path`, unless that is what is there. No symlink lies above its last name.
    pub fn shows(&self, path: &Path, is_last: bool) -> Option<Shown> {
        if let Some((_, copy)) = self.replaced.iter().find(|(file, _)| file == path) {
            return Some(Shown::Other(copy.clone()));
        }
        // `mkdir -p` and `cd` go one name at a time. So from the private directory, a name still leads to a workspace that
        // is in the shared one.
        for (shared, own) in &self.aliases {
            if let Some(rest) = path.strip_prefix(own).ok().filter(|rest| self.is_on_the_way(shared, rest)) {
                return Some(Shown::Other(shared.join(rest)));
            }
        }
        let is_passed = !is_last && self.aliases.iter().any(|(shared, _)| shared == path);
        if let Some(own) = self.alias(path).filter(|_| !is_passed) {
            return Some(Shown::Other(own));
        }
        (!self.is_exposed(path) && !self.ways.contains(path)).then_some(Shown::Nothing)
    }

    /// The private path for which an absolute path in a shared directory stands.
    pub fn alias(&self, path: &Path) -> Option<PathBuf> {
        self.aliases.iter().find_map(|(shared, own)| {
            let rest = path.strip_prefix(shared).ok().filter(|rest| !self.is_on_the_way(shared, rest))?;
            Some(own.iter().chain(rest).collect())
        })
    }

    /// Whether what is shown at a path, as a command spelled it, may differ from what the kernel finds there.
    pub fn may_differ(&self, text: &Path) -> bool {
        text.components().any(|part| part == Component::ParentDir)
            || self.replaced.iter().any(|(file, _)| file == text)
            || match text.components().find(|part| *part != Component::CurDir) {
                Some(Component::RootDir) => !self.plain.iter().any(|top| text.starts_with(top)),
                first => first.is_some_and(|name| self.turns.contains(name.as_os_str())),
            }
    }

    /// The directory that is listed in place of one that only leads to exposed paths, which Landlock would not open.
    pub fn stand_in(&self, dir: &Path) -> Option<PathBuf> {
        let relative = dir.strip_prefix("/").ok().filter(|_| self.ways.contains(dir) && !self.is_exposed(dir))?;
        Some(self.scaffold.join(relative))
    }

    fn is_exposed(&self, path: &Path) -> bool {
        self.exposed.iter().any(|top| path.starts_with(top))
    }

    /// Whether `rest` starts with a name in `shared` that leads to something exposed.
    fn is_on_the_way(&self, shared: &Path, rest: &Path) -> bool {
        rest.iter().next().is_some_and(|name| self.ways.contains(&shared.join(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn root() -> Root {
        let exposed = ["/usr", "/shared/own", "/shared/ann/project"].map(PathBuf::from);
        Root::of(
            exposed.into(),
            &["/link".into()],
            &[],
            vec![("/shared".into(), "/shared/own".into())],
            "/scaffold".into(),
        )
    }

    #[test]
    fn a_shared_directory_is_private_but_for_what_is_exposed_in_it() {
        let other = |path: &str| Some(Shown::Other(path.into()));
        for (path, expected) in [
            ("/shared", other("/shared/own")),
            ("/shared/a/b", other("/shared/own/a/b")),
            ("/shared/own/a", None),
            ("/shared/own/own/a", other("/shared/own/a")),
            ("/shared/own/ann/project", other("/shared/ann/project")),
            ("/shared/ann", None),
            ("/shared/ann/project/a", None),
            ("/shared/ann/.gitconfig", Some(Shown::Nothing)),
            ("/link", None),
            ("/elsewhere", Some(Shown::Nothing)),
        ] {
            assert_eq!(root().shows(path.as_ref(), true), expected, "{path}");
        }
        assert_eq!(root().shows("/shared".as_ref(), false), None);
    }

    #[test]
    fn most_paths_need_no_second_look() {
        for path in ["/usr/lib/a", "src/a", "./a", "/shared/own/a", "/proc/self/maps", "/dev/null", ""] {
            assert!(!root().may_differ(path.as_ref()), "{path}");
        }
        for path in ["/shared/a", "../a", "/usr/../a", "./ann/project", "shared", "/elsewhere", "/dev/pts/0", "/"] {
            assert!(root().may_differ(path.as_ref()), "{path}");
        }
    }
}
