//! What a root of the commands' own would show: the exposed paths, and a private `/tmp` and `/dev/shm`.
//!
//! Landlock lets a command see a file that it cannot open, and programs that would skip a missing `~/.gitconfig` fail on
//! an unreadable one. So here it is missing. This protects nothing, and a path that the kernel looks up by itself still
//! meets Landlock.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use palier_launcher::{ACCOUNT_FILES, DEVICES, Exposure, Plan, SCAFFOLD, Spec};

/// What is shown at a path, in place of what is there.
#[derive(Debug, PartialEq, Eq)]
pub enum Shown {
    Nothing,
    /// What is at this other path.
    Other(PathBuf),
}

/// Some paths, with all that is beneath them. Toolchains bring hundreds, and each call of a command asks about one.
#[derive(Debug, Default)]
struct Trees {
    is_top: bool,
    /// The rest of each path, by its first name.
    beneath: BTreeMap<OsString, Trees>,
}

impl Trees {
    fn new(tops: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut all = Self::default();
        for top in tops {
            top.iter().fold(&mut all, |trees, name| trees.beneath.entry(name.into()).or_default()).is_top = true;
        }
        all
    }

    fn contains(&self, path: &Path) -> bool {
        let mut names = path.iter();
        std::iter::successors(Some(self), |trees| trees.beneath.get(names.next()?)).any(|trees| trees.is_top)
    }
}

pub struct Root {
    /// What is shown as it is.
    exposed: Trees,
    /// Those paths, and the directories and the links on the way to them.
    ways: HashSet<PathBuf>,
    /// Each directory that the host's users share, and the session's own that stands for it.
    aliases: Vec<(PathBuf, PathBuf)>,
    /// Both sides of those.
    aliased: Trees,
    /// The system's files of which commands have a copy of their own.
    replaced: Vec<(PathBuf, PathBuf)>,
    /// Where the kernel finds the right thing by itself.
    plain: Trees,
    /// The directories above those, which are shown as they are unless they are listed. `realpath` asks about each.
    above_plain: HashSet<OsString>,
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
        let aliased = Trees::new(aliases.iter().flat_map(|(shared, own)| [shared.clone(), own.clone()]));
        let above = exposed.iter().flat_map(|top| top.ancestors().skip(1));
        let above = HashSet::<OsString>::from_iter(above.map(Into::into));
        let (exposed, plain, replaced, above_plain) =
            (Trees::new(exposed), Trees::new(plain), Vec::new(), HashSet::new());
        let root = Self { exposed, ways, aliases, aliased, replaced, plain, above_plain, turns, scaffold };
        Self { above_plain: above.into_iter().filter(|dir| root.shows(dir.as_ref(), true).is_none()).collect(), ..root }
    }

    /// What is shown at `path`, unless that is what is there. No symlink lies above its last name.
    pub fn shows(&self, path: &Path, is_last: bool) -> Option<Shown> {
        if let Some((_, copy)) = self.replaced.iter().find(|(file, _)| file == path) {
            return Some(Shown::Other(copy.clone()));
        }
        if self.aliased.contains(path) {
            // `mkdir -p` and `cd` go one name at a time. So from the private directory, a name still leads to a workspace
            // that is in the shared one.
            for (shared, own) in &self.aliases {
                if let Some(rest) = path.strip_prefix(own).ok().filter(|rest| self.is_on_the_way(shared, rest)) {
                    return Some(Shown::Other(shared.join(rest)));
                }
            }
            let is_passed = !is_last && self.aliases.iter().any(|(shared, _)| shared == path);
            if let Some(own) = self.alias(path).filter(|_| !is_passed) {
                return Some(Shown::Other(own));
            }
        }
        (!self.exposed.contains(path) && !self.ways.contains(path)).then_some(Shown::Nothing)
    }

    /// Whether `text`, taken from the directory `start` with no symlink on the way, comes to where another path is shown.
    pub fn leads_elsewhere(&self, start: &Path, text: &Path) -> bool {
        let is_other = |path: &Path| matches!(self.shows(path, true), Some(Shown::Other(_)));
        let mut path = start.to_owned();
        for part in text.components() {
            match part {
                Component::ParentDir if is_other(&path) => return true,
                Component::ParentDir => drop(path.pop()),
                Component::CurDir => {}
                name => path.push(name),
            }
        }
        is_other(&path)
    }

    /// Whether `text` is a directory on the way to something exposed, of which only a listing differs.
    pub fn is_above_plain(&self, text: &OsStr) -> bool {
        self.above_plain.contains(text)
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
                Some(Component::RootDir) => !self.plain.contains(text),
                first => first.is_some_and(|name| self.turns.contains(name.as_os_str())),
            }
    }

    /// The directory that is listed in place of one that only leads to exposed paths, which Landlock would not open.
    pub fn stand_in(&self, dir: &Path) -> Option<PathBuf> {
        let relative = dir.strip_prefix("/").ok().filter(|_| !self.exposed.contains(dir) && self.ways.contains(dir))?;
        Some(self.scaffold.join(relative))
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
        for (path, expected) in [("/", true), ("/shared/ann", true), ("/shared", false), ("/link", false)] {
            assert_eq!(root().is_above_plain(path.as_ref()), expected, "{path}");
        }
    }

    #[test]
    fn a_path_leads_elsewhere_if_any_part_of_its_way_does() {
        for (start, text, expected) in [
            ("", "/usr/bin/../lib/a", false),
            ("", "/elsewhere/a", false),
            ("", "/shared/own/a/b", false),
            ("/shared/ann/project", "./a/../b", false),
            ("", "/usr/../shared/a/b", true),
            ("", "/shared/a/../../usr/b", true),
            ("/shared/own", "ann/project/a", true),
            ("/shared/ann/project", "../../a/b", true),
        ] {
            assert_eq!(root().leads_elsewhere(start.as_ref(), text.as_ref()), expected, "{start} {text}");
        }
    }

    #[test]
    fn trees_hold_exactly_what_starts_with_one_of_their_tops() {
        let paths = ["/", "/a", "/a/b", "/a/b/c", "/a-b", "/a.b/c", "/a//c", "/ab", "/b/./a", "a"].map(Path::new);
        for choice in 0..1 << paths.len() {
            let tops = || paths.iter().enumerate().filter(move |(at, _)| choice >> at & 1 == 1).map(|(_, top)| top);
            let trees = Trees::new(tops().map(|top| top.to_path_buf()));
            for path in paths {
                assert_eq!(trees.contains(path), tops().any(|top| path.starts_with(top)), "{path:?} in {trees:?}");
            }
        }
    }
}
